"""A fit's quality: near 1 where fits to the examples came right, and near 0 where they went wrong.

S cannot say this by itself, since it also rises with beards, glasses and bad light. So the matcher is set off on its
examples from starts near and far, and a linear map learns to tell from the experts' evidence how each fit ended.
Another learns how far off each point was, in the fits that came right.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.features.linear import Linear
from dfunnel.ftsm.experts import UNITS
from dfunnel.ftsm.learned import LearnedMatcher, describe
from dfunnel.ftsm.samples import TrainingSamples, ridge
from dfunnel.ftsm.shapes import placement
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, Table

FAR = (1, 3, 5)  # how many times further off than a usual start a trial may begin
REVERSED = 6  # one trial in so many starts end for end, where objects lie at any angle
STAGE = 1  # whose experts are asked: a coarse one is quick, and sees the whole object
RIGHT, WRONG = 0.045, 0.2  # mean errors in object sizes: a usable fit, and a lost one
FOUND = 0.75  # of that way from lost to usable: trials that came so far show which points are hard
EXACT = 0.003  # object sizes, below which errors are all alike
DOUBTS_RIDGE = 3.0  # times the other penalty
RIDGE = 1.5e-4  # penalty for each landmark and each trial, since the trials share few examples


@dataclass(frozen=True)
class Judgement(Table):
    """What a matcher makes of its own fits."""

    quality: Array
    doubts: Array  # (n, L): higher for a point that is likelier to be off


@dataclass(frozen=True)
class ConfidenceModel:
    weights: Array
    bias: float
    doubts: Array  # (inputs, L)

    @classmethod
    def learn(cls, errors: Array, evidence: Array) -> ConfidenceModel:
        """From the trials."""
        rightness, penalty = np.interp(errors.mean(axis=1), [RIGHT, WRONG], [1, 0]), RIDGE * evidence.size / UNITS
        weights, bias = ridge(evidence, rightness[:, None], penalty)
        right = rightness >= min(FOUND, np.median(rightness))
        doubts = ridge(evidence[right], np.log(errors[right] + EXACT), DOUBTS_RIDGE * penalty)[0]
        return cls(weights[:, 0], float(bias[0]), doubts)

    def judge(self, matcher: LearnedMatcher, images: Sequence[WorkingImage], shapes: Array) -> Judgement:
        evidence = _evidence(matcher, images, shapes)
        quality = (evidence * self.weights).sum(axis=1).astype(float) + self.bias
        return Judgement(np.where([image.is_blank for image in images], 0, quality), self._doubts(evidence))

    @cached_property
    def _doubts(self) -> Linear:
        return Linear(self.doubts)


def draw_trials(prototype: Array, shapes: Array, count: int, turns: bool, rng: np.random.Generator) -> TrainingSamples:
    examples = np.sort(np.resize(rng.permutation(len(shapes)), count))
    x, y, angle, scale = rng.normal(size=(4, count, 1)) * rng.choice(FAR, (count, 1))
    factors, shifts = placement(prototype, shapes[examples])
    starts = prototype * np.exp((0.09 * scale).clip(-1, 0.6) + 0.16j * angle) + 0.07 * (x + 1j * y)
    starts[::REVERSED] *= -1 if turns else 1
    return TrainingSamples(examples, np.tile(np.eye(3), (count, 1, 1)), shapes[examples], starts * factors + shifts)


def run_trials(matcher: LearnedMatcher, image: WorkingImage, trials: TrainingSamples) -> tuple[Array, Array]:
    """For each trial on one example: its points' errors, and the evidence where it ended. The finest stage would take
    as long as the others together, and change little."""
    images = [image] * len(trials.guesses)
    ends = matcher.run(matcher.stages[:-1], images, trials.guesses)
    return np.abs((ends - trials.truths) / placement(matcher.prototype, trials.truths)[0]), _evidence(
        matcher, images, ends
    )


def _evidence(matcher: LearnedMatcher, images: Sequence[WorkingImage], shapes: Array) -> Array:
    stage = matcher.stages[STAGE]
    return stage.experts(describe(matcher.prototype, stage.resolution, images, shapes))
