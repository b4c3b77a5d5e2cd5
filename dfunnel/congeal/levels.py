"""Congeal the images of one view, from the coarsest level to the finest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfunnel.congeal import coarse_search
from dfunnel.congeal.coarse_search import CoarseSearch
from dfunnel.congeal.family import recentring
from dfunnel.congeal.field import SMALL_SET, softened
from dfunnel.congeal.funnel import FunnelLevel, View
from dfunnel.congeal.image_set import ImageSet
from dfunnel.congeal.level import Level
from dfunnel.congeal.loop import Iteration, initial_states, inlier_threshold, iterate
from dfunnel.congeal.quality import QualityStatistics
from dfunnel.congeal.trace import Trace
from dfunnel.congeal.window import Window
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, pick
from dfunnel.settings import CongealSettings

SAMPLE = 256  # images that a level's window, codebook and first field come from, so that their cost is fixed
THRESHOLD_SAMPLE = 64  # of those, for the first inlier threshold: a median needs no more


@dataclass(frozen=True)
class Schedule:
    levels: tuple[tuple[float, int], ...]  # units between cells, and the most iterations
    small_set: int  # images: in no more than this, each is matched to the field of the others
    examples: int  # of the features, that a level's codebook is learned from


FULL = Schedule(((5.6, 10), (3.6, 4), (2.2, 3)), SMALL_SET, 6000)  # a coarser start loses faces in their hair
FOR_NOISE = Schedule(
    ((4.2, 10), (3.2, 6), (2.6, 4)), SMALL_SET, 6000
)  # smoothing leaves no finer detail, and slows steps
QUICK = Schedule(FULL.levels[:2], 12, 1500)  # for trials, which need only tell right from wrong


def congeal_view(
    images: ImageSet,
    sampled: Array,
    whole_sample: Sequence[WorkingImage],
    transforms: Array,
    frame: Frame,
    settings: CongealSettings,
    schedule: Schedule,
    trace: Trace | None = None,
) -> tuple[View, Array, Array]:
    """The view's fields, and the images' transforms and likelihoods after them. The sample is of `sampled` rows."""
    window, inliers, levels = Window.first(settings, frame), np.ones(len(images), bool), list[FunnelLevel]()
    sample, sample_transforms = whole_sample, transforms[sampled]

    for spacing, max_iterations in schedule.levels:
        if levels:
            window = levels[-1].level.fit_window(sample, sample_transforms)
        level = Level.learn(sample, sample_transforms, frame, window, spacing, settings, schedule.examples)
        first, fields = _first_iteration(level, sample, sample_transforms, schedule), []
        if trace:
            trace.begin_level(level, whole_sample, transforms[sampled])
        with images.described(f"level {len(levels) + 1}", level, transforms) as map_reduce:
            for iteration, states in iterate(map_reduce, first, initial_states(level, inliers), max_iterations):
                fields.append(softened(iteration.field, iteration.count))
                if trace:
                    trace.add_iteration(states[sampled])

        transforms, inliers = level.transforms_after(transforms, states.moves), states.inliers
        levels.append(FunnelLevel(level, np.array(fields), recentring(transforms[inliers])))
        transforms = transforms @ levels[-1].recentring
        kept = np.flatnonzero(inliers[sampled])
        sample, sample_transforms = pick(whole_sample, kept), transforms[sampled[kept]]

    if trace:
        trace.end(sample, sample_transforms)
    coarse = Level.learn(sample, sample_transforms, frame, window, coarse_search.SPACING, settings, schedule.examples)
    search = CoarseSearch(coarse, softened(coarse.field(sample, sample_transforms), len(sample)))
    return View(tuple(levels), search, QualityStatistics.of(transforms, states.scores)), transforms, states.scores


def _first_iteration(level: Level, sample: Sequence[WorkingImage], transforms: Array, schedule: Schedule) -> Iteration:
    """Its field is that of a sample, so that all the images can be described and moved in one pass."""
    posteriors = level.describe(sample, transforms)
    iteration = Iteration(
        level, level.field_of(posteriors), len(sample), leave_one_out=len(sample) <= schedule.small_set
    )
    tried = posteriors[:THRESHOLD_SAMPLE]
    states, _ = iteration.run(tried, initial_states(level, np.ones(len(tried), bool)))
    return replace(iteration, threshold=inlier_threshold(states.scores))
