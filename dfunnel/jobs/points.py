"""`points`: carry annotations into a run's aligned frame, or back to the originals."""

from dataclasses import dataclass, replace

import numpy as np

from dfunnel.annotations.landmarks import Landmarks, Shape, encode_landmarks, read_landmarks
from dfunnel.annotations.landmarks.match import ShapeMatcher
from dfunnel.annotations.transforms import read_transforms
from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE, folded, stem
from dfunnel.files.walk import is_litter
from dfunnel.geometry.matrices import Size
from dfunnel.images.collection import Collection
from dfunnel.images.naming import names_as_written
from dfunnel.results import Alignments
from dfunnel.store.manifest import Manifest, writer_of
from dfunnel.store.record import aligned_frame


@dataclass(frozen=True)
class Carried:
    written: int  # annotations
    left_out: int  # of images that the run could not read


def carry_points(run: Location, source: Location, target: Location, inverse: bool, overwrite: bool) -> Carried:
    canvas, _ = aligned_frame(run)
    _check_target(source, target, overwrite)
    (images, alignments, _), landmarks = read_transforms(run), read_landmarks(source)
    # A table keys its rows by file and part, as transforms.csv does; the other formats must name a real image.
    names_aligned = not inverse and target.suffix != ".csv"
    files = names_as_written(images, Manifest(run).entries) if inverse or names_aligned else []
    if inverse:
        pairs = _from_aligned(landmarks.shapes, images, alignments, files)
    else:
        matcher = ShapeMatcher(images.names, images.parts, alignments.boxes)
        pairs = [(shape, matcher.row(shape)) for shape in landmarks.shapes]

    shapes, readable = [], alignments.readable
    for shape, row in pairs:
        if readable[row]:
            original: Size = tuple(alignments.sizes[row].tolist())
            start, end = (canvas, original) if inverse else (original, canvas)
            file, part = (files[row], WHOLE) if names_aligned else (images.keys[row], int(images.parts[row]))
            shapes.append(shape.in_pixels(start).warped(alignments.warps[row], inverse, file, part, end))
    require(shapes, "the run could read none of the annotated images")
    _publish(target, replace(landmarks, shapes=shapes))
    return Carried(len(shapes), len(pairs) - len(shapes))


def _check_target(source: Location, target: Location, overwrite: bool) -> None:
    real = Location(target.real_path) if target.is_local else target
    sources = {each.real_path for each in (source, *(source / name for name in source.files()))}
    is_input = any(path == real.path or path.startswith(f"{real.path}/") for path in sources)
    require(not is_input, f"{target} {'holds' if target.is_folder() else 'is'} the input; name another output")
    for each in (target, real):
        if folder := writer_of(each):
            raise Refusal(f"{target} is one of the results in {folder}; name another output")
    require(overwrite or target.is_vacant(), f"{target} exists; use --overwrite to replace it")
    wanted = "a file" if target.suffix else "a folder"
    require(not target.exists() or target.is_folder() != bool(target.suffix), f"{target} exists, and is not {wanted}")


def _publish(target: Location, landmarks: Landmarks) -> None:
    files = encode_landmarks(target.name, landmarks)
    others = [name for name in target.files() if name.lower().endswith(".pts") and f"{target.name}/{name}" not in files]
    if others := [name for name in others if not is_litter(name.rpartition("/")[2])]:
        raise Refusal(
            f"{target} holds other landmarks, such as {min(others)}, which would mix with these; name a new folder"
        )
    target.parent.write_all(files)


def _from_aligned(
    shapes: list[Shape], images: Collection, alignments: Alignments, files: list[str]
) -> list[tuple[Shape, int]]:
    """Each shape's row, by the original's name or the aligned image's. Shapes on the mean image go to all its view."""
    originals, aligned = ShapeMatcher(images.names, images.parts, None), ShapeMatcher(files, images.parts, None)
    pairs = []
    for shape in shapes:
        if shape.file in originals.catalogue.rows:
            pairs.append((shape, originals.row(shape)))
        elif _is_on_mean(shape) and not originals.catalogue.find("mean", shape.where):
            pairs += [(shape, row) for row in np.flatnonzero(alignments.view == 0).tolist()]
        else:
            pairs.append((shape, (aligned if aligned.knows(shape) else originals).row(shape)))
    return pairs


def _is_on_mean(shape: Shape) -> bool:
    return not shape.file or folded(stem(shape.file)).rpartition("/")[2] == "mean"
