"""The features that dense congealing compares, at one resolution. They are read from a *patch*: the bytes that an image
gives once, in the frame, after its plain transform."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import cv2
import numpy as np

from dfunnel.features.dino import LEVELS
from dfunnel.features.histograms import ORIENTATIONS, RIM, STRIDE, cell_histograms
from dfunnel.features.simd import kernel
from dfunnel.geometry.frame import SPAN, Frame, Grid
from dfunnel.geometry.matrices import Size, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

FINEST = 32, 128  # cells along the frame's side: the least, and the most that a working image can fill
BORDER = 16  # of the finest cells, on each side of a patch, so that a field finds real pixels beyond the frame
MESH = 4  # pixels between the places at which a field is computed; it is smooth enough to interpolate
SURROUND = 4  # cells to a side of the blocks that contrast is measured in, before those are smoothed
FLOOR = 0.3  # of an image's typical contrast: where it has less, its features stay faint


@dataclass(frozen=True)
class Gradients:
    """Histograms of gradient orientation, taken anew from the warped patch, so that they turn and stretch with it."""

    finest: Grid
    coarseness: int  # times that this level's cells are larger

    channels: ClassVar[int] = ORIENTATIONS
    redundancy: ClassVar[float] = 25.0  # values that count as one, since neighbouring cells and orientations err alike
    neighbourhood: ClassVar[int] = 7  # cells to a side of the square over which a mismatch is judged

    @classmethod
    def over(cls, frame: Frame) -> tuple[Gradients, Gradients]:
        """Coarse and fine. A cell is no smaller than a pixel of the median image."""
        spacing = SPAN / float(np.clip(np.sqrt(np.prod(frame.size)), *FINEST))
        counts = 4 * np.rint(frame.half / spacing / 2).clip(2).astype(int)
        finest = centred_grid(spacing, (int(counts[0]), int(counts[1])))
        return cls(finest, 2), cls(finest, 1)

    @cached_property
    def grid(self) -> Grid:
        columns, rows = self.finest.size
        return centred_grid(
            self.finest.spacing * self.coarseness, (columns // self.coarseness, rows // self.coarseness)
        )

    @cached_property
    def mesh(self) -> Grid:
        columns, rows = ((STRIDE * count + 2 * RIM) // MESH for count in self.grid.size)
        return centred_grid(self.grid.spacing * MESH / STRIDE, (columns, rows))

    @property
    def patch_shape(self) -> tuple[int, ...]:
        return tuple(STRIDE * (count + 2 * BORDER) for count in self.finest.size[::-1])

    def patch(self, image: WorkingImage, to_original: Array) -> Array:
        """`to_original` leads from the frame."""
        height, width = self.patch_shape
        return image.resample(
            to_original @ centred_grid(self.finest.spacing / STRIDE, (width, height)).to_frame, (width, height)
        )

    def opened(self, patch: Array) -> Array:
        shrink = 1 / self.coarseness
        return patch if shrink == 1 else cv2.resize(patch, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)

    def describe(self, pixels: Array, field: Array) -> Array:
        """(channels, rows, columns), from an opened patch and a field on the mesh."""
        shifts = field * np.float32(SPAN * STRIDE / self.grid.spacing) + (STRIDE * BORDER // self.coarseness - RIM)
        across, down = (cv2.resize(each, None, fx=MESH, fy=MESH) for each in shifts)
        flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
        cells = cell_histograms(cv2.remap(pixels, across, down, flags, borderMode=cv2.BORDER_REPLICATE))
        energy = cv2.GaussianBlur(_block_energies(cells), (5, 5), 1.3)
        gains = (energy + np.float32(FLOOR**2 * energy.mean() + 1)) ** np.float32(-0.5)
        return _compressed(cells, cv2.resize(gains, self.grid.size))


@dataclass(frozen=True)
class Tokens:
    """The network's features, which are smooth enough to interpolate. The patch holds them as signed bytes."""

    grid: Grid
    channels: int

    redundancy: ClassVar[float] = 10.0
    neighbourhood: ClassVar[int] = 3

    @property
    def mesh(self) -> Grid:
        return self.grid

    @property
    def patch_shape(self) -> tuple[int, ...]:
        return *self.grid.size[::-1], self.channels

    def opened(self, patch: Array) -> Array:
        return cv2.GaussianBlur(patch.view(np.int8) * np.float32(1 / LEVELS), (3, 3), 0.5)

    def describe(self, values: Array, field: Array) -> Array:
        return _interpolated(values, field * np.float32(SPAN / self.grid.spacing))


type DenseLevel = Gradients | Tokens


def centred_grid(spacing: float, size: Size) -> Grid:
    return Grid(similarity(0, 0, 0, spacing) @ similarity((1 - size[0]) / 2, (1 - size[1]) / 2), size)


@kernel
def _block_energies(cells: Array) -> Array:
    channels, rows, columns = cells.shape
    energies, strip = (
        np.zeros((-(-rows // SURROUND), -(-columns // SURROUND)), np.float32),
        np.empty(columns, np.float32),
    )
    for row in range(rows):
        strip[:] = 0
        for channel in range(channels):
            for column in range(columns):
                strip[column] += cells[channel, row, column] * cells[channel, row, column]
        for column in range(columns):
            energies[row // SURROUND, column // SURROUND] += strip[column] * np.float32(1 / SURROUND**2)
    return energies


@kernel
def _compressed(cells: Array, gains: Array) -> Array:
    """In place. The root keeps one strong edge from outweighing several faint ones."""
    flat, gain = cells.reshape(len(cells), -1), gains.ravel()
    for channel in range(len(flat)):
        for i in range(len(gain)):
            flat[channel, i] = np.sqrt(flat[channel, i] * gain[i] + np.float32(0.01))
    return cells


@kernel
def _interpolated(values: Array, shifts: Array) -> Array:
    """Beyond the grid, its edge's value holds."""
    rows, columns, channels = values.shape
    out = np.empty((channels, rows, columns), np.float32)
    for row in range(rows):
        for column in range(columns):
            x = min(max(column + shifts[0, row, column], 0), columns - 1)
            y = min(max(row + shifts[1, row, column], 0), rows - 1)
            left, top = min(int(x), columns - 2), min(int(y), rows - 2)
            for c in range(channels):
                above = values[top, left, c] + (x - left) * (values[top, left + 1, c] - values[top, left, c])
                below = values[top + 1, left, c] + (x - left) * (
                    values[top + 1, left + 1, c] - values[top + 1, left, c]
                )
                out[c, row, column] = above + (y - top) * (below - above)
    return out
