"""aligned.tiff: the array that the workers filled, copied into one file with the originals' axes and scale."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dfunnel.files.location import Location
from dfunnel.images.collection import Collection
from dfunnel.images.metadata import SAME_SCALE, Metadata, moved_pixel_sizes
from dfunnel.images.raster import Raster
from dfunnel.images.reading import Headers
from dfunnel.images.resample import floats_for
from dfunnel.results import Alignments

STACK = "aligned.tiff"


def write_stack(file: Location, array: Any, images: Collection, alignments: Alignments, headers: Headers) -> list[str]:
    """Returns notes. The first readable image says what the channels are."""
    from dfunnel.images.tiff_writer import write_tiff

    rows, notes = np.flatnonzero(alignments.readable), list[str]()
    like = Raster(np.zeros(array.shape[1:], array.dtype))
    if len(rows):
        first = next(images[rows[:1]].originals()).raster()
        first = first if first.palette is not None and like.channels == 1 else first.direct()  # labels stay indices
        metadata = first.metadata.moved(alignments.matrices[rows[0]])
        if first.channels == like.channels and array.dtype in (first.pixels.dtype, floats_for(first.pixels.dtype)):
            like = replace(like, alpha=first.alpha, profile=first.profile)
            metadata = replace(metadata, lookup_table=None) if array.dtype.kind == "f" else metadata
        else:  # it was widened to hold the others
            like = replace(like, alpha=like.channels in (2, 4) and not first.metadata.planar)
            metadata = Metadata(metadata.resolution, metadata.unit)
        sizes = moved_pixel_sizes(headers.pixel_sizes[rows], alignments.matrices[rows])
        if metadata.pixel_size and not np.allclose(sizes, sizes[0], SAME_SCALE, 0):
            metadata = metadata.without_scale()
            cause = "; --transform rigid keeps one" * bool(np.ptp(alignments.warps.scale[rows]) > SAME_SCALE)
            notes.append(f"{STACK} gives no pixel size, since its pages differ in scale{cause}")
        if np.ptp(headers.channel_names[rows]):
            metadata = metadata.without("Channel", "LUTs")
            notes.append(
                f"the images name their channels differently, so one channel of {STACK} may hold several kinds"
            )
        like = replace(like, metadata=metadata.without("Labels"))

    axes, step = like.metadata.axes, array.chunks[0]
    if not axes or math.prod(axes.values()) != array.shape[0]:
        axes = {"Z" if [*axes] == ["Z"] else "T" if like.metadata.dialect else "I": array.shape[0]}
    with file.writing() as stream:
        blocks = (array[start : start + step] for start in range(0, array.shape[0], step))
        write_tiff(stream, like, (pixels for block in blocks for pixels in block), axes)
    return notes
