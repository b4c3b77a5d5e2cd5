"""A level: a grid, a codebook and a window, under which images are described once and searched many times.

SIFT's orientations do not turn with a warped field, so each level describes the images again as they now lie.
Lengths are in the frame's *units*: see geometry/frame.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.congeal import search
from dfunnel.congeal.family import Family
from dfunnel.congeal.field import SMALL_SET, entropy, information, mean_field
from dfunnel.congeal.window import Window
from dfunnel.features import SOURCES, FeatureSource
from dfunnel.geometry.frame import Frame, Grid
from dfunnel.geometry.matrices import similarity, square
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array
from dfunnel.settings import CongealSettings

USUAL_SIGMA = 24.0  # units: the window round a face's features. A narrower one gets a finer grid, in proportion.
MAX_CELLS = 5000  # bounds the time and the scratch space for an image
FINEST = 0.8  # pixels of the median image between cells: a finer grid would describe the interpolation
DAMPING = 0.5  # for a small set, whose softened field makes an image that is like the others overshoot twofold
SURVEY_SPACING = 4.0  # units: finding the window describes the whole frame, and needs no finer grid


@dataclass(frozen=True)
class Level:
    frame: Frame
    family: Family
    grid: Grid
    window: Window
    features: FeatureSource
    damping: float  # of Newton steps

    @classmethod
    def learn(
        cls,
        images: Sequence[WorkingImage],
        transforms: Array,
        frame: Frame,
        window: Window,
        spacing: float,
        settings: CongealSettings,
        examples: int,
    ) -> Level:
        """The level that suits a sample of images as they now lie."""
        source, (low, high) = SOURCES[settings.features], window.bounds(frame)
        spacing *= min(1, window.sigma / USUAL_SIGMA) * source.coarseness
        spacing = max(spacing, FINEST / frame.unit, float(np.sqrt(np.prod(high - low) / MAX_CELLS)))
        grid = Grid.covering(low, high, spacing)
        features = source.learn(
            images, frame.to_originals(images, transforms), grid, window.weights(grid), settings, examples
        )
        return cls(frame, Family.of(settings), grid, window, features, DAMPING if len(images) <= SMALL_SET else 1.0)

    def fit_window(self, images: Sequence[WorkingImage], transforms: Array) -> Window:
        """Where in the whole frame a sample of images agrees. A window that the user chose stays as it is."""
        if self.window.flat:
            return self.window
        grid = Grid.covering(-self.frame.half, self.frame.half, max(self.grid.spacing, SURVEY_SPACING))
        return Window.fitted(information(self.field_of(self.describe(images, transforms, grid))), grid, self.frame)

    def describe(self, images: Sequence[WorkingImage], transforms: Array, grid: Grid | None = None) -> Array:
        """The images' posteriors."""
        return self.features.describe(images, self.frame.to_originals(images, transforms), grid or self.grid)

    def field(self, images: Sequence[WorkingImage], transforms: Array) -> Array:
        return self.field_of(self.describe(images, transforms))

    def field_of(self, posteriors: Array) -> Array:
        return mean_field(posteriors.sum(axis=0, dtype=np.int32)[..., : self.features.clusters], len(posteriors))

    def sum_posteriors(self, posteriors: Array, moves: Array, included: Array) -> Array:
        """Of the included images' posteriors, after their moves."""
        return search.sum_moved(posteriors, moves, included, self._every_cell)[..., : self.features.clusters]

    def newton_system(self, field: Array, most_cells: int | None = None) -> search.NewtonSystem:
        return search.newton_system(
            field, self.weights, self._choose_cells(most_cells) if most_cells else self._cells, self.damping
        )

    def entropy(self, field: Array) -> float:
        """The windowed mean, in bits a cell."""
        return float(np.average(entropy(field), weights=self.weights))

    def no_moves(self, count: int) -> Array:
        """Moves that read posteriors just where they were described."""
        return self._no_move.repeat(count, axis=0)

    def transforms_after(self, transforms: Array, moves: Array, grid: Grid | None = None) -> Array:
        """The transforms, after their moves, of images that were described at `transforms`."""
        transforms = transforms @ (grid or self.grid).to_frame @ square(moves[..., :3]) @ self._to_cells
        return self.family.confine(transforms, self.window.centre, self.frame.half)

    def distances(self, before: Array, after: Array) -> Array:
        """Between each image's two moves: the root mean square over the window, in cells."""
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
    def _no_move(self) -> Array:
        return search.unbent((np.linalg.inv(self.grid.to_frame) @ self.from_cells)[None])

    @cached_property
    def _every_cell(self) -> Array:
        return search.quadratic_terms((self.grid.points - self.window.centre) / self.grid.spacing)

    @cached_property
    def _cells(self) -> search.Cells:
        return self._choose_cells(search.SEARCH_CELLS)

    def _choose_cells(self, most: int) -> search.Cells:
        return search.choose_cells(self._every_cell[:2].T, self.weights, self.family.generators, most)
