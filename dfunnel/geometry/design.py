"""Which rows would teach a linear model most (optimal design). The worst alone would be outliers, and all alike."""

import numpy as np

from dfunnel.rows import Array, seeded_sample
from dfunnel.threads import single_threaded

POOL, CHOSEN = 800, 100  # rows that are compared, and that are chosen from those, at most
PRIOR = 10.0  # rows' worth of knowledge in every direction, before any is known
EXTREME = 3.0  # times the median row's length, that any other counts for at most


def informative_order(weights: Array, known: Array, *descriptions: Array) -> Array:
    """The rows whose weights are not NaN, best first. Each in turn most lowers the weighted variance of what a model
    would predict for them all, given the `known` rows and those before it. The rest follow by their weights."""
    rows = np.flatnonzero(~np.isnan(weights))
    rows = rows[np.argsort(-weights[rows], kind="stable")]
    if len(rows) < 2:
        return rows
    heaviest, rest = np.split(rows, [POOL // 2])
    pool = np.r_[heaviest, rest[seeded_sample(len(rest), POOL // 2, 0)]]
    both = np.r_[pool, np.flatnonzero(known)[:POOL]]
    points = np.hstack([_standardised(each[both]) for each in descriptions])
    (new, old), chosen = np.split(points, [len(pool)]), list[int]()
    with single_threaded():  # so that no choice depends on the number of cores
        prior = PRIOR * (points.var(axis=0).mean() + 1e-9) * np.eye(points.shape[1])
        covariance = new @ np.linalg.solve(old.T @ old + prior, new.T)  # of the predictions
        for _ in range(min(CHOSEN, len(pool))):
            gains = covariance**2 @ weights[pool] / (1 + covariance.diagonal())
            gains[chosen] = -1
            chosen.append(best := int(gains.argmax()))
            covariance -= np.outer(covariance[best], covariance[best] / (1 + covariance[best, best]))
    return np.asarray(np.r_[pool[chosen], rows[~np.isin(rows, pool[chosen])]])


def _standardised(rows: Array) -> Array:
    """Round their middle, with a median length of 1."""
    offsets = rows - np.median(rows, axis=0).astype(float)
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
    return np.asarray(offsets / np.maximum(lengths / EXTREME, np.median(lengths) + 1e-9))
