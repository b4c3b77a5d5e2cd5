"""What all images share before they are aligned is not the object: an overlay, or a fixed camera's scene.

Both are found on a stack of sample images as they were framed, and kept as pictures of the frame.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from dfunnel.geometry.matrices import Size, move, resizing, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

MIN_IMAGES = 8  # with fewer, unrelated edges agree by chance
MIN_SIDE = 64  # pixels: in smaller images, a roughly framed object is in place to within a pixel
SAME = 4.0  # grey levels: what compression and a quiet sensor leave in a constant pixel
EDGE = 8.0  # grey levels a pixel: a gradient that is weaker counts for less than half
CONSISTENCY = 0.6, 0.85  # of an edge's direction, from 0 to 1: in most images, and in nearly all
SHARP = 1.5  # times its surroundings, for an edge of the mean image that is not smeared
MIN_AREA = 0.002  # of the frame: a smaller mark cannot hold an image
ENCLOSED = 0.1  # of the largest open area: a smaller one within an overlay's edges is part of it
NEAR = 0.25  # of a box's side: working images keep this much round their boxes
MAX_GAIN = 3.0  # beyond which too little shows through an overlay
VEIL = 0.5  # of the frame: a half-clear overlay on more of a still scene is that scene
STILL = 0.12  # of a scene's contrast: how much the usual pixel may differ from it
ALIKE = 0.35  # likewise, for specimens that are aligned already
COMPACT = 0.6  # of an image's squared difference from the scene, that must lie round one place
FAINT = 0.3  # of an object's greatest difference from the scene: less is a shadow, a tail or a flicker
REACH = 4.5  # times an object's root-mean-square radius, to the side of its box


@dataclass(frozen=True)
class Overlay:
    """Apertures, borders, watermarks and rulers. Under a half-clear one lies gain · pixel + offset."""

    gain: Array  # (height, width); 0 where it is opaque
    offset: Array
    place: Array | None = None  # of the picture, as a box in shares of the original; by default, each image's own box

    @classmethod
    def behind_boxes(cls, images: Sequence[WorkingImage]) -> Overlay | None:
        """Where boxes are cut from much the same place in their originals, an overlay need not move with them."""
        places = np.array([image.box / np.tile(image.size, 2) for image in images])
        place = np.median(places, axis=0)
        if not 0 < np.median(np.abs(places - place).max(axis=1)) < NEAR * place[2:].min():
            return None
        found = cls.find(framed_stack([_at(place, image) for image in images]))
        return replace(found, place=place) if found else None

    @classmethod
    def find(cls, stack: Array) -> Overlay | None:
        if not _is_telling(stack):
            return None
        gradients = _gradients(stack)
        mask = _solid(_grown(_fixed_edges(gradients), 1)) | _grown(_flat_areas(stack, gradients), 2)
        if not MIN_AREA < mask.mean() < 1:
            return None
        # Under the overlay, pixels should have the mean and the spread over the sample that those round it have.
        mean, spread, known = (
            stack.mean(axis=0, dtype=np.float32),
            stack.std(axis=0, dtype=np.float32),
            (~mask).astype(np.float32),
        )
        gain = _filled(spread, known) / np.maximum(spread, 1e-3)
        gain[mask & _grown(mask & (gain > MAX_GAIN), 2)], gain[~mask] = 0, 1
        if np.mean(mask & (gain > 0)) > VEIL and is_still(stack):  # dividing a scene out would leave only its noise
            return None
        return cls(gain, _filled(mean, known) - gain * mean)

    @property
    def opaque(self) -> float:
        """The share of the frame that it hides."""
        return float(np.mean(self.gain == 0))

    def hidden(self, image: WorkingImage) -> WorkingImage:
        """1 where it is opaque in an image, and 0 elsewhere."""
        placed = image if self.place is None else _at(self.place, image)
        return image.with_pixels(_onto(placed, (self.gain == 0).astype(np.float32)))

    def remove(self, image: WorkingImage) -> WorkingImage:
        """Opaque parts are filled from the pixels round them, ever more smoothly with the distance."""
        placed = image if self.place is None else _at(self.place, image)
        gain = _onto(placed, self.gain)
        pixels = _filled(gain * image.pixels + _onto(placed, self.offset), (gain > 0.75).astype(np.float32))
        return image.with_pixels(pixels.clip(0, 255).astype(image.pixels.dtype))


def is_still(stack: Array) -> bool:
    """Whether the images are all much the same picture, apertures and borders aside: a still scene, or aligned."""
    inside = ~_grown(_flat_areas(stack, _gradients(stack)), 2)
    pixels = stack[:, inside if inside.any() else ~inside].astype(np.float32)
    pixels -= pixels.mean(axis=1, keepdims=True)
    usual = np.median(pixels, axis=0)
    return bool(np.median(np.abs(pixels - usual)) < ALIKE * usual.std())


def _is_telling(stack: Array) -> bool:
    """Whether it has enough grey images, of enough pixels."""
    return stack.ndim == 3 and len(stack) >= MIN_IMAGES and min(stack.shape[1:]) >= MIN_SIDE


def _gradients(stack: Array) -> Array:
    """(n, 2, height, width), in grey levels a pixel."""
    return np.array([cv2.spatialGradient(image) for image in stack], np.float32) * np.float32(1 / 8)


def _fixed_edges(gradients: Array) -> Array:
    """Edges that have the same direction in most images, joined to one that is sharp and the same in nearly all. An
    object that is only roughly framed has the first kind, but not the second."""
    lengths = np.sqrt((gradients**2).sum(axis=1, keepdims=True))
    consistency = np.hypot(*(gradients / np.maximum(lengths, EDGE / 2)).mean(axis=0))
    mean = np.hypot(*gradients.mean(axis=0))
    is_sharp = mean > SHARP * cv2.GaussianBlur(mean, (0, 0), 2)
    count, labels = cv2.connectedComponents(
        (consistency > max(CONSISTENCY[0], 3 / math.sqrt(len(gradients)))).view(np.uint8)
    )
    found: Array = (labels > 0) & (np.bincount(labels[is_sharp & (consistency > CONSISTENCY[1])], minlength=count) > 2)[
        labels
    ]
    return found


def _solid(outlines: Array) -> Array:
    """With the small areas that they enclose, such as the strokes of bold letters."""
    labels = np.asarray(cv2.connectedComponents((~outlines).view(np.uint8), connectivity=4)[1], int)
    areas = np.bincount(labels.ravel())
    solid: Array = outlines | (areas < ENCLOSED * areas[1:].max(initial=0))[labels]
    return solid


def _flat_areas(stack: Array, gradients: Array) -> Array:
    """Those that are the same in nearly every image, and end at an edge in most. A blank backdrop does not."""
    constant = (np.abs(stack.astype(np.int16) - _median(stack)) <= SAME).mean(axis=0) > 0.9
    strong = _grown(((gradients**2).sum(axis=1) > EDGE**2).mean(axis=0) > 0.6, 1)
    count, labels = cv2.connectedComponents(cv2.morphologyEx(constant.view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2))))
    rims = np.where(_grown(labels == 0, 1), labels, 0)
    bounded = np.bincount(rims[strong], minlength=count) > 0.5 * np.bincount(rims.ravel(), minlength=count)
    found: Array = (labels > 0) & bounded[np.asarray(labels, int)]
    return found


def _filled(pixels: Array, known: Array) -> Array:
    """By a pyramid of weighted means (push-pull)."""
    if known.all() or min(known.shape) < 2:
        return pixels
    weights = cv2.pyrDown(known)
    coarse = _filled(cv2.pyrDown(pixels * known) / np.maximum(weights, 1e-6), np.minimum(4 * weights, 1))
    filled: Array = known * pixels + (1 - known) * cv2.pyrUp(coarse, dstsize=known.shape[::-1])
    return filled


@dataclass(frozen=True)
class Scene:
    """What a fixed camera sees behind one small object that moves about."""

    pixels: Array  # (height, width) uint8
    side: float  # of a box round the object, as a share of the frame's mean side
    contrast: float  # grey levels by which the object usually differs from it, at most

    @classmethod
    def find(cls, stack: Array) -> Scene | None:
        if not _is_telling(stack):
            return None
        scene = _median(stack)
        if np.median(np.abs(stack[:, ::4, ::4] - np.float32(scene[::4, ::4]))) > STILL * scene.std():
            return None
        blobs = np.array([_blob(cv2.subtract(image, scene, dtype=cv2.CV_32F)) for image in stack])
        radius, share, contrast = np.median(blobs[:, 2:], axis=0)
        roams = np.median(np.linalg.norm(blobs[:, :2] - np.median(blobs[:, :2], axis=0), axis=1)) > 1.5 * radius
        return cls(scene, 2 * REACH * radius / math.sqrt(scene.size), contrast) if share > COMPACT and roams else None

    def remove(self, image: WorkingImage) -> WorkingImage:
        """The difference from the scene, with a box round the object."""
        difference = image.pixels - _onto(image, self.pixels).astype(np.float32)
        centre = move(np.linalg.inv(image.from_original), _blob(difference)[None, :2])[0]
        faint = FAINT * self.contrast
        pixels = (128 + (difference - difference.clip(-faint, faint)) / 2).astype(image.pixels.dtype)
        return image.with_pixels(pixels).with_box(self.boxes(image.box, centre))

    def boxes(self, boxes: Array, centres: Array) -> Array:
        sides = self.side * np.sqrt(boxes[..., 2:3] * boxes[..., 3:])
        return np.concatenate([centres - (sides - 1) / 2, sides, sides], axis=-1)


def _blob(difference: Array) -> Array:
    """The x, y and radius of the strongest connected difference, its share of the whole, and its peak."""
    energy = cv2.GaussianBlur(difference, (0, 0), 0.01 * math.sqrt(difference.size)) ** 2
    _, peak, _, (x, y) = cv2.minMaxLoc(energy)
    labels = cv2.connectedComponents((energy > 0.04 * peak).view(np.uint8))[1]
    moments = cv2.moments(np.sqrt(energy) * (inside := labels == labels[y, x]))
    mass = max(moments["m00"], 1e-9)
    radius = math.sqrt((moments["mu20"] + moments["mu02"]) / mass)
    return np.array(
        [
            moments["m10"] / mass,
            moments["m01"] / mass,
            radius,
            energy[inside].sum() / max(energy.sum(), 1e-9),
            math.sqrt(peak),
        ]
    )


def framed_stack(images: Sequence[WorkingImage], size: Size | None = None) -> Array:
    """(n, height, width): each image's box, by default at the median size that the working images give it."""
    sizes = [image.box[2:] * image.from_original[0, 0] for image in images]
    width, height = size or np.median(sizes, axis=0).round().clip(4).astype(int).tolist()
    return np.array([image.resample(_to_box(image, (width, height)), (width, height)) for image in images], np.uint8)


def _at(place: Array, image: WorkingImage) -> WorkingImage:
    return image.with_box(place * np.tile(image.size, 2))


def _to_box(image: WorkingImage, size: Size) -> Array:
    """From a picture of the frame to the original."""
    x, y, width, height = image.box.tolist()
    matrix: Array = similarity(x, y) @ resizing(width / size[0], height / size[1])
    return matrix


def _onto(image: WorkingImage, picture: Array) -> Array:
    """A picture of the frame, in a working image's pixels."""
    matrix = image.from_original @ _to_box(image, picture.shape[::-1])
    return cv2.warpAffine(picture, matrix[:2], image.pixels.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


def _median(stack: Array) -> Array:
    return np.asarray(np.sort(stack, axis=0, kind="stable")[len(stack) // 2])


def _grown(mask: Array, pixels: int) -> Array:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)).view(bool)
