"""Choose rows that stand for the others, as images to mark must: the worst alone would be outliers, and all alike."""

import numpy as np

from dfunnel.rows import Array, seeded_sample

POOL, CHOSEN = 800, 100  # rows that are compared, and that are chosen from those, at most


def covering_order(weights: Array, covered: Array, *descriptions: Array) -> Array:
    """The rows whose weights are not NaN, best first. Each in turn adds most to the weight that lies near a chosen or a
    `covered` row (facility location), and the others follow by their own weights. Each description counts alike."""
    from scipy.spatial.distance import cdist

    rows = np.flatnonzero(~np.isnan(weights))
    rows = rows[np.argsort(-weights[rows], kind="stable")]
    if len(rows) < 2:
        return rows
    heaviest, rest = np.split(rows, [POOL // 2])
    pool = np.r_[heaviest, rest[seeded_sample(len(rest), POOL // 2, 0)]]
    both = np.r_[pool, np.flatnonzero(covered)[:POOL]]
    points = np.hstack([each[both] / (np.sqrt(each[both].var(axis=0).sum()) + 1e-9) for each in descriptions])
    distances = cdist(points, points[: len(pool)])
    likeness = np.exp(-2 * (distances / (np.median(distances) + 1e-9)) ** 2).astype(np.float32)
    cover, chosen = likeness[len(pool) :].max(axis=0, initial=0), list[int]()
    for _ in range(min(CHOSEN, len(pool))):
        gains = np.einsum("ij,j->i", np.maximum(likeness[: len(pool)] - cover, 0), weights[pool].astype(np.float32))
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        cover = np.maximum(cover, likeness[chosen[-1]])
    return np.asarray(np.r_[pool[chosen], rows[~np.isin(rows, pool[chosen])]])
