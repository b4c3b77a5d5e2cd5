"""Find the object in a whole photograph with the network: a look at all of it, then closer looks until it is still."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dfunnel.congeal.background import Scene
from dfunnel.features.linear import as_reals, from_reals
from dfunnel.ftsm.heatmaps import Heatmaps, Look
from dfunnel.ftsm.pose import UNSEEN
from dfunnel.ftsm.shapes import is_mirror_image, mean_shape, placement, size_of
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.matrices import MIRROR, scale_of, similarity
from dfunnel.rows import Array
from dfunnel.semantic.cells import CELLS, about, fitted_grid, moved
from dfunnel.semantic.glimpse import QUARTERS
from dfunnel.semantic.photograph import Photograph

EXAMPLES = 96  # that are learned from: their looks take 180 MB
LOOKS = 2, 16  # close ones, of each example; and the fewest of all together
JITTER = 0.06, 0.12  # of those: the spread of their shift in object sizes, and of their angle and log scale
MARGIN = 0.25  # object sizes round the prototype, in a close look
LEEWAY = 2.0  # times smaller or larger than in the examples' looks, that an object may be
PASSES = 3  # close looks, at most
SETTLED = 0.15  # object sizes: a look whose corners would move less is not worth taking again
NOISE = 0.02  # object sizes, that a point of typical heat is off by
SHRINKAGE = 0.1  # of the mean variance, added to each coordinate's, since few examples show few ways to vary
MIXED = 0.1  # of the examples: if so many are turned or mirrored, every image is looked at that way too
SURE = 0.62  # quality from which no other way is tried


@dataclass(frozen=True)
class Seen:
    """The network's looks at one example."""

    whole: Look
    way: int  # that the whole was looked at: so many quarter turns, and QUARTERS more if mirrored
    close: list[Look]
    flipped: list[bool]  # whether each close look is of a symmetric object's mirror image


@dataclass(frozen=True)
class Viewer:
    """How looks are taken: so that the object is upright in them, and faces one way."""

    weights: str  # the network's digest
    prototype: Array
    mirrors: bool  # whether objects face both ways
    scene: Scene | None

    @classmethod
    def of(cls, weights: str, shapes: Array, scene: Scene | None) -> Viewer:
        mirrored = is_mirror_image(shapes[0] - shapes[0].mean(), shapes)
        mirrored ^= mirrored.mean() > 0.5
        mirrors = bool(mirrored.mean() >= MIXED)
        return cls(weights, mean_shape(np.where(mirrored[:, None] & mirrors, -shapes.conj(), shapes)), mirrors, scene)

    def see(self, photograph: Photograph, shape: Array, looks: int, symmetric: bool, seed: Sequence[int]) -> Seen:
        whole, placing = photograph.against(self.scene), self.placing(shape)
        way = max(self.ways.tolist(), key=lambda way: _uprightness(np.linalg.inv(_way(whole, way).to_frame) @ placing))
        x, y, angle, scale = np.random.default_rng(seed).normal(size=(4, looks)) * np.repeat(JITTER, 2)[:, None]
        flipped = [symmetric and number % 2 == 1 for number in range(looks)]
        close = [
            self.closely(photograph, placing @ jitter @ (MIRROR if flips else np.eye(3)))
            for jitter, flips in zip(similarity(x, y, angle, np.exp(scale)), flipped, strict=True)
        ]
        return Seen(self.wholly(whole, way), way, close, flipped)

    def wholly(self, photograph: Photograph, way: int) -> Look:
        return Look.at(photograph, self.weights, _way(photograph, way), closer=False)

    def closely(self, photograph: Photograph, placing: Array) -> Look:
        low, high = self.corners[::2]
        to_prototype, size = fitted_grid((low + high) / 2, (high - low).real, (high - low).imag)
        return Look.at(photograph, self.weights, Grid(placing @ to_prototype, size), closer=True)

    def placing(self, shape: Array) -> Array:
        """The matrix from the prototype's plane to the original."""
        flips = self.mirrors and is_mirror_image(self.prototype, shape[None])[0]
        factor, shift = placement(-self.prototype.conj() if flips else self.prototype, shape)
        return about(0j, shift.item(), factor.item() + 1e-9) @ (MIRROR if flips else np.eye(3))

    def offsets(self, shape: Array) -> Array:
        """From the prototype, in its plane."""
        return np.asarray(moved(np.linalg.inv(self.placing(shape)), shape) - self.prototype)

    @property
    def ways(self) -> Array:
        """All that a whole photograph can be looked at."""
        return np.arange(QUARTERS * (1 + self.mirrors))

    @property
    def corners(self) -> Array:
        """Of a close look, in the prototype's plane."""
        x, y = ([axis.min() - MARGIN, axis.max() + MARGIN] for axis in (self.prototype.real, self.prototype.imag))
        return np.array([complex(x[0], y[0]), complex(x[1], y[0]), complex(x[1], y[1]), complex(x[0], y[1])])


