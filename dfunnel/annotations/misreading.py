"""Marks that miss a model's fits, but would meet them if they were read in another way."""

import numpy as np

from dfunnel.errors import require
from dfunnel.ftsm.shapes import size_of
from dfunnel.rows import Array

MEETS = 0.1  # object sizes between marks and a fit, at most
MISSES = 3.0  # times further that the marks lie as they are given
SHARE = 1 / 3  # of the shapes: so many must be explained, and two if there are two, since a fit may be wrong too
ZOOMED = 1.15  # times: another resolution differs by more


def require_as_fitted(marks: Array, fitted: Array, heights: Array) -> None:
    """Both are (N, L) complex. `marks` has NaN for a missing point, and `heights` are the images'."""
    rows = np.isfinite(marks).sum(axis=1) >= 2
    if not rows.any():
        return
    marks, fitted, heights = marks[rows], fitted[rows], heights[rows, None]

    def explains(read: Array) -> bool:
        before, after = (np.nanmean(np.abs(each - fitted), axis=1) for each in (marks, read))
        explained = np.sum(
            (after < MEETS * size_of(fitted)) & (before > np.maximum(MISSES * after, MEETS * size_of(fitted)))
        )
        return bool(explained >= max(SHARE * len(marks), min(2, len(marks))))

    require(
        not explains(marks.conj() + 1j * heights),
        "the landmarks count y from the bottom, but dfunnel counts it from the top; if the model was trained on them, "
        "give its examples.csv, which has them turned over",
    )
    zoom = float(np.median(np.nansum(np.abs(marks), axis=1) / np.abs(fitted).sum(axis=1, where=np.isfinite(marks))))
    require(
        1 / ZOOMED < zoom < ZOOMED or len(marks) < 2 or not explains(marks / max(zoom, 1e-9)),
        other_resolution("the landmarks", zoom),
    )


def other_resolution(whose: str, zoom: float) -> str:
    return (
        f"{whose} do not fit their images, but would if those were about {zoom:.2g} times as large; give the images "
        "that were marked, or state their size (in a table, as image_width and image_height)"
    )
