"""Aligned images and transforms.csv, which `congeal`, `funnel` and `apply` all check for, write and publish alike."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dfunnel.annotations.transforms import DUPLICATE, TRANSFORMS, read_transforms, write_transforms
from dfunnel.errors import Failure, Refusal, require
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import Size
from dfunnel.images.collection import Collection
from dfunnel.images.decode import TIFF_SUFFIXES
from dfunnel.images.encode import fits_png
from dfunnel.images.naming import ALIGNED, aligned_names
from dfunnel.images.reading import Headers, read_headers
from dfunnel.pipeline.array_writer import ARRAY, ArrayWriter, group_metadata
from dfunnel.pipeline.delivery import Writer, deliver
from dfunnel.pipeline.plan import Bands, Plan, plan_rows, with_files
from dfunnel.pipeline.resampler import Resampler
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.stack import STACK, write_stack
from dfunnel.pipeline.statistics import measuring, publish_statistics
from dfunnel.pipeline.warp_writer import WarpWriter
from dfunnel.pipeline.writers import AlignedFileWriter
from dfunnel.results import Alignments
from dfunnel.rows import Array
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Checkpoint
from dfunnel.settings import ARRAY_FORMATS, ImageOptions
from dfunnel.store.manifest import METADATA
from dfunnel.store.runs import WARPS, read_run
from dfunnel.store.space import DiskBudget
from dfunnel.text import count

WARP_BYTES = 16_000  # about, for an image


def plan_aligned(
    session: Session,
    images: Collection,
    options: ImageOptions,
    size: Size | None,
    floats: bool,
    *,
    labels: bool = False,
    crop: bool = False,
    dense: bool = False,
    namesakes: Collection | None = None,
) -> Plan:
    """`size` is None where it will be the images' median or, with `crop`, less. `floats` is for a fill of NaN,
    and `labels` for images that all hold those."""
    plan = plan_rows(session, images, TRANSFORMS, read_run if session.keeps(WARPS) else read_transforms)
    if not session.has_output:
        return plan
    output, saved = session.output, plan.saved
    output.claim_missing([TRANSFORMS])
    if dense and not (output.keeps(WARPS) and saved is not None):
        plan = plan_warps(session, plan)
    if not options.write:
        return plan
    if options.format == "stack" and output.keeps(STACK) and saved is not None:
        return plan
    if options.format in ARRAY_FORMATS:
        return _plan_array(session, plan, STACK if options.format == "stack" else ARRAY, size, crop, floats, labels)
    format = "tiff" if floats and not (options.format or images.are_files) else options.format
    names = aligned_names(images, format, output.is_caseless, namesakes)
    for name in names if floats else ():
        remedy = "use --format tiff, zarr or stack, or another --fill"
        require(name.lower().endswith(TIFF_SUFFIXES), f"{name} cannot hold the floats that --fill nan needs; {remedy}")
    plan = with_files(plan, output, [ALIGNED], names)
    if options.format == "png" and saved is None:
        require_png(plan.images, _headers(session, plan), "--format")
    return plan


def plan_warps(session: Session, plan: Plan) -> Plan:
    session.output.claim([WARPS])
    session.disk.reserve(session.output.folder, plan.batch.total * WARP_BYTES, WARPS, "free some")
    return replace(plan, writes_warps=True)


def require_png(images: Collection, headers: Headers, option: str) -> None:
    for row in np.flatnonzero(headers.has_bands & (headers.channels % 2 == 0))[:1] if images.are_files else ():
        raise Refusal(f"PNG would take the last band of {images.keys[row]} for opacity; use {option} tiff")
    for (channels, dtype), row in headers.kinds.items():
        kind = f"{images.keys[row]} has {count(channels, 'channel')} of {dtype}"
        require(fits_png(channels, dtype), f"{kind}, which PNG cannot hold; use {option} tiff")


def _plan_array(
    session: Session, plan: Plan, name: str, size: Size | None, crop: bool, floats: bool, labels: bool
) -> Plan:
    """An array has the rows of its table, so it is written again whenever that is. A stack is copied from one."""
    output = session.output
    if output.keeps(ARRAY) and plan.saved is not None:
        if not output.keeps(METADATA):
            output.claim([METADATA])
            output.write(group_metadata({ARRAY: (output.folder / ARRAY / METADATA).json()}))
        return plan
    output.claim([ARRAY, METADATA] if name == ARRAY else [name])
    headers = headers_of(session, plan.batch, plan.key, labels)
    bands, readable = Bands.common_to(headers).for_fill(floats), headers.channels > 0
    if size is None and not crop and readable.any():
        boxes = np.c_[0 * headers.sizes, headers.sizes] if plan.images.boxes is None else plan.images.boxes
        size = Frame.of(boxes[readable], rescales=True).size
    if size:
        needed = plan.batch.total * bands.nbytes(size) * (1 + (name == STACK))
        session.disk.reserve(output.folder, needed, name, "free some, or choose a smaller --size")
    return replace(plan, bands=bands)


def _headers(session: Session, plan: Plan) -> Headers:
    return headers_of(session, plan.batch, plan.key)


def headers_of(session: Session, batch: Batch[Collection], depends_on: object, labels: bool = False) -> Headers:
    checkpoint = Checkpoint(Headers, depends_on)
    return session.engine.map("read headers", partial(_read_headers, labels), batch, checkpoint=checkpoint)


def _read_headers(labels: bool, batch: Batch[Collection]) -> Headers:
    return read_headers(batch.items, labels)


def deliver_aligned(
    session: Session,
    name: str,
    plan: Plan,
    resampler: Resampler,
    grid: tuple[float, Size] | None,
    depends_on: object,
    *task: Any,
) -> Alignments:
    """`grid` is that of any dense warps. `task` is as for `deliver`: a function, and its columns."""
    writer = _image_writer(session, plan, measuring(plan, resampler))
    checkpoint = Checkpoint(Alignments, depends_on)
    if not (grid and session.has_output):
        return deliver(session, name, plan, checkpoint, writer, *task)
    both = WarpWriter.open(session.output, plan, grid, writer)
    return both.with_warps(deliver(session, name, plan, checkpoint, both, *task), plan)


def _image_writer(session: Session, plan: Plan, resampler: Resampler) -> Writer[Alignments] | None:
    if plan.names is not None:
        return AlignedFileWriter(session.output.staging / ALIGNED, resampler)
    if plan.bands is None:
        return None
    writer = _array_writer(session, plan, resampler)
    try:  # the size of cropped images is known only now, and what was learned is worth keeping
        DiskBudget([writer.stored.location]).reserve(
            session.output.folder, writer.stored.array.nbytes, ARRAY, "free some"
        )
    except Refusal as error:
        raise Failure(str(error)) from None
    return writer


def _array_writer(session: Session, plan: Plan, resampler: Resampler) -> ArrayWriter:
    assert plan.bands is not None
    folder = (session.output.work.location if resampler.format == "stack" else session.output.staging) / ARRAY
    return ArrayWriter.open(folder, plan.batch, plan.bands, resampler)


def publish_aligned(
    session: Session, plan: Plan, alignments: Alignments, resampler: Resampler, mirror: bool
) -> list[str]:
    """Returns notes for the summary."""
    output, notes = session.output, []
    if plan.bands is not None and resampler.format == "stack":
        array = _array_writer(session, plan, resampler).stored.array
        notes = write_stack(output.staging / STACK, array, plan.images, alignments, _headers(session, plan))
        output.expect([STACK])
    elif plan.bands is not None:
        metadata = _array_writer(session, plan, resampler).stage_metadata(output, ARRAY, plan.batch.rows)
        output.write(group_metadata({ARRAY: metadata}))
    numbered = replace(alignments, rows=None if plan.bands is None else plan.batch.rows)
    return notes + publish_run(session, plan, plan.images, numbered, resampler, mirror)


def publish_run(
    session: Session,
    plan: Plan,
    images: Collection,
    alignments: Alignments,
    resampler: Resampler,
    mirror: bool,
    texts: Mapping[str, Array] | None = None,
) -> list[str]:
    """What makes a folder a run, whatever holds its pixels. `images` and `texts` are for the table. Returns notes."""
    output, record = session.output, session.output.record
    record.canvas, record.fill, record.interpolation = list(resampler.size), resampler.fill, resampler.interpolation
    notes = publish_statistics(session, plan, alignments, resampler)
    if plan.writes_warps:
        WarpWriter.open(output, plan, alignments.warps.displacements.grid, None).publish(output, plan)
    if not output.keeps(TRANSFORMS):
        write_transforms(output.staging / TRANSFORMS, images, alignments, mirror, texts)
    if len(copies := np.flatnonzero(alignments.duplicate_of >= 0)):
        first = f"such as {images.keys[copies[0]]}"
        notes.append(f"{DUPLICATE} in {TRANSFORMS} marks {count(len(copies), 'exact duplicate')}, {first}")
    return notes
