"""One iteration: Gauss–Newton steps that move each image towards the template, under the prior.

The Hessian comes from the template alone, so it is inverted once for all the images.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dfunnel.dense.levels import DenseLevel
from dfunnel.dense.modes import Modes, Sampled
from dfunnel.dense.prior import Prior
from dfunnel.dense.template import DenseTemplate, sums_of
from dfunnel.features.linear import Linear
from dfunnel.features.simd import kernel
from dfunnel.geometry.frame import SPAN
from dfunnel.geometry.matrices import resizing, similarity
from dfunnel.rows import Array, Table

MISMATCH = 0.7  # times a cell's variance. With more, a part is taken to be hidden or missing, and pulls less and less.


@dataclass(frozen=True)
class Patches(Table):
    bytes: Array  # (n, ...), in the level's shape
    to_shares: Array  # (n, 2, 3): from the frame to shares of each original's width and height


def to_shares(sizes: Array, to_originals: Array) -> Array:
    """For `Patches`, from the originals' sizes and the matrices from the frame to their pixels."""
    return np.asarray((similarity(0.5, 0.5) @ resizing(*(1 / sizes.T)) @ to_originals)[:, :2])


@dataclass(frozen=True)
class Sampler:
    """Reads a level's features along fields."""

    level: DenseLevel
    modes: Modes

    def sums(self, patches: Patches, coefficients: Array) -> Array:
        """For the next template."""
        shape = self.level.channels, *self.level.grid.size[::-1]
        return sums_of(self.describe([*map(self.level.opened, patches.bytes)], patches.to_shares, coefficients), shape)

    def describe(self, opened: list[Array], to_shares: Array, coefficients: Array) -> Iterator[tuple[Array, Array]]:
        """Each image's features, and which of its cells lie inside the original."""
        grid = self.level.grid
        for patch, matrix, own in zip(opened, to_shares @ grid.to_frame, coefficients, strict=True):
            field = self.on_mesh.field(own)
            yield self.level.describe(patch, field), _inside(matrix, field, SPAN / grid.spacing, *grid.size)

    @cached_property
    def on_mesh(self) -> Sampled:
        return self.modes.on(self.level.mesh)

    @cached_property
    def on_grid(self) -> Sampled:
        return self.modes.on(self.level.grid)


@dataclass(frozen=True)
class Stage:
    sampler: Sampler
    template: DenseTemplate
    prior: Prior
    steps: int
    recentring: Array  # the mean of the fields that it gave the collection, which is taken off

    def refine(self, patches: Patches, coefficients: Array) -> Array:
        sampler, system = self.sampler, self.system
        opened, side = [*map(sampler.level.opened, patches.bytes)], (sampler.level.neighbourhood,) * 2
        for _ in range(self.steps):
            pulls = np.empty(coefficients.shape, np.float32)
            for row, (features, inside) in enumerate(sampler.describe(opened, patches.to_shares, coefficients)):
                forces, squares = _forces(features, system.features, system.weighted_slopes)
                _weigh(forces, cv2.blur(squares, side), system.precision, inside)
                pulls[row] = sampler.on_grid.project(forces)
            coefficients = coefficients + system.step(pulls - system.restoring(coefficients))
        return np.asarray(coefficients - self.recentring, np.float32)

    @cached_property
    def system(self) -> NewtonSystem:
        return NewtonSystem(self)


class NewtonSystem:
    def __init__(self, stage: Stage) -> None:
        level, template, prior = stage.sampler.level, stage.template, stage.prior
        slopes = template.slopes(level.grid.spacing / SPAN)
        self.features, self.precision = template.features.astype(np.float32), template.precision
        self.weighted_slopes = slopes * (template.precision / np.float32(level.redundancy))
        forms = (np.einsum("cij,cij->ij", self.weighted_slopes[a], slopes[b]) for a, b in ((0, 0), (0, 1), (1, 1)))
        covariance = np.linalg.inv(stage.sampler.on_grid.quadratic_form(*forms) + prior.precision)
        self.doubts, self.step, self.restoring = np.diag(covariance).copy(), Linear(covariance), prior.restoring


@kernel
def _inside(to_shares: Array, field: Array, cells: float, columns: int, rows: int) -> Array:
    """`to_shares` leads from the cells, of which so many make the frame's side. The mesh's nearest place serves."""
    inside, (_, mesh_rows, mesh_columns) = np.empty((rows, columns), np.float32), field.shape
    nearest, m = np.arange(columns) * mesh_columns // columns, to_shares.astype(np.float32)
    across, down, last = np.empty(columns, np.float32), np.empty(columns, np.float32), -1
    for row in range(rows):
        if row * mesh_rows // rows != last:
            last = row * mesh_rows // rows
            for column in range(columns):
                across[column] = column + cells * field[0, last, nearest[column]]
                down[column] = cells * field[1, last, nearest[column]]
        (a, b, c), (d, e, f), out = m[0], m[1], inside[row]
        for column in range(columns):
            x, y = across[column], np.float32(row) + down[column]
            u, v = a * x + b * y + c, d * x + e * y + f
            out[column] = (u > 0) & (u < 1) & (v > 0) & (v < 1)
    return inside


@kernel
def _forces(features: Array, template: Array, slopes: Array) -> tuple[Array, Array]:
    """At each cell: the pull in x and y, and the mean squared difference."""
    channels, rows, columns = features.shape
    forces, squares = np.zeros((2, rows, columns), np.float32), np.zeros((rows, columns), np.float32)
    for row in range(rows):
        across, down, total = forces[0, row], forces[1, row], squares[row]
        for channel in range(channels):
            ours, theirs = features[channel, row], template[channel, row]
            slope_x, slope_y = slopes[0, channel, row], slopes[1, channel, row]
            for column in range(columns):
                difference = theirs[column] - ours[column]
                across[column] += difference * slope_x[column]
                down[column] += difference * slope_y[column]
                total[column] += difference * difference * np.float32(1 / channels)
    return forces, squares


@kernel
def _weigh(forces: Array, squares: Array, precision: Array, inside: Array) -> None:
    across, down, square, exact, counts = (
        forces[0].ravel(),
        forces[1].ravel(),
        squares.ravel(),
        precision.ravel(),
        inside.ravel(),
    )
    for i in range(len(square)):
        weight = counts[i] / max(square[i] * exact[i] * np.float32(1 / MISMATCH), np.float32(1))
        across[i] *= weight
        down[i] *= weight
