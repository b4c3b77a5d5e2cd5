"""The report of `ftsm train`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dfunnel.annotations.model_tables import Validation
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.geometry.matrices import as_pairs, move
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.pages import figures
from dfunnel.pages.fit import SIDE, model_pictures
from dfunnel.pages.page import LISTED, TYPICAL, WORST, name_of, titled
from dfunnel.results import Summary
from dfunnel.rows import Array


def choose_shown(validation: Validation) -> dict[str, Array]:
    """The rows to show under each heading: the suspects first, and then by their errors."""
    order = np.lexsort((-np.nan_to_num(validation.errors), validation.reasons == ""))
    worst, rest = np.split(order, [min(WORST, (len(order) + 1) // 2)])
    if not validation.held_out:
        return {"The": order[:TYPICAL]}
    return {"Worst": worst, "Typical": rest[max(0, len(order) // 2 - len(worst) - TYPICAL // 2) :][:TYPICAL]}


def example_tile(image: WorkingImage, marked: Array, fitted: Array) -> Array:
    """The marks, each with a line to where it was fitted."""
    known = np.isfinite(marked)
    tile, to_tile = figures.round_points(image, as_pairs(marked[known]), 0.25, SIDE)
    starts, ends = (
        move(to_tile, as_pairs(each[known])) for each in (marked, np.where(np.isnan(fitted), marked, fitted))
    )
    return figures.marked(figures.joined(tile, starts, ends), starts)


def model_page(model: LandmarkModel, validation: Validation, tiles: Mapping[int, Array], summary: Summary) -> str:
    def entry(row: int) -> dict[str, Any]:
        name, error = name_of(validation.examples.images, row), validation.errors[row]
        return {"name": name, "tile": tiles.get(row), "error": error, "reason": validation.reasons[row]}

    return titled(
        "model.html",
        summary,
        figures=validation.figures,
        galleries={title: list(map(entry, rows.tolist())) for title, rows in choose_shown(validation).items()},
        suspects=list(map(entry, validation.suspects[:LISTED].tolist())),
        **model_pictures(model),
    )
