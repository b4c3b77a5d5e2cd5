"""Congeal the fields of a collection, coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from dfunnel.dense.funnel import DenseFunnel
from dfunnel.dense.levels import DenseLevel, Gradients, Tokens
from dfunnel.dense.modes import Modes
from dfunnel.dense.prior import Prior
from dfunnel.dense.shapes import ShapeModel
from dfunnel.dense.stage import Sampler, Stage
from dfunnel.dense.template import DenseTemplate
from dfunnel.geometry.frame import Frame
from dfunnel.rows import Array

SAMPLE = 1024  # images that are learned from: the others' fields then average to a thirtieth of their usual length


class PatchSet(Protocol):
    """Every image's patch, wherever they are kept."""

    def __len__(self) -> int: ...

    def sums(self, sampler: Sampler, coefficients: Array) -> Array: ...

    def refine(self, stage: Stage, coefficients: Array) -> Array: ...


@dataclass(frozen=True)
class Schedule:
    iterations: Sequence[tuple[DenseLevel, int]]  # each with its number of steps
    modes: Modes
    prior: Prior  # for the first. Each later one is learned.

    @classmethod
    def on_gradients(cls, frame: Frame) -> Schedule:
        (coarse, fine), modes = Gradients.over(frame), Modes.over(frame.half, 20)
        iterations = [(coarse, 2), (coarse, 2), (coarse, 2), (fine, 1), (fine, 1)]
        return cls(iterations, modes, Prior.smooth(modes, spread=0.028, fall=1.5))

    @classmethod
    def on_tokens(cls, frame: Frame, level: Tokens) -> Schedule:
        """The network sees further and less finely, so its fields start larger and smoother."""
        modes = Modes.over(frame.half, 14)
        return cls([(level, 2)] * 6, modes, Prior.smooth(modes, spread=0.056, fall=2.5))


def congeal_densely(patches: PatchSet, schedule: Schedule) -> DenseFunnel:
    modes, prior, stages = schedule.modes, schedule.prior, []
    coefficients = np.zeros((len(patches), len(modes)), np.float32)
    for level, steps in schedule.iterations:
        sampler = Sampler(level, modes)
        template = DenseTemplate.of_sums(patches.sums(sampler, coefficients), len(patches))
        stage = Stage(sampler, template, prior, steps, np.zeros(len(modes), np.float32))
        coefficients = patches.refine(stage, coefficients)
        mean = coefficients.mean(axis=0, dtype=float).astype(np.float32)
        coefficients = coefficients - mean
        stages.append(replace(stage, recentring=mean))
        prior = Prior.learn(modes, coefficients.astype(float), stage.system.doubts)
    return DenseFunnel(tuple(stages), ShapeModel.learn(stages[-1], coefficients.astype(float)))
