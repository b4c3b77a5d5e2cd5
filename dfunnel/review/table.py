"""A table of results, of which only the columns that are searched and sorted stay in memory."""

import marshal
import math
import os
import sys
import tempfile
import weakref
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE
from dfunnel.files.tables import TextTable, stream_table

type Points = dict[str, tuple[float, float] | None]  # by name; None for a missing point


def landmark_stems(table: TextTable) -> dict[str, str]:
    """Each landmark's name, and how its columns start. A fit's own landmarks come before image_width."""
    columns = table.columns
    found = [at for at, title in enumerate(columns) if title.endswith("_x") and f"{title[:-1]}y" in columns]
    own = [at for at in found if at < (table.find("image_width") or 0)] or found
    return {table.titles[at].removeprefix("'")[:-2]: columns[at][:-2] for at in own}


@dataclass(frozen=True)
class Row:
    """A column that the table lacks reads as empty."""

    table: TextTable
    line: int
    cells: list[str]

    def text(self, title: str) -> str:
        return "" if (column := self.table.find(title)) is None else self.cells[column]

    def numbers(self, *titles: str) -> tuple[float, ...] | None:
        """None unless all are there."""
        columns = map(self.table.find, titles)
        values = tuple(math.nan if at is None else self.table.number(self.line, self.cells, at) for at in columns)
        return None if any(map(math.isnan, values)) else values

    def pair(self, first: str, second: str) -> tuple[float, float] | None:
        return (values[0], values[1]) if (values := self.numbers(first, second)) else None

    def points(self, stems: dict[str, str]) -> Points:
        return {name: self.pair(f"{stem}_x", f"{stem}_y") for name, stem in stems.items()}

    def errors(self, stems: dict[str, str]) -> dict[str, float]:
        return {name: error[0] for name, stem in stems.items() if (error := self.numbers(f"{stem}_error"))}


class IndexedTable:
    """Whole rows wait in a temporary file, so they stay as they were read if the job is run again meanwhile."""

    def __init__(self, location: Location, required: Sequence[str], numeric: Sequence[str] = ()) -> None:
        """`numbers` gets those of the `numeric` columns that hold any."""
        require(location.exists(), f"{location} is missing; run its command again to have it made")
        self._rows, self._ends = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115
        weakref.finalize(self, self._rows.close)
        self.files, statuses = list[str](), list[str]()
        wanted = ("file", *required)
        with stream_table(location, lambda titles: set(wanted) <= set(titles), ", ".join(wanted)) as table:
            file, status = table.find("file") or 0, table.find("status")
            columns = {title: (at, array("d")) for title in ("part", *numeric) if (at := table.find(title)) is not None}
            for line, cells in table.rows(verbatim=file):
                self.files.append(cells[file].removeprefix("./"))
                statuses.append("" if status is None else sys.intern(cells[status].lower()))
                for at, values in columns.values():
                    values.append(table.number(line, cells, at))
                self._ends.append(self._ends[-1] + self._rows.write(marshal.dumps((line, cells), 2)))
        self._rows.flush()
        require(self.files, f"{location} has no rows")
        self._table, self.stems, self.statuses = table, landmark_stems(table), np.array(statuses, object)
        self.numbers = {title: np.array(values) for title, (_, values) in columns.items() if not np.isnan(values).all()}
        self.parts = np.nan_to_num(self.numbers.pop("part", np.full(len(self.files), WHOLE)), nan=WHOLE).astype(int)

    def __getitem__(self, row: int) -> Row:
        start, end = self._ends[row : row + 2]
        return Row(self._table, *marshal.loads(os.pread(self._rows.fileno(), end - start, start)))
