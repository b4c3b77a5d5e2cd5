"""The dense funnel: the stages that a collection went through, which give a new image its field by replaying them."""

import math
from dataclasses import dataclass

import numpy as np

from dfunnel.dense.folds import unfold
from dfunnel.dense.levels import DenseLevel
from dfunnel.dense.modes import Modes
from dfunnel.dense.shapes import ShapeModel
from dfunnel.dense.stage import Patches, Stage
from dfunnel.geometry.frame import SPAN, Grid
from dfunnel.geometry.matrices import Size, scale_of, similarity
from dfunnel.geometry.warp import nodes_over
from dfunnel.rows import Array

NODES = 42  # at most, along the side of a square image: two to the shortest cosine's half wave, and 15 kB
BATCH = 16  # images that take each step together


@dataclass(frozen=True)
class DenseFunnel:
    stages: tuple[Stage, ...]
    shape: ShapeModel

    @property
    def level(self) -> DenseLevel:
        """One that makes the patches for all the stages."""
        return self.stages[-1].sampler.level

    @property
    def modes(self) -> Modes:
        return self.stages[-1].sampler.modes

    def coefficients(self, patches: Patches) -> Array:
        found = np.zeros((len(patches), len(self.modes)), np.float32)
        for span in (slice(start, start + BATCH) for start in range(0, len(patches), BATCH)):
            for stage in self.stages:
                found[span] = stage.refine(patches[span], found[span])
        return found

    def displacements(self, coefficients: Array, from_frame: Array, size: Size) -> Array:
        """(n, rows, columns, 2), on the nodes of aligned images that have this size and this matrix from the frame."""
        step, nodes = node_grid(size)
        sampled = self.modes.on(Grid(np.linalg.inv(from_frame) @ similarity(0, 0, 0, step), nodes))
        grids, pixels = np.empty((len(coefficients), *nodes[::-1], 2), np.float32), SPAN * float(scale_of(from_frame))
        for grid, own in zip(grids, coefficients, strict=True):
            grid[:] = np.moveaxis(sampled.field(own * pixels), 0, 2)
            unfold(grid, float(step))
        return grids


def node_grid(size: Size) -> tuple[int, Size]:
    """The pixels between nodes, and the columns and rows of nodes that cover an aligned image."""
    step = math.ceil(max(math.sqrt(size[0] * size[1]) / NODES, max(size) / NODES**2 * 4))
    return step, nodes_over(size, step)
