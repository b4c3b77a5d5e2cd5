"""The interface that every job runs through, and its simplest form: all in the calling thread."""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from dfunnel.rows import Array
from dfunnel.runtime.batch import Batch, power_of_two_within
from dfunnel.runtime.progress import Progress


@dataclass(frozen=True)
class Checkpoint[R]:
    """How a result is kept, so that a job which is run again need not compute it again."""

    kind: type[R]
    depends_on: object = ()  # whatever, besides the job's inputs and settings, decides the result
    is_intact: Callable[[Batch[Any], R], bool] | None = None  # whether what a chunk wrote elsewhere is still there


@dataclass
class Total:
    """Gathers what a pass adds up, which may be anything that has `+`. A chunk that is restored adds 0, and so may
    one whose worker dies, so the sum itself must say which chunks it holds."""

    value: Any = 0
    nbytes: int = 0  # of each task's part, about


class Engine:
    """For a few rows, which are done sooner here than a cluster could start. It keeps no checkpoints."""

    threads = 1

    def __init__(self) -> None:
        self.progress = Progress()

    def batch[T](self, items: T, chunk_size: int | None = None) -> Batch[T]:
        """All of an array or a table, by default in chunks that suit this engine."""
        count = len(cast(Sized, items))
        return Batch(np.arange(count), items, chunk_size or self._chunk_size(count), count)

    def map[T, *Columns, R](
        self,
        name: str,
        function: Callable[[Batch[T], *Columns], R],
        batch: Batch[T],
        *columns: *Columns,
        checkpoint: Checkpoint[R] | None = None,
        watch: Callable[[Batch[T], R], None] | None = None,
    ) -> R:
        """Call a function on each chunk, with its rows of the columns, and join the rows that it returns. `watch`
        sees each chunk's as they arrive."""
        return function(batch, *columns)

    def map_adding[T, *Columns, R](
        self,
        name: str,
        function: Callable[[Batch[T], *Columns], tuple[R, Any]],
        batch: Batch[T],
        *columns: *Columns,
        total: Total,
        checkpoint: Checkpoint[R] | None = None,
        watch: Callable[[Batch[T], R], None] | None = None,
    ) -> R:
        """As `map`, for a function that also returns a part of the total. Checkpoints keep only the rows."""
        rows, part = function(batch, *columns)
        total.value += part
        return rows

    def map_reduce[T, *Columns, R](
        self,
        name: str,
        function: Callable[[Batch[T], *Columns], tuple[R, Array]],
        batch: Batch[T],
        *columns: *Columns,
        checkpoint: Checkpoint[tuple[R, Array]] | None = None,
    ) -> tuple[R, Array]:
        """For a short pass whose function also returns an array of integers. Those are added up, and the rows come
        back with their sum."""
        return function(batch, *columns)

    def remember[R](self, name: str, checkpoint: Checkpoint[R], compute: Callable[[], R]) -> R:
        """Something that is computed in this process, and kept like a pass's result."""
        return compute()

    def prepare_workers(self, setup: Callable[[], None]) -> None:
        """Have each other process call this once, before its next task. It may carry much data."""

    def _chunk_size(self, rows: int) -> int:
        return power_of_two_within(2 * rows)
