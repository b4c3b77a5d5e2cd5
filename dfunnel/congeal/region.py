"""Objects that lie away from the centre, where the first window would miss them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dfunnel.congeal.field import information
from dfunnel.congeal.level import Level
from dfunnel.geometry.frame import Frame, Grid
from dfunnel.geometry.matrices import Size, identities
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

SIDE = 0.5  # of a region, as a share of the image's: an object that is larger reaches the centre
CLEARLY, SOMEWHAT = 1.7, 1.35  # times the information of the middle; roughly framed objects give less
OFF_CENTRE = 0.15  # of the side, which the first window reaches by itself


@dataclass(frozen=True)
class Region:
    """The part of every image that is congealed as if it were the whole. Aligned images still show the whole."""

    corner: Array  # (2,): its left and top, as shares of the width and height
    whole: Size  # the median image's

    @classmethod
    def find(cls, images: Sequence[WorkingImage], level: Level, is_held: bool) -> Region | None:
        """Where a sample's images are most alike as they were framed, if that is far from the middle. Less evidence
        will do if congealing `is_held`, so that it hardly moves them."""
        grid = Grid.covering(-level.frame.half, level.frame.half, level.grid.spacing)
        nats = information(level.field_of(level.describe(images, identities(len(images)), grid))).astype(np.float32)
        sums = cv2.matchTemplate(nats, np.ones((np.array(nats.shape) * SIDE).astype(int), np.float32), cv2.TM_CCORR)
        _, best, _, place = cv2.minMaxLoc(sums)
        corner, middle = np.divide(place, grid.size), sums[len(sums) // 2, sums.shape[1] // 2]
        is_far = np.abs(corner - (1 - SIDE) / 2).max() > OFF_CENTRE
        stands_out = best > (SOMEWHAT if is_held else CLEARLY) * middle
        return cls(corner.clip(0, 1 - SIDE), level.frame.size) if is_far and stands_out else None

    def boxes(self, boxes: Array) -> Array:
        return np.concatenate([boxes[..., :2] + self.corner * boxes[..., 2:], SIDE * boxes[..., 2:]], axis=-1)

    def whole_bounds(self, frame: Frame) -> tuple[Array, Array]:
        """Of the whole image, in the region's frame."""
        size, centre = np.array(self.whole) / frame.unit, self.corner + SIDE / 2
        return -centre * size, (1 - centre) * size
