"""Aligned images as an array, for Python's callers."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from dfunnel.congeal.model import Model
from dfunnel.geometry.matrices import Array
from dfunnel.images.collection import Collection
from dfunnel.jobs.funnel import align
from dfunnel.pipeline.resample import Resampler
from dfunnel.pipeline.stack import common_layout, fill, kinds_in
from dfunnel.results import Alignment
from dfunnel.rows import take
from dfunnel.runtime.chunks import LARGEST


def aligned_pixels(model: Model, images: Collection, alignment: Alignment) -> Array:
    """The result belongs in the caller's memory, so it is filled there, by threads."""
    size = model.canvas.size
    channels, dtype = (
        (images.origin.shape[3:], images.origin.dtype)
        if hasattr(images.origin, "shape")
        else common_layout(kinds_in(images))
    )
    pixels, resample = np.zeros((len(images), size[1], size[0], *channels), dtype), Resampler(size, model.framing.fill)

    def fill_from(start: int) -> None:
        span = slice(start, start + LARGEST)
        fill(pixels[span], resample, images[span], take(alignment, span))

    if len(images) <= LARGEST:
        fill_from(0)
    else:
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            list(pool.map(fill_from, range(0, len(images), LARGEST)))
    return pixels


def lazily_aligned(model: Model, array: Any) -> Any:
    """A Dask array with a task for each chunk of whole images."""
    import dask
    import dask.array as da

    images = da.from_array(array, chunks=array.chunks) if not hasattr(array, "dask") else array
    images = images.rechunk(dict.fromkeys(range(1, images.ndim), -1))
    chunks = (images.chunks[0], *model.canvas.size[::-1], *images.shape[3:])
    shared = dask.delayed(model, traverse=False)  # one copy in the graph, however many chunks
    return da.map_blocks(_block, images, shared, chunks=chunks, meta=np.empty((0,) * images.ndim, images.dtype))


def _block(block: Array, model: Model) -> Array:
    images = Collection.of(block, range(len(block)))
    return aligned_pixels(model, images, align(model, images))
