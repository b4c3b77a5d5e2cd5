"""Resample an original, once, into the aligned frame."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from dfunnel.geometry.downsample import downsample
from dfunnel.geometry.matrices import Size, corners, resizing, similarity
from dfunnel.geometry.warp import Warp
from dfunnel.images.coverage import Coverage
from dfunnel.images.raster import Raster
from dfunnel.rows import Array

MILD = 0.7  # scale down to which bilinear sampling needs no filter: a lens has already blurred that much
_SHADES = {"black": 0.0, "grey": 0.5, "white": 1.0}
_BORDERS = {"edge": cv2.BORDER_REPLICATE, "reflect": cv2.BORDER_REFLECT}
_FLAGS = {"nearest": cv2.INTER_NEAREST, "linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}
_NATIVE = (np.uint8, np.uint16, np.int16, np.float32, np.float64)  # what OpenCV interpolates


class Resampled(NamedTuple):
    raster: Raster
    coverage: Coverage


def warp_labels(raster: Raster, warp: Warp, size: Size, fill: str) -> Resampled:
    """Each pixel is copied from the nearest one. Outside the original lies label 0, unless the fill repeats it."""
    pixels = np.ascontiguousarray(raster.pixels)
    words = pixels.view(np.uint8 if pixels.itemsize == 1 else np.uint16).reshape(*pixels.shape[:2], -1)
    moved = warp.resample(words, size, cv2.INTER_NEAREST, _border(fill), [0] * words.shape[2])
    labels = moved.view(pixels.dtype).reshape(size[1], size[0], *pixels.shape[2:])
    return Resampled(raster.with_pixels(labels), Coverage(warp, raster.size, size))


def warp_image(raster: Raster, warp: Warp, size: Size, fill: str, interpolation: str = "linear") -> Resampled:
    """As `cv2.warpAffine`, but anti-aliased, and with the original's channels, palette and, unless NaN needs floats,
    type."""
    if fill == "nan":
        raster = _as_floats(raster.direct())
    elif raster.palette is not None:
        return _warp_indexed(raster, warp, size, fill, interpolation)
    original, top = raster.pixels, raster.white
    (a, b, _), (c, d, _) = warp.matrix[:2].tolist()  # in NumPy, so small a sum takes ten times as long
    pixels, scale = original, 1.0 if interpolation == "nearest" else math.sqrt(abs(a * d - b * c))
    if scale < MILD:
        pixels, warp = _needed(original, warp, size, fill)
    is_straight = raster.alpha and not raster.premultiplied
    if is_straight:  # or the colours under transparent pixels would bleed in
        pixels = pixels.astype(np.float32)
        pixels[..., :-1] *= pixels[..., -1:] / top
    elif pixels.dtype not in _NATIVE:
        pixels = pixels.astype(np.float64 if pixels.itemsize > 2 else np.float32)
    if scale < MILD:
        pixels, warp = _low_passed(pixels, warp, scale)

    coverage, outside = Coverage(warp, pixels.shape[1::-1], size), raster.values_of_grey(_SHADES.get(fill, 0.0))
    # NaN would spread into the original's own pixels, and a cubic would ring there, so they get their fill afterwards.
    is_painted = fill == "nan" or (interpolation == "cubic" and fill in _SHADES)
    pixels = warp.resample(pixels, size, _FLAGS[interpolation], _border("edge" if is_painted else fill), outside)
    if is_straight:
        pixels[..., :-1] *= top / np.maximum(pixels[..., -1:], np.float32(1e-6))
    if is_painted:
        pixels[~coverage.mask()] = np.nan if fill == "nan" else np.rint(outside) if top > 1 else outside
    if original.dtype.kind != "f" and (pixels.dtype != original.dtype or raster.top):
        lowest = np.iinfo(original.dtype).min if original.dtype.kind == "i" else 0
        pixels = np.rint(pixels).clip(lowest, top)  # which a cubic may overshoot
    pixels = pixels.astype(original.dtype, copy=False).reshape(size[1], size[0], *original.shape[2:])
    return Resampled(raster.with_pixels(pixels), coverage)


def on_screen(fill: str) -> str:
    """The fill that stands for it in a picture of bytes."""
    return "black" if fill == "nan" else fill


def floats_for(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The smallest that lose nothing of this type."""
    return np.result_type(dtype, np.float32)


def _as_floats(raster: Raster) -> Raster:
    """With the same values."""
    pixels, metadata = raster.pixels, replace(raster.metadata, lookup_table=None)
    return replace(
        raster, pixels=pixels.astype(floats_for(pixels.dtype), copy=False), top=raster.white, metadata=metadata
    )


def _warp_indexed(raster: Raster, warp: Warp, size: Size, fill: str, interpolation: str) -> Resampled:
    assert raster.palette is not None
    direct = raster.direct()
    if direct.alpha or len(raster.palette) > 256:
        return warp_labels(raster, warp, size, fill)
    colours = Image.new("P", (1, 1))
    colours.putpalette(raster.palette[:, :3].tobytes())
    moved, coverage = warp_image(direct, warp, size, fill, interpolation)
    indexed = Image.fromarray(moved.pixels).quantize(palette=colours, dither=Image.Dither.NONE)
    return Resampled(raster.with_pixels(np.asarray(indexed)), coverage)


def _needed(pixels: Array, warp: Warp, size: Size, fill: str) -> tuple[Array, Warp]:
    """Only the part of the original that the frame shows, so that a small box in a large photograph costs little."""
    margin = 4 + (0 if warp.displacements is None else np.abs(warp.displacements).max())  # aligned pixels
    seen = Warp(warp.matrix).inverse(corners((-margin, -margin, size[0] + 2 * margin, size[1] + 2 * margin)))
    whole = np.array(pixels.shape[1::-1])
    low, high = seen.min(axis=0).astype(int), seen.max(axis=0).astype(int)
    if fill == "reflect":
        low, high = np.minimum(low, 2 * whole - high), np.maximum(high, -low)
    (left, top), (right, bottom) = low.clip(0, whole - 1), high.clip(1, whole)
    return pixels[top : max(bottom, top + 1), left : max(right, left + 1)], warp.of_copy(similarity(left, top))


def _low_passed(pixels: Array, warp: Warp, scale: float) -> tuple[Array, Warp]:
    """Average away the detail that the frame's pixels are too large to hold."""
    if (factor := min(int(MILD / scale), *pixels.shape[:2])) > 1:
        pixels, warp, scale = downsample(pixels, factor)[0], warp.of_copy(resizing(factor, factor)), scale * factor
    return cv2.GaussianBlur(pixels, (0, 0), 0.45 * math.sqrt(max(1 / scale**2 - 1, 1))), warp


def _border(fill: str) -> int:
    return _BORDERS.get(fill, cv2.BORDER_CONSTANT)
