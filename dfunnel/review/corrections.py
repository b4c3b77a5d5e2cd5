"""corrections.csv. Every change is made to the file as it now is, under a lock, so several servers can share it."""

import fcntl
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from dfunnel.annotations.landmarks import read_landmarks
from dfunnel.annotations.landmarks.table_writer import coordinate_titles
from dfunnel.annotations.result_tables import quoted
from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE
from dfunnel.files.tables import cell, read_table
from dfunnel.ftsm.training import MAX_LANDMARKS
from dfunnel.review.table import Points, Row, landmark_stems
from dfunnel.store.manifest import CORRECTIONS
from dfunnel.text import file_cell, printable, text_cell

DECIMALS = 4  # of a pixel, as in every landmark table
type Key = tuple[str, int]  # a file and its part


@dataclass
class Marks:
    """One row."""

    points: Points
    others: dict[str, str] = field(default_factory=dict)  # cells in columns that the user added


@dataclass
class Corrections:
    names: list[str]
    marks: dict[Key, list[Marks]] = field(default_factory=dict)  # several where an image shows several examples

    @classmethod
    def read(cls, location: Location) -> Corrections:
        table = read_table(location, lambda titles: "file" in titles, "a file column")
        stems, file = landmark_stems(table), table.find("file") or 0
        known = {"", "file", "part", *(f"{stem}_{axis}" for stem in stems.values() for axis in "xy")}
        others = {table.titles[at]: at for at, title in enumerate(table.columns) if title not in known}
        corrections = cls([*stems])
        for line, cells in table.rows(verbatim=file):
            row = Row(table, line, cells)
            key = cells[file].removeprefix("./"), int((row.numbers("part") or [WHOLE])[0])
            marks = Marks(row.points(stems), {title: cells[at] for title, at in others.items()})
            corrections.marks.setdefault(key, []).append(marks)
        return corrections

    def to_bytes(self) -> bytes:
        has_parts = any(part != WHOLE for _, part in self.marks)
        others = list({title: None for some in self.marks.values() for marks in some for title in marks.others})
        rows = [["file", *["part"] * has_parts, *coordinate_titles(tuple(self.names)), *map(text_cell, others)]]
        for file, part in sorted(self.marks):
            for marks in self.marks[file, part]:
                numbers = [text for name in self.names for text in _cells(marks.points.get(name))]
                texts = [text_cell(marks.others.get(title, "")) for title in others]
                rows.append([file_cell(file), *["" if part == WHOLE else str(part)] * has_parts, *numbers, *texts])
        return "".join(",".join(map(quoted, row)) + "\r\n" for row in rows).encode()

    def rename(self, old: str | None, new: str | None) -> None:
        """With no old name it adds a landmark, and with no new one it removes one."""
        require(old is None or old in self.names, f"there is no landmark called {old}")
        shapes = [marks.points for some in self.marks.values() for marks in some]
        is_placed = any(points.get(old or "") for points in shapes)
        require(new is not None or not is_placed, f"{old} is marked in some images; mark it as missing there first")
        at = len(self.names) if old is None else self.names.index(old)
        self.names[at : at + 1] = [] if new is None else [new]
        if new is not None:
            _require_readable(self.names, new)
            for points in shapes:
                points[new] = points.pop(old or "", None)


class CorrectionsFile:
    def __init__(self, folder: Location, names: Sequence[str]) -> None:
        """Given any `names`, the file may have no others."""
        self.folder, self.location, self._names = folder, folder / CORRECTIONS, list(names)
        self._last: tuple[bytes, Corrections] | None = None  # saves parsing a file that has not changed

    def read(self) -> Corrections:
        if not self.location.exists():
            return Corrections(self._names.copy())
        with self._locked():
            return self._current()

    @contextmanager
    def changing(self) -> Iterator[Corrections]:
        """What is changed in the block is on the disk, whole, when the block ends."""
        os.makedirs(self.folder.path, exist_ok=True)
        with self._locked():
            corrections = self._current() if self.location.exists() else Corrections(self._names.copy())
            self._last = None  # or a change that fails would seem to be saved
            yield corrections
            self.folder.write_all({CORRECTIONS: (data := corrections.to_bytes())})
            self._last = data, corrections

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """A lock on the folder ends with its process, and leaves no file behind."""
        descriptor = os.open(self.folder.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _current(self) -> Corrections:
        data = self.location.given_bytes()
        if self._last is None or self._last[0] != data:
            found = Corrections.read(self.location)
            if self._names and (odd := set(self._names) ^ set(found.names)):
                raise Refusal(f"{self.location} is for other landmarks ({min(odd)} is not in both); move it elsewhere")
            self._last = data, Corrections(self._names.copy() or found.names, found.marks)
        return self._last[1]


def _cells(point: tuple[float, float] | None) -> list[str]:
    return [cell(round(value, DECIMALS)) for value in point] if point else ["", ""]


def _require_readable(names: list[str], new: str) -> None:
    """Tries the names on the reader that training uses, for which case, spaces and some words have a meaning."""
    require(new and new == printable(new).strip(), "a landmark's name must be one line of text")
    require(len(names) <= MAX_LANDMARKS, f"a model has at most {MAX_LANDMARKS} landmarks")
    points: Points = {name: (10.0 + at, 20.0 + 2 * at) for at, name in enumerate(names)}
    with tempfile.TemporaryDirectory() as folder, suppress(Refusal):
        trial = Location(folder) / CORRECTIONS
        trial.put(Corrections(names, {("trial.png", WHOLE): [Marks(points)]}).to_bytes())
        if sorted(read_landmarks(trial).shapes[0].labels) == sorted(names) == sorted(Corrections.read(trial).names):
            return
    raise Refusal(f"{new} is too like another landmark's name, or means something else in a table; choose another")
