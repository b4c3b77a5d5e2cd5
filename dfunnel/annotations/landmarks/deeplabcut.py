"""DeepLabCut's CSV: header rows for the scorer, perhaps the individuals, the body parts, and the coordinates."""

import posixpath
from collections import defaultdict
from dataclasses import replace

import numpy as np

from dfunnel.annotations.landmarks.document import Landmarks
from dfunnel.annotations.landmarks.points import DECIMALS, as_points
from dfunnel.annotations.landmarks.shape import Kind, Shape
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE, output_name
from dfunnel.files.tables import TextTable, cell, csv_bytes
from dfunnel.text import file_cell, text_cell

FORMAT, PREFIX, FOLDER = "deeplabcut", "CollectedData", "labeled-data"
INDIVIDUAL, UNIQUE = "individual", "single"  # the column; the individual that holds the parts which occur once


def is_header(titles: list[str]) -> bool:
    return titles[:1] == ["coords"] and "x" in titles


def read(table: TextTable) -> Landmarks:
    """Labels name their images in one column or in three. Predictions give the numbers of a video's frames."""
    above, start = {row[0].lower(): row for row in table.above()}, table.columns.index("x")
    require("bodyparts" in above, f"{table.at(table.header_line)}: DeepLabCut's bodyparts row is missing above it")
    individuals = defaultdict[str, dict[str, dict[str, int]]](lambda: defaultdict(dict))
    for column in (column for column in range(start, len(table.columns)) if table.columns[column]):
        part = individuals[above["individuals"][column] if "individuals" in above else ""][above["bodyparts"][column]]
        twice = f"{above['bodyparts'][column]} has two columns for {table.titles[column]}"
        require(table.columns[column] not in part, f"{table.at(table.header_line)}: {twice}")
        part[table.columns[column]] = column

    rows, shapes = list(table.rows(verbatim=start - 1)), list[tuple[int, Shape]]()
    for individual, parts in individuals.items():
        pairs = {name: (axes.pop("x"), axes.pop("y")) for name, axes in parts.items() if axes.keys() & {"x", "y"}}
        others = {f"{name}_{key}": at for name, axes in parts.items() for key, at in axes.items()}
        kind, is_predicted = Kind(UNIQUE * (individual == UNIQUE), tuple(pairs)), "likelihood" in table.columns
        values = [[table.number(line, cells, at) for pair in pairs.values() for at in pair] for line, cells in rows]
        for (line, cells), points in zip(rows, as_points(np.reshape(values, (len(rows), len(pairs), 2))), strict=True):
            name = "/".join(cells[:start])
            file, part_number = ("", int(name)) if name.isdecimal() and is_predicted else (name, WHOLE)
            columns = ({INDIVIDUAL: individual} if individual else {}) | {
                title: cells[at] for title, at in others.items()
            }
            if not individual or not np.isnan(points).all():
                shapes.append((line, Shape(file, points, table.at(line), part_number, kind=kind, columns=columns)))
    table.require_plain_numbers()
    scorer = {"scorer": above["scorer"][start]} if "scorer" in above else {}
    return Landmarks([shape for _, shape in sorted(shapes, key=lambda pair: pair[0])], FORMAT, scorer)


def write(landmarks: Landmarks, target: Location) -> memoryview:
    """A point outside its image is left empty. In a project's labeled-data folder, the images are taken to lie beside
    the file, and the scorer is the one in its name."""
    names, all_points = landmarks.in_columns()
    rows, owned = defaultdict[str, dict[tuple[str, str, str], str]](dict), dict[tuple[str, str, str], None]()
    counts = defaultdict[str, int](int)
    for shape, points in zip(landmarks.shapes, all_points, strict=True):
        if len(shape.points) or shape.curves:
            counts[file := output_name(shape.file, shape.part, None)] += 1
            individual = str(shape.columns.get(INDIVIDUAL) or f"individual{counts[file]}")
            inside = replace(shape, points=points).inside
            for name, (x, y), is_seen in zip(names, points.round(DECIMALS).tolist(), inside.tolist(), strict=True):
                if shape.curves or name in shape.labels:
                    values = {"x": cell(x) * is_seen, "y": cell(y) * is_seen}
                    if f"{name}_likelihood" in shape.columns:
                        values["likelihood"] = text_cell(shape.columns[f"{name}_likelihood"])
                    rows[file] |= {(individual, name, key): value for key, value in values.items()}
            owned |= dict.fromkeys(rows[file])

    named = posixpath.splitext(target.name)[0].partition(f"{PREFIX}_")[2]
    scorer = named or (landmarks.extras.get("scorer") if landmarks.format == FORMAT else None) or "dfunnel"
    levels = {"individuals": 0} if {key[0] for key in owned} != {"individual1"} else {}
    header = [
        [level, *(text_cell(key[i]) for key in owned)] for level, i in (levels | {"bodyparts": 1, "coords": 2}).items()
    ]
    folder = f"{FOLDER}/{target.parent.name}/" * (target.parent.parent.name == FOLDER)
    paths = {file: file_cell(file if file.startswith(f"{FOLDER}/") else folder + file) for file in rows}
    body = [[paths[file], *(row.get(key, "") for key in owned)] for file, row in rows.items()]
    return csv_bytes(["scorer", *[text_cell(scorer)] * len(owned)], header + body)
