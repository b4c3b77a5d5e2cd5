"""The aligned images' pixels: how many, and which part of the frame they show."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dfunnel.geometry.matrices import Size, move, scale_of, similarity
from dfunnel.rows import Array


@dataclass(frozen=True)
class Canvas:
    size: Size
    from_frame: Array  # (3, 3)


@dataclass(frozen=True)
class Extent:
    """The parts of a frame that a canvas may show, each as points whose bounding box it is."""

    whole: Array
    window: Array  # round the object
    unit: float  # pixels to one of the frame's units, unless a size is chosen
    rescales: bool  # False: pixels keep their size, whatever is chosen

    def canvas(self, size: Size | None, crop: bool) -> Canvas:
        points = np.reshape(self.window if crop else self.whole, (-1, 2))
        low, high = points.min(axis=0), points.max(axis=0)
        scale = float((size / (high - low)).min()) if size and self.rescales else self.unit
        width, height = size or np.rint((high - low) * scale).astype(int).tolist()
        x, y = (np.array([width, height]) - 1 - scale * (low + high)) / 2
        return Canvas((int(width), int(height)), similarity(x, y, 0, scale))

    def as_lists(self) -> dict[str, Any]:
        """Its fields, for JSON."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    def on(self, canvas: Canvas) -> Extent:
        """With that canvas's pixels as the frame."""
        whole, window = (move(canvas.from_frame, points) for points in (self.whole, self.window))
        return Extent(whole, window, self.unit / float(scale_of(canvas.from_frame)), self.rescales)
