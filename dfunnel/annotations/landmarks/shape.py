"""Landmarks as every format gives and takes them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dfunnel.errors import Refusal
from dfunnel.files.names import WHOLE
from dfunnel.geometry.matrices import Size, corners, move
from dfunnel.geometry.warp import Warp
from dfunnel.rows import Array


@dataclass(frozen=True)
class Shape:
    """One object in one image."""

    file: str
    points: Array  # (L, 2); NaN where a point is missing
    where: str = ""  # the file and line that it was read from
    part: int = WHOLE
    box: Array | None = None  # (x, y, width, height)
    size: Size | None = None  # of its image
    basis: str = "pixels"  # or "fractions" of the image's size, or "upward" for y from the bottom: see `in_pixels`
    scale: float | None = None  # real length of a pixel
    curves: tuple[Array, ...] = ()
    extras: dict[str, Any] = field(default_factory=dict)  # what else the file said of it, for a writer to pass on

    def in_pixels(self, size: Size) -> "Shape":
        """In dfunnel's coordinates, which some formats need the image's size for."""
        matrix = {"pixels": np.eye(3), "fractions": np.diag([*size, 1.0]), "upward": upward(size)}[self.basis]
        curves = tuple(move(matrix, curve) for curve in self.curves)
        return replace(self, points=move(matrix, self.points), curves=curves, size=size, basis="pixels")

    def warped(self, warp: Warp, inverse: bool, file: str, part: int, size: Size) -> "Shape":
        """In the aligned image or, if `inverse`, back in the original. A box becomes that round its moved corners."""
        carry, box, scale = warp.inverse if inverse else warp.forward, None, None
        if self.box is not None:
            outline = carry(corners(self.box))
            box = np.r_[outline.min(axis=0) + 0.5, np.ptp(outline, axis=0)]
        if self.scale is not None:
            scale = self.scale * float(warp.scale if inverse else 1 / warp.scale)
        points, curves = carry(self.points), tuple(map(carry, self.curves))
        return replace(self, file=file, part=part, points=points, box=box, size=size, scale=scale, curves=curves)


@dataclass(frozen=True)
class Landmarks:
    shapes: list[Shape]
    names: tuple[str, ...] = ()  # of the points; () where the format has none
    segments: tuple[tuple[int, int], ...] = ()  # pairs of points that a line joins

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names or tuple(f"p{i}" for i in range(len(self.shapes[0].points) if self.shapes else 0))


def upward(size: Size) -> Array:
    """Between y from the bottom and y from the top; it is its own inverse."""
    return np.array([[1, 0, 0], [0, -1, size[1]], [0, 0, 1.0]])


def as_points(values: Any) -> Array:
    """(L, 2) floats, in which a point that lacks either coordinate lacks both."""
    points = np.array(values, float).reshape(-1, 2)
    points[~np.isfinite(points).all(axis=1)] = np.nan
    return points


def parse_number(text: str, where: str) -> float:
    try:
        return float("nan" if text.upper() in ("NA", "?") else text.replace(",", "."))
    except ValueError:
        raise Refusal(f"{where}: {text!r} is not a number") from None


def parse_point(line: str, where: str) -> list[float]:
    """The x and y on one line of text. By custom, -1 -1 is a missing point."""
    words = line.replace(";", " ").replace(", ", " ").split()
    words = words[0].split(",") if len(words) == 1 else words
    if len(words) != 2:
        raise Refusal(f"{where}: expected a point's x and y, but found {line.strip()!r}")
    point = [parse_number(word, where) for word in words]
    return [np.nan, np.nan] if point == [-1, -1] else point


def point_lines(points: Array, missing: str) -> list[str]:
    return [f"{x:.4f} {y:.4f}" if x == x else missing for x, y in points.tolist()]
