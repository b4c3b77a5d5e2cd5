"""`export`: make a training set from a run's transforms or a fit's landmarks. Nothing is aligned again."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from dfunnel.annotations.transforms import TRANSFORMS
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.snapshot import digest_of, digest_of_names
from dfunnel.images.listing import Listing, find_images
from dfunnel.images.naming import ALIGNED
from dfunnel.pipeline.aligned_output import plan_warps, publish_run
from dfunnel.pipeline.job import Job, with_contents
from dfunnel.pipeline.label_vote import how_taken, vote_on_labels
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.resampler import Resampler, from_own_pixels
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.statistics import measuring, plan_statistics
from dfunnel.pipeline.summary import require_readable, summarise
from dfunnel.pipeline.warp_writer import WarpWriter
from dfunnel.results import Alignments, Summary
from dfunnel.rows import Array, objects
from dfunnel.sets.exporter import Exporter
from dfunnel.sets.folders import Folders
from dfunnel.sets.formats import Format
from dfunnel.sets.group import Group
from dfunnel.sets.layers import Layer, flags_of, require_layer_names
from dfunnel.sets.samples import Samples
from dfunnel.sets.shards import Shards
from dfunnel.sets.sources import Source
from dfunnel.settings import ExportOptions
from dfunnel.text import count, printable

FORMATS: dict[str, type[Format]] = {"files": Folders, "tar": Shards, "zarr": Group}
type Path = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Exported(Alignments):
    absences: Array | None = None  # (N, companions): why a sample lacks each; "" if it has it


@dataclass(frozen=True)
class SetPlan(Plan):
    format: Format | None = None
    resamplers: dict[str, Resampler] = field(default_factory=dict)  # of each layer


@dataclass(frozen=True)
class ExportJob(Job[None, Exported]):
    """Its listing has a row for each sample."""

    samples: Samples
    options: ExportOptions
    companions: Mapping[str, Listing]
    files: Sequence[Location]  # the run or fit, and the other files that were read

    @classmethod
    def of(
        cls,
        origin: Path,
        images: Path,
        pairs: Sequence[tuple[str, Path]],
        framing: dict[str, Any],
        options: ExportOptions,
        frame: Path | None,
        landmarks: Sequence[Path],
        category: str | None,
        output: Location,
    ) -> Self:
        """`pairs` are the companions' names and places, and `framing` holds what the user chose to change."""
        require_layer_names(pairs)
        folder, places = Location.of(origin), Location.of(frame) if frame else None
        source, marks = Source.read(folder, framing, places), [*map(Location.of, landmarks)]
        listings, layers = dict[str, Listing](), dict[str, Layer]()
        for name, place in ((ALIGNED, images), *pairs):
            listings[name], layers[name] = Layer.of(find_images(place, [output]), source, folder, name == ALIGNED)
        listing = listings.pop(ALIGNED)
        samples = Samples.of(source, layers, options.keep, marks, category)
        needs_floats = source.framing.fill == "nan"
        require(not needs_floats or options.image_format != "png", "PNG cannot hold the floats that --fill nan needs")
        if options.format != "zarr" and not options.image_format:
            options = replace(options, image_format="tiff" if needs_floats else source.image_format)
        files = [folder, *marks, *filter(None, [places])]
        return cls(replace(listing, images=samples.images), samples, options, listings, files)

    @property
    def identity(self) -> dict[str, Any]:
        samples, alignments = self.samples, self.samples.alignments
        given = [f"{name} {each.files and each.files.digest}" for name, each in self.companions.items()]
        numbers = (alignments.matrices, alignments.gamma, alignments.status == "ok", self.listing.images.parts)
        return {
            "command": "export",
            **vars(replace(samples.framing, size=samples.size)),
            **vars(self.options),
            "with": [*self.companions],
            "rows_digest": digest_of_names([*map(digest_of, numbers), *self.listing.images.names]),
            "companions_digest": digest_of_names(given),
            "landmarks_digest": samples.landmarks_digest,
        }

    @property
    def inputs(self) -> list[Location]:
        snapshots = [each.files for each in self.companions.values() if each.files]
        others = [files.root / name for files in snapshots for name in files.names]
        return [self.files[0], *with_contents(self.files[1:]), *others]

    def check(self, session: Session) -> Plan:
        samples, framing = self.samples, self.samples.framing
        resamplers = {ALIGNED: Resampler(samples.size, framing.fill, framing.interpolation, self.options.image_format)}
        for name in self.companions:
            layer = samples.layers[name]
            resamplers[name] = replace(
                resamplers[ALIGNED], labels=vote_on_labels(session.engine, layer.images[layer.present])
            )
        format = FORMATS[self.options.format](session, samples, resamplers)
        session.output.claim_missing([TRANSFORMS])
        plan = plan_statistics(session, SetPlan(format.batch, format=format, resamplers=resamplers))
        return plan if samples.alignments.warps.displacements is None else plan_warps(session, plan)

    def learn(self, session: Session) -> None:
        """The run or the fit has done that."""

    def apply(self, session: Session, model: None, plan: Plan) -> Exported:
        """A shard is written whole, so the other samples of a changed image's chunk are written again too.
        Otherwise the rows are a slice, which copies no table."""
        assert isinstance(plan, SetPlan) and plan.format
        format, output, alignments = plan.format, session.output, self.samples.alignments
        whole, grids = format.batch, alignments.warps.displacements
        chunks = whole.rows // whole.chunk_size
        rows = np.flatnonzero(np.isin(chunks, chunks[plan.batch.rows])) if plan.afresh else slice(None)
        writer = format.writer(output, plan.resamplers | {ALIGNED: measuring(plan, plan.resamplers[ALIGNED])})
        exporter = Exporter(writer, None if grids is None else WarpWriter.open(output, plan, grids.grid, None))
        first, *others = exporter.run(session, replace(plan, batch=whole[rows]), alignments, format)
        absences = np.empty((len(first), len(others)), object)
        for column, name, written in zip(absences.T, self.companions, others, strict=True):
            column[:] = format.layers[name].faults[rows] + written.faults
        done = replace(from_own_pixels(alignments[rows], first.sizes), checksums=first.originals)
        results = Exported(**vars(done), absences=absences).with_faults(first.faults)
        return results[np.isin(whole.rows[rows], plan.batch.rows)] if plan.afresh else results

    def publish(self, session: Session, model: None, plan: Plan, results: Exported) -> Summary:
        assert isinstance(plan, SetPlan) and plan.format and results.absences is not None
        output, samples, readable = session.output, self.samples, results.readable
        require_readable(plan.images, results)
        notes, present, why = [*samples.notes, *self.listing.notes], {ALIGNED: readable}, dict[str, Array]()
        for name, reasons in zip(self.companions, results.absences.T, strict=True):
            present[name] = readable & (reasons == "")
            if len(rows := np.flatnonzero(readable & ~present[name])):
                first = f"such as {plan.images.keys[rows[0]]}: {reasons[rows[0]]}"
                why[f"{name}_reason"] = objects([*map(printable, reasons)])
                notes.append(f"has_{name} is 0 for {count(len(rows), 'sample')}, {first}")
            notes += self.companions[name].notes
            if taken := how_taken(plan.resamplers[name]):
                notes.append(f"the images in {name} were taken for {taken}")
        columns = plan.format.publish(output, results, present)
        columns |= {title: np.where(flags, "1", "0") for title, flags in flags_of(present).items()} | why
        if samples.annotations:
            output.claim_missing(files := samples.annotations.only(readable).files(plan.format.image_names))
            output.write(files)
        boxed = replace(plan.images, boxes=results.boxes if samples.has_boxes else None)
        notes += publish_run(session, plan, boxed, results, plan.resamplers[ALIGNED], samples.mirror, columns)
        return summarise(plan.images, results, notes)
