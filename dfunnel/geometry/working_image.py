"""The grey working copy of an image, which is all that either method looks at."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from dfunnel.geometry.matrices import Array, Size

WORKING_PIXELS = 256 * 256  # about one to a unit of the frame, which is as fine as the finest level looks
ALIAS_LIMIT = 1.5  # source pixels to an output pixel, up to which bilinear sampling aliases too little to matter
_QUARTER = np.array([[0, 0, 0.25], [0, 0, 0.25]])  # by which halving moves the first pixel's centre


@dataclass(frozen=True)
class WorkingImage:
    """A part of an image (the whole, a page or a box with its surroundings), perhaps at reduced size."""

    pixels: Array  # (height, width) uint8; RGB only for the report
    from_original: Array  # (3, 3): the original's pixels to these
    box: Array  # (x, y, width, height) of the part in the original's pixels; (0, 0, width, height) for the whole
    size: Size  # of the original
    _pyramid: list[tuple[Array, Array]] = field(default_factory=list, repr=False, compare=False)

    @cached_property
    def is_blank(self) -> bool:
        return int(np.ptp(self.pixels)) < 3

    def boxed(self, box: Array) -> "WorkingImage":
        """The same pixels, as another part of the original."""
        return WorkingImage(self.pixels, self.from_original, box, self.size, self._pyramid)

    def resample(self, to_original: Array, size: Size, out: Array | None = None) -> Array:
        """An anti-aliased uint8 view whose pixel p shows the original at `to_original` · p. Edges are repeated."""
        (a, b, _), (c, d, _), _ = to_original.tolist()
        pixels, from_original = self._reduced(math.sqrt(abs(a * d - b * c)))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, from_original.dot(to_original), size, out, flags, cv2.BORDER_REPLICATE)

    def warp(self, mesh: Array, step: int, scale: float) -> Array:
        """Likewise, with `step` × `step` pixels round each (x, y) of a mesh, about `scale` of the original's apart."""
        pixels, from_original = self._reduced(scale)
        places = cv2.resize(cv2.transform(mesh, from_original), (step * mesh.shape[1], step * mesh.shape[0]))
        return cv2.remap(pixels, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def _reduced(self, scale: float) -> tuple[Array, Array]:
        """The copy to sample when `scale` of the original's pixels make one, and the (2, 3) transform to it."""
        if not self._pyramid:
            self._pyramid.append((self.pixels, self.from_original[:2]))
        scale *= self.from_original.item(0) / ALIAS_LIMIT
        halvings = math.ceil(math.log2(min(scale, 4096))) if scale > 1 else 0
        while len(self._pyramid) <= halvings:
            pixels, from_original = self._pyramid[-1]
            if (odd := (pixels.shape[0] % 2, pixels.shape[1] % 2)) != (0, 0):
                pixels = cv2.copyMakeBorder(pixels, 0, odd[0], 0, odd[1], cv2.BORDER_REPLICATE)
            half = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            self._pyramid.append((half, from_original / 2 - _QUARTER))
        return self._pyramid[halvings]
