"""The first templates, from a sample's glimpses in memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dfunnel.congeal.views import MIN_VIEW
from dfunnel.features.codebook import kmeans
from dfunnel.geometry.matrices import as_pairs, is_mirrored
from dfunnel.geometry.pca import principal_components
from dfunnel.rows import Array, pick
from dfunnel.semantic.loop import Glimpses, Iteration, inlier_threshold, iterate
from dfunnel.semantic.matching import Match
from dfunnel.semantic.template import Template
from dfunnel.settings import CongealSettings

SEEDS = 8  # images tried as the first template, so that one of them is likely to be typical
SEED_TRIALS = 10  # images that are matched to each of those
TRIES = 3  # of the best seeds, that the sample is congealed from: one alone may settle on some part of the background
MOST = 0.4  # the quantile of the scores that a template is judged by, so that it must suit most images
ITERATIONS = 3  # from a seed
COMPONENTS = 4  # of the images' shapes, that k-means sees: the broadest differences, where views lie
FACING = 6.0  # times the spread of the first of those, between an image and one that faces the other way
UNLIKE = 0.5  # of the likeness within two groups, below which that between them makes them two kinds


def from_seeds(sample: Sequence[Glimpses], settings: CongealSettings, tries: int = TRIES) -> Iteration:
    """Congeal from each of the few images that the others match best, and keep the best result."""
    seeds = []
    for row, glimpses in enumerate(sample[:SEEDS]):
        others = [*sample[:row], *sample[row + 1 :]][-SEED_TRIALS:] or sample
        for template in Template.seeds(glimpses[0]):
            scores = (seed := Iteration((template,), settings)).place(others).scores
            seeds.append((np.quantile(scores, MOST), replace(seed, threshold=inlier_threshold(scores))))
    settled = [_settled(sample, seed) for _, seed in sorted(seeds, key=lambda each: -each[0])[:tries]]
    best, matches = max(
        ((each, each.place(sample)) for each in settled), key=lambda each: np.quantile(each[1].scores, MOST)
    )
    return _mirrored(best) if is_mirrored(matches.transforms).mean() > 0.5 else best


def main_kind(sample: Sequence[Glimpses], whole: Iteration) -> Iteration:
    """If the template has become a blend of several kinds of object, start again from the commonest."""
    while (rows := _larger_kind(sample, whole)) is not None:
        whole = from_seeds(sample := pick(sample, rows), whole.settings)
    return whole


def _larger_kind(sample: Sequence[Glimpses], iteration: Iteration) -> Array | None:
    """Its rows, if the template's inliers fall into two groups that are much less like each other than themselves."""
    active, matches = iteration.templates[0].active, [iteration.best(glimpses)[1] for glimpses in sample]
    rows = np.flatnonzero([each.score >= iteration.threshold for each in matches])
    if len(rows) < 2 * MIN_VIEW:
        return None
    looks = np.array([(each.features * np.sqrt(active.weights)[:, None]).ravel() for each in pick(matches, rows)])
    side = (looks - looks.mean(axis=0)) @ principal_components(looks - looks.mean(axis=0), 1)[0][0] > 0
    if min(side.sum(), (~side).sum()) < MIN_VIEW:
        return None
    likeness, together = looks @ looks.T, side[:, None] == side
    within = likeness[together & ~np.eye(len(rows), dtype=bool)].mean()
    return rows[side == (side.mean() > 0.5)] if likeness[~together].mean() < UNLIKE * within else None


def split_into_views(sample: Sequence[Glimpses], whole: Iteration) -> Iteration:
    """Cluster the images by their shapes and by which way they face, and congeal the clusters apart. The largest view
    comes first."""
    settings, matches = whole.settings, [whole.best(glimpses)[1] for glimpses in sample]
    shapes = _shapes(matches)
    scores = shapes @ principal_components(shapes, COMPONENTS)[0].T
    away = np.array([is_mirrored(each.transform) and not settings.mirror for each in matches])
    points = np.c_[scores, FACING * scores[:, 0].std() * away]
    groups, templates = kmeans(points, settings.views, settings.seed, iterations=30, attempts=5)[1], []
    for group in np.unique(groups):
        first = _mirrored(whole) if away[groups == group].mean() > 0.5 else whole
        templates.append(_settled(pick(sample, np.flatnonzero(groups == group)), first).templates[0])
    views = _settled(sample, replace(whole, templates=tuple(templates)))
    sizes = np.bincount(views.place(sample).views, minlength=len(templates))
    kept = np.argsort(-sizes, kind="stable")[: max(1, np.sum(sizes >= MIN_VIEW))]
    return replace(views, templates=tuple(pick(views.templates, kept)))


def _mirrored(iteration: Iteration) -> Iteration:
    return replace(iteration, templates=tuple(each.mirrored() for each in iteration.templates))


def _settled(sample: Sequence[Glimpses], iteration: Iteration) -> Iteration:
    return iterate(lambda each: each.run(sample), iteration, ITERATIONS)


def _shapes(matches: Sequence[Match]) -> Array:
    """What each image's similarity leaves unaligned: that changes with the view, and little with colour or coat."""
    active = matches[0].template.active
    vectors = as_pairs(np.array([each.shifts[active.cells] * np.sqrt(active.weights) for each in matches]))
    centred: Array = (vectors - vectors.mean(axis=0)).reshape(len(matches), -1)
    return centred
