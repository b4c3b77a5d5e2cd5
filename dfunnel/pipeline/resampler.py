"""Resample originals into the aligned frame: as files' contents, or into an array."""

from dataclasses import dataclass, replace

import numpy as np

from dfunnel.errors import Unreadable
from dfunnel.geometry.matrices import Size, is_same_shape, resizing
from dfunnel.images.collection import Collection
from dfunnel.images.encode import encode
from dfunnel.images.labels import holds_labels, series_of
from dfunnel.images.moments import Moments
from dfunnel.images.original import Original
from dfunnel.images.raster import Raster, converted
from dfunnel.images.resample import warp_image, warp_labels
from dfunnel.pipeline.delivery import Written
from dfunnel.results import OK, Alignments
from dfunnel.rows import Array
from dfunnel.runtime.batch import Batch
from dfunnel.semantic.funnel import AnyFunnel


@dataclass(frozen=True)
class Resampler:
    size: Size
    fill: str
    interpolation: str
    format: str | None = None  # of files; None for each original's own
    labels: bool | dict[str, bool] = False  # whether the images hold labels, or which series of them do
    aligned_size: Size | None = None  # given for the way back, from aligned images of this size to their originals
    measures: bool = False  # whether the `ok` images are added up

    @classmethod
    def of(cls, funnel: AnyFunnel, format: str | None = None) -> Resampler:
        return cls(funnel.canvas.size, funnel.framing.fill, funnel.framing.interpolation, format)

    @property
    def verdicts(self) -> set[bool]:
        """Whether labels occur, and whether intensities do."""
        return set(self.labels.values()) if isinstance(self.labels, dict) else {self.labels}

    @property
    def has_only_labels(self) -> bool:
        return self.verdicts == {True}

    @property
    def makes_floats(self) -> bool:
        return self.fill == "nan" and False in self.verdicts

    @property
    def blank(self) -> float:
        """What an array holds for an unreadable image."""
        return np.nan if self.makes_floats else 0

    def moments(self, batch: Batch[Collection]) -> Moments | None:
        """For a chunk's images to be added to."""
        return Moments(self.size, frozenset([batch.index])) if self.measures else None

    def encoded(
        self, moments: Moments | None, original: Original, alignments: Alignments, row: int
    ) -> tuple[Size, list[bytes | memoryview]]:
        size, aligned, labels = self.aligned(moments, original, alignments, row)
        return size, [encode(aligned, "tiff" if self.fill == "nan" and not labels else self.format, exact=labels)]

    def fill_array(
        self, block: Array, images: Collection, alignments: Alignments, moments: Moments | None = None
    ) -> Written:
        """Rows of unreadable images are left as they are."""
        written = Written.nothing(np.full(len(block), "", object), alignments)
        rows = np.flatnonzero(alignments.readable)
        for row, original in zip(rows.tolist(), images[rows].originals(), strict=True):
            try:
                written.sizes[row], aligned, labels = self.aligned(moments, original, alignments, row)
                block[row] = converted(aligned, block.shape[3:], block.dtype, labels)
                written.originals[row] = original.checksum()
            except Unreadable as error:
                written.faults[row] = str(error)
        return written

    def aligned(
        self, moments: Moments | None, original: Original, alignments: Alignments, row: int
    ) -> tuple[Size, Raster, bool]:
        """The original's size, the aligned image, and whether that holds labels."""
        raster, warp, (width, height) = original.raster(), alignments.warps[row], alignments.sizes[row].tolist()
        target = self.size
        if self.aligned_size:
            warp, target, (width, height) = warp.inverted((width, height)), (width, height), self.aligned_size
        if (size := raster.size) != (width, height):  # a companion may have another resolution, but not another shape
            if not is_same_shape(size, (width, height)):
                raise Unreadable(f"at {size[0]} × {size[1]} it is not the shape of its twin, {width} × {height}")
            warp = warp.of_copy(resizing(width / size[0], height / size[1]))
        if labels := self._holds_labels(raster):
            aligned, coverage = warp_labels(raster, warp, target, self.fill)
        else:
            aligned, coverage = warp_image(raster, warp, target, self.fill, self.interpolation)
        if aligned.metadata.pixel_size:
            aligned = replace(aligned, metadata=aligned.metadata.moved(warp.matrix))
        if moments is not None and alignments.status[row] == OK:
            moments.add(aligned, coverage)
        return size, aligned, labels

    def _holds_labels(self, raster: Raster) -> bool:
        if not isinstance(self.labels, dict):
            return self.labels
        known = self.labels.get(series_of(raster))
        return holds_labels(raster) is not False if known is None else known


def from_own_pixels(alignments: Alignments, sizes: Array) -> Alignments:
    """For copies of the originals that have these sizes, and so may be coarser or finer."""
    if np.array_equal(alignments.sizes, sizes):
        return alignments
    scales = np.where(alignments.readable[:, None], alignments.sizes / sizes.clip(1), 1)
    warps, boxes = alignments.warps.of_copy(resizing(*scales.T)), alignments.boxes / np.tile(scales, 2)
    return replace(alignments, warps=warps, boxes=boxes, sizes=sizes)
