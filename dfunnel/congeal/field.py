"""The distribution field D_i(k), the mean of the aligned images' posteriors, and its entropy.

A field is laid out like one image's posteriors. It is kept as uint16, and summed across images in integers, so that
it does not depend on the order in which they were added.
"""

import cv2
import numpy as np

from dfunnel.geometry.matrices import Array

ONE = 65535
MOST_IMAGES = 16_000_000  # whose posteriors sum within 32 bits
SMALL = 48  # images: in a field of no more than this, each one's own detail shows
BLUR = 2.4  # cells, over √images
PRIOR = 3.0  # images' worth of the mean distribution
_CLUSTERS = (0, 3)  # the axes that run over k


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
    if count > SMALL:
        return field
    blurred = np.array([cv2.GaussianBlur(block, (0, 0), BLUR / np.sqrt(count)) for block in field.astype(np.float32)])
    share = np.float32(PRIOR / (PRIOR + count))
    soft: Array = blurred + share * (blurred.mean(axis=(1, 2), keepdims=True) - blurred)
    return soft.astype(np.uint16)


def probabilities(field: Array) -> Array:
    return field * np.float32(1 / ONE)


def entropy(field: Array) -> Array:
    """(rows, columns): equation 1, in bits."""
    d = probabilities(field)
    bits: Array = -(d * np.log2(d + 1e-9)).sum(axis=_CLUSTERS)
    return bits


def log_ratio(field: Array, weights: Array, floor: float) -> Array:
    """log D_i(k) less the log of the mean distribution: the evidence that cluster k gives of being at place i."""
    d = probabilities(field) + np.float32(floor)
    mean = np.einsum("brck,rc->bk", d, (weights / weights.sum()).astype(np.float32))
    evidence: Array = np.log(d / mean[:, None, None])
    return evidence


def information(field: Array) -> Array:
    """(rows, columns): how far each place's distribution is from the mean one, as a KL divergence."""
    nats: Array = (probabilities(field) * log_ratio(field, np.ones(field.shape[1:3]), 1e-4)).sum(axis=_CLUSTERS)
    return nats.clip(0)
