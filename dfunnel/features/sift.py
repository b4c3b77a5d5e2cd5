"""The alphabet that images are congealed on: k-means clusters of SIFT descriptors, softly assigned.

An image's *posteriors* are the paper's x_i(k): bytes that sum to about 255 at each cell of a grid, laid out as
(blocks, rows, columns, WIDTH) with cluster k at [k // WIDTH, :, :, k % WIDTH].
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dfunnel.congeal.settings import Settings
from dfunnel.features.histograms import ORIENTATIONS, RIM, STRIDE, cell_histograms
from dfunnel.features.simd import WIDTH, kernel, load, splat, store, total
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.matrices import Array, resizing, similarity
from dfunnel.geometry.working_image import WorkingImage

SHARPNESS = 12.0  # posteriors ∝ exp(−SHARPNESS · distance²), between descriptors of length at most 1
FLOOR = 0.15  # of an image's typical descriptor length: shorter ones stay short, so that flat regions stay flat
EXAMPLES = 6000  # descriptors that k-means sees
_MARGIN = STRIDE + RIM  # pixels round a grid: a descriptor reaches one cell further than its own
_PIXELS_TO_CELLS = resizing(1 / STRIDE, 1 / STRIDE) @ similarity(-_MARGIN, -_MARGIN)


@dataclass(frozen=True)
class Codebook:
    centres: Array | None  # (clusters, 32); None for classic congealing, whose alphabet is black and white

    @classmethod
    def learn(
        cls, pictures: Sequence[WorkingImage], maps: Array, grid: Grid, weights: Array, settings: Settings
    ) -> "Codebook":
        """Cluster descriptors drawn from the grid by its weights. `maps` take the frame to each original."""
        if settings.features == "intensity":
            return cls(None)
        rng = np.random.default_rng(settings.seed)
        drawn = rng.choice(
            weights.size, (len(pictures), EXAMPLES // len(pictures) + 1), p=weights.ravel() / weights.sum()
        )
        views = _views(pictures, maps, grid)
        examples = [descriptors(view, *np.divmod(at, grid.size[0])) for view, at in zip(views, drawn, strict=True)]
        cv2.setRNGSeed(settings.seed)
        stop, labels = (cv2.TERM_CRITERIA_MAX_ITER, 15, 0.0), np.empty(0, np.int32)
        return cls(cv2.kmeans(np.concatenate(examples), settings.clusters, labels, stop, 1, cv2.KMEANS_PP_CENTERS)[2])

    def shape(self, grid: Grid) -> tuple[int, ...]:
        """Of one image's posteriors."""
        return 1 if self.centres is None else len(self._logits), grid.size[1], grid.size[0], WIDTH

    def describe(self, pictures: Sequence[WorkingImage], maps: Array, grid: Grid) -> Array:
        """The posteriors of each picture, seen through its map from the frame to the original."""
        posteriors = np.empty((len(pictures), *self.shape(grid)), np.uint8)
        views = _views(pictures, maps, grid)
        if self.centres is not None:
            _assign(views, self._logits, posteriors)
            return posteriors
        posteriors[:] = 0
        for picture, view, out in zip(pictures, views, posteriors[:, 0], strict=True):
            black, white = cv2.minMaxLoc(picture.pixels)[:2]  # so that faint strokes count as much as bold ones
            view = cv2.convertScaleAbs(
                view, alpha=255 / max(white - black, 1), beta=-255 * black / max(white - black, 1)
            )
            smooth = cv2.blur(view, (4, 4))[_MARGIN + 1 : -_MARGIN : STRIDE, _MARGIN + 1 : -_MARGIN : STRIDE]
            out[..., 0], out[..., 1] = 255 - smooth, smooth
        return posteriors

    @cached_property
    def _logits(self) -> Array:
        """(blocks, 33, WIDTH): −SHARPNESS · distance², less what all clusters share, is linear in (descriptor, 1)."""
        assert self.centres is not None
        rows = SHARPNESS * np.c_[2 * self.centres, -(self.centres**2).sum(axis=1)]
        unused = np.tile([0] * 32 + [-40], (-len(rows) % WIDTH, 1))
        return np.ascontiguousarray(np.r_[rows, unused].reshape(-1, WIDTH, 33).swapaxes(1, 2), np.float32)


def _views(pictures: Sequence[WorkingImage], maps: Array, grid: Grid) -> Array:
    width, height = (STRIDE * count + 2 * _MARGIN for count in grid.size)
    views = np.empty((len(pictures), height, width), np.uint8)
    for picture, matrix, view in zip(pictures, maps @ (grid.to_frame @ _PIXELS_TO_CELLS), views, strict=True):
        picture.resample(matrix, (width, height), view)
    return views


def descriptors(view: Array, rows: Array, columns: Array) -> Array:
    """(n, 32): the 2 × 2 cells of 8 orientations round each of n places on a view's grid."""
    cells = cell_histograms(view)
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
def _assign(views: Array, logits: Array, posteriors: Array) -> None:
    images, blocks, rows, columns, _ = posteriors.shape
    odds = np.empty((blocks, columns, WIDTH), np.float32)
    for image in range(images):
        cells, out = cell_histograms(views[image]), posteriors[image]
        inverse = _inverse_lengths(cells)
        for row in range(rows):
            for block in range(blocks):
                _row_of_logits(cells, inverse, row, logits[block], odds[block])
            for at in range(0, odds.size, WIDTH):
                store(odds, at, _exp(load(odds, at)))
            for column in range(columns):
                mass = load(odds, column * WIDTH)
                for block in range(1, blocks):
                    mass += load(odds, (block * columns + column) * WIDTH)
                scale = np.float32(255) / total(mass)
                for block in range(blocks):
                    share = load(odds, (block * columns + column) * WIDTH) * scale + 0.5
                    store(out, ((block * rows + row) * columns + column) * WIDTH, share)


@kernel
def _row_of_logits(cells: Array, inverse: Array, row: int, logits: Array, out: Array) -> None:
    """Four descriptors at a time, so that each load of the codebook serves four."""
    columns, flat, plane = len(out), cells.ravel(), cells[0].size
    for start in range(0, columns, 4):
        first = min(start, columns - 4)
        a = b = c = d = splat(0)
        for corner in range(4):
            for o in range(ORIENTATIONS):
                weights = load(logits, (corner * ORIENTATIONS + o) * WIDTH)
                at = np.uint64(o * plane + (row + (corner & 2)) * (columns + 2) + first + 2 * (corner & 1))
                a += weights * flat[at]
                b += weights * flat[at + np.uint64(1)]
                c += weights * flat[at + np.uint64(2)]
                d += weights * flat[at + np.uint64(3)]
        for i, product in enumerate((a, b, c, d)):
            store(out, (first + i) * WIDTH, product * inverse[row, first + i] + load(logits, 32 * WIDTH))


@kernel
def _exp(x: float) -> float:
    """exp(x / 64) by its series, squared six times: within 0.4 % for the logits that occur."""
    y = 1 + x * (1 / 64 + x * (1 / 64**2 / 2 + x * (1 / 64**3 / 6)))
    for _ in range(6):
        y *= y
    return y
