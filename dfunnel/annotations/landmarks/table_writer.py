"""Write annotations as a CSV with a row to an object."""

import json
from collections.abc import Container
from typing import Any

import numpy as np

from dfunnel.annotations.landmarks.box_columns import START, from_box
from dfunnel.annotations.landmarks.document import Landmarks
from dfunnel.annotations.landmarks.shape import Shape
from dfunnel.annotations.landmarks.table import FORMAT, SCALE
from dfunnel.files.names import WHOLE
from dfunnel.files.tables import cell, csv_bytes, plain_title
from dfunnel.rows import Array
from dfunnel.text import file_cell, is_formula, text_cell


def error_titles(names: tuple[str, ...]) -> list[str]:
    return ["'" * is_formula(name) + f"{name}_error" for name in names]


def coordinate_titles(names: tuple[str, ...]) -> list[str]:
    return ["'" * is_formula(name) + f"{name}_{axis}" for name in names for axis in "xy"]


def write(landmarks: Landmarks) -> memoryview:
    """A table's own boxes and sizes keep their columns."""
    shapes, layout = landmarks.shapes, landmarks.extras if landmarks.format == FORMAT else {}
    names, all_points = landmarks.in_columns()
    has_parts, has_boxes = any(shape.part != WHOLE for shape in shapes), any(shape.box is not None for shape in shapes)
    form, box_titles = layout.get("box", (START, ["x", "y", "width", "height"] * has_boxes))
    sides, size = layout.get("sides", []), layout.get("size", [])
    header = ["file", *["part"] * has_parts, *box_titles, *sides, *coordinate_titles(names), *size]
    has_classes = not layout.get("has_classes") and any(shape.kind.name for shape in shapes)

    def others_of(shape: Shape) -> dict[str, Any]:
        known = {"category": shape.kind.name if has_classes else None, "area": shape.area, SCALE: shape.scale}
        return shape.columns | {key: value for key, value in known.items() if value is not None}

    others, taken = list({title: None for shape in shapes for title in others_of(shape)}), {*map(plain_title, header)}

    def row(shape: Shape, points: Array) -> list[str]:
        box = [np.nan] * 4 if shape.box is None else shape.box.tolist()
        numbers = [*from_box(form, box) * bool(box_titles), *box[2:] * bool(sides), *points.ravel().tolist()]
        numbers += (shape.size or [np.nan] * 2) if size else []
        part, values = ["" if shape.part == WHOLE else str(shape.part)] * has_parts, others_of(shape)
        texts = (as_text(values.get(title, "")) for title in others)
        return [file_cell(shape.file), *part, *(cell(round(number, 4)) for number in numbers), *texts]

    header += [own_title(title, taken) for title in others]
    pairs = zip(shapes, all_points, strict=True)
    return csv_bytes(header, (row(shape, points) for shape, points in pairs if shape.columns or not shape.is_empty))


def own_title(title: str, taken: Container[str]) -> str:
    """For a user's column, beside dfunnel's lower-case titles."""
    return text_cell(f"given_{title}" if plain_title(title) in taken else title)


def as_text(value: Any) -> str:
    return text_cell(
        value if isinstance(value, str) else cell(value) if isinstance(value, float) else json.dumps(value)
    )
