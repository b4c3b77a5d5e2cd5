"""A detector's boxes, which make each a part of its photograph."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE, Catalogue
from dfunnel.files.snapshot import digest_of
from dfunnel.files.tables import FILE_COLUMNS, TextTable, read_table
from dfunnel.images.collection import Collection
from dfunnel.images.listing import Listing, find_images
from dfunnel.images.raster import MIN_SIDE
from dfunnel.rows import Array

BOX_COLUMNS = (("x", "left", "xmin", "x_min"), ("y", "top", "ymin", "y_min"), ("width", "w"), ("height", "h"))


def has_boxes(titles: list[str]) -> bool:
    return all(set(names) & set(titles) for names in (FILE_COLUMNS, *BOX_COLUMNS))


def box_rows(table: TextTable) -> Iterator[tuple[int, list[str], Array]]:
    columns = [table.find(*names) or 0 for names in BOX_COLUMNS]
    for line, cells in table.rows():
        box = np.array([table.number(line, cells, column) for column in columns])
        require(not np.isnan(box).any(), f"{table.at(line)}: a box needs all of x, y, width and height")
        yield line, cells, box


def find_boxed_images(images: Any, boxes: Location | None, avoid: Iterable[Location] = ()) -> Listing:
    listing = find_images(images, avoid)
    if boxes is None:
        return listing
    boxed = with_boxes(listing.images, boxes)
    return replace(listing, images=boxed, boxes_digest=digest_of(boxed.boxes))


def with_boxes(collection: Collection, location: Location) -> Collection:
    """A row for each box. A photograph that has none is unreadable, so that it is not silently left out."""
    table = read_table(location, has_boxes, "the columns file, x, y, width and height")
    catalogue, file, boxes = Catalogue(collection.names), table.find(*FILE_COLUMNS) or 0, defaultdict(list)
    for line, cells, box in box_rows(table):
        boxes[catalogue.require(cells[file], table.at(line))].append(box)
        require(box[2:].min() > 0, f"{table.at(line)}: a box's width and height must be above 0")
    require(boxes, f"{location} holds no boxes")
    require(
        any(box[2:].max() > 1 for some in boxes.values() for box in some),
        f"{location}: give boxes in pixels, not fractions",
    )
    rows, parts, found, faults = list[int](), list[int](), list[Array](), dict(collection.faults)
    for row in np.flatnonzero(collection.parts <= 0).tolist():
        some = boxes.get(str(collection.keys[row]))
        if not some:
            some, faults[collection.keys[row]] = (
                [np.array([0, 0, MIN_SIDE, MIN_SIDE])],
                f"{location.name} has no box for it",
            )
        rows += [row] * len(some)
        parts += range(len(some)) if len(some) > 1 else [WHOLE]
        found += some
    return replace(
        collection, keys=collection.keys[rows], parts=np.array(parts), boxes=np.array(found, float), faults=faults
    )
