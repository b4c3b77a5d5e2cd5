"""The coarse search: try an image at many angles, scales and shifts against one sharp, coarse field."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.congeal import search
from dfunnel.congeal.level import Level
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.matrices import MIRROR, identities, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, Table

SPACING = 5.6  # units between cells, as at congealing's first level, whose Newton steps reach furthest
TURN = 25.0  # degrees between the angles tried; the Newton steps that follow cover half of that
TRIAL_CELLS = 128  # enough to tell which trial is worth refining
ZOOMS = (0.78, 1.0, 1.28)  # as far apart as Newton steps can bridge
SHIFTS = np.arange(-4, 5) * 12.0  # units: two cells apart, and up to a fifth of the frame


@dataclass(frozen=True)
class Placements(Table):
    """Where images lie in the frame."""

    transforms: Array  # (n, 3, 3)
    scores: Array  # likelihoods
    views: Array

    @classmethod
    def as_framed(cls, count: int) -> Placements:
        return cls(identities(count), np.zeros(count), np.zeros(count, int))


@dataclass(frozen=True)
class CoarseSearch:
    level: Level
    field: Array

    def locate(self, image: WorkingImage, starts: Array | None = None) -> tuple[Array, Array]:
        """The best transform near each start (by default, each angle that the family allows), and its likelihood."""
        starts = self._turns if starts is None else starts
        posteriors = self.level.describe([image] * len(starts), starts, self._wide_grid)
        best = [search.likelihoods(x[None], self._trials, self._sparse_system).argmax() for x in posteriors]
        moves, scores = search.maximise_likelihood(posteriors, self._trials[best], self._system)
        return self.level.transforms_after(starts, moves, self._wide_grid), scores

    @cached_property
    def _system(self) -> search.NewtonSystem:
        return self.level.newton_system(self.field)

    @cached_property
    def _sparse_system(self) -> search.NewtonSystem:
        return self.level.newton_system(self.field, TRIAL_CELLS)

    @cached_property
    def _turns(self) -> Array:
        """About the image's centre: angles a TURN apart or less, and their mirror images if those are allowed."""
        family = self.level.family
        reach = family.rotation if family.wide else min(family.rotation, TURN)
        steps = int(np.ceil(reach / TURN)) * family.turns
        angles = np.linspace(-reach, reach, 2 * steps + 1) * bool(steps)
        turns = similarity(angle=np.radians(angles[angles > -180]))
        return np.concatenate([turns, MIRROR @ turns]) if family.mirror else turns

    @cached_property
    def _wide_grid(self) -> Grid:
        points = self.level.grid.points
        return Grid.covering(points[0, 0] + SHIFTS[0], points[-1, -1] + SHIFTS[-1], self.level.grid.spacing)

    @cached_property
    def _trials(self) -> Array:
        shifts = SHIFTS / self.level.grid.spacing
        x, y, zoom = (axis.ravel() for axis in np.meshgrid(shifts, shifts, ZOOMS if self.level.family.rescales else 1))
        to_wide_grid = np.linalg.inv(self._wide_grid.to_frame) @ self.level.from_cells
        return search.unbent(to_wide_grid @ similarity(x, y, 0, zoom))


def initial_placements(searches: Sequence[CoarseSearch], images: Sequence[WorkingImage]) -> Placements:
    """Each image in the view whose search matches it best; or, with no searches, as it was framed."""
    placed = Placements.as_framed(len(images))
    for row, image in enumerate(images if searches else ()):
        found, scores = map(np.array, zip(*(each.locate(image) for each in searches), strict=True))
        view, start = np.unravel_index(scores.argmax(), scores.shape)
        placed.transforms[row], placed.scores[row], placed.views[row] = found[view, start], scores[view, start], view
    return placed
