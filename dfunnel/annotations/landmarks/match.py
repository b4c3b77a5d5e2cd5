"""Pair shapes with the rows of a collection or a run."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dfunnel.annotations.landmarks.document import SAMPLE
from dfunnel.annotations.landmarks.shape import PIXELS, STORED, Shape
from dfunnel.errors import Refusal, require
from dfunnel.files.catalogue import Catalogue
from dfunnel.files.names import WHOLE
from dfunnel.geometry.matrices import Size
from dfunnel.images.collection import Collection
from dfunnel.results import Results
from dfunnel.rows import Array
from dfunnel.text import count

type Frame = tuple[Size, int]  # an image's size and EXIF orientation
ABSENT = -1  # the row of a shape whose image or part is not among the rows
OUTSIDE = (
    "most of the marks lie outside their images; if they were made on larger copies, state those copies' size "
    "(in a table, as image_width and image_height)"
)


class Located(NamedTuple):
    shape: Shape  # in its image's pixels, if that is readable
    row: int = ABSENT
    is_readable: bool = False  # as far as is known


@dataclass(frozen=True)
class Placed:
    shapes: list[Shape] = field(default_factory=list)  # in their images' pixels
    rows: list[int] = field(default_factory=list)
    absent: list[Shape] = field(default_factory=list)  # whose images or parts are not among the rows
    unreadable: list[tuple[Shape, int]] = field(default_factory=list)  # whose images have no known size

    @classmethod
    def of(cls, located: Sequence[Located]) -> Placed:
        return cls(
            [shape for shape, _, is_readable in located if is_readable],
            [row for _, row, is_readable in located if is_readable],
            [shape for shape, row, _ in located if row == ABSENT],
            [(shape, row) for shape, row, is_readable in located if row != ABSENT and not is_readable],
        )

    def __add__(self, other: Placed) -> Placed:
        return Placed(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def require_some(self, example: str) -> None:
        if self.absent and not (self.shapes or self.unreadable):
            first = self.absent[0]
            name = f"{first.file or 'the image'}{'' if first.part == WHOLE else f', part {first.part},'}"
            raise Refusal(f"{first.where}: {name} is not among the images, nor is any other; they are like {example}")

    def require_inside(self) -> None:
        """Of shapes on the originals."""
        sample = [
            shape for shape in self.shapes[:: len(self.shapes) // SAMPLE + 1] if shape.size and not shape.is_empty
        ]
        outside = [shape for shape in sample if lies_outside(shape.bounds, shape.size)]
        if 2 * len(outside) > len(sample):
            raise Refusal(f"{outside[0].where}: {OUTSIDE}")

    @property
    def notes(self) -> list[str]:
        absent = [shape for shape in self.absent if not shape.is_empty]
        what = f"left out {count(len(absent), 'annotation')} of images or parts that are not here"
        return [f"{what}, such as {shape.file or shape.where}" for shape in absent[:1]]


@dataclass(frozen=True)
class ShapeMatcher:
    catalogue: Catalogue
    parts: Array
    boxes: Array | None
    frame_of: Callable[[int], Frame | None]  # a row; None if it is unreadable
    is_lazy: bool = False  # whether to ask for a frame only if a shape cannot be placed without it
    reach: float = 1.0  # widths or heights from a box's centre, past which a shape is not that box's object
    shares_empty: bool = False  # whether a shape with no marks and no part is on every part of its image

    @classmethod
    def of_results(
        cls, catalogue: Catalogue, images: Collection, results: Results, size: Size | None = None
    ) -> ShapeMatcher:
        """For shapes on the originals or, given their size, on the aligned images."""
        readable, sizes, orientations = results.readable, results.sizes, results.orientations

        def frame_of(row: int) -> Frame | None:
            return None if not readable[row] else (size, 1) if size else (tuple(sizes[row].tolist()), orientations[row])

        return cls(catalogue, images.parts, None if size else images.boxes, frame_of)

    def place(self, shapes: Sequence[Shape]) -> Placed:
        return Placed.of(self.locate(shapes))

    def locate(self, shapes: Sequence[Shape]) -> list[Located]:
        """In the shapes' order."""
        last_part = max((shape.part for shape in shapes if not shape.file), default=WHOLE)
        files = self.catalogue.match({shape.file: shape.where for shape in reversed(shapes) if shape.file})
        found: list[tuple[Shape, list[int], Frame | None]] = []
        for shape in shapes:
            file = files.get(shape.file) if shape.file else self._file_of_nameless(shape, last_part)
            rows = self._rows(shape, file) if file else []
            frame = next(filter(None, map(self.frame_of, rows)), None) if self._needs_frame(shape) else None
            found.append((replace(shape, file=file) if file and frame and not shape.file else shape, rows, frame))
        # The sizes of images on their sides show whether a tool ignored EXIF, and so also for those upside down.
        ignores_exif = {shape.predates_exif(*frame) for shape, _, frame in found if frame} - {None} == {True}
        located = list[Located]()
        for shape, rows, frame in found:
            if not rows or (not frame and self._needs_frame(shape)):
                located.append(Located(shape, rows[0] if rows else ABSENT))
                continue
            shape = replace(shape, basis=STORED) if ignores_exif and shape.basis == PIXELS else shape
            shape = shape.in_pixels(*frame) if frame else shape
            if shape.part != WHOLE or self.parts[rows[0]] == WHOLE:
                rows = rows[:1]
            elif not (self.shares_empty and shape.is_empty):
                rows = [] if (nearest := self._nearest_box(shape, rows)) is None else [nearest]
            located += [Located(shape, row, bool(self.is_lazy or self.frame_of(row))) for row in rows] or [
                Located(shape)
            ]
        return located

    def _needs_frame(self, shape: Shape) -> bool:
        return not self.is_lazy or shape.basis != PIXELS or bool(shape.size)

    def _rows(self, shape: Shape, file: str) -> list[int]:
        """Those of its file that it may belong to."""
        rows = self.catalogue.rows[file]
        if shape.part == WHOLE or self.parts[rows[0]] == WHOLE:
            return rows
        return [row] if (row := self._part_rows.get((file, shape.part))) is not None else []

    @cached_property
    def _part_rows(self) -> dict[tuple[str, int], int]:
        return {(file, int(self.parts[row])): row for file, rows in self.catalogue.rows.items() for row in rows}

    def _nearest_box(self, shape: Shape, rows: list[int]) -> int | None:
        if (bounds := shape.bounds) is None:
            return None
        if self.boxes is None:
            raise Refusal(f"{shape.where}: {shape.file} has several parts; add a part column that says which, from 0")
        boxes = self.boxes[rows]
        offsets = np.nan_to_num((boxes[:, :2] + boxes[:, 2:] / 2 - bounds[:2] - bounds[2:] / 2) / boxes[:, 2:], nan=1e9)
        nearest = int(np.linalg.norm(offsets, axis=1).argmin())
        return rows[nearest] if np.abs(offsets[nearest]).max() <= self.reach else None

    def _file_of_nameless(self, shape: Shape, last_part: int) -> str | None:
        """The only file; or, by its slice number, an array's image or one of a sequence that is surely in order."""
        files = self._files
        if len(files) == 1:
            return files[0]
        require(shape.part != WHOLE, f"{shape.where}: nothing says which image this is on; add a file column")
        if self._is_array:
            return name if (name := str(shape.part)) in self.catalogue.rows else None
        remedy = "add a file column, such as Fiji's Label"
        is_sure = last_part + 1 == len(files) and self._is_in_order
        require(
            is_sure,
            f"{shape.where}: the number of a slice or frame does not say which of {len(files)} files it is; {remedy}",
        )
        return files[shape.part]

    @cached_property
    def _files(self) -> list[str]:
        return [*self.catalogue.rows]

    @cached_property
    def _is_array(self) -> bool:
        return all(map(str.isdecimal, self._files))

    @cached_property
    def _is_in_order(self) -> bool:
        """By letters and by numbers alike."""
        return self._files == sorted(self._files) == sorted(self._files, key=in_number_order)


def lies_outside(box: Array | None, size: Any) -> bool:
    """Whether its centre does."""
    return box is not None and not (np.abs((box[:2] + box[2:] / 2) / size - 0.5) <= 0.5 + 1 / np.array(size)).all()


def in_number_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
