"""The funnel: the sequence of fields that congealing went through, which aligns a new image by replaying it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.congeal import search
from dfunnel.congeal.canvas import Canvas, Extent
from dfunnel.congeal.coarse_search import CoarseSearch, Placements, initial_placements
from dfunnel.congeal.level import Level
from dfunnel.congeal.preparation import Preparation
from dfunnel.congeal.quality import NOT_ALIGNED, WEAK_MATCH, QualityStatistics
from dfunnel.dense.funnel import DenseFunnel
from dfunnel.features import SOURCES
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.warp import Warp
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.rows import Array, join, pick
from dfunnel.settings import CongealSettings, Framing

BATCH = 32  # images whose posteriors are in memory at once: about 5 MB
PEAK_SHIFT = 4  # cells: a descriptor spans three, so it then sees other pixels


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

    def peak_heights(self, images: Sequence[WorkingImage], transforms: Array) -> Array:
        """How far each image's likelihood falls when it is shifted from where this level left it. Plain shapes can
        match a field fairly well, but not sharply."""
        posteriors, system = self.level.describe(images, transforms @ np.linalg.inv(self.recentring)), self._systems[-1]
        moves, scores = search.maximise_likelihood(posteriors, self.level.no_moves(len(images)), system)
        shifted = np.tile(moves, (4, 1, 1))
        shifted[..., 2] += PEAK_SHIFT * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]]).repeat(len(moves), axis=0)
        heights: Array = scores - search.likelihoods(posteriors, shifted, system).reshape(4, -1).mean(axis=0)
        return heights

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

    def are_ok(self, images: Sequence[WorkingImage], transforms: Array, scores: Array) -> Array:
        """Whatever the verdict on the collection."""
        statistics = self.statistics
        ok: Array = scores >= statistics.threshold
        if len(rows := np.flatnonzero(ok & (scores < statistics.sure))):
            ok[rows] = self.levels[-1].peak_heights(pick(images, rows), transforms[rows]) >= statistics.min_peak
        return ok


@dataclass(frozen=True)
class Funnel:
    settings: CongealSettings
    framing: Framing
    images: int  # that it was learned from
    preparation: Preparation
    frame: Frame
    initialisation: tuple[CoarseSearch, ...]  # one to a view, where images must be sorted or turned at the start
    views: tuple[View, ...]
    dense: tuple[DenseFunnel, ...] = ()  # one to a view, if fields were learned

    def align(self, images: Sequence[WorkingImage]) -> Placements:
        """Here and below, images have been prepared."""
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

    def doubts(self, images: Sequence[WorkingImage], placed: Placements) -> Array:
        """Why each image is poor; "" for those that are not."""
        reasons = np.full(len(images), NOT_ALIGNED, object)
        for number, view in enumerate(self.views):
            if view.statistics.aligned and len(rows := np.flatnonzero(placed.views == number)):
                reasons[rows] = np.where(
                    view.are_ok(pick(images, rows), placed.transforms[rows], placed.scores[rows]), "", WEAK_MATCH
                )
        return reasons

    def warps(self, images: Sequence[WorkingImage], placed: Placements) -> Warp:
        """From each original's pixels to the aligned image's."""
        return Warp((self.canvas.from_frame @ np.linalg.inv(self.frame.to_originals(images, placed.transforms)))[:, :2])

    @property
    def is_aligned(self) -> bool:
        """The verdict on the collection that it was learned from."""
        return any(view.statistics.aligned for view in self.views)

    @property
    def pixel_format(self) -> PixelFormat:
        return SOURCES[self.features].pixel_format

    @property
    def features(self) -> str:
        """Those that it uses, which its settings may have left open."""
        return "sift" if self.settings.features == "auto" else self.settings.features

    @cached_property
    def extent(self) -> Extent:
        region, frame = self.preparation.region, self.frame
        whole = region.whole_bounds(frame) if region else (-frame.half, frame.half)
        windows = [view.levels[-1].level.window.bounds(frame) for view in self.views]
        return Extent(np.array(whole), np.vstack(windows), frame.unit, frame.rescales)

    @cached_property
    def canvas(self) -> Canvas:
        return self.extent.canvas(self.framing.size, self.framing.crop)
