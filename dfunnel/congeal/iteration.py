"""One iteration of congealing: move each image to raise its likelihood, and add it to the next field."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.congeal import search
from dfunnel.congeal.field import mean_field, without
from dfunnel.congeal.level import Level
from dfunnel.geometry import Array

STEPS = 4  # Newton steps against one field
MOST_ITERATIONS = (10, 4, 3)  # level by level
SETTLED = 0.15  # cells: a level ends when the median image moves less than this
SMALL = 48  # images: in a set this small, an image's own share of the field would hold it where it is
STRANGER = 0.25  # of the median likelihood: an image below this does not shape the field


@dataclass(frozen=True)
class Standing:
    """Where some images stand within a level, a row each."""

    warps: Array
    scores: Array  # likelihoods
    counted: Array  # whether the image is part of the field


@dataclass(frozen=True)
class Outcome:
    """What an iteration made of some images. Those of consecutive chunks add up."""

    standing: Standing
    total: Array  # the sum of the counted images' warped posteriors
    before: Array  # the same sum before they moved, in a level's first iteration only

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
    def after(cls, level: Level, outcome: Outcome) -> "Iteration":
        standing = outcome.standing
        return cls(level, outcome.field, int(standing.counted.sum()), bar_for(standing.scores), first=False)

    @cached_property
    def guide(self) -> search.Guide:
        return self.level.guide(self.field)

    def run(self, posteriors: Array, standing: Standing) -> Outcome:
        if self.count > SMALL:
            warps, scores = improve(posteriors, standing.warps, self.guide)
        else:
            warps, scores = standing.warps.copy(), np.zeros(len(posteriors))
            for one in (slice(i, i + 1) for i in range(len(warps))):
                own = self.level.sum(posteriors[one], warps[one], standing.counted[one])
                others = without(self.field, self.count, own) if own.any() else self.field
                warps[one], scores[one] = improve(posteriors[one], warps[one], self.level.guide(others))
            warps += (standing.warps - warps) / self.count  # the others are coming to meet it
        counted = scores >= self.bar
        before = self.level.sum(posteriors, standing.warps, standing.counted) if self.first else np.zeros(0, np.int32)
        total = self.level.sum(posteriors, warps, counted)
        return Outcome(Standing(warps, scores, counted), total.astype(np.int64), before.astype(np.int64))


def improve(posteriors: Array, warps: Array, guide: search.Guide) -> tuple[Array, Array]:
    """The warps after climbing, and their likelihoods."""
    warps = search.climb(posteriors, warps, guide, STEPS)
    return warps, search.likelihoods(posteriors, warps, guide)


def bar_for(scores: Array) -> float:
    median = float(np.median(scores))
    return STRANGER * median if median > 0 else float(scores.min()) - 1
