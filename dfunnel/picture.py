"""The grey working copy of an image, which is all that either method looks at."""

import math
from dataclasses import dataclass, field

import cv2

from dfunnel.geometry import Array, Size, resizing

WORKING_PIXELS = 256 * 256  # about one to a unit of the frame, which is as fine as the finest level looks
ALIAS_LIMIT = 1.5  # source pixels to an output pixel, up to which bilinear sampling aliases too little to matter


@dataclass(frozen=True)
class Picture:
    """A part of an image (the whole, a page or a box with its surroundings), perhaps at reduced size."""

    pixels: Array  # (height, width) uint8; RGB only for the report
    from_original: Array  # (3, 3): the original's pixels to these
    box: Array  # (x, y, width, height) of the part in the original's pixels; (0, 0, width, height) for the whole
    size: Size  # of the original
    _halves: list[tuple[Array, Array]] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def is_blank(self) -> bool:
        return int(self.pixels.max()) - int(self.pixels.min()) < 3

    def resample(self, to_original: Array, size: Size) -> Array:
        """An anti-aliased uint8 view whose pixel p shows the original at `to_original` · p. Edges are repeated."""
        pixels, matrix = self.pixels, self.from_original @ to_original
        (a, b, _), (c, d, _), _ = matrix.tolist()
        halvings = math.ceil(math.log2(max(math.sqrt(abs(a * d - b * c)) / ALIAS_LIMIT, 1)))
        if halvings:
            pixels, to_half = self._halved(halvings)
            matrix = to_half @ matrix
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, matrix[:2], size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def _halved(self, times: int) -> tuple[Array, Array]:
        while len(self._halves) < times:
            pixels = self._halves[-1][0] if self._halves else self.pixels
            height, width = pixels.shape[:2]
            even = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
            scale = 0.5 ** (len(self._halves) + 1)
            self._halves.append(
                (cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), resizing(scale, scale))
            )
        return self._halves[times - 1]
