"""Smaller copies of pixels, each with the transform from the old pixels to the new."""

import cv2
import numpy as np

from dfunnel.geometry.matrices import Size, resizing
from dfunnel.rows import Array


def resize(pixels: Array, size: Size) -> tuple[Array, Array]:
    """Each new pixel is the mean of those that it covers."""
    parts = [cv2.resize(channels, size, interpolation=cv2.INTER_AREA) for channels in in_fours(pixels)]
    matrix = resizing(size[0] / pixels.shape[1], size[1] / pixels.shape[0])
    return parts[0] if len(parts) == 1 else np.dstack(parts), matrix


def downsample(pixels: Array, factor: int, pad: bool = False) -> tuple[Array, Array]:
    """By a whole factor, which is many times as fast as any other. Rows and columns that are left over are dropped or,
    if `pad`, made up by repeating the edge."""
    if pad and any(short := (-pixels.shape[0] % factor, -pixels.shape[1] % factor)):
        pixels = cv2.copyMakeBorder(pixels, 0, short[0], 0, short[1], cv2.BORDER_REPLICATE)
    height, width = pixels.shape[0] // factor, pixels.shape[1] // factor
    return resize(pixels[: height * factor, : width * factor], (width, height))


def in_fours(pixels: Array) -> list[Array]:
    """OpenCV takes at most four channels at once."""
    if pixels.ndim == 2 or pixels.shape[2] <= 4:
        return [pixels]
    return [pixels[..., first : first + 4] for first in range(0, pixels.shape[2], 4)]
