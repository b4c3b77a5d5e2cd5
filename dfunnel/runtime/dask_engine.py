"""The engine on a Dask cluster."""

import itertools
import pickle
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np
from distributed import Client, Future, KilledWorker, as_completed
from distributed.comm import CommClosedError

from dfunnel.errors import Failure
from dfunnel.files.location import Location
from dfunnel.rows import Array, join
from dfunnel.runtime.adaptive import Demand, declare, withdraw
from dfunnel.runtime.batch import Batch, chunk_size_for
from dfunnel.runtime.cluster import Connection
from dfunnel.runtime.crashes import External, find_crashing, in_subprocess, on_cluster
from dfunnel.runtime.engine import Checkpoint, Engine, Total
from dfunnel.runtime.preflight import Needs
from dfunnel.runtime.progress import Progress
from dfunnel.runtime.reduction import Reduction
from dfunnel.runtime.tasks import STARTED, Broadcast, Call, Chunk, Partial, Pass, Task, add_up, merge
from dfunnel.store.scratch import read_checkpoint, scratch_name, write_checkpoint
from dfunnel.version import code_version

TASKS_A_THREAD = 3  # in the scheduler at once, so that the graph does not grow with the job
USUAL_TASK = 0.5  # seconds: long beside a task's overhead, and short enough for progress to show
SCHEDULER_TIME = 0.005  # seconds that a task may cost the scheduler
QUICKEST_CHUNK = 0.03  # seconds, assumed until a pass has timed its own
RECOUNT = 1.0  # seconds between counts of the workers, which join and leave, and of the work that is left
TIMED = 16  # the latest tasks, of which the quickest shows what a row takes
LARGE_SUM = 64e6  # bytes
RETRIES = 5  # of a task that Dask gave up on through no fault of its items


@dataclass(frozen=True)
class Resumable:
    """What a job needs in order to be stopped and run again."""

    folder: Location  # for its checkpoints
    check: Callable[[], None]  # raises when it should stop


