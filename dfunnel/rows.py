"""Tables: frozen dataclasses whose arrays are columns, with a row for each image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
T = TypeVar("T")


class Table:
    """A field that holds an array or another table is a column. Any other field is shared by all the rows."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def columns(self) -> dict[str, Any]:
        values = ((name, getattr(self, name)) for name in self.__dataclass_fields__)
        return {name: value for name, value in values if isinstance(value, np.ndarray | Table)}

    def __len__(self) -> int:
        return len(next(iter(self.columns().values())))

    def __getitem__(self, rows: "int | slice | Array") -> Self:
        return replace(self, **{name: column[rows] for name, column in self.columns().items()})


def join(parts: Sequence[T]) -> T:
    """The rows of some arrays, tables, or tuples of those, one after another."""
    first: Any = parts[0]
    if isinstance(first, tuple):
        return cast(T, tuple(map(join, zip(*cast(Any, parts), strict=True))))
    if isinstance(first, Table):
        columns = {name: join([getattr(part, name) for part in parts]) for name in first.columns()}
        return cast(T, replace(first, **columns))
    return cast(T, np.concatenate(cast(Any, parts)))


def put(table: T, rows: Array, new: T) -> T:
    """A copy with some rows replaced."""
    order = np.arange(count := len(cast(Any, table)))
    order[rows] = count + np.arange(len(rows))
    return cast(T, cast(Any, join([table, new]))[order])


def spread(table: T, present: Array) -> T:
    """From rows for the `present` items only, rows for all. The others get NaN, -1 or "", by the column's type."""
    if present.all():
        return table
    if isinstance(table, Table):
        return replace(table, **{name: spread(column, present) for name, column in table.columns().items()})
    column = cast(Array, table)
    blank = {"f": np.nan, "c": np.nan, "O": "", "b": False}.get(column.dtype.kind, -1)
    full = np.full((len(present), *column.shape[1:]), blank, column.dtype)
    full[present] = column
    return cast(T, full)


def pick(items: Sequence[T], rows: Array) -> list[T]:
    return [items[row] for row in rows.tolist()]


def seeded_sample(count: int, size: int, seed: int) -> Array:
    """At most `size` of `count` rows, in a random order."""
    return np.random.default_rng(seed).permutation(count)[:size]
