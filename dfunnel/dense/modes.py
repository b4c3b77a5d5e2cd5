"""Displacement fields as sums of cosines over the frame."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.geometry.frame import SPAN, Grid
from dfunnel.geometry.matrices import Size
from dfunnel.rows import Array


@dataclass(frozen=True)
class Modes:
    """A field's coefficients are those of its x, row by row, and then those of its y."""

    half: Array  # from the frame's centre to its right and bottom edges, beyond which the edge's value holds
    size: Size  # cosines across and down

    @classmethod
    def over(cls, half: Array, count: int) -> Modes:
        """With `count` cosines along a side, if the frame is square."""
        across, down = np.rint(count * 2 * half / SPAN).clip(2, count**2 // 2).astype(int).tolist()
        return cls(half, (across, down))

    def __len__(self) -> int:
        return 2 * self.size[0] * self.size[1]

    @cached_property
    def frequencies(self) -> Array:
        """Of each coefficient, in half waves to the frame's side."""
        across, down = (np.arange(count) * SPAN / 2 / half for count, half in zip(self.size, self.half, strict=True))
        return np.tile(np.hypot(across, down[:, None]).ravel(), 2)

    def on(self, grid: Grid) -> Sampled:
        places = grid.points[0, :, 0], grid.points[:, 0, 1]
        phases = (np.pi * (along / half + 1).clip(0, 2) / 2 for along, half in zip(places, self.half, strict=True))
        across, down = (
            (np.cos(np.outer(phase, np.arange(count))) * np.sqrt(np.arange(count).clip(0, 1) + 1)).astype(np.float32)
            for phase, count in zip(phases, self.size, strict=True)
        )
        return Sampled(across, down)


@dataclass(frozen=True)
class Sampled:
    """The cosines at the places of a grid. Each has a mean square of 1 over the frame."""

    across: Array  # (columns, cosines)
    down: Array  # (rows, cosines)

    def field(self, coefficients: Array) -> Array:
        """(2, rows, columns)."""
        shaped = coefficients.astype(np.float32).reshape(2, self.down.shape[1], -1)
        return np.asarray(self.down @ (shaped @ self.across.T))

    def project(self, forces: Array) -> Array:
        """The transpose of `field`."""
        return np.asarray((self.down.T @ forces @ self.across).ravel())

    def quadratic_form(self, xx: Array, xy: Array, yy: Array) -> Array:
        """The matrix that gives, from a field's coefficients, the sum of these forms in its displacements."""
        across, down = (  # in double precision, or rounding makes it indefinite where most places count for nothing
            np.multiply(each[:, :, None], each[:, None], dtype=float).reshape(len(each), -1)
            for each in (self.across, self.down)
        )
        shape, count = (
            (self.down.shape[1],) * 2 + (self.across.shape[1],) * 2,
            self.down.shape[1] * self.across.shape[1],
        )
        a, b, c = (
            (down.T @ each @ across).reshape(shape).swapaxes(1, 2).reshape(count, count) for each in (xx, xy, yy)
        )
        return np.block([[a, b], [b, c]])
