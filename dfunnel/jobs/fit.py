"""`ftsm fit`: find the landmarks, pose and texture of new images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np

from dfunnel.annotations.exports import Export
from dfunnel.annotations.fit_tables import (
    LANDMARKS,
    PARAMETERS,
    read_fitted_landmarks,
    write_fitted_landmarks,
    write_parameters,
)
from dfunnel.annotations.given import Given
from dfunnel.annotations.landmarks import Kind, encode_landmarks
from dfunnel.annotations.landmarks.writing import FOLDER_SUFFIXES
from dfunnel.annotations.misreading import require_as_fitted
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import output_names
from dfunnel.ftsm.model import PIXEL_FORMAT, LandmarkModel
from dfunnel.ftsm.texture import model_image, normalised_images
from dfunnel.geometry.matrices import Size, as_complex, as_pairs
from dfunnel.images.collection import Collection
from dfunnel.images.encode import encode
from dfunnel.images.listing import Listing
from dfunnel.images.original import Original
from dfunnel.images.raster import Raster
from dfunnel.pages.run import Run
from dfunnel.pipeline.delivery import deliver
from dfunnel.pipeline.fitting import Found, use_network
from dfunnel.pipeline.job import Job, with_contents
from dfunnel.pipeline.plan import Plan, plan_rows, with_files
from dfunnel.pipeline.reports import REPORT, fit_report
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.summary import require_readable, summarise
from dfunnel.pipeline.update import Updatable
from dfunnel.pipeline.writers import Data, FileWriter
from dfunnel.results import Fits, Summary
from dfunnel.rows import Array, pick
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Checkpoint
from dfunnel.settings import FitOptions
from dfunnel.store.models import Loaded

EXPORT_NAMES = {
    "pts": "pts",
    "tps": "landmarks.tps",
    "coco": "landmarks.json",
    "yolo": "yolo",
    "deeplabcut": "CollectedData_dfunnel.csv",
}
MODEL_IMAGES, NORMALISED_IMAGES = "model-images", "normalised-images"
TRIED = 12  # images with given points, that are first fitted without those
ZOOM = 3  # of the pictures of a fit, over the model's own resolution, which is too small to look at


@dataclass(frozen=True)
class FitJob(Job[LandmarkModel, Fits]):
    model: LandmarkModel
    options: FitOptions = field(default_factory=FitOptions)
    saved: Loaded[LandmarkModel] | None = None  # where it came from, for a command
    given: Given | None = None
    weights: str | None = None  # the network's: a path, or a name on the hub

    @classmethod
    def with_saved(
        cls,
        listing: Listing,
        saved: Loaded[LandmarkModel],
        changes: dict[str, Any],
        options: FitOptions,
        given: Given | None = None,
        weights: str | None = None,
    ) -> Self:
        """`changes` holds what the user chose to change of the model's settings."""
        model = saved.model.with_settings(replace(saved.model.settings, **changes))
        return cls(listing, model, options, saved, given, weights)

    @property
    def identity(self) -> dict[str, Any]:
        digest, given = self.saved and self.saved.digest, {"landmarks_digest": self.given.digest} if self.given else {}
        return {
            "command": "ftsm fit",
            "model_digest": digest,
            **vars(self.model.settings),
            **vars(self.options),
            **given,
        }

    @property
    def inputs(self) -> list[Location]:
        given = with_contents(self.given.files if self.given else ())
        return [self.saved.location, *given] if self.saved else given

    @property
    def updatable(self) -> Updatable:
        return Updatable(LANDMARKS, Fits, self.given.points if self.given else None)

    def check(self, session: Session) -> Plan:
        images, options = self.listing.images, self.options
        plan = plan_rows(session, images, LANDMARKS, read_fitted_landmarks)
        if not session.has_output:
            return plan
        output = session.output
        if isinstance(plan.saved, Fits):
            is_whole = plan.saved.landmarks.shape[1] == len(self.model.names)
            require(is_whole, f"{output.folder / LANDMARKS} has lost some landmarks' columns")

        def names(suffix: str) -> list[str]:
            return output_names(images.names, images.parts.tolist(), suffix, output.is_caseless)

        output.claim_missing([REPORT, PARAMETERS, LANDMARKS])
        for format in options.export:
            name, suffix = EXPORT_NAMES[format], FOLDER_SUFFIXES.get(format)
            output.claim_missing(
                [f"{name}/{file}" for file in pick(names(suffix), plan.batch.rows)] if suffix else [name]
            )
        folders = [MODEL_IMAGES] * options.model_images + [NORMALISED_IMAGES] * options.normalised_images
        return with_files(plan, output, folders, names(".png")) if folders else plan

    def learn(self, session: Session) -> LandmarkModel:
        use_network(session, self.model, self.weights)
        if self.given and len(rows := np.flatnonzero(self.given.known.sum(axis=1) >= 2)):
            rows = rows[:: math.ceil(len(rows) / TRIED)]
            batch = session.engine.batch(self.listing.images[rows])
            free = session.engine.map("given points", partial(_fit, self.model), batch, None, None)
            marks, fitted = (as_complex(each[free.readable]) for each in (self.given.points[rows], free.landmarks))
            require_as_fitted(marks, fitted, free.sizes[free.readable, 1])
        return self.model

    def apply(self, session: Session, model: LandmarkModel, plan: Plan) -> Fits:
        """A table that is kept, and perhaps corrected, decides the landmarks. Only the parameters are fitted again."""
        saved, writer = cast(Fits | None, plan.saved), None
        if plan.names is not None and any(plan.names):
            folders = tuple(session.output.staging / name for name in plan.folders)
            writer = FileWriter(folders, partial(_pictures, model, plan.folders))
        if saved is not None and writer is None and session.keeps(PARAMETERS):
            return saved
        known = as_complex(self.given.points[plan.batch.rows]) if self.given else None
        fits = deliver(session, "fit", plan, Checkpoint(Fits), writer, partial(_fit, model), known, saved)
        if known is None or saved is not None:
            return fits
        return replace(fits, landmarks=np.where(fits.readable[:, None, None], fits.landmarks, as_pairs(known)))

    def publish(self, session: Session, model: LandmarkModel, plan: Plan, results: Fits) -> Summary:
        output, images = session.output, plan.images
        require_readable(images, results)
        given, rows, formats = self.given, plan.batch.rows, self.options.export
        kind = Kind("", model.names, tuple(map(tuple, model.pose.segments.tolist())))
        export = Export(kind, images, results, rows, given)
        summary = summarise(images, results, [*self.listing.notes, *export.notes(formats)])
        output.record.mean_shape = dict(zip(model.names, as_pairs(model.pose.prototype).tolist(), strict=True))
        if not output.keeps(REPORT):
            run = Run.of(output, self.listing.source, [LANDMARKS, PARAMETERS, *plan.folders])
            output.write({REPORT: fit_report(session.engine, model, images, results, summary, run)})
        for name in formats:
            landmarks = export.landmarks(name)
            files = encode_landmarks(output.folder / EXPORT_NAMES[name], landmarks, name, output.is_caseless)
            output.claim_missing(files)
            output.write(files)
        if not (output.keeps(PARAMETERS) and output.keeps(LANDMARKS)):
            write_parameters(output.staging / PARAMETERS, images, results)
        if not output.keeps(LANDMARKS):
            counts, columns = (given.known.sum(axis=1), given.columns()) if given else (None, None)
            write_fitted_landmarks(output.staging / LANDMARKS, images, results, model.names, counts, columns)
        return summary


def _fit(model: LandmarkModel, batch: Batch[Collection], given: Array | None, saved: Fits | None) -> Fits:
    """`given` is (n, L) complex, with NaN for a point that is not known."""
    fits = Found.read(model, batch.items, given).fits(model)
    return fits if saved is None else replace(fits, status=saved.status, reason=saved.reason, landmarks=saved.landmarks)


def _pictures(
    model: LandmarkModel, folders: Sequence[str], original: Original, fits: Fits, row: int
) -> tuple[Size, list[Data]]:
    """The image as the model draws it, and with its pose taken out."""
    pictures = []
    if MODEL_IMAGES in folders:
        pictures.append(model_image(model.pose, model.texture, fits.alpha[row], fits.gamma[row], ZOOM))
    if NORMALISED_IMAGES in folders:
        image, shape = original.working_image(PIXEL_FORMAT), as_complex(fits.landmarks[row, None])
        pictures.append(normalised_images(model.pose, [image], shape, ZOOM)[0])
    return fits.sizes[row], [encode(Raster(picture), "png") for picture in pictures]
