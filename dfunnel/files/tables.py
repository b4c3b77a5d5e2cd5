"""Tables and lists as people and spreadsheets save them, and as dfunnel writes them."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, BinaryIO, TextIO, cast

from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.text import unicode_name

SEPARATORS = ",;\t|"
TITLE_LINES = 30  # how far down the header is looked for
FILE_COLUMNS = ("file", "filename", "file_name", "path", "filepath", "file_path", "image", "image_name", "image_path")
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_MISSING = frozenset(("", "na", "nan", "n/a", "#n/a", "null", "none", "?", "-"))
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
type Rows = list[tuple[int, list[str]]]  # each with its line


@dataclass
class TextTable:
    location: Location
    titles: list[str]  # as they were typed
    header_line: int
    separator: str
    _text: TextIO
    _is_padded: bool  # whether spaces follow the separators

    def __post_init__(self) -> None:
        self.columns = [plain_title(title) for title in self.titles]
        self._name = str(self.location)
        self._marks: dict[str, tuple[int, str]] = {}  # the first number seen with each decimal mark
        self._unsure: tuple[int, str] | None = None
        self._sure = False

    def find(self, *names: str) -> int | None:
        """The first of these columns that the table has."""
        for name in names:
            if name in self.columns:
                require(self.columns.count(name) == 1, f"{self.at(self.header_line)}: two columns are called {name}")
                return self.columns.index(name)
        return None

    def at(self, line: int) -> str:
        return f"{self._name}, line {line}"

    @property
    def has_spaced_cells(self) -> bool:
        """Whether reading a column verbatim could differ."""
        self._text.seek(0)
        separator, text = re.escape(self.separator), self._text.read()
        return bool(re.search(rf'(?:[\n\r{separator}]"?) | "?[\n\r{separator}]|"(?:\./)?[\r\n\t]|[\r\n\t]"', text))

    def above(self) -> list[list[str]]:
        """The cells of the lines above the header that are not blank."""
        self._text.seek(0)
        rows = csv.reader(islice(self._text, self.header_line - 1), delimiter=self.separator, skipinitialspace=True)
        return [cells for row in rows if any(cells := [unicode_name(cell.strip().removeprefix("'")) for cell in row])]

    def rows(self, verbatim: int | None = None) -> Iterator[tuple[int, list[str]]]:
        """Each row's line and cells, without blank rows, totals or repeats of the header. A column of file names is
        wanted `verbatim`, since a space may be part of one."""
        self._text.seek(0)
        lines = islice(self._text, self.header_line, None)
        reader, width = csv.reader(lines, delimiter=self.separator, skipinitialspace=self._is_padded), len(self.columns)
        needed = max(i for i, column in enumerate(self.columns) if column) + 1
        title = next(filter(None, self.titles))
        try:
            for row in reader:
                line, cells = self.header_line + reader.line_num, [cell.strip() for cell in row]
                if not (first := next(filter(None, cells), "")) or _TOTAL.fullmatch(first):
                    continue
                if len(first) == len(title) and [*map(plain_title, cells[:needed])] == self.columns[:needed]:
                    continue
                if any(cells[needed:]) or len(cells) < needed:
                    raise Refusal(f"{self.at(line)}: the row has {len(cells)} cells, but the header has {needed}")
                if verbatim is not None and cells[verbatim]:
                    cells[verbatim] = row[verbatim]
                yield line, cells + [""] * (width - len(cells))
        except csv.Error as error:
            raise Refusal(
                f"{self.at(self.header_line + reader.line_num)}: {error}; look for an unclosed quote"
            ) from None
        self.require_plain_numbers()

    def require_plain_numbers(self) -> None:
        """Of those read so far."""
        if self._unsure and not self._sure:
            line, cell = self._unsure
            raise Refusal(
                f"{self.at(line)}: {cell} may be in thousands or have decimals; save numbers without grouping"
            )

    def number(self, line: int, cells: list[str], column: int) -> float:
        """NaN for an empty cell. A table may use decimal points or decimal commas, but not both."""
        cell = cells[column]
        if cell.isdigit() and cell.isascii() and len(cell) < 20:
            return float(cell)
        cell = cell.replace("\u2212", "-")
        if cell.lower() in _MISSING:
            return math.nan
        try:
            value = float(cell.replace(",", ".").replace("_", "?"))
        except ValueError:
            value = math.inf
        if math.isinf(value):
            raise Refusal(f"{self.at(line)}: {self.titles[column]} is {cell!r}, which is not a plain number")
        if mark := "," if "," in cell else "." if "." in cell else "":
            self._note(mark, line, cell)
        return value

    def _note(self, mark: str, line: int, cell: str) -> None:
        self._marks.setdefault(mark, (line, cell))
        if len(self._marks) > 1:
            other_line, other = self._marks["," if mark == "." else "."]
            raise Refusal(
                f"{self.at(line)}: {cell} and {other} (line {other_line}) use different decimal marks; use one"
            )
        if not self._sure:
            if _GROUPED.fullmatch(cell) and (mark == "," or self.separator == ";"):
                self._unsure = self._unsure or (line, cell)
            else:
                self._sure = True


def plain_title(title: str) -> str:
    return re.sub(r"[\s\-]+", "_", title.strip().lstrip("#'").strip().lower())


def find_table(
    location: Location, is_header: Callable[[list[str]], object], separators: str = SEPARATORS
) -> TextTable | None:
    """The table below the first line that `is_header` accepts, given lower-case titles."""
    return _table_in(location, location.text(), is_header, separators)


def _table_in(
    location: Location, text: io.StringIO, is_header: Callable[[list[str]], object], separators: str
) -> TextTable | None:
    for number, line in enumerate(islice(text, TITLE_LINES), 1):
        for separator in sorted(separators, key=line.count, reverse=True):
            start = line[: csv.field_size_limit()].rstrip("\r\n")
            titles = next(csv.reader([start], delimiter=separator, skipinitialspace=True), [])
            if is_header([plain_title(title) for title in titles]):
                is_padded = separator == " " or f"{separator} " in line or f'{separator} "' in text.getvalue()
                titles = [unicode_name(title.strip()) for title in titles]
                below = next(
                    csv.reader(
                        [text.readline(csv.field_size_limit()).rstrip()], delimiter=separator, skipinitialspace=True
                    )
                )
                if separator in " \t" and len(below) == len(titles) + 1:  # the names' column has no title, as in R
                    titles.insert(0, "")
                return TextTable(location, titles, number, separator, text, is_padded)
    return None


def read_table(location: Location, is_header: Callable[[list[str]], object], wanted: str) -> TextTable:
    table = find_table(location, is_header)
    if table is None:
        raise Refusal(f"{location}: none of its first lines is a header with {wanted}")
    return table


@contextmanager
def stream_table(location: Location, is_header: Callable[[list[str]], object], wanted: str) -> Iterator[TextTable]:
    """As `read_table`, for a table that may be too large for the memory. Its rows can be read while it is open."""
    if not location.exists() or b"\0" in location.read(0, 100):
        location.text()  # which says why it cannot be read
    with io.TextIOWrapper(cast(BinaryIO, location.open()), "utf-8-sig", "surrogateescape", newline="") as text:
        start = io.StringIO("".join(islice(text, TITLE_LINES + 1)), newline="")
        if (table := _table_in(location, start, is_header, SEPARATORS)) is None:
            raise Refusal(f"{location}: none of its first lines is a header with {wanted}")
        yield replace(table, _text=text)


def read_file_list(location: Location, suffixes: Collection[str]) -> list[str]:
    """The paths in a text file with one to a line, or in a table's `file` column."""
    if table := find_table(location, lambda titles: set(titles) & set(FILE_COLUMNS)):
        column = table.find(*FILE_COLUMNS) or 0
        return [_path(location, cells[column]) for _, cells in table.rows(verbatim=column) if cells[column]]
    paths = [path for line in location.text() if (path := _path(location, line.rstrip("\r\n")))]

    def is_path(path: str) -> bool:
        named = path[path.rfind(".") :].lower() in suffixes and not path.startswith("# ")
        return named or (location.parent / path).exists() or (path[0] == "/" and Location(path).exists())

    first = next((i for i, path in enumerate(paths[:TITLE_LINES]) if is_path(path)), None)
    require(first is not None, f"{location} is neither an image nor a list of images, one to a line")
    return [path for path in paths[first:] if not path.startswith("#") or is_path(path)]


def _path(listed_in: Location, written: str) -> str:
    """Without padding or quotes, and with backslashes between folders, unless a file is really called so."""
    bare = written.strip().strip(SEPARATORS).strip().strip('"')
    path = bare.replace("\\", "/")
    others = (other for other in dict.fromkeys((written, bare)) if path and other != path)
    return next((other for other in others if (listed_in.parent / other).exists()), path)


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> memoryview:
    buffer = io.BytesIO()
    text = io.TextIOWrapper(buffer, "utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow(header)
    writer.writerows(rows)
    text.detach()
    return buffer.getbuffer()


def cell(value: float) -> str:
    return f"{value + 0.0:.10g}" if value == value else ""
