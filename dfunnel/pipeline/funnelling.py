"""The last two steps of `congeal` and `funnel`: align the images with a funnel, and tell of the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dfunnel.annotations.transforms import TRANSFORMS
from dfunnel.congeal.background import Overlay, Scene
from dfunnel.congeal.coarse_search import Placements
from dfunnel.congeal.funnel import Funnel
from dfunnel.dense.funnel import node_grid
from dfunnel.files.location import Location
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.images.collection import Collection
from dfunnel.images.original import Original
from dfunnel.images.reading import ImageInfo, read_each, read_working_images
from dfunnel.pages.run import Run
from dfunnel.pipeline.aligned_output import deliver_aligned, plan_aligned, publish_aligned
from dfunnel.pipeline.delivery import as_given
from dfunnel.pipeline.dense import with_fields
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.reports import MEAN, REPORT, alignment_report
from dfunnel.pipeline.resampler import Resampler
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.statistics import STATISTICS, plan_statistics
from dfunnel.pipeline.stored_images import WorkingImageStore
from dfunnel.pipeline.summary import SUMMARY, require_readable, summarise, summary_json
from dfunnel.results import BLANK, OK, Alignments, Summary
from dfunnel.rows import Array, join, put, spread
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Checkpoint
from dfunnel.semantic.funnel import AnyFunnel, TemplateFunnel
from dfunnel.semantic.loop import Matches
from dfunnel.settings import Framing, ImageOptions
from dfunnel.threads import single_threaded


@dataclass(frozen=True)
class FirstPass:
    """Congealed images have been through the funnel already, and need only the second pass."""

    store: WorkingImageStore
    info: ImageInfo
    placements: Placements  # a row for every image


def plan_funnelling(session: Session, images: Collection, options: ImageOptions, framing: Framing, dense: bool) -> Plan:
    if session.has_output:
        session.output.claim_missing([REPORT, MEAN, SUMMARY])
    plan = plan_aligned(session, images, options, framing.size, framing.fill == "nan", crop=framing.crop, dense=dense)
    return plan_statistics(session, plan) if session.has_output and options.write else plan


def funnelling_identity(framing: Framing, options: ImageOptions) -> dict[str, object]:
    format = (options.format or "each input's own") if options.write else "no images"
    return framing.as_options() | {"format": format}


def funnel_all(
    session: Session,
    funnel: AnyFunnel,
    plan: Plan,
    options: ImageOptions,
    first: FirstPass | Alignments | None,
    weights: str | None,
) -> Alignments:
    """`first` is what congealing found already. If it is a table, rows with no status are still to do."""
    if isinstance(funnel, TemplateFunnel) and (plan.saved is None or plan.writes_warps):
        session.use_weights(weights, funnel.describer.weights)
    task: tuple[Any, ...]
    if plan.saved is not None:
        name, task = "write", (partial(_only_fields, funnel) if plan.writes_warps else as_given, plan.saved)
    else:
        name, task = _placing(funnel, None if plan.afresh else first)
    grid = node_grid(funnel.canvas.size) if funnel.dense else None
    return deliver_aligned(session, name, plan, Resampler.of(funnel, options.format), grid, funnel, *task)


def place_some(
    session: Session, funnel: AnyFunnel, images: Collection, rows: Array, first: FirstPass | Alignments | None
) -> Alignments:
    """What `funnel_all` will find for these rows."""
    name, (function, *columns) = _placing(funnel, first)
    batch, checkpoint = session.engine.batch(images)[rows], Checkpoint(Alignments, (funnel, rows))
    return session.engine.map(name, function, batch, *(column[rows] for column in columns), checkpoint=checkpoint)


def _placing(funnel: AnyFunnel, first: FirstPass | Alignments | None) -> tuple[str, tuple[Any, ...]]:
    """A pass's name; and its function, with its columns."""
    if first is None:
        return "funnel", (partial(_funnel, funnel),)
    if isinstance(first, Alignments):
        assert isinstance(funnel, TemplateFunnel)
        return "funnel", (partial(_funnel_the_rest, funnel), first)
    assert isinstance(funnel, Funnel)
    return "second pass", (partial(_second_pass, funnel, first.store), first.info, first.placements)


def funnel_images(funnel: AnyFunnel, images: Collection) -> Alignments:
    if isinstance(funnel, TemplateFunnel):
        return with_fields(funnel, images, _matched(funnel, images))
    working, info = read_working_images(images, funnel.pixel_format)
    working = funnel.preparation.apply(working)
    return with_fields(funnel, images, _alignments(funnel, working, info, funnel.align(working)), working)


def _funnel(funnel: AnyFunnel, batch: Batch[Collection]) -> Alignments:
    return funnel_images(funnel, batch.items)


def _only_fields(funnel: AnyFunnel, batch: Batch[Collection], saved: Alignments) -> Alignments:
    return with_fields(funnel, batch.items, saved)


