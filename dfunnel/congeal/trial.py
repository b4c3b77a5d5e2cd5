"""A trial: a small sample, congealed quickly in memory from one kind of start."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfunnel.congeal.funnel import View
from dfunnel.congeal.image_set import InMemory
from dfunnel.congeal.levels import QUICK, congeal_view
from dfunnel.congeal.starts import as_framed
from dfunnel.geometry.frame import SPAN, Frame
from dfunnel.geometry.matrices import apart, identities
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array
from dfunnel.settings import CongealSettings

PROBE = SPAN / 8  # units from the window's centre to the sides of the square that distances are measured on
# Gives the transforms that a sample's images start from: see starts.py.
type Start = Callable[[Sequence[WorkingImage], Frame, CongealSettings], Array]


@dataclass(frozen=True)
class Trial:
    images: Sequence[WorkingImage]
    frame: Frame
    settings: CongealSettings
    start: Start
    view: View
    transforms: Array
    scores: Array

    @classmethod
    def run(cls, images: Sequence[WorkingImage], frame: Frame, settings: CongealSettings, start: Start) -> Trial:
        found = congeal_view(
            InMemory(images), np.arange(len(images)), images, start(images, frame, settings), frame, settings, QUICK
        )
        return cls(images, frame, settings, start, *found)

    @property
    def quality(self) -> float:
        """It compares starts, but cannot tell whether any worked: a wider search raises it for any pictures."""
        return float(self.scores.mean())

    def place(self, images: Sequence[WorkingImage]) -> tuple[Array, Array]:
        """Other images' transforms and likelihoods, each searched for widely and with no charge for an unusual
        place, so that an image which nothing holds does not simply stay where it was."""
        transforms, scores = identities(len(images)), np.full(len(images), -np.inf)
        anywhere = replace(self.view.statistics, spread=np.full(4, np.inf))
        if self.start is as_framed:
            transforms, scores = self.view.first_pass(images, transforms)
        return replace(self.view, statistics=anywhere).second_pass(images, transforms, scores)

    def distances(self, theirs: Array, ours: Array) -> Array:
        """How far apart another result and this one put each image, in units."""
        return apart(theirs, ours, self.view.levels[-1].level.window.centre, PROBE)

    def distances_from(self, other: Trial) -> Array:
        """Likewise, on the images that both have, however each prepared them."""
        count = min(len(self.images), len(other.images))
        theirs, ours = (each.frame.to_originals(each.images, each.transforms)[:count] for each in (other, self))
        return self.distances(theirs, ours)
