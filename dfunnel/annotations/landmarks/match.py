"""Pair shapes with the rows of a collection or a run."""

from collections.abc import Sequence

import numpy as np

from dfunnel.annotations.landmarks.shape import Shape
from dfunnel.errors import require
from dfunnel.files.names import WHOLE, Catalogue
from dfunnel.rows import Array


class ShapeMatcher:
    def __init__(self, names: Sequence[str], parts: Array, boxes: Array | None) -> None:
        self.catalogue, self.parts, self.boxes = Catalogue(names), parts, boxes

    def knows(self, shape: Shape) -> bool:
        return self.catalogue.find(shape.file, shape.where) is not None

    def row(self, shape: Shape) -> int:
        """Among its file's rows, the part that the shape names or else the box that it lies nearest."""
        rows = self.catalogue.rows[self.catalogue.require(shape.file, shape.where)]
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
