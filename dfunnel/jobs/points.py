"""The `points` command: carry annotations into a run's aligned frame, or back to the originals."""

from dataclasses import replace

import numpy as np

from dfunnel.annotations.landmarks import Shape, read_landmarks, write_landmarks
from dfunnel.annotations.landmarks.match import Rows
from dfunnel.annotations.transforms import read_transforms
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import folded, output_names, stem
from dfunnel.geometry.matrices import Size, square
from dfunnel.images.collection import WHOLE, Collection
from dfunnel.images.encode import SUFFIXES
from dfunnel.results import UNREADABLE, Alignment
from dfunnel.store.run import finished_run
from dfunnel.text import count


def carry_points(run: Location, source: Location, target: Location, inverse: bool, overwrite: bool) -> list[str]:
    record, canvas = finished_run(run)
    require(target.path != source.path, f"{target} is the input; name another file")
    require(
        overwrite or target.is_vacant(),
        f"{target} exists; use --overwrite to replace it",
    )
    (images, alignment), landmarks = read_transforms(run), read_landmarks(source)
    aligned_names = output_names(images.names, images.parts.tolist(), SUFFIXES.get(record.job.get("format", "")))
    if inverse:
        pairs = _from_aligned(landmarks.shapes, images, alignment, aligned_names)
    else:
        rows = Rows(images.names, images.parts, alignment.boxes)
        pairs = [(shape, rows.choose(shape, rows.of_file(shape))) for shape in landmarks.shapes]
    # A table keys its rows by file and part, as transforms.csv does; the other formats must name a real image.
    names = images.names if inverse or target.suffix == ".csv" else aligned_names
    shapes = []
    for shape, row in pairs:
        if alignment.status[row] != UNREADABLE:
            original: Size = tuple(alignment.sizes[row].tolist())
            matrix = square(alignment.matrices[row])
            part = WHOLE if names is aligned_names else int(images.parts[row])
            start, end = (canvas, original) if inverse else (original, canvas)
            shapes.append(
                shape.in_pixels(start).moved(np.linalg.inv(matrix) if inverse else matrix, names[row], part, end)
            )
    require(shapes, "the run could read none of the annotated images")
    write_landmarks(target, replace(landmarks, shapes=shapes))
    lost = [f"Left out {count(len(pairs) - len(shapes), 'annotation')} of images that the run could not read."]
    return [f"Wrote {count(len(shapes), 'annotation')} to {target}.", *lost * (len(shapes) < len(pairs))]


def _from_aligned(
    shapes: list[Shape], images: Collection, alignment: Alignment, aligned_names: list[str]
) -> list[tuple[Shape, int]]:
    """Each shape's row, by the original's name or the aligned image's. Shapes on the mean image go to all its view."""
    originals, aligned = Rows(images.names, images.parts, None), Rows(aligned_names, images.parts, None)
    pairs = []
    for shape in shapes:
        known = shape.file in originals.catalogue.names
        if (
            not known
            and folded(stem(shape.file or "mean")).rpartition("/")[2] == "mean"
            and not originals.catalogue.find("mean", shape.where)
        ):
            pairs += [(shape, row) for row in np.flatnonzero(alignment.view == 0).tolist()]
        else:
            rows = aligned if not known and aligned.catalogue.find(shape.file, shape.where) else originals
            pairs.append((shape, rows.choose(shape, rows.of_file(shape))))
    return pairs
