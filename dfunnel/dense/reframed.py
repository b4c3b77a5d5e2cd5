"""Dense warps into another frame than the one that they were found in."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfunnel.dense.folds import unfold
from dfunnel.geometry.matrices import Size, scale_of, square
from dfunnel.geometry.warp import Warp, nodes_over
from dfunnel.rows import Array, Table

REFINEMENT = 2  # times as close as the old nodes, since the new ones fall between those
MAX_NODES = 256  # along a side, for a frame that shows far more than the old one


@dataclass(frozen=True)
class ReframedDisplacements(Table):
    """A table whose rows are made as they are needed: each an old grid, read at the new frame's nodes."""

    old: Any  # a table of grids
    to_new: list[list[float]]  # (3, 3); an array would be taken for a column
    size: Size
    step: int

    @property
    def grid(self) -> tuple[float, Size]:
        return self.step, nodes_over(self.size, self.step)

    def __getitem__(self, rows: int | slice | Array) -> Any:
        if not isinstance(rows, int | np.integer):
            return super().__getitem__(rows)
        warp = Warp(np.eye(2, 3), self.old[rows], self.old.step).reframed(np.array(self.to_new), self.size, self.step)
        unfold(warp.displacements, float(self.step))
        return warp.displacements


def reframed(warps: Warp, to_new: Array, size: Size) -> Warp:
    """As `Warp.reframed`, for a table of them."""
    matrices = (to_new @ square(warps.matrix))[:, :2]
    if warps.displacements is None:
        return Warp(matrices)
    step = max(1, int(warps.step * scale_of(to_new) / REFINEMENT), math.ceil(max(size) / MAX_NODES))
    return Warp(matrices, ReframedDisplacements(warps.displacements, to_new.tolist(), size, step), step)
