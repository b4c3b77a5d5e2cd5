"""The points, IDs, scales and other columns that `ftsm fit` is given, and must pass on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dfunnel.annotations.boxes import matcher_of
from dfunnel.annotations.examples import checked_points
from dfunnel.annotations.known import LandmarkFiles
from dfunnel.annotations.landmarks import Landmarks
from dfunnel.annotations.landmarks.match import ABSENT, Located, Placed
from dfunnel.annotations.landmarks.table import SCALE
from dfunnel.errors import Refusal, require
from dfunnel.files.catalogue import Catalogue
from dfunnel.files.location import Location
from dfunnel.images.collection import Collection
from dfunnel.rows import Array


@dataclass(frozen=True)
class Given:
    points: Array  # (N, L, 2), with a row for each of the job's; NaN where unknown
    records: list[Located] = field(default_factory=list)  # as in `Known`; at most one to a row
    curves: tuple[int, ...] = ()
    source: Landmarks = field(default_factory=lambda: Landmarks([]))
    files: Sequence[Location] = ()

    @classmethod
    def read(
        cls, images: Collection, files: Sequence[Location], names: tuple[str, ...], category: str | None = None
    ) -> Given:
        """`names` are the model's."""
        catalogue = Catalogue(images.names, images.folders)
        read = LandmarkFiles.read(files, catalogue, category, images.boxes is not None)
        known = read.merged(partial(matcher_of, images, catalogue), len(names), names, "the model")
        Placed.of(known.records).require_inside()
        points, records, taken = np.full((len(images), len(names), 2), np.nan), list[Located](), dict[int, str]()
        for record in known.records:
            shape, row, is_readable = record
            if row in taken and is_readable:
                raise Refusal(
                    f"{shape.where}: {images.keys[row]} has another object at {taken[row]}, but a fit finds one to an "
                    "image or box; give each object a box with --boxes, or keep one record"
                )
            if row != ABSENT and row not in taken:
                taken[row] = shape.where
                points[row] = shape.points if len(shape.points) and (is_readable or shape.is_plain) else np.nan
                records.append(record)
            elif len(shape.points) or shape.curves or shape.columns or shape.scale:
                records.append(record._replace(row=ABSENT))
        return cls(points, records, known.curves, known.source, files)

    @classmethod
    def from_array(cls, images: Collection, points: Array, names: tuple[str, ...]) -> Given:
        points = checked_points(images, points)
        require(points.shape[1] == len(names), f"the model has {len(names)} landmarks, not {points.shape[1]}")
        return cls(points)

    @property
    def known(self) -> Array:
        """(N, L): which points are given."""
        return np.asarray(np.isfinite(self.points[..., 0]))

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(self.points.tobytes())
        for shape, row, _ in self.records:
            texts = row, shape.file, shape.part, shape.kind.name, shape.scale, shape.columns
            marks = shape.points, shape.visibility, shape.box, *shape.curves, *shape.polygons
            digest.update(ascii(texts).encode() + b"".join(mark.tobytes() for mark in marks if mark is not None))
        return digest.hexdigest()

    def columns(self) -> dict[str, Array]:
        """The user's own, by their titles, with a cell for each of the job's rows."""
        columns = dict[str, Array]()
        for shape, row, _ in self.records:
            cells: dict[str, Any] = shape.columns | ({SCALE: shape.scale} if shape.scale else {})
            for title, value in cells.items() if row != ABSENT else ():
                if title not in columns:
                    columns[title] = np.full(len(self.points), "", object)
                columns[title][row] = value
        return columns
