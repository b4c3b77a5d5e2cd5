"""All that a saved landmark model holds."""

from dataclasses import dataclass
from functools import cached_property

from dfunnel.ftsm.confidence import ConfidenceModel
from dfunnel.ftsm.edges import EdgeMatcher
from dfunnel.ftsm.initialiser import Initialiser
from dfunnel.ftsm.learned import LearnedMatcher
from dfunnel.ftsm.pose import PoseModel
from dfunnel.ftsm.settings import Settings
from dfunnel.ftsm.texture import TextureModel


@dataclass(frozen=True)
class Typical:
    """Medians over the examples at their true shapes. They put S_feat and S_text on scales where 1 is usual."""

    feat: float
    text: float


@dataclass(frozen=True)
class Model:
    settings: Settings
    names: tuple[str, ...]  # of the landmarks
    examples: int  # that it was learned from
    pose: PoseModel
    texture: TextureModel
    finder: Initialiser
    learned: LearnedMatcher
    judge: ConfidenceModel
    typical: Typical

    @cached_property
    def matcher(self) -> LearnedMatcher | EdgeMatcher:
        return self.learned if self.settings.matcher == "learned" else EdgeMatcher(self.pose, self.texture)
