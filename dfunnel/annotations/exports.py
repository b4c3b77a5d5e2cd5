"""A fit in other programs' formats: with the user's own records, and with a poor fit's points missing."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dfunnel.annotations.given import Given
from dfunnel.annotations.landmarks import Kind, Landmarks, Shape, coco, tps, yolo
from dfunnel.annotations.landmarks.match import ABSENT
from dfunnel.annotations.landmarks.shape import FRACTIONS, UPWARD, VISIBLE
from dfunnel.images.collection import Collection
from dfunnel.results import POOR, Fits
from dfunnel.rows import Array
from dfunnel.text import count

FITTED_DECIMALS = 4  # of a pixel: more would be noise
_BASES = {tps.FORMAT: UPWARD, yolo.FORMAT: FRACTIONS}  # of the formats whose coordinates depend on the image's size
_ANY_SIZE = (1000, 1000)  # which cancels out when marks are written in the coordinates that they were read in


@dataclass(frozen=True)
class Export:
    kind: Kind  # the model's
    images: Collection
    fits: Fits
    rows: Array  # of the job, which those are
    given: Given | None

    def landmarks(self, format: str) -> Landmarks:
        shapes = [shape if is_fitted else _as_given(shape, format) for shape, is_fitted in self._shapes]
        if self.given is None:
            return Landmarks(shapes)
        if self.given.curves and format in (tps.FORMAT, coco.FORMAT):
            shapes = [_with_curves(shape, self.given.curves) for shape in shapes]
        if format == yolo.FORMAT:  # in which an empty file would say that the image shows nothing
            shapes = [shape for shape in shapes if shape.size]
        return replace(self.given.source, shapes=shapes)

    def notes(self, formats: tuple[str, ...]) -> list[str]:
        poor = int((self.fits.status == POOR).sum())
        notes = [f"the exports have missing points for {count(poor, 'poor fit')}"] * bool(poor and formats)
        if self.given is None:
            return notes
        if unfitted := [shape for shape, is_fitted in self._shapes if not is_fitted]:
            notes.append(_of_unfitted(unfitted, formats))
        unscaled = sum(shape.scale is None for shape, _ in self._shapes) if tps.FORMAT in formats else 0
        if 0 < unscaled < len(self._shapes):
            notes.append(f"the .tps has no scale for {count(unscaled, 'specimen')}, so geomorph will scale none")
        return notes

    @cached_property
    def _shapes(self) -> list[tuple[Shape, bool]]:
        """Each with whether it was fitted. Given records keep their own order, in the places that their rows have."""
        fits, records = self.fits, self.given.records if self.given else []
        known = self.given.known[self.rows] if self.given else np.zeros(fits.landmarks.shape[:2], bool)
        fitted = np.where((fits.status == POOR)[:, None, None], np.nan, fits.landmarks.round(FITTED_DECIMALS))
        points, is_readable = np.where(known[..., None], fits.landmarks, fitted), fits.readable
        first = next((record.shape.kind for record in records if record.shape.kind.name), Kind())
        kinds = {
            own: replace(self.kind, name=own.name or first.name, number=(own if own.name else first).number)
            for own in {Kind(), *(record.shape.kind for record in records)}
        }

        def shape_at(at: int, record: Shape | None) -> Shape:
            file, part, size = str(self.images.keys[at]), int(self.images.parts[at]), tuple(fits.sizes[at].tolist())
            if record is None:
                return Shape(file, points[at], part=part, size=size, kind=kinds[Kind()])
            flags = None if record.visibility is None else np.where(known[at], record.visibility, VISIBLE)
            placed = replace(record, file=file, part=part, size=size, points=points[at], visibility=flags)
            return replace(placed, kind=kinds[record.kind])

        def unfitted(record: Shape) -> Shape:
            own = record.points if len(record.points) else np.full(points.shape[1:], np.nan)
            return replace(record, points=own, kind=kinds[record.kind])

        at_of = dict(zip(self.rows.tolist(), range(len(self.rows)), strict=True)) if records else {}
        taken = {at_of[record.row] for record in records if record.row in at_of}
        slots, slot, entries = iter(sorted(taken)), -1, []
        for record, row, _ in records:
            if row == ABSENT:
                entries.append((slot, unfitted(record), False))
            elif (at := at_of.get(row)) is not None:  # else the user has deleted its row from the table
                slot = next(slots)
                entries.append((slot, shape_at(at, record) if is_readable[at] else unfitted(record), is_readable[at]))
        entries += [(at, shape_at(at, None), True) for at in np.flatnonzero(is_readable).tolist() if at not in taken]
        return [(shape, is_fitted) for _, shape, is_fitted in sorted(entries, key=lambda entry: entry[0])]


def _of_unfitted(shapes: list[Shape], formats: tuple[str, ...]) -> str:
    what = f"could not fit {count(len(shapes), 'given record')} whose image or part is absent or unreadable"
    lost = {name: sum(not _can_hold(shape, name) for shape in shapes) for name in formats}
    gaps = ", ".join(f"{number:,} in {name}" for name, number in lost.items() if number)
    fate = "the exports keep them" if formats else "an --export in their own format would keep them"
    exception = f", but for the points that need the image's size: those of {gaps}" * bool(gaps)
    return f"{what}, such as {shapes[0].file or shapes[0].where}; {fate}{exception}"


def _can_hold(shape: Shape, format: str) -> bool:
    """The marks on an image that could not be measured."""
    is_marked = shape.bounds is not None
    return not is_marked or bool(shape.size) or (shape.basis == _BASES[format] if format in _BASES else shape.is_plain)


def _as_given(shape: Shape, format: str) -> Shape:
    if not _can_hold(shape, format):
        bare = Shape(shape.file, shape.points * np.nan, part=shape.part, kind=shape.kind)
        shape = replace(bare, scale=shape.scale, columns=shape.columns, extras=shape.extras)
    needs_size = format == tps.FORMAT or (format == yolo.FORMAT and shape.bounds is not None)
    return shape.in_pixels(shape.size or _ANY_SIZE) if shape.size or needs_size else shape


def _with_curves(shape: Shape, lengths: tuple[int, ...]) -> Shape:
    """With its last points on curves again."""
    start = len(shape.points) - sum(lengths)
    points, *curves = np.split(shape.points, start + np.cumsum([0, *lengths[:-1]]))
    segments = tuple(ends for ends in shape.kind.segments if max(ends) < start)
    kind = replace(shape.kind, points=shape.kind.points[:start], segments=segments)
    flags = None if shape.visibility is None else shape.visibility[:start]
    return replace(shape, points=points, curves=tuple(curves), kind=kind, visibility=flags)
