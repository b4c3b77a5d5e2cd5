"""A set's annotations as files."""

from dataclasses import dataclass, replace

from dfunnel.annotations.landmarks import Landmarks, coco, table_writer
from dfunnel.annotations.landmarks.writing import lost_in
from dfunnel.files.names import WHOLE
from dfunnel.rows import Array

TABLE, COCO = "landmarks.csv", "landmarks.json"


@dataclass(frozen=True)
class Annotations:
    landmarks: Landmarks  # in the aligned frame, in the order of their rows
    rows: Array  # each shape's sample

    def files(self, present: Array, names: Array | None = None) -> dict[str, bytes | memoryview]:
        """Of the samples that are present: a table, whose rows are keyed as the set's are; and COCO, if that is what
        was given or a table cannot hold all. It names the aligned files, if the samples have such `names`."""
        pairs = [(shape, row) for shape, row in zip(self.landmarks.shapes, self.rows, strict=True) if present[row]]
        landmarks = replace(self.landmarks, shapes=[shape for shape, _ in pairs])
        files: dict[str, bytes | memoryview] = {TABLE: table_writer.write(landmarks)}
        if landmarks.format == coco.FORMAT or lost_in(landmarks, "csv"):
            if names is not None:
                landmarks = replace(
                    landmarks, shapes=[replace(shape, file=names[row], part=WHOLE) for shape, row in pairs]
                )
            files[COCO] = coco.write(landmarks)
        return files
