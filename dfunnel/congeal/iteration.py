"""One iteration of congealing: move each image to raise its likelihood, and add it to the next field."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from dfunnel.congeal import search
from dfunnel.congeal.field import SMALL, mean_field, softened, without
from dfunnel.congeal.level import Level
from dfunnel.geometry.matrices import Array
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import join

STEPS = 4  # Newton steps against one field
MOST_ITERATIONS = (10, 4, 3)  # level by level
SETTLED = 0.22  # cells: a level ends when the median image moves less than this
STRANGER = 0.25  # of the median likelihood: an image below this does not shape the field


@dataclass(frozen=True)
class ImageStates:
    """Where some images stand within a level, a row each."""

    warps: Array
    scores: Array  # likelihoods
    counted: Array  # whether the image is part of the field


@dataclass(frozen=True)
class IterationResult:
    """What an iteration made of some images. Those of consecutive chunks add up."""

    standing: ImageStates
    total: Array  # the sum of the counted images' warped posteriors
    before: Array  # the same sum before they moved, in a level's first iteration only

    @classmethod
    def add(cls, parts: list["IterationResult"]) -> "IterationResult":
        total, before = (
            reduce(np.add, sums) for sums in zip(*((part.total, part.before) for part in parts), strict=True)
        )
        return cls(join([part.standing for part in parts]), total, before)

    @property
    def field(self) -> Array:
        return mean_field(self.total, int(self.standing.counted.sum()))


@dataclass(frozen=True)
class Iteration:
    level: Level
    field: Array
    count: int  # of the images in the field
    bar: float  # the likelihood that an image needs to be part of the next one
    first: bool

    @classmethod
    def opening(cls, level: Level, pictures: Sequence[WorkingImage], poses: Array) -> "Iteration":
        """A level's first, whose field is that of a sample: so all images can be described and moved in one pass."""
        posteriors, count = level.describe(pictures, poses), len(pictures)
        unbarred = cls(level, mean_field(posteriors.sum(axis=0, dtype=np.int32), count), count, 0.0, first=True)
        tried = min(count, 64)
        standing = ImageStates(level.at_rest(tried), np.zeros(tried), np.ones(tried, bool))
        return replace(unbarred, bar=bar_for(unbarred._moves(posteriors[:tried], standing)[1]))

    @classmethod
    def after(cls, level: Level, outcome: IterationResult) -> "Iteration":
        standing = outcome.standing
        return cls(level, outcome.field, int(standing.counted.sum()), bar_for(standing.scores), first=False)

    @cached_property
    def guide(self) -> search.NewtonSystem:
        return self.level.guide(self.field)

    def run(self, posteriors: Array, standing: ImageStates) -> IterationResult:
        warps, scores = self._moves(posteriors, standing)
        counted = scores >= self.bar
        before = self.level.sum(posteriors, standing.warps, standing.counted) if self.first else np.zeros(0, np.uint32)
        return IterationResult(ImageStates(warps, scores, counted), self.level.sum(posteriors, warps, counted), before)

    def settles(self, before: ImageStates, after: ImageStates) -> bool:
        return not self.first and bool(np.median(self.level.distances(before.warps, after.warps)) < SETTLED)

    def _moves(self, posteriors: Array, standing: ImageStates) -> tuple[Array, Array]:
        if self.count > SMALL:
            return improve(posteriors, standing.warps, self.guide)
        # In a small set an image's own share of the field would hold it where it is.
        warps, scores = standing.warps.copy(), np.zeros(len(posteriors))
        for one in (slice(i, i + 1) for i in range(len(warps))):
            others = without(self.field, self.count, self.level.sum(posteriors[one], warps[one], standing.counted[one]))
            warps[one], scores[one] = improve(
                posteriors[one], warps[one], self.level.guide(softened(others, self.count))
            )
        return warps + (standing.warps - warps) / self.count, scores  # the others are coming to meet it


def improve(posteriors: Array, warps: Array, guide: search.NewtonSystem) -> tuple[Array, Array]:
    """The warps after climbing, and their likelihoods."""
    warps = search.newton_steps(posteriors, warps, guide, STEPS)
    return warps, search.likelihoods(posteriors, warps, guide)


def bar_for(scores: Array) -> float:
    """Where even the median image matches nothing, nobody is a stranger."""
    median = float(np.median(scores))
    return STRANGER * median if median > 0.01 else -1e9
