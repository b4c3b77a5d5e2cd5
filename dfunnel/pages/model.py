"""The report of `ftsm train`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dfunnel.annotations.model_tables import Validation
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.geometry.matrices import as_pairs
from dfunnel.images.original import Original
from dfunnel.pages.fit import model_pictures
from dfunnel.pages.page import LISTED, TYPICAL, WORST, name_of, titled
from dfunnel.pages.run import Run
from dfunnel.pages.tiles import Tile
from dfunnel.results import MAX_ERROR, Summary
from dfunnel.rows import Array


def choose_shown(validation: Validation) -> dict[str, Array]:
    """The rows to show under each heading: the suspects first, and then by their errors."""
    order = np.lexsort((-np.nan_to_num(validation.errors), validation.reasons == ""))
    worst, rest = np.split(order, [min(WORST, (len(order) + 1) // 2)])
    if not validation.held_out:
        return {"The": order[:TYPICAL]}
    return {"Worst": worst, "Typical": rest[max(0, len(order) // 2 - len(worst) - TYPICAL // 2) :][:TYPICAL]}


def example_tile(original: Original, marked: Array, fitted: Array, error: float) -> Array:
    """The marks, each with a line to where it was fitted. A fit that failed is shown on its whole image."""
    known = np.isfinite(marked)
    starts, ends = as_pairs(marked[known]), as_pairs(np.where(np.isnan(fitted), marked, fitted)[known])
    tile = Tile.whole(original) if error >= 100 * MAX_ERROR else Tile.round(original, starts)
    return tile.joined(starts, ends).marked(starts).pixels


def model_page(
    model: LandmarkModel, validation: Validation, tiles: Mapping[int, Array], summary: Summary, run: Run
) -> str:
    def entry(row: int) -> dict[str, Any]:
        name, error = name_of(validation.examples.images, row), validation.errors[row]
        return {"name": name, "tile": tiles.get(row), "error": error, "reason": validation.reasons[row]}

    return titled(
        "model.html",
        summary,
        run,
        limit=100 * MAX_ERROR,
        figures=validation.figures,
        galleries={title: list(map(entry, rows.tolist())) for title, rows in choose_shown(validation).items()},
        suspects=list(map(entry, validation.suspects[:LISTED].tolist())),
        **model_pictures(model),
    )
