"""Congeal a whole collection, judge the result, and keep its funnel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dfunnel.congeal import copies
from dfunnel.congeal.coarse_search import Placements, initial_placements
from dfunnel.congeal.family import Family
from dfunnel.congeal.funnel import Funnel, View
from dfunnel.congeal.image_set import ImageSet
from dfunnel.congeal.levels import FOR_NOISE, FULL, SAMPLE, congeal_view
from dfunnel.congeal.starts import as_framed, from_mean, from_seed
from dfunnel.congeal.strategy import (
    LOST_YET_OK,
    TRIED,
    Strategy,
    choose_preparation,
    cross_check,
    for_views,
    try_other_options,
)
from dfunnel.congeal.trace import Trace
from dfunnel.congeal.verdict import scrambled
from dfunnel.congeal.views import MIN_VIEW, find_views
from dfunnel.geometry.matrices import identities
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, join, seeded_sample
from dfunnel.settings import CongealSettings, Framing

MIN_IMAGES = 2
CONTROLS = 24  # scrambled images that show what quality the funnel finds by chance


@dataclass(frozen=True)
class Congealed:
    funnel: Funnel
    placements: Placements  # of each image, before the second pass
    advice: list[str]  # options that did better in trials
    share_ok: float  # of a sample of the distinct images


def congeal(
    images: ImageSet, boxes: Array, digests: Array, settings: CongealSettings, framing: Framing, traces: list[Trace]
) -> Congealed:
    """`boxes` are the images' parts of their originals, and copies of one image have the same `digests`. A trace of
    each view is added to `traces` as it begins."""
    distinct, copy_of = copies.distinct_rows(digests, least := least_images(settings))
    images, boxes = images.subset(distinct), boxes[distinct]
    sample, recurs = _sample(images, settings), np.zeros(len(images), bool)
    if len(pictures := copies.recurring(sample, least)):
        recurs = copies.repeats(images.place("copies", partial(copies.matched, pictures), pictures), least)
    if not recurs.any():
        found = _congeal_distinct(images, sample, boxes, settings, framing, traces)
    else:
        # Near copies are left out, and then go through the funnel like new images.
        rest = images.subset(np.flatnonzero(~recurs))
        found = _congeal_distinct(rest, _sample(rest, settings), boxes[~recurs], settings, framing, traces)
        others = images.subset(np.flatnonzero(recurs)).prepared(found.funnel.preparation)
        placements = join([found.placements, others.place("funnel copies", found.funnel.align, found.funnel)])
        found = replace(found, placements=placements[recurs.argsort(kind="stable").argsort()])
    return replace(found, funnel=replace(found.funnel, images=len(digests)), placements=found.placements[copy_of])


def _sample(images: ImageSet, settings: CongealSettings) -> list[WorkingImage]:
    return images.fetch(seeded_sample(len(images), SAMPLE, settings.seed))


def _congeal_distinct(
    images: ImageSet,
    sample: Sequence[WorkingImage],
    boxes: Array,
    settings: CongealSettings,
    framing: Framing,
    traces: list[Trace],
) -> Congealed:
    strategy = None
    if settings.views == 1:
        strategy = try_other_options(choose_preparation(sample, boxes, settings))
        preparation, frame, used = strategy.preparation, strategy.trial.frame, strategy.trial.settings
    else:
        (preparation, frame), used = for_views(sample, boxes, settings), settings
    images, sample = images.prepared(preparation), preparation.apply(sample)

    searches = strategy.initialisation if strategy else find_views(sample, frame, settings)
    placements = Placements.as_framed(len(images))
    if searches:
        placements = images.place("coarse search", partial(initial_placements, searches), searches)

    views, share_ok, schedule = [], 0.0, FOR_NOISE if preparation.denoise else FULL
    for number in range(max(len(searches), 1)):
        rows = np.flatnonzero(placements.views == number)
        members, sampled = images.subset(rows), seeded_sample(len(rows), SAMPLE, settings.seed)
        sample = sample if len(rows) == len(images) else members.fetch(sampled)
        traces.append(trace := Trace())
        view, transforms, scores = congeal_view(
            members, sampled, sample, placements.transforms[rows], frame, used, schedule, trace
        )
        placements.transforms[rows], placements.scores[rows] = transforms, scores
        transforms, scores = transforms[sampled], scores[sampled]
        view = _calibrated(view, sample, transforms, scores, settings.seed)
        views.append(
            _judged(view, strategy, sample, transforms, scores)
            if strategy
            else _judged_among_views(view, sample, transforms, settings)
        )
        if views[-1].statistics.aligned:  # by the threshold alone, which costs nothing
            share_ok += float(np.mean(scores >= views[-1].statistics.threshold)) * len(rows) / len(images)

    funnel = Funnel(settings, framing, len(images), preparation, frame, searches, tuple(views))
    return Congealed(funnel, placements, list(strategy.references if strategy else ()), share_ok)


def least_images(settings: CongealSettings) -> int:
    return MIN_IMAGES if settings.views == 1 else MIN_VIEW * settings.views


def _calibrated(view: View, sample: Sequence[WorkingImage], transforms: Array, scores: Array, seed: int) -> View:
    """With what an image needs in order to be ok."""
    controls = scrambled(sample, CONTROLS, seed)
    chance = view.second_pass(controls, *view.first_pass(controls, identities(CONTROLS)))[1]
    peaks = view.levels[-1].peak_heights(sample[:TRIED], transforms[:TRIED])
    return replace(view, statistics=view.statistics.calibrated(scores[:TRIED], peaks, chance))


def _judged(view: View, strategy: Strategy, sample: Sequence[WorkingImage], transforms: Array, scores: Array) -> View:
    """With its verdict. Images known to be lost must be poor, so the threshold rises if that tells them apart."""
    lost, statistics = strategy.lost(transforms), view.statistics
    aligned, scores = strategy.check.confirms(transforms), scores[: len(lost)]
    if lost.any() and not lost.all():
        between = float(scores[lost].max() + np.quantile(scores[~lost], LOST_YET_OK)) / 2
        if between > scores[lost].max():
            statistics = replace(statistics, threshold=max(statistics.threshold, between))
    ok = replace(view, statistics=statistics).are_ok(sample[: len(lost)], transforms[: len(lost)], scores)
    return replace(view, statistics=replace(statistics, aligned=bool(aligned and np.mean(lost & ok) <= LOST_YET_OK)))


def _judged_among_views(
    view: View, sample: Sequence[WorkingImage], transforms: Array, settings: CongealSettings
) -> View:
    frame, family = view.coarse_search.level.frame, Family.of(settings)
    starts = (from_seed, as_framed) if family.wide or family.mirror else (as_framed, from_mean, from_seed)
    aligned = len(sample) > 1 and any(
        cross_check(sample, frame, settings, each).confirms(transforms) for each in starts
    )
    return replace(view, statistics=replace(view.statistics, aligned=aligned))
