"""Points as files spell them."""

from typing import Any

import numpy as np

from dfunnel.errors import Refusal
from dfunnel.rows import Array

PLACEHOLDERS = (0, -1, -9, -99, -999, -9999)  # as both x and y, each stands for a missing point
MAX_COORDINATE = 1e9
DECIMALS = 6  # that points are written with: as many as digitising programs give, so that theirs come back unchanged


def as_points(values: Any) -> Array:
    """(..., L, 2) floats, in which a placeholder, or a point that lacks either coordinate, is NaN. (0, 0) is a real
    corner in a shape that has another point on the top or left edge."""
    points = np.array(values, float)
    points = points if points.ndim > 2 else points.reshape(-1, 2)
    x, y = points[..., 0], points[..., 1]
    missing = ~(np.abs(x) + np.abs(y) < MAX_COORDINATE)
    if (same := x == y).any():
        has_edge = ((x == 0) != (y == 0)).any(axis=-1, keepdims=True)
        missing |= same & np.isin(x, PLACEHOLDERS) & ~((x == 0) & has_edge)
    points[missing] = np.nan
    return points


def as_outline(values: Any) -> Array:
    """(n, 2) corners, of which none may be missing."""
    outline = np.array(values, float).reshape(-1, 2)
    if not len(outline) or not (np.abs(outline) < MAX_COORDINATE).all():
        raise ValueError("a box or an outline lacks a coordinate")
    return outline


def parse_number(text: str, where: str) -> float:
    try:
        return float("nan" if text.upper() in ("NA", "N/A", "?") else text.replace(",", ".").replace("_", "?"))
    except ValueError:
        raise Refusal(f"{where}: {text!r} is not a number") from None


def words_of(line: str) -> list[str]:
    """A comma with no space after it is a decimal mark, unless nothing else parts the numbers."""
    words = line.replace(";", " ").replace(", ", " ").split()
    return words[0].split(",") if len(words) == 1 else words


def parse_point(line: str, where: str) -> list[float]:
    """The x and y on one line of text."""
    if len(words := words_of(line)) != 2:
        raise Refusal(f"{where}: expected a point's x and y, but found {line.strip()[:60]!r}")
    return [parse_number(word, where) for word in words]


def point_lines(points: Array, missing: str) -> list[str]:
    return [f"{x:.{DECIMALS}f} {y:.{DECIMALS}f}" if x == x else missing for x, y in points.tolist()]
