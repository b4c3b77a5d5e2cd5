"""The template: the mean of the warped images' features, and how far they stray from it at each cell."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from dfunnel.features.simd import kernel
from dfunnel.rows import Array

ONE = 2**14  # a feature of 1. Images are summed in integers, so that their order does not matter.
SEEN = 0.3  # of the images: a cell that lies inside fewer does not count
EVENED = 1.0  # times the mean variance, added to each cell's, so that no spot that all share outweighs the object
LEAST_VARIANCE = 2e-4  # what resampling leaves even between copies of one image


@dataclass(frozen=True)
class DenseTemplate:
    features: Array  # (channels, rows, columns)
    precision: Array  # (rows, columns): the inverse of a feature's variance, or 0 where a cell does not count

    @classmethod
    def of_sums(cls, sums: Array, images: int) -> DenseTemplate:
        means = sums[:-1] / sums[-1].clip(1)
        variance = (means[-1] - (means[:-1] ** 2).mean(axis=0)).clip(0)
        variance, counts = cv2.GaussianBlur(variance, (0, 0), 1.2), sums[-1] > SEEN * images * ONE
        floor = EVENED * float(np.average(variance, weights=counts + 1e-9)) + LEAST_VARIANCE
        return cls(means[:-1].astype(np.float16), (counts / (variance + floor)).astype(np.float32))

    def slopes(self, spacing: float) -> Array:
        """(2, channels, rows, columns): the features' derivatives in x and y. Five points keep a thin line's."""
        stencil = np.array([[1, -8, 0, 8, -1]], np.float32) / np.float32(12 * spacing)
        channels = self.features.astype(np.float32)
        return np.array(
            [
                [cv2.filter2D(each, -1, k, borderType=cv2.BORDER_REPLICATE) for each in channels]
                for k in (stencil, stencil.T)
            ]
        )


def sums_of(described: Iterable[tuple[Array, Array]], shape: tuple[int, ...]) -> Array:
    """Of features of this shape, at the cells that lie inside their images; then of their mean squares; and of 1."""
    sums = np.zeros((shape[0] + 2, *shape[1:]), np.int64)
    for features, inside in described:
        _add(sums, features, inside)
    return sums


@kernel
def _add(sums: Array, features: Array, inside: Array) -> None:
    channels, rows, columns = features.shape
    for row in range(rows):
        for channel in range(channels):
            for column in range(columns):
                value = features[channel, row, column] * inside[row, column]
                sums[channel, row, column] += np.int64(np.rint(value * ONE))
                sums[channels, row, column] += np.int64(np.rint(value * value * (ONE / channels)))
        for column in range(columns):
            sums[channels + 1, row, column] += np.int64(inside[row, column] * ONE)
