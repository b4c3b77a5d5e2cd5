"""One part of a file (the whole, a page or a box), and the working image that is made from it."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from dfunnel.errors import Unreadable
from dfunnel.geometry.downsample import downsample, resize
from dfunnel.geometry.matrices import resizing, similarity
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.images.decode import Decoder, explained
from dfunnel.images.raster import Header, Raster
from dfunnel.rows import Array, checksum
from dfunnel.semantic.photograph import PIXEL_FORMAT, Photograph

SHORTFALL = 1.25  # times below the budget's side that halving may end: it costs no accuracy, and saves most of the time
CACHE_BYTES = 32e6  # for a thread: a chunk of 128 photographs from the web


class File:
    """Opens on first use, and remembers its last decode for the next box in the same photograph."""

    def __init__(self, opener: Callable[[], Decoder]) -> None:
        self._opener = opener
        self._decoder: Decoder | None = None
        self.headers: dict[int | None, Header] = {}  # of the pages that have been asked for
        self.checksums: dict[int | None, int] = {}  # likewise
        self._last: tuple[object, Any] = (None, None)

    @property
    def decoder(self) -> Decoder:
        self._decoder = self._decoder or self._opener()
        return self._decoder

    def fetched(self) -> File:
        """Opened now. An error will come again, where it can be explained."""
        with suppress(Exception):
            _ = self.decoder
        return self

    def remembered[T](self, key: object, decode: Callable[[], T]) -> T:
        if self._last[0] != key:
            self._last = (None, None)  # before the next is decoded, not after
            self._last = key, decode()
        result: T = self._last[1]
        return result

    def rest(self) -> float:
        """Forget the last decode. Returns the bytes that it still holds."""
        self._last = (None, None)
        return math.inf if self._decoder is None else self._decoder.nbytes()


class FileCache:
    """Keeps files open, so that a task which aligns and then writes them fetches and parses each once. Past its budget
    files are large, and opening them is cheap beside decoding them."""

    def __init__(self) -> None:
        self._files, self._room = dict[Any, File](), CACHE_BYTES

    def files(self, keys: Array, opened: Callable[[Array], Iterator[File]]) -> Iterator[File]:
        kept = [self._files.get(key) for key in keys.tolist()]
        others = opened(keys[[file is None for file in kept]])
        for key, known in zip(keys.tolist(), kept, strict=True):
            file = known or next(others)
            try:
                yield file
            finally:
                if (nbytes := file.rest()) <= self._room and not known:
                    self._files[key], self._room = file, self._room - nbytes


@dataclass(frozen=True)
class Original:
    """Every method raises `Unreadable` with the reason."""

    file: File
    page: int | None  # None: the file is expected to have just one
    box: Array | None

    def header(self) -> Header:
        if self.page not in self.file.headers:
            self.file.headers[self.page] = self._read_header()
        return self.file.headers[self.page]

    def _read_header(self) -> Header:
        with explained():
            decoder = self.file.decoder
            if self.page is None and decoder.pages() > 1:
                raise Unreadable(
                    f"it has {decoder.pages()} pages where one was expected; save them as a .tif, or apart"
                )
            return decoder.header(self.page or 0)

    def raster(self) -> Raster:
        def decode() -> Raster:
            self.header()
            with explained():
                return self.file.decoder.raster(self.page or 0)

        return self.file.remembered(self.page or 0, decode)

    def checksum(self) -> int:
        """Of the whole page, whatever its name or the box."""
        if self.page not in self.file.checksums:
            with explained():
                self.file.checksums[self.page] = checksum(self.file.decoder.content(self.page or 0))
        return self.file.checksums[self.page]

    def photograph(self) -> Photograph:
        """For the network, which may come back for a closer look."""
        return Photograph(
            self.working_image(PIXEL_FORMAT), lambda box: replace(self, box=box).working_image(PIXEL_FORMAT)
        )

    def working_image(self, wanted: PixelFormat) -> WorkingImage:
        size = width, height = self.header().size
        left, top, right, bottom = (
            (0, 0, width, height) if self.box is None else _surroundings(self.box, width, height, wanted.context)
        )
        most = 2 ** int(math.log2(max(SHORTFALL * math.sqrt((right - left) * (bottom - top) / wanted.budget), 1)))
        with explained():
            key = self.page or 0, min(most, 8), wanted.colour
            raster, factor = self.file.remembered(key, lambda: self.file.decoder.reduced(*key))
        left, top, right, bottom = left // factor, top // factor, -(-right // factor), -(-bottom // factor)
        if self.box is not None:
            raster = replace(raster, pixels=raster.pixels[top:bottom, left:right])
        pixels, matrix = _plain_within_budget(raster, wanted)
        if factor > 1 or left or top:
            matrix = matrix @ similarity(-left, -top) @ resizing(1 / factor, 1 / factor)
        return WorkingImage(pixels, matrix, np.array([0.0, 0, *size]) if self.box is None else self.box, size)


def _surroundings(box: Array, width: int, height: int, context: float) -> tuple[int, int, int, int]:
    x, y, w, h = box.tolist()
    if x >= width or y >= height or x + w <= 0 or y + h <= 0:
        raise Unreadable(f"its box at ({x:g}, {y:g}) lies outside the image's {width} × {height} pixels")
    right, bottom = math.ceil(x + w + context * w), math.ceil(y + h + context * h)
    return max(0, int(x - context * w)), max(0, int(y - context * h)), min(width, right), min(height, bottom)


def _plain_within_budget(raster: Raster, wanted: PixelFormat) -> tuple[Array, Array]:
    """The pixels, and the transform to them."""
    matrix, pixels, direct = np.eye(3), raster.pixels, raster.palette is None and not raster.alpha
    # Where it changes nothing, pixels are made plain after they have been halved, when there are fewer.
    later = direct and pixels.dtype in (np.uint8, np.uint16) and raster.channels <= 4
    pixels = pixels if later else raster.plain(wanted.colour, wanted.dtype)
    while pixels.shape[0] * pixels.shape[1] > (2 / SHORTFALL) ** 2 * wanted.budget and min(pixels.shape[:2]) > 1:
        pixels, halving = downsample(pixels, 2)
        matrix = halving @ matrix
    if later and not (pixels.ndim == 2 and pixels.dtype == np.uint8 and not (raster.space or raster.top)):
        pixels = replace(raster, pixels=pixels).plain(wanted.colour, wanted.dtype)
    height, width = pixels.shape[:2]
    if (scale := math.sqrt(wanted.budget / (width * height))) < 1:
        pixels, shrinking = resize(pixels, (max(1, int(width * scale)), max(1, int(height * scale))))
        matrix = shrinking @ matrix
    if wanted.colour and pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return np.ascontiguousarray(pixels, wanted.dtype), matrix
