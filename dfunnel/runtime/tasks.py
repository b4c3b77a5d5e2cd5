"""What runs on a worker."""

import functools
import operator
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dfunnel.errors import Failure
from dfunnel.files.location import Location
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Checkpoint
from dfunnel.runtime.preflight import Needs, prepare_worker
from dfunnel.store.scratch import read_checkpoint, write_checkpoint
from dfunnel.text import redact
from dfunnel.threads import single_threaded

STARTED = ".started"  # ends the name of a chunk's marker


@dataclass(frozen=True)
class Chunk:
    batch: Batch[Any]
    columns: tuple[Any, ...]


@dataclass(frozen=True)
class Partial:
    """What some chunks gave."""

    rows: dict[int, Any]  # by the chunk's index
    total: Any = 0
    seconds: float = 0.0  # that its task took

    def rows_only(self) -> Partial:
        return replace(self, total=0)


def add_up(parts: Sequence[Partial]) -> Partial:
    return Partial({}, functools.reduce(operator.add, (part.total for part in parts)))


def merge(parts: Sequence[Partial]) -> Partial:
    """The sums are of integers, so their order does not matter."""
    rows = {index: some for part in parts for index, some in part.rows.items()}
    return Partial(rows, add_up(parts).total)


@dataclass(frozen=True)
class Pass:
    """A function to be called on every chunk."""

    function: Callable[..., Any]
    needs: Needs | None  # None if the workers are threads of the client
    reduces: bool = False  # whether it returns a sum with its rows
    checkpoint: Checkpoint[Any] | None = None  # of each chunk
    folder: Location | None = None  # of the checkpoints
    found: frozenset[str] = frozenset()  # what that folder held at the start

    def run(self, chunk: Chunk) -> Partial:
        index = chunk.batch.index
        if (restored := self._restored(chunk)) is not None:
            return Partial({index: restored})
        if self.folder and self.needs is None:  # if an item kills this process, the next one must know where to look
            (self.folder / f"{index}{STARTED}").put(b"")
        result = self.function(chunk.batch, *chunk.columns)
        rows, total = result if self.reduces else (result, 0)
        if self.folder:
            write_checkpoint(self.folder / str(index), rows)
        return Partial({index: rows}, total)

    def _restored(self, chunk: Chunk) -> Any:
        if (name := str(chunk.batch.index)) not in self.found:
            return None
        assert self.checkpoint and self.folder
        rows, is_intact = read_checkpoint(self.folder / name, self.checkpoint.kind), self.checkpoint.is_intact
        return rows if rows is None or not is_intact or is_intact(chunk.batch, rows) else None


@dataclass(frozen=True)
class Call:
    """Unpickling it calls the function."""

    function: Callable[[], None]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, ()


class Broadcast[T]:
    """Something that goes to each worker once, as bytes, and is unpickled there once for all its threads."""

    def __init__(self, data: bytes) -> None:
        self.data, self._lock, self._opened = data, threading.Lock(), list[T]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Broadcast, (self.data,)

    def __sizeof__(self) -> int:
        return len(self.data)

    def __call__(self) -> Broadcast[T]:
        """The task that makes it. What a task made is made again if its worker dies; scattered data is not."""
        return self

    def open(self) -> T:
        with self._lock:
            self._opened = self._opened or [pickle.loads(self.data)]
        return self._opened[0]


@dataclass(frozen=True)
class Task:
    """Dask sees only a callable, so it neither searches nor prints what is inside."""

    chunks: list[Chunk] = field(repr=False)

    def __call__(self, broadcast: Broadcast[Pass], *setups: Broadcast[None]) -> Partial:
        this_pass = broadcast.open()
        if this_pass.needs:
            prepare_worker(this_pass.needs)
        for setup in setups:
            setup.open()
        try:
            with single_threaded():
                began = time.monotonic()
                whole = functools.reduce(lambda *parts: merge(parts), map(this_pass.run, self.chunks))
                return replace(whole, seconds=time.monotonic() - began)
        except Failure as error:  # whose context may be an error that Dask cannot send
            message = redact(str(error))
        except Exception as error:
            if redact(str(error)) == str(error):
                raise
            message = f"{type(error).__name__}: {redact(str(error))}"
        raise Failure(message)  # the worker logs what is raised, so it must hold no credentials
