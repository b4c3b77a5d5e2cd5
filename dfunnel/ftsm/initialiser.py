"""Find the object, for a fit to start from: a funnel whose fields come from the landmarked examples.

The paper assumes that faces come centred and of one size. The funnel's frame holds the prototype so.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfunnel.congeal.background import Scene
from dfunnel.congeal.coarse_search import SHIFTS, CoarseSearch
from dfunnel.congeal.family import USUAL_LIMIT
from dfunnel.congeal.funnel import FunnelLevel
from dfunnel.congeal.level import Level
from dfunnel.congeal.levels import FULL
from dfunnel.congeal.window import Window
from dfunnel.ftsm.shapes import FEW, placement
from dfunnel.geometry.frame import SPAN, Frame
from dfunnel.geometry.matrices import as_complex, as_pairs, move, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, pick
from dfunnel.settings import CongealSettings

FRAME = Frame((int(SPAN), int(SPAN)), rescales=True)
SPACINGS = (10.0, 6.0)  # units between cells, level by level: the matcher needs only a rough start
JITTERS = ((1.2, 0.8, 0.4, 0.0), (0.0,))  # of the examples in each field: a blurred field reaches further
JITTER = np.array([9, 9, 0.15, 0.1])  # shift in units, radians, log scale: about how loosely photographs are framed
MIN_SIGMA = 26.0  # units, added to the spread of the landmarks to make the window
ZOOMS = (1.0, 0.79, 0.62)  # that the funnel starts from: new images are more often framed loosely than tightly
ZOOM = 1.8  # between the sizes that a scan tries: the coarse search covers the gap
SMALLEST = 60, 1 / 5  # the least frame that a scan tries: in pixels, and of the image
TURNED = 0.02  # of the examples: if so many are turned further than a search usually goes, any angle is tried
STARTS = 16  # the most that a search offers, which bounds the time for an image with no object
MIN_COPIES = 200  # of the examples in a field, each jittered anew, so that few examples still make a smooth one


@dataclass(frozen=True)
class Initialiser:
    prototype: Array
    usual: Array  # the examples' median x, y and size, as fractions of their images' or boxes'
    levels: tuple[FunnelLevel, ...]
    coarse_search: CoarseSearch
    scene: Scene | None  # of a fixed camera: `usual` is then of the box round what differs from it

    @classmethod
    def learn(
        cls,
        prototype: Array,
        images: Sequence[WorkingImage],
        shapes: Array,
        usual: Array,
        scene: Scene | None,
        seed: int,
    ) -> Initialiser:
        is_turned = np.abs(np.angle(placement(prototype, shapes)[0])) > np.radians(USUAL_LIMIT)
        upright = is_turned.mean() < TURNED and not scene
        settings, rng = (
            CongealSettings(features="sift", rotation=None if upright else 180, seed=seed),
            np.random.default_rng(seed),
        )
        window = Window(np.zeros(2), np.cov(as_pairs(prototype * units(prototype)).T) + np.eye(2) * MIN_SIGMA**2)
        copies = np.resize(np.arange(len(shapes)), max(len(shapes), MIN_COPIES))
        framed, transforms = _framed(prototype, pick(images, copies), shapes[copies])
        levels = []
        for spacing, jitters in zip(SPACINGS, JITTERS, strict=True):
            level = Level.learn(framed, transforms, FRAME, window, spacing, settings, FULL.examples)
            x, y, angle, scale = (JITTER * rng.normal(size=(len(transforms), 4))).T
            fields = [
                level.field(framed, transforms @ similarity(x * j, y * j, angle * j, np.exp(scale * j)))
                for j in jitters
            ]
            levels.append(FunnelLevel(level, np.array(fields), np.eye(3)))
        return cls(prototype, usual, tuple(levels), CoarseSearch(level, fields[-1]), scene)

    @property
    def turns(self) -> bool:
        """Whether the object may lie at any angle."""
        return self.coarse_search.level.family.wide

    def funnel(self, images: Sequence[WorkingImage]) -> Array:
        """A start for each image, if it is framed much as the examples were."""
        framed, zooms = (
            [self._as_usual(image) for image in images],
            similarity(scale=np.tile(ZOOMS, len(images))),
        )
        transforms, scores = self.levels[0].replay([image for image in framed for _ in ZOOMS], zooms)
        transforms = transforms[scores.reshape(-1, len(ZOOMS)).argmax(axis=1) + len(ZOOMS) * np.arange(len(images))]
        for level in self.levels[1:]:
            transforms = level.replay(framed, transforms)[0]
        return self._shapes(framed, transforms)

    def nearby(self, image: WorkingImage) -> Array:
        """Starts at other angles, sizes and shifts: as the examples were framed, more loosely, and filling the image
        or box. The first is just where the examples usually lay."""
        x, y, width, height = image.box
        tight = _framing(self.prototype, image, complex(x + width / 2, y + height / 2), 0.8 * np.sqrt(width * height))
        usual = self._as_usual(image)
        return np.vstack(
            [self._shapes([usual], np.eye(3)), self._best([usual, self._as_usual(image, ZOOMS[-1]), tight], None)[:2]]
        )

    def anywhere(self, image: WorkingImage) -> Array:
        """Starts from a scan of the whole image or box."""
        x, y, width, height = image.box
        stride = np.ptp(SHIFTS) / units(self.prototype)  # object sizes between tiles
        size, tiles = 0.7 * np.sqrt(width * height), list[WorkingImage]()
        while not tiles or size * SPAN / units(self.prototype) > max(
            SMALLEST[0], SMALLEST[1] * np.sqrt(width * height)
        ):
            counts = np.ceil((np.array([width, height]) / size - 0.7) / stride).clip(1, 20).astype(int)
            xs, ys = (
                side / 2 + (np.arange(n) - (n - 1) / 2) * size * stride
                for side, n in zip((width, height), counts, strict=True)
            )
            tiles += [
                _framing(self.prototype, image, complex(x + across, y + down), size) for across in xs for down in ys
            ]
            size /= ZOOM
        return self._best(tiles, None if self.turns else np.eye(3)[None])

    def _best(self, tiles: list[WorkingImage], turns: Array | None) -> Array:
        found = [self.coarse_search.locate(tile, turns) for tile in tiles]
        shapes = np.concatenate(
            [self._shapes([tile], transforms) for tile, (transforms, _) in zip(tiles, found, strict=True)]
        )
        return shapes[np.argsort(-np.concatenate([scores for _, scores in found]), kind="stable")[:STARTS]]

    def _as_usual(self, image: WorkingImage, zoom: float = 1) -> WorkingImage:
        box = self.scene.remove(image).box if self.scene else image.box
        (x, y, width, height), (across, down, size) = box.tolist(), self.usual.tolist()
        return _framing(
            self.prototype,
            image,
            complex(x + across * width, y + down * height),
            zoom * size * (width * height) ** 0.5,
        )

    def _shapes(self, framed: Sequence[WorkingImage], transforms: Array) -> Array:
        return as_complex(
            move(FRAME.to_originals(framed, transforms), as_pairs(self.prototype * units(self.prototype)))
        )


def units(prototype: Array) -> float:
    """The frame's units to an object size. Few landmarks mark only a part of the object, which needs room round it."""
    return 125.0 if len(prototype) >= FEW else 65.0


