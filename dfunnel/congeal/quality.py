"""Quality: an image's likelihood under the last field, judged against what is usual in its collection."""

from dataclasses import dataclass, replace

import numpy as np

from dfunnel.congeal.family import unmirrored
from dfunnel.geometry.matrices import angle_of, scale_of
from dfunnel.rows import Array

MIN_QUALITY = 0.25  # of the usual quality: other objects fall below this, and few aligned ones do
CHANCE_QUANTILE = 0.9  # of scrambled images' qualities, which an image must also beat
SURE = 0.85  # of the usual quality: no other object reaches this
MIN_PEAK = 0.53  # of the usual height of the likelihood's peak, which an image between those must have
WEAK_MATCH = "it matches the others weakly: it may be misaligned, hidden or show something else"
NOT_ALIGNED = "the collection could not be aligned"
DOUBTFUL = 0.5  # of the median quality: an image below this gets the second pass,
DOUBTFUL_SHARE = 0.08  # and so does this share of the collection, which holds nearly all the lost images
PENALTY = 0.2  # of the median quality: what a transform costs for each e-fold of its rarity
MIN_SPREAD = np.array([3, 3, 0.03, 0.03])  # units, units, radians, log scale: no collection is framed more exactly
MAD_TO_SIGMA = 1.48  # for a normal distribution


@dataclass(frozen=True)
class QualityStatistics:
    """What is usual in a collection."""

    median: float  # quality
    aligned: bool  # the verdict on the collection: if it failed, every image is poor
    threshold: float  # the quality below which an image is poor
    sure: float  # and above which it is ok
    min_peak: float  # that it needs between the two
    doubtful: float  # the penalised score below which an image is searched for again
    middle: Array  # (4,): shift in x and y, angle and log scale
    spread: Array  # (4,)

    @classmethod
    def of(cls, transforms: Array, scores: Array) -> QualityStatistics:
        terms = _terms(transforms)
        middle, median = np.median(terms, axis=0), float(np.median(scores))
        spread = MAD_TO_SIGMA * np.median(np.abs(terms - middle), axis=0) + MIN_SPREAD
        statistics = cls(median, True, -np.inf, -np.inf, 0, 0, middle, spread)
        lowest = float(np.quantile(statistics.penalised_scores(transforms, scores), DOUBTFUL_SHARE))
        return replace(statistics, doubtful=max(DOUBTFUL * median, lowest))

    def calibrated(self, scores: Array, peaks: Array, controls: Array) -> QualityStatistics:
        """From a sample's qualities and peak heights, and the qualities that the same search finds by chance."""
        chance = float(np.quantile(controls, CHANCE_QUANTILE))
        real = scores >= min(chance, scores.max())  # many may be outliers
        usual, peak = float(np.median(scores[real])), float(np.median(peaks[real]))
        threshold = max(MIN_QUALITY * usual, min(chance, DOUBTFUL * usual))
        return replace(self, threshold=threshold, sure=SURE * usual, min_peak=MIN_PEAK * peak)

    def penalised_scores(self, transforms: Array, scores: Array) -> Array:
        """Quality less a charge for an unusual transform: a chance match far away should not beat a fair one nearby."""
        squares = (((_terms(transforms) - self.middle) / self.spread) ** 2).sum(axis=-1)
        penalised: Array = scores - PENALTY * abs(self.median) * np.log1p(squares / 3**2)  # little within three sigmas
        return penalised

    def are_doubtful(self, transforms: Array, scores: Array) -> Array:
        return self.penalised_scores(transforms, scores) < self.doubtful


def _terms(transforms: Array) -> Array:
    plain = unmirrored(transforms)
    return np.stack([plain[:, 0, 2], plain[:, 1, 2], angle_of(plain), np.log(scale_of(plain))], axis=-1)
