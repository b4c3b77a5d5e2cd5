"""Search, filter and sort the rows."""

import functools
import math
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from dfunnel.errors import require
from dfunnel.results import OK
from dfunnel.rows import Array

WORST_FIRST = {"priority": 1, "quality": 1, "error": -1}  # the sign that sorts each measure so


@dataclass(frozen=True)
class Query:
    sort: str = "name"
    reverse: bool = False
    search: str = ""  # a part of the name, in any case
    status: str = ""
    marked: bool | None = None
    least: float = -math.inf  # of the measure that is sorted by
    most: float = math.inf


@dataclass(eq=False)
class Index:
    files: list[str]
    parts: Array
    statuses: Array | None = None
    measures: dict[str, Array] = field(default_factory=dict)  # some of WORST_FIRST; NaN where a row has none

    def __post_init__(self) -> None:
        self.counts = Counter(() if self.statuses is None else self.statuses.tolist())
        self.order = functools.lru_cache(4)(self._order)
        self._named = functools.lru_cache(4)(self._rows_named)
        self._having = functools.lru_cache(4)(lambda status: self.statuses == status)
        self._hashes = np.fromiter(map(hash, self.files), np.int64, len(self.files))

    def __len__(self) -> int:
        return len(self.files)

    @property
    def sorts(self) -> list[str]:
        """The most useful comes first."""
        by_status = ["status"] * (self.statuses is not None)
        return [*sorted([*by_status, *self.measures], key=lambda sort: sort != "priority"), "name"]

    def key(self, row: int) -> tuple[str, int]:
        return self.files[row], int(self.parts[row])

    def rows_of(self, keys: Collection[tuple[str, int]]) -> list[int]:
        """The rows with these files and parts. Hashes find them without a dictionary of every name."""
        likely = np.flatnonzero(np.isin(self._hashes, [hash(file) for file, _ in keys]))
        return [row for row in likely.tolist() if self.key(row) in keys]

    def matches(self, query: Query, marked: Collection[tuple[str, int]]) -> Array:
        """Whether each row passes the query's filters."""
        passes = self._named(query.search).copy()
        if query.status:
            passes &= self._having(query.status)
        if query.marked is not None:
            passes &= np.isin(np.arange(len(self)), self.rows_of(marked)) == query.marked
        if query.sort in self.measures and (query.least, query.most) != (Query.least, Query.most):
            passes &= (self.measures[query.sort] >= query.least) & (self.measures[query.sort] <= query.most)
        return passes

    def _rows_named(self, search: str) -> Array:
        if not (wanted := _folded(search.strip())):
            return np.ones(len(self), bool)
        return np.fromiter((wanted in _folded(file) for file in self.files), bool, len(self))

    def _order(self, sort: str, reverse: bool) -> Array:
        """The worst come first. Rows that lack the measure come last, either way."""
        require(sort in self.sorts, f"these rows cannot be sorted by {sort}")
        sign = -1 if reverse else 1
        if sort == "name":
            return np.argsort(np.array(self.files, object), kind="stable")[::sign]
        if sort == "status":
            within = [WORST_FIRST[name] * values for name, values in self.measures.items() if name != "priority"]
            return np.lexsort([*within, self._having(OK)])[::sign]
        return np.argsort(sign * WORST_FIRST[sort] * self.measures[sort], kind="stable")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
