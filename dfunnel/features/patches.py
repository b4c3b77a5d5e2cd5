"""The pixels under a grid, from which its cells are described."""

from collections.abc import Sequence

import numpy as np

from dfunnel.features.histograms import RIM, STRIDE
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.matrices import resizing, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

MARGIN = STRIDE + RIM  # pixels round a grid: a descriptor reaches one cell further than its own
_PIXELS_TO_CELLS = resizing(1 / STRIDE, 1 / STRIDE) @ similarity(-MARGIN, -MARGIN)


def grid_patches(images: Sequence[WorkingImage], to_originals: Array, grid: Grid) -> Array:
    """(n, height, width) bytes, with STRIDE pixels to a cell and a MARGIN on each side."""
    width, height = (STRIDE * count + 2 * MARGIN for count in grid.size)
    patches = np.empty((len(images), height, width), np.uint8)
    for image, matrix, patch in zip(images, to_originals @ (grid.to_frame @ _PIXELS_TO_CELLS), patches, strict=True):
        image.resample(matrix, (width, height), patch)
    return patches
