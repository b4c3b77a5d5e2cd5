"""The template: the mean features of the aligned collection, and the window that says how much each cell counts."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dfunnel.geometry.matrices import Size, as_complex
from dfunnel.rows import Array
from dfunnel.semantic.cells import fitted_grid, interpolated, moved, places, unit
from dfunnel.semantic.glimpse import Glimpse

FOCUS = 3.0  # power on the images' agreement at a cell: lower takes in a cat's body, higher only a duck's head
FAINT = 0.025  # of the window's peak, which is taken off: less is background that the images happen to share
STRAY = 0.01  # of the window's mass, which may lie beyond each side of its bounds
MARGIN = 0.16  # of the object's mean side, on each side of it: room for images of other shapes, and for it to grow
PARTS = 3  # of an image, that are tried as seeds
MIN_EXTENT = 2.0  # cells, of an object


@dataclass(frozen=True)
class Template:
    features: Array  # (rows, columns, LENGTH), of length 1
    window: Array  # (rows, columns), from 0 to 1

    @classmethod
    def seeds(cls, glimpse: Glimpse) -> list[Template]:
        """From one image: with all that stands out in it and, if that is several things, with each large one."""
        features, window = unit(glimpse.values[..., :-1]), _window(glimpse.values[..., -1] ** 2)
        labels = np.asarray(cv2.connectedComponents((window > 0.25).view(np.uint8))[1], int)
        masses = np.bincount(labels.ravel(), window.ravel() * (labels.ravel() > 0))
        shares = masses / masses.sum()
        parts = [labels == label for label in np.argsort(-shares)[:PARTS] if 0.1 < shares[label] < 0.8]
        return [cls(features, _normalised(window * part)) for part in (1, *parts)]

    @classmethod
    def of_means(cls, means: Array, up: complex, is_flat: bool) -> Template:
        """From the mean, at each cell of the last template, of what `Match.contribution` gives. The new grid is fitted
        to the object, has its mean shape, and is turned by `up`. A flat window takes no heed of agreement."""
        features, counts, shifts = means[..., :-3], means[..., -3], as_complex(means[..., -2:])
        window = _window(counts if is_flat else counts * np.linalg.norm(features, axis=-1) ** FOCUS)
        low, high = _bounds((places(window.shape[::-1]) + shifts.ravel()) / up, window.ravel())
        width, height = (high - low).real, (high - low).imag
        margins = 2 * MARGIN * np.sqrt(width * height)
        matrix, size = fitted_grid((low + high) / 2, width + margins, height + margins)
        z = up * moved(matrix, places(size))
        z -= as_complex(interpolated(means[..., -2:], z))
        values = interpolated(np.dstack([features, window]), z).reshape(size[1], size[0], -1)
        return cls(unit(values[..., :-1]), _normalised(values[..., -1]))

    def mirrored(self) -> Template:
        return Template(self.features[:, ::-1].copy(), self.window[:, ::-1].copy())

    @property
    def size(self) -> Size:
        return self.window.shape[1], self.window.shape[0]

    @cached_property
    def active(self) -> Active:
        cells = np.flatnonzero(self.window > FAINT)
        z, weights = places(self.size)[cells], self.window.ravel()[cells] / self.window.ravel()[cells].sum()
        centre = complex(weights @ z)
        radius = max(float(np.sqrt(weights @ abs(z - centre) ** 2 / 2)), MIN_EXTENT / 4)
        return Active(cells, z, weights, self.features.reshape(self.window.size, -1)[cells], centre, radius)

    @cached_property
    def bounds(self) -> tuple[complex, complex]:
        """The corners of the object."""
        return _bounds(self.active.places, self.active.weights)


@dataclass(frozen=True)
class Active:
    """The cells of a template that count."""

    cells: Array
    places: Array
    weights: Array  # which sum to 1
    features: Array
    centre: complex
    radius: float  # the window's standard deviation: the unit of every tolerance, so that none depends on the grid


def _window(strength: Array) -> Array:
    return _normalised((_normalised(strength) - FAINT).clip(0))


def _normalised(values: Array) -> Array:
    """With a peak of 1; all ones if there is no peak."""
    return np.asarray((values + 1e-12) / (values.max() + 1e-12), np.float32)


def _bounds(z: Array, weights: Array) -> tuple[complex, complex]:
    """They move smoothly with the weights, and are a little apart even for a single cell."""
    ends = []
    for along in z.real, z.imag:
        order = along.argsort(kind="stable")
        low, high = np.interp([STRAY, 1 - STRAY], np.cumsum(weights[order]) / weights.sum(), along[order])
        ends.append((low + high) / 2 + max(high - low + 1, MIN_EXTENT) * np.array([-0.5, 0.5]))
    low, high = ends[0] + 1j * ends[1]
    return low, high
