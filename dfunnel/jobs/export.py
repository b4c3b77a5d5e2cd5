"""`export`: make a training set from a run's transforms or a fit's landmarks. Nothing is aligned again."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from dfunnel.annotations.transforms import TRANSFORMS
from dfunnel.errors import require
from dfunnel.files.location import Location
from dfunnel.files.snapshot import digest_of, digest_of_names
from dfunnel.images.listing import Listing, find_images
from dfunnel.images.naming import ALIGNED
from dfunnel.pipeline.aligned_output import headers_of, plan_warps, publish_run, require_png
from dfunnel.pipeline.array_writer import ArrayWriter
from dfunnel.pipeline.job import Job, with_contents
from dfunnel.pipeline.label_vote import how_taken, vote_on_labels
from dfunnel.pipeline.plan import Bands, Plan
from dfunnel.pipeline.resampler import Resampler, from_own_pixels
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.statistics import measuring, plan_statistics
from dfunnel.pipeline.summary import require_readable, summarise
from dfunnel.pipeline.warp_writer import WarpWriter
from dfunnel.pipeline.writers import AlignedFileWriter
from dfunnel.results import Alignments, Summary
from dfunnel.rows import Array, objects
from dfunnel.runtime.batch import MAX_CHUNK, power_of_two_within
from dfunnel.sets.exporter import Exporter
from dfunnel.sets.fields import sample_fields
from dfunnel.sets.formats import LayerWriters, SetWriter, publish_group
from dfunnel.sets.layers import Layer, require_layer_names
from dfunnel.sets.samples import Samples
from dfunnel.sets.shards import ShardWriter, sample_key, shard_name, shard_size
from dfunnel.sets.sources import Source
from dfunnel.settings import ExportOptions
from dfunnel.text import count

ARRAY_CHUNKS = 32  # at least, so that many cores have work. Chunks must not depend on how many there are.
Path: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Exported(Alignments):
    absences: Array | None = None  # (N, companions): why a sample lacks each; "" if it has it


@dataclass(frozen=True)
class Layout:
    """Each layer with its files' names, and how it is resampled and stored. The images come first."""

    layers: dict[str, Layer]
    resamplers: dict[str, Resampler]
    bands: dict[str, Bands]  # in a group


