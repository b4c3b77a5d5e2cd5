"""An image's pixels as they were saved, and the plain copy that people and descriptors look at."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from dfunnel.errors import Unreadable
from dfunnel.geometry.matrices import Size
from dfunnel.images.metadata import NO_METADATA, Metadata
from dfunnel.rows import Array

MAX_PIXELS = 250_000_000  # the largest cameras give 200 million, which decode into about a gigabyte
MAX_SIDE = 32_000  # OpenCV warps with 16-bit coordinates
MIN_SIDE = 8  # pixels: one descriptor
MAX_CHANNELS = 64  # more is likelier a wrong axis than a spectrum
ORIENTATION = 0x0112  # the EXIF tag
BACKDROP = 128  # under transparent pixels: dark and light objects both stand out from it
OUTLIERS = 0.001  # the share of pixels at either end that may be hot or dead
CMYK, YCBCR, LAB, INVERTED = "CMYK", "YCbCr", "Lab", "0 is white"  # the colour spaces besides grey and RGB


@dataclass(frozen=True)
class Header:
    size: Size
    channels: int
    dtype: str
    orientation: int = 1  # EXIF's, which the size has been through
    metadata: Metadata = NO_METADATA
    has_bands: bool = False  # its channels are not just grey or colour, and opacity
    is_indexed: bool = False  # its pixels are indices into a palette, whose channels are counted

    def check(self) -> Header:
        width, height = self.size
        if width * height > MAX_PIXELS or max(self.size) > MAX_SIDE:
            limit = f"{MAX_PIXELS // 10**6} megapixels and {MAX_SIDE:,} a side"
            raise Unreadable(f"at {width:,} × {height:,} pixels it is over the limit of {limit}")
        if min(self.size) < MIN_SIDE:
            raise Unreadable(f"at {width} × {height} pixels it is too small to align")
        if self.channels > MAX_CHANNELS or width * height * self.channels > 4 * MAX_PIXELS:
            raise Unreadable(f"its {self.channels} channels are over the limit")
        if np.dtype(self.dtype).kind not in "buif":
            raise Unreadable(f"its pixels are of type {self.dtype}, not real numbers")
        return self


@dataclass(frozen=True)
class Raster:
    pixels: Array  # (height, width) or (height, width, channels), upright; colours in RGB order
    format: str = ""  # Pillow's name for the file's format
    space: str = ""  # of its colours, if they are neither grey nor RGB
    alpha: bool = False  # the last channel is opacity
    palette: Array | None = None  # (n, 4) RGBA, if the pixels are indices into it
    profile: bytes | None = None  # ICC
    premultiplied: bool = False  # the colours have been multiplied by the opacity
    top: int | None = None  # the brightest value, where the format chooses it
    metadata: Metadata = NO_METADATA

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def channels(self) -> int:
        return 1 if self.pixels.ndim == 2 else int(self.pixels.shape[2])

    @property
    def white(self) -> int:
        return self.top or brightest(self.pixels.dtype)

    def with_pixels(self, pixels: Array) -> Raster:
        """As `dataclasses.replace`, in a third of the time."""
        return Raster(pixels, *[*vars(self).values()][1:])

    def values_of_grey(self, shade: float) -> list[float]:
        """What each channel holds for a grey from 0 to 1. Black is also transparent."""
        light, dark, neutral = shade * self.white, (1 - shade) * self.white, (self.white + 1) / 2
        colour = [light, neutral, neutral]
        values = {CMYK: [0, 0, 0, dark], YCBCR: colour, LAB: colour, INVERTED: [dark] * self.channels}.get(
            self.space, []
        )
        return [*values, *[light] * self.channels][: self.channels - self.alpha] + [
            self.white * (shade > 0)
        ] * self.alpha

    def direct(self) -> Raster:
        """With grey or RGB in place of a palette or of another colour space, and not premultiplied."""
        if self.palette is not None:
            alpha = bool((self.palette[:, 3] < 255).any())
            pixels = self.palette[:, : 3 + alpha].take(self.pixels, axis=0, mode="clip")
            return replace(self, pixels=pixels, alpha=alpha, palette=None)
        if not (self.space or self.premultiplied):
            return self
        values = self.pixels.reshape(*self.pixels.shape[:2], -1) / np.float32(self.white)
        colours, opacity = np.split(values, [self.channels - self.alpha], axis=2)
        colours = _as_rgb(colours / opacity.clip(1e-6) if self.premultiplied else colours, self.space)
        pixels = np.dstack([colours, opacity]) * self.white
        pixels = pixels if self.pixels.dtype.kind == "f" else pixels.round().clip(0, self.white)
        return replace(
            self,
            pixels=(pixels[..., 0] if self.pixels.ndim == 2 else pixels).astype(self.pixels.dtype),
            space="",
            premultiplied=False,
            profile=None if self.space in (CMYK, LAB) else self.profile,
        )

    def plain(self, colour: bool, dtype: str = "uint8") -> Array:
        """Opaque pixels from 0 to 255, grey or (if asked for, and there is colour) RGB. Deeper data is stretched."""
        raster = self.direct()
        values = raster.pixels.reshape(*raster.pixels.shape[:2], -1)
        opacity = values[..., -1:] / np.float32(raster.white) if raster.alpha else None
        values = values[..., : values.shape[2] - raster.alpha]
        if colour and values.shape[2] == 4 and values.dtype == np.uint8:  # most likely RGB and something else
            values = values[..., :3]
        if values.shape[2] not in (1, 3):
            values = values.mean(axis=2, keepdims=True, dtype=np.float32)
        if values.dtype != np.uint8 or raster.top:
            values = _stretched(values, opacity, dtype)
        if opacity is not None:
            rounding = 0.5 * (dtype == "uint8")
            values = BACKDROP + rounding + (values - np.float32(BACKDROP)) * np.nan_to_num(opacity).clip(0, 1)
        values = values.astype(dtype, copy=False)
        if values.shape[2] == 1:
            return np.ascontiguousarray(values[..., 0])
        return values if colour else cv2.cvtColor(values, cv2.COLOR_RGB2GRAY)


def _as_rgb(values: Array, space: str) -> Array:
    """Both are from 0 to 1."""
    if space == CMYK:
        return np.asarray((1 - values[..., :3]) * (1 - values[..., 3:4]))
    if space == YCBCR:
        return cv2.cvtColor(np.ascontiguousarray(values[..., [0, 2, 1]], np.float32), cv2.COLOR_YCrCb2RGB)
    if space == LAB and values.shape[2] >= 3:
        return cv2.cvtColor((values[..., :3] * (100, 255, 255) - (0, 128, 128)).astype(np.float32), cv2.COLOR_Lab2RGB)
    return 1 - values if space == INVERTED else values


def content_of(pixels: Array) -> list[Any]:
    """For a checksum."""
    return [np.ascontiguousarray(pixels).view(np.uint8), np.array(pixels.shape)]


def brightest(dtype: np.dtype[np.generic]) -> int:
    return (1 << 8 * dtype.itemsize - (dtype.kind == "i")) - 1 if dtype.kind in "ui" else 1


def _stretched(values: Array, opacity: Array | None, dtype: str) -> Array:
    """The range that is used becomes 0–255, so that 12 bits in 16 or floats in any unit keep their contrast."""
    step = max(1, int(np.sqrt(values.shape[0] * values.shape[1] / 4000)))
    some = values[::step, ::step].astype(float)
    some = some[np.isfinite(some) & (True if opacity is None else opacity[::step, ::step] > 0)]
    if not some.size:
        return np.zeros(values.shape, dtype)
    some.sort()
    low, middle, high = some[[int(OUTLIERS * some.size), some.size // 2, -1 - int(OUTLIERS * some.size)]]
    if low == high:
        low, high = some.min(), some.max()
    if values.dtype != np.uint16:
        values = np.nan_to_num(
            np.subtract(values, low, dtype=np.promote_types(values.dtype, np.float32)),
            nan=middle - low,
            posinf=high - low,
            neginf=0,
        )
        low, high = 0, high - low
    gain, flat = 255 / (high - low or 1), values.reshape(len(values), -1)
    if dtype != "uint8":
        return np.asarray(((values - low) * gain).clip(0, 255), dtype)
    return cv2.addWeighted(flat, gain, flat, 0, -low * gain, dtype=cv2.CV_8U).reshape(values.shape)


def upright(pixels: Array, orientation: int) -> Array:
    """As a viewer shows pixels that carry this EXIF orientation."""
    across, down = _directions(orientation)
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if orientation > 4 else pixels)[::down, ::across])


def to_upright(size: Size, orientation: int) -> Array:
    """The transform that `upright` makes, to an image of this size."""
    across, down = _directions(orientation)
    flips = np.array([[across, 0, (size[0] - 1) * (across < 0)], [0, down, (size[1] - 1) * (down < 0)], [0, 0, 1.0]])
    return flips[:, [1, 0, 2]] if orientation > 4 else flips


def _directions(orientation: int) -> tuple[int, int]:
    return -1 if orientation in (2, 3, 6, 7) else 1, -1 if orientation in (3, 4, 7, 8) else 1


def converted(raster: Raster, channels: tuple[int, ...], dtype: np.dtype[np.generic], labels: bool = False) -> Array:
    """For an array that holds other images too: grey is repeated, opacity added, 8 bits spread over 16. Labels
    and a microscope's counts keep their values."""
    raster = raster if labels and raster.channels == 1 else raster.direct()
    pixels, depth = raster.pixels.reshape(*raster.pixels.shape[:2], -1), channels[0] if channels else 1
    if pixels.shape[2] > depth or not np.can_cast(pixels.dtype, dtype):
        raise Unreadable(f"its {pixels.shape[2]} channels of {pixels.dtype} do not fit the array of the others")
    if pixels.shape[2] < depth:
        opacity = pixels[..., -1:] if raster.alpha else np.full_like(pixels[..., :1], raster.white)
        colours = pixels[..., :3] if raster.channels > 2 else pixels[..., :1].repeat(3 if depth > 2 else 1, axis=2)
        pixels = np.dstack([colours, opacity])[..., :depth]
    gain = gain_into(pixels.dtype, dtype, labels or bool(raster.metadata.dialect))
    pixels = pixels.astype(dtype) * dtype.type(gain) if gain > 1 else pixels.astype(dtype, copy=False)
    return pixels.reshape(*pixels.shape[:2], *channels)


def gain_into(own: np.dtype[np.generic], wider: np.dtype[np.generic], keeps_values: bool) -> int:
    """The factor that keeps white white."""
    is_spread = not keeps_values and own in (np.bool_, np.uint8) and wider.kind == "u"
    return brightest(wider) // brightest(own) if is_spread else 1
