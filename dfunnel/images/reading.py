"""Read some images, and note for each what was found or why it could not be read."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfunnel.errors import Unreadable, require
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.images.original import Original
from dfunnel.results import STATUSES
from dfunnel.rows import Array, Table, spread
from dfunnel.text import count


@dataclass(frozen=True)
class ImageInfo(Table):
    faults: Array  # why an image is unreadable; "" if it is not
    boxes: Array
    sizes: Array
    orientations: Array
    checksums: Array  # the same for copies of one file or page

    @property
    def readable(self) -> Array:
        readable: Array = self.faults == ""
        return readable

    def require(self, least: int, images: Collection, job: str) -> None:
        found, first = int(self.readable.sum()), self.readable.argmin()
        fault = f" ({images.keys[first]}: {self.faults[first]})" if self.faults[first] else ""
        require(
            found >= least,
            f"{job} needs at least {count(least, 'image')}, but {count(found, 'image')} can be read{fault}",
        )

    def result_columns(self, quality: Array, doubts: Array) -> tuple[Array, Array, Array, Array, Array, Array]:
        """The columns of `Results`, given the quality of each readable image and why it is poor."""
        readable, reason = self.readable, self.faults.copy()
        reason[readable] = doubts
        status = np.array(STATUSES, object)[np.where(readable, reason != "", 2)]
        return status, reason, spread(quality, readable), self.boxes, self.sizes, self.orientations


def read_working_images(images: Collection, wanted: PixelFormat) -> tuple[list[WorkingImage], ImageInfo]:
    """Those of the readable images, and a row for every image."""
    return read_each(images, lambda original: (image := original.working_image(wanted), image))


def read_each[T](images: Collection, read: Callable[[Original], tuple[WorkingImage, T]]) -> tuple[list[T], ImageInfo]:
    """Likewise, for whatever else `read` makes of an image. Only that is kept."""
    found, places, checksums, faults = [], [], [], np.full(len(images), "", object)
    for row, original in enumerate(images.originals()):
        try:
            image, made = read(original)
            checksums.append(original.checksum())
        except Unreadable as error:
            faults[row] = str(error)
        else:
            found.append(made)
            places.append((*image.box, *image.size, original.header().orientation))
    values = np.array(places, float).reshape(-1, 7)
    columns = values[:, :4], values[:, 4:6].astype(int), values[:, 6].astype(np.int8), np.array(checksums, np.int64)
    return found, ImageInfo(faults, *(spread(column, faults == "") for column in columns))


@dataclass(frozen=True)
class Headers(Table):
    sizes: Array
    channels: Array  # 0 for an unreadable image
    dtypes: Array  # NumPy's one-letter codes
    has_bands: Array
    pixel_sizes: Array  # NaN where a file gives none
    channel_names: Array  # a checksum of them

    @property
    def kinds(self) -> dict[tuple[int, np.dtype[Any]], int]:
        """The channels and types that occur, each with its first row."""
        _, rows = np.unique(self.channels * 256 + self.dtypes.view(np.uint8), return_index=True)
        return {
            (int(self.channels[row]), np.dtype(self.dtypes[row])): row for row in rows.tolist() if self.channels[row]
        }


def read_headers(images: Collection, labels: bool = False) -> Headers:
    """Of `labels`, a palette's indices are the values, and are one channel."""
    rows = len(images)
    sizes, channels, dtypes = np.zeros((rows, 2), int), np.zeros(rows, int), np.full(rows, b"B")
    headers = Headers(sizes, channels, dtypes, np.zeros(rows, bool), np.full((rows, 2), np.nan), np.zeros(rows, int))
    for row, original in enumerate(images.originals()):
        with suppress(Unreadable):
            header = original.header()
            headers.sizes[row], headers.channels[row] = (
                header.size,
                1 if labels and header.is_indexed else header.channels,
            )
            headers.dtypes[row] = np.dtype(header.dtype).char
            headers.pixel_sizes[row] = header.metadata.pixel_size or np.nan
            headers.has_bands[row] = header.has_bands
            headers.channel_names[row] = zlib.crc32(ascii(header.metadata.channel_names).encode())
    return headers
