"""The main loop: find the template in each image's glimpses, then take the template again from what was found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dfunnel.congeal.family import UPRIGHT, mean_direction
from dfunnel.congeal.quality import MAD_TO_SIGMA
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.matrices import identities
from dfunnel.rows import Array, Table, pick
from dfunnel.semantic.basis import LENGTH
from dfunnel.semantic.cells import CELLS
from dfunnel.semantic.glimpse import Glimpse
from dfunnel.semantic.matching import Match, Turning, match
from dfunnel.semantic.template import Template
from dfunnel.settings import CongealSettings

SIGMAS = 5.0  # below the usual score, for an outlier
OUTLIER = 0.5, 0.62  # of the usual score: the limits on that
USUAL = 0.7  # the quantile that is taken as usual
ONE = 2**14  # a contribution of 1. Images are summed in integers, so that their order does not matter.
type Glimpses = Sequence[Glimpse]  # of one image


@dataclass(frozen=True)
class Matches(Table):
    transforms: Array  # (n, 3, 3): similarities from the template's cells to the originals
    stretches: Array  # (n, 3, 3): what makes each of those the best affine transform, if applied first
    scores: Array
    views: Array

    @classmethod
    def none(cls) -> Matches:
        return cls(identities(0), identities(0), np.zeros(0), np.zeros(0, int))


@dataclass(frozen=True)
class Iteration:
    templates: tuple[Template, ...]  # one to a view
    settings: CongealSettings
    threshold: float = -np.inf  # the score that an image needs to be part of the next template
    mirrors: bool = True  # are tried even unasked, so that an image which needs one is known

    def run(self, images: Sequence[Glimpses]) -> tuple[Matches, Array]:
        """Match a chunk of images. Returns the sums that they add to the next templates too: a row more than there
        can be cells, which counts them."""
        found, sums = [self.best(each) for each in images], np.zeros((len(self.templates), CELLS + 1, LENGTH + 3), int)
        matches = _table(found)
        for view, each in pick(found, np.flatnonzero(matches.scores >= self.threshold)):
            sums[view, : each.shifts.size] += np.rint(each.contribution * ONE).astype(int)
            sums[view, -1] += ONE
        return matches, sums

    def place(self, images: Sequence[Glimpses]) -> Matches:
        return _table([self.best(each) for each in images])

    def following(self, matches: Matches, sums: Array) -> Iteration:
        """With new templates, which are upright if the images have a way up. A view that has no images stays."""
        templates = list(self.templates)
        for view in np.flatnonzero(sums[:, -1, 0]).tolist():
            old, total = templates[view], sums[view]
            means = (total[: old.window.size] / total[-1]).astype(np.float32).reshape(*old.window.shape, -1)
            direction = mean_direction(matches.transforms[(matches.views == view) & (matches.scores >= self.threshold)])
            up = abs(direction) / direction if abs(direction) > UPRIGHT else 1
            templates[view] = Template.of_means(means, up, is_flat=self.settings.window == "none")
        return replace(self, templates=tuple(templates), threshold=inlier_threshold(matches.scores))

    def grids(self, matches: Matches) -> list[Grid]:
        """The glimpse of each image that would show it as its template is."""
        sizes = [self.templates[view].size for view in matches.views.tolist()]
        return list(map(Grid, matches.transforms, sizes, strict=True))

    def wanted(self, glimpses: Glimpses) -> Grid:
        """Likewise, for one image."""
        found = self.best(glimpses)[1]
        return Grid(found.transform, found.template.size)

    def best(self, glimpses: Glimpses) -> tuple[int, Match]:
        """The view, and the match."""
        mirrors = [each.mirrored for each in glimpses if self.mirrors]
        tried = [
            (view, match(template, each, self.turning))
            for view, template in enumerate(self.templates)
            for each in (*glimpses, *mirrors)
        ]
        return max(tried, key=lambda each: float(self.turning.evidence(each[1].transform, each[1].score)))

    @cached_property
    def turning(self) -> Turning:
        return Turning.of(self.settings)


def _table(found: Sequence[tuple[int, Match]]) -> Matches:
    return Matches(
        np.array([each.transform for _, each in found]).reshape(-1, 3, 3),
        np.array([each.stretch for _, each in found]).reshape(-1, 3, 3),
        np.array([each.score for _, each in found], float),
        np.array([view for view, _ in found], int),
    )


# Calls `iteration.run` on every chunk of the images' glimpses, joins their matches, and adds up their sums.
type MapReduce = Callable[[Iteration], tuple[Matches, Array]]


def iterate(map_reduce: MapReduce, iteration: Iteration, count: int) -> Iteration:
    """The iteration that follows so many others."""
    for _ in range(count):
        iteration = iteration.following(*map_reduce(iteration))
    return iteration


def usual_score(scores: Array) -> float:
    """Among the images that come near the best few, since most may be outliers."""
    best = np.sort(scores)[-max(3, len(scores) // 10) :]
    return float(np.quantile(scores[scores >= min(best[0], OUTLIER[0] * best[0])], USUAL)) if len(best) else 1.0


def inlier_threshold(scores: Array) -> float:
    """An image below this shows something else. The closer the scores lie together, the higher it is, since objects of
    a similar kind can reach half of them."""
    (least, most), usual = OUTLIER, usual_score(scores)
    inliers = scores[scores >= least * usual]
    spread = MAD_TO_SIGMA * float(np.median(abs(inliers - np.median(inliers)))) if len(inliers) else 0
    return min(max(usual - SIGMAS * spread, least * usual), most * usual)
