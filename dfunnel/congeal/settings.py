"""What a user may choose about congealing."""

from dataclasses import dataclass

from dfunnel.congeal.family import Family
from dfunnel.errors import require, require_choice, require_range

TRANSFORMS = ("translation", "rigid", "similarity", "affine")
FEATURES = ("sift", "intensity")
USUAL_LIMIT = 60.0  # degrees that a roughly upright image may end up turned by
ROUGHLY_UPRIGHT = 30.0  # degrees: a collection that may be turned further is searched at every angle from the start
MAX_CLUSTERS = 128  # a posterior is a byte, so more clusters than this would mostly round to nothing
MAX_VIEWS = 12
MIN_IMAGES = 3  # with two, each is only ever matched to the other and they swap places


@dataclass(frozen=True)
class Settings:
    transform: str = "similarity"
    clusters: int = 32
    window: str = "auto"  # or "none", or "x,y,width,height" in the pixels of an image of the median size
    features: str = "sift"
    rotation: float | None = None  # degrees; None for roughly upright
    mirror: bool = False
    views: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("transform", self.transform, TRANSFORMS)
        require_choice("features", self.features, FEATURES)
        require_range("clusters", self.clusters, 2, MAX_CLUSTERS)
        require_range("rotation", self.rotation or 0, 0.0, 180.0)
        require_range("views", self.views, 1, MAX_VIEWS)
        require_range("seed", self.seed, 0, 2**31 - 1)
        require(
            self.window in ("auto", "none") or (len(self.box) == 4 and min(self.box[2:]) > 0),
            f"window must be auto, none or a box such as 80,70,90,110 (x,y,width,height), not {self.window!r}",
        )
        require(
            self.transform != "translation" or not self.rotation,
            "a translation cannot turn images: choose the rigid transform, or leave the rotation out",
        )

    @property
    def family(self) -> Family:
        limit = USUAL_LIMIT if self.rotation is None else self.rotation
        return Family(self.transform, limit, (self.rotation or 0) > ROUGHLY_UPRIGHT, self.mirror)

    @property
    def box(self) -> tuple[float, ...]:
        try:
            return tuple(float(number) for number in self.window.split(","))
        except ValueError:
            return ()

    @property
    def needs_gate(self) -> bool:
        """Whether images start too far apart for their mean field to show any of them the way."""
        return self.family.wide or self.mirror or self.views > 1
