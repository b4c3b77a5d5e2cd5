"""Aligned images as an array in the caller's process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from dfunnel.estimators.base import warn_of
from dfunnel.features.dino import Weights
from dfunnel.images.collection import Collection
from dfunnel.images.reading import read_headers
from dfunnel.images.resample import floats_for
from dfunnel.pipeline.funnelling import funnel_images
from dfunnel.pipeline.plan import Bands
from dfunnel.pipeline.resampler import Resampler
from dfunnel.pipeline.weights import find_weights
from dfunnel.results import GOOD_SHARE, POOR, Alignments
from dfunnel.rows import Array
from dfunnel.runtime.batch import MAX_CHUNK
from dfunnel.semantic.funnel import AnyFunnel, TemplateFunnel
from dfunnel.threads import single_threaded


def aligned_pixels(funnel: AnyFunnel, images: Collection, alignments: Alignments, workers: int | None) -> Array:
    """The result belongs in the caller's memory, so it is filled there, by threads."""
    origin, (width, height) = images.origin, funnel.canvas.size
    bands = Bands(origin.shape[3:], origin.dtype) if hasattr(origin, "shape") else Bands.common_to(read_headers(images))
    resampler = Resampler.of(funnel)
    pixels = np.zeros((len(images), height, width, *bands.channels), bands.for_fill(resampler.makes_floats).dtype)

    def fill_from(start: int) -> Array:
        span = slice(start, start + MAX_CHUNK)
        return resampler.fill_array(pixels[span], images[span], alignments[span]).faults

    if len(images) <= MAX_CHUNK:
        with single_threaded() if workers else nullcontext():
            faults = fill_from(0)
    else:
        with single_threaded(), ThreadPoolExecutor(workers or CPU_COUNT) as pool:
            faults = np.concatenate(list(pool.map(fill_from, range(0, len(images), MAX_CHUNK))))
    done = alignments.with_faults(faults)
    pixels[~done.readable] = resampler.blank
    warn_of(~done.readable, done, f"the aligned pixels are {'NaN' if resampler.blank else 'zeros'}", stacklevel=5)
    if np.mean(done.status == POOR) > 1 - GOOD_SHARE:
        warn_of(done.status == POOR, done, "the alignment is doubtful", stacklevel=5)
    return pixels


def lazy_pixels(funnel: AnyFunnel, array: Any, alignments: Alignments | None, source: str | None) -> Any:
    """A Dask array with a task for each chunk of whole images. Without their alignments, each task finds its own."""
    import dask
    import dask.array as da

    images = da.from_array(array, chunks=array.chunks) if not hasattr(array, "dask") else array
    images = images.rechunk(dict.fromkeys(range(1, images.ndim), -1))
    chunks = (images.chunks[0], *funnel.canvas.size[::-1], *images.shape[3:])
    weights = None
    if isinstance(funnel, TemplateFunnel) and alignments is None:
        weights = find_weights(source, funnel.describer.weights)
    shared = dask.delayed((funnel, alignments, weights), traverse=False)  # one copy in the graph, however many chunks
    dtype = floats_for(images.dtype) if Resampler.of(funnel).makes_floats else images.dtype
    return da.map_blocks(_block, images, shared, chunks=chunks, meta=np.empty((0,) * images.ndim, dtype))


def _block(block: Array, shared: tuple[AnyFunnel, Alignments | None, Weights | None], block_info: Any = None) -> Array:
    (funnel, known, weights), images = shared, Collection.of(block, range(len(block)))
    if weights:
        weights.install()
    rows = slice(*block_info[0]["array-location"][0])
    return aligned_pixels(funnel, images, funnel_images(funnel, images) if known is None else known[rows], workers=1)
