"""Landmarks from the network's tokens: one linear map says how near each cell is to each landmark, and which way."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfunnel.features.linear import as_reals, from_reals
from dfunnel.ftsm.samples import ridge
from dfunnel.geometry.frame import Grid
from dfunnel.rows import Array
from dfunnel.semantic.cells import moved, places
from dfunnel.semantic.photograph import Photograph

SPREAD = 1.1  # cells: of the Gaussian that a landmark's heat falls by
RIDGE = 0.01  # penalty, for each look
SHARPNESS = 4  # power on the heat, when cells vote
PEAK = 2.5  # cells round the hottest, that vote
CANDIDATES = 6  # hottest cells of each landmark, that may support a proposal
PROPOSALS = np.random.default_rng(0).random((4, 256))  # the same for every image
AGREES = 0.2, 0.7  # object sizes, and at least so many cells: from where a proposal puts a landmark, to its support
STRAYS = 0.4, 1.5  # likewise, to where the landmark may be
TURN = np.radians(60)  # the most that an object is turned in a look


@dataclass(frozen=True)
class Look:
    """What the network saw in one part of a photograph."""

    grid: Grid  # whose frame is the original
    tokens: Array  # (cells, channels) float16
    inside: Array  # whether each cell lies in the photograph

    @classmethod
    def at(cls, photograph: Photograph, weights: str, grid: Grid, closer: bool) -> Look:
        seen = photograph.tokens(weights, grid, closer)
        return cls(grid, seen.vectors.astype(np.float16), seen.inside)

    def in_cells(self, shape: Array) -> Array:
        return moved(np.linalg.inv(self.grid.to_frame), shape)


@dataclass(frozen=True)
class Heatmaps:
    weights: Array  # (channels, 3L): the heat of each landmark; then its product with the way there, as x and y
    bias: Array

    @classmethod
    def learn(cls, looks: Sequence[Look], shapes: Array) -> Heatmaps:
        """A landmark that is missing has no heat."""
        pairs = zip(looks, shapes, strict=True)
        ways = np.concatenate([look.in_cells(shape) - places(look.grid.size)[:, None] for look, shape in pairs])
        heat = np.exp(-((np.abs(ways) / SPREAD) ** 2) / 2)
        tokens = np.concatenate([look.tokens for look in looks], dtype=np.float32)
        return cls(*ridge(tokens, np.nan_to_num(np.c_[heat, as_reals(heat * ways)]), RIDGE * len(looks)))

    def find(self, look: Look, prototype: Array, sizes: Array) -> tuple[Array, Array]:
        """The shape in the original, and its landmarks' heat. `sizes` bound the object's, in cells."""
        cells, maps = places(look.grid.size)[:, None], look.tokens.astype(np.float32) @ self.weights + self.bias
        heat = maps[:, : len(prototype)].clip(1e-3)
        ways = from_reals(maps[:, len(prototype) :]) / heat
        votes = cells + ways / (np.abs(ways) / (2 * SPREAD)).clip(1)
        factor, shift = _consensus(heat * look.inside[:, None] + 1e-3, votes, prototype, sizes)
        strays = np.abs(cells - (prototype * factor + shift)) / max(STRAYS[0] * abs(factor), STRAYS[1])
        weights = heat.astype(float) ** SHARPNESS * np.exp(-(strays**2).clip(0, 200) / 2)
        hottest = weights.argmax(axis=0)
        weights *= np.exp(-((np.abs(cells - cells[hottest, 0]) / PEAK) ** 2) / 2)
        shape = (weights * votes).sum(axis=0) / weights.sum(axis=0)
        return moved(look.grid.to_frame, shape), heat[hottest, np.arange(len(prototype))]


def _consensus(heat: Array, votes: Array, prototype: Array, sizes: Array) -> tuple[complex, complex]:
    """The factor and the shift that put the prototype's landmarks where most heat is (RANSAC)."""
    hottest = np.argsort(-heat, axis=0, kind="stable")[:CANDIDATES]
    heat, votes, count = np.take_along_axis(heat, hottest, 0), np.take_along_axis(votes, hottest, 0), len(prototype)
    first = (PROPOSALS[0] * count).astype(int)
    second = (first + 1 + (PROPOSALS[1] * (count - 1)).astype(int)) % count
    one, other = votes[(PROPOSALS[2:] ** 2 * len(votes)).astype(int), [first, second]]
    factors = (one - other + 1e-6) / (prototype[first] - prototype[second] + 1e-6)
    factors = np.abs(factors).clip(*sizes) * np.exp(1j * np.angle(factors).clip(-TURN, TURN))
    shifts = (one + other - factors * (prototype[first] + prototype[second])) / 2
    expected = factors[:, None, None] * prototype + shifts[:, None, None]
    misses = np.abs(votes - expected) / (AGREES[0] * np.abs(factors)).clip(AGREES[1])[:, None, None]
    best = (heat / (1 + misses**2)).max(axis=1).sum(axis=1).argmax()
    return complex(factors[best]), complex(shifts[best])
