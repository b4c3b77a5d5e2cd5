"""The paper's features: a SIFT descriptor of 2 × 2 cells at every place, softly assigned to a codebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from dfunnel.features.codebook import kmeans, logit_weights, softmax
from dfunnel.features.histograms import ORIENTATIONS, cell_histograms
from dfunnel.features.patches import grid_patches
from dfunnel.features.simd import WIDTH, kernel, load, splat, store
from dfunnel.features.source import posteriors_shape
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.rows import Array
from dfunnel.settings import CongealSettings

LENGTH = 4 * ORIENTATIONS  # of a descriptor
FLOOR = 0.15  # of an image's typical descriptor length: shorter ones stay short, so that flat regions stay flat
KMEANS_ITERATIONS = 15  # soft assignments do not need k-means to converge


@dataclass(frozen=True)
class Sift:
    centres: Array  # (clusters, LENGTH)

    pixel_format: ClassVar[PixelFormat] = PixelFormat()
    coarseness: ClassVar[float] = 1.0
    windowed: ClassVar[bool] = True

    @classmethod
    def learn(
        cls,
        images: Sequence[WorkingImage],
        to_originals: Array,
        grid: Grid,
        weights: Array,
        settings: CongealSettings,
        examples: int,
    ) -> Self:
        shape = len(images), examples // len(images) + 1
        cells = np.random.default_rng(settings.seed).choice(weights.size, shape, p=weights.ravel() / weights.sum())
        patches = grid_patches(images, to_originals, grid)
        drawn = [descriptors(patch, *np.divmod(at, grid.size[0])) for patch, at in zip(patches, cells, strict=True)]
        return cls(kmeans(np.concatenate(drawn), settings.clusters, settings.seed, KMEANS_ITERATIONS)[0])

    @property
    def clusters(self) -> int:
        return len(self.centres)

    def describe(self, images: Sequence[WorkingImage], to_originals: Array, grid: Grid) -> Array:
        posteriors = np.empty((len(images), *posteriors_shape(grid, self.clusters)), np.uint8)
        _assign(grid_patches(images, to_originals, grid), self._weights, posteriors)
        return posteriors

    @cached_property
    def _weights(self) -> Array:
        return logit_weights(self.centres)


def descriptors(patch: Array, rows: Array, columns: Array) -> Array:
    """(n, LENGTH), at n places on a patch's grid."""
    cells = cell_histograms(patch)
    parts = [cells[:, rows + down, columns + across] for down in (0, 2) for across in (0, 2)]
    normalised: Array = (np.concatenate(parts) * _inverse_lengths(cells)[rows, columns]).T
    return normalised


@kernel
def _inverse_lengths(cells: Array) -> Array:
    _, rows, columns = cells.shape
    squares, flat = np.zeros(rows * columns, np.float32), cells.reshape(ORIENTATIONS, -1)
    for o in range(ORIENTATIONS):
        for i in range(rows * columns):
            squares[i] += flat[o, i] * flat[o, i]
    floor = np.float32(4 * FLOOR**2 * squares[::7].mean() + 1)
    inverse = np.empty((rows - 2, columns - 2), np.float32)
    for row in range(rows - 2):
        above, below = squares[row * columns :], squares[(row + 2) * columns :]
        for c in range(columns - 2):
            inverse[row, c] = np.float32(1) / np.sqrt(above[c] + above[c + 2] + below[c] + below[c + 2] + floor)
    return inverse


@kernel
def _assign(patches: Array, weights: Array, posteriors: Array) -> None:
    """Descriptors go straight into the codebook's product, a row of cells at a time, and are never stored."""
    images, rows, columns, clusters = posteriors.shape
    logits = np.empty((columns, clusters), np.float32)
    for image in range(images):
        cells = cell_histograms(patches[image])
        inverse = _inverse_lengths(cells)
        for row in range(rows):
            for vector in range(len(weights)):
                _row_of_logits(cells, inverse, row, weights[vector], logits, vector * WIDTH)
            softmax(logits, posteriors[image, row])


@kernel
def _row_of_logits(cells: Array, inverse: Array, row: int, weights: Array, out: Array, cluster: int) -> None:
    """For WIDTH clusters from `cluster` on. Four descriptors at a time, so that each load of weights serves four."""
    (columns, clusters), flat, plane = out.shape, cells.ravel(), cells[0].size
    for start in range(0, columns, 4):
        first = min(start, columns - 4)
        a = b = c = d = splat(0)
        for corner in range(4):
            for o in range(ORIENTATIONS):
                weight = load(weights, (corner * ORIENTATIONS + o) * WIDTH)
                at = np.uint64(o * plane + (row + (corner & 2)) * (columns + 2) + first + 2 * (corner & 1))
                a += weight * flat[at]
                b += weight * flat[at + np.uint64(1)]
                c += weight * flat[at + np.uint64(2)]
                d += weight * flat[at + np.uint64(3)]
        for i, product in enumerate((a, b, c, d)):
            logits = product * inverse[row, first + i] + load(weights, LENGTH * WIDTH)
            store(out, (first + i) * clusters + cluster, logits)
