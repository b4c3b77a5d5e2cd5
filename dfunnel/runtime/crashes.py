"""Find the files that kill whatever process decodes them, so that each costs its own row and not the job."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from distributed import Client, KilledWorker

from dfunnel.errors import Unreadable
from dfunnel.images.collection import Collection
from dfunnel.runtime.chunks import Chunk

REASON = "reading it killed the process; it may be corrupt, or too large for a worker's memory"
Trial = Callable[[Collection], bool]  # whether a process lives through decoding some images


def find_deadly(chunks: Iterable[Chunk], survives: Trial) -> dict[Any, str]:
    suspects = (chunk.images for chunk in chunks if not survives(chunk.images))
    singles = (images[row : row + 1] for images in suspects for row in range(len(images)))
    return {single.keys[0]: REASON for single in singles if not survives(single)}


def decode_all(images: Collection) -> None:
    for original in images.originals():
        with suppress(Unreadable):
            original.picture()
            original.raster()


def on_cluster(client: Client) -> Trial:
    def survives(images: Collection) -> bool:
        with suppress(KilledWorker):
            client.submit(partial(decode_all, images), pure=False).result()
            return True
        return False

    return survives


@contextmanager
def in_subprocess() -> Iterator[Trial]:
    pools: list[ProcessPoolExecutor] = []

    def survives(images: Collection) -> bool:
        if not pools:
            pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            pools[0].submit(int).result()  # a process that cannot even start is no evidence against a file
        with suppress(BrokenExecutor):
            pools[0].submit(decode_all, images).result()
            return True
        pools.pop().shutdown()
        return False

    try:
        yield survives
    finally:
        for pool in pools:
            pool.shutdown()
