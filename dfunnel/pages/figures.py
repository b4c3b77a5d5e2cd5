"""Small RGB pictures for the pages."""

import base64
import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from dfunnel.congeal.level import placings
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import Array, Size, corners, move, resizing, similarity
from dfunnel.geometry.working_image import WorkingImage

TILE = 160  # pixels along a tile's longer side
FOLLOWED = 64  # images in the mean that follows the iterations
MARK = (60, 230, 120)
_FINE = 4  # bits of sub-pixel precision in OpenCV's drawing


def rgb(pixels: Array) -> Array:
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def fitting(size: Size, side: int, enlarge: bool = False) -> tuple[Array, Size]:
    """The transform to a copy whose longer side is at most `side`, and that copy's size."""
    scale = side / max(size) if enlarge else min(1, side / max(size))
    width, height = (max(1, round(length * scale)) for length in size)
    return resizing(width / size[0], height / size[1]), (width, height)


def mean_in_frame(pictures: Sequence[WorkingImage], poses: Array, frame: Frame) -> Array:
    pictures, (to_tile, size) = pictures[:FOLLOWED], fitting(frame.size, TILE, enlarge=True)
    maps = placings(pictures, frame) @ poses[:FOLLOWED] @ np.linalg.inv(to_tile @ frame.to_pixels)
    views = [picture.resample(matrix, size) for picture, matrix in zip(pictures, maps, strict=True)]
    return np.asarray(np.sum(views, axis=0, dtype=np.int32) // len(views), np.uint8)


def aligned(picture: WorkingImage, to_original: Array, size: Size) -> Array:
    to_tile, size = fitting(size, TILE, enlarge=True)
    return rgb(picture.resample(to_original @ np.linalg.inv(to_tile), size))


def round_points(picture: WorkingImage, points: Array, margin: float, side: int = TILE) -> tuple[Array, Array]:
    """A square view of the original that holds the points, and the transform to it. Beyond the original it is dark."""
    low, high = points.min(axis=0), points.max(axis=0)
    scale = side / max(float((high - low).max()) * (1 + 2 * margin), 1)
    x, y = (side - 1) / 2 - scale * (low + high) / 2
    to_view = similarity(x, y, 0, scale)
    view, inside = rgb(picture.resample(np.linalg.inv(to_view), (side, side))), np.zeros((side, side, 1), bool)
    (left, top), (right, bottom) = (
        np.rint(move(to_view, corners((0, 0, *picture.size))[::2]) + 0.5).clip(0, side).astype(int)
    )
    inside[top:bottom, left:right] = True
    return np.where(inside, view, np.uint8(32)), to_view


def framed(picture: WorkingImage, outline: Array) -> Array:
    """The original, with the aligned frame drawn on it as in the paper's figures."""
    view, to_view = round_points(picture, np.r_[corners(picture.box), outline], 0.02)
    cv2.polylines(view, [_fine(move(to_view, outline))], True, MARK, 1, cv2.LINE_AA, _FINE)
    return view


def marked(view: Array, points: Array) -> Array:
    view = rgb(view).copy()
    for point in _fine(points).tolist():
        cv2.circle(view, point, 20, MARK, -1, cv2.LINE_AA, _FINE)
    return view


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
