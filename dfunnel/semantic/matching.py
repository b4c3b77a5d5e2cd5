"""Find a template in a glimpse, wherever it lies and whatever its size.

Pairs of cells that match propose a similarity (RANSAC). Then each cell of the template is matched softly near where
that puts it, the similarity is fitted again, and what it leaves is smoothed into a warp.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dfunnel.congeal.family import USUAL_LIMIT, unmirrored
from dfunnel.geometry.matrices import angle_of, as_pairs, is_mirrored
from dfunnel.rows import Array
from dfunnel.semantic.cells import about, interpolated, places
from dfunnel.semantic.glimpse import Glimpse
from dfunnel.semantic.template import Active, Template
from dfunnel.settings import CongealSettings

PROPOSALS = np.random.default_rng(0).random((2, 128))  # the same for every image, so that none depends on its turn
TEMPERATURE = 0.06  # of the cosines, in a soft match
# Lengths are in the template's radius.
AGREES = 0.25  # from a proposal, for a match that supports it
REACHES = 0.8, 0.55  # of a cell's soft match round its expected place, in each round
OUTLYING = 1.0  # from the similarity, at which a match counts half
SMOOTHING = 0.5  # of the warp
SIZES = 0.8, 25.0  # cells of the glimpse to the radius: the least and the most
UNUSUAL = 0.25  # of its support, that a proposal loses for being upside down where images are mostly upright
UNASKED = 0.13  # likewise for a mirror that the user did not ask for: a symmetrical object never gains so much


@dataclass(frozen=True)
class Turning:
    """How far an object may be turned in its photograph."""

    limit: float  # radians
    is_upright: bool  # whether smaller angles are likelier
    mirrors: bool  # whether a mirror image is as likely as not

    @classmethod
    def of(cls, settings: CongealSettings) -> Turning:
        """A narrower limit is applied to the result, since a search that is held to it would find the object worse."""
        if settings.rotation is None:
            return cls(np.pi, True, settings.mirror)
        return cls(np.radians(max(settings.rotation, USUAL_LIMIT)), settings.rotation <= 90, settings.mirror)

    def evidence(self, transforms: Array, scores: Array | float) -> Array:
        """Scores, less a charge for an unusual pose."""
        charged: Array = scores * self.prior(angle_of(unmirrored(transforms)))
        return charged if self.mirrors else np.where(is_mirrored(transforms), (1 - UNASKED) * charged, charged)

    def prior(self, angles: Array) -> Array:
        """A factor on the evidence for each angle."""
        factors: Array = 1 - self.is_upright * UNUSUAL * (1 - np.cos(angles)) / 2
        return factors * np.where(np.cos(angles) < np.cos(self.limit), 0.01, 1)


@dataclass(frozen=True)
class Match:
    template: Template
    glimpse: Glimpse
    factor: complex  # the template's cell z lies at factor · (z + shift − its centre) + place in the glimpse
    place: complex
    residuals: Array  # what that similarity leaves of each active cell's match
    weights: Array  # of those matches
    shifts: Array  # the residuals, smoothed over every cell

    @cached_property
    def transform(self) -> Array:
        """The similarity from the template's cells to the original's pixels."""
        matrix: Array = self.glimpse.grid.to_frame @ about(self.template.active.centre, self.place, self.factor)
        return matrix

    @cached_property
    def score(self) -> float:
        """The windowed mean cosine between the template and what the glimpse shows along the warp."""
        active = self.template.active
        return float(active.weights @ np.einsum("ij,ij->i", self.features, active.features))

    @cached_property
    def features(self) -> Array:
        """The glimpse's, at the active cells."""
        return self._seen(self.template.active.cells)[:, :-1]

    @property
    def stretch(self) -> Array:
        """The affine transform of the template's cells that best fits the residuals."""
        active = self.template.active
        terms = np.c_[as_pairs(active.places), np.ones(len(active.cells))]
        weighted = terms.T * self.weights / self.weights.sum()
        change = np.linalg.solve(weighted @ terms + 1e-6 * np.eye(3), weighted @ as_pairs(self.residuals))
        return np.asarray(np.eye(3) + np.r_[change.T, [[0, 0, 0]]])

    @property
    def contribution(self) -> Array:
        """To the next template. For each cell: the glimpse's values there, and the shift's x and y."""
        return np.asarray(np.c_[self._seen(slice(None)), self.shifts.real, self.shifts.imag])

    def _seen(self, cells: Array | slice) -> Array:
        offsets = places(self.template.size)[cells] + self.shifts[cells] - self.template.active.centre
        return interpolated(self.glimpse.values, self.factor * offsets + self.place)


