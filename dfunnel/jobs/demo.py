"""The `demo` command: draw a collection, congeal it, then train a landmark model on a part and fit it to all."""

from dataclasses import replace
from functools import partial

import numpy as np

from dfunnel import cartoons
from dfunnel.annotations.landmarks import Landmarks, Shape, write_landmarks
from dfunnel.congeal.canvas import Framing
from dfunnel.congeal.settings import Settings
from dfunnel.errors import require_range
from dfunnel.files.location import Location
from dfunnel.ftsm.settings import Settings as LandmarkSettings
from dfunnel.geometry.matrices import Array
from dfunnel.images.collection import Collection
from dfunnel.images.encode import encode
from dfunnel.images.listing import Listing
from dfunnel.images.raster import Raster
from dfunnel.jobs.align_folder import Writing, congeal_folder
from dfunnel.jobs.evaluate import evaluate_folder
from dfunnel.jobs.ftsm_folder import Extras, fit_folder, train_folder
from dfunnel.pipeline.folder import Job, Request, run_job
from dfunnel.pipeline.previews import REPORT
from dfunnel.runtime.chunks import Chunk

IMAGES, TRUTH, EXAMPLES = "images", "landmarks.csv", "examples.csv"
MOST_EXAMPLES = 60


def run_demo(request: Request, count: int, seed: int, write_images: bool) -> tuple[list[str], list[Location]]:
    """The summary, and the two reports."""
    require_range("count", count, 10, 10_000_000)
    folder, settings = request.output, Settings(seed=seed)
    names = Collection.of(folder / IMAGES, [f"face_{index:0{len(str(count))}}.jpg" for index in range(count)])
    run_job(replace(request, images=""), Listing(names), {"command": "demo", "seed": seed}, partial(_draw_all, seed))

    def step(name: str) -> Request:
        return replace(request, images=f"{folder.url}/{IMAGES}", output=folder / name)

    summary = congeal_folder(step("run"), settings, Framing(), Writing(write_images), None)[:-1]
    summary += train_folder(step("model"), folder / EXAMPLES, None, LandmarkSettings(seed=seed))[:-1]
    summary += fit_folder(step("fit"), folder / "model", {}, Extras())
    aligned, fitted = (evaluate_folder(folder / name, folder / TRUTH) for name in ("run", "fit"))
    summary.append(
        f"Against the truth: congealing left {aligned['excess']:.1f} % of the eye gap, "
        f"and landmarks are off by {fitted['error']:.1f} % of a face."
    )
    return summary, [folder / "run" / REPORT, folder / "fit" / REPORT]


def _draw_all(seed: int, job: Job) -> list[str]:
    run, names = job.run, job.images.names
    run.claim([TRUTH, EXAMPLES, *(f"{IMAGES}/{name}" for name in names)])
    work = replace(job.engine.cut(job.images), rows=np.arange(len(names)))
    points = job.engine.map("draw", partial(_draw, run.staging(IMAGES), seed), work)
    run.publish(IMAGES)
    shapes = [Shape(name, landmarks) for name, landmarks in zip(names, points, strict=True)]
    write_landmarks(run.folder / TRUTH, Landmarks(shapes, cartoons.NAMES))
    write_landmarks(run.folder / EXAMPLES, Landmarks(shapes[: min(MOST_EXAMPLES, len(shapes) // 2)], cartoons.NAMES))
    return [f"Drew {len(names):,} faces."]


def _draw(folder: Location, seed: int, chunk: Chunk) -> Array:
    faces = [cartoons.draw(index, seed) for index in chunk.rows.tolist()]
    for name, face in zip(chunk.images.names, faces, strict=True):
        (folder / name).put(encode(Raster(face.image, "JPEG")))
    return np.array([face.landmarks for face in faces])
