"""Fit a landmark model: one pass that decodes, fits and, if asked, writes pictures of the fit."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dfunnel.files.location import Location
from dfunnel.ftsm.fit import POOR, fit
from dfunnel.ftsm.linear import as_complex, as_pairs
from dfunnel.ftsm.model import Model
from dfunnel.ftsm.texture import model_image, normalised_images
from dfunnel.geometry.matrices import Array
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.images.encode import encode
from dfunnel.images.raster import Raster
from dfunnel.pipeline.pictures import Reading, read_pictures
from dfunnel.results import BLANK, Fit
from dfunnel.rows import spread, take
from dfunnel.runtime.chunks import Chunk, Work
from dfunnel.runtime.engine import Engine

BUDGET = 640 * 640  # pixels in a working copy: the object may be a small part of it
CONTEXT = 0.6  # of a box, kept on each side: detectors' boxes are tight
ZOOM = 3  # of the pictures of a fit, over the model's own resolution
WEAK = "the fit matches the model weakly: it may have failed, or the image may not show the object"


@dataclass(frozen=True)
class Drawings:
    """The folders for pictures of each fit."""

    models: Location | None = None
    normalised: Location | None = None

    def holds(self, chunk: Chunk, result: Fit) -> bool:
        folders = filter(None, (self.models, self.normalised))
        return all((folder / name).exists() for folder in folders for name in chunk.rows[result.readable])


def read_for_fit(images: Collection, colour: bool = False) -> tuple[list[WorkingImage], Reading]:
    return read_pictures(images, BUDGET, colour, CONTEXT)


def fit_here(model: Model, images: Collection) -> Fit:
    """With no engine."""
    return _fit(model, *read_for_fit(images))


def fit_all(
    engine: Engine, model: Model, work: Work, drawings: Drawings | None = None, names: Array | None = None
) -> Fit:
    return engine.map(
        "fit",
        partial(_fit_chunk, model, drawings),
        replace(work, rows=names),
        Fit,
        drawings.holds if drawings else None,
    )


def _fit_chunk(model: Model, drawings: Drawings | None, chunk: Chunk) -> Fit:
    pictures, reading = read_for_fit(chunk.images)
    result = _fit(model, pictures, reading)
    if drawings:
        for picture, row in zip(pictures, np.flatnonzero(reading.readable), strict=True):
            if drawings.models:
                image = model_image(model.pose, model.texture, result.alpha[row], result.gamma[row], ZOOM)
                (drawings.models / chunk.rows[row]).put(encode(Raster(image), "png"))
            if drawings.normalised:
                image = normalised_images(model.pose, [picture], as_complex(result.landmarks[row])[None], ZOOM)[0]
                (drawings.normalised / chunk.rows[row]).put(encode(Raster(image), "png"))
    return result


def _fit(model: Model, pictures: list[WorkingImage], reading: Reading) -> Fit:
    blank = WorkingImage(np.zeros((8, 8), np.uint8), np.eye(3), np.array([0.0, 0, 8, 8]), (8, 8))
    state, quality, _ = take(
        fit(model, pictures or [blank]), slice(len(pictures))
    )  # the blank gives the columns' shapes
    doubts = np.full(len(pictures), "", object)
    for row in np.flatnonzero(quality < POOR):
        doubts[row] = BLANK if pictures[row].is_blank else WEAK
    dffs = state.text * model.typical.text * np.sqrt(len(model.texture.mean))
    columns = as_pairs(state.shapes), state.alpha, state.gamma, state.s, state.feat, state.text, dffs, state.steps
    return Fit(*reading.verdicts(quality, doubts), *(spread(column, reading.readable) for column in columns))
