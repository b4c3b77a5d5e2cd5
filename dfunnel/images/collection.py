"""A collection of images: a row for each, and the way to its pixels. Any slice of one can be sent to a worker."""

import os
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from dfunnel.errors import Failure, Unreadable
from dfunnel.files.archive import Archived
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE
from dfunnel.geometry.working_image import PixelFormat
from dfunnel.images.decode import Decoder, InMemory, open_image
from dfunnel.images.original import File, FileCache, Original
from dfunnel.images.renamed import Renamed
from dfunnel.rows import Array, Table

BLOCK_BYTES = 64e6  # read from an array at once, which bounds the memory
CRASHED = "reading it killed the process; it may be corrupt, or too large for a worker's memory"


@dataclass(frozen=True, repr=False)
class Collection(Table):
    origin: Any  # a folder's Location; an array of images, in memory or stored; a list of them; or None, if left behind
    keys: Array  # paths below the folder, or indices into the array
    parts: Array  # which box or page of its file each row is
    boxes: Array | None = None  # (N, 4); NaN for a row that has none
    faults: dict[Any, str] = field(default_factory=dict)  # why some keys are known to be unreadable
    paged: bool = False  # the parts are pages, though they have boxes
    cache: FileCache | None = None  # for images that are gone through twice

    @classmethod
    def of(cls, origin: Any, keys: Any) -> Collection:
        return cls(origin, np.array(keys, object if isinstance(origin, Location) else int), np.full(len(keys), WHOLE))

    def columns(self) -> dict[str, Any]:
        return {name: column for name, column in super().columns().items() if name != "origin"}

    def __len__(self) -> int:
        return len(self.keys)

    def __repr__(self) -> str:
        return f"<{len(self)} images>"

    def __getitem__(self, rows: int | slice | Array) -> Collection:
        keys = self.keys[rows]
        faults = {key: self.faults[key] for key in keys if key in self.faults} if self.faults else {}
        boxes = None if self.boxes is None else self.boxes[rows]
        return Collection(self.origin, keys, self.parts[rows], boxes, faults, self.paged, self.cache)

    def portable(self) -> Collection:
        """To be sent to a worker: of an array that the caller holds, only the rows' own images travel."""
        if self.in_memory:
            return replace(self, origin=dict(self._arrays(np.unique(self.keys))))
        if isinstance(self.origin, Archived | Renamed):
            return replace(self, origin=self.origin.only(self.keys))
        return replace(self, origin=_Lazy(self.origin, np.unique(self.keys))) if hasattr(self.origin, "dask") else self

    def probe(self) -> None:
        """Decode everything, to see whether the process lives."""
        for original in () if self.origin is None else self.originals():
            with suppress(Unreadable):
                original.working_image(PixelFormat())
                original.raster()

    def excluding(self, keys: Container[Any]) -> Collection:
        """With the files that kill their decoder marked as unreadable."""
        return replace(self, faults=self.faults | {key: CRASHED for key in self.keys.tolist() if key in keys})

    @property
    def in_memory(self) -> bool:
        return isinstance(self.origin, np.ndarray | list | dict)

    @property
    def names(self) -> list[str]:
        return [str(key) for key in self.keys]

    @property
    def folders(self) -> list[str]:
        """The names of the folder that the images are in, and of its parent."""
        return str(self.origin).replace(os.sep, "/").rstrip("/").split("/")[-2:] if self.are_files else []

    @property
    def are_files(self) -> bool:
        return isinstance(self.origin, Location)

    def within(self, boxes: Array) -> Collection:
        """Other boxes of the same pages."""
        are_pages = self.paged or self.boxes is None or np.isnan(self.boxes[:, 0])
        return replace(self, parts=np.where(are_pages, self.parts, WHOLE), boxes=boxes, paged=True)

    def without_pixels(self) -> Collection:
        """For tasks that only read the originals if their working images are lost."""
        return replace(self, origin=None) if self.in_memory or hasattr(self.origin, "dask") else self

    def originals(self) -> Iterator[Original]:
        if self.origin is None:
            raise Failure("working images were lost from the scratch space; run the job again")
        starts = np.r_[True, self.keys[1:] != self.keys[:-1]][: len(self)]  # where the next file begins
        files = (
            self._files(self.keys[starts]) if self.cache is None else self.cache.files(self.keys[starts], self._files)
        )
        for row, part in enumerate(self.parts.tolist()):
            if starts[row]:
                file = next(files)
            box = None if self.boxes is None or np.isnan(self.boxes[row, 0]) else self.boxes[row]
            yield Original(file, part if (box is None or self.paged) and part != WHOLE else None, box)

    def _files(self, keys: Array) -> Iterator[File]:
        def file(key: Any, opener: Callable[[], Decoder]) -> File:
            return File(partial(_refuse, self.faults[key]) if key in self.faults else opener)

        if not self.are_files:
            return (file(key, partial(InMemory, pixels)) for key, pixels in self._arrays(keys))
        files = (file(key, partial(open_image, self.origin / key)) for key in keys)
        return files if self.origin.is_local else self.origin.each(File.fetched, files)

    def _arrays(self, keys: Array) -> Iterator[tuple[int, Any]]:
        if self.in_memory or isinstance(self.origin, _Lazy) or not len(keys):
            yield from ((key, self.origin[key]) for key in keys.tolist())
            return
        step = max(1, int(BLOCK_BYTES * self.origin.shape[0] / max(self.origin.nbytes, 1)))
        for some in np.split(keys, range(step, len(keys), step)):
            yield from zip(some.tolist(), _block(self.origin, some), strict=True)


def _block(array: Any, keys: Array) -> list[Any]:
    """Images of a stored array; in place of one that cannot be decoded, the error."""
    try:
        return list(np.asanyarray(array[slice(keys[0], keys[-1] + 1) if (np.diff(keys) == 1).all() else keys]))
    except (ValueError, RuntimeError) as error:
        if hasattr(array, "dask") or isinstance(error, Failure):
            raise
        damaged = Unreadable(f"its chunk of the array is damaged ({error})")
        return (
            [damaged]
            if len(keys) == 1
            else [image for half in np.array_split(keys, 2) for image in _block(array, half)]
        )


class _Lazy:
    """Some images of a Dask array, computed by the task that needs them."""

    def __init__(self, array: Any, keys: Array) -> None:
        import dask
        from distributed import futures_of

        self.rows = {key: row for row, key in enumerate(keys.tolist())}
        # What is persisted on the cluster is fetched now, because one task cannot wait for another.
        self.images = array[keys].compute() if futures_of(array) else dask.optimize(array[keys])[0]

    def __getitem__(self, key: int) -> Any:
        if not isinstance(self.images, np.ndarray):
            self.images = self.images.compute(scheduler="synchronous")
        return self.images[self.rows[key]]


def _refuse(reason: str) -> NoReturn:
    raise Unreadable(reason)
