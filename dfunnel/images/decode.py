"""Image files, whatever their names say. tifffile reads TIFF; Pillow other headers, and what OpenCV gets wrong."""

import functools
import importlib
import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, cast

import cv2
import numpy as np
from PIL import Image

from dfunnel.errors import Failure, Unreadable
from dfunnel.files.location import Location
from dfunnel.images import deep
from dfunnel.images.jpeg import Jpeg, decode_with_opencv
from dfunnel.images.metadata import NO_METADATA, Metadata, resolution_of
from dfunnel.images.raster import CMYK, ORIENTATION, Header, Raster, content_of, upright
from dfunnel.rows import Array

# The names of Pillow's plugins, none of which runs another program.
PLUGINS = ("Jpeg", "Png", "Bmp", "Gif", "WebP", "Ppm", "Jpeg2K", "Avif")
HEADER_BYTES = 100_000  # enough for EXIF and a profile
TIFF_SUFFIXES = (".tif", ".tiff", ".btf")
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Decoder(Protocol):
    def pages(self) -> int: ...
    def header(self, page: int) -> Header: ...
    def raster(self, page: int) -> Raster: ...
    def content(self, page: int) -> list[Any]:
        """The bytes that tell the image from any other."""

    def nbytes(self) -> float:
        """About how much memory it takes to keep it open."""

    def reduced(self, page: int, most: float, colour: bool) -> tuple[Raster, int]:
        """The pixels smaller by a factor of at most `most`, where that is quicker, and the factor."""


@contextmanager
def explained() -> Iterator[None]:
    """Turn whatever a decoder raises into a reason. Faults of the machine or the network are not the file's."""
    try:
        yield
    except Unreadable, Failure:
        raise
    except FileNotFoundError:
        raise Unreadable("no such file") from None
    except (PermissionError, IsADirectoryError) as error:
        raise Unreadable(f"it cannot be opened: {error.strerror or 'access is denied'}") from None
    except Exception as error:
        if isinstance(error.__cause__, Failure):  # which a decoder met while it read
            raise error.__cause__ from None
        if isinstance(error, MemoryError | ConnectionError | TimeoutError) or getattr(error, "errno", None):
            raise
        raise Unreadable(f"it is damaged or truncated ({str(error)[:120].strip() or type(error).__name__})") from None


def open_image(location: Location) -> Decoder:
    if location.suffix in TIFF_SUFFIXES:  # a stack may be far larger than memory
        stream = location.open()
        if stream.read(4) in _TIFF_STARTS:
            return _tiff(stream, location)
        stream.close()
    data = location.read()
    if not data:
        raise Unreadable("the file is empty")
    return _tiff(io.BytesIO(data), location) if data.startswith(_TIFF_STARTS) else Jpeg.if_plain(data) or _other(data)


def _other(data: bytes) -> Decoder:
    found = _Common(data)
    is_jpeg = found.format == "JPEG" and found.image.mode != "CMYK"
    return Jpeg(data, found.header(0), found.image.info.get("icc_profile")) if is_jpeg else found


def read_header(location: Location) -> Header:
    """Of the first page. The start of a file mostly holds it."""
    with suppress(Unreadable), explained():
        if (start := location.read(0, HEADER_BYTES)).startswith((b"\xff\xd8", b"\x89PNG")):
            return _Common(start).header(0)
    with explained():
        return open_image(location).header(0)


def _tiff(stream: io.BufferedIOBase, location: Location) -> Decoder:
    from dfunnel.images.tiff import Tiff  # most jobs need not wait for tifffile

    return Tiff(stream, location)


def looks_like_image(start: bytes) -> bool:
    """Whether a file's first bytes are those of a format that dfunnel reads."""
    marks = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", b"P5\n", b"P6\n", b"\0\0\0\x0cjP", *_TIFF_STARTS)
    bitmap = start.startswith(b"BM") and start[6:10] == bytes(4)
    return start.startswith(marks) or bitmap or start[8:12] in (b"WEBP", b"avif") or _is_heic(start)


