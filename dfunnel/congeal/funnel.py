"""The funnel: the sequence of fields that congealing went through, which aligns a new image by replaying it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.congeal import search
from dfunnel.congeal.canvas import Canvas
from dfunnel.congeal.coarse_search import CoarseSearch, Placements, initial_placements
from dfunnel.congeal.level import Level
from dfunnel.congeal.quality import QualityStatistics
from dfunnel.features import SOURCES
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.warp import Warp
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.rows import Array, join, pick
from dfunnel.settings import CongealSettings, Framing

BATCH = 32  # images whose posteriors are in memory at once: about 5 MB


@dataclass(frozen=True)
class FunnelLevel:
    """A level, the field of each of its iterations, and the correction for drift that followed them."""

    level: Level
    fields: Array
    recentring: Array

    def replay(self, images: Sequence[WorkingImage], transforms: Array, near: bool = False) -> tuple[Array, Array]:
        """The transforms after this level, and their likelihoods. Images that are `near` need only the last field."""
        posteriors, moves = self.level.describe(images, transforms), self.level.no_moves(len(images))
        for system in self._systems[-1:] * 2 if near else self._systems:
            moves = search.newton_steps(posteriors, moves, system, search.STEPS)
        scores = search.likelihoods(posteriors, moves, self._systems[-1])
        return self.level.transforms_after(transforms, moves) @ self.recentring, scores

    @cached_property
    def _systems(self) -> list[search.NewtonSystem]:
        return [self.level.newton_system(field) for field in self.fields]


@dataclass(frozen=True)
class View:
    """The fields of one view of the object."""

    levels: tuple[FunnelLevel, ...]
    coarse_search: CoarseSearch
    statistics: QualityStatistics

    def first_pass(self, images: Sequence[WorkingImage], transforms: Array) -> tuple[Array, Array]:
        for level in self.levels:
            transforms, scores = level.replay(images, transforms)
        return transforms, scores

    def second_pass(self, images: Sequence[WorkingImage], transforms: Array, scores: Array) -> tuple[Array, Array]:
        """Search widely, funnel from the best place found, and keep the better of the two results."""
        found, penalised = np.empty_like(transforms), self.statistics.penalised_scores
        for row, image in enumerate(images):
            candidates, likelihoods = self.coarse_search.locate(image)
            found[row] = candidates[penalised(candidates, likelihoods).argmax()]
        for level in self.levels[1:]:
            found, likelihoods = level.replay(images, found, near=True)
        better = penalised(found, likelihoods) > penalised(transforms, scores)
        return np.where(better[:, None, None], found, transforms), np.where(better, likelihoods, scores)


@dataclass(frozen=True)
class Funnel:
    settings: CongealSettings
    framing: Framing
    images: int  # that it was learned from
    frame: Frame
    initialisation: tuple[CoarseSearch, ...]  # one to a view, where images must be sorted or turned at the start
    views: tuple[View, ...]

    def align(self, images: Sequence[WorkingImage]) -> Placements:
        if len(images) > BATCH:
            return join([self.align(images[start : start + BATCH]) for start in range(0, len(images), BATCH)])
        placed = initial_placements(self.initialisation, images)
        for number, view in enumerate(self.views):
            if len(rows := np.flatnonzero(placed.views == number)):
                found = view.first_pass(pick(images, rows), placed.transforms[rows])
                placed.transforms[rows], placed.scores[rows] = found
        return self.second_pass(images, placed)

    def second_pass(self, images: Sequence[WorkingImage], first: Placements) -> Placements:
        """For the doubtful images only, since a wide search can only pull a good one away."""
        transforms, scores = first.transforms.copy(), first.scores.copy()
        for number, view in enumerate(self.views):
            rows = np.flatnonzero(first.views == number)
            if len(rows := rows[view.statistics.are_doubtful(transforms[rows], scores[rows])]):
                transforms[rows], scores[rows] = view.second_pass(pick(images, rows), transforms[rows], scores[rows])
        return Placements(transforms, scores, first.views)

    def doubts(self, placed: Placements) -> Array:
        """Why each image is poor; "" for those that are not."""
        statistics = [view.statistics for view in self.views]
        thresholds = np.array([each.threshold for each in statistics])[placed.views]
        reasons = np.array([each.reason for each in statistics], object)[placed.views]
        return np.where(placed.scores < thresholds, reasons, "")

    def warps(self, boxes: Array, placed: Placements) -> Warp:
        """From each original's pixels to the aligned image's."""
        return Warp((self.canvas.from_frame @ np.linalg.inv(self.frame.placing(boxes) @ placed.transforms))[:, :2])

    @property
    def pixel_format(self) -> PixelFormat:
        return SOURCES[self.settings.features].pixel_format

    @cached_property
    def canvas(self) -> Canvas:
        return Canvas.of(self.frame, [view.levels[-1].level.window for view in self.views], self.framing)
