"""What a user may choose about FTSM."""

from dataclasses import dataclass

from dfunnel.errors import require, require_choice, require_range

MATCHERS = ("learned", "edges")
MIN_LANDMARKS, MAX_LANDMARKS = 3, 256  # training solves for 32 numbers a landmark at once
MIN_EXAMPLES = 5


@dataclass(frozen=True)
class Settings:
    matcher: str = "learned"
    ks: float = 1.0
    kt: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("matcher", self.matcher, MATCHERS)
        require_range("ks", self.ks, 0.0, 1e6)
        require_range("kt", self.kt, 0.0, 1e6)
        require(self.ks + self.kt > 0, "ks and kt cannot both be 0")
        require_range("seed", self.seed, 0, 2**31 - 1)
