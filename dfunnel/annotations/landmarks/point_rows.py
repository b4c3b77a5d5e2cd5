"""Join a table's rows, each of which is a point, into objects."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from dfunnel.annotations.landmarks.points import as_points
from dfunnel.annotations.landmarks.shape import Kind, Shape
from dfunnel.errors import Refusal
from dfunnel.files.tables import Rows, TextTable
from dfunnel.rows import Array

POINT_TITLES = ("name", "point", "landmark", "keypoint", "node", "bodypart", "joint")
OBJECT_TITLES = ("individual", "instance", "track", "object", "animal", "group_id")
MEASURED = ("area", "mean", "stddev", "mode", "min", "max", "median", "intden", "rawintden", "count", "ch")  # Fiji's
SHARED = 1.5  # times the most points of an object: a column with more values than this does not name them


@dataclass(frozen=True)
class PointRows:
    table: TextTable
    rows: Rows
    groups: list[list[int]]  # the rows of each object

    @classmethod
    def of(cls, table: TextTable, rows: Rows, images: Sequence[object]) -> PointRows:
        """`images` says which image, and which part of it, each row is on."""
        owner, groups = table.find(*OBJECT_TITLES), defaultdict[object, list[int]](list)
        for row, (image, (_, cells)) in enumerate(zip(images, rows, strict=True)):
            groups[image, None if owner is None else cells[owner]].append(row)
        return cls(table, rows, [*groups.values()])

    def names_column(self, free: Collection[int]) -> int | None:
        """By its title; or the one whose values are the same from object to object, and each occur once in them."""
        titled = self.table.find(*POINT_TITLES)
        if titled in free:
            return titled
        others = [column for column in sorted(free) if self.table.columns[column] not in MEASURED]
        most = max(map(len, self.groups))
        for column in others if most > 1 and len(self.groups) > 1 else ():
            values = {cells[column] for _, cells in self.rows}
            if (
                "" not in values
                and len(values) <= SHARED * most
                and all(len(set(self._values(group, column))) == len(group) for group in self.groups)
            ):
                return column
        for column in others:
            if self._splits_objects(column):
                raise Refusal(
                    f"{self.table.at(self.table.header_line)}: {self.table.titles[column]} may tell an image's objects "
                    "apart; call that column individual, or add one that gives each point a name"
                )
        return None

    def shapes(self, firsts: list[Shape], values: Array, names: int | None, free: Collection[int]) -> list[Shape]:
        """`firsts` has each object's image, and `values` each row's point. A column whose values differ within an
        object becomes a column for each point."""
        kind = Kind("", () if names is None else tuple({cells[names]: None for _, cells in self.rows}))
        varying = [at for at in sorted(free) if any(len(set(self._values(group, at))) > 1 for group in self.groups)]
        constant, titles = sorted(set(free) - set(varying)), self.table.titles
        values, shapes = np.vstack([values, [np.nan] * 2]), []
        for first, group in zip(firsts, self.groups, strict=True):
            own = self._named(group, names)
            columns = {titles[at]: self.rows[group[0]][1][at] for at in constant}
            columns |= {f"{name}_{titles[at]}": self.rows[row][1][at] for name, row in own.items() for at in varying}
            points = as_points(values[[own.get(name, -1) for name in kind.points or own]])
            shapes.append(replace(first, points=points, kind=kind, columns=columns))
        return shapes

    def _values(self, group: list[int], column: int) -> list[str]:
        return [self.rows[row][1][column] for row in group]

    def _named(self, group: list[int], names: int | None) -> dict[str, int]:
        own: dict[str, int] = {}
        for row in group:
            line, cells = self.rows[row]
            if (name := f"p{len(own)}" if names is None else cells[names]) in own:
                remedy = "columns called file and individual tell images and objects apart"
                raise Refusal(f"{self.table.at(line)}: the point {name} is given twice; {remedy}")
            own[name] = row
        return own

    def _splits_objects(self, column: int) -> bool:
        """Whether it cuts the rows of each into equal runs."""
        runs = [[len([*run]) for _, run in groupby(self._values(group, column))] for group in self.groups]
        lengths = {length for some in runs for length in some}
        return len(lengths) == 1 and min(lengths) > 1 and max(map(len, runs)) > 1
