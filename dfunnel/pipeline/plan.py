"""What checking a job settles: its rows, and what will be written for each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import Catalogue
from dfunnel.geometry.matrices import Size
from dfunnel.images.collection import Collection
from dfunnel.images.reading import Headers
from dfunnel.results import Results
from dfunnel.rows import Array, Table
from dfunnel.runtime.batch import Batch
from dfunnel.store.output import Output

R = TypeVar("R", bound=Results)


@dataclass(frozen=True)
class Bands:
    """The pixels of an array that holds many images."""

    channels: tuple[int, ...]  # the last axis, if there is one
    dtype: np.dtype[Any]

    @classmethod
    def common_to(cls, headers: Headers) -> "Bands":
        """Those that lose nothing of any image."""
        counts = {channels for channels, _ in headers.kinds} or {1}
        require(max(counts) <= 4 or len(counts) == 1, "one array cannot hold images with such different channels")
        depth = max(counts) + (max(counts) == 3 and 2 in counts)  # grey with opacity, beside colour
        return cls((depth,) * (depth > 1), np.result_type(np.uint8, *(dtype for _, dtype in headers.kinds)))

    def nbytes(self, size: Size) -> int:
        return math.prod((*size, *self.channels)) * self.dtype.itemsize


@dataclass(frozen=True)
class Plan(Table):
    batch: Batch[Collection]
    saved: Results | None = None  # the rows of the output's own table, if that is kept and so decides the results
    names: Array | None = None  # if files are written: each row's name, or "" where it needs none
    bands: Bands | None = None  # if one array is written
    afresh: bool = False  # these images have changed, so nothing that was computed from them may be used

    @property
    def images(self) -> Collection:
        return self.batch.items


def rows_in_table(images: Collection, table: Collection, where: Location) -> Array:
    """The row of `images` for each row of an output's table, which the user may have cut down or sorted."""
    catalogue, rows = Catalogue(images.names), []
    for name, part in zip(table.names, table.parts.tolist(), strict=True):
        found = [row for row in catalogue.rows[catalogue.require(name, str(where))] if images.parts[row] == part]
        require(found, f"{where}: {name} has no such part")
        rows += found[:1]
    return np.array(rows)


def claim_files(output: Output, folders: Sequence[str], names: Sequence[str], saved: Results | None) -> Array:
    """Claim each row's file in each folder. Returns the names, with "" for rows that need nothing written."""
    readable = np.ones(len(names), bool) if saved is None else saved.readable
    wanted = np.where(readable, np.array(names, object), "")
    output.claim_missing(f"{folder}/{name}" for folder in folders for name in wanted if name)
    if saved is not None:
        wanted[[all(output.keeps(f"{folder}/{name}") for folder in folders) for name in wanted]] = ""
    return wanted
