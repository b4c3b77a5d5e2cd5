"""The wide search: try an image at many angles, scales and shifts against one sharp, coarse field."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.congeal import search
from dfunnel.congeal.iteration import improve
from dfunnel.congeal.level import Level
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.matrices import MIRROR, Array, similarity
from dfunnel.geometry.working_image import WorkingImage

SPACING = 5.6  # units between a gate's cells
TURN = 25.0  # degrees between the angles tried; the Newton steps that follow cover half of that
TRIAL_CELLS = 128  # enough to tell which trial is worth climbing from
ZOOMS = (0.78, 1.0, 1.28)
SHIFTS = np.arange(-4, 5) * 12.0  # units


@dataclass(frozen=True)
class CoarseSearch:
    level: Level
    field: Array

    def locate(self, picture: WorkingImage, starts: Array | None = None) -> tuple[Array, Array]:
        """The best pose near each start (by default, each angle that the family allows), and its likelihood."""
        starts = self.turns if starts is None else starts
        posteriors = self.level.describe([picture] * len(starts), starts, self._wide_grid)
        best = [search.likelihoods(x[None], self._trials, self._sparse_guide).argmax() for x in posteriors]
        warps, scores = improve(posteriors, self._trials[best], self.guide)
        return self.level.moved(starts, warps, self._wide_grid), scores

    @cached_property
    def guide(self) -> search.NewtonSystem:
        return self.level.guide(self.field)

    @cached_property
    def _sparse_guide(self) -> search.NewtonSystem:
        return self.level.guide(self.field, TRIAL_CELLS)

    @cached_property
    def turns(self) -> Array:
        """Poses about the image's centre: angles a TURN apart or less, and their mirror images if those are allowed."""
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
        return search.unbent(
            np.linalg.inv(self._wide_grid.to_frame) @ self.level.from_cells @ similarity(x, y, 0, zoom)
        )


def enter(gates: Sequence[CoarseSearch], pictures: Sequence[WorkingImage]) -> tuple[Array, Array, Array]:
    """Each picture's best gate, its pose there and its likelihood."""
    views, poses, scores = np.zeros(len(pictures), int), np.empty((len(pictures), 3, 3)), np.empty(len(pictures))
    for i, picture in enumerate(pictures):
        found, likelihoods = (np.array(part) for part in zip(*(gate.locate(picture) for gate in gates), strict=True))
        views[i], start = np.unravel_index(likelihoods.argmax(), likelihoods.shape)
        poses[i], scores[i] = found[views[i], start], likelihoods.max()
    return views, poses, scores
