""".tps, from morphometrics: many specimens to a file, y from the bottom, and a scale in real units to a pixel."""

import math
from collections.abc import Iterator
from typing import Any

from dfunnel.annotations.landmarks.document import Landmarks, Source
from dfunnel.annotations.landmarks.points import as_points, parse_number, parse_point, point_lines
from dfunnel.annotations.landmarks.shape import UPWARD, Shape, upward
from dfunnel.errors import Refusal, require
from dfunnel.files.names import output_names, stem
from dfunnel.geometry.matrices import move
from dfunnel.rows import Array
from dfunnel.text import printable

FORMAT = "tps"


def read(source: Source) -> Landmarks:
    name, text = str(source.location), source.location.text()
    lines = ((f"{name}, line {number}", line.strip()) for number, line in enumerate(text, 1) if line.strip())
    records: list[dict[str, Any]] = []
    for where, line in lines:
        key, is_field, value = (part.strip() for part in line.partition("="))
        key = key.upper()
        require(key != "LM3", f"{where}: these landmarks are three-dimensional")
        if key == "LM":
            records.append({"where": where, "points": _block(lines, value, where), "curves": [], "fields": {}})
        elif not records:
            continue  # a title
        elif not is_field:
            raise Refusal(f"{where}: there are more points than {records[-1]['where']} announces")
        elif key == "POINTS":
            records[-1]["curves"].append(_block(lines, value, where))
        elif key == "SCALE":
            scale = parse_number(value or "0", where)
            records[-1]["scale"] = scale if 0 < scale < math.inf else None
        elif key not in ("CURVES", "OUTLINES"):
            records[-1]["fields"][key] = value
    return Landmarks([_shape(**record) for record in records], FORMAT)


def _block(lines: Iterator[tuple[str, str]], announced: str, where: str) -> Array:
    require(announced.isdecimal(), f"{where}: {announced!r} is not a number of points")
    points = list[list[float]]()
    while len(points) < int(announced):
        at, line = next(lines, (where, "="))
        require("=" not in line, f"{where}: {announced} points are announced, but {len(points)} follow")
        points.append(parse_point(line, at))
    return as_points(points)


def _shape(where: str, points: Array, curves: list[Array], fields: dict[str, str], scale: float | None = None) -> Shape:
    file = fields.pop("IMAGE", "") or fields.get("ID", "")
    outlines = tuple(curve for curve in curves if len(curve))
    return Shape(
        file, points, where, basis=UPWARD, scale=scale, curves=outlines, columns=fields, extras={FORMAT: {*fields}}
    )


def write(landmarks: Landmarks) -> bytes:
    """A specimen with no ID gets its image's name, since geomorph can name specimens by their IDs."""
    shapes = [shape for shape in landmarks.shapes if landmarks.format == FORMAT or len(shape.points) or shape.curves]
    lines, names = [], output_names([shape.file for shape in shapes], [shape.part for shape in shapes], f".{FORMAT}")
    for shape, name in zip(shapes, names, strict=True):
        assert shape.size is not None
        flip = upward(shape.size)
        lines += [f"LM={len(shape.points)}", *point_lines(move(flip, shape.points), "-1 -1")]
        lines += [f"CURVES={len(shape.curves)}"] * bool(shape.curves)
        for curve in shape.curves:
            lines += [f"POINTS={len(curve)}", *point_lines(move(flip, curve), "-1 -1")]
        keys = {
            "ID",
            "COMMENT",
            *shape.extras.get(FORMAT, ()),
        }  # other programs stumble over fields that they do not know
        kept = {key.upper(): value for key, value in shape.columns.items() if key.upper() in keys and value != ""}
        fields = {"IMAGE": shape.file, "ID": stem(name), **kept}
        lines += [printable(f"{key}={value}") for key, value in fields.items()]
        lines += [] if shape.scale is None else [f"SCALE={shape.scale:.10g}"]
    return "".join(f"{line}\r\n" for line in lines).encode()
