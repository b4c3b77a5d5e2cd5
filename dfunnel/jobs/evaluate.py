"""`evaluate`: score a run or a fit against known landmarks."""

import numpy as np

from dfunnel.annotations.fit_tables import PARAMETERS, read_fitted_landmarks
from dfunnel.annotations.landmarks import Landmarks, Shape, read_landmarks
from dfunnel.annotations.landmarks.match import ShapeMatcher
from dfunnel.annotations.scores import landmark_scores, spread_scores
from dfunnel.annotations.transforms import read_transforms
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import as_complex
from dfunnel.images.collection import Collection
from dfunnel.results import Results
from dfunnel.rows import Array
from dfunnel.store.record import Record, aligned_frame


def evaluate(folder: Location, landmarks: Location) -> dict[str, float]:
    """Landmarks of images that the result does not hold, or could not read, are counted apart."""
    known, record = read_landmarks(landmarks), Record.read(folder) if folder.is_folder() else None
    is_fit = record.job["command"] == "ftsm fit" if record else (folder / PARAMETERS).exists()
    count, scores = _score_fit(folder, known) if is_fit else _score_run(folder, known)
    counts = {"images": count, "not_scored": len(known.shapes) - count}
    return counts | {name: round(float(value), 3) for name, value in scores.items()}


def _score_run(folder: Location, known: Landmarks) -> tuple[int, dict[str, float]]:
    aligned_frame(folder)
    images, alignments, _ = read_transforms(folder)
    rows, points = _matched(known.shapes, images, alignments)
    return len(rows), spread_scores(as_complex(points), as_complex(alignments.warps[rows].forward(points)))


def _score_fit(folder: Location, known: Landmarks) -> tuple[int, dict[str, float]]:
    images, fits, names = read_fitted_landmarks(folder)
    require(
        len(known.labels) == len(names),
        f"the fit has {len(names)} landmarks, but {known.shapes[0].where} has {len(known.labels)}",
    )
    fitted, wanted = [name.lower() for name in names], [name.lower() for name in known.labels]
    found = (
        fits.landmarks[:, [fitted.index(name) for name in wanted]]
        if sorted(fitted) == sorted(wanted)
        else fits.landmarks
    )
    rows, points = _matched(known.shapes, images, fits)
    return len(rows), landmark_scores(as_complex(points), as_complex(found[rows]))


def _matched(shapes: list[Shape], images: Collection, results: Results) -> tuple[Array, Array]:
    """The readable rows that shapes of two points or more belong to, and those shapes' points."""
    matcher, readable = (
        ShapeMatcher(images.names, images.parts, np.nan_to_num(results.boxes, nan=1e9)),
        results.readable,
    )
    present = [shape for shape in shapes if np.isfinite(shape.points[:, 0]).sum() > 1 and matcher.knows(shape)]
    pairs = [(row, shape) for shape in present if readable[row := matcher.row(shape)]]
    require(pairs, f"no shape with two points or more names an image of this result (the first is {shapes[0].file})")
    points = [shape.in_pixels(tuple(results.sizes[row])).points for row, shape in pairs]
    return np.array([row for row, _ in pairs]), np.array(points)
