"""Whether congealing worked. Likelihood cannot say, since a wider search raises it for unrelated pictures too.

Each half of a sample is congealed alone, and images of the other half are searched for with its fields. If the result
is real, they land where it has them, and they match far better than scrambled images do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfunnel.congeal.starts import from_seed
from dfunnel.congeal.trial import Start, Trial
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, pick
from dfunnel.settings import CongealSettings

HELD_OUT = 20  # images that each half is tried on: enough for a median
CONTROLS = 10  # scrambled images likewise
AGREES = 5.0  # units: collections that align give 0 to 3, and those that do not give 8 and more
DISAGREES = 12.0  # units: one half may be weak by chance, but not so weak
LOST = 8.0  # units from its place, which is a fifth of a face's features
FEW_LOST = 0.4, 0.25  # of the held-out images that match better than chance; and from a seed, which is luckier
CHANCE = 0.3  # of the held-out images' likelihood, that scrambled ones may reach: unrelated pictures give 0.4 or more
CUT = 0.4, 0.6  # of the side, where a scrambled image is cut: far beyond the reach of any search


@dataclass(frozen=True)
class Half:
    trial: Trial
    rows: Array  # of the sample: its own, then the held-out ones
    transforms: Array  # of those
    scores: Array  # of the held-out ones
    controls: Array  # the scores of scrambled images

    @classmethod
    def of(
        cls, images: Sequence[WorkingImage], first: int, frame: Frame, settings: CongealSettings, start: Start
    ) -> Half:
        own, others = np.arange(first, len(images), 2), np.arange(1 - first, len(images), 2)[:HELD_OUT]
        trial = Trial.run(pick(images, own), frame, settings, start)
        transforms, scores = trial.place(pick(images, others))
        controls = trial.place(scrambled(pick(images, others), CONTROLS, settings.seed))[1]
        return cls(trial, np.r_[own, others], np.r_[trial.transforms, transforms], scores, controls)

    def disagreement(self, transforms: Array) -> float:
        """With a result for the whole sample. Only the better matches count, since the rest may show other things."""
        return float(np.median(self._distances(transforms)[self.scores >= np.median(self.scores)]))

    def confirms(self, transforms: Array) -> bool:
        matched = self.scores > np.median(self.controls)
        lost = matched & (self._distances(transforms) > LOST)
        most = FEW_LOST[self.trial.start is from_seed] * matched.sum()
        return self.beats_chance and self.disagreement(transforms) < AGREES and lost.sum() <= most

    def _distances(self, transforms: Array) -> Array:
        return self.trial.distances(transforms[self.rows], self.transforms)[-len(self.scores) :]

    @property
    def beats_chance(self) -> bool:
        """The fewer the held-out images, the further they must stand out."""
        score, chance = float(np.quantile(self.scores, 0.6)), float(np.median(self.controls))
        margin = 5 / math.sqrt(len(self.scores)) * float(self.controls.std())
        return chance < CHANCE * score and score - chance > margin


@dataclass(frozen=True)
class CrossCheck:
    halves: tuple[Half, ...]

    @classmethod
    def run(cls, images: Sequence[WorkingImage], frame: Frame, settings: CongealSettings, start: Start) -> CrossCheck:
        return cls(tuple(Half.of(images, first, frame, settings, start) for first in (0, 1)))

    def confirms(self, transforms: Array) -> bool:
        """A result for the sample, which may have more images than were checked."""
        apart = max(half.disagreement(transforms) for half in self.halves)
        # The start that tries most agrees by chance most often.
        limit = LOST if self.halves[0].trial.start is from_seed else DISAGREES
        return apart < limit and any(half.confirms(transforms) for half in self.halves)


def scrambled(images: Sequence[WorkingImage], count: int, seed: int) -> list[WorkingImage]:
    """Pictures with nothing in common. Each is an image cut into quarters that change places, so that it keeps its
    texture, noise and any regular pattern, but has its object in pieces at the corners."""
    rng, found = np.random.default_rng(seed), []
    for image in pick(images, np.arange(count) % len(images)):
        across, down = (rng.uniform(*CUT, 2) * image.box[2:] * image.from_original[0, 0]).astype(int).tolist()
        found.append(image.with_pixels(np.roll(image.pixels, (down, across), axis=(0, 1))))
    return found
