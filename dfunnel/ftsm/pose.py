"""The pose subspace (equation 4): PCA of dense correspondence maps from the prototype.

A shape is the prototype moved by γ, then placed by the frame's similarity. The frame takes the shift, the scale and
any turn beyond TILT, so that tilting is a pose as it is in the paper.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.features.linear import Linear, as_reals, from_reals, real_matrix
from dfunnel.ftsm.morphing import complete_segments, warp_weights
from dfunnel.ftsm.shapes import mean_shape, normalised, placement
from dfunnel.geometry.pca import pose_components
from dfunnel.rows import Array

RESOLUTION = 56  # pixels to an object size in the prototype's image: S needs only the main features
MARGIN = 0.12  # object sizes round the prototype in that image, so that it holds the texture's rim
STEP = 4  # pixels between the nodes at which maps are computed; they are smooth enough to interpolate
TILT = np.radians(15)  # a linear subspace holds turns up to about this
UNSEEN = 0.05  # object sizes, over √examples: variation allowed for beyond what the examples show
TOLERANCE = 0.002  # object sizes: what the dropped components may add to a landmark's error


@dataclass(frozen=True)
class PoseModel:
    prototype: Array  # (L,)
    segments: Array  # (S, 2)
    components: Array  # (K, L): how a unit of each γ moves the landmarks. Their dense maps are orthonormal.
    spreads: Array  # (K,): the standard deviation of each γ

    @classmethod
    def learn(cls, shapes: Array, segments: Array) -> PoseModel:
        prototype = mean_shape(shapes)
        count = len(prototype)
        bare = cls(
            prototype,
            complete_segments(normalised(prototype, shapes), segments),
            np.empty((0, count), complex),
            np.empty(0),
        )
        _, factors, shifts = bare.split(shapes)
        offsets = as_reals((shapes - shifts) / factors - prototype)
        unframed = np.eye(2 * count) - bare._projector @ as_reals(bare.basis)
        offsets = np.vstack([offsets, UNSEEN * np.eye(2 * count)]) @ unframed
        components, squares = pose_components(offsets, bare._metric, 2 * count - 3)
        variances = squares / len(shapes)
        dropped = np.cumsum((variances * (components**2).sum(axis=1))[::-1])[::-1] / count
        kept = max(3, np.count_nonzero(dropped > TOLERANCE**2))
        return cls(prototype, bare.segments, from_reals(components[:kept]), np.sqrt(variances[:kept]))

    def split(self, shapes: Array) -> tuple[Array, Array, Array]:
        """γ = Φₚᵀ C for the map C that each shape makes, and the frame's (n, 1) factors and shifts."""
        angles = np.angle(placement(self.prototype, shapes)[0])
        turns, centres = np.exp(1j * (angles - angles.clip(-TILT, TILT))), shapes.mean(axis=1, keepdims=True)
        terms = self._project(as_reals((shapes - centres) / turns)).astype(float)
        scales = np.maximum(terms[:, 2:3], 1e-3)
        return terms[:, 3:] / scales, scales * turns, centres + (terms[:, :1] + 1j * terms[:, 1:2]) * turns

    def shapes(self, gamma: Array, factors: Array | float = 1, shifts: Array | float = 0) -> Array:
        placed: Array = (self.prototype + from_reals(self._expand(gamma))) * factors + shifts
        return placed

    def maps(self, shapes: Array) -> Array:
        """(n, rows, columns, 2) float32: where each shape puts the nodes."""
        return self._interpolate(as_reals(shapes)).reshape(len(shapes), *self.nodes.shape, 2)

    @cached_property
    def nodes(self) -> Array:
        """(rows, columns): the centres of the prototype image's squares of STEP × STEP pixels."""
        spans = [(axis.min() - MARGIN, axis.max() + MARGIN) for axis in (self.prototype.real, self.prototype.imag)]
        counts = [int(np.ceil((high - low) * RESOLUTION / STEP)) for low, high in spans]
        x, y = (
            (low + high + (2 * np.arange(n) - n + 1) * STEP / RESOLUTION) / 2
            for (low, high), n in zip(spans, counts, strict=True)
        )
        nodes: Array = x + 1j * y[:, None]
        return nodes

    def to_pixels(self, points: Array) -> Array:
        """From the prototype's plane to its image."""
        pixels: Array = (points - self.nodes[0, 0]) * RESOLUTION + (STEP - 1) / 2 * (1 + 1j)
        return pixels

    @cached_property
    def weights(self) -> Array:
        return warp_weights(self.prototype, self.segments, self.nodes)

    @cached_property
    def _metric(self) -> Array:
        """The mean over nodes of the product of two dense maps, from the landmarks' offsets."""
        metric = real_matrix(self.weights @ self.weights.conj().T) / self.nodes.size
        return metric + 0.01 / len(self.prototype) * np.eye(len(metric))  # points that no node follows still count

    @cached_property
    def basis(self) -> Array:
        """(3 + K, L): the frame's two shifts and its scale, then the components."""
        ones = np.ones_like(self.prototype)
        return np.vstack([ones, 1j * ones, self.prototype, self.components])

    @cached_property
    def _projector(self) -> Array:
        basis = as_reals(self.basis)
        return np.linalg.solve(basis @ self._metric @ basis.T, basis @ self._metric).T

    @cached_property
    def _project(self) -> Linear:
        return Linear(self._projector)

    @cached_property
    def _expand(self) -> Linear:
        return Linear(as_reals(self.components))

    @cached_property
    def _interpolate(self) -> Linear:
        return Linear(real_matrix(self.weights))
