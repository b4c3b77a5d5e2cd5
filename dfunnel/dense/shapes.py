"""Shape without labels: the principal components of the fields, which are FTSM's pose subspace."""

from dataclasses import dataclass

import cv2
import numpy as np

from dfunnel.dense.stage import Stage
from dfunnel.geometry.frame import SPAN
from dfunnel.geometry.pca import pose_components
from dfunnel.rows import Array

COMPONENTS = 8
REACH = 0.04  # of the side: how far from what the images share a field still counts as the object's
PERCENT = 100  # γ is a root mean square displacement over the object, in % of the frame's side


@dataclass(frozen=True)
class ShapeModel:
    components: (
        Array  # (COMPONENTS, coefficients): the field that a unit of each γ makes; 0 if there are too few images
    )
    projector: Array  # (COMPONENTS, coefficients): gives γ
    spreads: Array  # the standard deviation of each γ

    @classmethod
    def learn(cls, stage: Stage, coefficients: Array) -> ShapeModel:
        """A place counts as much as the template shows there. What a similarity could do is not shape."""
        grid, sampled = stage.sampler.level.grid, stage.sampler.on_grid
        shown = (stage.template.slopes(1) ** 2).sum(axis=(0, 1)) * stage.template.precision
        weights = cv2.GaussianBlur(shown + np.float32(1e-9), (0, 0), REACH * SPAN / grid.spacing)
        weights /= weights.sum()
        metric = sampled.quadratic_form(weights, 0 * weights, weights) + 1e-6 * np.eye(coefficients.shape[1])

        x, y = np.moveaxis(grid.points / SPAN, 2, 0)
        motions = np.array([(1 + 0 * x, 0 * x), (0 * x, 1 + 0 * x), (x, y), (-y, x)])
        moments = np.array([sampled.project(motion * weights) for motion in motions])
        plain = np.linalg.solve(metric, moments.T).T
        offsets = coefficients - coefficients @ moments.T @ np.linalg.solve(plain @ moments.T, plain)
        count = min(COMPONENTS, len(offsets) - 1)
        found, squares = pose_components(offsets, metric, max(count, 1))
        components, spreads = np.zeros((COMPONENTS, len(metric))), np.zeros(COMPONENTS)
        components[:count], spreads[:count] = found[:count], np.sqrt(squares[:count] / len(offsets))
        return cls(components / PERCENT, components @ metric * PERCENT, spreads * PERCENT)

    def gamma(self, coefficients: Array) -> Array:
        return np.array([self.projector @ own for own in coefficients])
