"""`ftsm fit`: find the landmarks, pose and texture of new images."""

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
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import output_names
from dfunnel.ftsm.fit import MIN_QUALITY, fit
from dfunnel.ftsm.model import PIXEL_FORMAT, LandmarkModel
from dfunnel.ftsm.texture import model_image, normalised_images
from dfunnel.geometry.matrices import Size, as_complex, as_pairs
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.images.encode import encode
from dfunnel.images.listing import Listing
from dfunnel.images.original import Original
from dfunnel.images.raster import Raster
from dfunnel.images.reading import read_working_images
from dfunnel.pipeline.delivery import deliver
from dfunnel.pipeline.job import Job
from dfunnel.pipeline.plan import Plan, plan_rows, with_files
from dfunnel.pipeline.reports import REPORT, fit_report
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.summary import require_readable, summarise
from dfunnel.pipeline.writers import Data, FileWriter
from dfunnel.results import BLANK, Fits, Summary
from dfunnel.rows import Array, pick, spread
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
ZOOM = 3  # of the pictures of a fit, over the model's own resolution, which is too small to look at
WEAK = "the fit matches the model weakly: it may have failed, or the image may not show the object"


@dataclass(frozen=True)
class FitJob(Job[LandmarkModel, Fits]):
    model: LandmarkModel
    options: FitOptions = field(default_factory=FitOptions)
    saved: Loaded[LandmarkModel] | None = None  # where it came from, for a command
    given: Given | None = None

    @classmethod
    def with_saved(
        cls,
        listing: Listing,
        saved: Loaded[LandmarkModel],
        changes: dict[str, Any],
        options: FitOptions,
        given: Given | None = None,
    ) -> Self:
        """`changes` holds what the user chose to change of the model's settings."""
        model = replace(saved.model, settings=replace(saved.model.settings, **changes))
        return cls(listing, model, options, saved, given)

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
        files = self.given.files if self.given else ()
        given = [each for file in files for each in (file, *(file / name for name in file.files()))]
        return [self.saved.location, *given] if self.saved else given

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
        if not output.keeps(REPORT):
            output.write({REPORT: fit_report(session.engine, model, images, results, summary)})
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
    images, info = read_working_images(batch.items, PIXEL_FORMAT)
    known = np.full((len(images), len(model.names)), np.nan, complex) if given is None else given[info.readable]
    blank = WorkingImage(np.zeros((8, 8), np.uint8), np.eye(3), np.array([0.0, 0, 8, 8]), (8, 8))
    fitted = fit(model, images) if images else fit(model, [blank])[:0]  # the blank gives the columns their shapes
    states, doubts = fitted.states, np.full(len(images), "", object)
    for row in np.flatnonzero((fitted.quality < MIN_QUALITY) & np.isnan(known).any(axis=1)):
        doubts[row] = BLANK if images[row].is_blank else WEAK
    dffs = states.text * model.typical_text * np.sqrt(len(model.texture.mean))
    columns = (
        as_pairs(np.where(np.isnan(known), states.shapes, known)),
        states.alpha,
        states.gamma,
        states.s,
        states.feat,
        states.text,
        dffs,
        states.steps,
    )
    fits = Fits(*info.result_columns(fitted.quality, doubts), *(spread(column, info.readable) for column in columns))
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
