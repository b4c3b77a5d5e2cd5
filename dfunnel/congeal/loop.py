"""The paper's main loop: move each image to raise its likelihood under the field, then take the field again.

An image's *posteriors* say, at each *cell* of the level's grid, how much it looks like each cluster of the codebook.
The *field* is the mean of the images' posteriors.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dfunnel.congeal import search
from dfunnel.congeal.field import mean_field, softened, without
from dfunnel.congeal.level import Level
from dfunnel.rows import Array, Table

SETTLED = 0.22  # cells that the median image moves: further iterations of the same level then gain nothing
OUTLIER = 0.25  # of the median likelihood: an image below this shows something else, and would blur the field
NO_MATCH = 0.01  # a median likelihood so low that no image can be called an outlier


@dataclass(frozen=True)
class ImageStates(Table):
    """Where images stand within a level."""

    moves: Array  # (n, 2, 9), from where they were described: see search.py
    scores: Array  # likelihoods
    inliers: Array  # whether each is part of the field


@dataclass(frozen=True)
class Iteration:
    level: Level
    field: Array  # that the images are matched to
    count: int  # of the images in it
    threshold: float = -np.inf  # the likelihood that an image needs to be part of the next one
    leave_one_out: bool = False  # whether each image is matched to the field of the others

    def run(self, posteriors: Array, states: ImageStates) -> tuple[ImageStates, Array]:
        """Move a chunk of images. Returns their new states, and the sum that they add to the next field."""
        if self.leave_one_out:
            moves, scores = self._match_to_others(posteriors, states)
        else:
            moves, scores = search.maximise_likelihood(posteriors, states.moves, self._newton_system)
        inliers = scores >= self.threshold
        return ImageStates(moves, scores, inliers), self.level.sum_posteriors(posteriors, moves, inliers)

    def _match_to_others(self, posteriors: Array, states: ImageStates) -> tuple[Array, Array]:
        """In a small set, an image's own share of the field would hold it where it is."""
        moves, scores = states.moves.copy(), np.zeros(len(states))
        for one in (slice(row, row + 1) for row in range(len(states))):
            own = self.level.sum_posteriors(posteriors[one], moves[one], states.inliers[one])
            others = self.level.newton_system(softened(without(self.field, self.count, own), self.count))
            moves[one], scores[one] = search.maximise_likelihood(posteriors[one], moves[one], others)
        # The mean of all n images lies 1/n of the way back from that of the others, so two images meet half way.
        return moves + (states.moves - moves) / self.count, scores

    @cached_property
    def _newton_system(self) -> search.NewtonSystem:
        return self.level.newton_system(softened(self.field, self.count))


# Calls `iteration.run` on every chunk of the images, joins their new states, and adds up their sums.
# On a cluster it is `StoredImages.described`, in pipeline/stored_images.py.
type MapReduce = Callable[[Iteration, ImageStates], tuple[ImageStates, Array]]


def iterate(
    map_reduce: MapReduce, iteration: Iteration, states: ImageStates, max_iterations: int
) -> Iterator[tuple[Iteration, ImageStates]]:
    """Congeal until the images settle. Yields each iteration, with the states that it left the images in."""
    level = iteration.level
    for number in range(max_iterations):
        moved, posterior_sum = map_reduce(iteration, states)
        if not moved.inliers.any():  # in a very small set, every likelihood may fall at once
            moved, posterior_sum = map_reduce(replace(iteration, threshold=-np.inf), states)
        yield iteration, moved
        if number > 0 and np.median(level.distances(states.moves, moved.moves)) < SETTLED:
            return
        states, count = moved, int(moved.inliers.sum())
        field = mean_field(posterior_sum, count)
        iteration = Iteration(level, field, count, inlier_threshold(states.scores), iteration.leave_one_out)


def inlier_threshold(scores: Array) -> float:
    median = float(np.median(scores))
    return OUTLIER * median if median > NO_MATCH else -np.inf


def initial_states(level: Level, inliers: Array) -> ImageStates:
    """The states of images that have just been described."""
    return ImageStates(level.no_moves(len(inliers)), np.zeros(len(inliers)), inliers)
