"""Which aligned pixels an original really covers."""

import math
from dataclasses import dataclass

import numpy as np

from dfunnel.features.simd import kernel
from dfunnel.geometry.matrices import Size
from dfunnel.geometry.warp import Warp
from dfunnel.rows import Array

SLACK = 1e-5  # pixels beyond the edge that still count, so that rounding does not cost a whole row


@dataclass(frozen=True)
class Coverage:
    """The pixels that lie between the centres of the original's outermost ones, and so owe nothing to the fill."""

    warp: Warp
    source: Size
    size: Size

    def runs(self) -> Array:
        """(n, 3): the row, the first column and the end of each unbroken stretch."""
        if self.warp.displacements is not None:
            return runs_of(self.mask())
        return _affine_runs(np.ascontiguousarray(self.warp.matrix[:2], float), *self.source, *self.size)

    def mask(self) -> Array:
        if self.warp.displacements is None:
            _, starts, stops = self.runs().T[..., None]
            columns = np.arange(self.size[0])
            return np.asarray((columns >= starts) & (columns < stops))
        x, y = self.warp.places(self.size)
        right, bottom = self.source[0] - 1 + SLACK, self.source[1] - 1 + SLACK
        return (x >= -SLACK) & (y >= -SLACK) & (x <= right) & (y <= bottom)


def runs_of(mask: Array) -> Array:
    rows, columns = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    return np.column_stack([rows[::2], columns[::2], columns[1::2]])


@kernel
def _affine_runs(matrix: Array, source_width: int, source_height: int, width: int, height: int) -> Array:
    """One for each row, even if it is empty."""
    a, b, tx, c, d, ty = matrix[0, 0], matrix[0, 1], matrix[0, 2], matrix[1, 0], matrix[1, 1], matrix[1, 2]
    runs, area = np.zeros((height, 3), np.int64), a * d - b * c
    for y in range(height):
        low, high = 0.0, width - 1.0
        # Along a row, each of the original's coordinates is first + slope · x.
        for first, slope, last in (
            ((-d * tx - b * (y - ty)) / area, d / area, source_width - 1),
            ((c * tx + a * (y - ty)) / area, -c / area, source_height - 1),
        ):
            if slope:
                one, other = (-SLACK - first) / slope, (last + SLACK - first) / slope
                low, high = max(low, min(one, other)), min(high, max(one, other))
            elif not -SLACK <= first <= last + SLACK:
                high = -1.0
        runs[y, 0] = y
        if low <= high:
            runs[y, 1], runs[y, 2] = math.ceil(low), math.floor(high) + 1
    return runs
