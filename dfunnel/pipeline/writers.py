"""Write a file for each image."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from dfunnel.errors import Unreadable
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Size
from dfunnel.images.collection import Collection
from dfunnel.images.original import Original
from dfunnel.pipeline.delivery import Written
from dfunnel.results import Results
from dfunnel.rows import Array
from dfunnel.runtime.batch import Batch

R = TypeVar("R", bound=Results)
Data: TypeAlias = bytes | memoryview
# Gives the size of a row's original, and the contents of its files. Raises `Unreadable`.
Renderer: TypeAlias = Callable[[Original, R, int], tuple[Size, list[Data]]]


@dataclass(frozen=True)
class FileWriter(Generic[R]):
    folders: tuple[Location, ...]  # each of which gets a file of the row's name
    render: Renderer[R]

    def write(self, batch: Batch[Collection], names: Array, results: R) -> Written:
        written = Written.nothing(names, results)
        list(self.folders[0].each(lambda file: file[0].put(file[1]), self._files(batch.items, results, written)))
        for folder in self.folders:  # an earlier attempt may have been able to read more
            folder.remove_files(names[(names != "") & (written.checksums < 0)].tolist())
        return written

    def holds(self, batch: Batch[Collection], written: Written) -> bool:
        """An object store keeps a file whole or not at all. After a power cut, a disk may keep only its name."""

        def is_whole(row: int) -> bool:
            files = [folder / written.names[row] for folder in self.folders]
            return all(file.exists() for file in files) and (
                not files[0].is_local or _checksum([file.read() for file in files]) == written.checksums[row]
            )

        return all(self.folders[0].each(is_whole, np.flatnonzero(written.checksums >= 0).tolist()))

    def _files(self, images: Collection, results: R, written: Written) -> Iterator[tuple[Location, Data]]:
        rows = np.flatnonzero((written.names != "") & results.readable)
        for row, original in zip(rows.tolist(), images[rows].originals(), strict=True):
            try:
                written.sizes[row], contents = self.render(original, results, row)
            except Unreadable as error:
                written.faults[row] = str(error)
                continue
            written.checksums[row] = _checksum(contents)
            yield from zip((folder / written.names[row] for folder in self.folders), contents, strict=True)


def _checksum(contents: list[Data]) -> int:
    return sum(map(zlib.crc32, contents))
