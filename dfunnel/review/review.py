"""One folder under review: what the page asks for, and what it changes."""

import itertools
import os
import shlex
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfunnel.annotations.boxes import find_boxed_images
from dfunnel.annotations.model_tables import EXAMPLES
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE
from dfunnel.review.corrections import DECIMALS, CorrectionsFile, Marks
from dfunnel.review.index import Query
from dfunnel.review.pictures import ABSENT, Pictures
from dfunnel.review.subjects import Unmarked, read_subject
from dfunnel.review.table import Points
from dfunnel.store.manifest import CORRECTIONS
from dfunnel.text import count, printable, redact

PAGE = 100  # rows in the list at once


@dataclass(frozen=True)
class Arguments:
    """As the user typed them."""

    folder: str
    images: str
    boxes: str | None = None
    category: str | None = None


class Review:
    def __init__(self, arguments: Arguments) -> None:
        self.arguments, self.folder = arguments, Location.of(arguments.folder)
        subject, boxes = read_subject(self.folder), Location.of(arguments.boxes) if arguments.boxes else None
        listing = find_boxed_images(arguments.images, boxes, arguments.category, [self.folder])
        self.subject = subject or Unmarked(listing.images)
        self.index = self.subject.index
        self.pictures = Pictures.of(listing.images, self.index, str(self.folder))
        self.corrections = CorrectionsFile(self.folder, self.subject.names)
        self.corrections.read()  # a file that cannot be added to is refused before any work is done
        absent = np.flatnonzero(self.pictures.rows == ABSENT)
        self.notes = [*listing.notes] + [
            f"found no image for {count(len(absent), 'row')}, such as {self.index.files[row]}" for row in absent[:1]
        ]

    @property
    def next_command(self) -> str:
        """A fit does not know where its model is, so MODEL stands for that, and ALL for its images with these."""
        given = self.arguments
        earlier = {"fit": ["MODEL"], "model": [given.folder]}.get(self.subject.kind, [])
        files = [*(os.path.join(folder, EXAMPLES) for folder in earlier), os.path.join(given.folder, CORRECTIONS)]
        outputs = itertools.chain(["model"], (f"model-{number}" for number in itertools.count(2)))
        output = next(name for name in outputs if not os.path.lexists(name))
        options = [("--landmarks", file) for file in files]
        options += [("--boxes", given.boxes or ""), ("--category", given.category or ""), ("-o", output)]
        words = [
            given.images if self.subject.has_examples else "ALL",
            *(word for option in options if option[1] for word in option),
        ]
        return printable(shlex.join(["dfunnel", "ftsm", "train", *map(redact, words)]))

    def overview(self) -> dict[str, Any]:
        return {
            "kind": self.subject.kind,
            "folder": printable(self.folder.name),
            "statuses": self.index.counts,
            "sorts": self.index.sorts,
            "measures": [*self.index.measures],
            "naming": not self.subject.names,
            "command": self.next_command,
        }

    def page(self, query: Query, place: int = 0, near: int | None = None) -> dict[str, Any]:
        """The page of matching rows that holds a place, and the row there, if any. A place may be counted from the
        row `near`, which need not match any more."""
        marks, order = self.corrections.read().marks, self.index.order(query.sort, query.reverse)
        passes = self.index.matches(query, marks)[order]
        rows = order[passes]
        if near is not None:
            at = int((order == near).argmax())
            place += int(passes[:at].sum()) - int(place > 0 and not passes[at])
        start = max(0, min(place, len(rows) - 1)) // PAGE * PAGE
        shown = rows[start : start + PAGE].tolist()
        return {
            "total": len(rows),
            "start": start,
            "row": int(rows[place]) if 0 <= place < len(rows) else None,
            "rows": [self._summary(row) | {"marked": self.index.key(row) in marks} for row in shown],
        }

    def entry(self, row: int) -> dict[str, Any]:
        """All that is shown of one image."""
        result, corrections, key = self.subject.result(row), self.corrections.read(), self.index.key(row)
        saved, place = corrections.marks.get(key, []), self.index.rows_of({key}).index(row)
        points = saved[place].points if place < len(saved) else result.points
        return self._summary(row) | {
            "reason": printable(result.reason),
            "names": corrections.names,
            "points": [points.get(name) for name in corrections.names],
            "found": [result.points.get(name) for name in corrections.names],
            "errors": [result.errors.get(name) for name in corrections.names],
            "ghosts": [result.ghosts.get(name) for name in corrections.names],
            "box": result.box or self.pictures.box(row),
            "frame": result.alignment and result.alignment.outline,
            "marked": bool(saved),
            "markedImages": len(corrections.marks),
        }

    def picture(self, row: int, aligned: bool) -> tuple[str, bytes]:
        return self.pictures.picture(row, self.subject.result(row), aligned)

    def correct(self, row: int, changes: Points, forget: bool) -> None:
        """Only the points in `changes` move, so another tab's work on the image stays. With `forget`, an image that is
        then just as the job left it loses its row. Training replaces all the examples in an image or part at once,
        so all are saved together."""
        key = self.index.key(row)
        rows = self.index.rows_of({key})
        found = [self.subject.result(each).points for each in rows]
        with self.corrections.changing() as corrections:
            for name in changes:
                require(name in corrections.names, f"there is no landmark called {name}")
            saved = corrections.marks.setdefault(key, [])
            saved += [Marks(dict(points)) for points in found[len(saved) :]]
            saved[rows.index(row)].points |= changes
            if forget and [_rounded(marks.points) for marks in saved] == [*map(_rounded, found)]:
                del corrections.marks[key]

    def rename(self, old: str | None, new: str | None) -> None:
        require(not self.subject.names, f"the landmarks of a {self.subject.kind} keep their names")
        with self.corrections.changing() as corrections:
            corrections.rename(old, new)

    def _summary(self, row: int) -> dict[str, Any]:
        (file, part), statuses = self.index.key(row), self.index.statuses
        measures = {name: float(values[row]) for name, values in self.index.measures.items()}
        return {
            "row": row,
            "name": printable(file) + ("" if part == WHOLE else f" (part {part})"),
            "status": "" if statuses is None else printable(statuses[row]),
            "measures": {name: value for name, value in measures.items() if value == value},
        }


def _rounded(points: Points) -> dict[str, list[float]]:
    return {name: [round(value, DECIMALS) for value in point] for name, point in points.items() if point}
