"""The last two steps of `congeal` and `funnel`: align the images with a funnel, and tell of the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dfunnel.congeal.background import Overlay, Scene
from dfunnel.congeal.coarse_search import Placements
from dfunnel.congeal.funnel import Funnel
from dfunnel.geometry.matrices import Size
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.images.reading import ImageInfo, read_working_images
from dfunnel.pipeline.aligned_output import aligned_writer, plan_aligned, publish_aligned
from dfunnel.pipeline.delivery import as_given, deliver
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.reports import MEAN, REPORT, alignment_report
from dfunnel.pipeline.resampler import Resampler
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.stored_images import WorkingImageStore
from dfunnel.pipeline.summary import SUMMARY, require_readable, summarise, summary_json
from dfunnel.results import BLANK, OK, Alignments, Summary
from dfunnel.rows import spread
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Checkpoint
from dfunnel.settings import Framing, ImageOptions


@dataclass(frozen=True)
class FirstPass:
    """Congealed images have been through the funnel already, and need only the second pass."""

    store: WorkingImageStore
    info: ImageInfo
    placements: Placements  # a row for every image


def plan_funnelling(session: Session, images: Collection, options: ImageOptions, size: Size | None, crop: bool) -> Plan:
    if session.has_output:
        session.output.claim_missing([REPORT, MEAN, SUMMARY])
    return plan_aligned(session, images, options, size, crop)


def funnelling_identity(framing: Framing, options: ImageOptions) -> dict[str, object]:
    return {**vars(framing), "format": (options.format or "each input's own") if options.write else "no images"}


def funnel_all(
    session: Session, funnel: Funnel, plan: Plan, options: ImageOptions, first: FirstPass | None = None
) -> Alignments:
    writer, checkpoint = aligned_writer(session, plan, _resampler(funnel, options)), Checkpoint(Alignments, funnel)
    if plan.saved is not None:
        return deliver(session, "write", plan, checkpoint, writer, as_given, plan.saved)
    if first is None or plan.afresh:
        return deliver(session, "funnel", plan, checkpoint, writer, partial(_funnel, funnel))
    second_pass = partial(_second_pass, funnel, first.store)
    return deliver(session, "second pass", plan, checkpoint, writer, second_pass, first.info, first.placements)


def funnel_images(funnel: Funnel, images: Collection) -> Alignments:
    working, info = read_working_images(images, funnel.pixel_format)
    working = funnel.preparation.apply(working)
    return _alignments(funnel, working, info, funnel.align(working))


def _funnel(funnel: Funnel, batch: Batch[Collection]) -> Alignments:
    return funnel_images(funnel, batch.items)


def _second_pass(
    funnel: Funnel, store: WorkingImageStore, batch: Batch[Collection], info: ImageInfo, first: Placements
) -> Alignments:
    working = store.read(batch[info.readable])
    return _alignments(funnel, working, info, funnel.second_pass(working, first[info.readable]))


def _alignments(funnel: Funnel, working: list[WorkingImage], info: ImageInfo, placed: Placements) -> Alignments:
    doubts, readable = funnel.doubts(working, placed), info.readable
    for row in np.flatnonzero(doubts != ""):
        if working[row].is_blank:
            doubts[row], placed.transforms[row] = BLANK, np.eye(3)
    warps, views = spread(funnel.warps(working, placed), readable), spread(placed.views, readable)
    return Alignments(*info.result_columns(placed.scores, doubts), warps, views)


def publish_funnelled(
    session: Session,
    funnel: Funnel,
    plan: Plan,
    alignments: Alignments,
    options: ImageOptions,
    notes: Sequence[str],
    advice: Sequence[str] = (),
) -> Summary:
    require_readable(plan.images, alignments)
    output, traces = session.output, session.live.traces
    summary = _with_findings(summarise(plan.images, alignments, notes), funnel, alignments)
    summary = replace(
        summary, advice=output.previous.summary.advice if output.is_finished and output.previous else [*advice]
    )
    if not output.keeps(SUMMARY):
        output.write({SUMMARY: summary_json(summary)})
    if not (output.keeps(REPORT) and output.keeps(MEAN)):
        files = alignment_report(session.engine, funnel, plan.images, alignments, traces, summary)
        output.write({name: data for name, data in files.items() if not output.keeps(name)})
    publish_aligned(session, plan, alignments, _resampler(funnel, options), funnel.settings.mirror)
    return summary


def _with_findings(summary: Summary, funnel: Funnel, alignments: Alignments) -> Summary:
    ok, wanted = alignments.status == OK, funnel.settings.views
    sizes = [int(np.count_nonzero(alignments.view == number)) for number in range(len(funnel.views))]
    rescaled = funnel.frame.rescales and ok.any()
    return replace(
        summary,
        aligned=funnel.is_aligned,
        features=funnel.settings.features,
        measures=_measures(funnel),
        views=sizes if wanted > 1 else [],
        views_wanted=wanted,
        scales=np.percentile(alignments.warps.scale[ok], [5, 95]).tolist() if rescaled else [],
    )


def _measures(funnel: Funnel) -> list[str]:
    preparation, family = funnel.preparation, funnel.views[0].coarse_search.level.family
    taken = {
        "noise": preparation.denoise,
        "overlay": isinstance(preparation.background, Overlay),
        "scene": isinstance(preparation.background, Scene),
        "region": preparation.region is not None,
        "rotation": family.wide and funnel.settings.rotation is None,
    }
    return [name for name, is_taken in taken.items() if is_taken]


def _resampler(funnel: Funnel, options: ImageOptions) -> Resampler:
    return Resampler(funnel.canvas.size, funnel.framing.fill, format=options.format)
