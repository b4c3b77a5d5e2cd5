"""Whether landmarks fit their images. If they do, the examples look alike round each landmark."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from dfunnel.ftsm.learned import describe
from dfunnel.ftsm.shapes import mean_shape, mirror_order
from dfunnel.geometry.matrices import MIRROR, as_pairs
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array
from dfunnel.semantic.cells import unit

SAMPLE = 24  # examples that are compared
RESOLUTION = 40.0  # pixels to an object size, at which a descriptor spans two fifths of it
ZOOMS = 1.05 ** np.r_[-43:-2, 3:44]  # from an eighth to eight times; the nearest ones cannot be told from 1
CHANCE = 0.05, 0.25  # of the agreement, by which a wrong reading may lead: so much, and so much over the examples
FAINT = 1.0  # over the examples: an agreement below this may be chance, whatever it is as given
BETTER = 1.25  # times the agreement as given, that another resolution must reach besides
SYMMETRIC = 0.7  # cosine between the mean looks of an object and of its mirror image


@dataclass(frozen=True)
class Reading:
    """How some examples' numbers are to be taken."""

    rows: Array  # whether it is of each example
    upward: bool  # y counts from the bottom
    zoom: float = 1.0  # the images are so many times larger than those that were marked
    transposed: bool = False  # x and y have changed places

    def applied(self, shapes: Array, heights: Array) -> Array:
        zoomed = (1j * shapes.conj() if self.transposed else shapes) * self.zoom
        return np.where(self.rows[:, None], zoomed.conj() + 1j * heights[:, None] if self.upward else zoomed, shapes)


def best_reading(images: Sequence[WorkingImage], shapes: Array, sources: Array) -> Reading | None:
    """None if the shapes are best as they are, or if nothing shows otherwise. `sources` number the files that they
    came from, since one may be wrong and another right."""
    if len(shapes) < 2:
        return None
    sizes = np.array([image.size for image in images])
    groups = [sources >= 0, *(sources == each for each in np.unique(sources) if np.ptp(sources))]
    given, margin = agreement(images, shapes), CHANCE[0] + CHANCE[1] / len(shapes)
    faint = FAINT / len(shapes)
    best, most = None, max(given + margin, faint)
    for zoom in (1.0, *ZOOMS.tolist()):
        for rows, upward in product(groups, (True, False)):
            reading = Reading(rows, upward, zoom, transposed=zoom == 1 and not upward)  # which would else be as given
            read = reading.applied(shapes, sizes[:, 1])
            is_inside = (np.abs(as_pairs(read) / sizes[:, None] - 0.5) < 0.55).all(axis=2).mean() > 0.9
            if not is_inside or (found := agreement(images, read)) <= most:
                continue
            # Borders and backdrops agree too, but then as well under the shapes of other examples.
            if zoom == 1 or found - margin > max(BETTER * given, faint, agreement(images, np.roll(read, 1, axis=0))):
                best, most = reading, found * (BETTER if zoom == 1 else 1)
    return best


def agreement(images: Sequence[WorkingImage], shapes: Array) -> float:
    """The mean cosine between the looks of two examples."""
    looks = _looks(mean_shape(shapes), images, shapes)
    return float((np.sum(looks.sum(axis=0) ** 2) - np.sum(looks**2)) / (len(looks) * (len(looks) - 1)))


def mirror_twins(prototype: Array, images: Sequence[WorkingImage], shapes: Array) -> Array | None:
    """Which landmark each becomes in a mirror image; None unless the object is symmetric in shape and in looks. A
    fish's snout and tail are so only in shape."""
    if (order := mirror_order(prototype)) is None:
        return None
    mirrored = _looks(prototype, images, -shapes[:, order].conj(), np.tile(MIRROR, (len(shapes), 1, 1)))
    cosine = unit(mirrored.mean(axis=0)) @ unit(_looks(prototype, images, shapes).mean(axis=0))
    return order if cosine > SYMMETRIC * len(shapes) / (len(shapes) + 2) else None


def _looks(prototype: Array, images: Sequence[WorkingImage], shapes: Array, distortions: Array | None = None) -> Array:
    """A unit row for each image: its descriptors at the landmarks, less what those have in common."""
    descriptors = describe(prototype, RESOLUTION, images, shapes, distortions)
    return unit((descriptors - descriptors.mean(axis=1, keepdims=True)).reshape(len(shapes), -1))
