"""`demo`: draw a collection, congeal it, then train a landmark model on a part and fit it to all."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dfunnel import cartoons
from dfunnel.annotations.examples import Examples
from dfunnel.annotations.landmarks import Kind, Landmarks, Shape, encode_landmarks
from dfunnel.errors import require_range
from dfunnel.files.location import Location
from dfunnel.images.collection import Collection
from dfunnel.images.encode import encode
from dfunnel.images.listing import Listing, find_images
from dfunnel.images.raster import Raster
from dfunnel.jobs.congeal import CongealJob
from dfunnel.jobs.evaluate import evaluate
from dfunnel.jobs.fit import FitJob
from dfunnel.jobs.train import TrainJob
from dfunnel.pipeline.job import Destination, Job, Outcome, run_command
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.reports import REPORT
from dfunnel.pipeline.session import Session
from dfunnel.results import OK, Results, Summary
from dfunnel.rows import Array
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.cluster import Resources
from dfunnel.settings import DEMO_COUNTS, CongealSettings, FitOptions, Framing, FtsmSettings, ImageOptions, TrainOptions
from dfunnel.store.models import load_model
from dfunnel.store.schema import LANDMARK_MODEL

IMAGES, TRUTH, EXAMPLES = "images", "landmarks.csv", "examples.csv"
MAX_EXAMPLES = 60  # enough for a good model in a few seconds


@dataclass(frozen=True)
class Demo:
    outcomes: dict[Location, Outcome]  # of congealing, training and fitting, by their folders
    excess: float  # as `evaluate` scores the run
    error: float  # and the fit
    reports: list[Location]


def run_demo(destination: Destination, resources: Resources, count: int, seed: int, options: ImageOptions) -> Demo:
    require_range("count", count, *DEMO_COUNTS)
    folder, outcomes = destination.folder, {}

    def run(name: str, job: Job[Any, Any]) -> None:
        outcomes[folder / name] = run_command(job, replace(destination, folder=folder / name), resources)

    names = [f"face_{index:0{len(str(count))}}.jpg" for index in range(count)]
    run_command(_DrawJob(Listing(Collection.of(folder / IMAGES, names)), seed), destination, resources)
    listing = find_images(f"{folder.url}/{IMAGES}")
    run("run", CongealJob(listing, CongealSettings(features="sift", seed=seed), Framing(), options=options))
    run(
        "model",
        TrainJob.of(
            listing, Examples.read(listing.images, folder / EXAMPLES), FtsmSettings(seed=seed), TrainOptions("sift")
        ),
    )
    run("fit", FitJob.with_saved(listing, load_model(folder / "model", LANDMARK_MODEL), {}, FitOptions()))
    aligned, fitted = (evaluate(folder / name, [folder / TRUTH]) for name in ("run", "fit"))
    return Demo(outcomes, aligned["excess"], fitted["error"], [folder / "run" / REPORT, folder / "fit" / REPORT])


@dataclass(frozen=True, repr=False)
class _Faces(Results):
    landmarks: Array


@dataclass(frozen=True)
class _DrawJob(Job[None, _Faces]):
    """Its listing names the images that it will draw."""

    seed: int

    @property
    def identity(self) -> dict[str, Any]:
        return {"command": "demo", "seed": self.seed}

    def check(self, session: Session) -> Plan:
        session.output.claim_missing([TRUTH, EXAMPLES, *(f"{IMAGES}/{name}" for name in self.listing.images.names)])
        return Plan(session.engine.batch(self.listing.images))

    def learn(self, session: Session) -> None:
        pass

    def apply(self, session: Session, model: None, plan: Plan) -> _Faces:
        return session.engine.map("draw", partial(_draw, session.output.staging / IMAGES, self.seed), plan.batch)

    def publish(self, session: Session, model: None, plan: Plan, results: _Faces) -> Summary:
        kind, pairs = Kind(points=cartoons.NAMES), zip(plan.images.names, results.landmarks, strict=True)
        shapes = [Shape(name, points, kind=kind) for name, points in pairs]
        for name, some in ((TRUTH, shapes), (EXAMPLES, shapes[: min(MAX_EXAMPLES, len(shapes) // 2)])):
            session.output.write(encode_landmarks(session.output.folder / name, Landmarks(some)))
        return Summary(results.counts)


def _draw(folder: Location, seed: int, batch: Batch[Collection]) -> _Faces:
    faces = [cartoons.draw(index, seed) for index in batch.rows.tolist()]
    for name, face in zip(batch.items.names, faces, strict=True):
        (folder / name).put(encode(Raster(face.image, "JPEG")))
    sizes = np.array([face.image.shape[1::-1] for face in faces])
    status, reason = np.full(len(faces), OK, object), np.full(len(faces), "", object)
    return _Faces(
        status,
        reason,
        np.ones(len(faces)),
        np.c_[0 * sizes, sizes],
        sizes,
        np.ones(len(faces), int),
        np.array([face.landmarks for face in faces]),
    )
