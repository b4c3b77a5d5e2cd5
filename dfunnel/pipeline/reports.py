"""Gather the pictures that the reports show, from a bounded number of images."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from dfunnel.annotations.model_tables import Validation
from dfunnel.congeal.canvas import Canvas
from dfunnel.congeal.preparation import Preparation
from dfunnel.congeal.trace import Trace
from dfunnel.ftsm import model as landmark_model
from dfunnel.ftsm.fit import accepted
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import as_complex, corners, fitting
from dfunnel.geometry.warp import Warp
from dfunnel.geometry.working_image import PixelFormat
from dfunnel.images.collection import Collection
from dfunnel.images.encode import encode
from dfunnel.images.raster import Raster
from dfunnel.images.reading import read_working_images
from dfunnel.pages import figures
from dfunnel.pages.alignment import alignment_page
from dfunnel.pages.fit import fit_page, landmark_tile, story
from dfunnel.pages.model import choose_shown, example_tile, model_page
from dfunnel.pages.page import Findings, choose_examples
from dfunnel.pipeline.fitting import Found
from dfunnel.results import OK, Alignments, Fits, Summary
from dfunnel.rows import Array, Table, objects, seeded_sample
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Engine
from dfunnel.semantic.funnel import AnyFunnel

REPORT, MEAN = "report.html", "mean.png"
MEAN_SIDE = 400  # pixels: a mean is too smooth to need more
MEAN_IMAGES = 12, 200  # the fewest and the most in a mean, after which it hardly changes
MEAN_PIXELS = 200e6  # decoded for it: about a second's work


@dataclass(frozen=True)
class _Previews(Table):
    tiles: Array  # for an image that is shown: the original with the frame drawn on it, and the aligned image
    averaged: Array  # whether it is part of the mean


def alignment_report(
    engine: Engine, funnel: AnyFunnel, images: Collection, alignments: Alignments, traces: list[Trace], summary: Summary
) -> dict[str, bytes | memoryview]:
    shown, readable = np.concatenate(list(choose_examples(alignments).values())), np.flatnonzero(alignments.readable)
    affordable, views = (
        int(np.clip(MEAN_PIXELS / np.median(alignments.sizes[readable].prod(axis=1)), *MEAN_IMAGES)),
        len(funnel.views),
    )
    good = np.flatnonzero(alignments.status == OK) if OK in alignments.status else readable
    averaged = good[seeded_sample(len(good), affordable * views, 0)]
    if affordable <= len(shown) and np.isin(shown, good).sum() >= min(MEAN_IMAGES[0], len(good)):
        averaged = np.intersect1d(shown, good)  # which must be decoded anyway
    rows = np.union1d(shown, averaged)
    batch = engine.batch(images[rows], max(1, len(rows) // (2 * engine.threads)))
    task = partial(_previews, funnel.frame, funnel.preparation, funnel.canvas, views)
    previews, sums = engine.map_reduce(
        "report", task, batch, alignments[rows], np.isin(rows, shown), np.isin(rows, averaged)
    )

    counts = np.bincount(alignments.view[rows][previews.averaged].clip(0, views - 1), minlength=views)
    means = (sums / counts.clip(1)[:, None, None, None, None]).round().astype(np.uint8)
    findings = Findings(images, alignments, dict(zip(rows.tolist(), previews.tiles, strict=True)), summary)
    return {
        MEAN: encode(Raster(cv2.resize(means[0, 1], funnel.canvas.size, interpolation=cv2.INTER_LINEAR)), "png"),
        REPORT: alignment_page(findings, alignments, funnel, traces, means).encode(),
    }


def _previews(
    frame: Frame,
    preparation: Preparation,
    canvas: Canvas,
    views: int,
    batch: Batch[Collection],
    alignments: Alignments,
    shown: Array,
    averaged: Array,
) -> tuple[_Previews, Array]:
    """The sums are (views, before and after, height, width, 3)."""
    to_mean, size = fitting(canvas.size, MEAN_SIDE)
    sums, tiles = np.zeros((views, 2, size[1], size[0], 3), np.int32), objects([()] * len(batch))
    images, info = read_working_images(batch.items, PixelFormat(MEAN_SIDE**2, colour=True))
    for row, image in zip(np.flatnonzero(info.readable).tolist(), images, strict=True):
        warp = alignments.warps[row]
        if averaged[row]:
            as_framed = Warp((canvas.from_frame @ np.linalg.inv(frame.placing(preparation.boxes(image.box))))[:2])
            for total, each in zip(sums[np.clip(alignments.view[row], 0, views - 1)], (as_framed, warp), strict=True):
                total += image.aligned(each, to_mean, size)
        if shown[row]:
            outline = warp.inverse(corners((0, 0, *canvas.size)))
            tiles[row] = figures.framed(image, outline), image.aligned(warp, *fitting(canvas.size, figures.TILE, True))
    return _Previews(tiles, averaged & info.readable), sums


def fit_report(engine: Engine, model: LandmarkModel, images: Collection, fits: Fits, summary: Summary) -> bytes:
    examples = choose_examples(fits)
    rows = np.sort(np.concatenate(list(examples.values())))
    tiles = {row: (tile,) for row, tile in _tiles(engine, landmark_tile, images, rows, fits.landmarks[rows]).items()}
    followed = np.concatenate([examples["Typical"], examples["Worst"][::-1]])[:1]
    found = Found.read(model, images[followed])
    stories = [story(model, image, accepted(model, image, found.fitted(model).starts)) for image in found.images]
    return fit_page(Findings(images, fits, tiles, summary), model, stories).encode()


def model_report(engine: Engine, model: LandmarkModel, validation: Validation, summary: Summary) -> bytes:
    rows, examples = np.sort(np.concatenate(list(choose_shown(validation).values()))), validation.examples
    marks = as_complex(examples.points[rows]), validation.fitted[rows]
    tiles = _tiles(engine, example_tile, examples.images, rows, *marks)
    return model_page(model, validation, tiles, summary).encode()


def _tiles(
    engine: Engine, draw: Callable[..., Array], images: Collection, rows: Array, *columns: Array
) -> dict[int, Array]:
    """For those rows that can be read. `draw` takes an image and its cells of the columns."""
    batch = engine.batch(images[rows], max(1, len(rows) // engine.threads))
    tiles = engine.map("report", partial(_drawn, draw), batch, *columns)
    return {row: tile for row, tile in zip(rows.tolist(), tiles, strict=True) if tile is not None}


def _drawn(draw: Callable[..., Array], batch: Batch[Collection], *columns: Array) -> Array:
    tiles = objects([None] * len(batch))
    images, info = read_working_images(batch.items, replace(landmark_model.PIXEL_FORMAT, colour=True))
    for row, image in zip(np.flatnonzero(info.readable).tolist(), images, strict=True):
        tiles[row] = draw(image, *(column[row] for column in columns))
    return tiles
