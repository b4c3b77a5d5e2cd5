"""Tables: frozen dataclasses whose arrays are columns, with a row for each image."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

type Array = NDArray[Any]


class Table:
    """A field that holds an array or another table is a column. Any other field is shared by all the rows."""

    __match_args__: ClassVar[tuple[str, ...]]  # the names of the fields

    def columns(self) -> dict[str, Any]:
        values = vars(self)
        return {name: values[name] for name in self.__match_args__ if isinstance(values[name], _COLUMN)}

    def with_columns(self, columns: dict[str, Any]) -> Self:
        """As `dataclasses.replace`, which would cost a single image a tenth of its time."""
        values = vars(self) | columns
        return type(self)(*map(values.__getitem__, self.__match_args__))

    def __len__(self) -> int:
        return len(next(iter(self.columns().values())))

    def __getitem__(self, rows: int | slice | Array) -> Self:
        return self.with_columns({name: column[rows] for name, column in self.columns().items()})


_COLUMN = np.ndarray, Table


def join[T](parts: Sequence[T]) -> T:
    """The rows of some arrays, tables, or tuples of those, one after another."""
    first: Any = parts[0]
    if isinstance(first, np.ndarray):
        return cast(T, np.concatenate(cast(Any, parts)))
    if isinstance(first, tuple):
        return cast(T, tuple(map(join, zip(*cast(Any, parts), strict=True))))
    return cast(
        T, first.with_columns({name: join([getattr(part, name) for part in parts]) for name in first.columns()})
    )


def put[T](table: T, rows: Array, new: T) -> T:
    """A copy with some rows replaced."""
    order = np.arange(count := len(cast(Any, table)))
    order[rows] = count + np.arange(len(rows))
    return cast(T, cast(Any, join([table, new]))[order])


def spread[T](table: T, present: Array) -> T:
    """From rows for the `present` items only, rows for all. The others get NaN, -1 or "", by the column's type."""
    if present.all():
        return table
    if isinstance(table, Table):
        return table.with_columns({name: spread(column, present) for name, column in table.columns().items()})
    column = cast(Array, table)
    blank = {"f": np.nan, "c": np.nan, "O": "", "b": False}.get(column.dtype.kind, -1)
    full = np.full((len(present), *column.shape[1:]), blank, column.dtype)
    full[present] = column
    return cast(T, full)


def pick[T](items: Sequence[T], rows: Array) -> list[T]:
    return [items[row] for row in rows.tolist()]


def objects(items: Sequence[object]) -> Array:
    """A column that holds anything, even sequences."""
    return np.fromiter(items, object, len(items))


def checksum(parts: Iterable[Any]) -> int:
    """Of some bytes or contiguous arrays, for a column of 64 bits."""
    digest = xxh3_64()
    for part in parts:
        digest.update(part)
    return int.from_bytes(digest.digest(), signed=True)


def seeded_sample(count: int, size: int, seed: int) -> Array:
    """At most `size` of `count` rows, in a random order."""
    return np.random.default_rng(seed).permutation(count)[:size]
