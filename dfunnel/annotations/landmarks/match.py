"""Pair shapes with the rows of a collection or a run."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dfunnel.annotations.landmarks.shape import Shape
from dfunnel.errors import require
from dfunnel.files.names import Catalogue
from dfunnel.geometry.matrices import Array
from dfunnel.images.collection import WHOLE


class Rows:
    def __init__(self, names: Sequence[str], parts: Array, boxes: Array | None) -> None:
        self.catalogue, self.parts, self.boxes = Catalogue(names), parts, boxes
        self._of_file: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(names):
            self._of_file[name].append(row)

    def of_file(self, shape: Shape) -> list[int]:
        return self._of_file[self.catalogue.require(shape.file, shape.where)]

    def choose(self, shape: Shape, rows: list[int]) -> int:
        """Among a file's rows, the part that the shape names or else the box that it lies nearest."""
        if len(rows) == 1:
            return rows[0]
        if shape.part != WHOLE:
            named = [row for row in rows if self.parts[row] == shape.part]
            require(named, f"{shape.where}: {shape.file} has no part {shape.part}")
            return named[0]
        apart = self.boxes is not None and np.ptp(self.boxes[rows], axis=0).any()
        require(apart, f"{shape.where}: {shape.file} has {len(rows)} parts; add a part column that says which")
        assert self.boxes is not None
        known = shape.points[~np.isnan(shape.points[:, 0])]
        centre = (
            known.sum(axis=0) / max(len(known), 1)
            if len(known) or shape.box is None
            else shape.box[:2] + shape.box[2:] / 2
        )
        boxes = self.boxes[rows]
        return rows[int(np.linalg.norm((boxes[:, :2] + boxes[:, 2:] / 2 - centre) / boxes[:, 2:], axis=1).argmin())]
