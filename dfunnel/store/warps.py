"""warps.zarr: a grid of displacements for each row of a run. They are read as they are needed, a chunk at a time."""

import functools
import json
import secrets
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zarr

from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Size
from dfunnel.rows import Array, Table
from dfunnel.store.manifest import METADATA
from dfunnel.store.scratch import ChunkedArray, unlisted_array


@dataclass(frozen=True)
class StoredDisplacements(Table):
    """A table that stands for an array of them: one row of it is a grid."""

    rows: Array  # in the stored array; -1 for zeros
    folder: Location
    metadata: str
    opening: str = field(default_factory=secrets.token_hex)  # keeps a cache from serving an earlier run's chunks

    @classmethod
    def open(cls, folder: Location, rows: Array) -> StoredDisplacements:
        require((folder / METADATA).exists(), f"{folder} is missing; run its command again to have it made")
        stored = cls(rows, folder, (folder / METADATA).text().read())
        try:
            fits = rows.max() < stored.array.shape[0] and stored.array.shape[3:] == (2,) and stored.step > 0
        except KeyError, TypeError, ValueError:
            fits = False
        require(fits, f"{folder} is damaged, or is another run's; delete it, and run its command again")
        return stored

    @property
    def array(self) -> Any:
        return _array(self.folder, self.metadata)

    @property
    def step(self) -> float:
        return float(self.array.attrs["step"])

    @property
    def grid(self) -> tuple[float, Size]:
        """The step as it is stored, and the columns and rows of nodes."""
        return self.array.attrs["step"], (self.array.shape[2], self.array.shape[1])

    def __getitem__(self, rows: int | slice | Array) -> Any:
        if not isinstance(rows, int | np.integer):
            return super().__getitem__(rows)
        if self.rows[rows] < 0:
            return np.zeros(self.array.shape[1:], np.float32)
        index, offset = divmod(int(self.rows[rows]), self.array.chunks[0])
        return _chunk(self.folder, self.metadata, self.opening, index)[offset]


def create_warps(folder: Location, rows: int, chunk_size: int, step: float, nodes: tuple[int, int]) -> Any:
    shape, axes = (rows, nodes[1], nodes[0], 2), ("image", "row", "column", "axis")
    return unlisted_array(
        folder, shape, chunk_size, np.dtype(np.float32), dimension_names=axes, attributes={"step": step}
    )


@functools.lru_cache(maxsize=4)
def _array(folder: Location, metadata: str) -> Any:
    return zarr.Array(zarr.AsyncArray(json.loads(metadata), zarr.storage.StorePath(folder.store())))


@functools.lru_cache(maxsize=16)
def _chunk(folder: Location, metadata: str, opening: str, index: int) -> Array:
    if (chunk := ChunkedArray(folder, _array(folder, metadata)).read(index)) is None:
        raise Refusal(f"{folder} has a missing or damaged chunk; delete the folder, and run its command again")
    return chunk
