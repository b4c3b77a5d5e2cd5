"""Write aligned images: as files, or as one Zarr array."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from dfunnel.errors import Unreadable, require, require_choice
from dfunnel.geometry import Array, Size, resizing
from dfunnel.io.collection import Collection
from dfunnel.io.encode import SUFFIXES, encode
from dfunnel.io.location import Location
from dfunnel.io.names import output_names
from dfunnel.io.original import Original
from dfunnel.io.raster import Raster, converted
from dfunnel.io.warp import holds_labels, warp_image, warp_labels
from dfunnel.jobs.folder import Job, require_room
from dfunnel.results import UNREADABLE, Alignment
from dfunnel.runtime.chunks import Chunk, Work

FORMATS = (*SUFFIXES, "zarr")
INTERPOLATIONS = ("auto", "nearest", "linear")
FILES, STACK = "aligned", "aligned.zarr"
CHUNK_BYTES = 16e6  # of aligned.zarr


@dataclass(frozen=True)
class Resampler:
    size: Size
    fill: str
    interpolation: str = "linear"

    def __post_init__(self) -> None:
        require_choice("interpolation", self.interpolation, INTERPOLATIONS)

    def __call__(self, original: Original, matrix: Array) -> tuple[Raster, bool]:
        """The aligned image, and whether it holds labels."""
        raster = original.raster()
        labels = self.interpolation == "nearest" or (self.interpolation == "auto" and holds_labels(raster))
        return (warp_labels if labels else warp_image)(raster, matrix, self.size, self.fill), labels


@dataclass(frozen=True)
class Writer:
    resample: Resampler
    folder: Location
    format: str | None
    stack: Any = None  # the Zarr array

    def write(self, chunk: Chunk, names: Array, alignment: Alignment) -> Alignment:
        """Returns the alignment, in which an image that only now proves unreadable is marked so."""
        step = self.stack.chunks[0] if self.stack else 0
        for row, original in enumerate(chunk.images.originals()):
            if step and row % step == 0:
                block = np.zeros((min(step, len(chunk.images) - row), *self.stack.shape[1:]), self.stack.dtype)
            if alignment.status[row] != UNREADABLE:
                try:
                    _match_size(alignment, row, original.raster().size)
                    raster, labels = self.resample(original, alignment.matrices[row])
                    if step:
                        block[row % step] = converted(raster, block.shape[3:], block.dtype, labels)
                    else:
                        (self.folder / names[row]).put(encode(raster, self.format, labels))
                except Unreadable as error:
                    alignment.condemn(row, str(error))
            if step and row % step == len(block) - 1:
                self.stack.blocks[names[row] // step] = block
        return alignment

    def holds(self, chunk: Chunk, alignment: Alignment) -> bool:
        """Whether what an earlier attempt wrote for this chunk is still there."""
        names = chunk.rows[0]
        if self.stack is None:
            return all((self.folder / name).exists() for name in names[alignment.readable])
        keys = (
            self.stack.metadata.encode_chunk_key((block, 0, 0, 0)[: self.stack.ndim])
            for block in np.unique(names // self.stack.chunks[0])
        )
        return all((self.folder / key).exists() for key in keys)


def _match_size(alignment: Alignment, row: int, size: Size) -> None:
    """A companion may have another resolution than the image that was aligned, but not another shape."""
    width, height = alignment.sizes[row].tolist()
    if size != (width, height):
        if abs(size[0] * height - size[1] * width) > width + height:
            raise Unreadable(f"at {size[0]} × {size[1]} it is not the shape of its twin, {width} × {height}")
        alignment.matrices[row] @= resizing(width / size[0], height / size[1])
        alignment.sizes[row] = size


def prepare_writer(job: Job, work: Work, resample: Resampler, format: str | None) -> tuple[Writer, Array]:
    """The writer, and each row's name in its output: a path, or an index."""
    run, images = job.run, work.images
    if format != "zarr":
        suffix = (
            SUFFIXES[format]
            if format
            else None
            if isinstance(images.origin, Location)
            else _stack_suffix(images.origin)
        )
        names = output_names(images.names, images.parts.tolist(), suffix, run.is_caseless)
        run.claim(f"{FILES}/{name}" for name in names)
        return Writer(resample, run.staging(FILES), format), np.array(names, object)
    kinds = job.engine.step("headers", Array, lambda: np.unique(job.engine.map("read headers", _kinds_in_chunk, work)))
    channels, dtype = common_layout(kinds)
    shape = (resample.size[1], resample.size[0], *channels)
    each = int(np.prod(shape)) * dtype.itemsize
    folder = run.staging(STACK)
    require_room(folder, len(images) * each, "aligned.zarr")
    run.claim([STACK, "zarr.json"])
    blueprint = zarr.create_array(
        {},
        shape=(len(images), *shape),
        chunks=(min(work.size, 1 << max(int(CHUNK_BYTES // each), 1).bit_length() - 1), *shape),
        dtype=dtype,
        compressors=[Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=("image", "y", "x", "channel")[: len(shape) + 1],
    )
    # Its metadata is stored last, by `publish`, so that nobody opens a part of it as if it were the whole.
    place = zarr.storage.StorePath(folder.store(read_only=False))
    stack = zarr.Array(zarr.AsyncArray(cast(Any, blueprint.metadata), place, {"write_empty_chunks": True}))
    return Writer(resample, folder, format, stack), np.arange(len(images))


def publish(job: Job, writer: Writer) -> None:
    if writer.stack is None:
        job.run.publish(FILES)
        return
    metadata = writer.stack.metadata.to_dict()
    (writer.folder / "zarr.json").write(json.dumps(metadata).encode())
    job.run.publish(STACK)
    # xarray opens only groups, so the run's folder is one.
    inside = {"kind": "inline", "must_understand": False, "metadata": {STACK: metadata}}
    group = {"zarr_format": 3, "node_type": "group", "attributes": {}, "consolidated_metadata": inside}
    (job.run.folder / "zarr.json").write(json.dumps(group).encode())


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


def _kinds_in_chunk(chunk: Chunk) -> Array:
    return kinds_in(chunk.images)


def _stack_suffix(array: Any) -> str:
    return ".png" if array.dtype in (np.uint8, np.uint16) and (array.ndim == 3 or array.shape[3] <= 4) else ".tif"
