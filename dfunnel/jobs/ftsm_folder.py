"""The `ftsm train` and `ftsm fit` commands: the jobs of those names, and what they leave in an output folder."""

from dataclasses import asdict, dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np

from dfunnel.annotations.landmarks import Landmarks, Shape, read_landmarks, write_landmarks
from dfunnel.annotations.landmarks.table import coordinate_titles
from dfunnel.annotations.result_tables import write_results
from dfunnel.errors import require_choice
from dfunnel.files.location import Location
from dfunnel.files.names import output_names
from dfunnel.ftsm.fit import accepted, fit
from dfunnel.ftsm.model import Model
from dfunnel.ftsm.settings import Settings
from dfunnel.geometry.matrices import Array
from dfunnel.images.collection import Collection
from dfunnel.images.listing import digest_of
from dfunnel.jobs.fit import Drawings, fit_all, read_for_fit
from dfunnel.jobs.train import scratch_needed, train
from dfunnel.pages.fit import fit_page, landmark_tile, story
from dfunnel.pages.page import Findings, choose_examples
from dfunnel.pipeline.examples import Examples, read_segments
from dfunnel.pipeline.folder import Job, Request, run_job
from dfunnel.pipeline.previews import REPORT
from dfunnel.pipeline.summary import require_readable, verdict_lines
from dfunnel.results import Fit
from dfunnel.rows import take
from dfunnel.runtime.chunks import Chunk, Work
from dfunnel.store.models import FTSM, load_model, write_model
from dfunnel.text import count

LANDMARKS, PARAMETERS = "landmarks.csv", "parameters.csv"
EXPORTS = {"pts": "pts", "tps": "landmarks.tps", "coco": "landmarks.json"}
MODELS, NORMALISED = "model-images", "normalised-images"


@dataclass(frozen=True)
class Extras:
    """What a fit writes besides its tables and report."""

    export: tuple[str, ...] = ()
    model_images: bool = False
    normalised_images: bool = False

    def __post_init__(self) -> None:
        for name in self.export:
            require_choice("export", name, tuple(EXPORTS))


def train_folder(request: Request, landmarks: Location, segments: Location | None, settings: Settings) -> list[str]:
    listing, found = request.listing(), read_landmarks(landmarks)
    examples = Examples.from_file(
        listing.collection, found, read_segments(segments, found.labels) if segments else np.empty((0, 2), int)
    )

    def steps(job: Job) -> list[str]:
        model, reading = train(job.engine, examples, settings)
        write_model(job.run.folder, FTSM, model, job.run.claim)
        unreadable = np.flatnonzero(~reading.readable)
        lost = [
            f"Left out {count(len(unreadable), 'example')} that cannot be read, "
            f"such as {examples.images.keys[row]}: {reading.faults[row]}."
            for row in unreadable[:1]
        ]
        return [f"Learned {count(len(model.names), 'landmark')} from {count(model.examples, 'example')}.", *lost]

    identity = {
        "command": "ftsm train",
        "landmarks_digest": digest_of(examples.points),
        "names_digest": digest_of(np.array([*examples.names, *examples.images.names])),
    }
    identity |= {"segments_digest": digest_of(examples.segments), **asdict(settings)}
    listing = replace(listing, collection=examples.images, notes=listing.notes + examples.notes)
    return run_job(request, listing, identity, steps, scratch_needed(len(examples.images)), [landmarks])


def fit_folder(request: Request, saved: Location, changes: dict[str, Any], extras: Extras) -> list[str]:
    """`changes` holds what the user chose to change of the model's settings."""
    model, digest = load_model(saved, FTSM, Model)
    model = replace(model, settings=replace(model.settings, **changes))

    def steps(job: Job) -> list[str]:
        run, images = job.run, job.images
        folders = [MODELS] * extras.model_images + [NORMALISED] * extras.normalised_images
        drawings, names = None, None
        if folders:
            drawings = Drawings(*(run.staging(name) if name in folders else None for name in (MODELS, NORMALISED)))
            names = np.array(output_names(images.names, images.parts.tolist(), ".png", run.is_caseless), object)
            run.claim(f"{folder}/{name}" for folder in folders for name in names)
        result = fit_all(job.engine, model, job.engine.cut(images), drawings, names)
        require_readable(images, result)
        summary = verdict_lines(images, result)
        run.claim([REPORT, PARAMETERS, LANDMARKS])
        _write_report(job, model, result, summary)
        for folder in folders:
            run.publish(folder)
        _export(job, model, result, extras.export)
        _write_tables(run.folder, images, model, result)
        return summary

    identity = {"command": "ftsm fit", "model_digest": digest, **asdict(model.settings), **asdict(extras)}
    return run_job(request, request.listing(), identity, steps, inputs=[saved])


def _write_tables(folder: Location, images: Collection, model: Model, result: Fit) -> None:
    titles = [
        f"{name}_{i}"
        for name, values in (("gamma", result.gamma), ("alpha", result.alpha))
        for i in range(values.shape[1])
    ]
    columns = [result.S, result.S_feat, result.S_text, result.dffs, result.iterations, result.gamma, result.alpha]
    write_results(
        folder / PARAMETERS,
        images,
        result,
        ["S", "S_feat", "S_text", "dffs", "iterations", *titles],
        columns,
        6,
        brief=True,
    )
    write_results(
        folder / LANDMARKS,
        images,
        result,
        [*coordinate_titles(model.names), "image_width", "image_height"],
        [result.landmarks, result.sizes],
        7,
    )


def _export(job: Job, model: Model, result: Fit, formats: tuple[str, ...]) -> None:
    images, rows = job.images, np.flatnonzero(result.readable) if formats else ()
    shapes = [
        Shape(str(images.keys[r]), result.landmarks[r], part=int(images.parts[r]), size=tuple(result.sizes[r].tolist()))
        for r in rows
    ]
    for name in map(EXPORTS.__getitem__, formats):
        files = (
            output_names([shape.file for shape in shapes], [shape.part for shape in shapes], ".pts")
            if name == "pts"
            else ()
        )
        job.run.claim([f"{name}/{file}" for file in files] or [name])
        write_landmarks(
            job.run.staging(name), Landmarks(shapes, model.names, tuple(map(tuple, model.pose.segments.tolist())))
        )
        job.run.publish(name)


def _write_report(job: Job, model: Model, result: Fit, summary: list[str]) -> None:
    examples = choose_examples(result)
    rows = np.sort(np.concatenate(list(examples.values())))
    followed = np.concatenate([examples["Typical"], examples["Worst"][::-1]])[0]
    work = Work(job.images[rows], max(1, len(rows) // job.engine.threads), (rows, result.landmarks[rows]))
    tiles = job.engine.reduce("report", _tiles, work, partial(reduce, or_))
    steps = [
        story(model, picture, accepted(model, picture, fit(model, [picture])[2]))
        for picture in read_for_fit(job.images[followed : followed + 1])[0]
    ]
    page = fit_page(Findings(job.images, result, tiles, summary, job.command), model, steps)
    (job.run.folder / REPORT).write(page.encode())


def _tiles(chunk: Chunk) -> dict[int, tuple[Array]]:
    pictures, reading = read_for_fit(chunk.images, colour=True)
    rows, landmarks = take(chunk.rows, reading.readable)
    return {
        int(row): (landmark_tile(picture, points),)
        for row, picture, points in zip(rows, pictures, landmarks, strict=True)
    }
