"""Pair landmarks with their images, for training, and refuse what cannot be learned from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from dfunnel.annotations.boxes import matcher_of
from dfunnel.annotations.known import LandmarkFiles
from dfunnel.annotations.landmarks import Landmarks
from dfunnel.annotations.landmarks.shape import numbered
from dfunnel.errors import Refusal, require
from dfunnel.files.catalogue import Catalogue
from dfunnel.files.location import Location
from dfunnel.files.tables import find_table
from dfunnel.ftsm.training import MAX_LANDMARKS, MIN_LANDMARKS
from dfunnel.images.collection import Collection
from dfunnel.rows import Array, objects
from dfunnel.text import count

CHECKSUM = "image_checksum"
SMALLEST = 4  # pixels across a shape: a smaller one was surely given in fractions of its image


@dataclass(frozen=True)
class Examples:
    images: Collection  # a row for each shape
    points: Array  # (N, L, 2), NaN where missing
    names: tuple[str, ...]
    segments: Array  # (S, 2)
    scales: Array  # (N,): the real length of a pixel; NaN where none is given
    sources: Array  # (N,): which of the files had the last word
    pictures: Array  # (N,): the checksum of the image that was marked, as text, where a model's own table gives it
    unmarked: Collection  # the other images
    notes: tuple[str, ...] = ()
    files: tuple[str, ...] = ()

    def only(self, rows: Array) -> Examples:
        known = np.isfinite(self.points[rows, :, 0]).any(axis=0)
        require(known.all(), f"the landmark {self.names[known.argmin()]} is missing from every example")
        columns = {name: getattr(self, name)[rows] for name in ("images", "points", "scales", "sources", "pictures")}
        return replace(self, **columns)

    @classmethod
    def read(
        cls,
        images: Collection,
        files: Location | Sequence[Location],
        segments: Location | ArrayLike | None = None,
        category: str | None = None,
    ) -> Examples:
        """Segments that are given take the place of the files' own. Points on curves are landmarks too, if every
        example has equally many and a model can hold them."""
        catalogue = Catalogue(images.names, images.folders)
        read = LandmarkFiles.read(
            [files] if isinstance(files, Location) else files, catalogue, category, images.boxes is not None
        )
        read.require_marks()
        known = read.merged(partial(matcher_of, images, catalogue), max(map(_with_curves, read.documents)))
        placed, kind = known.marked(1), known.kind
        placed.require_some(images.names[0])
        # An unreadable image will be reported, and left out, whatever its points are.
        unplaced = [replace(shape, size=None).in_pixels((1000, 1000)) for shape, _ in placed.unreadable]
        rows = np.array(placed.rows + [row for _, row in placed.unreadable])
        shapes, joined = placed.shapes + unplaced, _segments(segments, kind.points)
        points, scales = np.array([shape.points for shape in shapes]), np.array([s.scale or np.nan for s in shapes])
        joined = joined if len(joined) else np.array(kind.segments, int)
        paths = tuple(map(str, read.locations))
        sources = np.array([_source(shape.where, paths) for shape in shapes])
        pictures = objects([str(shape.columns.get(CHECKSUM, "")) for shape in shapes])
        examples = _checked(images, rows, points, kind.points, joined, scales, sources, pictures)
        has_curves = any(record.shape.curves for record in known.records)
        notes = [f"left out the curves, which need equally many points in each example, and {MAX_LANDMARKS} at most"]
        return replace(examples, notes=(*placed.notes, *examples.notes, *notes * has_curves), files=paths)

    @classmethod
    def from_array(cls, images: Collection, points: Array, segments: Location | ArrayLike | None = None) -> Examples:
        points = checked_points(images, points)
        names, scales = numbered(points.shape[1]), np.full(len(images), np.nan)
        return _checked(
            images,
            np.arange(len(images)),
            points,
            names,
            _segments(segments, names),
            scales,
            np.zeros(len(images), int),
            np.full(len(images), "", object),
        )


def checked_points(images: Collection, points: Array) -> Array:
    """An array of landmarks from Python, in which a point that lacks a coordinate is missing."""
    fits, wanted = points.ndim == 3 and points.shape[::2] == (len(images), 2), f"({len(images)}, landmarks, 2)"
    require(fits, f"landmarks must have the shape {wanted} for these images, not {points.shape}")
    return np.where(np.isfinite(points).all(axis=2, keepdims=True), points, np.nan)


def _source(where: str, paths: tuple[str, ...]) -> int:
    """The longest path that the place begins with."""
    return max(range(len(paths)), key=lambda number: where.startswith(paths[number]) * len(paths[number]))


def _with_curves(landmarks: Landmarks) -> int:
    """How many landmarks its examples have with those on their curves; 0 if those cannot count."""
    most, more = max((len(shape.points) for shape in landmarks.shapes), default=0), landmarks.curve_points
    return most + more if more and (most + more <= MAX_LANDMARKS or not most) else 0


def _segments(given: Location | ArrayLike | None, names: tuple[str, ...]) -> Array:
    if isinstance(given, Location):
        return _read_segments(given, names)
    segments = np.array(() if given is None else given, int)
    require(
        not segments.size or segments.shape[1:] == (2,), f"segments must have the shape (S, 2), not {segments.shape}"
    )
    return segments.reshape(-1, 2)


def _checked(
    images: Collection,
    rows: Array,
    points: Array,
    names: tuple[str, ...],
    segments: Array,
    scales: Array,
    sources: Array,
    pictures: Array,
) -> Examples:
    known = np.isfinite(points[..., 0])
    require(
        MIN_LANDMARKS <= len(names) <= MAX_LANDMARKS,
        f"a model has {MIN_LANDMARKS} to {MAX_LANDMARKS} landmarks, not {len(names)}",
    )
    require(((segments >= 0) & (segments < len(names))).all(), f"segments must join landmarks 0 to {len(names) - 1}")
    extent = (np.fmax.reduce(points, axis=1) - np.fmin.reduce(points, axis=1)).max(axis=1)
    require(
        (extent >= SMALLEST).any(),
        f"no shape is even {SMALLEST} pixels across; give landmarks in pixels, not fractions",
    )
    usable = (known.sum(axis=1) >= max(2, len(names) / 3)) & (extent >= SMALLEST)
    require(usable.any(), "no example has enough of its points: each needs two, and a third of all")
    too_few = known.any(axis=1) & ~usable
    notes = [
        f"left out {count(too_few.sum(), 'shape')} with too few points, such as in {images.keys[row]}"
        for row in rows[too_few][:1]
    ]
    order = np.flatnonzero(usable)[np.argsort(rows[usable], kind="stable")]
    unmarked = images[np.setdiff1d(np.arange(len(images)), rows[known.any(axis=1)])]
    every = Examples(
        images[rows], points, names, segments.reshape(-1, 2), scales, sources, pictures, unmarked, tuple(notes)
    )
    return every.only(order)


def _read_segments(location: Location, names: tuple[str, ...]) -> Array:
    """Pairs of landmarks, by name or by number from 0, under the header `from,to` or under none."""
    numbers = {str(i): i for i in range(len(names))} | {name.lower(): i for i, name in enumerate(names)}
    if table := find_table(location, lambda titles: {"from", "to"} <= set(titles)):
        rows = [(line, [cells[table.find(end) or 0] for end in ("from", "to")]) for line, cells in table.rows()]
    else:
        rows = [
            (line, re.findall(r"[^\s,;]+", text))
            for line, text in enumerate(location.text(), 1)
            if text.strip(" ,;\t\r\n")
        ]
    for line, ends in rows:
        if len(ends) != 2 or ends[0] == ends[1] or not all(end.lower() in numbers for end in ends):
            raise Refusal(
                f"{location}, line {line}: a segment is two landmarks, "
                f"by name or from 0 to {len(names) - 1}, not {' '.join(ends)!r}"
            )
    return np.array([[numbers[end.lower()] for end in ends] for _, ends in rows], int).reshape(-1, 2)
