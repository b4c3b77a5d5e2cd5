"""The small, plain copy of an image that the methods look at."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from dfunnel.geometry.downsample import downsample
from dfunnel.geometry.matrices import Size
from dfunnel.rows import Array

ALIAS_LIMIT = 1.5  # source pixels to an output pixel, up to which bilinear sampling aliases too little to matter
BLANK_RANGE = 3  # grey levels: JPEG's rounding leaves this much in a flat image


@dataclass(frozen=True)
class PixelFormat:
    """What a method wants its working images to be. Values run from 0 to 255 in either type."""

    budget: int = 256 * 256  # the most pixels: about one to a unit of the frame, as fine as congealing looks
    colour: bool = False  # RGB, or else grey
    dtype: str = "uint8"  # or "float32", which keeps the precision of deeper originals
    context: float = 0.25  # of a box's size, kept on each side, so that a search finds real pixels beyond the box

    @property
    def channels(self) -> tuple[int, ...]:
        """The pixels' last axis, if they have one."""
        return (3,) if self.colour else ()

    @property
    def nbytes(self) -> int:
        return self.budget * math.prod(self.channels) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class WorkingImage:
    """A part of an image (the whole, a page or a box with its surroundings), perhaps at reduced size."""

    pixels: Array  # in a PixelFormat
    from_original: Array  # (3, 3): the original's pixels to these
    box: Array  # (x, y, width, height) of the part in the original's pixels; (0, 0, width, height) for the whole
    size: Size  # of the original
    _pyramid: list[tuple[Array, Array]] = field(default_factory=list, repr=False, compare=False)

    @cached_property
    def is_blank(self) -> bool:
        return float(np.ptp(self.pixels)) < BLANK_RANGE

    def with_box(self, box: Array) -> WorkingImage:
        """The same pixels, as another part of the original."""
        return WorkingImage(self.pixels, self.from_original, box, self.size, self._pyramid)

    def with_pixels(self, pixels: Array) -> WorkingImage:
        return WorkingImage(pixels, self.from_original, self.box, self.size)

    def resample(self, to_original: Array, size: Size, out: Array | None = None) -> Array:
        """An anti-aliased patch whose pixel p shows the original at `to_original` · p. Edges are repeated."""
        (a, b, _), (c, d, _), _ = to_original.tolist()
        pixels, from_original = self._reduced(math.sqrt(abs(a * d - b * c)))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, from_original.dot(to_original), size, out, flags, cv2.BORDER_REPLICATE)

    def remap(self, mesh: Array, step: int, scale: float) -> Array:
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
            half, matrix = downsample(pixels, 2, pad=True)
            self._pyramid.append((half, matrix[:2].dot((*from_original, (0, 0, 1)))))
        return self._pyramid[halvings]
