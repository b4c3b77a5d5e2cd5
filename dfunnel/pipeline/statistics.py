"""mean.tiff, std.tiff and count.tiff. The pass that writes the aligned images adds them up as it goes."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from dfunnel.errors import Failure, Unreadable
from dfunnel.images.collection import Collection
from dfunnel.images.encode import encode
from dfunnel.images.metadata import Metadata
from dfunnel.images.moments import Moments, Statistics
from dfunnel.images.raster import Raster
from dfunnel.pipeline.plan import Measured, Plan
from dfunnel.pipeline.resampler import Resampler
from dfunnel.pipeline.session import Session
from dfunnel.results import OK, Alignments
from dfunnel.rows import Array
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Engine
from dfunnel.text import count

STATISTICS = "mean.tiff", "std.tiff", "count.tiff"
MAX_PASSES = 4  # over the chunks whose sums are missing, since those may be lost too


def plan_statistics(session: Session, plan: Plan) -> Plan:
    session.output.claim_missing(STATISTICS)
    return plan if all(map(session.keeps, STATISTICS)) else replace(plan, moments=Measured())


def measuring(plan: Plan, resampler: Resampler) -> Resampler:
    """It adds images up only if it will see all of each chunk's."""
    if plan.moments is None:
        return resampler
    plan.moments.nbytes = Moments(resampler.size).nbytes
    if plan.afresh:  # what a changed image once added cannot be taken away
        plan.moments.value, plan.moments.counted = 0, None
    sees_all = plan.saved is None and not plan.afresh and (plan.known is None or plan.bands is not None)
    return replace(resampler, measures=sees_all)


def statistics_of(
    engine: Engine, batch: Batch[Collection], alignments: Alignments, resampler: Resampler, total: Measured
) -> Statistics:
    """Rows that are not yet in the total are added to it now."""
    total.value = Moments(resampler.size) + total.value
    total.nbytes = total.value.nbytes
    wanted = (alignments.status == OK) & (True if total.counted is None else ~total.counted)
    chunks, passes = batch.rows // batch.chunk_size, 0
    while len(rows := np.flatnonzero(wanted & ~np.isin(chunks, [*total.value.chunks]))):
        if passes == MAX_PASSES:
            raise Failure("workers keep dying with the statistics' sums; give them more memory")
        engine.map_adding("statistics", partial(_moments, resampler), batch[rows], alignments[rows], total=total)
        passes += 1
    return Moments.statistics(total.value)


def _moments(resampler: Resampler, batch: Batch[Collection], alignments: Alignments) -> tuple[Array, Moments]:
    moments = Moments(resampler.size, frozenset([batch.index]))
    for row, original in enumerate(batch.items.originals()):
        with suppress(Unreadable):
            resampler.aligned(moments, original, alignments, row)
    return np.empty(0), moments


def publish_statistics(session: Session, plan: Plan, alignments: Alignments, resampler: Resampler) -> list[str]:
    """Returns notes."""
    if plan.moments is None:
        return []
    found = statistics_of(session.engine, plan.batch, alignments, resampler, plan.moments)
    metadata = found.metadata
    scale = Metadata(metadata.resolution, metadata.unit) if not metadata.dialect else metadata
    metadata = replace(metadata, lookup_table=None).without("min", "max", "Ranges", "SignificantBits")
    rasters = (
        Raster(found.mean, metadata=metadata),
        Raster(found.std, metadata=metadata),
        Raster(found.count.astype(np.float32), metadata=scale.without("Channel", "LUTs", "Labels", "mode")),
    )
    pairs = zip(STATISTICS, rasters, strict=True)
    session.output.write({name: encode(raster, "tiff") for name, raster in pairs if not session.keeps(name)})
    notes = {
        f"have one in {found.step} of the pixels across and down, since the aligned images are large": found.step > 1,
        f"leave out {count(found.left_out, 'image')} with another number of channels than most": found.left_out,
        "blend all the views": alignments.view.max() > 0,
    }
    return [f"{STATISTICS[0]} and {STATISTICS[1]} {note}" for note, holds in notes.items() if holds]
