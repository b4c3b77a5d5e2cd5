"""The more discriminative matcher that the paper calls for: a cascade that predicts each landmark's displacement.

Each stage reads a SIFT descriptor at every landmark, in a finer patch than the last. A small network for each landmark,
its *expert*, turns that into evidence; one linear map from all the evidence gives all the displacements, so that
landmarks which are hidden or featureless follow the others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.features.histograms import ORIENTATIONS, RIM, STRIDE, cell_histograms
from dfunnel.features.linear import Linear, as_reals, from_reals
from dfunnel.features.simd import WIDTH, kernel, load, root, splat, store, total
from dfunnel.ftsm.experts import Experts
from dfunnel.ftsm.shapes import normalised, placement, with_context
from dfunnel.geometry.matrices import as_pairs, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

DESCRIPTOR = 4 * 4 * ORIENTATIONS
FLOOR = 0.15  # of a patch's typical descriptor mass: weaker ones stay weak
ROUNDS = slice(None), slice(-1, None)  # the stages in a pose step: all of them, then the last again
SHAPE_WEIGHT = 3.0  # of the present shape, which puts it on the scale of the experts' evidence


@dataclass(frozen=True)
class CascadeStage:
    resolution: float  # pixels to an object size
    experts: Experts
    weights: Array  # (inputs, 2L)
    bias: Array

    def displacements(self, inputs: Array) -> Array:
        """In the prototype's plane."""
        return from_reals(self._regression(inputs) + self.bias)

    @cached_property
    def _regression(self) -> Linear:
        return Linear(self.weights)


@dataclass(frozen=True)
class LearnedMatcher:
    prototype: Array
    stages: tuple[CascadeStage, ...]
    rounds = (1, 1)  # the most steps in each

    def match(self, round: int, images: Sequence[WorkingImage], shapes: Array, alpha: Array) -> Array:
        return self.run(self.stages[ROUNDS[round]], images, shapes)

    def run(self, stages: Sequence[CascadeStage], images: Sequence[WorkingImage], shapes: Array) -> Array:
        for stage in stages:
            evidence = stage.experts(describe(self.prototype, stage.resolution, images, shapes))
            shapes = shapes + placement(self.prototype, shapes)[0] * stage.displacements(
                inputs(self.prototype, evidence, shapes)
            )
        return shapes


def inputs(prototype: Array, evidence: Array, shapes: Array) -> Array:
    offsets = as_reals(normalised(prototype, shapes) - prototype)
    return np.concatenate([evidence, SHAPE_WEIGHT * offsets], axis=1, dtype=np.float32)


def describe(
    prototype: Array,
    resolution: float,
    images: Sequence[WorkingImage],
    shapes: Array,
    distortions: Array | None = None,
    retouch: Callable[[Array], None] | None = None,
) -> Array:
    """(n, L, DESCRIPTOR), from upright patches. In training, `distortions` lead from the shapes to the originals, and
    `retouch` changes the patches in place."""
    margin = 11 + 0.08 * resolution  # pixels: half a descriptor, and room for shapes wider than the prototype
    outline = with_context(prototype, prototype)
    corner = complex(outline.real.min(), outline.imag.min()) - margin / resolution * (1 + 1j)
    width, height = (2 * int(np.ptp(axis) * resolution / 2 + margin) for axis in (outline.real, outline.imag))
    factors, shifts = placement(prototype, shapes)
    origins = (shifts + factors * corner)[:, 0]
    matrices = similarity(origins.real, origins.imag, np.angle(factors[:, 0]), np.abs(factors[:, 0]) / resolution)
    patches = np.empty((len(shapes), height, width), np.uint8)
    for image, matrix, patch in zip(
        images, matrices if distortions is None else distortions @ matrices, patches, strict=True
    ):
        image.resample(matrix, (width, height), patch)
    if retouch:
        retouch(patches)
    return _descriptors(patches, as_pairs((with_context(prototype, (shapes - shifts) / factors) - corner) * resolution))


@kernel
def _descriptors(patches: Array, points: Array) -> Array:
    """RootSIFT of 4 × 4 cells round each point, interpolated to a fraction of a pixel."""
    out = np.empty((len(patches), points.shape[1], DESCRIPTOR), np.float32)
    for image in range(len(patches)):
        planes = cell_histograms(patches[image])
        _, rows, columns = planes.shape
        cells, half = _interleaved(planes), (columns + 1) // 2
        floor = np.float32(FLOOR * DESCRIPTOR * planes.ravel()[::37].mean() + 1e-3)
        for point in range(points.shape[1]):
            u = min(max(0.0, (points[image, point, 0] - RIM - 0.5) / STRIDE - 3), columns - 8.001)
            v = min(max(0.0, (points[image, point, 1] - RIM - 0.5) / STRIDE - 3), rows - 8.001)
            x, y = int(u), int(v)
            across, down, first, mass = u - x, v - y, (image * points.shape[1] + point) * DESCRIPTOR, splat(0)
            left, right, row = ((x & 1) * half + (x >> 1)) * 8, ((~x & 1) * half + ((x + 1) >> 1)) * 8, 2 * half * 8
            for k in range(4):
                top = (y + 2 * k) * row
                upper = load(cells, top + left) * (1 - across) + load(cells, top + right) * across
                lower = load(cells, top + row + left) * (1 - across) + load(cells, top + row + right) * across
                mass += upper * (1 - down) + lower * down
                store(out, first + k * WIDTH, upper * (1 - down) + lower * down)
            scale = np.float32(1) / (total(mass) + floor)
            for k in range(4):
                store(out, first + k * WIDTH, root(load(out, first + k * WIDTH) * scale))
    return out


@kernel
def _interleaved(planes: Array) -> Array:
    """(rows, parity, columns / 2, orientations), so that four cells side by side without overlap are one load."""
    _, rows, columns = planes.shape
    cells = np.empty((rows, 2, (columns + 1) // 2, ORIENTATIONS), np.float32)
    for row in range(rows):
        for column in range(columns):
            for o in range(ORIENTATIONS):
                cells[row, column & 1, column >> 1, o] = planes[o, row, column]
    return cells