class Located(NamedTuple):
    shape: Array
    quality: float  # near 1 for the examples
    doubts: Array  # of each point


@dataclass(frozen=True)
class Locator:
    viewer: Viewer
    ways: Array  # that every photograph is looked at
    whole: Heatmaps
    sizes: Array  # the least and the most of an object in a look at the whole, in cells
    close: Heatmaps
    typical: float  # the examples' heat in their close looks
    covariance: Array  # (2L, 2L): of their shapes, in the prototype's plane

    @classmethod
    def learn(
        cls, viewer: Viewer, seen: Sequence[Seen], shapes: Array, are_marked: Array, twins: Array | None
    ) -> Locator:
        """`twins` says which landmark each becomes in a mirror image. A point that was not marked has no heat."""
        marks = np.where(are_marked, shapes, np.nan)
        wholes, close = [each.whole for each in seen], [look for each in seen for look in each.close]
        pairs = zip(seen, marks, strict=True)
        theirs = np.array([shape[twins] if flips else shape for each, shape in pairs for flips in each.flipped])
        offsets = as_reals(np.array([viewer.offsets(shape) for shape in shapes]))
        covariance = (offsets.T @ offsets + UNSEEN**2 * np.eye(offsets.shape[1])) / len(offsets)
        covariance += SHRINKAGE * covariance.diagonal().mean() * np.eye(len(covariance))
        cells = size_of(shapes) / scale_of(np.array([look.grid.to_frame for look in wholes]))
        sizes = np.array([cells.min() / LEEWAY, max(cells.max() * LEEWAY, CELLS**0.5 / 2)])
        is_turned = viewer.scene or np.mean([each.way % QUARTERS > 0 for each in seen]) >= MIXED
        ways = viewer.ways[:: 1 if is_turned else QUARTERS]
        locator = cls(
            viewer, ways, Heatmaps.learn(wholes, marks), sizes, Heatmaps.learn(close, theirs), 1.0, covariance
        )
        return replace(locator, typical=float(np.median([locator.in_close(look)[1].mean() for look in close[:32]])))

    def locate(self, photograph: Photograph) -> Located:
        """If the quality is low, the other ways are tried."""
        found, others = self._from_ways(photograph, self.ways), np.setdiff1d(self.viewer.ways, self.ways)
        if found.quality < SURE and len(others) and not photograph.image.is_blank:
            return max(found, self._from_ways(photograph, others), key=attrgetter("quality"))
        return found

    def refine(self, photograph: Photograph, shape: Array) -> Located:
        placing, corners = self.viewer.placing(shape), self.viewer.corners
        for _ in range(PASSES):
            (shape, heat), before = self.in_close(self.viewer.closely(photograph, placing)), placing
            placing = self.viewer.placing(shape)
            if np.abs(moved(np.linalg.inv(before) @ placing, corners) - corners).mean() < SETTLED:
                break
        quality = 0 if photograph.image.is_blank else float(heat.mean() / self.typical)
        return Located(self._likeliest(shape, heat), quality, -heat)

    def _likeliest(self, shape: Array, heat: Array) -> Array:
        """Given how shapes vary. A point with little heat goes where the others suggest."""
        noise = np.diag((NOISE * (self.typical / heat.astype(float)) ** 2).repeat(2) ** 2)
        offsets = self.covariance @ np.linalg.solve(self.covariance + noise, as_reals(self.viewer.offsets(shape)))
        return moved(self.viewer.placing(shape), self.viewer.prototype + from_reals(offsets))

    def _from_ways(self, photograph: Photograph, ways: Array) -> Located:
        """The hottest two are followed, since a look at the whole hardly tells left from right."""
        whole, prototype = photograph.against(self.viewer.scene), self.viewer.prototype
        starts = [self.whole.find(self.viewer.wholly(whole, way), prototype, self.sizes) for way in ways.tolist()]
        hottest = sorted(starts, key=lambda each: -each[1].mean())[:2]
        return max((self.refine(photograph, shape) for shape, _ in hottest), key=attrgetter("quality"))

    def in_close(self, look: Look) -> tuple[Array, Array]:
        """The shape and its heat, in a close look."""
        cells = look.grid.size[0] / np.ptp(self.viewer.corners.real)
        return self.close.find(look, self.viewer.prototype, cells * np.array([1 / LEEWAY, LEEWAY]))


def looks_each(examples: int) -> int:
    return max(LOOKS[0], LOOKS[1] // examples)


def _way(photograph: Photograph, way: int) -> Grid:
    grid = photograph.whole(way % QUARTERS)
    return grid if way < QUARTERS else grid.mirrored()


def _uprightness(matrix: Array) -> float:
    """Greatest for no turn, and 0 for a mirror."""
    return float(np.trace(matrix[:2, :2]) / scale_of(matrix))
