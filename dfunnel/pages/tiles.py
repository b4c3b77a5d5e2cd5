"""Pictures of single images: a part of the original with marks drawn on it, or a small copy of the aligned image."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from dfunnel.geometry.matrices import Size, corners, move, similarity
from dfunnel.geometry.warp import Warp
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.images.original import Original
from dfunnel.images.raster import Raster
from dfunnel.images.resample import on_screen, warp_image
from dfunnel.rows import Array

SIDE = 240  # pixels, of a tile with landmarks
MARK, MISS, OUTLINE, BACKDROP = (60, 255, 120), (255, 80, 80), (0, 0, 0), 64
DOT = 1.5, 3.5  # pixels: the radius among many points, and among few
CROSS = 4  # pixels from the middle to an end, along each axis
_FINE = 4  # bits of sub-pixel precision in OpenCV's drawing


@dataclass(frozen=True)
class Tile:
    """Every mark is bright with a dark outline, so that it shows on any background."""

    pixels: Array
    from_original: Array  # (3, 3)
    size: Size  # of the original

    @classmethod
    def of(cls, image: WorkingImage, square: Array, side: int) -> Self:
        """`square` is its low and high corners in the original. Beyond the original it is plain."""
        scale = side / (square[1, 0] - square[0, 0])
        x, y = -0.5 - scale * square[0]
        to_tile, pixels = similarity(x, y, 0, scale), np.full((side, side, 3), BACKDROP, np.uint8)
        bounds = np.rint(move(to_tile, corners((0, 0, *image.size))[::2]) + 0.5).clip(0, side).astype(int)
        inside = slice(*bounds[:, 1]), slice(*bounds[:, 0])
        pixels[inside] = image.resample(np.linalg.inv(to_tile), (side, side))[inside]
        return cls(pixels, to_tile, image.size)

    @classmethod
    def round(cls, original: Original, points: Array, margin: float = 0.25) -> Self:
        square = square_round(points, margin)
        return cls.of(read_part(original, square, 2 * SIDE**2), square, SIDE)

    @classmethod
    def whole(cls, original: Original) -> Self:
        """A box stands for a whole image, and is drawn in its surroundings."""
        outline = corners(box_of(original))
        return cls.round(original, outline, 0) if original.box is None else cls.round(original, outline).framed(outline)

    def framed(self, outline: Array) -> Self:
        return self._with_lines(move(self.from_original, np.r_[outline, outline[:1]])[None], MARK)

    def joined(self, starts: Array, ends: Array) -> Self:
        return self._with_lines(move(self.from_original, np.stack([starts, ends], axis=1)), MISS)

    def marked(self, points: Array) -> Self:
        """A dot for each point. One outside the image or the tile is a cross, as near to its place as can be seen."""
        places, pixels, last = move(self.from_original, points), self.pixels.copy(), len(self.pixels) - 1
        is_outside = are_outside(points, self.size) | are_outside(places, (last + 1, last + 1))
        radius = np.interp(len(points), [10, 60], DOT[::-1])
        for colour, size in ((OUTLINE, radius + 1), (MARK, radius)):
            for place in _fine(places[~is_outside]).tolist():
                cv2.circle(pixels, place, int(size * 2**_FINE), colour, -1, cv2.LINE_AA, _FINE)
        strokes = CROSS * np.array([[[-1, -1], [1, 1]], [[-1, 1], [1, -1]]])
        crosses = places[is_outside].clip(CROSS + 1, last - CROSS - 1)[:, None, None] + strokes
        return replace(self, pixels=pixels)._with_lines(crosses.reshape(-1, 2, 2), MISS, 2)

    def _with_lines(self, lines: Array, colour: tuple[int, int, int], width: int = 1) -> Self:
        pixels = self.pixels.copy()
        for each, thickness in ((OUTLINE, width + 1), (colour, width)):
            cv2.polylines(pixels, list(_fine(lines)), False, each, thickness, cv2.LINE_AA, _FINE)
        return replace(self, pixels=pixels)


def are_outside(points: Array, size: Size) -> Array:
    return np.asarray(((points < -0.5) | (points > np.subtract(size, 0.5))).any(axis=-1))


def box_of(original: Original) -> Array:
    return np.array([0.0, 0, *original.header().size]) if original.box is None else original.box


def square_round(points: Array, margin: float) -> Array:
    """Its low and high corners. `margin` is the share of the points' extent that is added on each side."""
    low, high = points.min(axis=0), points.max(axis=0)
    half = max(float((high - low).max()), 1) * (0.5 + margin)
    return np.array([(low + high) / 2 - half, (low + high) / 2 + half])


def read_part(original: Original, bounds: Array, budget: float) -> WorkingImage:
    """What the original has between two corners, whatever its own box, in at most `budget` pixels."""
    size = np.array(original.header().size)
    low = np.floor(bounds[0]).clip(0, size - 1)
    box = np.r_[low, (np.ceil(bounds[1]) + 1).clip(low + 1, size) - low]
    return replace(original, box=box).working_image(PixelFormat(int(budget), colour=True, context=0))


def aligned_copy(image: WorkingImage, warp: Warp, size: Size, fill: str) -> Array:
    """Resampled as the saved images are. `warp` leads from the original to the copy."""
    from_image = warp.of_copy(np.linalg.inv(image.from_original))
    return warp_image(Raster(image.pixels), from_image, size, on_screen(fill)).raster.pixels


def _fine(points: Array) -> Array:
    return np.asarray(np.rint(points.clip(-1e5, 1e5) * 2**_FINE).astype(np.int32))
