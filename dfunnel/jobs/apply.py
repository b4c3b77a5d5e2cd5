"""The `apply` command: warp masks and other companions as a run warped their twins."""

import copy
from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np

from dfunnel.annotations import transforms
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import folded, stem
from dfunnel.geometry.matrices import Array
from dfunnel.images.collection import WHOLE, Collection
from dfunnel.images.listing import digest_of
from dfunnel.pipeline.folder import Job, Request, run_job
from dfunnel.pipeline.resample import Resampler
from dfunnel.pipeline.summary import verdict_lines
from dfunnel.pipeline.writers import Writer, prepare_writer
from dfunnel.results import Alignment
from dfunnel.rows import take
from dfunnel.runtime.chunks import Chunk
from dfunnel.store.run import finished_run
from dfunnel.text import count, unicode_name


def apply_folder(request: Request, source: Location, format: str | None, interpolation: str) -> list[str]:
    record, size = finished_run(source)
    twins, alignment = transforms.read_transforms(source)
    listing = request.listing()
    companions, rows, doubts = _pair(listing.collection, twins, alignment)
    require(
        (rows >= 0).any(),
        f"no file has the path of an image in {source}, extension aside: "
        f"compare {companions.keys[0]} with {twins.keys[0]}",
    )
    lonely = np.setdiff1d(np.flatnonzero(alignment.readable), rows)
    resample, wanted = Resampler(size, record.fill, interpolation), take(alignment, rows)

    for row in np.flatnonzero((rows < 0) | ~wanted.readable).tolist():
        wanted.mark_unreadable(row, doubts.get(companions.keys[row], "the run has no aligned image with this path"))

    def steps(job: Job) -> list[str]:
        work = job.engine.cut(companions)
        writer, names = prepare_writer(job, work, resample, format)
        result = job.engine.map(
            "apply", partial(_apply, writer), replace(work, rows=(names, wanted)), Alignment, writer.holds
        )
        job.run.claim([transforms.NAME])
        writer.publish(job.run)
        transforms.write_transforms(job.run.folder, companions, result, bool(record.job.get("mirror")))
        job.run.record.canvas, job.run.record.fill = list(size), record.fill
        unpaired = [
            f"{count(len(lonely), 'image')} of the run had no companion, such as {twins.keys[row]}."
            for row in lonely[:1]
        ]
        return verdict_lines(companions, result) + unpaired

    identity: dict[str, object] = {
        "command": "apply",
        "run_digest": digest_of(wanted.matrices),
        "size": size,
        "fill": record.fill,
    }
    identity |= {"format": format, "interpolation": interpolation}
    return run_job(request, replace(listing, collection=companions), identity, steps, inputs=[source])


def _pair(
    companions: Collection, twins: Collection, alignment: Alignment
) -> tuple[Collection, Array, dict[object, str]]:
    """A row for each companion and each box or page of its twin, and the twin's row, or -1; and any ambiguities."""
    by_stem = defaultdict(list)
    for row, name in enumerate(twins.names):
        by_stem[folded(stem(name))].append(row)
    pairs, faults = list[tuple[int, int, int]](), dict[object, str]()
    for own, (key, page) in enumerate(zip(companions.keys.tolist(), companions.parts.tolist(), strict=True)):
        name = unicode_name(str(key))
        rows = by_stem.get(folded(stem(name)), [])
        rows = (
            [r for r in rows if twins.keys[r] == name] or [r for r in rows if stem(twins.keys[r]) == stem(name)] or rows
        )
        if len(files := sorted({twins.keys[row] for row in rows})) > 1:
            rows, faults[key] = [], f"it could belong to {files[0]} or to {files[1]}"
        elif page != WHOLE and len(rows) > 1:
            rows = [row for row in rows if twins.parts[row] == page and twins.boxes is None]
        pairs += [(own, row, twins.parts[row] if page == WHOLE else page) for row in rows] or [(own, -1, page)]
    owners, rows_of_twins, parts = np.array(pairs).T
    # One image that serves several parts is marked as boxes are, so that its part numbers are not taken for pages.
    shared = (companions.parts[owners] == WHOLE) & (parts != WHOLE)
    boxes = np.where(shared[:, None], alignment.boxes[rows_of_twins], np.nan) if shared.any() else None
    return Collection(companions.origin, companions.keys[owners], parts, boxes), rows_of_twins, faults


def _apply(writer: Writer, chunk: Chunk) -> Alignment:
    return writer.write(chunk, *copy.deepcopy(chunk.rows))