def match(template: Template, glimpse: Glimpse, turning: Turning) -> Match:
    active, (rows, columns) = template.active, glimpse.cells.shape[:2]
    x, cosines = active.places - active.centre, active.features @ glimpse.values.reshape(rows * columns, -1)[:, :-1].T
    best = cosines.argmax(axis=1)
    y, weights = places(glimpse.grid.size)[best], active.weights * cosines[np.arange(len(x)), best].clip(1e-3)
    factor, place = _best_proposal(active, x, y, weights, turning, float(angle_of(unmirrored(glimpse.grid.to_frame))))
    factor, place = _fitted(active, x, y, weights, factor, place, AGREES)

    likeness = np.exp(cosines * np.float32(1 / TEMPERATURE)).reshape(-1, rows, columns)
    shifts = np.zeros(template.window.size, np.complex64)
    for reach in REACHES:
        expected = factor * (x + shifts[active.cells]) + place
        y, evidence = _soft_matches(likeness, expected, reach * float(np.hypot(abs(factor) * active.radius, 1)))
        weights = active.weights * evidence.clip(1e-3)
        factor, place = _fitted(active, x, y, weights, factor, place, OUTLYING)
        residuals = (y - place) / factor - x
        weights = weights / (1 + abs(residuals - shifts[active.cells]) ** 2 / (OUTLYING * active.radius) ** 2)
        shifts = _smoothed(template, residuals, weights)
    return Match(template, glimpse, factor, place, residuals, weights, shifts)


def _best_proposal(
    active: Active, x: Array, y: Array, weights: Array, turning: Turning, turned: float
) -> tuple[complex, complex]:
    """The factor and the place that most of the matches x → y agree with. The glimpse itself is `turned`."""
    first, second = np.searchsorted(np.cumsum(weights), PROPOSALS * weights.sum()).clip(0, len(x) - 1)
    factors = _within_sizes(active, (y[first] - y[second] + 1e-3) / (x[first] - x[second] + 1e-3))
    origins = (y[first] + y[second] - factors * (x[first] + x[second])) / 2
    misses = abs((y - origins[:, None]) * (1 / factors[:, None]) - x) ** 2
    support = 1 / (1 + misses * np.float32((AGREES * active.radius) ** -2)) @ weights
    best = np.argmax(support * turning.prior(np.angle(factors) + turned))
    return complex(factors[best]), complex(origins[best])


def _fitted(
    active: Active, x: Array, y: Array, weights: Array, factor: complex, place: complex, tolerance: float
) -> tuple[complex, complex]:
    """By least squares, reweighted from a start."""
    for _ in range(3):
        w = weights / (1 + abs((y - place) / factor - x) ** 2 / (tolerance * active.radius) ** 2)
        x_mean, y_mean = (w := w / w.sum()) @ x, w @ y
        leverage = w * (x - x_mean).conj()
        factor = complex(_within_sizes(active, (leverage @ (y - y_mean) + 1e-6) / ((leverage @ x).real + 1e-6)))
        place = complex(y_mean - factor * x_mean)
    return factor, place


def _within_sizes(active: Active, factors: Array) -> Array:
    sizes = abs(factors) * active.radius
    limited: Array = factors * (sizes.clip(*SIZES) / sizes)
    return limited


def _soft_matches(likeness: Array, expected: Array, reach: float) -> tuple[Array, Array]:
    """Each cell's mean place under its likeness times a Gaussian round the expected one, and its soft best cosine."""
    across, down = (
        _gaussian_moments(centres, count, reach)
        for centres, count in ((expected.real, likeness.shape[2]), (expected.imag, likeness.shape[1]))
    )
    moments = down @ (likeness @ across.swapaxes(1, 2))
    mass = moments[:, 0, 0] + np.float32(1e-20)
    return (moments[:, 0, 1] + 1j * moments[:, 1, 0] + 1e-20 * expected) / mass, TEMPERATURE * np.log(mass)


def _gaussian_moments(centres: Array, count: int, sigma: float) -> Array:
    """(centres, 2, count): a Gaussian along one axis of a grid, and its product with the coordinate."""
    along = np.arange(count, dtype=np.float32)
    weights = np.exp(-((along - centres[:, None]) ** 2 / (2 * sigma**2)).clip(0, 25))
    return np.stack([weights, weights * along], axis=1)


def _smoothed(template: Template, residuals: Array, weights: Array) -> Array:
    """At every cell. Far from any that counts, it fades to nothing."""
    sums = np.zeros((template.window.size, 3), np.float32)
    sums[template.active.cells] = np.c_[residuals.real, residuals.imag, np.ones(len(weights))] * weights[:, None]
    sigma = SMOOTHING * template.active.radius
    blurred = cv2.GaussianBlur(sums.reshape(*template.window.shape, 3), (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
    x, y, mass = blurred.reshape(-1, 3).T
    shifts: Array = (x + 1j * y) / (mass + 0.03 * mass.max())
    return shifts
