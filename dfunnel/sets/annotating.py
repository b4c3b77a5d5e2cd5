"""A set's annotations as files."""

from dataclasses import dataclass, replace

import numpy as np

from dfunnel.annotations.landmarks import Landmarks, coco, table_writer
from dfunnel.annotations.landmarks.writing import lost_in
from dfunnel.files.names import WHOLE
from dfunnel.rows import Array, pick

TABLE, COCO = "landmarks.csv", "landmarks.json"


@dataclass(frozen=True)
class Annotations:
    landmarks: Landmarks  # in the aligned frame, in the order of their rows
    rows: Array  # each shape's sample

    def only(self, present: Array) -> Annotations:
        """Of the samples that are present."""
        kept = np.flatnonzero(present[self.rows])
        return Annotations(replace(self.landmarks, shapes=pick(self.landmarks.shapes, kept)), self.rows[kept])

    def files(self, names: Array | None = None) -> dict[str, bytes | memoryview]:
        """A table, whose rows are keyed as the set's are; and COCO, if that is what was given or a table cannot hold
        all. It names the aligned files, if the samples have such `names`."""
        landmarks = self.landmarks
        files: dict[str, bytes | memoryview] = {TABLE: table_writer.write(landmarks)}
        if landmarks.format == coco.FORMAT or lost_in(landmarks, "csv"):
            if names is not None:
                pairs = zip(landmarks.shapes, names[self.rows], strict=True)
                landmarks = replace(landmarks, shapes=[replace(shape, file=name, part=WHOLE) for shape, name in pairs])
            files[COCO] = coco.write(landmarks)
        return files
