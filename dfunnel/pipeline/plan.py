"""What checking a job settles: its rows, and what will be written for each."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfunnel.errors import require
from dfunnel.files.catalogue import Catalogue
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Size
from dfunnel.images.collection import Collection
from dfunnel.images.reading import Headers
from dfunnel.images.resample import floats_for
from dfunnel.pipeline.session import Session
from dfunnel.results import Results
from dfunnel.rows import Array, Table
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Total
from dfunnel.store.output import Output


@dataclass(frozen=True)
class Bands:
    """The pixels of an array that holds many images."""

    channels: tuple[int, ...]  # the last axis, if there is one
    dtype: np.dtype[Any]

    @classmethod
    def common_to(cls, headers: Headers) -> Bands:
        """Those that lose nothing of any image."""
        counts = {channels for channels, _ in headers.kinds} or {1}
        fault = (
            f"one array cannot hold images of {' and '.join(map(str, sorted(counts)))} channels that are not colours"
        )
        require(len(counts) == 1 or not headers.has_bands.any(), fault)
        depth = max(counts) + (max(counts) == 3 and 2 in counts)  # grey with opacity, beside colour
        return cls((depth,) * (depth > 1), np.result_type(np.uint8, *(dtype for _, dtype in headers.kinds)))

    def for_fill(self, is_nan: bool) -> Bands:
        return replace(self, dtype=floats_for(self.dtype)) if is_nan else self

    def nbytes(self, size: Size) -> int:
        return math.prod((*size, *self.channels)) * self.dtype.itemsize


@dataclass
class Measured(Total):
    counted: Array | None = None  # which rows an earlier job added to it


@dataclass(frozen=True)
class Plan(Table):
    batch: Batch[Collection]
    saved: Results | None = None  # the rows of the output's own table, if that is kept and so decides the results
    folders: tuple[str, ...] = ()  # that get a file for each row
    names: Array | None = None  # of those files, or "" for a row that needs none
    bands: Bands | None = None  # if one array is written
    writes_warps: bool = False
    moments: Measured | None = None  # of the aligned images, if their statistics are wanted
    known: Results | None = None  # in an update: the results that still hold; the other rows have no status
    afresh: bool = False  # these images have changed, so nothing that was computed from them may be used

    @property
    def images(self) -> Collection:
        return self.batch.items

    @property
    def key(self) -> object:
        """What tells the checkpoints of one restoration or update from another's, and from those of the whole job."""
        if self.known is not None:
            return self.batch.rows, self.known.status == ""
        return () if self.saved is None else (self.images.keys, self.images.parts, self.names, self.saved)


def plan_rows(
    session: Session, images: Collection, table: str, read: Callable[[Location], tuple[Collection, Results, Any]]
) -> Plan:
    """All the images; or, if the output keeps this table, those that its user has left there."""
    if not session.keeps(table):
        return Plan(session.engine.batch(images))
    (listed, saved, _), catalogue, rows = read(session.output.folder), Catalogue(images.names), []
    where = str(session.output.folder / table)
    for name, part in zip(listed.names, listed.parts.tolist(), strict=True):
        found = [row for row in catalogue.rows[catalogue.require(name, where)] if images.parts[row] == part]
        require(found, f"{where}: {name} has no such part")
        rows.append(found[0])
    kept, order = np.unique(rows, return_index=True)
    return Plan(session.engine.batch(images)[kept], saved[order])


def with_files(plan: Plan, output: Output, folders: Sequence[str], names: Sequence[str]) -> Plan:
    """Claim each row's file in each folder. `names` has one for every row of the job."""
    wanted = np.where(True if plan.saved is None else plan.saved.readable, np.array(names, object)[plan.batch.rows], "")
    output.claim_missing(f"{folder}/{name}" for folder in folders for name in wanted if name)
    if plan.saved is not None:
        wanted[[all(output.keeps(f"{folder}/{name}") for folder in folders) for name in wanted]] = ""
    return replace(plan, folders=tuple(folders), names=wanted)