@dataclass(frozen=True)
class ExportJob(Job[Layout, Exported]):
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
        listing, companions = find_images(images, [output]), {name: find_images(at, [output]) for name, at in pairs}
        layers = {name: Layer.of(each, source, folder) for name, each in {ALIGNED: listing, **companions}.items()}
        samples = Samples.of(source, layers, options.keep, marks, category)
        needs_floats = source.framing.fill == "nan"
        require(not needs_floats or options.image_format != "png", "PNG cannot hold the floats that --fill nan needs")
        if options.format != "zarr" and not options.image_format:
            options = replace(options, image_format="tiff" if needs_floats else source.image_format)
        files = [folder, *marks, *filter(None, [places])]
        return cls(replace(listing, images=samples.layers[ALIGNED].images), samples, options, companions, files)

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
        output, images, size = session.output, self.listing.images, self.samples.size
        chunk_sizes = {
            "tar": shard_size(len(images), size),
            "zarr": power_of_two_within(min(len(images) / ARRAY_CHUNKS, MAX_CHUNK)),
        }
        plan = Plan(session.engine.batch(images, chunk_sizes.get(self.options.format)))
        output.claim_missing([TRANSFORMS])
        is_dense = self.samples.alignments.warps.displacements is not None
        return plan_statistics(session, plan_warps(session, plan) if is_dense else plan)

    def learn(self, session: Session) -> Layout:
        """Which companions hold labels, and so what each layer's files or array must be."""
        output, samples, layout = session.output, self.samples, Layout({}, {}, {})
        plain = Resampler(samples.size, samples.framing.fill, samples.framing.interpolation, self.options.image_format)
        for name, layer in samples.layers.items():
            present = layer.images[layer.present]
            labels = name != ALIGNED and vote_on_labels(session.engine, present)
            resampler = layout.resamplers[name] = replace(plain, labels=labels)
            if len(present) and (self.options.format == "zarr" or resampler.format == "png"):
                headers = headers_of(session, session.engine.batch(present), name)
                if resampler.format == "png":
                    require_png(present, headers, "--image-format")
                else:
                    layout.bands[name] = Bands.common_to(headers).for_fill(resampler.makes_floats)
            if self.options.format != "zarr":
                layer = layer.named(resampler, output.is_caseless, layout.layers.get(ALIGNED))
            layout.layers[name] = layer
        needed = len(samples.alignments) * sum(bands.nbytes(samples.size) for bands in layout.bands.values())
        session.disk.reserve(output.folder, needed, "the arrays", "free some, or choose a smaller --size")
        output.claim_missing(self._files(layout, np.ones(len(samples.alignments), bool)))
        return layout

    def apply(self, session: Session, model: Layout, plan: Plan) -> Exported:
        """A shard is written whole, so the other samples of a changed image's chunk are written again too."""
        samples, batch, output = self.samples, plan.batch, session.output
        whole = session.engine.batch(self.listing.images, batch.chunk_size)
        rows = np.flatnonzero(np.isin(whole.rows // batch.chunk_size, batch.rows // batch.chunk_size))
        resamplers = model.resamplers | {ALIGNED: measuring(plan, model.resamplers[ALIGNED])}
        grids, fields = samples.alignments.warps.displacements, None
        if self.options.format == "tar":
            fields = sample_fields(whole.items, samples.alignments, samples.annotations)
        warps = None if grids is None else WarpWriter.open(output, plan, grids.grid, None)
        exporter = Exporter(self._writer(session, plan, replace(model, resamplers=resamplers)), warps)
        layers = [*model.layers.values()]
        first, *others = exporter.run(session, replace(plan, batch=whole[rows]), samples.alignments, fields, layers)
        absences = [layer.faults[rows] + written.faults for layer, written in zip(layers[1:], others, strict=True)]
        done = replace(from_own_pixels(samples.alignments[rows], first.sizes), checksums=first.originals)
        results = Exported(**vars(done), absences=np.array(absences, object).reshape(-1, len(rows)).T)
        return results.with_faults(first.faults)[np.isin(rows, batch.rows)]

    def publish(self, session: Session, model: Layout, plan: Plan, results: Exported) -> Summary:
        output, samples, format = session.output, self.samples, self.options.format
        require_readable(plan.images, results)
        assert results.absences is not None
        has = {
            name: (why == "") & results.readable for name, why in zip(self.companions, results.absences.T, strict=True)
        }
        output.expect(self._files(model, results.readable, has) if format != "zarr" else ())
        flags, texts = {f"has_{name}": present for name, present in has.items()}, dict[str, Array]()
        if format == "zarr":
            fields, results = (
                sample_fields(plan.images, results, samples.annotations),
                replace(results, rows=plan.batch.rows),
            )
            names = samples.annotations.landmarks.in_columns()[0] if samples.annotations else ()
            publish_group(output, self._array_writers(session, plan, model), fields, flags, names)
        elif format == "tar":
            texts["key"] = objects([*map(sample_key, range(len(results)))])
        else:
            for name, present in {ALIGNED: results.readable, **has}.items():
                texts[f"{name}_file"] = np.where(present, f"{name}/" + model.layers[name].names, "")
        texts |= {title: np.where(present, "1", "0") for title, present in flags.items()}
        notes = [*samples.notes, *self.listing.notes, *self._of_companions(model, results)]
        if samples.annotations:
            files = samples.annotations.files(
                results.readable, model.layers[ALIGNED].names if format == "files" else None
            )
            output.claim_missing(files)
            output.write(files)
        boxed = replace(plan.images, boxes=results.boxes if samples.has_boxes else None)
        notes += publish_run(session, plan, boxed, results, model.resamplers[ALIGNED], samples.mirror, texts)
        return summarise(plan.images, results, notes)

    def _files(self, layout: Layout, readable: Array, has: Mapping[str, Array] | None = None) -> Iterator[str]:
        """That hold the pixels."""
        if self.options.format == "zarr":
            yield from layout.layers
        elif self.options.format == "tar":
            yield from map(shard_name, range(-(-len(readable) // shard_size(len(readable), self.samples.size))))
        else:
            for name, layer in layout.layers.items():
                yield from (f"{name}/{file}" for file in layer.names[(has or {}).get(name, readable)] if file)

    def _writer(self, session: Session, plan: Plan, layout: Layout) -> SetWriter:
        staging = session.output.staging
        if self.options.format == "tar":
            return ShardWriter(staging, layout.resamplers)
        if self.options.format == "zarr":
            return LayerWriters([*self._array_writers(session, plan, layout).values()])
        return LayerWriters([AlignedFileWriter(staging / name, each) for name, each in layout.resamplers.items()])

    def _array_writers(self, session: Session, plan: Plan, layout: Layout) -> dict[str, ArrayWriter]:
        staging, axes = session.output.staging, {name: f"{name}_channel" for name in self.companions}
        return {
            name: ArrayWriter.open(
                staging / name, plan.batch, bands, layout.resamplers[name], axes.get(name, "channel")
            )
            for name, bands in layout.bands.items()
        }

    def _of_companions(self, layout: Layout, results: Exported) -> Iterator[str]:
        assert results.absences is not None
        for name, reasons in zip(self.companions, results.absences.T, strict=True):
            for row in (rows := np.flatnonzero((reasons != "") & results.readable))[:1]:
                first = f"such as {self.listing.images.keys[row]}: {reasons[row]}"
                yield f"has_{name} is 0 for {count(len(rows), 'sample')}, {first}"
            if taken := how_taken(layout.resamplers[name]):
                yield f"the images in {name} were taken for {taken}"
