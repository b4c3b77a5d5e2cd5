"""Pixels to the bytes of a file, with no metadata but the colour profile, the scale and a TIFF's axes."""

import io
import struct
import zlib
from typing import Any

import cv2
import numpy as np
from PIL import Image

from dfunnel.errors import Unreadable
from dfunnel.images import deep
from dfunnel.images.raster import CMYK, Raster

SUFFIXES = {"png": ".png", "tiff": ".tif"}
QUALITY = 95  # of lossy formats: a second compression then adds little to the first
INCHES_A_METRE = 1 / 0.0254
_PNG_HEADER = 33  # bytes, after which other chunks may go
_JFIF_DENSITY = slice(13, 18)  # the unit and the two resolutions


def encode(raster: Raster, format: str | None = None, exact: bool = False) -> bytes | memoryview:
    """In `format`, or else in the raster's own. `exact` is for labels, whose values must not change."""
    name = (format or raster.format or ("PNG" if fits_png(raster.channels, raster.pixels.dtype) else "TIFF")).upper()
    if name == "TIFF":
        return _tiff(raster)
    if name == "PNG":
        if not fits_png(raster.channels, raster.pixels.dtype):
            kind = f"{raster.channels} channels of {raster.pixels.dtype}"
            raise Unreadable(f"PNG cannot hold its {kind}; use --format tiff")
        raster = raster if raster.palette is not None or (exact and raster.channels == 1) else raster.direct()
    pixels = raster.pixels[..., 0] if raster.pixels.shape[2:] == (1,) else raster.pixels
    if name == "PNG" and pixels.dtype == np.uint16 and raster.channels == 2:
        import imagecodecs

        return _with_png_chunks(bytes(imagecodecs.png_encode(pixels)), raster)
    if raster.top is not None and name != "PNG":
        return deep.encode(name, pixels, raster.top)
    special = raster.space or raster.palette is not None or raster.channels == 2 or pixels.dtype == bool
    if name == "PNG" and (pixels.dtype == np.uint16 or not special):
        return _with_png_chunks(_opencv(".png", pixels), raster)
    if name == "JPEG" and not special and not raster.profile:
        data = _opencv(".jpg", pixels, cv2.IMWRITE_JPEG_QUALITY, QUALITY)
        if (dpi := raster.metadata.dpi) and min(dpi) >= 1 and max(dpi) < 2**16 - 1:
            data[_JFIF_DENSITY] = struct.pack(">BHH", 1, *map(round, dpi))
        return data
    return _pillow(raster, name, exact)


def fits_png(channels: int, dtype: np.dtype[Any]) -> bool:
    return dtype in (np.bool_, np.uint8, np.uint16) and channels <= 4


def _opencv(suffix: str, pixels: Any, *options: int) -> memoryview:
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)
    return cv2.imencode(suffix, pixels, options)[1].data


def _with_png_chunks(data: bytes | memoryview, raster: Raster) -> bytes | memoryview:
    """The profile and the scale, which the encoders for 16 bits cannot write."""
    chunks = [b"iCCPICC\0\0" + zlib.compress(raster.profile)] if raster.profile else []
    if (dpi := raster.metadata.dpi) and max(dpi) * INCHES_A_METRE < 2**31:
        chunks.append(b"pHYs" + struct.pack(">IIB", *(round(each * INCHES_A_METRE) for each in dpi), 1))
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    return b"".join([data[:_PNG_HEADER], *framed, data[_PNG_HEADER:]]) if chunks else data


def _pillow(raster: Raster, name: str, exact: bool) -> memoryview:
    pixels = raster.pixels[..., 0] if raster.pixels.shape[2:] == (1,) else raster.pixels
    image = Image.frombytes("CMYK", raster.size, pixels.tobytes()) if raster.space == CMYK else Image.fromarray(pixels)
    if raster.palette is not None:
        mode = "RGBA" if (raster.palette[:, 3] < 255).any() else "RGB"
        image.putpalette(raster.palette[:, : len(mode)].tobytes(), mode)
    buffer = io.BytesIO()
    if name == "HEIF":  # by its own interface, since registering it with Pillow would change the whole process
        from pillow_heif import from_pillow

        from_pillow(image).save(buffer, quality=QUALITY, icc_profile=raster.profile)
        return buffer.getbuffer()
    options = {"quality": QUALITY, "lossless": exact, "exact": exact, "compress_level": 1, "optimize": False}
    scale = {"dpi": dpi} if (dpi := raster.metadata.dpi) and max(dpi) < 2**16 - 1 else {}
    image.save(buffer, name, icc_profile=raster.profile, **options, **scale)
    return buffer.getbuffer()


def _tiff(raster: Raster) -> memoryview:
    from dfunnel.images.tiff_writer import write_tiff

    raster = raster.direct() if raster.palette is not None and (raster.palette[:, 3] < 255).any() else raster
    write_tiff(buffer := io.BytesIO(), raster, [raster.pixels], {})
    return buffer.getbuffer()
