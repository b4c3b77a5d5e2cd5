"""CSV: a row to an object (`NAME_x, NAME_y` or `X1, Y1`, or a box), or a row to a point (`x, y`)."""

import re

import numpy as np

from dfunnel.annotations.boxes import BOX_COLUMNS, box_rows, has_boxes
from dfunnel.annotations.landmarks.shape import Landmarks, Shape, as_points
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE
from dfunnel.files.tables import FILE_COLUMNS, TextTable, cell, csv_bytes, read_table
from dfunnel.text import file_cell, is_formula

_COORDINATE = re.compile(r"(?P<name>.+)[_.](?P<axis>[xy])|(?P<first>[xy])_?(?P<number>\d+)")
_WANTED = "columns such as nose_x and nose_y, X1 and Y1, or x and y"


def read(location: Location) -> Landmarks:
    table = read_table(
        location,
        lambda titles: (
            sum(bool(_COORDINATE.fullmatch(t)) for t in titles) > 1 or {"x", "y"} <= set(titles) or has_boxes(titles)
        ),
        _WANTED,
    )
    pairs = _pairs(table)
    if not pairs and not has_boxes(table.columns):
        return _by_point(table)
    columns = [column for pair in pairs.values() for column in pair]
    file, part = table.find(*FILE_COLUMNS, "id", "name", "specimen", "label"), table.find("part")
    boxed = has_boxes(table.columns)
    used = {file, part, *columns, *(table.find(*names) for names in BOX_COLUMNS if boxed)}
    others = [column for column, title in enumerate(table.titles) if title and column not in used]
    shapes = []
    for line, cells, box in box_rows(table) if boxed else ((line, cells, None) for line, cells in table.rows()):
        points = as_points([table.number(line, cells, column) for column in columns])
        extras = {"columns": {table.titles[column]: cells[column] for column in others}}
        name = "" if file is None else cells[file]
        require(name or file is None, f"{table.at(line)}: the row names no image")
        shapes.append(Shape(name, points, table.at(line), _part(table, line, cells, part), box, extras=extras))
    return Landmarks(shapes, tuple(pairs))


def _pairs(table: TextTable) -> dict[str, tuple[int, int]]:
    """The x and y columns of each landmark: in the table's order or, if they are only numbered, in theirs."""
    axes: dict[str, dict[str, int]] = {}
    names, where = dict[str, str](), table.at(table.header_line)
    for column, title in enumerate(table.columns):
        if match := _COORDINATE.fullmatch(title):
            key = match["name"] or f"p{match['number']}"
            names.setdefault(key, table.titles[column].lstrip("#' ")[:-2].rstrip() if match["name"] else key)
            axes.setdefault(key, {})[match["axis"] or match["first"]] = table.find(title) or 0
    for key, found in axes.items():
        require(
            len(found) == 2,
            f"{where}: {table.titles[min(found.values())]} has no partner for {names[key]}'s other coordinate",
        )
    numbered = all(re.fullmatch(r"p?\d+", key) for key in axes)
    order = sorted(axes, key=lambda key: int(key.lstrip("p"))) if numbered else axes
    return {names[key]: (axes[key]["x"], axes[key]["y"]) for key in order}


def _by_point(table: TextTable) -> Landmarks:
    file, part, label = table.find(*FILE_COLUMNS), table.find("part"), table.find("name", "point", "landmark")
    x, y = table.find("x") or 0, table.find("y") or 0
    objects: dict[tuple[str, int], tuple[int, dict[str, list[float]]]] = {}
    for line, cells in table.rows():
        points = objects.setdefault(("" if file is None else cells[file], _part(table, line, cells, part)), (line, {}))[
            1
        ]
        name = f"p{len(points)}" if label is None else cells[label]
        require(name not in points, f"{table.at(line)}: the point {name} is given twice")
        points[name] = [table.number(line, cells, x), table.number(line, cells, y)]
    names = () if label is None else tuple({name: None for _, points in objects.values() for name in points})
    shapes = [
        Shape(name, as_points([points.get(n, [np.nan] * 2) for n in names or points]), table.at(line), number)
        for (name, number), (line, points) in objects.items()
    ]
    return Landmarks(shapes, names)


def _part(table: TextTable, line: int, cells: list[str], column: int | None) -> int:
    number = np.nan if column is None else table.number(line, cells, column)
    return WHOLE if np.isnan(number) else int(number)


def coordinate_titles(names: tuple[str, ...]) -> list[str]:
    return ["'" * is_formula(name) + f"{name}_{axis}" for name in names for axis in "xy"]


def write(landmarks: Landmarks) -> memoryview:
    shapes = landmarks.shapes
    parts, boxes = any(shape.part != WHOLE for shape in shapes), all(shape.box is not None for shape in shapes)
    others = list({title: None for shape in shapes for title in shape.extras.get("columns", {})})

    def text(value: str) -> str:
        return "'" * (is_formula(value) and not re.fullmatch(r"[-+][\d.,]+", value)) + value

    def row(shape: Shape) -> list[str]:
        numbers = [*(shape.box.tolist() if boxes and shape.box is not None else []), *shape.points.ravel().tolist()]
        part = ["" if shape.part == WHOLE else str(shape.part)] * parts
        extras = [text(shape.extras.get("columns", {}).get(title, "")) for title in others]
        return [file_cell(shape.file), *part, *(cell(round(number, 4)) for number in numbers), *extras]

    header = ["file", *["part"] * parts, *["x", "y", "width", "height"] * boxes, *coordinate_titles(landmarks.labels)]
    return csv_bytes([*header, *map(text, others)], map(row, shapes))
