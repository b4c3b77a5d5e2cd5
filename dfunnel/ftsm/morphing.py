"""Feature-based image warping from line segments (Beier and Neely, 1992)."""

import numpy as np

from dfunnel.rows import Array

SOFTNESS = 0.01  # the paper's a, in object sizes: how closely a point on a line follows it


def warp_weights(shape: Array, segments: Array, places: Array) -> Array:
    """(L, places): when the shape's points move to z, the places move to `z @ weights`.

    Each segment carries a place along as if it were attached, and the segments are blended by (length / (a +
    distance))². Distances across a segment scale with it, a variant that Beier and Neely mention: the warp is then
    linear in z, so a dense correspondence map and the landmarks that make it hold the same information.
    """
    start, end = shape[segments[:, 0], None], shape[segments[:, 1], None]
    along = np.where(start == end, 1e-9, end - start)
    local = (places.ravel() - start) / along  # u + iv
    length = np.abs(along)
    blend = (length / (SOFTNESS + length * np.abs(local - local.real.clip(0, 1)))) ** 2
    blend /= blend.sum(axis=0)
    weights = np.zeros((len(shape), places.size), complex)
    np.add.at(weights, segments[:, 0], blend * (1 - local))
    np.add.at(weights, segments[:, 1], blend * local)
    return weights


def complete_segments(shapes: Array, given: Array) -> Array:
    """The given segments, and one for each point that has none. With none given: the tree that joins points which
    lie close and move together."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    mean = shapes.mean(axis=0)
    offsets = shapes[:200] - mean
    cost = np.abs(mean[:, None] - mean) + 2 * np.abs(offsets[:, :, None] - offsets[:, None]).mean(axis=0)
    tree = np.transpose(minimum_spanning_tree(np.triu(cost + 1, 1)).nonzero())  # SciPy takes a cost of 0 for no edge
    needed = tree[~np.isin(tree, given).all(axis=1)]
    return np.concatenate([given.reshape(-1, 2), needed]).astype(int)