def usual_framing(prototype: Array, shapes: Array, boxes: Array) -> Array:
    factors, shifts = (part[:, 0] for part in placement(prototype, shapes))
    fractions = np.c_[
        (as_pairs(shifts) - boxes[:, :2]) / boxes[:, 2:], np.abs(factors) / np.sqrt(boxes[:, 2:].prod(axis=1))
    ]
    usual: Array = np.median(fractions, axis=0)
    return usual


def _framing(prototype: Array, image: WorkingImage, centre: complex, size: float) -> WorkingImage:
    """The image, with the box that puts an object of this centre and size where the frame has the prototype."""
    side = size * SPAN / units(prototype)
    return image.with_box(np.array([centre.real - (side - 1) / 2, centre.imag - (side - 1) / 2, side, side]))


def _framed(prototype: Array, images: Sequence[WorkingImage], shapes: Array) -> tuple[list[WorkingImage], Array]:
    factors, shifts = (part[:, 0] for part in placement(prototype, shapes))
    framed = [
        _framing(prototype, *each) for each in zip(images, shifts.tolist(), np.abs(factors).tolist(), strict=True)
    ]
    return framed, similarity(angle=np.angle(factors))


def training_boxes(shapes: Array) -> Array:
    """A box round each example which, with the context that it is read with, holds all of the funnel's frame."""
    low, high = (np.c_[extreme(shapes.real, axis=1), extreme(shapes.imag, axis=1)] for extreme in (np.min, np.max))
    side = 0.75 * SPAN / units(shapes[0]) * (high - low).max(axis=1, keepdims=True)
    return np.hstack([(low + high - side) / 2, side, side])
