"""Write a file for each image."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dfunnel.errors import Unreadable
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Size
from dfunnel.images.collection import Collection
from dfunnel.images.moments import Moments
from dfunnel.images.original import Original
from dfunnel.pipeline.delivery import Written
from dfunnel.pipeline.resampler import Resampler
from dfunnel.results import Alignments, Results
from dfunnel.rows import Array, checksum
from dfunnel.runtime.batch import Batch

type Data = bytes | memoryview
# Gives the size of a row's original, and the contents of its files. Raises `Unreadable`.
type Renderer[R: Results] = Callable[[Original, R, int], tuple[Size, list[Data]]]


@dataclass(frozen=True)
class FileWriter[R: Results]:
    folders: tuple[Location, ...]  # each of which gets a file of the row's name
    render: Renderer[R]

    def write(self, batch: Batch[Collection], names: Array, results: R) -> Written:
        written = Written.nothing(names, results)
        files = (
            (folder / names[row], data)
            for row, contents in rendered(self.render, batch.items, results, written)
            for folder, data in zip(self.folders, contents, strict=True)
        )
        list(self.folders[0].each(lambda file: file[0].put(file[1]), files))
        for folder in self.folders:  # an earlier attempt may have been able to read more
            folder.remove_files(names[(names != "") & (written.checksums < 0)].tolist())
        return written

    def holds(self, batch: Batch[Collection], written: Written) -> bool:
        """An object store keeps a file whole or not at all. After a power cut, a disk may keep only its name."""

        def is_whole(row: int) -> bool:
            files = [folder / written.names[row] for folder in self.folders]
            return all(file.exists() for file in files) and (
                not files[0].is_local or checksum_of([file.read() for file in files]) == written.checksums[row]
            )

        return all(self.folders[0].each(is_whole, np.flatnonzero(written.checksums >= 0).tolist()))


@dataclass(frozen=True)
class AlignedFileWriter:
    folder: Location
    resampler: Resampler

    def write(self, batch: Batch[Collection], names: Array, results: Alignments) -> Written:
        moments = self.resampler.moments(batch)
        return replace(self._writer(moments).write(batch, names, results), moments=moments)

    def holds(self, batch: Batch[Collection], written: Written) -> bool:
        return self._writer(None).holds(batch, written)

    def _writer(self, moments: Moments | None) -> FileWriter[Alignments]:
        return FileWriter((self.folder,), partial(self.resampler.encoded, moments))


def rendered[R: Results](
    render: Renderer[R], images: Collection, results: R, written: Written
) -> Iterator[tuple[int, list[Data]]]:
    """Each row that has a name and can be read, with its files' contents. `written` is filled in on the way."""
    rows = np.flatnonzero((written.names != "") & results.readable)
    for row, original in zip(rows.tolist(), images[rows].originals(), strict=True):
        try:
            written.sizes[row], contents = render(original, results, row)
            written.originals[row] = original.checksum()
        except Unreadable as error:
            written.faults[row] = str(error)
            continue
        written.checksums[row] = checksum_of(contents)
        yield row, contents


def checksum_of(contents: list[Data]) -> int:
    return checksum(contents) & (2**63 - 1)
