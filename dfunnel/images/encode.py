"""Pixels to the bytes of a file, with no metadata but the colour profile."""

import io
from typing import Any

import cv2
import numpy as np
from PIL import Image

from dfunnel.errors import Unreadable
from dfunnel.images.raster import Raster

SUFFIXES = {"png": ".png", "tiff": ".tif"}
QUALITY = 95  # of lossy formats: a second compression then adds little to the first


def encode(raster: Raster, format: str | None = None, exact: bool = False) -> "bytes | memoryview":
    """In `format`, or else in the raster's own. `exact` forbids loss in a format that can do either."""
    name = (format or raster.format or ("PNG" if fits_png(raster.channels, raster.pixels.dtype) else "TIFF")).upper()
    if name == "TIFF":
        return _tiff(raster)
    if name == "PNG":
        kind = f"{raster.channels} channels of {raster.pixels.dtype}"
        if not fits_png(raster.channels, raster.pixels.dtype):
            raise Unreadable(f"PNG cannot hold its {kind}; use --format tiff")
        raster = raster.direct() if raster.ink else raster
    pixels = raster.pixels[..., 0] if raster.pixels.shape[2:] == (1,) else raster.pixels
    if name == "PNG" and pixels.dtype == np.uint16 and raster.channels == 2:
        import imagecodecs

        return bytes(imagecodecs.png_encode(pixels))
    special = raster.ink or raster.palette is not None or raster.profile or raster.channels == 2 or pixels.dtype == bool
    if (name in ("JPEG", "PNG") and not special) or (name in ("PNG", "PPM") and pixels.dtype == np.uint16):
        if pixels.ndim == 3:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if raster.channels == 3 else cv2.COLOR_RGBA2BGRA)
        suffix, options = {
            "JPEG": (".jpg", [cv2.IMWRITE_JPEG_QUALITY, QUALITY]),
            "PNG": (".png", []),
            "PPM": (".pnm", []),
        }[name]
        return cv2.imencode(suffix, pixels, options)[1].data
    image = Image.frombytes("CMYK", raster.size, pixels.tobytes()) if raster.ink else Image.fromarray(pixels)
    if raster.palette is not None:
        mode = "RGBA" if (raster.palette[:, 3] < 255).any() else "RGB"
        image.putpalette(raster.palette[:, : len(mode)].tobytes(), mode)
    buffer = io.BytesIO()
    if name == "HEIF":  # by its own interface, since registering it with Pillow would change the whole process
        from pillow_heif import from_pillow

        from_pillow(image).save(buffer, quality=QUALITY, icc_profile=raster.profile)
        return buffer.getbuffer()
    image.save(
        buffer,
        name,
        quality=QUALITY,
        lossless=exact,
        exact=exact,
        compress_level=1,
        optimize=False,
        icc_profile=raster.profile,
    )
    return buffer.getbuffer()


def fits_png(channels: int, dtype: np.dtype[Any]) -> bool:
    return dtype in (np.bool_, np.uint8, np.uint16) and channels <= 4


def _tiff(raster: Raster) -> memoryview:
    import tifffile

    raster = raster.direct() if raster.palette is not None and (raster.palette[:, 3] < 255).any() else raster
    colours = raster.channels - raster.alpha
    options: dict[str, Any] = {"photometric": "separated" if raster.ink else "rgb" if colours == 3 else "minisblack"}
    if raster.palette is not None:
        colormap = np.zeros((3, 256**raster.pixels.itemsize), np.uint16)
        colormap[:, : len(raster.palette)] = raster.palette[:, :3].T.astype(np.uint16) * 257
        options = {"photometric": "palette", "colormap": colormap}
    if raster.channels > 1:
        options |= {"planarconfig": "contig", "extrasamples": ["unassalpha"] if raster.alpha else None}
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, raster.pixels, metadata=None, software=False, iccprofile=raster.profile, **options)
    return buffer.getbuffer()
