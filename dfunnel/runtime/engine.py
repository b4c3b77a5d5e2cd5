"""Map and reduce over chunks on a Dask cluster, with checkpoints. Every job runs through this."""

import itertools
import pickle
import queue
import secrets
import threading
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from dfunnel.errors import Failure
from dfunnel.files.location import Location
from dfunnel.images.collection import Collection
from dfunnel.rows import join
from dfunnel.runtime.chunks import Broadcast, Chunk, Pass, Task, Work, chunk_size
from dfunnel.runtime.crashes import find_deadly, in_subprocess, on_cluster
from dfunnel.runtime.dashboard import dashboard
from dfunnel.runtime.preflight import Needs, code_version
from dfunnel.runtime.progress import Progress
from dfunnel.store.scratch import ChunkCache, pack, unpack

TASKS_A_THREAD = 3  # in the scheduler at once, so that the graph does not grow with the collection
USUAL_TASK = 0.5  # seconds
SCHEDULER_TIME = 0.005  # seconds that a task may cost the scheduler
QUICKEST_CHUNK = 0.03  # seconds, assumed until a pass has timed its own
FAN_IN = 8  # of the reduction's tree
RETRIES = 5  # of a task that Dask gave up on, through no fault of its files
T = TypeVar("T")


class Engine:
    def __init__(
        self,
        client: Client,
        needs: Needs | None,
        scratch: Location,
        progress: Progress,
        check: Callable[[], None] | None,
    ) -> None:
        self.client, self.scratch, self.progress = client, scratch, progress
        self._needs, self._check = needs, check  # no needs: the workers are threads of this process
        self._history = 0  # a checksum of every step so far
        self._keys = (f"{secrets.token_hex(4)}{number:08x}" for number in itertools.count())
        self._deadly: dict[Any, str] = {}
        self._tidying: list[threading.Thread] = []
        self.threads = self._count_threads()

    def step(self, name: str, kind: type[T], compute: Callable[[], T]) -> T:
        """A checkpointed result. Its name holds all the steps before it, so it is never mixed with another past."""
        if self._check is None:
            return compute()
        self._check()
        checkpoint = self._place(name)
        result = unpack(kind, checkpoint)
        fresh = result is None
        result = compute() if result is None else result
        data = pack(result)
        if fresh:
            checkpoint.write(data)
        self._history = zlib.crc32(data, self._history)
        return result

    def cut(self, images: Collection) -> Work:
        """Chunks for this cluster; a resumed run keeps those that it began with."""
        return Work(images, self.step("chunks", int, lambda: chunk_size(len(images), self.threads)))

    def cache(self, name: str, work: Work, row: tuple[int, ...]) -> ChunkCache:
        return ChunkCache.create(self._place(name), work.chunks, work.size, row)

    def discard(self, cache: ChunkCache) -> None:
        """Deleting gigabytes takes a while, and the workers need not wait for it."""
        self._tidying.append(threading.Thread(target=cache.location.remove))
        self._tidying[-1].start()

    def close(self) -> None:
        for thread in self._tidying:
            thread.join()

    def map(
        self,
        name: str,
        function: Callable[[Chunk], T],
        work: Work,
        kind: type[T] | None = None,
        intact: Callable[[Chunk, T], bool] | None = None,
    ) -> T:
        """The rows that `function` returns for each chunk, joined. Given their `kind`, each chunk is checkpointed."""
        job = Pass(function, self._needs)
        if kind and self._check:
            folder = self._place(f"{name} chunks")
            job = replace(job, kind=kind, folder=folder, done=frozenset(folder.children()), intact=intact)
            self._examine_last_attempt(job, work)
        results: dict[int, T] = {}
        for finished in self._run(name, job, work):
            for some in self.client.gather(list(finished.values())):
                results |= some
                for index, result in some.items():
                    if hasattr(result, "faults"):
                        self.progress.note_failures(work.images.keys[index * work.size :], result.faults)
        return join([results[index] for index in sorted(results)])

    def reduce(self, name: str, function: Callable[[Chunk], T], work: Work, combine: Callable[[list[T]], T]) -> T:
        """The chunks' results, combined in their order by a tree of tasks."""
        waiting: dict[int, Future[Any]] = {}
        tiers: dict[int, list[Future[Any]]] = defaultdict(list)
        merged = 0

        def merge(futures: list[Future[Any]]) -> Future[Any]:
            return self.client.submit(combine, futures, key=self._key(f"{name} sum"), priority=1)

        for finished in self._run(name, Pass(function, self._needs, combine), work):
            waiting |= finished
            while merged in waiting:
                tiers[0].append(waiting.pop(merged))
                merged += 1
                for height in itertools.takewhile(lambda height: len(tiers[height]) > FAN_IN, itertools.count()):
                    tiers[height + 1].append(merge(tiers[height][:FAN_IN]))
                    del tiers[height][:FAN_IN]
        last = [future for height in sorted(tiers, reverse=True) for future in tiers[height]]
        return combine(self.client.gather(last))

    def _run(self, name: str, job: Pass, work: Work) -> Iterator[dict[int, Future[Any]]]:
        """Keep the cluster fed, and yield tasks, numbered in the order of their chunks, as they succeed."""
        parcel = self.client.submit(Broadcast(pickle.dumps(job)), key=self._key(f"{name} setup"))
        chunks, numbers = iter(work), itertools.count()
        running: dict[Future[Any], tuple[int, list[Chunk], int]] = {}
        killed: deque[tuple[int, list[Chunk], int]] = deque()
        ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        began, sent, done = time.monotonic(), 0, 0
        self.progress.begin(name, work.count)

        def submit(number: int, group: list[Chunk], tries: int) -> None:
            task = Task([chunk.condemning(self._deadly) for chunk in group])
            future = self.client.submit(task, parcel, key=self._key(name))
            running[future] = number, group, tries
            future.add_done_callback(ended.put)

        while True:
            while not killed and len(running) < TASKS_A_THREAD * self.threads:
                pace = (time.monotonic() - began) * self.threads / done if done else None
                if not (
                    group := list(itertools.islice(chunks, self._group_size(pace, work.chunks, work.chunks - sent)))
                ):
                    break
                submit(next(numbers), group, 0)
                sent += len(group)
            if killed and not running:  # alone, so that no other task takes the blame
                self._deadly |= find_deadly(
                    (c for _, group, _ in killed for c in group if c.images.origin is not None), on_cluster(self.client)
                )
                while killed:
                    submit(*killed.popleft())
            if not running:
                return
            finished = {}
            for future in self._wait(ended):
                number, group, tries = running.pop(future)
                if future.status in ("finished", "lost", "pending"):  # what is lost with a worker is made again
                    finished[number], done = future, done + len(group)
                    self.progress.advance(sum(len(chunk.members) for chunk in group))
                elif future.status == "error" and isinstance(future.exception(), KilledWorker) and tries < RETRIES:
                    killed.append((number, group, tries + 1))
                else:
                    future.result()
            yield finished

    def _group_size(self, pace: float | None, chunks: int, left: int) -> int:
        """Chunks for the next task, given the seconds that one takes. Tasks shorten towards the end of a pass so that
        the threads finish together, but never so far that the scheduler cannot keep up."""
        least = min(SCHEDULER_TIME * self.threads / (pace or QUICKEST_CHUNK), chunks / self.threads)
        return max(1, round(least), int(min(USUAL_TASK / pace, left / (2 * self.threads))) if pace else 1)

    def _wait(self, ended: "queue.SimpleQueue[Future[Any]]") -> list[Future[Any]]:
        while True:
            if self._check:
                self._check()
            if self._needs and time.monotonic() - self._counted > 5:  # workers join and leave
                self.threads = self._count_threads()
            with suppress(queue.Empty):
                return [ended.get(timeout=1), *(ended.get() for _ in range(ended.qsize()))]

    def _count_threads(self) -> int:
        self._counted = time.monotonic()
        if self.client.status != "running":
            raise CommClosedError
        threads = sum(self.client.nthreads().values())
        self.progress.note_workers(threads)
        return max(1, int(threads))

    def _examine_last_attempt(self, job: Pass, work: Work) -> None:
        """If this process's forerunner died with chunks in hand, try their files in a process that can be spared."""
        if self._needs is None and (begun := {name[:-6] for name in job.done if name.endswith(".begun")} - job.done):
            with in_subprocess() as survives:
                if find_deadly((chunk for chunk in work if str(chunk.index) in begun), survives):  # there may be more
                    self._deadly |= find_deadly((chunk for chunk in work if str(chunk.index) not in job.done), survives)

    def _place(self, name: str) -> Location:
        return self.scratch / f"{name.replace(' ', '-')}-{self._history:08x}"

    def _key(self, name: str) -> str:
        """Dask groups tasks by the words before the first dash that is followed by digits."""
        return f"{name.replace(' ', '_')}-0{next(self._keys)}"


@contextmanager
def start_engine(
    connection: tuple[Client, bool],
    quiet: bool,
    scratch: Location,
    paths: Sequence[tuple[str, Location]] = (),
    check: Callable[[], None] | None = None,
) -> Iterator[Engine]:
    """`paths` are what the workers must see. `check` raises when the job should stop; a job without one has no run
    to resume, and keeps no checkpoints."""
    with ExitStack() as stack:
        client, own = connection
        needs = None if own else Needs(code_version(), tuple(paths))
        try:
            if needs:
                needs.check_cluster(client)
            progress = stack.enter_context(Progress(quiet))
            if not quiet:
                stack.enter_context(dashboard(client, own, progress))
            yield stack.enter_context(closing(Engine(client, needs, scratch, progress, check)))
        except KilledWorker:
            raise Failure("workers keep dying under tasks whose files are sound; give them more memory") from None
        except (CancelledError, CommClosedError):
            raise Failure("the connection to the scheduler was lost") from None
        finally:
            if own:  # no task may outlive the job, and write where it has been tidied up
                client.shutdown()
