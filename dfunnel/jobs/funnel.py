"""Align images with a funnel: one pass that decodes, searches and, if there is a writer, writes."""

from dataclasses import replace
from functools import partial

import numpy as np

from dfunnel.congeal.funnel import Poses
from dfunnel.congeal.model import Model
from dfunnel.geometry.matrices import Array
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.jobs.congeal import Congealed
from dfunnel.pipeline.pictures import Copies, Reading, read_pictures
from dfunnel.pipeline.writers import Writer
from dfunnel.results import BLANK, Alignment
from dfunnel.rows import spread, take
from dfunnel.runtime.chunks import Chunk, Work
from dfunnel.runtime.engine import Engine


def align(model: Model, images: Collection) -> Alignment:
    """Here and now, with no engine."""
    pictures, reading = read_pictures(images)
    return _alignment(model, pictures, reading, model.funnel.align(pictures))


def funnel(
    engine: Engine, model: Model, work: Work, writer: Writer | None = None, names: Array | None = None
) -> Alignment:
    return engine.map(
        "funnel",
        partial(_funnel, model, writer),
        replace(work, rows=(names,)),
        Alignment,
        writer.holds if writer else None,
    )


def finish(
    engine: Engine,
    model: Model,
    congealed: Congealed,
    work: Work,
    writer: Writer | None = None,
    names: Array | None = None,
) -> Alignment:
    """Congealed images have been through the funnel already, and need only the second pass."""
    work = replace(work, rows=(names, congealed.reading, congealed.first_pass))
    return engine.map(
        "second pass",
        partial(_finish, model, congealed.copies, writer),
        work,
        Alignment,
        writer.holds if writer else None,
    )


def _funnel(model: Model, writer: Writer | None, chunk: Chunk) -> Alignment:
    alignment = align(model, chunk.images)
    return writer.write(chunk, chunk.rows[0], alignment) if writer else alignment


def _finish(model: Model, copies: Copies, writer: Writer | None, chunk: Chunk) -> Alignment:
    names, reading, first = chunk.rows
    pictures = copies.pictures(replace(chunk, members=np.flatnonzero(reading.readable)))
    alignment = _alignment(model, pictures, reading, model.funnel.second_pass(pictures, take(first, reading.readable)))
    return writer.write(chunk, names, alignment) if writer else alignment


def _alignment(model: Model, pictures: list[WorkingImage], reading: Reading, result: Poses) -> Alignment:
    doubts, readable = model.funnel.doubts(result), reading.readable
    for row in np.flatnonzero(doubts != ""):
        if pictures[row].is_blank:
            doubts[row], result.poses[row] = BLANK, np.eye(3)
    matrices = model.matrices(reading.boxes[readable], result)
    return Alignment(
        *reading.verdicts(result.scores, doubts), spread(matrices, readable), spread(result.views, readable)
    )
