"""A landmark model: all that a fit needs."""

from dataclasses import dataclass
from functools import cached_property

from dfunnel.ftsm.confidence import ConfidenceModel
from dfunnel.ftsm.edges import EdgeMatcher
from dfunnel.ftsm.initialiser import Initialiser
from dfunnel.ftsm.learned import LearnedMatcher
from dfunnel.ftsm.pose import PoseModel
from dfunnel.ftsm.texture import TextureModel
from dfunnel.geometry.working_image import PixelFormat
from dfunnel.settings import FtsmSettings

# The object may be a small part of an image, and detectors' boxes are tight.
PIXEL_FORMAT = PixelFormat(budget=640 * 640, context=0.6)


@dataclass(frozen=True)
class LandmarkModel:
    settings: FtsmSettings
    names: tuple[str, ...]  # of the landmarks
    examples: int  # that it was learned from
    pose: PoseModel
    texture: TextureModel
    initialiser: Initialiser
    learned: LearnedMatcher
    confidence: ConfidenceModel
    typical_feat: float  # the medians of S_feat and S_text over the examples, which put both on a scale of 1
    typical_text: float

    @cached_property
    def matcher(self) -> LearnedMatcher | EdgeMatcher:
        return self.learned if self.settings.matcher == "learned" else EdgeMatcher(self.pose, self.texture)
