"""Gather the pictures that an alignment's report shows, from a bounded number of images, and write it."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from dfunnel.congeal.canvas import Canvas
from dfunnel.congeal.model import Model
from dfunnel.congeal.trace import Trace
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import Array, corners, move, square
from dfunnel.images.encode import encode
from dfunnel.images.raster import Raster
from dfunnel.jobs.congeal import seeded_sample
from dfunnel.pages import figures
from dfunnel.pages.alignment import alignment_page
from dfunnel.pages.page import Findings, choose_examples
from dfunnel.pipeline.folder import Job
from dfunnel.pipeline.pictures import read_pictures
from dfunnel.results import Alignment
from dfunnel.rows import take
from dfunnel.runtime.chunks import Chunk, Work

REPORT, MEAN = "report.html", "mean.png"
MEAN_SIDE = 400  # pixels: the mean is taken no larger than this
MEAN_IMAGES, MEAN_PIXELS = 200, 200e6  # the most images in a mean, and the most pixels decoded for it


@dataclass(frozen=True)
class Previews:
    sums: Array  # (views, before and after, height, width, 3)
    counts: Array
    tiles: dict[int, tuple[Array, Array]]  # by row: the original with the frame drawn on it, and the aligned image

    @classmethod
    def add(cls, parts: list["Previews"]) -> "Previews":
        tiles = {row: tile for part in parts for row, tile in part.tiles.items()}
        return cls(
            np.sum([part.sums for part in parts], axis=0), np.sum([part.counts for part in parts], axis=0), tiles
        )


def write_alignment_report(
    job: Job, model: Model, alignment: Alignment, traces: list[Trace], summary: list[str]
) -> None:
    examples, readable = choose_examples(alignment), np.flatnonzero(alignment.readable)
    affordable = np.clip(MEAN_PIXELS / np.median(alignment.sizes[readable].prod(axis=1)), 12, MEAN_IMAGES)
    shown = np.concatenate(list(examples.values()))
    averaged = (
        seeded_sample(readable, int(affordable) * len(model.funnel.views), 0) if affordable > len(shown) else shown
    )
    rows = np.union1d(shown, averaged)
    columns = rows, np.isin(rows, shown), np.isin(rows, averaged), alignment.matrices[rows], alignment.view[rows]
    work = Work(job.images[rows], max(1, len(rows) // (2 * job.engine.threads)), columns)
    placed = model.funnel.frame, model.canvas, len(model.funnel.views)
    previews = job.engine.reduce("report", partial(_previews, *placed), work, Previews.add)
    means = (previews.sums / previews.counts.clip(1)[:, None, None, None, None]).round().astype(np.uint8)
    mean = cv2.resize(means[0, 1], model.canvas.size, interpolation=cv2.INTER_LINEAR)
    (job.run.folder / MEAN).write(encode(Raster(mean), "png"))
    page = alignment_page(
        Findings(job.images, alignment, previews.tiles, summary, job.command), alignment, model, traces, means
    )
    (job.run.folder / REPORT).write(page.encode())


def _previews(frame: Frame, canvas: Canvas, views: int, chunk: Chunk) -> Previews:
    to_mean, size = figures.fitting(canvas.size, MEAN_SIDE)
    sums, counts, tiles = np.zeros((views, 2, size[1], size[0], 3), np.int32), np.zeros(views, int), {}
    pictures, reading = read_pictures(chunk.images, MEAN_SIDE**2, colour=True)
    for picture, row, shown, averaged, matrix, view in zip(pictures, *take(chunk.rows, reading.readable), strict=True):
        to_original = np.linalg.inv(square(matrix))
        if averaged:
            as_framed = frame.placing(picture.box) @ np.linalg.inv(canvas.from_frame)
            for total, mapping in zip(sums[view], (as_framed, to_original), strict=True):
                total += figures.rgb(picture.resample(mapping @ np.linalg.inv(to_mean), size))
            counts[view] += 1
        if shown:
            outline = move(to_original, corners((0, 0, *canvas.size)))
            tiles[int(row)] = figures.framed(picture, outline), figures.aligned(picture, to_original, canvas.size)
    return Previews(sums, counts, tiles)
