"""A landmark model: all that a fit needs."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dfunnel.congeal.background import Scene
from dfunnel.ftsm.confidence import ConfidenceModel
from dfunnel.ftsm.edges import EdgeMatcher
from dfunnel.ftsm.errors import ErrorModel
from dfunnel.ftsm.initialiser import Initialiser
from dfunnel.ftsm.learned import LearnedMatcher
from dfunnel.ftsm.locator import Locator
from dfunnel.ftsm.pose import PoseModel
from dfunnel.ftsm.texture import TextureModel
from dfunnel.geometry.working_image import PixelFormat
from dfunnel.rows import Array
from dfunnel.settings import FtsmSettings

# The object may be a small part of an image, and detectors' boxes are tight.
PIXEL_FORMAT = PixelFormat(budget=640 * 640, context=0.6)
CLOSE_FORMAT = PixelFormat(budget=448 * 448)  # of the part round an object: the finest stage's patch, and its context


@dataclass(frozen=True)
class LandmarkModel:
    settings: FtsmSettings
    names: tuple[str, ...]  # of the landmarks
    examples: int  # that it was learned from
    pose: PoseModel
    texture: TextureModel
    initialiser: Initialiser | Locator
    learned: LearnedMatcher
    confidence: ConfidenceModel | None  # a locator gives the quality itself
    typical_feat: float  # the medians of S_feat and S_text over the examples, which put both on a scale of 1
    typical_text: float
    errors: ErrorModel | None = None  # if it could be cross-validated
    checksums: Array = field(default_factory=lambda: np.empty(0, np.int64))  # of its examples' images

    def with_settings(self, settings: FtsmSettings) -> LandmarkModel:
        """Its errors were measured with its own matcher, and say nothing of another's."""
        errors = self.errors if settings.matcher == self.settings.matcher else None
        return self if settings == self.settings else replace(self, settings=settings, errors=errors)

    @property
    def features(self) -> str:
        return "dino" if isinstance(self.initialiser, Locator) else "sift"

    @property
    def scene(self) -> Scene | None:
        """Of a fixed camera, which it finds its object against."""
        return (self.initialiser.viewer if isinstance(self.initialiser, Locator) else self.initialiser).scene

    @cached_property
    def matcher(self) -> LearnedMatcher | EdgeMatcher:
        return self.learned if self.settings.matcher == "learned" else EdgeMatcher(self.pose, self.texture)
