"""Chunks of images, and what a task does with them on a worker."""

import pickle
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dfunnel.errors import Failure
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Array
from dfunnel.images.collection import Collection
from dfunnel.rows import take
from dfunnel.runtime.preflight import Needs, prepare_worker
from dfunnel.store.scratch import pack, unpack
from dfunnel.text import redact

LARGEST = 128  # images in a chunk; always a power of two
CHUNKS_A_THREAD = 4  # in a small job, so that no thread is left with the last long task


@dataclass(frozen=True)
class Chunk:
    index: int
    images: Collection
    members: Array  # which of the images the pass is about
    rows: Any  # what the pass knows of each member

    def condemning(self, faults: dict[Any, str]) -> "Chunk":
        return replace(self, images=replace(self.images, faults=self.images.faults | faults)[:]) if faults else self


@dataclass(frozen=True)
class Work:
    """A collection cut into chunks, with a row of something for each image, or for each that `members` marks."""

    images: Collection
    size: int
    rows: Any = None
    members: Array | None = None

    @property
    def count(self) -> int:
        return len(self.images) if self.members is None else int(self.members.sum())

    @property
    def chunks(self) -> int:
        return -(-len(self.images) // self.size)

    def __iter__(self) -> Iterator[Chunk]:
        done = 0
        for index, start in enumerate(range(0, len(self.images), self.size)):
            span = slice(start, min(start + self.size, len(self.images)))
            members = np.arange(span.stop - start) if self.members is None else np.flatnonzero(self.members[span])
            if len(members):
                yield Chunk(
                    index, self.images[span].portable(), members, take(self.rows, slice(done, done + len(members)))
                )
                done += len(members)


def chunk_size(images: int, threads: int) -> int:
    return min(LARGEST, 1 << max(images // (CHUNKS_A_THREAD * threads), 1).bit_length() - 1)


class Broadcast:
    """A value that goes to each worker once, as bytes, and is opened there once."""

    def __init__(self, data: bytes) -> None:
        self.data, self._lock, self._opened = data, threading.Lock(), list[Any]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Broadcast, (self.data,)

    def __sizeof__(self) -> int:
        return len(self.data)

    def __call__(self) -> "Broadcast":
        """The task that makes it. What a task made is made again if its worker dies; scattered data is not."""
        return self

    def open(self) -> Any:
        with self._lock:
            self._opened = self._opened or [pickle.loads(self.data)]
        return self._opened[0]


@dataclass(frozen=True)
class Pass:
    """A function to be called on every chunk."""

    function: Callable[[Chunk], Any]
    needs: Needs | None = None
    combine: Callable[[list[Any]], Any] | None = None
    kind: Any = None  # the type of its results, if they are checkpointed
    folder: Location | None = None  # of the checkpoints
    done: frozenset[str] = frozenset()  # what that folder held at the start
    intact: Callable[[Chunk, Any], bool] | None = None  # whether the files that a chunk wrote are still there

    def run(self, chunk: Chunk) -> Any:
        if self.folder is None:
            return self.function(chunk)
        checkpoint = self.folder / str(chunk.index)
        result = unpack(self.kind, checkpoint) if str(chunk.index) in self.done else None
        if result is None or (self.intact and not self.intact(chunk, result)):
            if self.needs is None:  # if a file kills this process, the next one must know where to look
                (self.folder / f"{chunk.index}.begun").put(b"")
            result = self.function(chunk)
            checkpoint.put(pack(result))
        return result


@dataclass(frozen=True)
class Task:
    """Dask sees only a callable, so it neither searches nor prints what is inside."""

    chunks: list[Chunk] = field(repr=False)

    def __call__(self, parcel: Broadcast) -> Any:
        job: Pass = parcel.open()
        if job.needs:
            prepare_worker(job.needs)
        try:
            if job.combine is None:
                return {chunk.index: job.run(chunk) for chunk in self.chunks}
            result = job.run(self.chunks[0])
            for chunk in self.chunks[1:]:
                result = job.combine([result, job.run(chunk)])
            return result
        except Exception as error:
            if redact(str(error)) == str(error):
                raise
            message = f"{type(error).__name__}: {redact(str(error))}"
        raise Failure(message)  # the worker logs what is raised
