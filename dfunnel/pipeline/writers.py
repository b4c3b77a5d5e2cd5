"""Write aligned images: as files, or as one array."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from dfunnel.files.location import Location
from dfunnel.files.names import output_names
from dfunnel.geometry.matrices import Array
from dfunnel.images.encode import SUFFIXES, encode
from dfunnel.pipeline.folder import Job
from dfunnel.pipeline.resample import Resampler
from dfunnel.pipeline.stack import StackWriter
from dfunnel.results import Alignment
from dfunnel.runtime.chunks import Chunk, Work
from dfunnel.store.run import Run

FORMATS = (*SUFFIXES, "zarr")
FILES = "aligned"


@dataclass(frozen=True)
class FileWriter:
    resample: Resampler
    folder: Location
    format: str | None

    def write(self, chunk: Chunk, names: Array, alignment: Alignment) -> Alignment:
        aligned = self.resample(chunk.images, alignment)
        files = ((self.folder / names[row], encode(raster, self.format, labels)) for row, raster, labels in aligned)
        list(self.folder.each(lambda file: file[0].put(file[1]), files))
        return alignment

    def holds(self, chunk: Chunk, alignment: Alignment) -> bool:
        """Whether what an earlier attempt wrote for this chunk is still there."""
        return all(self.folder.each(lambda name: (self.folder / name).exists(), chunk.rows[0][alignment.readable]))

    def publish(self, run: Run) -> None:
        run.publish(FILES)


Writer: TypeAlias = FileWriter | StackWriter


def prepare_writer(job: Job, work: Work, resample: Resampler, format: str | None) -> tuple[Writer, Array]:
    """The writer, and each row's name in its output."""
    if format == "zarr":
        return StackWriter.prepare(job, work, resample)
    run, images = job.run, work.images
    suffix = SUFFIXES[format] if format else _suffix_for(images.origin)
    names = output_names(images.names, images.parts.tolist(), suffix, run.is_caseless)
    run.claim(f"{FILES}/{name}" for name in names)
    return FileWriter(resample, run.staging(FILES), format), np.array(names, object)


def _suffix_for(origin: Any) -> str | None:
    """Files keep their own. The images of an array have none."""
    if isinstance(origin, Location):
        return None
    return ".png" if origin.dtype in (np.bool_, np.uint8, np.uint16) and np.prod(origin.shape[3:]) <= 4 else ".tif"
