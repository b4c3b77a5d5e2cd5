"""How an original lies in the aligned frame."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from dfunnel.geometry.downsample import in_groups
from dfunnel.geometry.matrices import Size, as_complex, as_pairs, move, pixel_centres, scale_of, square
from dfunnel.rows import Array, Table

TOLERANCE = 1e-4  # aligned pixels, to which `forward` undoes a displacement
DAMPING = 0.5  # of each of its steps
CONTRACTION = 0.9  # the most of the error that a step may leave, which dense congealing keeps every warp to
MAX_STEPS = 500  # enough for that, with room to spare
REFINEMENT = 3  # times as close as a warp's own, the nodes of its inverse
MAX_NODES = 1000  # of those, along a side


@dataclass(frozen=True)
class Warp(Table):
    """A matrix M, with or without a grid of displacements d: the aligned pixel q shows the original at M⁻¹ (q + d(q)).

    With a leading axis it is a table of warps, and `warps[row]` is one of them.
    """

    matrix: Array  # (..., 2, 3), from the original's pixels to the aligned ones
    # (..., rows, columns, 2), in aligned pixels, and bilinear between the nodes; or a table that reads such rows
    displacements: Any = None
    step: float = 1.0  # aligned pixels between nodes. The first lies at (0, 0), and beyond the grid its edge holds.

    def __getitem__(self, rows: int | slice | Array) -> Warp:
        return Warp(self.matrix[rows], None if self.displacements is None else self.displacements[rows], self.step)

    @property
    def scale(self) -> Array:
        """Aligned pixels to one of the original's, on average."""
        return scale_of(self.matrix)

    def forward(self, points: Array) -> Array:
        """(..., L, 2) points of the original, in the aligned frame."""
        if self.displacements is None:
            return move(self.matrix, points)
        if self.matrix.ndim > 2:
            return self._by_row(Warp.forward, points)
        target = as_complex(move(self.matrix, points))
        aligned, left = target - self._at(target), np.arange(len(target))
        for _ in range(MAX_STEPS):
            error = aligned[left] + self._at(aligned[left]) - target[left]
            aligned[left] -= DAMPING * error
            if not len(left := left[np.abs(error) > TOLERANCE]):
                break
        return as_pairs(aligned)

    def inverse(self, points: Array) -> Array:
        """(..., L, 2) points of the aligned frame, in the original."""
        if self.displacements is not None and self.matrix.ndim > 2:
            return self._by_row(Warp.inverse, points)
        if self.displacements is not None:
            points = points + as_pairs(self._at(as_complex(points)))
        return move(np.linalg.inv(square(self.matrix)), points)

    def inverted(self, size: Size) -> Warp:
        """The one warp that makes an original of this size from an aligned image."""
        back = np.linalg.inv(square(self.matrix))[:2]
        if self.displacements is None:
            return Warp(back)
        step = max(self.step / REFINEMENT / float(self.scale), max(size) / MAX_NODES, 1)
        return _sampled(back, self.forward, size, step)

    def reframed(self, to_new: Array, size: Size, step: float | None = None) -> Warp:
        """The one warp that goes on from the aligned image into another frame, of this size."""
        matrix, to_old = (to_new @ square(self.matrix))[:2], np.linalg.inv(to_new)
        if self.displacements is None:
            return Warp(matrix)
        step = step or max(self.step / REFINEMENT * float(scale_of(to_new)), 1)
        return _sampled(matrix, lambda nodes: self.inverse(move(to_old, nodes)), size, step)

    def of_copy(self, to_original: Array) -> Warp:
        """The warp that does the same to a cut or resized copy of the original."""
        return replace(self, matrix=self.matrix @ to_original)

    def places(self, size: Size) -> tuple[Array, Array]:
        """The x and the y in the original of each pixel of the aligned image."""
        back, flags = np.linalg.inv(square(self.matrix)), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        shifts, plain = np.moveaxis(self.displacements @ back[:2, :2].T, 2, 0), back.astype(np.float32)
        across, down = np.arange(size[0], dtype=np.float32), np.arange(size[1], dtype=np.float32)[:, None]
        x, y = (
            cv2.warpAffine(shift.astype(np.float32), np.eye(2, 3) / self.step, size, None, flags, cv2.BORDER_REPLICATE)
            + (row[0] * across + row[2] + row[1] * down)
            for shift, row in zip(shifts, plain, strict=False)
        )
        return x, y

    def resample(self, pixels: Array, size: Size, interpolation: int, border: int, outside: Sequence[float]) -> Array:
        """The aligned pixels of one warp, by OpenCV's flags. `outside` has a value for each channel."""
        parts, places = [], None if self.displacements is None else self.places(size)
        for span, channels in in_groups(pixels):
            if places is None:
                parts.append(cv2.warpAffine(channels, self.matrix, size, None, interpolation, border, outside[span]))
            else:
                parts.append(cv2.remap(channels, *places, interpolation, None, border, outside[span]))
        return parts[0] if len(parts) == 1 else np.dstack(parts)

    def _by_row(self, carry: Any, points: Array) -> Array:
        points = np.broadcast_to(points, (len(self), *points.shape[-2:]))
        return np.array([carry(self[row], some) for row, some in enumerate(points)]).reshape(points.shape)

    def _at(self, places: Array) -> Array:
        """The displacements there. Both are complex."""
        rows, columns, _ = self.displacements.shape
        grid, nodes = as_complex(self.displacements).ravel(), np.nan_to_num(places) / self.step
        x, y = np.minimum(np.maximum(nodes.real, 0), columns - 1), np.minimum(np.maximum(nodes.imag, 0), rows - 1)
        left, top = np.minimum(x.astype(int), columns - 2), np.minimum(y.astype(int), rows - 2)
        first, across = top * columns + left, x - left
        above, below = (grid[at] + across * (grid[at + 1] - grid[at]) for at in (first, first + columns))
        return np.asarray(above + (y - top) * (below - above))


def nodes_over(size: Size, step: float) -> Size:
    """The columns and rows of a grid that covers an image."""
    return max(2, math.ceil((size[0] - 1) / step) + 1), max(2, math.ceil((size[1] - 1) / step) + 1)


def _sampled(matrix: Array, inverse: Callable[[Array], Array], size: Size, step: float) -> Warp:
    """The warp with this matrix whose `inverse` is that function, at nodes that cover an image of this size."""
    counts = nodes_over(size, step)
    nodes = pixel_centres(counts) * step
    shifts = move(matrix, inverse(nodes)) - nodes
    return Warp(matrix, shifts.reshape(counts[1], counts[0], 2).astype(np.float32), step)
