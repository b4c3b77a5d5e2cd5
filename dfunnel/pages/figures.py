"""Small RGB pictures for the pages."""

import base64
import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from dfunnel.geometry.matrices import corners, move, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

TILE = 160  # pixels along a tile's longer side
MARK, MISS = (60, 230, 120), (255, 60, 60)
_FINE = 4  # bits of sub-pixel precision in OpenCV's drawing


def rgb(pixels: Array) -> Array:
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def round_points(image: WorkingImage, points: Array, margin: float, side: int = TILE) -> tuple[Array, Array]:
    """A square tile of the original that holds the points, and the transform to it. Beyond the original it is dark."""
    low, high = points.min(axis=0), points.max(axis=0)
    scale = side / max(float((high - low).max()) * (1 + 2 * margin), 1)
    x, y = (side - 1) / 2 - scale * (low + high) / 2
    to_tile = similarity(x, y, 0, scale)
    tile, inside = rgb(image.resample(np.linalg.inv(to_tile), (side, side))), np.zeros((side, side, 1), bool)
    (left, top), (right, bottom) = (
        np.rint(move(to_tile, corners((0, 0, *image.size))[::2]) + 0.5).clip(0, side).astype(int)
    )
    inside[top:bottom, left:right] = True
    return np.where(inside, tile, np.uint8(32)), to_tile


def framed(image: WorkingImage, outline: Array) -> Array:
    """The original, with the aligned frame drawn on it as in the paper's figures."""
    tile, to_tile = round_points(image, np.r_[corners(image.box), outline], 0.02)
    cv2.polylines(tile, [_fine(move(to_tile, outline))], True, MARK, 1, cv2.LINE_AA, _FINE)
    return tile


def marked(tile: Array, points: Array) -> Array:
    tile = rgb(tile).copy()
    for point in _fine(points).tolist():
        cv2.circle(tile, point, 20, MARK, -1, cv2.LINE_AA, _FINE)
    return tile


def joined(tile: Array, starts: Array, ends: Array) -> Array:
    lines = list(_fine(np.stack([starts, ends], axis=1)))
    return cv2.polylines(rgb(tile).copy(), lines, False, MISS, 1, cv2.LINE_AA, _FINE)


def _fine(points: Array) -> Array:
    return np.asarray(np.rint(points.clip(-1e5, 1e5) * 2**_FINE).astype(np.int32))


def stretched(values: Array) -> Array:
    return np.asarray(np.rint((values - values.min()) * (255 / max(float(np.ptp(values)), 1e-9))).astype(np.uint8))


def heat(values: Array) -> Array:
    return cv2.applyColorMap(stretched(values), cv2.COLORMAP_VIRIDIS)[..., ::-1]


def uri(pixels: Array) -> str:
    data = cv2.imencode(".jpg", rgb(pixels)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(data.data).decode()}"


def animation(frames: Sequence[Array]) -> str:
    """Grey frames, which pause on the first and the last."""
    buffer, images = io.BytesIO(), [Image.fromarray(frame) for frame in frames]
    pauses = [900, *[350] * (len(frames) - 2), 1800]
    images[0].save(buffer, "GIF", save_all=True, append_images=images[1:], duration=pauses, loop=0, optimize=False)
    return f"data:image/gif;base64,{base64.b64encode(buffer.getvalue()).decode()}"
