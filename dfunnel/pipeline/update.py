"""`--update`: keep the results of the images that have not changed since an output was made.

An output of `funnel` or `ftsm fit` holds a cache of its rows. Without one that fits, every image is done again.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from types import GenericAlias
from typing import Any

import numpy as np

from dfunnel.errors import Unreadable, require
from dfunnel.files.tables import read_table
from dfunnel.geometry.warp import Warp
from dfunnel.images.collection import Collection
from dfunnel.images.listing import Listing
from dfunnel.images.moments import Moments, Sums
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.session import Session
from dfunnel.results import OK, Alignments, Fits
from dfunnel.rows import Array, objects, spread
from dfunnel.runtime.batch import Batch
from dfunnel.store.manifest import CORRECTIONS
from dfunnel.store.output import Output
from dfunnel.store.record import aligned_frame
from dfunnel.store.runs import WARPS
from dfunnel.store.scratch import read_checkpoint, write_checkpoint
from dfunnel.store.warps import StoredDisplacements
from dfunnel.text import count
from dfunnel.version import code_version

CACHE = ".rows"
WORTH_SUMS = 256  # images: fewer take less room than their sums would, and are soon added up again


@dataclass(frozen=True)
class Updatable:
    """What a job must say of itself to be updated."""

    table: str  # the file that a user might edit
    kind: type[Alignments | Fits]
    inputs: Array | None = None  # whatever numbers decide a row's result, besides its image and box


@dataclass(frozen=True)
class Cache:
    code: str  # only the same code gives the same results
    files: Array
    parts: Array
    stamps: Array  # as in `Snapshot`
    inputs: Array
    names: Array  # of the files that each row got
    sums: tuple[Sums, ...]  # of the `ok` images, if they are worth keeping


@dataclass(frozen=True)
class Changes:
    new: int
    changed: int
    removed: int
    kept: int

    def __str__(self) -> str:
        others = f"{self.changed:,} changed, {self.removed:,} removed, {self.kept:,} kept"
        return f"Updated: {count(self.new, 'new image')}, {others}."


def stage_cache(output: Output, job: Updatable, listing: Listing, plan: Plan, results: Alignments | Fits) -> None:
    """Once the table has been staged."""
    images, moments = listing.images, plan.moments and plan.moments.value
    sums = moments.plain_sums() if isinstance(moments, Moments) and len(images) >= WORTH_SUMS else ()
    names = np.empty(0, object) if plan.names is None else plan.names
    rows = objects(images.names), images.parts, listing.stamps(), _inputs(job, images), names
    cache, output.record.table_checksum = Cache(code_version(), *rows, sums), (output.staging / job.table).checksum()
    output.claim([CACHE])
    write_checkpoint(output.staging / CACHE, (cache, results.without_grids()))


def plan_update(session: Session, job: Updatable, listing: Listing, plan: Plan) -> tuple[Plan, Changes | None]:
    """The plan, with the results that still hold."""
    output, images = session.output, listing.images
    if (found := _read_cache(output, job)) is None:
        session.engine.progress.say("Nothing can be kept of the last results, so every image is done again")
        return plan, None
    cache, results = found
    index = {key: row for row, key in enumerate(zip(cache.files.tolist(), cache.parts.tolist(), strict=True))}
    old = np.array([index.get(key, -1) for key in zip(images.names, images.parts.tolist(), strict=True)])

    inputs, stamps = _inputs(job, images), listing.stamps()
    had_result = (old >= 0) & results.readable[old]
    holds = had_result & (stamps[:, 0] == cache.stamps[old, 0])
    # Files that were only copied or linked have the same size and time, and so may files that were replaced.
    if len(unsure := np.flatnonzero(holds & (stamps[:, 1] != cache.stamps[old, 1]))):
        assert results.checksums is not None
        holds[unsure] = session.engine.map("compare", _checksums, plan.batch[unsure]) == results.checksums[old[unsure]]
    replaced = objects(images.names)[had_result & ~holds]
    if inputs.shape[1] == cache.inputs.shape[1]:
        holds &= np.isclose(inputs, cache.inputs[old], rtol=0, atol=0, equal_nan=True).all(axis=1)
    else:
        holds[:] = False
    changed = np.count_nonzero((old >= 0) & ~holds)
    changes = Changes(int(np.sum(old < 0)), int(changed), len(results) - int(np.sum(old >= 0)), int(holds.sum()))
    if not output.may_overwrite:
        fault = f"none of the images of {output.folder} is among these as it was; use --overwrite to replace it"
        require(changes.kept or not changes.removed, fault)
        _require_uncorrected(output, set(replaced))
    if plan.names is not None:
        holds &= plan.names == cache.names[old]
        for folder in plan.folders:
            holds &= [f"{folder}/{name}" in output.manifest.present for name in plan.names]
        output.reuse(f"{folder}/{name}" for folder in plan.folders for name in plan.names[holds])

    kept = results[old[holds]]
    if plan.writes_warps and isinstance(kept, Alignments) and len(kept):
        grids = StoredDisplacements.open(output.folder / WARPS, old[holds])
        kept = replace(kept, warps=Warp(kept.matrices, grids, grids.step))
    # An image cannot be taken out of a sum.
    is_only_added_to = np.sum(kept.status == OK) == np.sum(results.status == OK)
    if plan.moments and cache.sums and is_only_added_to and plan.bands is None:
        plan.moments.value, plan.moments.counted = Moments.of(aligned_frame(output.folder).size, cache.sums), holds
    return replace(plan, known=spread(kept, holds)) if holds.any() else plan, changes


def _require_uncorrected(output: Output, replaced: set[str]) -> None:
    """Points that were marked on a picture must not pass to another that has taken its name."""
    if not replaced or not (file := output.folder / CORRECTIONS).exists():
        return
    table = read_table(file, lambda titles: "file" in titles, "a file column")
    column, remedy = table.find("file") or 0, "delete that row or, if it still holds, add --overwrite"
    for line, cells in table.rows(verbatim=column):
        name = cells[column].removeprefix("./")
        require(name not in replaced, f"{table.at(line)}: {name} has changed since it was fitted; {remedy}")


def _read_cache(output: Output, job: Updatable) -> tuple[Cache, Alignments | Fits] | None:
    table, manifest = output.folder / job.table, output.manifest
    if not table.exists():
        return None
    if (known := output.previous and output.previous.table_checksum) != table.checksum():
        fault = f"{table} {'was' if known else 'may have been'} edited, which an update would undo"
        require(output.may_overwrite, f"{fault}; save a copy, and add --overwrite")
        return None
    kind: Any = GenericAlias(tuple, (Cache, job.kind))
    found: tuple[Cache, Alignments | Fits] | None = read_checkpoint(output.folder / CACHE, kind)
    return found if found and found[0].code == code_version() and WARPS not in manifest.missing else None


def _inputs(job: Updatable, images: Collection) -> Array:
    columns = [each.reshape(len(images), -1) for each in (images.boxes, job.inputs) if each is not None]
    return np.hstack([np.empty((len(images), 0)), *columns])


def _checksums(batch: Batch[Collection]) -> Array:
    found = np.full(len(batch), -1)
    for row, original in enumerate(batch.items.originals()):
        with suppress(Unreadable):
            found[row] = original.checksum()
    return found
