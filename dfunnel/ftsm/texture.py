"""The texture subspace (equations 1 and 2): PCA of images that have been warped to the prototype's shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dfunnel.features.linear import Linear
from dfunnel.ftsm.morphing import warp_weights
from dfunnel.ftsm.pose import RESOLUTION, STEP, PoseModel
from dfunnel.ftsm.shapes import placement
from dfunnel.geometry.matrices import as_pairs
from dfunnel.geometry.pca import principal_components
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

COMPONENTS = 32  # eigenfaces: few, so that they cannot explain away a misplaced fit
RIM = 0.07  # object sizes beyond the landmarks' hull that belong to the texture, so that it holds the outline
CONTRAST = 45.0  # grey levels to a standard deviation, when a texture is drawn: nearly three fit either way


@dataclass(frozen=True)
class TextureModel:
    """A texture is the pixels inside the mask, with mean 0 and standard deviation 1."""

    mask: Array  # (height, width) bool
    mean: Array  # (pixels,)
    components: Array  # (K, pixels): the eigenfaces, each with mean square 1
    spreads: Array  # (K,): the standard deviation of each α

    @classmethod
    def learn(cls, patches: Array, pose: PoseModel) -> TextureModel:
        hull = cv2.convexHull(np.rint(as_pairs(pose.to_pixels(pose.prototype))).astype(np.int32))
        outside = cv2.fillConvexPoly(np.ones(patches.shape[1:], np.uint8), hull, 0)
        mask = cv2.distanceTransform(outside, cv2.DIST_L2, 5) <= RIM * RESOLUTION
        textures = _standardised(patches[:, mask])
        offsets = textures - (mean := textures.mean(axis=0))
        kept = max(1, min(COMPONENTS, len(patches) // 4))  # with more, the examples would fit far better than new ones
        components, squares = principal_components(offsets, kept)
        return cls(mask, mean, components * np.sqrt(mask.sum()), np.sqrt(squares / mask.sum() / len(patches)))

    def textures(self, images: Array) -> Array:
        return _standardised(images.reshape(len(images), -1).take(self._inside, axis=1))

    def alpha(self, textures: Array) -> Array:
        """The texture step. With the pose fixed, S_text is quadratic in α, and this is its minimum."""
        return self._project(textures - self.mean)

    def synthesise(self, alpha: Array) -> Array:
        textures: Array = self._expand(alpha) + self.mean
        return textures

    def drawn(self, textures: Array) -> Array:
        """uint8 images, in which the mask's edge is repeated outwards so that it makes no edge itself."""
        grey = cv2.convertScaleAbs(np.maximum(textures, -128 / CONTRAST), alpha=CONTRAST, beta=128)
        return grey.take(self._nearest, axis=1)

    @cached_property
    def _inside(self) -> Array:
        return np.flatnonzero(self.mask)

    @cached_property
    def _nearest(self) -> Array:
        """For each pixel, the index of the nearest one in the mask."""
        labels = cv2.distanceTransformWithLabels(
            (~self.mask).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )[1]
        return labels.astype(np.intp) - 1

    @cached_property
    def _project(self) -> Linear:
        return Linear(self.components.T / len(self.mean))

    @cached_property
    def _expand(self) -> Linear:
        return Linear(self.components)


def _standardised(values: Array) -> Array:
    textures = np.ascontiguousarray(values, np.float32)
    textures -= textures.mean(axis=1, keepdims=True)
    textures *= 1 / np.sqrt(np.einsum("np,np->n", textures, textures) / textures.shape[1] + 1e-3)[:, None]
    return textures


def normalised_images(pose: PoseModel, images: Sequence[WorkingImage], shapes: Array, zoom: int = 1) -> Array:
    """(n, height, width): each image warped so that its shape becomes the prototype."""
    scales = np.abs(placement(pose.prototype, shapes)[0][:, 0]) / (RESOLUTION * zoom)
    meshes = zip(images, pose.maps(shapes), scales.tolist(), strict=True)
    return np.array([image.remap(mesh, STEP * zoom, scale) for image, mesh, scale in meshes])


def model_image(pose: PoseModel, texture: TextureModel, alpha: Array, gamma: Array, zoom: int = 1) -> Array:
    """Equation 5: the texture α warped by the pose γ, in the frame of the prototype's image."""
    weights = warp_weights(pose.shapes(gamma[None])[0], pose.segments, pose.nodes)
    mesh = as_pairs(pose.to_pixels(pose.prototype @ weights).reshape(pose.nodes.shape)).astype(np.float32)
    places = cv2.resize(mesh, None, fx=STEP * zoom, fy=STEP * zoom)
    image = cv2.remap(texture.drawn(texture.synthesise(alpha[None]))[0], places, None, cv2.INTER_CUBIC)
    inside = cv2.remap(texture.mask.view(np.uint8) * np.uint8(255), places, None, cv2.INTER_LINEAR)
    return np.where(inside > 127, image, np.uint8(0))
