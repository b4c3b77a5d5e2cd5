"""The `evaluate` command: score a run or a fit against known landmarks."""

import numpy as np

from dfunnel.annotations.landmarks import Landmarks, Shape, read_landmarks
from dfunnel.annotations.landmarks.match import Rows
from dfunnel.annotations.scores import landmark_scores, spread_scores
from dfunnel.annotations.transforms import read_transforms
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.ftsm.linear import as_complex
from dfunnel.geometry.matrices import Array, move
from dfunnel.store.run import finished_run


def evaluate_folder(folder: Location, landmarks: Location) -> dict[str, float]:
    """Landmarks of images that the result does not hold, or could not read, are counted apart."""
    known = read_landmarks(landmarks)
    count, scores = _score_fit(folder, known) if (folder / "parameters.csv").exists() else _score_run(folder, known)
    return {"images": count, "not_scored": len(known.shapes) - count} | {
        name: round(float(value), 3) for name, value in scores.items()
    }


def _score_run(folder: Location, known: Landmarks) -> tuple[int, dict[str, float]]:
    finished_run(folder)
    images, alignment = read_transforms(folder)
    rows, points = _matched(
        known.shapes, Rows(images.names, images.parts, alignment.boxes), alignment.readable, alignment.sizes
    )
    return len(rows), spread_scores(as_complex(points), as_complex(move(alignment.matrices[rows], points)))


def _score_fit(folder: Location, known: Landmarks) -> tuple[int, dict[str, float]]:
    fitted = read_landmarks(folder / "landmarks.csv")
    require(
        len(known.labels) == len(fitted.labels),
        f"the fit has {len(fitted.labels)} landmarks, but {known.shapes[0].where} has {len(known.labels)}",
    )
    names, found = [name.lower() for name in fitted.labels], np.array([shape.points for shape in fitted.shapes])
    if sorted(names) == sorted(name.lower() for name in known.labels):
        found = found[:, [names.index(name.lower()) for name in known.labels]]
    sizes = np.array(
        [
            [int(shape.extras["columns"].get(side) or 0) for side in ("image_width", "image_height")]
            for shape in fitted.shapes
        ]
    )
    boxes = np.c_[found.min(axis=1), np.ptp(found, axis=1) + 1]
    matcher = Rows(
        [shape.file.removeprefix("./") for shape in fitted.shapes],
        np.array([shape.part for shape in fitted.shapes]),
        np.nan_to_num(boxes, nan=1e9),
    )
    rows, points = _matched(known.shapes, matcher, np.isfinite(boxes[:, 0]), sizes)
    return len(rows), landmark_scores(as_complex(points), as_complex(found[rows]))


def _matched(shapes: list[Shape], matcher: Rows, readable: Array, sizes: Array) -> tuple[list[int], Array]:
    present = [
        shape
        for shape in shapes
        if np.isfinite(shape.points[:, 0]).sum() > 1 and matcher.catalogue.find(shape.file, shape.where)
    ]
    pairs = [(row, shape) for shape in present if readable[row := matcher.choose(shape, matcher.of_file(shape))]]
    require(
        pairs,
        f"no shape with two points or more names an image of this result (the first is {shapes[0].file})",
    )
    return [row for row, _ in pairs], np.array([shape.in_pixels(tuple(sizes[row])).points for row, shape in pairs])
