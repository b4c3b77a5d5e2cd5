"""The rows that a pass works on, and how they are cut into chunks."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dfunnel.rows import Array, Table

MAX_CHUNK = 128  # rows: enough to make a chunk's overheads small, and few enough for a worker's memory
CHUNKS_A_THREAD = 4  # in a small job, so that no thread is left with the last long task
GROWN = 32  # threads that a smaller cluster may come to have
ECONOMIC_CHUNK = 16  # rows: a chunk is cut no finer for threads that may never come


@dataclass(frozen=True)
class Batch[T](Table):
    """Some of a job's items, which keep their row numbers and so their chunks. A task gets one chunk at a time."""

    rows: Array  # ascending
    items: T  # an array or a table
    chunk_size: int
    total: int  # of the job's rows

    @property
    def index(self) -> int:
        """Of the chunk that the first row is in."""
        return int(self.rows[0]) // self.chunk_size

    @property
    def offsets(self) -> Array:
        """Of each row within its chunk."""
        return self.rows % self.chunk_size

    def chunks(self) -> list[slice]:
        starts = np.flatnonzero(np.diff(self.rows // self.chunk_size, prepend=-1)).tolist()
        return [slice(*span) for span in pairwise([*starts, len(self.rows)])]


def chunk_size_for(rows: int, threads: int, may_grow: bool) -> int:
    for_later = max(ECONOMIC_CHUNK, rows // (CHUNKS_A_THREAD * GROWN)) if may_grow else MAX_CHUNK
    return power_of_two_within(min(MAX_CHUNK, for_later, rows // (CHUNKS_A_THREAD * threads)))


def power_of_two_within(most: float) -> int:
    """Chunks have such sizes so that a smaller always divides a larger."""
    return 1 << max(int(most), 1).bit_length() - 1
