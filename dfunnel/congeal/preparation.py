"""What is done to each working image before the search sees it. Aligned images are made from the originals."""

from collections.abc import Sequence
from dataclasses import dataclass

from dfunnel.congeal.background import Overlay, Scene
from dfunnel.congeal.noise import denoised
from dfunnel.congeal.region import Region
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array


@dataclass(frozen=True)
class Preparation:
    denoise: bool = False
    background: Overlay | Scene | None = None
    region: Region | None = None

    def apply(self, images: Sequence[WorkingImage]) -> list[WorkingImage]:
        return list(map(self._prepared, images))

    def boxes(self, boxes: Array) -> Array:
        """The parts of these boxes that the frame is laid on; for a scene, if each object lay in the middle."""
        if isinstance(self.background, Scene):
            return self.background.boxes(boxes, boxes[..., :2] + (boxes[..., 2:] - 1) / 2)
        return self.region.boxes(boxes) if self.region else boxes

    def _prepared(self, image: WorkingImage) -> WorkingImage:
        if self.denoise:
            image = denoised(image)
        if self.background:
            image = self.background.remove(image)
        return image.with_box(self.region.boxes(image.box)) if self.region else image
