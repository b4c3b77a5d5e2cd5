"""A job's scratch space. All of it can be made again, so whatever is missing or corrupt there is rebuilt."""

import hashlib
import io
import json
import zipfile
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from dfunnel.files.location import Location
from dfunnel.rows import Array
from dfunnel.store.manifest import METADATA
from dfunnel.store.trees import from_json, to_json


def write_checkpoint(file: Location, value: object) -> None:
    """Of arrays, numbers, and dataclasses or tuples of those. It is a .npz file, which has its own checksums."""
    arrays: dict[str, Any] = {}

    def keep(place: str, array: Array) -> str:
        arrays[f"at{place}"] = array
        return f"at{place}"

    description = np.frombuffer(json.dumps(to_json(_as_tree(value), keep)).encode(), np.uint8)
    np.savez(buffer := io.BytesIO(), description=description, **arrays)
    file.put(buffer.getbuffer())


def read_checkpoint[T](file: Location, kind: type[T]) -> T | None:
    """None if it is missing or corrupt. The type guides the reading, so that the file cannot choose a class."""
    try:
        with np.load(io.BytesIO(file.read())) as arrays:
            value: T = _from_tree(kind, from_json(json.loads(arrays["description"].tobytes()), arrays))
            return value
    except FileNotFoundError, zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError, NotImplementedError:
        return None


def _as_tree(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _as_tree(getattr(value, field.name)) for field in fields(value)}
    return list(map(_as_tree, value)) if isinstance(value, tuple) else value


def _from_tree(kind: Any, tree: Any) -> Any:
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{name: _from_tree(hints[name], part) for name, part in tree.items()})
    if get_origin(kind) is tuple and get_args(kind)[-1] is ...:
        return tuple(_from_tree(get_args(kind)[0], part) for part in tree)
    if get_origin(kind) is tuple:
        return tuple(_from_tree(*pair) for pair in zip(get_args(kind), tree, strict=True))
    return tree


@dataclass(frozen=True)
class ChunkedArray:
    """A Zarr array with a row for each image, read and written a whole chunk at a time."""

    location: Location
    array: Any

    @classmethod
    def create(cls, location: Location, rows: int, chunk_size: int, row_shape: tuple[int, ...]) -> ChunkedArray:
        """Of bytes. Chunks that an interrupted run wrote there are kept."""
        (location / METADATA).remove()
        shape = (rows + -rows % chunk_size, *row_shape)
        return cls(location, create_array(location.store(read_only=False), shape, chunk_size, np.dtype(np.uint8)))

    def chunk_name(self, index: int) -> str:
        return str(self.array.metadata.encode_chunk_key((index,) + (0,) * (self.array.ndim - 1)))

    def has(self, index: int) -> bool:
        return (self.location / self.chunk_name(index)).exists()

    def read(self, index: int) -> Array | None:
        """None if the chunk is missing, or fails its checksum."""
        with suppress(ValueError):
            return self.array.blocks[index] if self.has(index) else None
        return None

    def put(self, rows: Array, values: Array) -> None:
        """Some rows of a chunk, which keeps its others."""
        self.array.oindex[slice(rows[0], rows[-1] + 1) if np.ptp(rows) < len(rows) else rows] = values

    def holds(self, rows: Array) -> bool:
        """Whether their chunks are there and, on a disk, whole."""
        return all(self.read(at) is not None if self.location.is_local else self.has(at) for at in self._chunks(rows))

    def chunk_names(self, rows: Array) -> list[str]:
        return list(map(self.chunk_name, self._chunks(rows)))

    def _chunks(self, rows: Array) -> list[int]:
        return list(map(int, np.unique(rows // self.array.chunks[0])))

    def write(self, index: int, rows: Array) -> None:
        spare = np.zeros((self.array.chunks[0] - len(rows), *rows.shape[1:]), self.array.dtype)
        self.array.blocks[index] = np.concatenate([rows, spare]) if len(spare) else rows


def create_array(store: Any, shape: tuple[int, ...], chunk_size: int, dtype: np.dtype[Any], **options: Any) -> Any:
    """An array whose chunks are whole rows, so that each has one writer, and always exist, so that a loss shows."""
    return zarr.create_array(
        store,
        shape=shape,
        chunks=(chunk_size, *shape[1:]),
        dtype=dtype,
        compressors=[Crc32cCodec()],  # compression would cost more than the search that reads them
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
        **options,
    )


def unlisted_array(
    folder: Location, shape: tuple[int, ...], chunk_size: int, dtype: np.dtype[Any], **options: Any
) -> Any:
    """Likewise, but its metadata is not stored yet, so that nobody opens a part of it as if it were the whole."""
    metadata, place = create_array({}, shape, chunk_size, dtype, **options).metadata, folder.store(read_only=False)
    return zarr.Array(zarr.AsyncArray(metadata, zarr.storage.StorePath(place), {"write_empty_chunks": True}))


def scratch_name(name: str, depends_on: object) -> str:
    """A name that changes with what its contents depend on, so that they are never mixed with another attempt's."""
    digest = hashlib.sha256()

    def keep(place: str, array: Array) -> str:
        digest.update(array.tobytes())
        return place

    digest.update(json.dumps(to_json(_as_tree(depends_on), keep), default=str).encode())
    return f"{name.replace(' ', '-')}-{digest.hexdigest()[:12]}"
