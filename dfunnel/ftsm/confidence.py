"""A fit's quality: near 1 where fits to the examples came right, and near 0 where they went wrong.

S cannot say this by itself, since it also rises with beards, glasses and bad light. So the matcher is set off on its
examples from starts near and far, and a linear map learns to tell from the experts' evidence how each fit ended.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfunnel.ftsm.experts import UNITS
from dfunnel.ftsm.learned import LearnedMatcher, describe
from dfunnel.ftsm.samples import TrainingSamples, ridge
from dfunnel.ftsm.shapes import placement
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

TRIALS = 3000  # fits that it learns from: more than it has weights for a face
FAR = (1, 3, 5)  # how many times further off than a usual start a trial may begin
STAGE = 1  # whose experts are asked: a coarse one is quick, and sees the whole object
RIGHT, WRONG = 0.045, 0.2  # mean errors in object sizes: a usable fit, and a lost one
RIDGE = 0.45  # penalty for each landmark, since the trials share few examples


@dataclass(frozen=True)
class ConfidenceModel:
    weights: Array
    bias: float

    @classmethod
    def learn(cls, trials: Array) -> "ConfidenceModel":
        weights, bias = ridge(trials[:, 1:], trials[:, :1], RIDGE * trials.shape[1] / UNITS)
        return cls(weights[:, 0], float(bias[0]))

    def quality(self, matcher: LearnedMatcher, images: Sequence[WorkingImage], shapes: Array) -> Array:
        quality: Array = (_evidence(matcher, images, shapes) * self.weights).sum(axis=1).astype(float) + self.bias
        return np.where([image.is_blank for image in images], 0, quality)


def draw_trials(prototype: Array, shapes: Array, rng: np.random.Generator) -> TrainingSamples:
    examples = np.sort(np.resize(rng.permutation(len(shapes)), TRIALS))
    x, y, angle, scale = rng.normal(size=(4, TRIALS, 1)) * rng.choice(FAR, (TRIALS, 1))
    factors, shifts = placement(prototype, shapes[examples])
    starts = prototype * np.exp((0.09 * scale).clip(-1, 0.6) + 0.16j * angle) + 0.07 * (x + 1j * y)
    return TrainingSamples(examples, np.tile(np.eye(3), (TRIALS, 1, 1)), shapes[examples], starts * factors + shifts)


def run_trials(matcher: LearnedMatcher, image: WorkingImage, trials: TrainingSamples) -> Array:
    """A row for each trial on one example: how right it came, then the evidence where it ended."""
    images = [image] * len(trials.guesses)
    ends = matcher.run(matcher.stages, images, trials.guesses)
    errors = np.abs((ends - trials.truths) / placement(matcher.prototype, trials.truths)[0]).mean(axis=1)
    return np.asarray(
        np.c_[np.interp(errors, [RIGHT, WRONG], [1, 0]), _evidence(matcher, images, ends)].astype(np.float32)
    )


def _evidence(matcher: LearnedMatcher, images: Sequence[WorkingImage], shapes: Array) -> Array:
    stage = matcher.stages[STAGE]
    return stage.experts(describe(matcher.prototype, stage.resolution, images, shapes))
