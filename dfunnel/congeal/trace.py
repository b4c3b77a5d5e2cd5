"""How one view's congealing went, as a few of its images show it. Only the pages read this."""

from collections.abc import Sequence

import numpy as np

from dfunnel.congeal.field import mean_field
from dfunnel.congeal.level import Level
from dfunnel.congeal.loop import ImageStates
from dfunnel.geometry.matrices import fitting, identities
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

FOLLOWED = 64  # images: enough for a smooth mean, at little cost for each iteration
SIDE = 160  # pixels along the longer side of a mean


class Trace:
    def __init__(self) -> None:
        self.entropies: list[list[float]] = []  # bits, for each level: before it, and after each iteration
        self.means: list[Array] = []  # at the start, and after each iteration
        self.images: Sequence[WorkingImage] = ()  # at the end, some inliers
        self.transforms = identities(0)

    def begin_level(self, level: Level, sample: Sequence[WorkingImage], transforms: Array) -> None:
        self.images, self.transforms = sample[:FOLLOWED], transforms[:FOLLOWED]
        self._level, self._posteriors = level, level.describe(self.images, self.transforms)
        self.entropies.append([level.entropy(level.field_of(self._posteriors))])
        if not self.means:
            self._add_mean(self.transforms)

    def add_iteration(self, states: ImageStates) -> None:
        """`states` are the sample's."""
        moves, level = states.moves[:FOLLOWED], self._level
        total = level.sum_posteriors(self._posteriors, moves, np.ones(len(moves), bool))
        self.entropies[-1].append(level.entropy(mean_field(total, len(moves))))
        self._add_mean(level.transforms_after(self.transforms, moves))

    def end(self, inliers: Sequence[WorkingImage], transforms: Array) -> None:
        self.images, self.transforms = inliers[:FOLLOWED], transforms[:FOLLOWED]
        del self._posteriors

    def _add_mean(self, transforms: Array) -> None:
        frame = self._level.frame
        to_mean, size = fitting(frame.size, SIDE, enlarge=True)
        matrices = frame.to_originals(self.images, transforms) @ np.linalg.inv(to_mean @ frame.to_pixels)
        patches = [image.resample(matrix, size) for image, matrix in zip(self.images, matrices, strict=True)]
        self.means.append(np.asarray(np.mean(patches, axis=0, dtype=np.float32), np.uint8))
