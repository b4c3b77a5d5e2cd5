"""The file of `--frame`: where some places on a mean, or some landmarks, go in the output."""

from collections.abc import Sequence

import numpy as np

from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.tables import TextTable, plain_title, read_table
from dfunnel.rows import Array

TARGET = "to_x", "to_y"


def read_places(location: Location) -> tuple[Array, Array]:
    """(n, 2) places on a run's mean, and where they go."""
    table = _table(location, ("x", "y"), "for a run, whose places are on its mean.png")
    values = _numbers(table, ("x", "y", *TARGET))
    return _checked(location, values[:, :2], "x and y"), _checked(location, values[:, 2:], "to_x and to_y")


def read_named_places(location: Location, names: Sequence[str]) -> Array:
    """(L, 2): where each of a fit's landmarks goes; NaN for those that are not named."""
    table = _table(location, ("name",), "for a fit, whose landmarks have names")
    targets = _checked(location, _numbers(table, TARGET), "to_x and to_y")
    places, column = np.full((len(names), 2), np.nan), table.find("name") or 0
    for (line, cells), target in zip(table.rows(), targets, strict=True):
        name = cells[column]
        found = [at for at, each in enumerate(names) if each == name]
        found = found or [at for at, each in enumerate(names) if plain_title(each) == plain_title(name)]
        known = ", ".join(names[:12]) + ", …" * (len(names) > 12)
        require(len(found) == 1, f"{table.at(line)}: no landmark is called {name!r}; the fit has {known}")
        require(np.isnan(places[found[0], 0]), f"{table.at(line)}: {name} has two rows")
        places[found[0]] = target
    return places


def _table(location: Location, own: tuple[str, ...], whose: str) -> TextTable:
    wanted = (*own, *TARGET)
    return read_table(location, lambda titles: set(wanted) <= set(titles), f"{','.join(wanted)}, as needed {whose}")


def _numbers(table: TextTable, titles: tuple[str, ...]) -> Array:
    rows, columns = [], [table.find(title) or 0 for title in titles]
    for line, cells in table.rows():
        rows.append([table.number(line, cells, column) for column in columns])
        require(np.isfinite(rows[-1]).all(), f"{table.at(line)}: each of {', '.join(titles)} needs a number")
    return np.reshape(rows, (-1, len(titles)))


def _checked(location: Location, points: Array, titles: str) -> Array:
    require(len(points) >= 2, f"{location} needs two rows or more, which fix the size and the angle")
    require(np.ptp(points, axis=0).any(), f"{location}: {titles} are the same in every row, which fixes no size")
    require(np.abs(points).max() >= 2, f"{location}: {titles} are all below 2; give them in pixels, not fractions")
    return points
