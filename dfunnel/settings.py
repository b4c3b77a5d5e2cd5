"""What a user may choose, with each default and limit written once. --help reads this, so it imports little."""

from dataclasses import dataclass

from dfunnel.errors import require, require_choice, require_range

FAMILIES = ("translation", "rigid", "similarity", "affine")
FEATURES = ("auto", "sift", "intensity", "dino")
FTSM_FEATURES = ("auto", "sift", "dino")
FILLS = ("black", "white", "grey", "edge", "reflect", "nan")
IMAGE_FORMATS, ARRAY_FORMATS = ("png", "tiff"), ("zarr", "stack")
FORMATS = (*IMAGE_FORMATS, *ARRAY_FORMATS)
INTERPOLATIONS = ("nearest", "linear", "cubic")
SET_FORMATS = ("files", "tar", "zarr")
KEEPS = ("ok", "all")
MATCHERS = ("learned", "edges")
EXPORTS = ("pts", "tps", "coco", "yolo", "deeplabcut")
POINT_FORMATS = ("csv", *EXPORTS)

SEED = 0
ALL, DEFAULT_SAMPLE = "all", 4096  # images that a funnel is learned from: more do not improve it
DEMO_COUNT, DEMO_COUNTS = 200, (10, 10_000_000)  # faces: a few seconds' work; enough to train on, and the most
MAX_SEED = 2**31 - 1  # OpenCV takes a 32-bit seed
MAX_CLUSTERS = 128  # a posterior is a byte, so more clusters than this would mostly round to nothing
MAX_VIEWS = 12  # the sample of 256 images must leave enough for each
MAX_SIZE = 16_000  # pixels a side of an aligned image, which keeps it near the limit on inputs


@dataclass(frozen=True)
class CongealSettings:
    family: str = "similarity"
    clusters: int = 32
    window: str = "auto"  # or "none", or "x,y,width,height" in the pixels of an image of the median size
    features: str = "auto"
    rotation: float | None = None  # degrees; None for roughly upright
    mirror: bool = False
    views: int = 1
    seed: int = SEED
    dense: bool = False

    def __post_init__(self) -> None:
        require_choice("transform", self.family, FAMILIES)
        require_choice("features", self.features, FEATURES)
        for name in ("mirror", "dense"):
            require(getattr(self, name) in (False, True), f"{name} must be True or False, not {getattr(self, name)!r}")
        require_range("clusters", self.clusters, 2, MAX_CLUSTERS)
        require_range("rotation", self.rotation or 0, 0.0, 180.0)
        require_range("views", self.views, 1, MAX_VIEWS)
        require_range("seed", self.seed, 0, MAX_SEED)
        require(
            self.window in ("auto", "none") or (len(self.box) == 4 and min(self.box[2:]) > 0),
            f"window must be auto, none or a box such as 80,70,90,110 (x,y,width,height), not {self.window!r}",
        )
        require(
            self.family != "translation" or not self.rotation,
            "a translation cannot turn images: choose the rigid transform, or leave the rotation out",
        )

    @property
    def box(self) -> tuple[float, ...]:
        """The window's numbers; () if it is not a box."""
        try:
            return tuple(float(number) for number in self.window.split(","))
        except ValueError:
            return ()

    def as_options(self) -> dict[str, object]:
        """By the command's names, in which the family is `transform`. `dense` is there only if it is on."""
        chosen = {name: value for name, value in vars(self).items() if name != "dense" or value}
        return {"transform" if name == "family" else name: value for name, value in chosen.items()}


@dataclass(frozen=True)
class Framing:
    """The aligned images' size, the part of the frame that they show, what lies outside the original, and how its
    pixels are blended."""

    size: tuple[int, int] | None = None
    crop: bool = False
    fill: str = "black"
    interpolation: str = "linear"

    def __post_init__(self) -> None:
        require_choice("fill", self.fill, FILLS)
        require_choice("interpolation", self.interpolation, INTERPOLATIONS)
        if self.size is not None:
            is_pair = isinstance(self.size, tuple) and len(self.size) == 2
            require(is_pair, f"size must be (width, height), not {self.size!r}")
            for side in self.size:
                require_range("each side of the size", side, 1, MAX_SIZE)

    def as_options(self) -> dict[str, object]:
        """`interpolation` is there only if it is not the default."""
        return {name: value for name, value in vars(self).items() if value != Framing.interpolation}


@dataclass(frozen=True)
class ImageOptions:
    """Whether and how aligned images are written."""

    write: bool = True
    format: str | None = None  # None: each input's own
    interpolation: str = "auto"  # of companions: the nearest pixel for labels, and their twins' for others

    def __post_init__(self) -> None:
        require(self.write or not self.format, "--no-images writes no images, so it cannot go with --format")
        require_choice("format", self.format or FORMATS[0], FORMATS)
        require_choice("interpolation", self.interpolation, ("auto", *INTERPOLATIONS))


@dataclass(frozen=True)
class ExportOptions:
    keep: str = "ok"
    format: str = "files"
    image_format: str | None = None  # of files and of a shard's members. None: the run's, or else each input's own

    def __post_init__(self) -> None:
        require_choice("keep", self.keep, KEEPS)
        require_choice("format", self.format, SET_FORMATS)
        require_choice("image format", self.image_format or IMAGE_FORMATS[0], IMAGE_FORMATS)
        require(self.format != "zarr" or not self.image_format, "zarr holds arrays, so it takes no image format")


@dataclass(frozen=True)
class FtsmSettings:
    matcher: str = "learned"
    ks: float = 1.0
    kt: float = 1.0
    seed: int = SEED

    def __post_init__(self) -> None:
        require_choice("matcher", self.matcher, MATCHERS)
        require_range("ks", self.ks, 0.0, 1e6)
        require_range("kt", self.kt, 0.0, 1e6)
        require(self.ks + self.kt > 0, "ks and kt cannot both be 0")
        require_range("seed", self.seed, 0, MAX_SEED)


@dataclass(frozen=True)
class TrainOptions:
    """What a landmark model may read."""

    features: str = "auto"
    weights: str | None = None  # the network's: a path, or a name on the hub

    def __post_init__(self) -> None:
        require_choice("features", self.features, FTSM_FEATURES)


@dataclass(frozen=True)
class FitOptions:
    """What a fit writes besides its tables and report."""

    export: tuple[str, ...] = ()
    model_images: bool = False
    normalised_images: bool = False

    def __post_init__(self) -> None:
        for name in self.export:
            require_choice("export", name, EXPORTS)
