"""Cross-validation: each example is fitted by a model that has not seen it, nor a copy of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.ftsm.errors import ErrorModel
from dfunnel.ftsm.shapes import mean_shape, normalised, point_errors, size_of
from dfunnel.rows import Array, Table, seeded_sample

FOLDS = 3
FAR = 4.0, 2.5, 0.03  # times its usual error, times its landmark's ninth decile, and object sizes: further is suspect
MANY = 12, 0.15  # landmarks, past which the worst is further off by chance, by this power of their number
SWAPPED = 2.5, 0.4  # times their usual errors that two points are off; and the share of that left if they change places
LOST = 0.2  # object sizes: an example whose median point is further off was not found at all


def folds_of(groups: Array, seed: int) -> Array:
    """Each example's fold, of as equal sizes as their groups allow."""
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order, folds, totals = seeded_sample(len(sizes), len(sizes), seed), np.zeros(len(sizes), int), [0] * FOLDS
    for group in order[np.argsort(-sizes[order], kind="stable")].tolist():
        folds[group] = fold = totals.index(min(totals))
        totals[fold] += sizes[group]
    return np.asarray(folds[members])


@dataclass(frozen=True)
class HeldOut(Table):
    """A row for each example."""

    marked: Array  # NaN where a point is missing
    fitted: Array
    signs: Array  # as `signs_of` gives them
    folds: Array  # the same number for those that one model fitted

    @cached_property
    def distances(self) -> Array:
        """(N, L), in pixels."""
        return np.asarray(np.abs(self.fitted - self.marked))

    @cached_property
    def errors(self) -> Array:
        """(N, L), in object sizes, as `evaluate` has them."""
        return point_errors(self.marked, self.fitted)

    @property
    def error(self) -> float:
        return float(np.nanmean(self.errors))

    @cached_property
    def error_model(self) -> ErrorModel:
        """Without swapped points, whose errors are surely the marks'."""
        errors = self.distances / size_of(self.fitted).clip(1)[:, None]
        for row, pair in self._swaps.items():
            errors[row, pair] = np.nan
        return ErrorModel.learn(self.signs, errors.clip(max=1))

    def suspicions(self, names: Sequence[str]) -> Array:
        """Why each example's marks may be wrong; "" for most."""
        reasons = np.full(len(self), "", object)
        deciles = np.quantile(np.nan_to_num(self.errors), 0.9, axis=0, method="lower")
        chances = max(1, len(names) / MANY[0]) ** MANY[1]
        limits = chances * np.maximum(FAR[0] * self._usual, FAR[1] * deciles).clip(FAR[2])
        for row, point in enumerate(np.nan_to_num(self.errors / limits).argmax(axis=1).tolist()):
            if self.errors[row, point] > limits[row, point]:
                reasons[row] = f"{names[point]} is {self.distances[row, point]:.0f} pixels from where the others put it"
        for row, (first, second) in self._swaps.items():
            reasons[row] = f"{names[first]} and {names[second]} seem to be swapped"
        is_lost = np.nanmedian(self.errors, axis=1) > max(2 * FAR[2], FAR[0] * np.nanmedian(self.errors))
        reasons[is_lost] = "the others do not put the object there: the marks may be another image's, or it is unusual"
        return reasons

    def shape_kept(self) -> tuple[float, float]:
        """The slope of the fitted shapes on the marked ones, and their variance as a share of the marked ones'; once
        place, size and angle are taken out. Lost fits are left out."""
        rows = np.nanmedian(self.errors, axis=1) <= max(LOST, np.nanmedian(self.errors, axis=1).min())
        marked = np.where(np.isnan(self.marked), self.fitted, self.marked)[rows]
        return shape_kept(marked, self.fitted[rows], self.folds[rows])

    @cached_property
    def _usual(self) -> Array:
        """(N, L): the error that a point would have by its landmark and its example. From medians."""
        errors = np.where(np.isnan(self.errors), np.nanmedian(self.errors), self.errors).clip(1e-4)
        landmarks = np.maximum(np.median(errors, axis=0), np.median(errors))
        return np.asarray(landmarks * np.median(errors / landmarks, axis=1, keepdims=True).clip(1))

    @cached_property
    def _swaps(self) -> dict[int, list[int]]:
        found = {}
        for row in np.flatnonzero((is_off := self.errors > SWAPPED[0] * self._usual).sum(axis=1) > 1).tolist():
            off = np.flatnonzero(is_off[row])
            between = np.abs(self.fitted[row, off, None] - self.marked[row, off])
            left = (between + between.T) / np.add.outer(between.diagonal(), between.diagonal())
            if left.min() < SWAPPED[1]:
                found[row] = off[list(np.unravel_index(left.argmin(), left.shape))].tolist()
        return found


def shape_kept(true: Array, fitted: Array, folds: Array | int = 0) -> tuple[float, float]:
    """Within each fold, since the others' mean shape lies the other way from it. NaN if the true shapes do not vary."""
    prototype, folds = mean_shape(true), np.broadcast_to(folds, len(true))
    x, y = normalised(prototype, true), normalised(prototype, fitted)
    for members in np.unique(folds)[:, None] == folds:
        x[members], y[members] = (each[members] - each[members].mean(axis=0) for each in (x, y))
    variance = np.vdot(x, x).real
    return (np.vdot(x, y).real / variance, np.vdot(y, y).real / variance) if variance > 1e-12 else (np.nan, np.nan)
