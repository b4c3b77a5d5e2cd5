"""The aligned images' pixels: how many, and which part of the frame they show."""

from dataclasses import dataclass

import numpy as np

from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import Size, similarity
from dfunnel.rows import Array


@dataclass(frozen=True)
class Canvas:
    size: Size
    from_frame: Array  # (3, 3)

    @classmethod
    def of(cls, frame: Frame, bounds: Array, size: Size | None) -> "Canvas":
        """It shows all of some parts of the frame, (parts, low and high, 2). A rigid funnel never rescales."""
        low, high = bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)
        scale = float((size / (high - low)).min()) if size and frame.rescales else frame.unit
        width, height = size or np.rint((high - low) * scale).astype(int).tolist()
        x, y = (np.array([width, height]) - 1 - scale * (low + high)) / 2
        return cls((int(width), int(height)), similarity(x, y, 0, scale))
