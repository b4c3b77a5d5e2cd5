"""Resample a chunk's originals into the aligned frame, for whichever writer wants them."""

from collections.abc import Iterator
from dataclasses import dataclass

from dfunnel.errors import Unreadable, require_choice
from dfunnel.geometry.matrices import Size, resizing
from dfunnel.images.collection import Collection
from dfunnel.images.raster import Raster
from dfunnel.images.resample import holds_labels, warp_image, warp_labels
from dfunnel.results import UNREADABLE, Alignment

INTERPOLATIONS = ("auto", "nearest", "linear")


@dataclass(frozen=True)
class Resampler:
    size: Size
    fill: str
    interpolation: str = "linear"

    def __post_init__(self) -> None:
        require_choice("interpolation", self.interpolation, INTERPOLATIONS)

    def __call__(self, images: Collection, alignment: Alignment) -> Iterator[tuple[int, Raster, bool]]:
        """Each readable row, its aligned image, and whether that holds labels. An image that only now proves
        unreadable is marked so in the alignment."""
        for row, original in enumerate(images.originals()):
            if alignment.status[row] == UNREADABLE:
                continue
            try:
                _match_size(alignment, row, (raster := original.raster()).size)
            except Unreadable as error:
                alignment.mark_unreadable(row, str(error))
                continue
            labels = self.interpolation == "nearest" or (self.interpolation == "auto" and holds_labels(raster))
            warp = warp_labels if labels else warp_image
            yield row, warp(raster, alignment.matrices[row], self.size, self.fill), labels


def _match_size(alignment: Alignment, row: int, size: Size) -> None:
    """A companion may have another resolution than the image that was aligned, but not another shape."""
    width, height = alignment.sizes[row].tolist()
    if size != (width, height):
        if abs(size[0] * height - size[1] * width) > width + height:
            raise Unreadable(f"at {size[0]} × {size[1]} it is not the shape of its twin, {width} × {height}")
        alignment.matrices[row] @= resizing(width / size[0], height / size[1])
        alignment.sizes[row] = size
