"""transforms.csv."""

import sys
from array import array
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dfunnel.annotations.result_tables import ORIENTATION, write_results
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE
from dfunnel.files.tables import stream_table
from dfunnel.geometry.matrices import angle_of, determinant, is_mirrored, scale_of
from dfunnel.geometry.warp import Warp
from dfunnel.images.collection import Collection
from dfunnel.results import UNREADABLE, Alignments
from dfunnel.rows import Array, objects, spread
from dfunnel.text import file_cell

TRANSFORMS = "transforms.csv"
MATRIX = ("m00", "m01", "m02", "m10", "m11", "m12")
WARP = "warp"  # the row of warps.zarr, which still holds if the table is sorted or loses rows
ROW = "row"  # likewise, of the array or the stack of images
DUPLICATE = "duplicate_of"
_SIZE, _BOX = ("width", "height"), ("box_left", "box_top", "box_width", "box_height")


def write_transforms(
    location: Location,
    images: Collection,
    alignments: Alignments,
    mirror: bool,
    texts: Mapping[str, Array] | None = None,
) -> None:
    """`texts` are further columns."""
    matrices = alignments.matrices
    titles = [*MATRIX, "tx", "ty", "rotation_deg", "scale", "view", *["mirrored"] * mirror, *_SIZE]
    readable = [matrices[:, :, 2].round(3), np.degrees(angle_of(matrices)).round(4), scale_of(matrices).round(6)]
    columns = [matrices, *readable, alignments.view, *[is_mirrored(matrices)] * mirror, alignments.sizes]
    if images.boxes is not None:
        titles, columns = [*titles, *_BOX], [*columns, alignments.boxes]
    if alignments.gamma is not None:
        titles += [WARP, *(f"gamma_{i}" for i in range(alignments.gamma.shape[1]))]
        columns += [np.arange(len(images)), alignments.gamma.round(4)]
    if alignments.rows is not None:
        titles, columns = [*titles, ROW], [*columns, alignments.rows]
    texts, firsts = dict(texts or {}), alignments.duplicate_of
    if len(copies := np.flatnonzero(firsts >= 0)):
        originals = images[firsts[copies]]
        texts[DUPLICATE] = spread(objects([*map(file_cell, originals.names)]), firsts >= 0)
        if (originals.parts != WHOLE).any():
            parts = ["" if part == WHOLE else str(part) for part in originals.parts.tolist()]
            texts[f"{DUPLICATE}_part"] = spread(objects(parts), firsts >= 0)
    write_results(location, images, alignments, titles, columns, 10, texts=texts, kept={ROW})


def read_transforms(
    folder: Location, grids: Callable[[Array], Any] | None = None
) -> tuple[Collection, Alignments, bool]:
    """The rows of a run, and whether it allowed mirrors. The collection has names, parts and boxes, but no pixels.
    `grids` gives the displacements in some rows of a dense run's warps."""
    needed = {"file", "status", *MATRIX, *_SIZE}
    with stream_table(
        folder / TRANSFORMS, lambda titles: needed <= set(titles), "the columns that dfunnel wrote"
    ) as table:
        gammas = [title for title in table.columns if title.startswith("gamma_")]
        wanted = (*MATRIX, *_SIZE, *_BOX, "quality", "view", "part", ORIENTATION, WARP, ROW, *gammas)
        numeric = {title: column for title in wanted if (column := table.find(title)) is not None}
        textual = [table.find(title) for title in ("file", "status", "reason")]
        texts, numbers = list[str](), array("d")
        for line, cells in table.rows(verbatim=textual[0]):
            texts.extend("" if column is None else sys.intern(cells[column]) for column in textual)
            numbers.extend(table.number(line, cells, column) for column in numeric.values())
    require(texts, f"{folder / TRANSFORMS} has no rows")
    files, status, reason = objects(texts).reshape(-1, 3).T.copy()
    values = dict(zip(numeric, np.frombuffer(numbers).reshape(len(files), -1).T, strict=True))

    def reals(*titles: str) -> Array:
        return np.array([values.get(title, np.full(len(files), np.nan)) for title in titles]).reshape(-1, len(files)).T

    def whole(*titles: str) -> Array:
        return np.asarray(np.nan_to_num(reals(*titles), nan=-1), int)

    warps, sizes = Warp(reals(*MATRIX).reshape(-1, 2, 3)), whole(*_SIZE)
    view, parts, turns, grid_rows, rows = whole("view", "part", ORIENTATION, WARP, ROW).T
    has_matrix = ~np.isnan(warps.matrix).any(axis=(1, 2))
    status = np.where(has_matrix, objects([sys.intern(text.lower()) for text in status]), UNREADABLE)
    boxes = reals(*_BOX) if _BOX[0] in values else None
    images = Collection(None, objects([file.removeprefix("./") for file in files]), parts, boxes)
    if grids and WARP in values:
        warps = Warp(warps.matrix, stored := grids(grid_rows), stored.step)
    alignments = Alignments(
        status,
        reason,
        reals("quality")[:, 0],
        np.c_[0 * sizes, sizes] if boxes is None else boxes,
        sizes,
        turns.clip(1, 8),
        warps,
        view,
        reals(*gammas) if WARP in values else None,
        rows=rows if ROW in values else None,
    )
    flat = alignments.readable & (determinant(alignments.matrices) == 0)
    require(not flat.any(), f"{folder / TRANSFORMS}: the matrix of {files[flat.argmax()]} cannot be inverted")
    return images, alignments, table.find("mirrored") is not None
