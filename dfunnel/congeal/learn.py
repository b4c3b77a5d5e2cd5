"""Congeal a whole collection, level by level and view by view, and keep its funnel."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, Self

import numpy as np

from dfunnel.congeal import coarse_search
from dfunnel.congeal.coarse_search import CoarseSearch, Placements, initial_placements
from dfunnel.congeal.family import Family, recentring
from dfunnel.congeal.field import SMALL_SET, softened
from dfunnel.congeal.funnel import Funnel, FunnelLevel, View
from dfunnel.congeal.initialisation import learn_initialisation
from dfunnel.congeal.level import Level
from dfunnel.congeal.loop import Iteration, MapReduce, initial_states, inlier_threshold, iterate
from dfunnel.congeal.quality import QualityStatistics
from dfunnel.congeal.trace import Trace
from dfunnel.congeal.window import Window
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, pick, put, seeded_sample
from dfunnel.settings import CongealSettings, Framing

# Units between cells, and the most iterations. A coarser start loses faces in their hair.
LEVELS = ((5.6, 10), (3.6, 4), (2.2, 3))
SAMPLE = 256  # images that a level's window, codebook and first field come from, so that their cost is fixed
THRESHOLD_SAMPLE = 64  # of those, for the first inlier threshold: a median needs no more


class ImageSet(Protocol):
    """The readable images of a collection, wherever they are kept."""

    def __len__(self) -> int: ...

    def subset(self, rows: Array) -> Self: ...

    def fetch(self, rows: Array) -> list[WorkingImage]:
        """A few of them, in this process."""

    def place(
        self, name: str, function: Callable[[Sequence[WorkingImage]], Placements], depends_on: object
    ) -> Placements:
        """Call a function on every chunk. Its results may be kept for as long as `depends_on` is the same."""

    def described(self, name: str, level: Level, transforms: Array) -> AbstractContextManager[MapReduce]:
        """Keep their posteriors, as they lie under these transforms, for a level's iterations."""


@dataclass(frozen=True)
class Congealed:
    funnel: Funnel
    placements: Placements  # of each image, before the second pass


def congeal(
    images: ImageSet, boxes: Array, settings: CongealSettings, framing: Framing, traces: list[Trace]
) -> Congealed:
    """`boxes` are the images' parts of their originals. A trace of each view is added to `traces` as it begins."""
    family = Family.of(settings)
    frame = Frame.of(boxes, family.rescales)
    window = Window.first(settings, frame)

    searches, placements = tuple[CoarseSearch, ...](), Placements.as_framed(len(images))
    if family.wide or family.mirror or settings.views > 1:  # the mean field would show no image the way
        sample = images.fetch(seeded_sample(len(images), SAMPLE, settings.seed))
        searches = learn_initialisation(sample, frame, settings)
        placements = images.place("coarse search", partial(initial_placements, searches), searches)

    views = []
    for number in range(max(len(searches), 1)):
        rows = np.flatnonzero(placements.views == number)
        traces.append(trace := Trace())
        view, placed = _congeal_view(images.subset(rows), placements[rows], frame, window, settings, trace)
        views.append(view)
        placements = put(placements, rows, placed)
    return Congealed(Funnel(settings, framing, len(images), frame, searches, tuple(views)), placements)


def _congeal_view(
    images: ImageSet, start: Placements, frame: Frame, window: Window, settings: CongealSettings, trace: Trace
) -> tuple[View, Placements]:
    sampled = seeded_sample(len(images), SAMPLE, settings.seed)
    whole_sample = images.fetch(sampled)
    transforms, inliers, levels = start.transforms, np.ones(len(images), bool), list[FunnelLevel]()
    sample, sample_transforms = whole_sample, transforms[sampled]

    for spacing, max_iterations in LEVELS:
        if levels:
            window = levels[-1].level.fit_window(sample, sample_transforms)
        level = Level.learn(sample, sample_transforms, frame, window, spacing, settings)
        first, fields = _first_iteration(level, sample, sample_transforms), []
        trace.begin_level(level, whole_sample, transforms[sampled])
        with images.described(f"level {len(levels) + 1}", level, transforms) as map_reduce:
            for iteration, states in iterate(map_reduce, first, initial_states(level, inliers), max_iterations):
                fields.append(softened(iteration.field, iteration.count))
                trace.add_iteration(states[sampled])

        transforms, inliers = level.transforms_after(transforms, states.moves), states.inliers
        levels.append(FunnelLevel(level, np.array(fields), recentring(transforms[inliers])))
        transforms = transforms @ levels[-1].recentring
        kept = np.flatnonzero(inliers[sampled])
        sample, sample_transforms = pick(whole_sample, kept), transforms[sampled[kept]]

    trace.end(sample, sample_transforms)
    coarse = Level.learn(sample, sample_transforms, frame, window, coarse_search.SPACING, settings)
    search = CoarseSearch(coarse, softened(coarse.field(sample, sample_transforms), len(sample)))
    statistics = QualityStatistics.of(transforms, states.scores, level.features.chance)
    return View(tuple(levels), search, statistics), replace(start, transforms=transforms, scores=states.scores)


def _first_iteration(level: Level, sample: Sequence[WorkingImage], transforms: Array) -> Iteration:
    """Its field is that of a sample, so that all the images can be described and moved in one pass."""
    posteriors = level.describe(sample, transforms)
    iteration = Iteration(level, level.field_of(posteriors), len(sample), leave_one_out=len(sample) <= SMALL_SET)
    tried = posteriors[:THRESHOLD_SAMPLE]
    states, _ = iteration.run(tried, initial_states(level, np.ones(len(tried), bool)))
    return replace(iteration, threshold=inlier_threshold(states.scores))
