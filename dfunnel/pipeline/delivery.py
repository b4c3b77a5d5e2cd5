"""The pass that gives each image its result and, in the same task, writes its files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import GenericAlias
from typing import Any, Protocol

import numpy as np

from dfunnel.images.collection import Collection
from dfunnel.images.moments import Moments
from dfunnel.images.original import FileCache
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.session import Session
from dfunnel.results import Results
from dfunnel.rows import Array, Table, put
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Checkpoint, Total


@dataclass(frozen=True)
class Written(Table):
    names: Array
    faults: Array  # why an image that had a result could not be written after all
    sizes: Array  # of the originals, as they were found
    originals: Array  # their checksums
    checksums: Array  # of the files; -1 where nothing was written
    moments: Moments | None = None  # of a chunk's images, until its task hands them in

    @classmethod
    def nothing(cls, names: Array, results: Results) -> Written:
        return cls(names, np.full(len(names), "", object), results.sizes.copy(), *np.full((2, len(names)), -1))

    def split(self) -> tuple[Written, Moments | int]:
        """The rows, and their part of the total."""
        return replace(self, moments=None), self.moments or 0


class Writer[R: Results](Protocol):
    def write(self, batch: Batch[Collection], names: Array, results: R) -> Written: ...

    def holds(self, batch: Batch[Collection], written: Written) -> bool:
        """Whether what an earlier attempt wrote is still there, and whole."""


@dataclass(frozen=True)
class _Delivery[R: Results]:
    compute: Callable[..., R]
    writer: Writer[R]

    def __call__(self, batch: Batch[Collection], names: Array, *columns: Any) -> tuple[tuple[R, Written], object]:
        if self.compute is not as_given:
            batch = replace(batch, items=replace(batch.items, cache=FileCache()))
        results = self.compute(batch, *columns)
        written, moments = self.writer.write(batch, names, results).split()
        return (replace(results.without_grids(), sizes=written.sizes).with_faults(written.faults), written), moments

    def is_intact(self, batch: Batch[Collection], result: tuple[R, Written]) -> bool:
        return self.writer.holds(batch, result[1])


def deliver[R: Results](
    session: Session,
    name: str,
    plan: Plan,
    checkpoint: Checkpoint[R],
    writer: Writer[R] | None,
    compute: Callable[..., R],
    *columns: Any,
) -> R:
    """`compute` takes a chunk of the plan's images, and its rows of the columns."""
    engine, watch = session.engine, session.live.note_faults
    checkpoint = replace(checkpoint, depends_on=(checkpoint.depends_on, plan.key))
    if plan.known is not None:
        compute, columns = partial(_unless_known, compute), (plan.known, *columns)
    if writer is None:
        kept = None if plan.afresh else checkpoint
        return engine.map(name, compute, plan.batch, *columns, checkpoint=kept, watch=watch)

    task: Callable[..., tuple[tuple[R, Written], object]] = (delivery := _Delivery(compute, writer))
    kind: Any = GenericAlias(tuple, (checkpoint.kind, Written))
    both: Checkpoint[tuple[R, Written]] | None
    both = None if plan.afresh else Checkpoint(kind, checkpoint.depends_on, delivery.is_intact)
    columns, total = (np.full(len(plan), "", object) if plan.names is None else plan.names, *columns), plan.moments
    return engine.map_adding(
        name, task, plan.batch, *columns, total=total or Total(), checkpoint=both, watch=lambda b, r: watch(b, r[0])
    )[0]


def _unless_known[R: Results](compute: Callable[..., R], batch: Batch[Collection], known: R, *columns: Any) -> R:
    if not len(rows := np.flatnonzero(known.status == "")):
        return known.with_grids()
    return put(
        known.with_grids(), rows, compute(batch[rows], *(None if each is None else each[rows] for each in columns))
    )


def as_given[R: Results](batch: Batch[Collection], results: R) -> R:
    """The `compute` of a pass that only writes."""
    return results
