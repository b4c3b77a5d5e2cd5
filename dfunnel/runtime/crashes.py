"""Crash isolation: find the items that kill whatever process reads them, so that each costs its row and not the job."""

import multiprocessing
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol, Self, runtime_checkable

from distributed import Client, KilledWorker

from dfunnel.rows import Array


@runtime_checkable
class External(Protocol):
    """Items that stand for outside data. The engine sends any other kind to its workers as it is."""

    @property
    def keys(self) -> Array:
        """Of each row's data."""

    def __getitem__(self, rows: slice) -> Self: ...

    def portable(self) -> Self:
        """In the form to send to a worker."""

    def probe(self) -> None:
        """Do whatever with the data might crash."""

    def excluding(self, keys: Container[Any]) -> Self:
        """With the same rows, of which those with these keys will fail without touching their data."""


Probe = Callable[[External], bool]  # whether a process lives through probing some items


def find_crashing(chunks: Iterable[Any], survives: Probe) -> set[Any]:
    """The keys of the items to blame, among some chunks of items."""
    suspects = (items for items in chunks if isinstance(items, External) and not survives(items))
    singles = (items[row : row + 1] for items in suspects for row in range(len(items.keys)))
    return {single.keys[0] for single in singles if not survives(single)}


def on_cluster(client: Client) -> Probe:
    def survives(items: External) -> bool:
        with suppress(KilledWorker):
            client.submit(partial(items.probe), pure=False).result()
            return True
        return False

    return survives


@contextmanager
def in_subprocess() -> Iterator[Probe]:
    pools: list[ProcessPoolExecutor] = []

    def survives(items: External) -> bool:
        if not pools:
            pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            pools[0].submit(int).result()  # a process that cannot even start is no evidence against an item
        with suppress(BrokenExecutor):
            pools[0].submit(items.probe).result()
            return True
        pools.pop().shutdown()
        return False

    try:
        yield survives
    finally:
        for pool in pools:
            pool.shutdown()
