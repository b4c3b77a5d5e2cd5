"""CSV: a row to an object (`NAME_x, NAME_y` or `X1, Y1`, or a box), or a row to a point (`x, y`), as Fiji's are."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from dfunnel.annotations.landmarks.box_columns import (
    CENTRE,
    CORNERS,
    START,
    BoxColumns,
    size_columns,
    to_boxes,
)
from dfunnel.annotations.landmarks.document import BOXES, POINTS, Landmarks, Source
from dfunnel.annotations.landmarks.image_columns import LABEL, PART_TITLES, file_column, files_and_parts
from dfunnel.annotations.landmarks.point_rows import MEASURED, OBJECT_TITLES, POINT_TITLES, PointRows
from dfunnel.annotations.landmarks.points import as_points
from dfunnel.annotations.landmarks.shape import FRACTIONS, PIXELS, VISIBLE, Kind, Shape, stated_size
from dfunnel.errors import Refusal, require
from dfunnel.files.names import WHOLE
from dfunnel.files.tables import FILE_COLUMNS, Rows, TextTable
from dfunnel.rows import Array

FORMAT = "csv"
SCALE = "scale"  # the title of the real length of a pixel
WANTED = "columns such as nose_x and nose_y, X1 and Y1, x and y, or a box's xmin, ymin, xmax and ymax"
_COORDINATE = re.compile(r"(?P<name>.+)[_.](?P<axis>[xy])|(?P<first>[xy])_?(?P<number>\d+)")
_UNIT = re.compile(r"[_.]?[(\[]?(px|pixels?)[)\]]?$", re.IGNORECASE)
_NOT_PLACES = re.compile(r"(.*_)?(resolution|res|dpi|scale|size|spacing)")  # though they have an x and a y
_CLASS_TITLES = ("category", "class_name", "class", LABEL, "label_name", "labelname")
_SUMMARY = ["Mean", "SD", "Min", "Max"]  # the last rows of a table that Fiji has summarised


def is_header(titles: list[str]) -> bool:
    has_pairs = sum(bool(_coordinate(title)) for title in titles) > 1 or _loose_pairs(titles)
    return bool(has_pairs or {"x", "y"} <= set(titles) or BoxColumns.among(titles))


def is_bare_header(titles: list[str]) -> bool:
    """Of a table that gives its images only IDs or scales."""
    return sum((any(title in FILE_COLUMNS for title in titles), "id" in titles, SCALE in titles)) > 1


class _Reader:
    """Takes the columns that it understands one after another. The rest pass through."""

    def __init__(self, table: TextTable, source: Source) -> None:
        self.table, self.source, self.notes = table, source, list[str]()
        self.rows: Rows = list(table.rows())
        if (label := table.find(LABEL)) is not None and [cells[label] for _, cells in self.rows[-4:]] == _SUMMARY:
            del self.rows[-4:]
        self.free = {column for column, title in enumerate(table.columns) if title not in PART_TITLES}
        self.layout = dict[str, Any]()  # the titles of boxes and sizes, for the writer

    def read(self) -> Landmarks:
        table = self.table
        if not self.rows:
            return Landmarks([], FORMAT)
        boxes, basis = self._boxes()
        pairs = self._pairs(has_boxes=boxes is not None)
        is_by_object = pairs or boxes is not None or (self.source.bare and not is_header(table.columns))
        shapes = self._by_object(pairs, boxes, basis) if is_by_object else self._by_point()
        table.require_plain_numbers()
        others = [title if column in self.free else "" for column, title in enumerate(table.columns)]
        columns = {at for pair in _loose_pairs(others, 0).values() for at in pair}
        columns |= {at for at, title in enumerate(others) if re.search(r"_[xy]_|[xy]_?(min|max)$", title)}
        if unmoved := self._titles(sorted(columns)):
            self.notes.append(f"copied {', '.join(unmoved)} unchanged, so any coordinates there have not moved")
        return Landmarks(shapes, FORMAT, self.layout, tuple(self.notes))

    def _numbers(self, columns: Iterable[int]) -> Array:
        columns = list(columns)
        return np.array([[self.table.number(line, cells, at) for at in columns] for line, cells in self.rows])

    def _take(self, *titles: str) -> int | None:
        column = self.table.find(*(title for title in titles if self.table.find(title) in self.free))
        self.free.discard(-1 if column is None else column)
        return column

    def _titles(self, columns: Iterable[int]) -> list[str]:
        return [self.table.titles[column] for column in columns]

    def _boxes(self) -> tuple[Array | None, str]:
        """NaN for a row that has none."""
        table, wanted = self.table, self.source.wanted
        if (found := BoxColumns.among(table.columns)) is None:
            return None, PIXELS
        values = self._numbers(found.columns)
        boxes, titles = to_boxes(found.form, values), self._titles(found.columns)
        is_none = np.isnan(values).all(axis=1) | (values == 0).all(axis=1) | (values == -1).all(axis=1)
        others = [title for column, title in enumerate(table.columns) if column not in found.columns]
        has_landmarks = any(map(_coordinate, others))
        if wanted != BOXES and (found.is_doubtful or (found.form == CENTRE and has_landmarks)):
            if found.form == CENTRE or (wanted == POINTS and not has_landmarks) or not (boxes[~is_none, 2:] > 0).all():
                return None, PIXELS
            self.notes.append(f"took {', '.join(titles)} for a box's corners; if they are two landmarks, name them")
        self.free -= set(found.columns)
        if titles[0] == "BX" and not boxes[:, 2:].any():  # Fiji's boxes round points
            return None, PIXELS
        for is_wrong, fault in (
            (np.isnan(boxes).any(axis=1), f"a box needs all of {', '.join(titles)}"),
            ((boxes[:, 2:] < 0).any(axis=1), "a box's width and height must be above 0"),
        ):
            if (is_wrong & ~is_none).any():
                raise Refusal(f"{table.at(self.rows[int((is_wrong & ~is_none).argmax())][0])}: {fault}")
        boxes[is_none] = np.nan
        self.layout = {"box": (found.form, titles)} if found.form != START or found.is_named else {}
        sides = size_columns(table.columns, ("box", "bbox", ""), set(found.columns))
        if (
            found.form == CORNERS
            and sides
            and np.allclose(self._numbers(sides)[~is_none], boxes[~is_none, 2:], 0, 1.01)
        ):
            self.free -= set(sides)
            self.layout["sides"] = self._titles(sides)
        is_fractional = not is_none.all() and np.nanmax(boxes[:, 2:]) <= 1 and np.nanmax(values) < 1.5
        return boxes, FRACTIONS if is_fractional and found.form != START else PIXELS

    def _pairs(self, has_boxes: bool) -> dict[str, tuple[int, int]]:
        """The x and y columns of each landmark: in the table's order or, if they are only numbered, in theirs."""
        table, axes, names = self.table, defaultdict[str, dict[str, int]](dict), dict[str, str]()
        for column in sorted(self.free):
            if match := _coordinate(table.columns[column]):
                key = match["name"] or f"p{match['number']}"
                names.setdefault(
                    key, _UNIT.sub("", table.titles[column]).strip("#' ")[:-2].rstrip() if match["name"] else key
                )
                axes[key][match["axis"] or match["first"]] = table.find(table.columns[column]) or 0
        for key, found in axes.items():
            fault = f"{table.titles[min(found.values())]} has no partner for {names[key]}'s other coordinate"
            require(len(found) == 2, f"{table.at(table.header_line)}: {fault}")
        is_numbered = all(re.fullmatch(r"p?\d+", key) for key in axes)
        order = sorted(axes, key=lambda key: int(key.lstrip("p"))) if is_numbered else axes
        pairs = {names[key]: (axes[key]["x"], axes[key]["y"]) for key in order}
        titles = [title if column in self.free else "" for column, title in enumerate(table.columns)]
        if "x" in titles and "y" in titles:
            pairs |= {"point": (titles.index("x"), titles.index("y"))} if pairs or has_boxes else {}
        elif not pairs:
            pairs = _loose_pairs(titles)
        self.free -= {column for pair in pairs.values() for column in pair}
        return pairs

    def _sizes(self, points: Array, is_sure: bool) -> list[Any]:
        """A bare width and height are the image's beside a box, or if they hold all the points."""
        table, taken = self.table, set(range(len(self.table.columns))) - self.free
        columns = size_columns(table.columns, ("image", "img", "original", "orig"), taken)
        if columns is None and (bare := size_columns(table.columns, ("",), taken)):
            are_whole = all(cells[column].isdecimal() for _, cells in self.rows for column in bare)
            columns = (
                bare if is_sure or (are_whole and not (points > self._numbers(bare)[:, None] * 1.05).any()) else None
            )
        if columns is None:
            return [None] * len(self.rows)
        self.free -= set(columns)
        self.layout["size"] = self._titles(columns)
        return [stated_size(*size) for size in np.nan_to_num(self._numbers(columns)).tolist()]

    def _images(self, repeats: bool, excepted: tuple[str, ...] = ()) -> tuple[list[str], list[int], bool]:
        """Each row's file and part, and whether a column named the files."""
        table = self.table
        free = [column for column in sorted(self.free) if table.columns[column] not in (*excepted, *MEASURED)]
        if (column := file_column(table, self.rows, self.source, free, repeats)) is not None:
            self.rows = list(table.rows(verbatim=column))[: len(self.rows)] if table.has_spaced_cells else self.rows
            self.free.discard(column)
        files, parts = files_and_parts(table, self.rows, self.source, column)
        has_parts = max(parts) != WHOLE or not any(cells[table.find("part") or 0] for _, cells in self.rows)
        self.free |= {at for at, title in enumerate(table.columns) if title in PART_TITLES}
        self.free -= {at for at, title in enumerate(table.columns) if not title or (title == "part" and has_parts)}
        return files, parts, column is not None or bool(files[0])

    def _require_one_image(self, parts: list[int]) -> None:
        """For rows that name no image, which would all be taken to lie on one."""
        for column in sorted(self.free) if max(parts) == WHOLE else ():
            values, title = {cells[column] for _, cells in self.rows}, self.table.titles[column]
            is_measure = self.table.columns[column] in MEASURED or any(re.fullmatch(r"-?\d*[.,]\d+", v) for v in values)
            if len(values) > 1 and not is_measure:
                raise Refusal(
                    f"{self.table.at(self.table.header_line)}: no column holds the images' names, though {title} may "
                    f"be meant to (it has {min(values)!r}); call that column file, or delete it"
                )

    def _by_object(self, pairs: dict[str, tuple[int, int]], boxes: Array | None, basis: str) -> list[Shape]:
        table, count = self.table, len(self.rows)
        points = as_points(self._numbers(at for pair in pairs.values() for at in pair).reshape(count, len(pairs), 2))
        require(basis == PIXELS or not (points > 1.5).any(), f"{table.location}: its boxes are fractions; give pixels")
        sizes = self._sizes(points, is_sure=boxes is not None)
        files, parts, are_named = self._images(repeats=False)
        category = table.find(*(title for title in _CLASS_TITLES if table.find(title) in self.free))
        if not are_named:
            free, self.free = self.free, self.free - {category}
            self._require_one_image(parts)
            self.free = free
        classes = [""] * count if category is None else [cells[category] for _, cells in self.rows]
        kinds, flags = {name: Kind(name, tuple(pairs)) for name in set(classes)}, self._visibility(pairs)
        if (name := table.find("name")) in self.free and all(map(str.isdecimal, kinds)):  # beside a class's number
            named = dict(zip(classes, (cells[name or 0] for _, cells in self.rows), strict=True))
            kinds = {number: Kind(named[number], tuple(pairs), number=int(number)) for number in kinds}
        self.layout["has_classes"], others = category is not None, sorted(self.free)
        titles = self._titles(others)
        return [
            Shape(
                files[row],
                points[row],
                table.at(line),
                parts[row],
                None if boxes is None or boxes[row, 0] != boxes[row, 0] else boxes[row],
                sizes[row],
                basis,
                kinds[classes[row]],
                None if flags is None else flags[row],
                columns=dict(zip(titles, map(cells.__getitem__, others), strict=True)),
            )
            for row, (line, cells) in enumerate(self.rows)
        ]

    def _visibility(self, pairs: dict[str, tuple[int, int]]) -> Array | None:
        """A flag of 0 beside a point says that it was not seen."""
        stems = [self.table.columns[x][:-1] for x, _ in pairs.values()]
        columns = [self.table.find(*(stem + end for end in ("v", "vis", "visible", "visibility"))) for stem in stems]
        if not any(columns):
            return None
        unseen = [
            [at is not None and cells[at].lower() in ("0", "0.0", "false") for at in columns] for _, cells in self.rows
        ]
        return np.where(unseen, 0, VISIBLE)

    def _by_point(self) -> list[Shape]:
        values = self._numbers(self._take(axis) or 0 for axis in "xy")
        sizes = self._sizes(values[:, None], is_sure=False)
        files, parts, are_named = self._images(repeats=True, excepted=(*POINT_TITLES[1:], *OBJECT_TITLES))
        points = PointRows.of(self.table, self.rows, [*zip(files, parts, strict=True)])
        names = None if are_named else self._take(*POINT_TITLES, LABEL, "part")
        if not are_named and names is None:
            self._require_one_image(parts)
        names = points.names_column(self.free) if names is None else names
        firsts = [
            Shape(files[row], where=self.table.at(self.rows[row][0]), part=parts[row], size=sizes[row])
            for row, *_ in points.groups
        ]
        return points.shapes(firsts, values, names, self.free - {-1 if names is None else names})


def read(table: TextTable, source: Source) -> Landmarks:
    return _Reader(table, source).read()


def _coordinate(title: str) -> re.Match[str] | None:
    match = _COORDINATE.fullmatch(_UNIT.sub("", title))
    return None if match and _NOT_PLACES.fullmatch(match["name"] or "") else match


def _loose_pairs(titles: list[str], least: int = 2) -> dict[str, tuple[int, int]]:
    """Such as noseX and noseY, or x_nose and y_nose, whose names have at least so many letters."""
    columns, pairs = {title: column for column, title in enumerate(titles)}, {}
    for title, column in columns.items():
        for name, partner in ((title.removesuffix("x"), title[:-1] + "y"), (title.removeprefix("x"), "y" + title[1:])):
            if (
                name != title
                and partner in columns
                and len(name.strip("_.")) >= least
                and not _NOT_PLACES.fullmatch(name.strip("_."))
            ):
                pairs[name.strip("_.")] = column, columns[partner]
    return pairs
