"""Classic congealing (Learned-Miller): the clusters are black and white, and a grey pixel is a mixture of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import cv2
import numpy as np

from dfunnel.features.histograms import STRIDE
from dfunnel.features.patches import MARGIN, grid_patches
from dfunnel.features.source import posteriors_shape
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.working_image import PixelFormat, WorkingImage
from dfunnel.rows import Array
from dfunnel.settings import CongealSettings

BLUR = 2 * STRIDE  # pixels of a patch that a cell averages, so that neighbours overlap as SIFT's do


@dataclass(frozen=True)
class Intensity:
    pixel_format: ClassVar[PixelFormat] = PixelFormat()
    coarseness: ClassVar[float] = 2.0  # a cell is then as wide as a SIFT descriptor
    windowed: ClassVar[bool] = False  # a blank background is half of the evidence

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
        return cls()

    @property
    def clusters(self) -> int:
        return 2

    def describe(self, images: Sequence[WorkingImage], to_originals: Array, grid: Grid) -> Array:
        posteriors = np.zeros((len(images), *posteriors_shape(grid, self.clusters)), np.uint8)
        cells = slice(MARGIN + 1, -MARGIN, STRIDE)
        for image, patch, out in zip(images, grid_patches(images, to_originals, grid), posteriors, strict=True):
            black, white = cv2.minMaxLoc(image.pixels)[:2]  # stretched, so that faint strokes count as bold ones do
            contrast = max(white - black, 1)
            patch = cv2.convertScaleAbs(patch, alpha=255 / contrast, beta=-255 * black / contrast)
            grey = cv2.blur(patch, (BLUR, BLUR))[cells, cells]
            out[..., 0], out[..., 1] = 255 - grey, grey
        return posteriors
