"""`apply`: warp masks and other companions as a run warped their twins, or back from the aligned frame."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.snapshot import digest_of
from dfunnel.geometry.matrices import Size, resizing, square
from dfunnel.geometry.warp import Warp
from dfunnel.images.collection import Collection
from dfunnel.images.listing import Listing
from dfunnel.images.naming import names_as_written
from dfunnel.pipeline.aligned_output import deliver_aligned, plan_aligned, publish_aligned
from dfunnel.pipeline.companions import as_in_array, require_twins, with_aligned, with_originals
from dfunnel.pipeline.delivery import as_given
from dfunnel.pipeline.job import Job
from dfunnel.pipeline.label_vote import how_taken, vote_on_labels
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.resampler import Resampler, from_own_pixels
from dfunnel.pipeline.rooting import named_as_in_run
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.summary import summarise
from dfunnel.results import Alignments, Summary
from dfunnel.settings import ARRAY_FORMATS, ImageOptions
from dfunnel.store.manifest import Manifest
from dfunnel.store.record import aligned_frame, finished_record
from dfunnel.store.runs import read_run
from dfunnel.text import count


@dataclass(frozen=True)
class ApplyJob(Job[Resampler, Alignments]):
    """Its listing has a row for each companion and each box or page of its twin; or, for an array, the run's rows."""

    run: Location
    twins: Alignments  # the run's row for each of those
    mirror: bool
    resampler: Resampler
    options: ImageOptions
    namesakes: Collection | None  # as in `Pairs`

    @classmethod
    def of(cls, listing: Listing, run: Location, options: ImageOptions, inverse: bool = False) -> Self:
        frame, (twins, alignments, mirror), given = aligned_frame(run), read_run(run), listing.images
        record = finished_record(run)
        names = names_as_written(twins, Manifest(run).entries) if inverse else twins.names
        if inverse:
            pairs = with_aligned(given, twins, alignments, names, frame.size)
        else:
            listing = named_as_in_run(listing, twins, record.folders)
            pairs = with_originals(listing.images, twins, alignments)
        require_twins(pairs, names, run)
        unpaired = np.setdiff1d(np.flatnonzero(alignments.readable), pairs.rows)
        remedy = "save the companions as files with their twins' names"
        require(given.are_files or not len(unpaired), f"an array's numbers are not the run's names; {remedy}")
        notes = [
            f"{count(len(unpaired), 'image')} of the run had no companion, such as {names[row]}" for row in unpaired[:1]
        ]
        notes = [pairs.note] if pairs.note else notes
        if options.format in ARRAY_FORMATS and not pairs.is_in_order:
            job, strays = record.job, pairs.companions[pairs.rows < 0].names
            pairs = as_in_array(pairs, twins, alignments, job["images"] if job["format"] in ARRAY_FORMATS else None)
            notes += [f"left out {count(len(strays), 'companion')} with no twin, such as {name}" for name in strays[:1]]
        listing = replace(listing, images=pairs.companions, notes=(*notes, *listing.notes))
        paired = alignments[pairs.rows].with_faults(pairs.faults)
        interpolation = frame.interpolation if options.interpolation == "auto" else options.interpolation
        resampler = Resampler(frame.size, frame.fill, interpolation, options.format, options.interpolation == "nearest")
        if inverse:
            require(
                paired.readable.any(), f"the run has no aligned image for {given.keys[0]}, whose original is unreadable"
            )
            sizes = np.unique(paired.sizes[paired.readable], axis=0)
            remedy = "the originals differ in size, so they cannot be one array; choose --format png or tiff"
            require(len(sizes) == 1 or options.format not in ARRAY_FORMATS, remedy)
            resampler = replace(resampler, size=tuple(sizes[0].tolist()), fill="black", aligned_size=frame.size)
        return cls(listing, run, paired, mirror, resampler, options, pairs.namesakes)

    @property
    def identity(self) -> dict[str, Any]:
        resampler, options = self.resampler, self.options
        return {
            "command": "apply",
            "run_digest": digest_of(self.twins.matrices) + digest_of(self.twins.gamma),
            "size": resampler.size,
            "fill": resampler.fill,
            "interpolation": options.interpolation,
            "format": options.format,
            **({"inverse": True} if resampler.aligned_size else {}),
        }

    @property
    def inputs(self) -> list[Location]:
        return [self.run]

    def check(self, session: Session) -> Plan:
        depends_on_labels = self.resampler.fill == "nan" or self.options.format in ARRAY_FORMATS
        resampler = self.learn(session) if depends_on_labels else self.resampler
        return plan_aligned(
            session,
            self.listing.images,
            self.options,
            resampler.size,
            resampler.makes_floats,
            labels=resampler.has_only_labels,
            dense=bool(self._grid),
            namesakes=self.namesakes,
        )

    def learn(self, session: Session) -> Resampler:
        if self.options.interpolation != "auto":
            return self.resampler
        return replace(self.resampler, labels=vote_on_labels(session.engine, self.listing.images[self.twins.readable]))

    def apply(self, session: Session, model: Resampler, plan: Plan) -> Alignments:
        given = self.twins[plan.batch.rows]
        if isinstance(plan.saved, Alignments) and not (model.aligned_size or plan.writes_warps):
            given = plan.saved
        results = deliver_aligned(session, "apply", plan, model, self._grid, (), as_given, given)
        if not model.aligned_size:
            return from_own_pixels(replace(results, sizes=given.sizes), results.sizes)
        # The table leads from the pictures to the originals.
        back = np.linalg.inv(square(np.nan_to_num(results.matrices) + ~results.readable[:, None, None] * np.eye(2, 3)))
        scales = np.where(results.readable[:, None], model.aligned_size / results.sizes.clip(1), 1)
        return replace(results, warps=Warp(back[:, :2]).of_copy(resizing(*scales.T)), gamma=None)

    def publish(self, session: Session, model: Resampler, plan: Plan, results: Alignments) -> Summary:
        notes = publish_aligned(session, plan, results, model, self.mirror)
        if model.aligned_size:
            session.output.record.canvas = None
        if taken := how_taken(model):
            notes.append(f"the companions were taken for {taken}; --interpolation decides otherwise")
        return summarise(plan.images, results, [*self.listing.notes, *notes])

    @property
    def _grid(self) -> tuple[float, Size] | None:
        """If its output is a dense run, like the one that it follows."""
        grids = self.twins.warps.displacements
        return None if grids is None or self.resampler.aligned_size else grids.grid
