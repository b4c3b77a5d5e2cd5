"""examples.csv, validation.csv and summary.json, which `ftsm train` writes beside its model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dfunnel.annotations.examples import CHECKSUM, Examples
from dfunnel.annotations.landmarks.table import SCALE
from dfunnel.annotations.landmarks.table_writer import coordinate_titles, error_titles
from dfunnel.features.linear import as_reals
from dfunnel.files.names import WHOLE
from dfunnel.files.tables import cell, csv_bytes
from dfunnel.ftsm.validation import HeldOut
from dfunnel.rows import Array
from dfunnel.text import file_cell, text_cell

EXAMPLES, VALIDATION = "examples.csv", "validation.csv"
SUSPECT = "suspect"


@dataclass(frozen=True)
class Validation:
    """What cross-validation found. Its figures are NaN if there was none."""

    examples: Examples
    held_out: HeldOut | None

    @cached_property
    def fitted(self) -> Array:
        """(N, L) complex: where models that had not seen the examples put their points."""
        return self.held_out.fitted if self.held_out else np.full(self.examples.points.shape[:2], np.nan * 1j)

    @cached_property
    def distances(self) -> Array:
        """(N, L): from there to the marks, in pixels."""
        return self.held_out.distances if self.held_out else self.fitted.real

    @cached_property
    def errors(self) -> Array:
        """Of each example, in % of its size."""
        return 100 * _mean(self.held_out.errors.T) if self.held_out else self.fitted[:, 0].real

    @property
    def error(self) -> float | None:
        return 100 * self.held_out.error if self.held_out else None

    @cached_property
    def reasons(self) -> Array:
        """Why each example is suspect; "" for the others."""
        return self.held_out.suspicions(self.examples.names) if self.held_out else np.full(len(self.fitted), "", object)

    @property
    def suspects(self) -> Array:
        """Their rows, worst first."""
        rows = np.flatnonzero(self.reasons != "")
        return rows[np.argsort(-self.errors[rows], kind="stable")]

    @cached_property
    def figures(self) -> dict[str, Any]:
        """For summary.json, with None for what is not known."""
        slope, variance = self.held_out.shape_kept() if self.held_out else (np.nan, np.nan)
        pixels, units = _mean(self.distances), _mean(self.distances * self.examples.scales[:, None])
        return {
            "error": _rounded(self.error),
            "error_pixels": _rounded(_mean(self.distances.ravel())),
            "error_units": _rounded(_mean((self.distances * self.examples.scales[:, None]).ravel())),
            "shape_slope": _rounded(slope),
            "shape_variance": _rounded(variance),
            "suspects": len(self.suspects),
            "landmarks": {
                name: {"error_pixels": _rounded(own), "error_units": _rounded(scaled)}
                for name, own, scaled in zip(self.examples.names, pixels, units, strict=True)
            },
        }

    def tables(self) -> dict[str, memoryview]:
        names, points, scales = self.examples.names, self.examples.points, self.examples.scales
        marks = dict(zip(coordinate_titles(names), points.reshape(len(points), -1).T, strict=True))
        found = np.c_[self.distances, as_reals(self.fitted)].round(2).T
        verdicts = {"error": self.errors.round(3), SUSPECT: (self.reasons != "") * 1, "reason": self.reasons}
        return {
            EXAMPLES: self._table(
                marks | ({SCALE: scales} if np.isfinite(scales).any() else {}) | {CHECKSUM: self.examples.pictures}
            ),
            VALIDATION: self._table(
                verdicts | dict(zip([*error_titles(names), *coordinate_titles(names)], found, strict=True))
            ),
        }

    def _table(self, columns: dict[str, Array]) -> memoryview:
        images = self.examples.images
        if (images.parts != WHOLE).any():
            columns = columns | {"part": np.where(images.parts == WHOLE, np.nan, images.parts)}
        cells = (map(text_cell if column.dtype == object else cell, column.tolist()) for column in columns.values())
        return csv_bytes(["file", *columns], zip(map(file_cell, images.names), *cells, strict=True))


def _mean(values: Array) -> Array:
    """Of each column's numbers; NaN if it has none."""
    counts = np.isfinite(values).sum(axis=0)
    return np.asarray(np.nansum(values, axis=0) / np.where(counts, counts, np.nan))


def _rounded(value: float | Array | None) -> float | None:
    return None if value is None or np.isnan(value) else float(f"{value:.4g}")
