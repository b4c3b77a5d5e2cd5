"""The protocol between congealing and whatever describes its images.

An image's *posteriors* are the paper's x_i(k): at each cell of a grid, a byte for each cluster, which sum to about 255.
They are (rows, columns, clusters), with the last axis padded by zeros to a whole number of SIMD vectors.

A new source needs a class like this, an entry in `SOURCES` and in `settings.FEATURES`, and one in `store/schema.py`.
"""

from collections.abc import Sequence
from typing import ClassVar, Protocol, Self

from dfunnel.features.simd import padded_length
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.rows import Array
from dfunnel.settings import CongealSettings


class FeatureSource(Protocol):
    pixel_format: ClassVar[PixelFormat]  # of the working images that it is given
    coarseness: ClassVar[float]  # its grids' spacing, over that of SIFT's
    windowed: ClassVar[bool]  # whether its images have clutter, which a window should leave out

    @classmethod
    def learn(
        cls,
        images: Sequence[WorkingImage],
        to_originals: Array,
        grid: Grid,
        weights: Array,
        settings: CongealSettings,
        examples: int,
    ) -> Self:
        """The clusters that suit a sample, in which the grid's cells count by their `weights`. It need look at no
        more than so many `examples` of cells."""

    @property
    def clusters(self) -> int: ...

    def describe(self, images: Sequence[WorkingImage], to_originals: Array, grid: Grid) -> Array:
        """The posteriors of each image, seen through its matrix from the frame to the original."""


def posteriors_shape(grid: Grid, clusters: int) -> tuple[int, int, int]:
    return grid.size[1], grid.size[0], padded_length(clusters)
