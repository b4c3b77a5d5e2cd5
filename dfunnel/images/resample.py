"""Resample an original, once, into the aligned frame."""

import math
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from dfunnel.geometry.matrices import Array, Size, corners, move, resizing, scale_of, similarity, square
from dfunnel.images.raster import Raster, brightest

MILD = 0.7  # scale down to which bilinear sampling needs no filter: a lens has already blurred that much
FEW_LABELS = 32
PATCHY = 0.6  # share of the changes in value that are followed by a run of the new value
_SHADES = {"black": 0.0, "grey": 0.5, "white": 1.0}
_BORDERS = {"edge": cv2.BORDER_REPLICATE, "reflect": cv2.BORDER_REFLECT}
_NATIVE = (np.uint8, np.uint16, np.int16, np.float32, np.float64)  # what OpenCV interpolates


def holds_labels(raster: Raster) -> bool:
    """Whether values name things, so that blending two would invent a third: they are few, or lie in flat patches."""
    pixels = raster.pixels
    if raster.format == "JPEG":
        return False
    if raster.palette is not None or pixels.dtype.kind == "b" or (pixels.dtype.kind in "iu" and pixels.itemsize > 2):
        return True
    rows = pixels[:: max(1, len(pixels) // 24)].reshape(-1, raster.channels)
    edges = np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1))
    patchy = (np.diff(edges) > 1).sum() >= PATCHY * (len(edges) - 1)
    return bool(patchy or len(np.unique(rows[edges[:2000]])) <= FEW_LABELS)


def warp_labels(raster: Raster, matrix: Array, size: Size, fill: str) -> Raster:
    """Each pixel is copied from the nearest one. Outside the original lies label 0, unless the fill repeats it."""
    pixels = np.ascontiguousarray(raster.pixels)
    words = pixels.view(np.uint8 if pixels.itemsize == 1 else np.uint16).reshape(*pixels.shape[:2], -1)
    moved = _warp(words, matrix, size, cv2.INTER_NEAREST, fill, [0] * words.shape[2])
    return replace(raster, pixels=moved.view(pixels.dtype).reshape(size[1], size[0], *pixels.shape[2:]))


def warp_image(raster: Raster, matrix: Array, size: Size, fill: str) -> Raster:
    """As `cv2.warpAffine`, but anti-aliased, and with the original's type, channels and palette."""
    if raster.palette is not None:
        direct = raster.direct()
        if direct.alpha or len(raster.palette) > 256:
            return warp_labels(raster, matrix, size, fill)
        colours = Image.new("P", (1, 1))
        colours.putpalette(raster.palette[:, :3].tobytes())
        moved = Image.fromarray(warp_image(direct, matrix, size, fill).pixels)
        return replace(raster, pixels=np.asarray(moved.quantize(palette=colours, dither=Image.Dither.NONE)))
    original, top = raster.pixels, brightest(raster.pixels.dtype)
    pixels, matrix = _needed(original, matrix, size, fill) if scale_of(matrix) < MILD else (original, matrix)
    if raster.alpha:  # or the colours under transparent pixels would bleed in
        pixels = pixels.astype(np.float32)
        pixels[..., :-1] *= pixels[..., -1:] / top
    elif pixels.dtype not in _NATIVE:
        pixels = pixels.astype(np.float64 if pixels.itemsize > 2 else np.float32)
    shade = _SHADES.get(fill, 0.0) * top
    outside = [0, 0, 0, top - shade] if raster.ink else [shade] * raster.channels
    if raster.alpha and shade:
        outside[-1] = top
    pixels = _warp(*_filtered(pixels, matrix), size, cv2.INTER_LINEAR, fill, outside)
    if raster.alpha:
        pixels[..., :-1] *= top / np.maximum(pixels[..., -1:], np.float32(1e-6))
    if pixels.dtype != original.dtype:
        pixels = (pixels if original.dtype.kind == "f" else np.rint(pixels)).astype(original.dtype)
    return replace(raster, pixels=pixels.reshape(size[1], size[0], *original.shape[2:]))


def _needed(pixels: Array, matrix: Array, size: Size, fill: str) -> tuple[Array, Array]:
    """Only the part of the original that the frame shows, so that a small box in a large photograph costs little."""
    seen = move(np.linalg.inv(square(matrix)), corners((-4, -4, size[0] + 8, size[1] + 8)))
    whole = np.array(pixels.shape[1::-1])
    low, high = seen.min(axis=0).astype(int), seen.max(axis=0).astype(int)
    if fill == "reflect":
        low, high = np.minimum(low, 2 * whole - high), np.maximum(high, -low)
    (left, top), (right, bottom) = low.clip(0, whole - 1), high.clip(1, whole)
    return pixels[top : max(bottom, top + 1), left : max(right, left + 1)], matrix @ similarity(left, top)


def _filtered(pixels: Array, matrix: Array) -> tuple[Array, Array]:
    """Average away the detail that the frame's pixels are too large to hold."""
    scale = math.sqrt(abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]))
    if scale >= MILD:
        return pixels, matrix
    step = min(int(0.7 / scale), *pixels.shape[:2])
    if step > 1:
        height, width = pixels.shape[0] // step, pixels.shape[1] // step
        pixels = _by_fours(
            pixels[: height * step, : width * step],
            lambda some, _: cv2.resize(some, (width, height), interpolation=cv2.INTER_AREA),
        )
        matrix, scale = matrix @ resizing(step, step), scale * step
    return cv2.GaussianBlur(pixels, (0, 0), 0.45 * math.sqrt(max(1 / scale**2 - 1, 1))), matrix


def _warp(pixels: Array, matrix: Array, size: Size, flags: int, fill: str, outside: list[float]) -> Array:
    border = _BORDERS.get(fill, cv2.BORDER_CONSTANT)
    return _by_fours(
        pixels,
        lambda some, first: cv2.warpAffine(some, matrix[:2], size, None, flags, border, outside[first : first + 4]),
    )


def _by_fours(pixels: Array, function: Callable[[Array, int], Array]) -> Array:
    """OpenCV takes at most four channels at once."""
    if pixels.ndim == 2 or pixels.shape[2] <= 4:
        return function(pixels, 0)
    return np.dstack([function(pixels[..., first : first + 4], first) for first in range(0, pixels.shape[2], 4)])
