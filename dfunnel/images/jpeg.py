"""JPEG, which OpenCV decodes. Pillow takes a third as long over a small file's header, so plain ones are read here."""

import math
import struct
from typing import Any

import cv2
import numpy as np

from dfunnel.errors import Unreadable
from dfunnel.images.metadata import NO_METADATA, Metadata, resolution_of
from dfunnel.images.raster import Header, Raster, upright
from dfunnel.rows import Array

_REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_SEGMENT = struct.Struct(">HH")  # its marker and length
_START = struct.Struct(">4s2x5s2xBHH")  # of a JFIF file, up to its unit and two resolutions
_FRAME = struct.Struct(">4xBHHB")  # the bits, height, width and channels
_FRAMES, _SCAN = (0xFFC0, 0xFFC2), 0xFFDA  # baseline or progressive; the pixels, which end the header
_PLAIN = (0xFFC4, 0xFFDB, 0xFFDD, 0xFFE0, 0xFFFE)  # tables, JFIF and comments: no orientation or profile
_TO_DPI = {1: 1.0, 2: 2.54}


class Jpeg:
    """Grey or colour; not CMYK."""

    def __init__(self, data: bytes, header: Header, profile: bytes | None = None) -> None:
        self._data, self._header, self._profile = data, header, profile

    @classmethod
    def if_plain(cls, data: bytes) -> Jpeg | None:
        """None unless the header is whole, and says nothing but the size and the resolution."""
        try:
            start, name, unit, *density = _START.unpack_from(data)
            at, frame, (marker, length) = 2, None, _SEGMENT.unpack_from(data, 2)
            while start == b"\xff\xd8\xff\xe0" and name == b"JFIF\0" and (marker in _PLAIN or marker in _FRAMES):
                frame = _FRAME.unpack_from(data, at) if marker in _FRAMES else frame
                marker, length = _SEGMENT.unpack_from(data, at := at + 2 + length)
        except struct.error:
            return None
        if marker != _SCAN or frame is None or frame[0] != 8 or frame[3] not in (1, 3):
            return None
        dpi = unit in _TO_DPI and [each * _TO_DPI[unit] for each in density]
        metadata = Metadata(resolution_of(dpi, 1)) if dpi else NO_METADATA
        return cls(data, Header((frame[2], frame[1]), frame[3], "uint8", 1, metadata))

    def pages(self) -> int:
        return 1  # any others are previews

    def header(self, page: int) -> Header:
        if page:
            raise Unreadable("it has only one page")
        return self._header.check()

    def raster(self, page: int) -> Raster:
        pixels = self._decoded(cv2.IMREAD_COLOR_RGB * (self._header.channels > 1))
        return Raster(pixels, "JPEG", profile=self._profile, metadata=self._header.metadata)

    def reduced(self, page: int, most: float, colour: bool) -> tuple[Raster, int]:
        factor = 8 if most >= 8 else 4 if most >= 4 else 2 if most >= 2 else 1
        if self._header.orientation > 1:  # a last row or column that is only part full must not be flipped to the front
            factor = math.gcd(factor, *self._header.size)
        return Raster(self._decoded(_REDUCED[factor] | cv2.IMREAD_COLOR_RGB * colour)), factor

    def content(self, page: int) -> list[Any]:
        return [self._data]

    def nbytes(self) -> float:
        return len(self._data)

    def _decoded(self, flags: int) -> Array:
        pixels, orientation = decode_with_opencv(self._data, flags), self._header.orientation
        return upright(pixels, orientation) if orientation > 1 else pixels


def decode_with_opencv(data: bytes, flags: int) -> Array:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise Unreadable("it is damaged or truncated")
    return pixels
