"""Dense warps into another frame than the one that they were found in."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from dfunnel.dense.folds import unfold
from dfunnel.geometry.matrices import Size, scale_of, similarity
from dfunnel.geometry.warp import Warp
from dfunnel.rows import Array, Table

MAX_NODES = 256  # along a side, for a frame that shows far more than the old one


@dataclass(frozen=True)
class ReframedDisplacements(Table):
    """A table whose rows are made as they are needed: each an old grid, read at the new frame's nodes."""

    old: Any  # a table of grids
    to_old_nodes: tuple[float, ...]  # a (2, 3) matrix from the new ones; an array would be taken for a column
    turn: tuple[float, ...]  # (2, 2), likewise: an old displacement to a new one
    grid: tuple[float, Size]  # the pixels between nodes, and their columns and rows

    def __getitem__(self, rows: "int | slice | Array") -> Any:
        if not isinstance(rows, int | np.integer):
            return super().__getitem__(rows)
        matrix, flags = np.reshape(self.to_old_nodes, (2, 3)), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        axes = (
            cv2.warpAffine(np.ascontiguousarray(each), matrix, self.grid[1], None, flags, cv2.BORDER_REPLICATE)
            for each in np.moveaxis(self.old[rows], 2, 0)
        )
        grid = (np.dstack(tuple(axes)) @ np.reshape(self.turn, (2, 2)).T).astype(np.float32)
        unfold(grid, float(self.grid[0]))
        return grid


def reframed(warps: Warp, matrix: Array, size: Size) -> Warp:
    """Followed by a (3, 3) similarity into a frame of this size."""
    matrices = matrix[:2, :2] @ warps.matrix + np.outer(matrix[:2, 2], (0, 0, 1))
    if warps.displacements is None:
        return Warp(matrices)
    step = max(1, int(warps.step * scale_of(matrix)), math.ceil(max(size) / MAX_NODES))
    nodes = max(2, math.ceil((size[0] - 1) / step) + 1), max(2, math.ceil((size[1] - 1) / step) + 1)
    to_old = (np.linalg.inv(matrix) @ similarity(scale=step))[:2] / warps.step
    grids = ReframedDisplacements(warps.displacements, (*to_old.flat,), (*matrix[:2, :2].flat,), (step, nodes))
    return Warp(matrices, grids, step)
