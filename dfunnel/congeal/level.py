"""A level: a grid, a codebook and a window, under which images are described once and searched many times.

SIFT's orientations do not turn with a warped field, so each level describes the images again as they now lie.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.congeal import search
from dfunnel.congeal.family import Family
from dfunnel.congeal.field import entropy, information, mean_field
from dfunnel.congeal.settings import Settings
from dfunnel.congeal.window import Window
from dfunnel.features.sift import Codebook
from dfunnel.geometry.frame import Frame, Grid
from dfunnel.geometry.matrices import Array, similarity
from dfunnel.geometry.working_image import WorkingImage

SPACINGS = (5.6, 3.6, 2.2)  # units between cells, level by level; a coarser start loses faces in their hair
USUAL_SIGMA = 24.0  # units: a narrower window gets a finer grid, in proportion
MOST_CELLS = 5000  # bounds the time and the scratch space for an image
FINEST = 0.8  # pixels of the median image between cells: a finer grid would describe the interpolation
SURVEY_SPACING = 4.0  # units: the finest grid that the whole frame is described on, to find the window


@dataclass(frozen=True)
class Level:
    frame: Frame
    family: Family
    grid: Grid
    window: Window
    codebook: Codebook

    @classmethod
    def learn(
        cls,
        pictures: Sequence[WorkingImage],
        poses: Array,
        frame: Frame,
        window: Window,
        spacing: float,
        settings: Settings,
    ) -> "Level":
        """The level that suits a sample of images at their present poses."""
        low, high = window.bounds(frame)
        spacing *= min(1, window.sigma / USUAL_SIGMA) * (2 if settings.features == "intensity" else 1)
        spacing = max(spacing, FINEST / frame.unit, float(np.sqrt(np.prod(high - low) / MOST_CELLS)))
        grid = Grid.covering(low, high, spacing)
        codebook = Codebook.learn(pictures, placings(pictures, frame) @ poses, grid, window.weights(grid), settings)
        return cls(frame, settings.family, grid, window, codebook)

    def fit_window(self, pictures: Sequence[WorkingImage], poses: Array) -> Window:
        """Where in the whole frame a sample of images agrees. A window that the user chose stays as it is."""
        if self.window.flat:
            return self.window
        grid = Grid.covering(-self.frame.half, self.frame.half, max(self.grid.spacing, SURVEY_SPACING))
        total = self.describe(pictures, poses, grid).sum(axis=0, dtype=np.int32)
        return Window.fitted(information(mean_field(total, len(pictures))), grid, self.frame)

    def describe(self, pictures: Sequence[WorkingImage], poses: Array, grid: Grid | None = None) -> Array:
        return self.codebook.describe(pictures, placings(pictures, self.frame) @ poses, grid or self.grid)

    def field(self, pictures: Sequence[WorkingImage], poses: Array) -> Array:
        return mean_field(self.describe(pictures, poses).sum(axis=0, dtype=np.int32), len(pictures))

    def guide(self, field: Array, most_cells: int | None = None) -> search.NewtonSystem:
        return search.newton_system(field, self.weights, self._choose_cells(most_cells) if most_cells else self._cells)

    def entropy(self, field: Array) -> float:
        """The windowed mean, in bits a cell."""
        return float(np.average(entropy(field), weights=self.weights))

    def at_rest(self, count: int) -> Array:
        """Warps that read posteriors just where they were described."""
        return self._rest.repeat(count, axis=0)

    def sum(self, posteriors: Array, warps: Array, counted: Array) -> Array:
        return search.sum_warped(posteriors, warps, counted, self._every_cell)

    def moved(self, poses: Array, warps: Array, grid: Grid | None = None) -> Array:
        """Where `warps` take images that were described at `poses`."""
        matrices = np.zeros((len(warps), 3, 3))
        matrices[:, :2], matrices[:, 2, 2] = warps[..., :3], 1
        poses = poses @ (grid or self.grid).to_frame @ matrices @ self._to_cells
        return self.family.confine(poses, self.window.centre, self.frame.half)

    def distances(self, before: Array, after: Array) -> Array:
        """How far each image moved between two warps: the root mean square over the window, in cells."""
        change = (after - before)[..., :3]
        distance: Array = np.sqrt(np.einsum("nai,ij,naj->n", change, self._cells.gram[:3, :3], change))
        return distance

    @cached_property
    def weights(self) -> Array:
        return self.window.weights(self.grid)

    @cached_property
    def from_cells(self) -> Array:
        """To the frame, from cells counted from the window's centre."""
        return similarity(self.window.centre[0], self.window.centre[1], 0, self.grid.spacing)

    @cached_property
    def _to_cells(self) -> Array:
        return np.linalg.inv(self.from_cells)

    @cached_property
    def _rest(self) -> Array:
        return search.unbent((np.linalg.inv(self.grid.to_frame) @ self.from_cells)[None])

    @cached_property
    def _every_cell(self) -> Array:
        return search.quadratic_terms((self.grid.points - self.window.centre) / self.grid.spacing)

    @cached_property
    def _cells(self) -> search.Cells:
        return self._choose_cells(search.MOST_CELLS)

    def _choose_cells(self, most: int) -> search.Cells:
        return search.choose_cells(self._every_cell[:2].T, self.weights, self.family.generators, most)


def placings(pictures: Sequence[WorkingImage], frame: Frame) -> Array:
    return frame.placing(np.array([picture.box for picture in pictures]).reshape(-1, 4))
