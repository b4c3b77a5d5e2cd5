"""`apply`: warp masks and other companions as a run warped their twins."""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from dfunnel.annotations.transforms import read_transforms
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE, Catalogue
from dfunnel.files.snapshot import digest_of
from dfunnel.geometry.matrices import resizing
from dfunnel.images.collection import Collection
from dfunnel.images.listing import Listing
from dfunnel.pipeline.aligned_output import aligned_writer, plan_aligned, publish_aligned
from dfunnel.pipeline.delivery import as_given, deliver
from dfunnel.pipeline.job import Job
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.resampler import Resampler
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.summary import summarise
from dfunnel.results import UNREADABLE, Alignments, Summary
from dfunnel.rows import Array
from dfunnel.runtime.engine import Checkpoint
from dfunnel.settings import ImageOptions
from dfunnel.store.record import aligned_frame
from dfunnel.text import count


@dataclass(frozen=True)
class ApplyJob(Job[Resampler, Alignments]):
    """Its listing has a row for each companion and each box or page of its twin."""

    run: Location
    twins: Alignments  # the run's row for each of those
    mirror: bool
    resampler: Resampler
    options: ImageOptions

    @classmethod
    def of(cls, listing: Listing, run: Location, options: ImageOptions) -> Self:
        (size, fill), (aligned, alignments, mirror) = aligned_frame(run), read_transforms(run)
        companions, rows, faults = _pair(listing.images, aligned, alignments)
        compare = f"compare {companions.keys[0]} with {aligned.keys[0]}"
        require((rows >= 0).any(), f"no file has the path of an image in {run}, extension aside: {compare}")
        unpaired = np.setdiff1d(np.flatnonzero(alignments.readable), rows)
        notes = [
            f"{count(len(unpaired), 'image')} of the run had no companion, such as {aligned.keys[row]}"
            for row in unpaired[:1]
        ]
        listing = replace(listing, images=companions, notes=(*notes, *listing.notes))
        resampler = Resampler(size, fill, options.interpolation, options.format)
        return cls(listing, run, alignments[rows].with_faults(faults), mirror, resampler, options)

    @property
    def identity(self) -> dict[str, Any]:
        return {"command": "apply", "run_digest": digest_of(self.twins.matrices), **vars(self.resampler)}

    @property
    def inputs(self) -> list[Location]:
        return [self.run]

    def check(self, session: Session) -> Plan:
        return plan_aligned(session, self.listing.images, self.options, self.resampler.size)

    def learn(self, session: Session) -> Resampler:
        return self.resampler

    def apply(self, session: Session, model: Resampler, plan: Plan) -> Alignments:
        given = cast(Alignments, self.twins[plan.batch.rows] if plan.saved is None else plan.saved)
        writer = aligned_writer(session, plan, model)
        results = deliver(session, "apply", plan, Checkpoint(Alignments), writer, as_given, given)
        # The table's matrices start from each companion's own pixels, which may be coarser or finer than its twin's.
        scales = np.where(results.readable[:, None], given.sizes / results.sizes.clip(1), 1)
        return replace(results, warps=results.warps.of_copy(resizing(*scales.T)))

    def publish(self, session: Session, model: Resampler, plan: Plan, results: Alignments) -> Summary:
        publish_aligned(session, plan, results, model, self.mirror)
        return summarise(plan.images, results, self.listing.notes)


def _pair(companions: Collection, twins: Collection, alignments: Alignments) -> tuple[Collection, Array, Array]:
    """A row for each companion and each box or page of its twin; the twin's row, or -1; and why it has no alignment."""
    catalogue, pairs, faults = Catalogue(twins.names), list[tuple[int, int, int]](), list[str]()
    for own, (name, page) in enumerate(zip(companions.names, companions.parts.tolist(), strict=True)):
        files = sorted(catalogue.twins(name))
        rows = catalogue.rows[files[0]] if len(files) == 1 else []
        if page != WHOLE and len(rows) > 1:
            rows = [row for row in rows if twins.parts[row] == page and twins.boxes is None]
        fault = "the run has no aligned image with this path"
        fault = f"it could belong to {files[0]} or to {files[1]}" if len(files) > 1 else fault
        pairs += [(own, row, twins.parts[row] if page == WHOLE else page) for row in rows] or [(own, -1, page)]
        faults += [fault * (alignments.status[row] == UNREADABLE) for row in rows] or [fault]
    owners, rows_of_twins, parts = np.array(pairs).T
    # One image that serves several parts is marked as boxes are, so that its part numbers are not taken for pages.
    shared = (companions.parts[owners] == WHOLE) & (parts != WHOLE)
    boxes = np.where(shared[:, None], alignments.boxes[rows_of_twins], np.nan) if shared.any() else None
    return Collection(companions.origin, companions.keys[owners], parts, boxes), rows_of_twins, np.array(faults, object)
