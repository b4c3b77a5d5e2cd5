"""The distribution field D_i(k), the mean of the aligned images' posteriors, and its entropy.

A field is (rows, columns, clusters) of uint16. Images are summed in integers, so that it does not depend on the order
in which they were added.
"""

import cv2
import numpy as np

from dfunnel.rows import Array

ONE = 65535  # a probability of 1
MAX_IMAGES = 16_000_000  # whose posteriors sum within 32 bits
SMALL_SET = 48  # images: in a field of no more than this, each one's own detail shows
BLUR = 2.4  # cells, over √images: about the misalignment that a larger set would average over
PRIOR = 3.0  # images' worth of the mean distribution, which stands in for the images that a small set lacks
UNSEEN = 1e-4  # the probability of a cluster that no image shows at a place, which keeps its logarithm finite


def mean_field(total: Array, count: int) -> Array:
    """The field of `count` images whose posteriors sum to `total`."""
    field: Array = (total.astype(np.int64) * (ONE // 255) // max(count, 1)).astype(np.uint16)
    return field


def without(field: Array, count: int, own: Array) -> Array:
    """The field of `count` images with the posteriors of one of them taken out, if it was one of them."""
    if count < 2 or not own.any():
        return field
    others: Array = (field * np.float32(count) - own.astype(np.float32) * (ONE // 255)) / (count - 1)
    return others.clip(0, ONE).astype(np.uint16)


def softened(field: Array, count: int) -> Array:
    """A field of few images is mostly their own detail. Blur it, and draw it towards the mean distribution."""
    if count > SMALL_SET:
        return field
    blurred = cv2.GaussianBlur(field.astype(np.float32), (0, 0), BLUR / np.sqrt(count))
    share = np.float32(PRIOR / (PRIOR + count))
    soft: Array = blurred + share * (blurred.mean(axis=(0, 1)) - blurred)
    return soft.astype(np.uint16)


def probabilities(field: Array) -> Array:
    return field * np.float32(1 / ONE)


def entropy(field: Array) -> Array:
    """(rows, columns): equation 1, in bits."""
    d = probabilities(field)
    bits: Array = -(d * np.log2(d + 1e-9)).sum(axis=-1)
    return bits


def log_ratio(field: Array, weights: Array, floor: float) -> Array:
    """log D_i(k) less the log of the mean distribution: the evidence that cluster k gives of being at place i."""
    d = probabilities(field) + np.float32(floor)
    evidence: Array = np.log(d / np.einsum("rck,rc->k", d, (weights / weights.sum()).astype(np.float32)))
    return evidence


def information(field: Array) -> Array:
    """(rows, columns): how far each place's distribution is from the mean one, as a KL divergence."""
    nats: Array = (probabilities(field) * log_ratio(field, np.ones(field.shape[:2]), UNSEEN)).sum(axis=-1)
    return nats.clip(0)
