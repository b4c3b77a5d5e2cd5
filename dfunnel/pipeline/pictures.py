"""Read a chunk's working copies: from the originals, or from the Zarr array that keeps them between passes."""

from dataclasses import dataclass

import numpy as np

from dfunnel.errors import Failure, Unreadable, require
from dfunnel.geometry.matrices import Array
from dfunnel.geometry.working_image import WORKING_PIXELS, WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.images.original import CONTEXT
from dfunnel.results import verdict_columns
from dfunnel.rows import spread
from dfunnel.runtime.chunks import Chunk, Work
from dfunnel.runtime.engine import Engine
from dfunnel.store.scratch import ChunkCache
from dfunnel.text import count

_HEADER = 17 * 8  # bytes before a stored copy's pixels: its shape, transform, box and original size


@dataclass(frozen=True)
class Reading:
    """What reading some images found, a row each."""

    faults: Array  # why an image is unreadable; "" if it is not
    boxes: Array
    sizes: Array

    @property
    def readable(self) -> Array:
        readable: Array = self.faults == ""
        return readable

    def require(self, least: int, images: Collection, job: str) -> None:
        found, first = int(self.readable.sum()), self.readable.argmin()
        fault = f" ({images.keys[first]}: {self.faults[first]})" if self.faults[first] else ""
        require(found >= least, f"{job} needs at least {least} images, but {count(found, 'image')} can be read{fault}")

    def verdicts(self, quality: Array, doubts: Array) -> tuple[Array, Array, Array, Array, Array]:
        """The columns of `Results`, given the quality of each readable image and why it is poor."""
        all_doubts = np.full(len(self.faults), "", object)
        all_doubts[self.readable] = doubts
        return *verdict_columns(self.faults, all_doubts), spread(quality, self.readable), self.boxes, self.sizes


def read_pictures(
    images: Collection, budget: int = WORKING_PIXELS, colour: bool = False, context: float = CONTEXT
) -> tuple[list[WorkingImage], Reading]:
    """The pictures of the readable images, and a row for every image."""
    pictures, faults = [], np.full(len(images), "", object)
    for row, original in enumerate(images.originals()):
        try:
            pictures.append(original.picture(budget, colour, context))
        except Unreadable as error:
            faults[row] = str(error)
    boxes = np.array([picture.box for picture in pictures], float).reshape(-1, 4)
    sizes = np.array([picture.size for picture in pictures], int).reshape(-1, 2)
    return pictures, Reading(faults, spread(boxes, faults == ""), spread(sizes, faults == ""))


@dataclass(frozen=True)
class Copies:
    """The working copies of a collection. Each row holds one picture of any shape, after a header."""

    cache: ChunkCache

    @classmethod
    def ingest(cls, engine: Engine, work: Work) -> tuple["Copies", Reading]:
        copies = cls(engine.cache("copies", work, (_HEADER + WORKING_PIXELS,)))
        return copies, engine.step("read", Reading, lambda: engine.map("read", copies._write, work, Reading))

    def pictures(self, chunk: Chunk) -> list[WorkingImage]:
        """Of the chunk's members."""
        return [_unpacked(row) for row in self._rows(chunk)]

    def fetch(self, engine: Engine, work: Work, rows: Array) -> list[WorkingImage]:
        """Bring a sample to the client."""
        members = np.isin(np.arange(len(work.images)), rows)
        packed = engine.map("sample", self._stacked, Work(work.images, work.size, None, members))
        return [_unpacked(packed[rank]) for rank in rows.argsort().argsort()]

    def _stacked(self, chunk: Chunk) -> Array:
        return np.array(self._rows(chunk))

    def _rows(self, chunk: Chunk) -> list[Array]:
        stored = self.cache.read(chunk.index, len(chunk.images), lambda: _packed(*read_pictures(chunk.images)))
        for member in chunk.members:
            if not stored[member, :8].any():
                raise Failure(f"{chunk.images.keys[member]} could be read when the job began, but no longer can")
        return [stored[member] for member in chunk.members]

    def _write(self, chunk: Chunk) -> Reading:
        pictures, reading = read_pictures(chunk.images)
        self.cache.write(chunk.index, _packed(pictures, reading))
        return reading


def _packed(pictures: list[WorkingImage], reading: Reading) -> Array:
    rows = np.zeros((len(reading.faults), _HEADER + WORKING_PIXELS), np.uint8)
    for row, picture in zip(np.flatnonzero(reading.readable), pictures, strict=True):
        rows[row, :_HEADER].view(float)[:] = (
            *picture.pixels.shape,
            *picture.from_original.flat,
            *picture.box,
            *picture.size,
        )
        rows[row, _HEADER : _HEADER + picture.pixels.size] = picture.pixels.ravel()
    return rows


def _unpacked(row: Array) -> WorkingImage:
    header = row[:_HEADER].view(float)
    height, width = int(header[0]), int(header[1])
    pixels = row[_HEADER : _HEADER + height * width].reshape(height, width)
    return WorkingImage(pixels, header[2:11].reshape(3, 3), header[11:15], (int(header[15]), int(header[16])))
