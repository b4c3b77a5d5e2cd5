"""A codebook: k-means clusters of descriptors, and the soft assignment of descriptors to them."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from dfunnel.features.simd import WIDTH, kernel, load, padded_length, store, total
from dfunnel.rows import Array

SHARPNESS = 12.0  # posteriors ∝ exp(−SHARPNESS · distance²), between descriptors of length at most 1
UNUSED = -40  # the logit of the clusters that pad a vector, whose posteriors round to 0


def kmeans(points: Array, count: int, seed: int, iterations: int, attempts: int = 1) -> tuple[Array, Array]:
    """The centres, and each point's cluster. It is OpenCV's, since scikit-learn is slow to import."""

    def cluster() -> tuple[Array, Array]:
        cv2.setRNGSeed(seed)
        stop, labels = (cv2.TERM_CRITERIA_MAX_ITER, iterations, 0.0), np.empty(0, np.int32)
        _, found, centres = cv2.kmeans(points.astype(np.float32), count, labels, stop, attempts, cv2.KMEANS_PP_CENTERS)
        return centres, found.ravel()

    with ThreadPoolExecutor(1) as thread:  # OpenCV's generator belongs to a thread, so the caller's keeps its state
        return thread.submit(cluster).result()


def logit_weights(centres: Array) -> Array:
    """(vectors, length + 1, WIDTH). Less what all clusters share, the logits are linear in (descriptor, 1)."""
    count, length = centres.shape
    rows = SHARPNESS * np.c_[2 * centres, -(centres**2).sum(axis=1)]
    unused = np.tile([0] * length + [UNUSED], (padded_length(count) - count, 1))
    return np.ascontiguousarray(np.r_[rows, unused].reshape(-1, WIDTH, length + 1).swapaxes(1, 2), np.float32)


@kernel
def softmax(logits: Array, posteriors: Array) -> None:
    """Turn each row of logits, which it overwrites, into bytes that sum to about 255."""
    count, clusters = logits.shape
    for at in range(0, logits.size, WIDTH):
        store(logits, at, _exp(load(logits, at)))
    for row in range(count):
        first = row * clusters
        mass = load(logits, first)
        for at in range(first + WIDTH, first + clusters, WIDTH):
            mass += load(logits, at)
        scale = np.float32(255) / total(mass)
        for at in range(first, first + clusters, WIDTH):
            store(posteriors, at, load(logits, at) * scale + 0.5)


@kernel
def _exp(x: float) -> float:
    """exp(x / 64) by its series, squared six times: within 0.4 % for the logits that occur."""
    y = 1 + x * (1 / 64 + x * (1 / 64**2 / 2 + x * (1 / 64**3 / 6)))
    for _ in range(6):
        y *= y
    return y
