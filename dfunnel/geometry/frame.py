"""The common frame that images are aligned in, and the grids of cells laid over it.

The frame's origin is its centre, and its unit makes √(width × height) = SPAN, so no constant depends on how large the
images are. An image's *placing* maps the frame onto it as it came. Its *transform* acts on the frame first, so
`placing @ transform` maps the frame to the original's pixels, and the identity leaves an image as it was framed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.geometry.matrices import MIRROR, Size, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

SPAN = 250.0  # units: the side of the paper's images, so that a unit is one of its pixels


@dataclass(frozen=True)
class Frame:
    size: Size  # of the median image, in pixels
    rescales: bool  # False: every image is placed at one scale, so that original pixels keep their size

    @classmethod
    def of(cls, boxes: Array, rescales: bool) -> Frame:
        width, height = np.median(boxes[:, 2:], axis=0).round().clip(1).astype(int).tolist()
        return cls((width, height), rescales)

    @cached_property
    def unit(self) -> float:
        """The median image's pixels to a unit."""
        return float(np.sqrt(np.prod(self.size)) / SPAN)

    @cached_property
    def half(self) -> Array:
        """From the centre to the right and bottom edges."""
        return np.asarray(np.array(self.size) / self.unit / 2)

    @property
    def to_pixels(self) -> Array:
        """The frame to the pixels of an image of the median size."""
        return self.placing(np.array([0, 0, *self.size]))

    def placing(self, boxes: Array) -> Array:
        x, y, width, height = np.moveaxis(boxes, -1, 0)
        scale = np.sqrt(width * height) / SPAN if self.rescales else self.unit
        return similarity(x + (width - 1) / 2, y + (height - 1) / 2, 0, scale)

    def to_originals(self, images: Sequence[WorkingImage], transforms: Array) -> Array:
        """The matrices from the frame to the originals of images that have these transforms."""
        matrices: Array = self.placing(np.array([image.box for image in images]).reshape(-1, 4)) @ transforms
        return matrices


@dataclass(frozen=True)
class Grid:
    """The paper's pixels: the places in the frame that have a descriptor."""

    to_frame: Array  # (3, 3), from (column, row)
    size: Size

    @classmethod
    def covering(cls, low: Array, high: Array, spacing: float) -> Grid:
        count = np.maximum(np.ceil((high - low) / spacing).astype(int) + 1, 4)
        x, y = (low + high - (count - 1) * spacing) / 2
        return cls(similarity(x, y, 0, spacing), (int(count[0]), int(count[1])))

    @property
    def spacing(self) -> float:
        return float(self.to_frame[0, 0])

    def mirrored(self) -> Grid:
        """The same places, with the columns in reverse."""
        return Grid(self.to_frame @ (similarity(self.size[0] - 1) @ MIRROR), self.size)

    @cached_property
    def points(self) -> Array:
        """(rows, columns, 2) positions in the frame."""
        points: Array = np.dstack(np.meshgrid(*map(np.arange, self.size))) * self.spacing + self.to_frame[:2, 2]
        return points
