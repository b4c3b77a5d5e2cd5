"""The user's own columns in a landmark file."""

import math
from contextlib import suppress
from dataclasses import replace

from dfunnel.annotations.landmarks import Landmarks, Shape
from dfunnel.annotations.landmarks.points import parse_number
from dfunnel.annotations.landmarks.table import SCALE
from dfunnel.errors import Refusal


def with_plain_columns(landmarks: Landmarks, titles: dict[str, str]) -> Landmarks:
    """A column of scales becomes the shapes' scale. `titles` gathers each title's first spelling over all the files,
    so that ID and id are one column."""
    own = dict.fromkeys(title for shape in landmarks.shapes for title in shape.columns)
    first = {title: titles.setdefault(title.casefold(), title) for title in own}
    is_distinct, scale = len({*first.values()}) == len(first), next((t for t in own if t.casefold() == SCALE), None)
    if scale is None and all(title == spelled for title, spelled in first.items()):
        return landmarks

    def plain(shape: Shape) -> Shape:
        columns = {first[t] if is_distinct else t: value for t, value in shape.columns.items() if t != scale}
        return replace(shape, columns=columns, scale=_scale(shape.columns.get(scale or ""), shape.where) or shape.scale)

    return replace(landmarks, shapes=[*map(plain, landmarks.shapes)])


def _scale(cell: object, where: str) -> float | None:
    """None for an empty cell."""
    with suppress(Refusal):
        if not ((value := parse_number(str(cell or 0), where)) < 0 or math.isinf(value)):
            return value if value > 0 else None
    raise Refusal(f"{where}: the scale {cell!r} is not a pixel's length; give a plain number, or rename the column")
