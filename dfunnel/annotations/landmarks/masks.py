"""An object's pixels, held as COCO's run lengths."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from dfunnel.geometry.matrices import Size
from dfunnel.geometry.warp import Warp
from dfunnel.images.raster import MAX_PIXELS, MAX_SIDE
from dfunnel.rows import Array


@dataclass(frozen=True)
class Mask:
    rle: dict[str, Any]  # "size" is the height and width; "counts" is text

    @classmethod
    def of(cls, pixels: Array) -> Mask:
        rle = _codec().encode(np.asfortranarray(pixels, np.uint8))
        return cls({"size": [*pixels.shape], "counts": rle["counts"].decode()})

    @classmethod
    def of_coco(cls, rle: dict[str, Any]) -> Mask:
        height, width = map(int, rle["size"])
        _require_size((width, height))
        if isinstance(rle["counts"], str):
            return cls.of(_codec().decode({"size": [height, width], "counts": rle["counts"]}))
        return cls.of(from_runs(rle["counts"], (height, width)).T)

    @classmethod
    def of_patch(cls, patch: Array, left: float, top: float, size: Size | None) -> Mask:
        _require_size(size or (0, 0))
        shift = np.array([[1, 0, round(left)], [0, 1, round(top)]], float)
        return cls.of(cv2.warpAffine((patch > 0).astype(np.uint8), shift, size or (0, 0), flags=cv2.INTER_NEAREST))

    @property
    def area(self) -> int:
        return int(_codec().area(self.rle))

    @property
    def bounds(self) -> Array | None:
        return np.array(_codec().toBbox(self.rle)) if self.area else None

    def moved(self, warp: Warp, size: Size) -> Mask:
        pixels = np.ascontiguousarray(_codec().decode(self.rle))
        return Mask.of(warp.resample(pixels, size, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT, [0]))


def from_runs(runs: Any, size: Size) -> Array:
    """Row by row, starting with a run of 0."""
    _require_size(size)
    lengths = np.array(runs, int)
    if lengths.sum() != size[0] * size[1] or lengths.min() < 0 or lengths.max() > MAX_PIXELS:
        raise ValueError("a mask's runs do not add up to its size")
    return np.asarray((np.arange(len(lengths)) % 2).astype(np.uint8).repeat(lengths).reshape(size[::-1]))


def _require_size(size: Size) -> None:
    if not (0 < min(size) <= max(size) <= MAX_SIDE and size[0] * size[1] <= MAX_PIXELS):
        raise ValueError(f"a mask cannot be {size[0]} × {size[1]} pixels")


def _codec() -> Any:
    from pycocotools import mask

    return mask
