"""The measure S = Ks · S_feat + Kt · S_text (equations 6 to 12), between an image and the model's account of it.

Both are compared in the prototype's shape: the image is warped back, in place of the model being warped forth.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfunnel.features.simd import kernel
from dfunnel.ftsm.pose import RESOLUTION, PoseModel
from dfunnel.ftsm.texture import TextureModel, normalised_images
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

EDGE_THRESHOLD = 70  # of Sobel's gradient, on a texture drawn at the standard contrast: main features only
REACH = 5  # pixels: an edge with no partner nearer than this counts as this far off, since it is clutter


@dataclass(frozen=True)
class Comparison:
    """A row for each image."""

    alpha: Array
    feat: Array  # S_feat, in object sizes
    text: Array  # S_text: the root mean square of the distance from the texture subspace


def compare(
    pose: PoseModel, texture: TextureModel, images: Sequence[WorkingImage], shapes: Array, mean: bool = False
) -> Comparison:
    """After the texture step or, if `mean`, with α = 0."""
    seen = texture.textures(normalised_images(pose, images, shapes))
    alpha = np.zeros((len(seen), len(texture.spreads)), np.float32) if mean else texture.alpha(seen)
    modelled = texture.synthesise(alpha)
    residual = seen - modelled
    edges = [edge_maps(texture.drawn(textures), texture.mask) for textures in (seen, modelled)]
    feat = np.maximum(directed_distances(edges[0], edges[1]), directed_distances(edges[1], edges[0]))
    return Comparison(
        alpha, feat / RESOLUTION, np.sqrt(np.einsum("np,np->n", residual, residual) / residual.shape[1]).astype(float)
    )


@kernel
def edge_maps(images: Array, mask: Array) -> Array:
    """Within the mask, where Sobel's gradient is strong and greater than on either side along its main axis."""
    count, height, width = images.shape
    size, first = (height - 2) * width - 2, width + 1  # rows are run together, so that the loops are long
    edges, inside = np.zeros(images.shape, np.bool_), mask.ravel()[first:]
    strength, level = np.zeros(height * width, np.int16), np.empty(size, np.bool_)
    here, left, right, below = strength[first:], strength[width:], strength[width + 2 :], strength[2 * width + 1 :]
    for image in range(count):
        a = images[image].ravel()
        b, c, out = a[width:], a[2 * width :], edges[image].ravel()[first:]
        for i in range(size):
            rising, falling = np.int16(c[i + 2]) - np.int16(a[i]), np.int16(a[i + 2]) - np.int16(c[i])
            across = np.int16(abs(np.int16(rising + falling + 2 * (np.int16(b[i + 2]) - np.int16(b[i])))))
            down = np.int16(abs(np.int16(rising - falling + 2 * (np.int16(c[i + 1]) - np.int16(a[i + 1])))))
            here[i], level[i] = across + down, down > across
        for i in range(size):
            peak_down = (here[i] > strength[i + 1]) & (here[i] >= below[i])
            peak_across = (here[i] > left[i]) & (here[i] >= right[i])
            out[i] = inside[i] & (here[i] > EDGE_THRESHOLD) & ((level[i] & peak_down) | (~level[i] & peak_across))
    return edges


@kernel
def directed_distances(sources: Array, targets: Array) -> Array:
    """Equation 9, with its root: from each of a source's edge points to the target's nearest. No edge may lie within
    REACH / 2 of the side. A map with no edges matches nothing."""
    count, height, width = sources.shape
    distances, size, far = np.empty(count), height * width, np.uint8(REACH**2)
    for image in range(count):
        source, target = sources[image].ravel(), targets[image].ravel()
        squares = np.empty(size, np.uint8)
        for i in range(size):
            squares[i] = 0 if target[i] else far
        for stride in (1, width):  # the squared distance is separable
            last = squares.copy()
            for step in range(1, REACH):
                shift, cost = step * stride, np.uint8(step * step)
                for out, other in ((squares[shift:], last[:-shift]), (squares[:-shift], last[shift:])):
                    for i in range(size - shift):
                        out[i] = min(out[i], np.uint8(other[i] + cost))
        points = total = np.int32(0)
        for i in range(size):
            points, total = np.int32(points + source[i]), np.int32(total + source[i] * squares[i])
        distances[image] = np.sqrt(total / points) if points else REACH
    return distances
