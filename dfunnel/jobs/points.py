"""`points`: carry annotations into a run's aligned frame, or back to the originals."""

from dataclasses import dataclass, replace

import numpy as np

from dfunnel.annotations.carrying import carried
from dfunnel.annotations.landmarks import Landmarks, Shape, encode_landmarks, read_landmarks, yolo
from dfunnel.annotations.landmarks.match import Placed, ShapeMatcher
from dfunnel.annotations.landmarks.writing import FOLDER_SUFFIXES, format_for, losses
from dfunnel.errors import Refusal, require
from dfunnel.files.catalogue import Catalogue
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE, folded, stem
from dfunnel.files.walk import is_litter
from dfunnel.geometry.matrices import Size
from dfunnel.images.collection import Collection
from dfunnel.images.naming import names_as_written
from dfunnel.pipeline.reports import MEAN
from dfunnel.results import Alignments
from dfunnel.store.manifest import Manifest, writer_of
from dfunnel.store.record import aligned_frame, finished_record
from dfunnel.store.runs import read_run
from dfunnel.text import count


@dataclass(frozen=True)
class Carried:
    written: int  # annotations
    notes: list[str]


def carry_points(
    run: Location,
    source: Location,
    target: Location,
    inverse: bool = False,
    overwrite: bool = False,
    format: str | None = None,
    category: str | None = None,
) -> Carried:
    canvas = aligned_frame(run).size
    format_for(target, format)
    _check_target(source, target, overwrite)
    images, alignments, _ = read_run(run)
    originals = Catalogue(images.names, finished_record(run).folders)
    files = names_as_written(images, Manifest(run).entries) if inverse else []
    known = Catalogue([*images.names, *files, MEAN]) if inverse else originals
    landmarks = read_landmarks(source, known).of_category(category)
    format = format_for(target, format, landmarks.format)
    if inverse:
        placed = _from_aligned(landmarks.shapes, originals, Catalogue(files), images, alignments, canvas)
    else:
        placed = ShapeMatcher.of_results(originals, images, alignments).place(landmarks.shapes)
        placed.require_inside()
    placed.require_some(images.keys[0])
    require(placed.shapes, "the run could read none of the annotated images")

    # A table keys its rows by file and part, as transforms.csv does; the other formats must name a real image.
    names_aligned = not inverse and format != "csv"
    files = names_as_written(images, Manifest(run).entries) if names_aligned else images.keys.tolist()
    parts = [WHOLE] * len(files) if names_aligned else images.parts.tolist()
    sizes = [*map(tuple, alignments.sizes.tolist())] if inverse else [canvas] * len(files)
    shapes = carried(placed, alignments.warps, inverse, sizes, files, parts)
    landmarks = replace(landmarks, shapes=shapes)
    notes = [*landmarks.notes, *placed.notes, *losses(landmarks, format)]
    if unreadable := sum(not shape.is_empty for shape, _ in placed.unreadable):
        notes.append(f"left out {count(unreadable, 'annotation')} of images that the run could not read")
    _publish(target, landmarks, format)
    written = sum(not shape.is_empty for shape in shapes)
    if unfit := written - sum(map(yolo.is_written, shapes)) if format == yolo.FORMAT else 0:
        notes.append(f"left out {count(unfit, 'annotation')} of crowds or outside the frame, which YOLO cannot hold")
    return Carried(written - unfit, notes)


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


def _publish(target: Location, landmarks: Landmarks, format: str) -> None:
    files, suffix = encode_landmarks(target, landmarks, format), FOLDER_SUFFIXES.get(format, "")
    others = [name for name in target.files() if name.lower().endswith(suffix) and f"{target.name}/{name}" not in files]
    if others := [name for name in others if not is_litter(name.rpartition("/")[2])]:
        raise Refusal(
            f"{target} holds other landmarks, such as {min(others)}, which would mix with these; name a new folder"
        )
    target.parent.write_all(files)


def _from_aligned(
    shapes: list[Shape],
    originals: Catalogue,
    aligned: Catalogue,
    images: Collection,
    alignments: Alignments,
    canvas: Size,
) -> Placed:
    """By the original's name or the aligned image's. Shapes on the mean image go to all its view."""
    are_others_named = any(not _names_mean(shape.file) for shape in shapes if shape.file)
    on_mean, on_aligned, on_originals = Placed(), list[Shape](), list[Shape]()
    rows = np.flatnonzero(alignments.readable & (alignments.view == 0)).tolist()
    for shape in shapes:
        # Among other images' rows, one that is called just Mean is their average.
        is_mean = _names_mean(shape.file) and ("." in shape.file or not are_others_named or "mean." in shape.where)
        if (is_mean and not originals.candidates("mean")) or (not shape.file and shape.part == WHOLE):
            on_mean.shapes.extend([shape.in_pixels(canvas)] * len(rows))
            on_mean.rows.extend(rows)
        else:
            is_aligned = shape.file and shape.file not in originals.rows and aligned.candidates(shape.file)
            (on_aligned if is_aligned and shape.part == WHOLE else on_originals).append(shape)
    whole = replace(images, parts=np.full(len(images), WHOLE))
    by_aligned = ShapeMatcher.of_results(aligned, whole, alignments, canvas).place(on_aligned)
    return on_mean + by_aligned + ShapeMatcher.of_results(originals, images, alignments, canvas).place(on_originals)


def _names_mean(file: str) -> bool:
    return folded(stem(file)).rpartition("/")[2] == stem(MEAN)