class DaskEngine(Engine):
    def __init__(self, client: Client, needs: Needs | None, progress: Progress, resumable: Resumable | None) -> None:
        """There are no `needs` to check if the workers are threads of this process."""
        self.client, self.progress, self._needs, self._resumable = client, progress, needs, resumable
        self._keys = (f"{secrets.token_hex(4)}{number:08x}" for number in itertools.count())
        self._crashing: set[Any] = set()
        self._setups: list[tuple[Broadcast[None], Future[Broadcast[None]]]] = []
        self._job = self._key("job")
        self._count_threads()

    def close(self) -> None:
        """The caller's own client stays open, so the scheduler must be told that the job is over."""
        if self._needs and self.client.status == "running":
            with suppress(OSError):
                self.client.run_on_scheduler(withdraw, self._job)

    def prepare_workers(self, setup: Callable[[], None]) -> None:
        if self._needs:
            self._setups.append(self._sent("worker", Broadcast(pickle.dumps(Call(setup)))))

    def _sent[T](self, name: str, broadcast: Broadcast[T]) -> tuple[Broadcast[T], Future[Broadcast[T]]]:
        return broadcast, self.client.submit(broadcast, key=self._key(f"{name} setup"))

    def map[T, *Columns, R](
        self,
        name: str,
        function: Callable[[Batch[T], *Columns], R],
        batch: Batch[T],
        *columns: *Columns,
        checkpoint: Checkpoint[R] | None = None,
        watch: Callable[[Batch[T], R], None] | None = None,
    ) -> R:
        return cast(R, self._map(name, Pass(function, self._needs), batch, columns, Total(), checkpoint, watch))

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
        this_pass = Pass(function, self._needs, reduces=True)
        return cast(R, self._map(name, this_pass, batch, columns, total, checkpoint, watch))

    def _map(
        self,
        name: str,
        this_pass: Pass,
        batch: Batch[Any],
        columns: Sequence[Any],
        total: Total,
        checkpoint: Checkpoint[Any] | None,
        watch: Callable[[Batch[Any], Any], None] | None,
    ) -> Any:
        if checkpoint and (folder := self._place(f"{name} chunks", checkpoint)):
            this_pass = replace(this_pass, checkpoint=checkpoint, folder=folder, found=frozenset(folder.children()))
            self._examine_last_attempt(this_pass, batch)
        # Threads share their memory with the client, and large parts should not wait for each other on a worker.
        stays = this_pass.reduces and self._needs is not None and total.nbytes < LARGE_SUM
        rows, reduction = dict[int, Any](), self._reduction(name, add_up)
        for task, future, part in self._run(name, this_pass, batch, columns, "rows" if stays else "all"):
            rows |= part.rows
            for each in _surviving(reduction.add(future)) if stays else [part]:
                total.value += each.total
            for chunk in task.chunks if watch else ():
                cast(Any, watch)(chunk.batch, part.rows[chunk.batch.index])
        for each in _surviving(reduction.rest()):
            total.value += each.total
        return join([rows[index] for index in sorted(rows)])

    def map_reduce[T, *Columns, R](
        self,
        name: str,
        function: Callable[[Batch[T], *Columns], tuple[R, Array]],
        batch: Batch[T],
        *columns: *Columns,
        checkpoint: Checkpoint[tuple[R, Array]] | None = None,
    ) -> tuple[R, Array]:
        def compute() -> tuple[R, Array]:
            reduction, parts = self._reduction(name, merge), list[Partial]()
            for _, future, _ in self._run(name, Pass(function, self._needs, reduces=True), batch, columns, "nothing"):
                if ready := reduction.add(future):
                    parts = [merge([*parts, *self.client.gather(ready)])]
            whole = merge([*parts, *self.client.gather(reduction.rest())])
            return join([whole.rows[index] for index in sorted(whole.rows)]), whole.total

        return self.remember(name, checkpoint, compute) if checkpoint else compute()

    def _reduction(self, name: str, combine: Callable[[Sequence[Partial]], Partial]) -> Reduction:
        return Reduction(lambda parts: self.client.submit(combine, parts, key=self._key(f"{name} sum"), priority=1))

    def _run(
        self,
        name: str,
        this_pass: Pass,
        batch: Batch[Any],
        columns: Sequence[Any],
        fetch: Literal["all", "rows", "nothing"],
    ) -> Iterator[tuple[Task, Future[Partial], Any]]:
        """Keep the cluster fed, and yield tasks as they succeed: each with its future, and what was fetched of that."""
        setup, broadcast = self._sent(name, Broadcast[Pass](pickle.dumps(this_pass)))
        spans, sent, done, began = batch.chunks(), 0, 0, time.monotonic()
        running: dict[Future[Partial], tuple[Task, Future[Partial], int]] = {}  # with how often each has been tried
        killed: list[tuple[Task, int]] = []
        ending = as_completed(loop=self.client.loop, with_results=fetch != "nothing", raise_errors=False)
        restored = np.isin(batch.rows // batch.chunk_size, [int(each) for each in this_pass.found if each.isdecimal()])
        self.progress.begin(name, len(batch), int(restored.sum()))
        row_times, timed = deque[float](maxlen=TIMED), itertools.count(1)
        self._ask_for_workers(len(spans))

        def submit(task: Task, tries: int) -> None:
            setups = (future for _, future in self._setups)
            future = whole = self.client.submit(self._without_crashing(task), broadcast, *setups, key=self._key(name))
            if fetch == "rows":
                future = self.client.submit(Partial.rows_only, whole, key=self._key(f"{name} rows"), priority=1)
            running[future] = task, whole, tries
            ending.add(future)

        while True:
            self._check(len(spans))
            while not killed and sent < len(spans) and len(running) < TASKS_A_THREAD * self.threads:
                pace = (time.monotonic() - began) * self.threads / done if done else None
                group = spans[sent : sent + self._chunks_a_task(pace, len(spans), len(spans) - sent)]
                submit(Task([_chunk(batch, columns, span) for span in group]), 0)
                sent += len(group)
            if killed and not running:  # alone, so that no other task takes the blame
                suspects = (chunk.batch.items for task, _ in killed for chunk in task.chunks)
                self._crashing |= find_crashing(suspects, on_cluster(self.client))
                _, broadcast = self._sent(name, setup)  # they may have been blamed too
                self._setups = [self._sent("worker", each) for each, _ in self._setups]
                while killed:
                    submit(*killed.pop())
            if not running:
                return
            for ended in ending.next_batch():
                future, result = (ended, None) if fetch == "nothing" else ended
                task, whole, tries = running.pop(future)
                if future.status in ("finished", "lost", "pending"):  # what is lost with a worker is made again
                    done += len(task.chunks)
                    self.progress.advance(rows := sum(len(chunk.batch) for chunk in task.chunks))
                    if isinstance(result, Partial):
                        row_times.append(result.seconds / rows)
                        if next(timed) > self.threads:  # each thread's first task may have compiled kernels
                            self.progress.note_row_work(min(row_times))
                    yield task, whole, result
                elif future.status == "error" and isinstance(future.exception(), KilledWorker) and tries < RETRIES:
                    killed.append((task, tries + 1))
                else:
                    future.result()

    def _chunks_a_task(self, pace: float | None, chunks: int, left: int) -> int:
        """For the next task, given the seconds that a chunk takes. Tasks shorten towards the end of a pass so that the
        threads finish together, but never so far that the scheduler cannot keep up."""
        least = min(SCHEDULER_TIME * self.threads / (pace or QUICKEST_CHUNK), chunks / self.threads)
        return max(1, round(least), int(min(USUAL_TASK / pace, left / (2 * self.threads))) if pace else 1)

    def _chunk_size(self, rows: int) -> int:
        """A resumed job keeps the chunks that it began with."""
        size = chunk_size_for(rows, self.threads, may_grow=self._needs is not None)
        return self.remember("chunk size", Checkpoint(int, rows), lambda: size)

    def _check(self, chunks: int) -> None:
        if self._resumable:
            self._resumable.check()
        if self._needs and time.monotonic() - self._counted > RECOUNT:
            self._count_threads()
            self._ask_for_workers(chunks)

    def _ask_for_workers(self, chunks: int) -> None:
        if self._needs:
            with _asking_the_scheduler():
                self.client.run_on_scheduler(
                    declare, self._job, self.client.id, Demand(self.progress.work_left, chunks)
                )

    def _count_threads(self) -> None:
        if self.client.status != "running":
            raise CommClosedError
        with _asking_the_scheduler():
            threads, self._counted = sum(self.client.nthreads().values()), time.monotonic()
        self.progress.note_workers(threads)
        self.threads = max(1, int(threads))

    def _without_crashing(self, task: Task) -> Task:
        if not self._crashing or not isinstance(task.chunks[0].batch.items, External):
            return task
        batches = (replace(chunk.batch, items=chunk.batch.items.excluding(self._crashing)) for chunk in task.chunks)
        return Task([replace(chunk, batch=batch) for chunk, batch in zip(task.chunks, batches, strict=True)])

    def _examine_last_attempt(self, this_pass: Pass, batch: Batch[Any]) -> None:
        """If the last attempt's process died with chunks in hand, try their items in a process that can be spared."""
        if self._needs or not {name.removesuffix(STARTED) for name in this_pass.found} - this_pass.found:
            return
        undone = [chunk for span in batch.chunks() if str((chunk := batch[span]).index) not in this_pass.found]
        in_hand = (chunk.items for chunk in undone if f"{chunk.index}{STARTED}" in this_pass.found)
        with in_subprocess() as survives:
            if find_crashing(in_hand, survives):  # there may be more
                self._crashing |= find_crashing((chunk.items for chunk in undone), survives)

    def remember[R](self, name: str, checkpoint: Checkpoint[R], compute: Callable[[], R]) -> R:
        if (file := self._place(name, checkpoint)) is None:
            return compute()
        if (result := read_checkpoint(file, checkpoint.kind)) is None:
            write_checkpoint(file, result := compute())
        return result

    def _place(self, name: str, checkpoint: Checkpoint[Any]) -> Location | None:
        return self._resumable.folder / scratch_name(name, checkpoint.depends_on) if self._resumable else None

    def _key(self, name: str) -> str:
        """Dask groups tasks by the words before the first dash that is followed by digits."""
        return f"{name.replace(' ', '_')}-0{next(self._keys)}"


def _surviving(sums: Sequence[Future[Partial]]) -> Iterator[Partial]:
    """Dask will not make a lost sum again if one of its tasks has been blamed for workers' deaths."""
    for future in sums:
        with suppress(KilledWorker):
            yield future.result()


@contextmanager
def _asking_the_scheduler() -> Iterator[None]:
    """Dask raises a plain OSError when it cannot connect, which would pass for a fault of the store."""
    try:
        yield
    except OSError as error:
        raise CommClosedError from error


def _chunk(batch: Batch[Any], columns: Sequence[Any], span: slice) -> Chunk:
    part = batch[span]
    cells = tuple(None if column is None else _portable(column[span]) for column in columns)
    return Chunk(replace(part, items=_portable(part.items)), cells)


def _portable(rows: Any) -> Any:
    return rows.portable() if hasattr(rows, "portable") else rows


@contextmanager
def start_engine(
    connection: Connection, paths: Sequence[tuple[str, Location]], progress: Progress, resumable: Resumable | None
) -> Iterator[DaskEngine]:
    """`paths` are what the workers must see, each with what it is for."""
    needs = None if connection.is_threaded else Needs(code_version(), tuple(paths))
    try:
        if needs:
            needs.check_cluster(connection.client)
        with closing(DaskEngine(connection.client, needs, progress, resumable)) as engine:
            yield engine
    except KilledWorker:
        raise Failure("workers keep dying under tasks whose files are sound; give them more memory") from None
    except CancelledError, CommClosedError:
        raise Failure("the connection to the scheduler was lost") from None
    finally:
        connection.close()  # no task may outlive the job, and write where it has been tidied up