def _is_heic(start: bytes) -> bool:
    return start[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1", b"ftyphevc")


def _pillow_image(data: bytes) -> Image.Image:
    """`Image.open` would apply Pillow's limit on size, which can only be changed for the whole process."""
    if _is_heic(data):
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise Unreadable("HEIC needs dfunnel's heic extra, which installs pillow-heif") from None
        return cast(Image.Image, HeifImageFile(io.BytesIO(data)))
    for factory, accepts in map(_plugin, PLUGINS):
        if accepts(data[:16]) is True:
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                return cast(Image.Image, factory(io.BytesIO(data)))
    if looks_like_image(data):
        raise Unreadable("it is damaged or truncated (its header is broken)")
    raise Unreadable("it is not in an image format that dfunnel reads; convert it to TIFF or PNG")


@functools.cache
def _plugin(name: str) -> Any:
    plugin = importlib.import_module(f"PIL.{name}ImagePlugin")
    return Image.OPEN[getattr(plugin, f"{name}ImageFile").format]


class _Common:
    def __init__(self, data: bytes) -> None:
        self.data, self.image = data, _pillow_image(data)
        self.format = "JPEG" if self.image.format == "MPO" else str(self.image.format)
        self.orientation = int(self.image.getexif().get(ORIENTATION, 1)) if "exif" in self.image.info else 1
        self.orientation = self.orientation if 1 <= self.orientation <= 8 else 1
        self._range = deep.sample_range(self.format, data, self.image.info.get("bit_depth", 8))

    def pages(self) -> int:
        return 1 if self.format == "JPEG" else int(getattr(self.image, "n_frames", 1))  # a JPEG's others are previews

    def header(self, page: int) -> Header:
        self.image.seek(page)
        (width, height), mode = self.image.size, self.image.mode
        channels = {"P": 3 + ("transparency" in self.image.info), "CMYK": 3}.get(mode) or Image.getmodebands(mode)
        dtype = self._range[1] if self._range else "float32" if mode == "F" else "uint8"
        if self.format == "PNG" and self.data[24] == 16:  # which Pillow hides, as it does that RGBA is really grey
            channels, dtype = 2 if self.data[25] == 4 else channels, "uint16"
        size = (height, width) if self.orientation > 4 else (width, height)
        dpi = self.image.info.get("dpi")
        metadata = Metadata(resolution_of(dpi, self.orientation)) if dpi else NO_METADATA
        return Header(size, channels, dtype, self.orientation, metadata, is_indexed=mode == "P").check()

    def raster(self, page: int) -> Raster:
        header, palette = self.header(page), None
        image: Image.Image = self.image
        if self._range:
            pixels = deep.decode(self.format, self.data, header.dtype)
        elif header.dtype == "uint16":
            pixels = decode_with_opencv(self.data, cv2.IMREAD_UNCHANGED)
            pixels = pixels[..., ([0, 3], [2, 1, 0], [2, 1, 0, 3])[header.channels - 2]] if pixels.ndim == 3 else pixels
        else:
            if image.mode == "RGB" and "transparency" in image.info:
                image = image.convert("RGBA")
            pixels = np.asarray(image)
            if image.mode == "1":
                pixels = pixels.view(np.uint8) > 0  # Pillow's True is 255
            if image.mode == "P":
                image = image.copy()
                image.apply_transparency()
                palette = np.array(image.getpalette("RGBA"), np.uint8).reshape(-1, 4)
        return Raster(
            upright(pixels, self.orientation),
            self.format,
            CMYK if image.mode == "CMYK" else "",
            image.mode.endswith("A"),
            palette,
            image.info.get("icc_profile"),
            top=self._range[0] if self._range else None,
            metadata=header.metadata,
        )

    def reduced(self, page: int, most: float, colour: bool) -> tuple[Raster, int]:
        return self.raster(page), 1

    def content(self, page: int) -> list[Any]:
        return [self.data, b"%d" % page]

    def nbytes(self) -> float:
        """Pillow keeps what it has decoded."""
        return len(self.data) + 4 * math.prod(self.image.size)


class InMemory:
    """An image that is decoded already. Nothing says that an array's last channel is opacity, so it is not."""

    def __init__(self, image: Raster | Array | Unreadable) -> None:
        if isinstance(image, Unreadable):
            raise image
        if np.ma.is_masked(image):
            raise Unreadable("it is a masked array; fill its gaps first")
        self._raster = image if isinstance(image, Raster) else Raster(np.asarray(image))

    def pages(self) -> int:
        return 1

    def header(self, page: int) -> Header:
        if (pixels := self._raster.pixels).ndim not in (2, 3):
            raise Unreadable(f"an array of shape {pixels.shape} is not an image")
        has_bands = self._raster.channels - self._raster.alpha not in (1, 3)
        return Header(self._raster.size, self._raster.channels, pixels.dtype.name, has_bands=has_bands).check()

    def raster(self, page: int) -> Raster:
        self.header(page)
        return self._raster

    def content(self, page: int) -> list[Any]:
        return content_of(self._raster.pixels)

    def nbytes(self) -> float:
        return self._raster.pixels.nbytes

    def reduced(self, page: int, most: float, colour: bool) -> tuple[Raster, int]:
        return self.raster(page), 1
