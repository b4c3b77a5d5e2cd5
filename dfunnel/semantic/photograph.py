"""A photograph, of which any part can be shown to the network at the original's own resolution."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from dfunnel.congeal.background import Overlay, Scene
from dfunnel.features.dino import PATCH, network
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.matrices import corners, move, resizing, similarity
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.rows import Array
from dfunnel.semantic.basis import Tokens
from dfunnel.semantic.cells import CELLS, fitted_grid, middle, moved, places, unit

PIXEL_FORMAT = PixelFormat(2 * CELLS * PATCH**2, colour=True, context=0.1)  # enough for a glimpse at any angle
HIDDEN = 0.25  # of a cell: with more behind an overlay, it counts as outside


@dataclass(frozen=True)
class Photograph:
    image: WorkingImage  # all of it, or its box
    cut: Callable[[Array], WorkingImage]  # any other box of the original
    overlay: Overlay | None = None

    def against(self, background: Overlay | Scene | None) -> Photograph:
        """With an overlay taken off, or with a box round what differs from a fixed camera's scene."""
        if isinstance(background, Scene):
            grey = self.image.with_pixels(cv2.cvtColor(self.image.pixels, cv2.COLOR_RGB2GRAY))
            return self.within(background.remove(grey).box)
        return Photograph(self.image, self.cut, background)

    def within(self, box: Array) -> Photograph:
        return Photograph(self.cut(box), self.cut)

    def whole(self, quarters: int = 0) -> Grid:
        """Cells over all of it, turned by so many quarters. A grid's frame here is the original."""
        x, y, width, height = self.image.box.tolist()
        matrix, size = fitted_grid(0j, *((height, width) if quarters % 2 else (width, height)))
        return Grid(similarity(x + (width - 1) / 2, y + (height - 1) / 2, quarters * np.pi / 2) @ matrix, size)

    def tokens(self, weights: str, grid: Grid | None = None, closer: bool = False) -> Tokens:
        """A pass through the network, by default of the whole. A `closer` look goes back to the original."""
        grid = grid or self.whole()
        (columns, rows), (width, height) = grid.size, self.image.size
        image = self.cut(self._box_round(grid)) if closer else self.image
        if self.overlay:
            channels = (image.with_box(self.image.box).with_pixels(each) for each in cv2.split(image.pixels))
            image = image.with_pixels(cv2.merge([self.overlay.remove(each).pixels for each in channels]))
        pixels = image.resample(grid.to_frame @ resizing(1 / PATCH, 1 / PATCH), (columns * PATCH, rows * PATCH))
        tokens, attention = network(weights).describe(pixels)
        offsets = moved(grid.to_frame, places(grid.size)) - middle(self.image.size)
        inside = (abs(offsets.real) <= width / 2) & (abs(offsets.imag) <= height / 2)
        if self.overlay:
            inside &= self.overlay.hidden(self.image).resample(grid.to_frame, grid.size).ravel() < HIDDEN
        return Tokens(
            unit(tokens).reshape(len(tokens), -1) * np.float32(0.5**0.5),
            cv2.GaussianBlur(attention.reshape(rows, columns), (0, 0), 1).ravel(),
            inside,
        )

    def _box_round(self, grid: Grid) -> Array:
        """Within the original."""
        outline, last = move(grid.to_frame, corners((0, 0, *grid.size))), np.array(self.image.size) - 1
        low, high = outline.min(axis=0).clip(0, last), outline.max(axis=0).clip(0, last)
        return np.asarray(np.r_[low, high - low + 1])
