"""The paper's matcher: each edge point of the model moves to the image's nearest one.

Three things are added. Only edges of like orientation match; long matches are trimmed; and the first rounds are
blurred, reach far and move only the broadest components.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dfunnel.features.simd import kernel
from dfunnel.ftsm.pose import RESOLUTION, STEP, PoseModel
from dfunnel.ftsm.shapes import placement
from dfunnel.ftsm.texture import TextureModel, normalised_images
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

# blur and reach in pixels, components moved, and the share of the fitted α that the model is drawn with
ROUNDS = ((1.6, 9, 4, 0.0), (1.1, 6, 8, 0.0), (0.8, 4, 16, 0.5), (0.6, 3, 24, 0.5))
MATCHINGS = 4  # in one pose step: nearest edges always understate the way to go
THRESHOLDS = (25, 50)  # Canny's: the mean texture's edges are soft
PRIOR = 3.0  # squared pixels of mismatch that a standard deviation of γ is worth


@dataclass(frozen=True)
class EdgeMatcher:
    pose: PoseModel
    texture: TextureModel
    rounds = (3,) * len(ROUNDS)  # the most steps in each

    def match(self, round: int, images: Sequence[WorkingImage], shapes: Array, alpha: Array) -> Array:
        blur, reach, components, share = ROUNDS[round]
        models = [_edges(image, blur) for image in self.texture.drawn(self.texture.synthesise(share * alpha))]
        offsets, shapes = neighbourhood(reach), shapes.copy()
        for _ in range(MATCHINGS):
            seen = self.texture.textures(normalised_images(self.pose, images, shapes))
            gamma, factors = self.pose.split(shapes)[0], placement(self.pose.prototype, shapes)[0]
            for i, (image, (bits, normals)) in enumerate(zip(self.texture.drawn(seen), models, strict=True)):
                target = _edges(image, blur)[0]
                found = correspondences(
                    bits, target | target << 1 | target >> 1 | target << 7 | target >> 7, self.texture.mask, offsets
                )
                shapes[i] += factors[i] * self._interpolated(
                    found[~np.isnan(found[:, 2])], normals, reach, gamma[i, :components]
                )
        return shapes

    def _interpolated(self, found: Array, normals: Array, reach: int, gamma: Array) -> Array:
        """How the landmarks move under the dense map that best explains the sparse one. An edge shows only the part
        of a displacement that crosses it."""
        (x, y), count = found[:, :2].T.astype(int), 3 + len(gamma)
        across, displacements = normals[y, x].conj(), found[:, 2] + 1j * found[:, 3]
        weights = 1 / (1 + np.abs(displacements / (reach / 2)) ** 2) ** 2
        design = (self._maps[:count, y, x] * across).real
        prior = np.r_[[1e2] * 3, PRIOR / self.pose.spreads[: len(gamma)] ** 2]
        pull = design @ (weights * (displacements * across).real) - prior * np.r_[0, 0, 0, gamma]
        moves: Array = np.linalg.solve(design * weights @ design.T + np.diag(prior), pull) @ self.pose.basis[:count]
        return moves

    @cached_property
    def _maps(self) -> Array:
        """(components, height, width): the frame's and the poses' dense maps, in pixels."""
        maps = self.pose.maps(self.pose.basis[: 3 + ROUNDS[-1][2]]) * RESOLUTION
        return np.array([cv2.resize(mesh, None, fx=STEP, fy=STEP) for mesh in maps]).view(np.complex64)[..., 0]


def _edges(image: Array, blur: float) -> tuple[Array, Array]:
    """An edge map in which each point has one of eight bits, by its orientation; and the unit normals."""
    dx, dy = cv2.spatialGradient(cv2.GaussianBlur(image, (0, 0), blur))
    angles = np.arctan2(dy, dx, dtype=np.float32)
    bits = np.left_shift(1, np.rint(angles * (4 / np.pi)).astype(int) % 8).astype(np.uint8)
    return cv2.Canny(dx, dy, *THRESHOLDS) & bits, np.exp(1j * angles)


def neighbourhood(reach: int) -> Array:
    """(n, 2) offsets (x, y) within reach, nearest first."""
    offsets = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
    squares = (offsets**2).sum(axis=1)
    return np.ascontiguousarray(offsets[np.argsort(squares, kind="stable")[: np.count_nonzero(squares <= reach**2)]])


@kernel
def correspondences(source: Array, target: Array, mask: Array, offsets: Array) -> Array:
    """The directed map of equation 7, as rows (x, y, dx, dy): each of the source's edge points in the mask, and the
    way to the nearest of the target's that shares a bit with it, or NaN. Bits let a matcher tell orientations apart."""
    height, width = source.shape
    found, count = np.empty((source.size, 4), np.float32), 0
    for y in range(height):
        for x in range(width):
            if source[y, x] and mask[y, x]:
                found[count, 0], found[count, 1], found[count, 2], found[count, 3] = x, y, np.nan, np.nan
                for i in range(len(offsets)):
                    u, v = x + offsets[i, 0], y + offsets[i, 1]
                    if 0 <= u < width and 0 <= v < height and target[v, u] & source[y, x]:
                        found[count, 2], found[count, 3] = u - x, v - y
                        break
                count += 1
    return found[:count]
