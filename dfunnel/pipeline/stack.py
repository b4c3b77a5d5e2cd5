"""Aligned images as one array."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from dfunnel.errors import Unreadable, require
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Array
from dfunnel.images.collection import Collection
from dfunnel.images.raster import converted
from dfunnel.pipeline.folder import Job, require_room
from dfunnel.pipeline.resample import Resampler
from dfunnel.results import Alignment
from dfunnel.rows import take
from dfunnel.runtime.chunks import Chunk, Work
from dfunnel.store.run import Run

STACK = "aligned.zarr"
CHUNK_BYTES = 16e6


@dataclass(frozen=True)
class StackWriter:
    """Its rows' names are their indices. Its chunks divide the job's, so no two tasks write one."""

    resample: Resampler
    folder: Location
    array: Any

    @classmethod
    def prepare(cls, job: Job, work: Work, resample: Resampler) -> tuple["StackWriter", Array]:
        kinds = job.engine.step("headers", Array, lambda: np.unique(job.engine.map("read headers", _kinds, work)))
        channels, dtype = common_layout(kinds)
        shape, count, folder = (*resample.size[::-1], *channels), len(work.images), job.run.staging(STACK)
        each = int(np.prod(shape)) * dtype.itemsize
        require_room(folder, count * each, STACK)
        job.run.claim([STACK, "zarr.json"])
        blueprint = zarr.create_array(
            {},
            shape=(count, *shape),
            chunks=(min(work.size, 1 << max(int(CHUNK_BYTES // each), 1).bit_length() - 1), *shape),
            dtype=dtype,
            compressors=[Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=("image", "y", "x", "channel")[: len(shape) + 1],
        )
        # Its metadata is stored last, by `publish`, so that nobody opens a part of it as if it were the whole.
        place = zarr.storage.StorePath(folder.store(read_only=False))
        array = zarr.Array(zarr.AsyncArray(cast(Any, blueprint.metadata), place, {"write_empty_chunks": True}))
        return cls(resample, folder, array), np.arange(count)

    def write(self, chunk: Chunk, names: Array, alignment: Alignment) -> Alignment:
        step = self.array.chunks[0]
        for start in range(0, len(names), step):
            span = slice(start, start + step)
            block = np.zeros((len(names[span]), *self.array.shape[1:]), self.array.dtype)
            fill(block, self.resample, chunk.images[span], take(alignment, span))
            self.array.blocks[names[start] // step] = block
        return alignment

    def holds(self, chunk: Chunk, alignment: Alignment) -> bool:
        blocks = np.unique(chunk.rows[0] // self.array.chunks[0])
        keys = (self.array.metadata.encode_chunk_key((block, 0, 0, 0)[: self.array.ndim]) for block in blocks)
        return all((self.folder / key).exists() for key in keys)

    def publish(self, run: Run) -> None:
        metadata = self.array.metadata.to_dict()
        (self.folder / "zarr.json").write(json.dumps(metadata).encode())
        run.publish(STACK)
        # xarray opens only groups, so the run's folder is one.
        inside = {"kind": "inline", "must_understand": False, "metadata": {STACK: metadata}}
        group = {"zarr_format": 3, "node_type": "group", "attributes": {}, "consolidated_metadata": inside}
        (run.folder / "zarr.json").write(json.dumps(group).encode())


def fill(block: Array, resample: Resampler, images: Collection, alignment: Alignment) -> None:
    for row, raster, labels in resample(images, alignment):
        block[row] = converted(raster, block.shape[3:], block.dtype, labels)


def common_layout(kinds: Array) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The channel axis, if any, and the type of an array that loses nothing of any image."""
    channels = [int(kind.split()[0]) for kind in kinds] or [1]
    require(max(channels) <= 4 or len(set(channels)) == 1, "one array cannot hold images with such different channels")
    depth = max(channels) + (max(channels) == 3 and 2 in channels)
    return (depth,) * (depth > 1), np.result_type(np.uint8, *(kind.split()[1] for kind in kinds))


def kinds_in(images: Collection) -> Array:
    """The channels and types that occur, from the headers."""
    kinds = set()
    for original in images.originals():
        with suppress(Unreadable):
            layout = original.layout()
            kinds.add(f"{layout.channels} {layout.dtype}")
    return np.array(sorted(kinds), object)


def _kinds(chunk: Chunk) -> Array:
    return kinds_in(chunk.images)
