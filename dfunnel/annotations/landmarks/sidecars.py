"""Formats with a file to an image, which is named after it: iBUG's .pts, the IMM's .asf and menpo's .ljson."""

import re

import numpy as np

from dfunnel.annotations.landmarks.shape import Landmarks, Shape, as_points, parse_number, parse_point, point_lines
from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location


def read_pts(location: Location) -> Landmarks:
    """Coordinates count from 1."""
    announced, points, inside = None, list[list[float]](), False
    for number, line in enumerate(location.text(), 1):
        where, line = f"{location}, line {number}", line.strip()
        if match := re.fullmatch(r"n_points\s*:\s*(\d+)", line, re.IGNORECASE):
            announced = where, int(match[1])
        elif line in ("{", "}"):
            inside = line == "{"
        elif inside and line:
            points.append(parse_point(line, where))
    require(points, f"{location} has no points between {{ and }}")
    where, count = announced or (f"{location}, line 1", len(points))
    require(count == len(points), f"{where}: {count} points are announced, but {len(points)} follow")
    return Landmarks([Shape("", as_points(points) - 1, where)])


def write_pts(shape: Shape) -> bytes:
    lines = ["version: 1", f"n_points: {len(shape.points)}", "{", *point_lines(shape.points + 1, "nan nan"), "}", ""]
    return "\n".join(lines).encode()


def read_asf(location: Location) -> Landmarks:
    """Each row is: path, type, x and y as fractions, the point's number, and the points before and after it."""
    lines = [(f"{location}, line {number}", line.split()) for number, line in enumerate(location.text(), 1)]
    lines = [(where, words) for where, words in lines if words and not words[0].startswith("#")]
    require(lines and lines[0][1][0].isdecimal(), f"{location} does not start with its number of points")
    where, count = lines[0][0], int(lines[0][1][0])
    rows = np.array(
        [[parse_number(word, at) for word in words[:7]] for at, words in lines[1:] if len(words) in (7, 10)]
    )
    require(count and len(rows) == count, f"{where}: {count} points are announced, but {len(rows)} follow")
    segments = {(int(min(a, b)), int(max(a, b))) for a, b in rows[:, [4, 6]] if a != b}
    return Landmarks([Shape("", as_points(rows[:, 2:4]), where, basis="fractions")], segments=tuple(sorted(segments)))


def read_ljson(location: Location) -> Landmarks:
    """Points are (y, x). Of several groups, the one called LJSON is read."""
    document = location.json()
    groups = document.get("groups", {"LJSON": document})
    if "LJSON" not in groups and len(groups) != 1:
        raise Refusal(f"{location} has the groups {', '.join(groups)}; call the one to be read LJSON")
    landmarks = (groups.get("LJSON") or next(iter(groups.values())))["landmarks"]
    points = as_points([[np.nan] * 2 if point is None else [point[1], point[0]] for point in landmarks["points"]])
    segments = tuple((int(a), int(b)) for a, b in landmarks.get("connectivity") or ())
    return Landmarks([Shape("", points, str(location))], segments=segments)
