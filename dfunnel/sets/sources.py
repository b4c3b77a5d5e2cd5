"""What a set is made from: the rows of a run or a fit, with their warps into the frame that was chosen."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dfunnel.annotations.fit_tables import LANDMARKS, read_corrected_fit
from dfunnel.annotations.landmarks import Landmarks
from dfunnel.annotations.places import read_named_places, read_places
from dfunnel.congeal.canvas import Extent
from dfunnel.dense.reframed import reframed
from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.ftsm.shapes import FEW
from dfunnel.geometry.matrices import MIRROR, Size, corners, fit_similarity, move, scale_of
from dfunnel.geometry.warp import Warp
from dfunnel.images.collection import Collection
from dfunnel.results import Alignments
from dfunnel.rows import Array
from dfunnel.settings import IMAGE_FORMATS, Framing
from dfunnel.store.manifest import CORRECTIONS
from dfunnel.store.models import FUNNEL_FOLDER, load_model
from dfunnel.store.record import Record, aligned_frame, finished_record
from dfunnel.store.runs import read_run
from dfunnel.store.schema import FUNNEL
from dfunnel.text import count

FIT_SIDE = 256  # pixels, of a fit's frame unless a size is chosen: a fit has none of its own
CONTEXT = 1.8, 3.0  # its side, over that of the landmarks' box; and if they are few, and so mark only a part
MARGIN = 0.1  # of that side, round the landmarks' box, under `--crop`
MISSED = 0.02  # of the frame's longer side: a place that is missed by more is worth a note


@dataclass(frozen=True)
class Source:
    images: Collection  # names, parts and boxes, with no pixels
    alignments: Alignments
    size: Size
    framing: Framing
    record: Record
    mirror: bool = False
    image_format: str | None = None  # that the run was asked for
    landmarks: Landmarks | None = None  # a fit's own: a shape for each row, on its original
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Location, chosen: dict[str, Any], frame: Location | None) -> Source:
        """`chosen` holds the fields of a `Framing` that the user gave."""
        require(not (frame and chosen.get("crop")), "--frame says what the images show, so it cannot go with --crop")
        record = finished_record(folder)
        return (_of_fit if record.job["command"] == "ftsm fit" else _of_run)(folder, record, chosen, frame)


def _of_run(folder: Location, record: Record, chosen: dict[str, Any], frame: Location | None) -> Source:
    own, (images, alignments, mirror), job = aligned_frame(folder), read_run(folder), record.job
    saved = Framing(job.get("size") and tuple(job["size"]), bool(job.get("crop")), own.fill, own.interpolation)
    framing, notes = replace(saved, **chosen), []
    if frame:
        places, targets = read_places(frame)
        size, matrix = chosen.get("size", own.size), fit_similarity(places, targets)
        _require_inside(frame, places, own.size, f"x and y lie outside {folder.name}/mean.png")
        _require_inside(frame, targets, size, "to_x and to_y lie outside the frame; choose its --size")
        alignments, notes = (
            replace(alignments, warps=reframed(alignments.warps, matrix, size)),
            _misfit(places, targets, size),
        )
    elif (framing.size, framing.crop) == (saved.size, saved.crop):
        size = own.size
    else:
        extent = _extent(folder, record, alignments, framing.crop != saved.crop)
        canvas = extent.canvas(framing.size, framing.crop)
        size, alignments = (
            canvas.size,
            replace(alignments, warps=reframed(alignments.warps, canvas.from_frame, canvas.size)),
        )
        notes += ["the run keeps the originals' scale, so --size cuts or pads its frame; --frame rescales"] * (
            "size" in chosen and not extent.rescales
        )
    format = job.get("image_format") or job.get("format")
    format = format if format in IMAGE_FORMATS else None
    return Source(images, alignments, size, framing, record, mirror, format, notes=notes)


def _extent(folder: Location, record: Record, alignments: Alignments, changes_crop: bool) -> Extent:
    """A record that lacks it may have a funnel beside it. Otherwise only the aligned images' own frame is known."""
    if record.extent:
        return Extent(**record.extent)
    with suppress(Refusal):
        funnel = load_model(folder / FUNNEL_FOLDER, FUNNEL).model
        return funnel.extent.on(funnel.canvas)
    require(not changes_crop, f"{folder} does not record where its object lies, which --crop needs; use --frame")
    whole, scales = corners((0, 0, *aligned_frame(folder).size)), alignments.warps.scale[alignments.readable]
    return Extent(whole, whole, 1.0, not np.allclose(scales, 1))


