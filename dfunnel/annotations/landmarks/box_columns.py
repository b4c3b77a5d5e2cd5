"""Which columns of a table hold a box, and which the size of its image."""

import re
from dataclasses import dataclass

import numpy as np

from dfunnel.rows import Array

CORNERS, START, CENTRE = "corners", "start and size", "centre and size"
_CORNERS = ("xmin ymin xmax ymax", "left top right bottom", "xtl ytl xbr ybr", "minx miny maxx maxy")
_NUMBERED = ("x1 y1 x2 y2", "x0 y0 x1 y1")  # which could also be two landmarks
_STARTS = ("bx by", "left top", "xmin ymin", "x y", "x1 y1", "x0 y0")
_CENTRES = ("cx cy", "xc yc", "xcenter ycenter", "centerx centery", "xcentre ycentre", "centrex centrey")
_LAST = re.compile(r"(.+)[_.](w|width|x_?max|right|x2)")  # the title of a box's third column, after a prefix


@dataclass(frozen=True)
class BoxColumns:
    form: str
    columns: tuple[int, ...]
    is_doubtful: bool = False  # whether they may be landmarks
    is_named: bool = False  # whether their titles have a prefix, such as bbox_ or face_

    @classmethod
    def among(cls, titles: list[str]) -> BoxColumns | None:
        """Titles with a prefix count before bare ones."""
        prefixes = [match[1] for title in titles if (match := _LAST.fullmatch(title))]
        sized = [(names, size) for size in ("w h", "width height") for names in _STARTS + _CENTRES]
        for prefix in (*prefixes, ""):
            own = ((column, title[len(prefix) :]) for column, title in enumerate(titles) if title.startswith(prefix))
            # b_x and c_x are landmarks' columns, and not BX and cx.
            keys = {rest.replace("_", ""): at for at, rest in reversed([*own]) if not re.fullmatch("[bc]_[xy]", rest)}
            numbered = sum(bool(re.fullmatch(r"[xy]\d+", key)) for key in keys)
            forms = [(CORNERS, names) for names in _CORNERS + _NUMBERED * (numbered == 4)]
            forms += [
                (CENTRE if names in _CENTRES else START, f"{names} {size}")
                for names, size in sized
                if numbered <= 2 or not names[-1].isdigit()
            ]
            for form, names in forms:
                if keys.keys() >= set(names.split()):
                    columns = tuple(map(keys.__getitem__, names.split()))
                    return cls(form, columns, not prefix and names in _NUMBERED, bool(prefix))
        return None


def to_boxes(form: str, values: Array) -> Array:
    """(N, 4) values of the columns as x, y, width and height."""
    first, second = values[:, :2], values[:, 2:]
    return np.hstack(
        {CORNERS: (first, second - first), CENTRE: (first - second / 2, second)}.get(form, (first, second))
    )


def from_box(form: str, box: list[float]) -> list[float]:
    x, y, width, height = box
    return {CORNERS: [x, y, x + width, y + height], CENTRE: [x + width / 2, y + height / 2, width, height]}.get(
        form, box
    )


def size_columns(titles: list[str], prefixes: tuple[str, ...], taken: set[int]) -> tuple[int, int] | None:
    """The first pair of a width and a height with one of these prefixes."""
    keys = {title.replace("_", ""): column for column, title in enumerate(titles) if column not in taken}
    pairs = ((prefix + width, prefix + height) for prefix in prefixes for width, height in (("width", "height"), "wh"))
    return next(((keys[width], keys[height]) for width, height in pairs if width in keys and height in keys), None)
