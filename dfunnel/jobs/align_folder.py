"""The `congeal` and `funnel` commands: the jobs of those names, and what they leave in an output folder."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from dfunnel.annotations import transforms
from dfunnel.congeal.advice import missing_options
from dfunnel.congeal.canvas import Framing
from dfunnel.congeal.model import Model
from dfunnel.congeal.settings import Settings
from dfunnel.congeal.trace import Trace
from dfunnel.errors import require, require_choice
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Array, scale_of
from dfunnel.jobs.congeal import Congealed, congeal, learning_set, scratch_needed
from dfunnel.jobs.funnel import finish, funnel
from dfunnel.pipeline.folder import Job, Request, run_job
from dfunnel.pipeline.previews import MEAN, REPORT, write_alignment_report
from dfunnel.pipeline.resample import Resampler
from dfunnel.pipeline.summary import require_readable, verdict_lines
from dfunnel.pipeline.writers import FORMATS, Writer, prepare_writer
from dfunnel.results import OK, Alignment
from dfunnel.runtime.chunks import Work
from dfunnel.store.models import FUNNEL, FUNNEL_FILE, load_model, save_model


@dataclass(frozen=True)
class Writing:
    """Whether and how aligned images are written."""

    images: bool = True
    format: str | None = None

    def __post_init__(self) -> None:
        require(self.images or not self.format, "--no-images writes no images, so it cannot go with --format")
        require_choice("format", self.format or FORMATS[0], FORMATS)


def congeal_folder(
    request: Request, settings: Settings, framing: Framing, writing: Writing, sample: int | None
) -> list[str]:
    listing = request.listing()
    learners = learning_set(listing.collection, settings, sample)

    def steps(job: Job) -> list[str]:
        congealed = congeal(job.engine, learners, settings)
        model = Model(settings, framing, int(congealed.reading.readable.sum()), congealed.funnel)
        job.run.claim([FUNNEL_FILE])
        save_model(job.run.folder / FUNNEL_FILE, FUNNEL, model)
        return _deliver(job, model, writing, congealed)

    identity = {"command": "congeal", "sample": sample, **asdict(settings), **asdict(framing), **_identity(writing)}
    return run_job(request, listing, identity, steps, scratch_needed(len(learners), settings))


def funnel_folder(request: Request, saved: Location, framing: dict[str, Any], writing: Writing) -> list[str]:
    """`framing` holds what the user chose to change of the funnel's own."""
    model, digest = load_model(saved, FUNNEL, Model)
    model = replace(model, framing=replace(model.framing, **framing))
    identity = {"command": "funnel", "funnel_digest": digest, **asdict(model.framing), **_identity(writing)}
    return run_job(
        request, request.listing(), identity, lambda job: _deliver(job, model, writing, None), inputs=[saved]
    )


def _identity(writing: Writing) -> dict[str, Any]:
    return {"format": (writing.format or "each input's own") if writing.images else "no images"}


def _deliver(job: Job, model: Model, writing: Writing, congealed: Congealed | None) -> list[str]:
    engine, run = job.engine, job.run
    whole = congealed is not None and len(congealed.work.images) == len(job.images)
    work = Work(job.images, congealed.work.size) if congealed and whole else engine.cut(job.images)
    writer: Writer | None = None
    names: Array | None = None
    if writing.images:
        writer, names = prepare_writer(job, work, Resampler(model.canvas.size, model.framing.fill), writing.format)
    if congealed and whole:
        alignment = finish(engine, model, congealed, work, writer, names)
    else:
        alignment = funnel(engine, model, work, writer, names)
    require_readable(job.images, alignment)

    traces = congealed.traces if congealed else []
    summary = verdict_lines(job.images, alignment) + _remarks(model, alignment, traces)
    run.claim([REPORT, MEAN, transforms.NAME])
    write_alignment_report(job, model, alignment, traces, summary)
    if writer:
        writer.publish(run)
    transforms.write_transforms(run.folder, job.images, alignment, model.settings.mirror)
    run.record.canvas, run.record.fill = list(model.canvas.size), model.framing.fill
    return summary


def _remarks(model: Model, alignment: Alignment, traces: list[Trace]) -> list[str]:
    views, remarks = model.funnel.views, []
    ok = alignment.status == OK
    if not any(view.norms.has_structure for view in views):
        remarks.append(
            "Not aligned: no common structure was found. Images must show one kind of object, roughly framed; "
            "if they do, try --rotation 180, --views or --boxes."
        )
    elif ok.sum() < alignment.readable.sum() / 2:
        remarks.append("Most images are poor. They may show another object than the funnel's, or be framed otherwise.")
    if traces:
        for option in missing_options(views[0].gate.level, traces[0].pictures, traces[0].poses):
            cause = "be mirror images of the others" if option == "--mirror" else "lie at other angles than the rest"
            remarks.append(f"Many images seem to {cause}, and are not aligned with them: run again with {option}.")
    if model.settings.views > 1:
        sizes = ", ".join(f"{size:,}" for size in np.bincount(alignment.view[alignment.readable], minlength=len(views)))
        remarks.append(f"Found {len(views)} of the {model.settings.views} views asked for, with {sizes} images.")
    if model.funnel.frame.rescales and ok.any():
        low, high = np.percentile(scale_of(alignment.matrices[ok]), [5, 95])
        remarks.append(
            f"Images were rescaled, nine in ten by {low:.2f} to {high:.2f} times; --transform rigid keeps their sizes."
        )
    return remarks
