"""`ftsm train`: learn a landmark model from examples, and measure it."""

import json
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from dfunnel.annotations.examples import Examples
from dfunnel.annotations.model_tables import EXAMPLES, VALIDATION, Validation
from dfunnel.errors import Failure
from dfunnel.files.location import Location
from dfunnel.files.snapshot import digest_of
from dfunnel.ftsm.initialiser import training_boxes
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.ftsm.shapes import with_gaps_filled
from dfunnel.ftsm.validation import FOLDS, folds_of
from dfunnel.geometry.matrices import as_complex
from dfunnel.images.listing import Listing
from dfunnel.pages.run import Run
from dfunnel.pipeline import training_costs
from dfunnel.pipeline.examples import Survey, outside, put_right
from dfunnel.pipeline.job import Job, with_contents
from dfunnel.pipeline.learning import scratch_bytes
from dfunnel.pipeline.lessons import Lessons, close_format, unmarked_for
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.reports import REPORT, model_report
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.summary import NAMED_FAULTS, SUMMARY, summarise
from dfunnel.pipeline.training import teach
from dfunnel.pipeline.unmarked import FEW
from dfunnel.pipeline.weights import find_weights, is_on_hub
from dfunnel.results import Results, Summary
from dfunnel.runtime.progress import Forecast
from dfunnel.settings import CongealSettings, FtsmSettings, TrainOptions
from dfunnel.store.manifest import top_of
from dfunnel.store.models import model_files
from dfunnel.store.schema import LANDMARK_MODEL
from dfunnel.text import count, redact

CHECKPOINT_BYTES = 10_000_000  # of scratch space, for the experts of a large model


@dataclass(frozen=True)
class Trained:
    model: LandmarkModel
    survey: Survey  # of each example
    validation: Validation  # of the readable ones
    unmarked: int  # images that it learned from too
    choice: str
    notes: tuple[str, ...]

    @property
    def figures(self) -> dict[str, Any]:
        """For scripts."""
        used = {"examples": self.model.examples, "unmarked": self.unmarked, "features": self.model.features}
        return used | self.validation.figures


@dataclass(frozen=True)
class TrainJob(Job[Trained, Results]):
    """Its listing has a row for each example."""

    examples: Examples
    settings: FtsmSettings
    options: TrainOptions = field(default_factory=TrainOptions)
    files: tuple[Location, ...] = ()  # of landmarks and segments

    @classmethod
    def of(
        cls, listing: Listing, examples: Examples, settings: FtsmSettings, options: TrainOptions, *files: Location
    ) -> Self:
        return cls(replace(listing, images=examples.images), examples, settings, options, files)

    @property
    def identity(self) -> dict[str, Any]:
        examples, options = self.examples, self.options
        chosen = {
            "scales_digest": digest_of(examples.scales) if np.isfinite(examples.scales).any() else None,
            "features": None if options.features == "auto" else options.features,
            "weights": options.weights and redact(options.weights),
        }
        return {
            "command": "ftsm train",
            "landmarks_digest": digest_of(examples.points),
            "names_digest": digest_of(np.array([*examples.names, *examples.images.names])),
            "segments_digest": digest_of(examples.segments),
            **vars(self.settings),
            **{name: value for name, value in chosen.items() if value},
        }

    @property
    def inputs(self) -> list[Location]:
        return with_contents(self.files)

    @property
    def forecast(self) -> Forecast:
        examples, unmarked = self.examples, unmarked_for(self.examples, self.settings.seed)
        return training_costs.training(len(examples.images), len(unmarked), len(examples.names), self.options.features)

    def check(self, session: Session) -> Plan:
        examples = self.examples
        if session.is_restoring:
            session.output.require_same_version("part of its model")
        if session.has_output:
            session.output.claim_missing([EXAMPLES, VALIDATION, SUMMARY, REPORT])
        if not is_on_hub(self.options.weights):
            find_weights(self.options.weights)
        images = len(examples.images) + (unmarked := len(unmarked_for(examples, self.settings.seed)))
        each = close_format(training_boxes(with_gaps_filled(as_complex(examples.points)))).nbytes
        congealing = scratch_bytes(CongealSettings(dense=True), images) if unmarked else 0
        session.reserve_scratch(max(images * each, congealing) + (1 + FOLDS) * CHECKPOINT_BYTES)
        return Plan(session.engine.batch(examples.images))

    def learn(self, session: Session) -> Trained:
        seed, features, weights = self.settings.seed, self.options.features, self.options.weights
        survey = Survey.of(session, self.examples.images)
        survey.require(1, self.examples.images, "training")
        rows = np.flatnonzero(survey.readable)
        examples, sample = put_right(session.engine, self.examples.only(rows), survey[rows], seed)
        is_outside = outside(examples, survey[rows])
        survey.faults[rows[is_outside]] = "its landmarks lie outside it"
        examples, found = examples.only(~is_outside), survey[survey.readable]
        lessons = Lessons.prepare(session, examples, found.boxes, sample, self.settings, features, weights)
        taught = teach(session, lessons, folds_of(found.groups(lessons.filled), seed), features, weights)
        model = replace(
            taught.model,
            examples=len(found),
            errors=taught.held_out.error_model if taught.held_out else None,
            checksums=np.unique(found.checksums),
        )
        unmarked = len(lessons.images) - len(found)
        notes = (*examples.notes, *taught.notes)
        return Trained(model, survey, Validation(examples, taught.held_out), unmarked, taught.choice, notes)

    def apply(self, session: Session, model: Trained, plan: Plan) -> Results:
        if plan.afresh:  # the whole model depends on every example
            raise Failure(f"{plan.images.keys[0]} was changed during training")
        examples = model.model.examples
        return Results(*model.survey.result_columns(np.full(examples, np.nan), np.full(examples, "", object)))

    def publish(self, session: Session, model: Trained, plan: Plan, results: Results) -> Summary:
        output, files, validation = session.output, model_files(LANDMARK_MODEL, model.model), model.validation
        output.claim_missing(map(top_of, files))
        output.write(files)
        unused = [] if model.unmarked else _of_unused(validation.examples, self.settings.seed)
        suspects = validation.suspects
        summary = replace(
            summarise(plan.images, results, [*self.listing.notes, *model.notes, *unused]),
            landmarks=len(self.examples.names),
            features=model.model.features,
            choice=model.choice,
            measures=["scene"] * bool(model.model.scene),
            unmarked=model.unmarked,
            error=validation.error,
            shape_slope=validation.figures["shape_slope"],
            suspects=len(suspects),
            suspicions=[
                [str(validation.examples.images.keys[row]), validation.reasons[row]] for row in suspects[:NAMED_FAULTS]
            ],
        )
        run = Run.of(output, self.listing.source, [EXAMPLES, VALIDATION, SUMMARY])
        tables = validation.tables() | {
            SUMMARY: json.dumps(model.figures, indent=1).encode(),
            REPORT: model_report(session.engine, model.model, validation, summary, run),
        }
        output.write({name: data for name, data in tables.items() if not output.keeps(name)})
        return summary


def _of_unused(examples: Examples, seed: int) -> list[str]:
    why = ", since they could not be aligned with the examples" * bool(len(unmarked_for(examples, seed)))
    what = f"left out {count(len(examples.unmarked), 'image')} with no landmarks"
    if not len(examples.unmarked) and len(examples.images) < FEW:
        return ["so few examples would do better with unmarked images beside them"]
    return [f"{what}, such as {key}{why}" for key in examples.unmarked.keys[:1]]
