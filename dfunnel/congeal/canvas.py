"""The aligned images' pixels: how many, and which part of the frame they show."""

from dataclasses import dataclass

import numpy as np

from dfunnel.congeal.funnel import Funnel
from dfunnel.errors import require, require_choice, require_range
from dfunnel.geometry.matrices import Array, Size, similarity

FILLS = ("black", "white", "grey", "edge", "reflect")


@dataclass(frozen=True)
class Framing:
    """What a user may choose about the aligned images."""

    size: Size | None = None
    crop: bool = False
    fill: str = "black"

    def __post_init__(self) -> None:
        require_choice("fill", self.fill, FILLS)
        if self.size is not None:
            require(
                isinstance(self.size, tuple) and len(self.size) == 2, f"size must be (width, height), not {self.size!r}"
            )
            for side in self.size:
                require_range("each side of the size", side, 1, 16_000)


@dataclass(frozen=True)
class Canvas:
    size: Size
    from_frame: Array  # (3, 3)

    @classmethod
    def of(cls, funnel: Funnel, framing: Framing) -> "Canvas":
        """The whole frame, or cropped to the windows' bounds, fitted into the size. A rigid funnel never rescales."""
        frame, size = funnel.frame, framing.size
        low, high = -frame.half, frame.half
        if framing.crop:
            bounds = np.array([view.stages[-1].level.window.bounds(frame) for view in funnel.views])
            low, high = bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0)
        scale = float((size / (high - low)).min()) if size and frame.rescales else frame.unit
        width, height = size or np.rint((high - low) * scale).astype(int).tolist()
        x, y = (np.array([width, height]) - 1 - scale * (low + high)) / 2
        return cls((int(width), int(height)), similarity(x, y, 0, scale))
