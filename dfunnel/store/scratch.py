"""A job's working space. All of it can be made again, so whatever is missing or corrupt there is rebuilt."""

import io
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Array
from dfunnel.store.tree import flatten, rebuild

T = TypeVar("T")


def pack(value: object) -> memoryview:
    """A checkpoint: a .npz file, which has its own checksums."""
    arrays: dict[str, Any] = {}
    description = np.frombuffer(json.dumps(flatten(value, arrays)).encode(), np.uint8)
    buffer = io.BytesIO()
    np.savez(buffer, _description=description, **arrays)
    return buffer.getbuffer()


def unpack(kind: type[T], location: Location) -> T | None:
    """None if the checkpoint is missing or corrupt."""
    try:
        with np.load(io.BytesIO(location.read())) as arrays:
            return rebuild(kind, json.loads(arrays["_description"].tobytes()), arrays)
    except (FileNotFoundError, zipfile.BadZipFile, EOFError, KeyError, ValueError, NotImplementedError):
        return None


@dataclass(frozen=True)
class ChunkCache:
    """A Zarr array of bytes with a row for each image, read and written a whole chunk at a time."""

    location: Location
    array: Any

    @classmethod
    def create(cls, location: Location, chunks: int, chunk_size: int, row: tuple[int, ...]) -> "ChunkCache":
        """Chunks that an interrupted run wrote there are kept."""
        (location / "zarr.json").remove()
        array = zarr.create_array(
            location.store(read_only=False),
            shape=(chunks * chunk_size, *row),
            chunks=(chunk_size, *row),
            dtype=np.uint8,
            compressors=[Crc32cCodec()],  # compression would cost more than the search that reads them
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},
        )
        return cls(location, array)

    def read(self, index: int, count: int, build: Callable[[], Array]) -> Array:
        """The chunk's first `count` rows; built and written now, if they are missing or corrupt."""
        if (self.location / self.array.metadata.encode_chunk_key((index,) + (0,) * (self.array.ndim - 1))).exists():
            try:
                rows: Array = self.array.blocks[index][:count]
                return rows
            except ValueError:  # the checksum
                pass
        return self.write(index, build())

    def write(self, index: int, rows: Array) -> Array:
        spare = self.array.chunks[0] - len(rows)
        self.array.blocks[index] = (
            np.concatenate([rows, np.zeros((spare, *rows.shape[1:]), np.uint8)]) if spare else rows
        )
        return rows