def _funnel_the_rest(funnel: TemplateFunnel, batch: Batch[Collection], known: Alignments) -> Alignments:
    if len(rows := np.flatnonzero(known.status == "")):
        known = put(known, rows, _matched(funnel, batch.items[rows]))
    return with_fields(funnel, batch.items, known)


def _matched(funnel: TemplateFunnel, images: Collection) -> Alignments:
    with single_threaded():  # the last digit of a sum changes a closer glimpse, and so the result
        found, info = read_each(images, partial(_match, funnel))
    matches = join([Matches.none(), *(each for each, _ in found)])
    return matched_alignments(funnel, info, matches, np.array([is_blank for _, is_blank in found], bool))


def _match(funnel: TemplateFunnel, original: Original) -> tuple[WorkingImage, tuple[Matches, bool]]:
    photograph = original.photograph()
    return photograph.image, (funnel.align(photograph), photograph.image.is_blank)


def matched_alignments(funnel: TemplateFunnel, info: ImageInfo, matches: Matches, blank: Array) -> Alignments:
    """`matches` and `blank` are of the readable images."""
    columns = info.result_columns(matches.scores, np.where(blank, BLANK, funnel.doubts(matches)))
    warps, views = spread(funnel.warps(matches), info.readable), spread(matches.views, info.readable)
    return Alignments(*columns, warps, views, checksums=info.checksums)


def _second_pass(
    funnel: Funnel, store: WorkingImageStore, batch: Batch[Collection], info: ImageInfo, first: Placements
) -> Alignments:
    working = store.read(batch[info.readable])
    placed = _alignments(funnel, working, info, funnel.second_pass(working, first[info.readable]))
    return with_fields(funnel, batch.items, placed, working)


def _alignments(funnel: Funnel, working: list[WorkingImage], info: ImageInfo, placed: Placements) -> Alignments:
    doubts, readable = funnel.doubts(working, placed), info.readable
    for row in np.flatnonzero(doubts != ""):
        if working[row].is_blank:
            doubts[row], placed.transforms[row] = BLANK, np.eye(3)
    warps, views = spread(funnel.warps(working, placed), readable), spread(placed.views, readable)
    return Alignments(*info.result_columns(placed.scores, doubts), warps, views, checksums=info.checksums)


def publish_funnelled(
    session: Session,
    funnel: AnyFunnel,
    plan: Plan,
    alignments: Alignments,
    options: ImageOptions,
    source: Location | None,
    notes: Sequence[str],
    advice: Sequence[str] = (),
    choice: str = "",
) -> Summary:
    require_readable(plan.images, alignments)
    output, traces = session.output, session.live.traces
    resampler = Resampler.of(funnel, options.format)
    notes = [*notes, *publish_aligned(session, plan, alignments, resampler, funnel.settings.mirror)]
    output.record.extent = funnel.extent.on(funnel.canvas).as_lists()
    summary = _with_findings(summarise(plan.images, alignments, notes), funnel, alignments)
    if output.is_finished and output.previous:
        advice, choice = output.previous.summary.advice, output.previous.summary.choice
    summary = replace(summary, advice=[*advice], choice=choice)
    if not output.keeps(SUMMARY):
        output.write({SUMMARY: summary_json(summary)})
    if not (output.keeps(REPORT) and output.keeps(MEAN)):
        run = Run.of(output, source, [TRANSFORMS, SUMMARY, MEAN, *plan.folders, *STATISTICS * options.write])
        files = alignment_report(session.engine, funnel, plan.images, alignments, traces, summary, run)
        output.write({name: data for name, data in files.items() if not output.keeps(name)})
    return summary


def _with_findings(summary: Summary, funnel: AnyFunnel, alignments: Alignments) -> Summary:
    ok, wanted = alignments.status == OK, funnel.settings.views
    sizes = [int(np.count_nonzero(alignments.view == number)) for number in range(len(funnel.views))]
    rescaled = funnel.frame.rescales and ok.any()
    return replace(
        summary,
        aligned=funnel.is_aligned,
        features=funnel.features,
        measures=_measures(funnel),
        views=sizes if wanted > 1 else [],
        views_wanted=wanted,
        scales=np.percentile(alignments.warps.scale[ok], [5, 95]).tolist() if rescaled else [],
    )


def _measures(funnel: AnyFunnel) -> list[str]:
    preparation = funnel.preparation
    is_wide = (
        funnel.views[0].coarse_search.level.family.wide if isinstance(funnel, Funnel) else funnel.describer.turns > 1
    )
    taken = {
        "noise": preparation.denoise,
        "overlay": isinstance(preparation.background, Overlay),
        "scene": isinstance(preparation.background, Scene),
        "region": preparation.region is not None,
        "rotation": is_wide and funnel.settings.rotation is None,
    }
    return [name for name, is_taken in taken.items() if is_taken]
