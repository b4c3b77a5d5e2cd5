"""All that a saved funnel holds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.congeal.canvas import Canvas, Framing
from dfunnel.congeal.funnel import Funnel, Poses
from dfunnel.congeal.settings import Settings
from dfunnel.geometry.matrices import Array


@dataclass(frozen=True)
class Model:
    settings: Settings
    framing: Framing
    images: int  # that it was learned from
    funnel: Funnel

    @cached_property
    def canvas(self) -> Canvas:
        return Canvas.of(self.funnel, self.framing)

    def matrices(self, boxes: Array, result: Poses) -> Array:
        """(n, 2, 3), from each original's pixels to the aligned image's."""
        matrices: Array = self.canvas.from_frame @ np.linalg.inv(self.funnel.frame.placing(boxes) @ result.poses)
        return matrices[:, :2]
