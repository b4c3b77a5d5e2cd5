"""What a landmark file holds, and what its reader is told."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dfunnel.annotations.landmarks.shape import FRACTIONS, Kind, Shape
from dfunnel.errors import Refusal, require
from dfunnel.files.catalogue import Catalogue
from dfunnel.files.location import Location
from dfunnel.rows import Array

BOXES, POINTS = "boxes", "points"
SAMPLE = 1000  # shapes that show what a file's coordinates are like


@dataclass(frozen=True)
class Source:
    location: Location
    name: str  # of the image that the file would be about, if it is named after one
    catalogue: Catalogue  # of the images, whose names show which column holds them
    wanted: str = ""  # BOXES or POINTS, for columns that could be either
    bare: bool = False  # whether a file may give only IDs and scales, with no marks


@dataclass(frozen=True)
class Landmarks:
    shapes: list[Shape]
    format: str = ""  # that they were read from
    extras: dict[str, Any] = field(default_factory=dict)  # what else the file held, for that format's writer
    notes: tuple[str, ...] = ()

    def of_category(self, name: str | None) -> Landmarks:
        """Those of one class, by its name or its number. None is for all."""
        if name is None:
            return self
        kinds = {shape.kind for shape in self.shapes if not shape.is_empty}
        wanted = {kind for kind in kinds if kind.name.casefold() == name.casefold()}
        wanted = wanted or {kind for kind in kinds if str(kind.number) == name}
        require(wanted, f"no object is of the category {name}; the file has {listed(kinds) or 'no categories'}")
        return replace(self, shapes=[shape for shape in self.shapes if shape.is_empty or shape.kind in wanted])

    def of_one_kind(self) -> Landmarks:
        """The single objects of the classes that have landmarks, which must be the same for all; and what is said of
        whole images. Points that were not seen are missing."""
        shapes = [_without_unseen(shape) for shape in self.shapes if not shape.is_crowd]
        marked = {(shape.kind, len(shape.points)) for shape in shapes if shape.known.any()}
        kinds = {kind for kind, _ in marked}
        if len({(kind.points, count) for kind, count in marked}) > 1:
            raise Refusal(f"the categories {listed(kinds)} have different landmarks; choose one with --category")
        labellings = {(kind.points, count) for kind, count in marked}

        def is_wanted(shape: Shape) -> bool:
            is_like = (shape.kind.points, len(shape.points)) in labellings
            return is_like or shape.is_empty or (not len(shape.points) and shape.kind in kinds)

        return replace(self, shapes=[shape for shape in shapes if not marked or is_wanted(shape)])

    @property
    def curve_points(self) -> int:
        """How many each marked shape has on its curves, if all agree; else 0."""
        marked = (shape for shape in self.shapes if len(shape.points) or shape.curves)
        counts = {(len(shape.points), *map(len, shape.curves)) for shape in marked}
        return sum(counts.pop()[1:]) if len(counts) == 1 else 0

    def in_columns(self) -> tuple[tuple[str, ...], Iterator[Array]]:
        """The names of all the kinds' points and of those on curves, and each shape's point for every name."""
        keys = [(shape.kind.points, len(shape.points), *map(len, shape.curves)) for shape in self.shapes]
        labels = {key: _all_labels(shape) for key, shape in dict(zip(keys, self.shapes, strict=True)).items()}
        names = {name: None for some in labels.values() for name in some}
        index = {name: column for column, name in enumerate(names)}
        places = {key: [index[name] for name in some] for key, some in labels.items()}

        def spread(key: Any, shape: Shape) -> Array:
            if len(labels) == 1 and not shape.curves:
                return shape.points
            points = np.full((len(names), 2), np.nan)
            points[places[key]] = np.vstack([shape.points, *shape.curves])
            return points

        return tuple(names), map(spread, keys, self.shapes, strict=True)

    def require_pixels(self) -> None:
        """Fractions of the size would pass for points in an image's corner."""
        shapes = [shape for shape in self.shapes if shape.basis != FRACTIONS and not shape.is_empty]
        boxes = [shape.bounds for shape in shapes[:: len(shapes) // SAMPLE + 1]]
        values = np.abs([box for box in boxes if box is not None])
        if (values % 1).any() and values.max() < 2:
            raise Refusal(f"{shapes[0].where}: no coordinate is above 2; give them in pixels, not fractions")

    def require_equal_counts(self) -> None:
        """Points that have no names are known by their order, so a class's objects must have equally many."""
        classes = defaultdict[str, list[Shape]](list)
        for shape in self.shapes:
            if len(shape.points):
                classes[shape.kind.name].append(shape)
        for shapes in classes.values():
            usual = Counter(len(shape.points) for shape in shapes).most_common(1)[0][0]
            for shape in shapes:
                if len(shape.points) != usual and not all(each.kind.points for each in shapes):
                    raise Refusal(f"{shape.where}: there are {len(shape.points)} points, where the others have {usual}")


def listed(kinds: set[Kind]) -> str:
    return ", ".join(sorted({kind.name for kind in kinds if kind.name})[:12])


@contextmanager
def understood(where: object, layout: str) -> Iterator[None]:
    """Turn whatever an unexpected structure makes a reader raise into a refusal."""
    try:
        yield
    except Refusal:
        raise
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise Refusal(f"{where}: this is not laid out as {layout} ({fault})") from None


def _all_labels(shape: Shape) -> tuple[str, ...]:
    on_curves = (f"curve{number}_{i}" for number, curve in enumerate(shape.curves, 1) for i in range(len(curve)))
    return (*shape.labels, *on_curves)


def with_curves_as_points(shape: Shape) -> Shape:
    kind = replace(shape.kind, points=_all_labels(shape))
    return replace(shape, points=np.vstack([shape.points, *shape.curves]), curves=(), kind=kind, visibility=None)


def _without_unseen(shape: Shape) -> Shape:
    if shape.visibility is None:
        return shape
    return replace(shape, points=np.where(shape.visibility[:, None] > 0, shape.points, np.nan))
