"""What a sample holds besides its pixels. Shards and groups both take it from one structured array."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dfunnel.annotations.landmarks import Landmarks
from dfunnel.annotations.landmarks.shape import VISIBLE, Shape
from dfunnel.files.names import WHOLE
from dfunnel.geometry.matrices import is_mirrored
from dfunnel.images.collection import Collection
from dfunnel.results import Alignments
from dfunnel.rows import Array, objects
from dfunnel.sets.annotating import Annotations
from dfunnel.text import unicode_name

OBJECTS = "objects"  # how many a sample has, if some have several
_OF_IMAGES = dict.fromkeys(("file", "part", "status", "quality", "view", "mirrored", OBJECTS), ()) | {
    "matrix": ("axis", "term")
}
_OF_OBJECTS = {"landmarks": ("landmark", "axis"), "visibility": ("landmark",), "box": ("side",), "category": ()}
COORDINATES = {"axis": ("x", "y"), "term": ("x", "y", "1"), "side": ("x", "y", "width", "height")}
FIELD_NAMES = {*_OF_IMAGES, *_OF_OBJECTS, *COORDINATES, "image", "object", "landmark", "channel", "x", "y"}


def sample_fields(images: Collection, alignments: Alignments, annotations: Annotations | None, mirror: bool) -> Array:
    columns = {"file": objects([*map(unicode_name, images.names)]), "status": alignments.status}
    columns |= {"part": images.parts} if (images.parts != WHOLE).any() else {}
    columns |= {"quality": alignments.quality, "matrix": alignments.matrices}
    columns |= {"view": alignments.view} if alignments.view.max() > 0 else {}
    columns |= {"mirrored": is_mirrored(alignments.matrices)} if mirror else {}
    columns |= _of_objects(annotations, len(images)) if annotations else {}
    fields = np.empty(len(images), [(name, column.dtype, column.shape[1:]) for name, column in columns.items()])
    for name, column in columns.items():
        fields[name] = column
    return fields


def axes_of(fields: Array, name: str) -> tuple[str, ...]:
    if name in _OF_OBJECTS:
        return ("image", *["object"] * (OBJECTS in (fields.dtype.names or ())), *_OF_OBJECTS[name])
    return ("image", *_OF_IMAGES.get(name, ()))


def as_documents(fields: Array) -> list[dict[str, Any]]:
    """For JSON, which has null for NaN and needs no padding."""
    columns = {name: _plain(fields[name]) for name in fields.dtype.names or ()}
    documents = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    for document in documents if OBJECTS in columns else ():
        document |= {name: document[name][: document[OBJECTS]] for name in _OF_OBJECTS if name in document}
    return documents


def _plain(column: Array) -> Any:
    if column.dtype.kind != "f":
        return column.tolist()
    return np.where(np.isnan(column), np.array(None), column.astype(float).round(column.itemsize)).tolist()


def _of_objects(annotations: Annotations, samples: int) -> dict[str, Array]:
    """Padded to the most that a sample has, with no axis for them if that is one."""
    is_marked = np.array([not shape.is_empty for shape in annotations.landmarks.shapes], bool)
    shapes, rows = [*objects(annotations.landmarks.shapes)[is_marked]], annotations.rows[is_marked]
    names, in_columns = Landmarks(shapes).in_columns()
    columns = dict[str, tuple[Array, Any]]()
    if names:
        points = np.array([*in_columns], np.float32)
        columns |= {"landmarks": (points, np.nan), "visibility": (_visibility(shapes), 0)}
    if any(shape.box is not None for shape in shapes):
        boxes = [[np.nan] * 4 if shape.box is None else shape.box for shape in shapes]
        columns["box"] = np.array(boxes, np.float32), np.nan
    if any(shape.kind.name for shape in shapes):
        columns["category"] = objects([shape.kind.name for shape in shapes]), ""
    counts = np.bincount(rows, minlength=samples)
    places, most = np.arange(len(rows)) - (counts.cumsum() - counts)[rows], int(counts.max(initial=1))
    padded: dict[str, Array] = {OBJECTS: counts} if most > 1 else {}
    for name, (values, blank) in columns.items():
        whole = np.full((samples, most, *values.shape[1:]), blank, values.dtype)
        whole[rows, places] = values
        padded[name] = whole if most > 1 else whole[:, 0]
    return padded


def _visibility(shapes: Sequence[Shape]) -> Array:
    """COCO's flags. They go through `in_columns` as the points did, so that they come to the same places."""

    def flagged(shape: Shape) -> Shape:
        flags = np.where(shape.flags % 1, VISIBLE, shape.flags)  # a confidence says that it was seen
        curves = tuple(replace(shape, points=curve, visibility=None).flags[:, None] * (1, 1) for curve in shape.curves)
        return replace(shape, points=flags[:, None] * (1, 1), curves=curves)

    flags = np.array([*Landmarks([*map(flagged, shapes)]).in_columns()[1]])
    return np.asarray(np.nan_to_num(flags[..., 0]), np.uint8)
