"""Tables of results, with a row for each image."""

import re
from collections.abc import Container, Mapping, Sequence

import numpy as np

from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE
from dfunnel.files.tables import csv_bytes
from dfunnel.images.collection import Collection
from dfunnel.results import UNREADABLE, Results
from dfunnel.rows import Array
from dfunnel.text import file_cell, printable

ORIENTATION = "exif_orientation"  # a column only if some image has one
BLOCK = 2000  # rows that are turned into text at once
_SPECIAL = re.compile(r'[",;\t\r\n]|^ ')


def write_results(
    location: Location,
    images: Collection,
    results: Results,
    titles: Sequence[str],
    columns: Sequence[Array],
    digits: int,
    brief: bool = False,
    texts: Mapping[str, Array] | None = None,
    kept: Container[str] = (),
) -> None:
    """Each row has its file, its verdict unless `brief`, and its numbers, of which an unreadable image has only those
    whose titles are `kept`. `texts` are further columns, by their titles."""
    parts = bool((images.parts != WHOLE).any())
    titles, columns = (titles, columns) if brief else (["quality", *titles], [results.quality, *columns])
    if not brief and (results.orientations > 1).any():
        titles, columns = [*titles, ORIENTATION], [*columns, results.orientations]
    texts, is_lost = texts or {}, results.status == UNREADABLE
    is_kept = np.array([title in kept for title in titles])
    template = f",%.{digits}g" * len(titles)  # one format for a whole row is several times as fast as the csv module
    with location.writing() as file:
        file.write(csv_bytes(["file", *["status", "reason"] * (not brief), *titles, *texts, *["part"] * parts], []))
        for start in range(0, len(images), BLOCK):
            span = slice(start, start + BLOCK)
            numbers = np.column_stack([column[span].reshape(len(column[span]), -1) for column in columns]) + 0.0
            numbers[is_lost[span, None] & ~is_kept] = np.nan
            cells = [
                "".join(f",{quoted(text)}" for text in row)
                for row in zip(*(c[span] for c in texts.values()), strict=True)
            ]
            lines = [
                quoted(file_cell(str(key)))
                + ("" if brief else f",{status},{quoted(printable(reason)) if reason else ''}")
                + text.replace("nan", "")
                + others
                + ("" if not parts else "," if part == WHOLE else f",{part}")
                for key, part, status, reason, text, others in zip(
                    images.keys[span],
                    images.parts[span],
                    results.status[span],
                    results.reason[span],
                    [template % tuple(values) for values in numbers.tolist()],
                    cells or [""] * len(numbers),
                    strict=True,
                )
            ]
            file.write("\r\n".join([*lines, ""]).encode())


def quoted(text: str) -> str:
    """Semicolons and tabs too, so that no spreadsheet cuts a name into a formula."""
    return '"' + text.replace('"', '""') + '"' if _SPECIAL.search(text) else text
