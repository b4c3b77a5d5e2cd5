"""Gather the pictures that the reports show, from a bounded number of images."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from dfunnel.annotations.model_tables import Validation
from dfunnel.congeal.canvas import Canvas
from dfunnel.congeal.preparation import Preparation
from dfunnel.congeal.trace import Trace
from dfunnel.errors import Unreadable
from dfunnel.ftsm.fit import accepted
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import as_complex, corners, fitting
from dfunnel.geometry.warp import Warp
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.images.encode import encode
from dfunnel.images.original import Original
from dfunnel.images.raster import Raster
from dfunnel.pages.alignment import alignment_page
from dfunnel.pages.figures import TILE
from dfunnel.pages.fit import fit_page, landmark_tile, story
from dfunnel.pages.model import choose_shown, example_tile, model_page
from dfunnel.pages.page import Findings, choose_examples
from dfunnel.pages.run import Run
from dfunnel.pages.tiles import Tile, aligned_copy, box_of, read_part, square_round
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
MAX_ZOOM = 16  # times a mean's pixels that are read of an image, where the frame is a small part of it
BULGE = 0.1  # of the frame's extent: a dense warp's sides reach less far than this beyond its corners


@dataclass(frozen=True)
class _Previews(Table):
    tiles: Array  # for an image that is shown: the original with the frame drawn on it, and the aligned image
    averaged: Array  # whether it is part of the mean


def alignment_report(
    engine: Engine,
    funnel: AnyFunnel,
    images: Collection,
    alignments: Alignments,
    traces: list[Trace],
    summary: Summary,
    run: Run,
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
    task = partial(_previews, funnel.frame, funnel.preparation, funnel.canvas, funnel.framing.fill, views)
    previews, sums = engine.map_reduce(
        "report", task, batch, alignments[rows], np.isin(rows, shown), np.isin(rows, averaged)
    )

    counts = np.bincount(alignments.view[rows][previews.averaged].clip(0, views - 1), minlength=views)
    means = (255 * (sums[..., :3] / sums[..., 3:].clip(1))).round().clip(0, 255).astype(np.uint8)
    findings = Findings(images, alignments, dict(zip(rows.tolist(), previews.tiles, strict=True)), summary, run)
    return {
        MEAN: encode(Raster(cv2.resize(means[0, 1], funnel.canvas.size, interpolation=cv2.INTER_LINEAR)), "png"),
        REPORT: alignment_page(findings, alignments, funnel, traces, means, counts).encode(),
    }


def _previews(
    frame: Frame,
    preparation: Preparation,
    canvas: Canvas,
    fill: str,
    views: int,
    batch: Batch[Collection],
    alignments: Alignments,
    shown: Array,
    averaged: Array,
) -> tuple[_Previews, Array]:
    """The sums are (views, before and after, height, width, 4). Their last channel is the coverage, so that a mean is
    only of the images that reach a pixel."""
    (to_mean, size), (to_tile, tile_size) = fitting(canvas.size, MEAN_SIDE), fitting(canvas.size, TILE, enlarge=True)
    sums, tiles = np.zeros((views, 2, size[1], size[0], 4), np.int32), objects([()] * len(batch))
    is_read, rectangle = np.zeros(len(batch), bool), corners((0, 0, *canvas.size))
    for row, original in enumerate(batch.items.originals()):
        try:
            warp, box = alignments.warps[row], box_of(original)
            as_framed = Warp((canvas.from_frame @ np.linalg.inv(frame.placing(preparation.boxes(box))))[:2])
            outline = warp.inverse(rectangle)
            points = np.r_[corners(box), outline]
            image = _read_round(original, np.r_[points, as_framed.inverse(rectangle)], max(canvas.size) / warp.scale)
        except Unreadable:
            continue
        is_read[row] = True
        if averaged[row]:
            covering = image.with_pixels(cv2.cvtColor(image.pixels, cv2.COLOR_RGB2RGBA))
            for total, each in zip(sums[np.clip(alignments.view[row], 0, views - 1)], (as_framed, warp), strict=True):
                total += aligned_copy(covering, each.reframed(to_mean, size), size, "black")
        if shown[row]:
            before = Tile.of(image, square_round(points, 0.02), TILE).framed(outline).pixels
            tiles[row] = before, aligned_copy(image, warp.reframed(to_tile, tile_size), tile_size, fill)
    return _Previews(tiles, averaged & is_read), sums


def _read_round(original: Original, points: Array, frame_side: Array) -> WorkingImage:
    """All of the original that pictures within these points can show, finely enough for a mean of the frame."""
    (low, high), size = square_round(points, BULGE), np.array(original.header().size)
    low, high = np.minimum(low, 2 * size - high), np.maximum(high, -low)  # what `reflect` brings in
    zoom = np.prod(high.clip(0, size) - low.clip(0, size)) / frame_side**2
    return read_part(original, np.array([low, high]), MEAN_SIDE**2 * np.clip(zoom, 1, MAX_ZOOM))


def fit_report(
    engine: Engine, model: LandmarkModel, images: Collection, fits: Fits, summary: Summary, run: Run
) -> bytes:
    rows = np.sort(np.concatenate(list(choose_examples(fits).values())))
    tiles = _tiles(engine, landmark_tile, images, rows, fits.landmarks[rows], fits.status[rows])
    good = np.flatnonzero(fits.status == OK)
    typical = images[good[fits.quality[good].argsort()][len(good) // 2 :][:1]]
    found = Found.read(model, typical)
    stories = [
        story(model, next(typical.originals()), image, accepted(model, image, found.fitted(model).starts))
        for image in found.images
    ]
    findings = Findings(images, fits, {row: (tile,) for row, tile in tiles.items()}, summary, run)
    return fit_page(findings, fits, model, stories).encode()


def model_report(engine: Engine, model: LandmarkModel, validation: Validation, summary: Summary, run: Run) -> bytes:
    rows, examples = np.sort(np.concatenate(list(choose_shown(validation).values()))), validation.examples
    marks = as_complex(examples.points[rows]), validation.fitted[rows], validation.errors[rows]
    tiles = _tiles(engine, example_tile, examples.images, rows, *marks)
    return model_page(model, validation, tiles, summary, run).encode()


def _tiles(
    engine: Engine, draw: Callable[..., Array], images: Collection, rows: Array, *columns: Array
) -> dict[int, Array]:
    """For those rows that can be read. `draw` takes an original and its cells of the columns."""
    batch = engine.batch(images[rows], max(1, len(rows) // engine.threads))
    tiles = engine.map("report", partial(_drawn, draw), batch, *columns)
    return {row: tile for row, tile in zip(rows.tolist(), tiles, strict=True) if tile is not None}


def _drawn(draw: Callable[..., Array], batch: Batch[Collection], *columns: Array) -> Array:
    tiles = objects([None] * len(batch))
    for row, original in enumerate(batch.items.originals()):
        with suppress(Unreadable):
            tiles[row] = draw(original, *(column[row] for column in columns))
    return tiles
