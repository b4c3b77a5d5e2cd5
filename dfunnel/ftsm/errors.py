"""How far off each fitted point is expected to be, from how far off the points of held-out examples were."""

from dataclasses import dataclass

import numpy as np

from dfunnel.ftsm.confidence import Judgement
from dfunnel.ftsm.shapes import normalised, size_of
from dfunnel.rows import Array

SHRINKAGE = 2.0, 8.0  # of a landmark's own level towards the common one, and of the slopes to 0, in examples
OUTLIER = 3.0  # times its expected error: a point that is off by more than that besides pulls no harder
STEPS = 30  # of Fisher scoring


@dataclass(frozen=True)
class ErrorModel:
    """A gamma regression: the logarithm of a point's mean error, in object sizes, is linear in its `signs`."""

    levels: Array  # (L,)
    slopes: Array  # (signs,)

    @classmethod
    def learn(cls, signs: Array, errors: Array) -> ErrorModel:
        """From (n, L, signs) and (n, L). An error that is NaN is left out."""
        known, count = np.isfinite(errors), errors.shape[1]
        x, y, landmarks = signs[known], errors[known].clip(1e-4), np.nonzero(known)[1]
        x, centre = x - x.mean(axis=0), x.mean(axis=0)
        common, levels, slopes = np.log(y.mean()), np.zeros(count), np.zeros(x.shape[1])
        penalty = SHRINKAGE[1] * count * np.diag(x.var(axis=0) + 1e-3)

        def excess() -> Array:
            return np.asarray((y / np.exp(common + levels[landmarks] + x @ slopes) - 1).clip(max=OUTLIER))

        for _ in range(STEPS):
            pulls = np.bincount(landmarks, excess(), count) - SHRINKAGE[0] * levels
            levels += 0.5 * pulls / (known.sum(axis=0) + SHRINKAGE[0])
            slopes += 0.5 * np.linalg.solve(x.T @ x + penalty, x.T @ excess() - penalty @ slopes)
        common += np.log(y.sum() / np.exp(common + levels[landmarks] + x @ slopes).sum())
        return cls(common + levels - centre @ slopes, slopes)

    def __call__(self, signs: Array) -> Array:
        return np.asarray(np.exp((self.levels + (signs * self.slopes).sum(axis=-1)).clip(max=0)))


def signs_of(prototype: Array, shapes: Array, judgement: Judgement, feat: Array, text: Array) -> Array:
    """(n, L, signs): what a fit shows of its own trouble, as a whole and at each point."""
    unusual = np.abs(normalised(prototype, shapes + 1e-9 * prototype) - prototype)
    whole = (
        judgement.quality.clip(0, 1),
        judgement.doubts.mean(axis=1),
        *np.log(np.array([feat, text, size_of(shapes), unusual.mean(axis=1)]) + 0.01),
    )
    return np.dstack(
        [*(np.broadcast_to(each[:, None], shapes.shape) for each in whole), np.log(unusual + 0.02), judgement.doubts]
    )
