"""`evaluate`: score a run or a fit against known landmarks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dfunnel.annotations.fit_tables import PARAMETERS, read_fit_table
from dfunnel.annotations.known import LandmarkFiles
from dfunnel.annotations.landmarks.match import ShapeMatcher
from dfunnel.annotations.misreading import require_as_fitted
from dfunnel.annotations.scores import landmark_scores, run_scores
from dfunnel.errors import require
from dfunnel.files.catalogue import Catalogue
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import as_complex
from dfunnel.results import Alignments, Fits
from dfunnel.store.record import Record, aligned_frame
from dfunnel.store.runs import read_run

LEFT_OUT = "had given points, or that the model was trained on"


def evaluate(folder: Location, landmarks: Sequence[Location], category: str | None = None) -> dict[str, float]:
    """Landmarks of images that the result does not hold, or could not read, are counted apart. So are those that a fit
    was given or that its model learned from."""
    record, names = Record.read(folder), tuple[str, ...]()
    results: Alignments | Fits
    if record.job["command"] == "ftsm fit" if record else (folder / PARAMETERS).exists():
        images, results, names, helped = read_fit_table(folder)
    else:
        aligned_frame(folder)
        images, results, _ = read_run(folder)
    catalogue = Catalogue(images.names, record.folders if record else ())
    matcher = ShapeMatcher.of_results(catalogue, images, results)
    if isinstance(results, Fits):  # a shape goes to the nearest fit in its image, however far that has strayed
        matcher = replace(matcher, boxes=results.boxes, reach=np.inf)

    read = LandmarkFiles.read(landmarks, catalogue, category)
    read.require_marks()
    has_points = any(len(shape.points) for each in read.documents for shape in each.shapes)
    count = len(names) or (0 if has_points else max(each.curve_points for each in read.documents))
    known = read.merged(lambda _: matcher, count, names, "the fit", loose=True)
    placed = known.marked(2)
    first = known.records[0].shape.file
    require(placed.rows, f"no shape with two points or more names an image of this result (the first is {first})")
    placed.require_inside()
    rows, points = np.array(placed.rows), np.array([shape.points for shape in placed.shapes])
    counts = {"images": len(rows), "not_scored": sum(len(each.shape.points) > 0 for each in known.records) - len(rows)}
    if isinstance(results, Alignments):
        rows, points = np.sort(rows), points[rows.argsort(kind="stable")]  # in the order that the warps are stored in
        scores = run_scores(points, results.warps[rows], known.kind.points)
    else:
        require_as_fitted(as_complex(points), as_complex(results.landmarks[rows]), results.sizes[rows, 1])
        is_new = ~helped[rows]
        remedy = "mark other images, or read the cross-validated error in the model's summary.json"
        require(is_new.any(), f"nothing is left to score: there are only images that {LEFT_OUT}; {remedy}")
        counts |= {"images": int(is_new.sum()), "left_out": int((~is_new).sum())}
        scores = landmark_scores(as_complex(points[is_new]), as_complex(results.landmarks[rows[is_new]]))
    return counts | {name: round(float(score), 3) for name, score in scores.items()}
