"""Slice and join results that have a row for each image: arrays, and tuples or dataclasses of them."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, cast

import numpy as np

from dfunnel.geometry.matrices import Array

T = TypeVar("T")


def take(table: T, rows: "slice | Array") -> T:
    if isinstance(table, tuple):
        return cast(T, tuple(take(part, rows) for part in table))
    if is_dataclass(table):
        return cast(Any, type(table))(*(take(getattr(table, field.name), rows) for field in fields(table)))  # type: ignore[no-any-return]
    return table if table is None else cast(Any, table)[rows]


def join(tables: Sequence[T]) -> T:
    first = tables[0]
    if isinstance(first, tuple):
        return cast(T, tuple(map(join, zip(*cast(Any, tables), strict=True))))
    if is_dataclass(first):
        columns = (join([getattr(table, field.name) for table in tables]) for field in fields(first))
        return cast(T, cast(Any, type(first))(*columns))
    return cast(T, np.concatenate(cast(Any, tables)))


def pick(items: Sequence[T], rows: Array) -> list[T]:
    return [items[row] for row in rows.tolist()]


def put(table: T, rows: Array, new: T) -> T:
    """A copy with some rows replaced."""
    order = np.arange(count := len(_first_column(table)))
    order[rows] = count + np.arange(len(rows))
    return take(join([table, new]), order)


def _first_column(table: Any) -> Any:
    if isinstance(table, tuple):
        return _first_column(table[0])
    return _first_column(getattr(table, fields(table)[0].name)) if is_dataclass(table) else table


def spread(table: T, present: Array, fill: float = np.nan) -> T:
    """From rows for the `present` images only, rows for all: `fill` for the others, or -1 in integers."""
    if is_dataclass(table):
        columns = (spread(getattr(table, field.name), present, fill) for field in fields(table))
        return cast(T, cast(Any, type(table))(*columns))
    column = cast(Array, table)
    full = np.full((len(present), *column.shape[1:]), fill if column.dtype.kind == "f" else -1, column.dtype)
    full[present] = column
    return cast(T, full)
