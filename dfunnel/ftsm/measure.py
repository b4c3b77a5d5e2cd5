"""The measure S = Ks · S_feat + Kt · S_text (equations 6 to 12), between an image and the model's account of it.

Both are compared in the prototype's shape: the image is warped back, in place of the model being warped forth.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dfunnel.ftsm.pose import RESOLUTION, PoseModel
from dfunnel.ftsm.texture import TextureModel, normalised_images
from dfunnel.geometry import Array
from dfunnel.lanes import kernel
from dfunnel.picture import Picture

EDGE_THRESHOLDS = (50, 100)  # Canny's, on a texture drawn at the standard contrast
REACH = 5  # pixels: an edge with no partner nearer than this counts as this far off, since it is clutter


@dataclass(frozen=True)
class Comparison:
    """A row for each image."""

    alpha: Array
    feat: Array  # S_feat, in object sizes
    text: Array  # S_text: the root mean square of the distance from the texture subspace


def compare(
    pose: PoseModel, texture: TextureModel, pictures: Sequence[Picture], shapes: Array, mean: bool = False
) -> Comparison:
    """After the texture step or, if `mean`, with α = 0."""
    seen = texture.textures(normalised_images(pose, pictures, shapes))
    alpha = np.zeros((len(seen), len(texture.spreads)), np.float32) if mean else texture.alpha(seen)
    modelled = texture.synthesise(alpha)
    residual = seen - modelled
    maps = [np.array([edge_map(image) for image in texture.drawn(textures)]) for textures in (seen, modelled)]
    feat = np.maximum(
        directed_distances(maps[0], maps[1], texture.mask), directed_distances(maps[1], maps[0], texture.mask)
    )
    return Comparison(
        alpha, feat / RESOLUTION, np.sqrt(np.einsum("np,np->n", residual, residual) / residual.shape[1]).astype(float)
    )


def edge_map(image: Array) -> Array:
    return cv2.Canny(image, *EDGE_THRESHOLDS)


def neighbourhood(reach: int) -> Array:
    """(n, 2) offsets (x, y) within reach, nearest first."""
    offsets = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
    squares = (offsets**2).sum(axis=1)
    return np.ascontiguousarray(offsets[np.argsort(squares, kind="stable")[: np.count_nonzero(squares <= reach**2)]])


_NEAR = neighbourhood(REACH)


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


@kernel
def directed_distances(sources: Array, targets: Array, mask: Array) -> Array:
    """Equation 9, with its root, for pairs of edge maps. A map with no edges matches nothing."""
    distances = np.empty(len(sources))
    for image in range(len(sources)):
        found, total = correspondences(sources[image], targets[image], mask, _NEAR), 0.0
        for i in range(len(found)):
            total += REACH**2 if np.isnan(found[i, 2]) else found[i, 2] ** 2 + found[i, 3] ** 2
        distances[image] = np.sqrt(total / len(found)) if len(found) else REACH
    return distances