def _of_fit(folder: Location, record: Record, chosen: dict[str, Any], frame: Location | None) -> Source:
    (images, fits, landmarks, corrected), framing = read_corrected_fit(folder, folder / CORRECTIONS), Framing(**chosen)
    names, notes = landmarks.shapes[0].labels, [f"took {count(corrected, 'row')} from {CORRECTIONS}"] * bool(corrected)
    mean = np.array([(record.mean_shape or {}).get(name, [np.nan] * 2) for name in names])
    if frame:
        size, targets = framing.size or (FIT_SIDE, FIT_SIDE), read_named_places(frame, names)
        _require_inside(frame, targets, size, "to_x and to_y lie outside the frame; choose its --size")
        notes += _misfit(mean, targets, size) if np.isfinite(mean).all() else []
    else:
        require(np.isfinite(mean).all(), f"{folder} does not record the mean of these landmarks; give a --frame")
        canvas = _extent_of_shape(mean).canvas(framing.size, framing.crop)
        size, targets = canvas.size, move(canvas.from_frame, mean)
    with np.errstate(invalid="ignore", divide="ignore"):
        matrices = fit_similarity(fits.landmarks, targets)[:, :2]
    is_placed = np.nan_to_num(scale_of(matrices), posinf=0) > 0
    faults = np.where(
        is_placed | ~fits.readable, fits.faults, f"fewer than two of its points in {LANDMARKS} fix a frame"
    )
    columns = fits.status, fits.reason, fits.quality, fits.boxes, fits.sizes, fits.orientations
    alignments = Alignments(*columns, Warp(matrices), np.zeros(len(fits), int)).with_faults(faults.astype(object))
    return Source(images, alignments, size, framing, record, landmarks=landmarks, notes=notes)


def _extent_of_shape(mean: Array) -> Extent:
    low, high = mean.min(axis=0), mean.max(axis=0)
    side = CONTEXT[len(mean) < FEW] * float((high - low).max())
    whole = (low + high) / 2 + np.array([[-side], [side]]) / 2
    return Extent(whole, np.array([low - MARGIN * side, high + MARGIN * side]), FIT_SIDE / side, True)


def _require_inside(file: Location, points: Array, size: Size, fault: str) -> None:
    """Some may lie outside on purpose, but not all."""
    inside = ((points >= -0.5) & (points <= np.array(size) - 0.5)).all(axis=1)
    require(inside.any(), f"{file}: {fault}, which is {size[0]} × {size[1]}")


def _misfit(places: Array, targets: Array, size: Size) -> list[str]:
    """Notes on a frame that is unlikely to be what was meant."""
    matrix, flipped = fit_similarity(places, targets), move(MIRROR, places)
    miss, mirrored = (
        np.nanmax(np.linalg.norm(move(fit_similarity(each, targets), each) - targets, axis=1))
        for each in (places, flipped)
    )
    cause = "; they fit its mirror image, so left and right may be swapped" * bool(mirrored < miss / 2)
    notes = {
        f"images are not stretched, so --frame misses a place by {miss:.1f} pixels{cause}": miss > MISSED * max(size),
        "--frame turns the images upside down; if it should not, swap left and right there": matrix[0, 0]
        < -abs(matrix[1, 0]),
    }
    return [note for note, holds in notes.items() if holds]
