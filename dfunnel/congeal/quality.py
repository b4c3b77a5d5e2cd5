"""Quality: an image's likelihood under the last field, judged against what is usual in its collection."""

from dataclasses import dataclass, replace

import numpy as np

from dfunnel.congeal.family import unmirrored
from dfunnel.geometry.matrices import Array, angle_of, scale_of

POOR = 0.25  # of the median quality
# Unrelated pictures reach a median quality of nearly this by being moved to match each other.
CHANCE = {"sift": 0.2, "intensity": 0.03}
DOUBTFUL = 0.5  # of the median quality: an image below this gets the second pass,
DOUBTFUL_SHARE = 0.08  # and so does this share of the collection, from the bottom
ODDNESS = 0.2  # of the median quality: what a pose costs for each e-fold of its rarity
LEAST_SPREAD = np.array([3, 3, 0.03, 0.03])  # units, units, radians, log scale: no collection is framed more exactly


@dataclass(frozen=True)
class QualityStatistics:
    """What is usual in a collection."""

    median: float  # quality
    has_structure: bool
    doubtful: float  # the merit below which an image is searched for again
    middle: Array  # (4,): shift in x and y, angle and log scale
    spread: Array  # (4,)

    @classmethod
    def of(cls, poses: Array, scores: Array, features: str) -> "QualityStatistics":
        terms = _terms(poses)
        middle, median = np.median(terms, axis=0), float(np.median(scores))
        spread = 1.48 * np.median(np.abs(terms - middle), axis=0) + LEAST_SPREAD
        norms = cls(median, median > CHANCE[features], 0, middle, spread)
        return replace(
            norms, doubtful=max(DOUBTFUL * median, float(np.quantile(norms.merit(poses, scores), DOUBTFUL_SHARE)))
        )

    @property
    def threshold(self) -> float:
        """The quality below which an image is poor. Where there is no common structure, every image is."""
        return POOR * self.median if self.has_structure else np.inf

    @property
    def reason(self) -> str:
        if self.has_structure:
            return "it matches the others weakly: it may be misaligned, hidden or show something else"
        return "the collection has no common structure to align it with"

    def merit(self, poses: Array, scores: Array) -> Array:
        """Quality less a charge for an unusual pose: a chance match far away should not beat a fair one nearby."""
        oddness = (((_terms(poses) - self.middle) / self.spread) ** 2).sum(axis=-1)
        merits: Array = scores - ODDNESS * abs(self.median) * np.log1p(oddness / 9)
        return merits


def _terms(poses: Array) -> Array:
    plain = unmirrored(poses)
    return np.stack([plain[:, 0, 2], plain[:, 1, 2], angle_of(plain), np.log(scale_of(plain))], axis=-1)
