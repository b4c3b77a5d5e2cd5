"""Small RGB pictures for the pages."""

import base64
import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from dfunnel.rows import Array

TILE = 160  # pixels along a tile's longer side
# Colour keeps its full resolution, or small marks would lose theirs.
_JPEG = cv2.IMWRITE_JPEG_QUALITY, 85, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444


def rgb(pixels: Array) -> Array:
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def stretched(values: Array) -> Array:
    return np.asarray(np.rint((values - values.min()) * (255 / max(float(np.ptp(values)), 1e-9))).astype(np.uint8))


def heat(values: Array) -> Array:
    return cv2.applyColorMap(stretched(values), cv2.COLORMAP_VIRIDIS)[..., ::-1]


def uri(pixels: Array) -> str:
    data = cv2.imencode(".jpg", rgb(pixels)[..., ::-1], _JPEG)[1]
    return f"data:image/jpeg;base64,{base64.b64encode(data.data).decode()}"


def animation(frames: Sequence[Array]) -> str:
    """Grey frames, which pause on the first and the last."""
    buffer, images = io.BytesIO(), [Image.fromarray(frame) for frame in frames]
    pauses = [900, *[350] * (len(frames) - 2), 1800]
    images[0].save(buffer, "GIF", save_all=True, append_images=images[1:], duration=pauses, loop=0, optimize=False)
    return f"data:image/gif;base64,{base64.b64encode(buffer.getvalue()).decode()}"
