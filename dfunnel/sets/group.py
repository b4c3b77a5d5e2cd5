"""A set as one Zarr group, whose arrays share their first axis. xarray opens it as a Dataset."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from dfunnel.annotations.transforms import ROW
from dfunnel.images.naming import ALIGNED
from dfunnel.pipeline.aligned_output import headers_of
from dfunnel.pipeline.array_writer import ArrayWriter, group_metadata
from dfunnel.pipeline.plan import Bands
from dfunnel.pipeline.resampler import Resampler
from dfunnel.pipeline.session import Session
from dfunnel.results import Alignments
from dfunnel.rows import Array
from dfunnel.runtime.batch import MAX_CHUNK, power_of_two_within
from dfunnel.sets.fields import COORDINATES, axes_of, sample_fields
from dfunnel.sets.formats import Format, LayerWriters, SetWriter
from dfunnel.sets.layers import flags_of
from dfunnel.sets.samples import Samples
from dfunnel.store.manifest import METADATA
from dfunnel.store.output import Output
from dfunnel.store.scratch import create_array

CHUNKS = 32  # at least, so that many cores have work. A set must not depend on how many there are.
FIELD_CHUNK = 16_384  # rows of a small array, so that its chunks are about a megabyte


class Group(Format):
    def __init__(self, session: Session, samples: Samples, resamplers: Mapping[str, Resampler]) -> None:
        rows, engine = len(samples.images), session.engine
        self.batch = engine.batch(samples.images, power_of_two_within(min(rows / CHUNKS, MAX_CHUNK)))
        self.layers, self._annotations, self._resamplers = samples.layers, samples.annotations, resamplers
        self._bands, self._mirror = dict[str, Bands](), samples.mirror
        for name, layer in self.layers.items():
            headers = headers_of(
                session, engine.batch(layer.images[layer.present]), name, resamplers[name].has_only_labels
            )
            self._bands[name] = Bands.common_to(headers).for_fill(resamplers[name].makes_floats)
        needed = rows * sum(bands.nbytes(samples.size) for bands in self._bands.values())
        session.disk.reserve(session.output.folder, needed, "the set", "free some, or choose a smaller --size")
        session.output.claim_missing([*self.layers, METADATA])

    def writer(self, output: Output, resamplers: Mapping[str, Resampler]) -> SetWriter:
        return LayerWriters([self._array(output, name, each) for name, each in resamplers.items()])

    def publish(self, output: Output, results: Alignments, present: Mapping[str, Array]) -> dict[str, Array]:
        metadata = {
            name: self._array(output, name, each).stage_metadata(output, name, self.batch.rows)
            for name, each in self._resamplers.items()
        }
        for name, (values, axes) in self._small_arrays(results, present).items():
            files = _as_files(values, axes)
            output.claim_missing([name])
            output.write({f"{name}/{file}": data for file, data in files.items()})
            metadata[name] = json.loads(files[METADATA])
        output.write(group_metadata(metadata))
        return {ROW: self.batch.rows.astype(str)}

    def _array(self, output: Output, name: str, resampler: Resampler) -> ArrayWriter:
        last_axis = "channel" if name == ALIGNED else f"{name}_channel"
        return ArrayWriter.open(output.staging / name, self.batch, self._bands[name], resampler, last_axis)

    def _small_arrays(
        self, results: Alignments, present: Mapping[str, Array]
    ) -> dict[str, tuple[Array, tuple[str, ...]]]:
        """The fields, the flags and the coordinates, each with its axes."""
        annotations = self._annotations and self._annotations.only(results.readable)
        fields = sample_fields(self.batch.items, results, annotations, self._mirror)
        columns = {name: fields[name] for name in fields.dtype.names or ()} | flags_of(present)
        arrays = {name: (column, axes_of(fields, name)) for name, column in columns.items()}
        names = annotations.landmarks.in_columns()[0] if annotations else ()
        used, labels = {axis for _, axes in arrays.values() for axis in axes}, {**COORDINATES, "landmark": names}
        return arrays | {axis: (np.array(labels[axis], object), (axis,)) for axis in labels if axis in used}


def _as_files(values: Array, axes: tuple[str, ...]) -> dict[str, bytes]:
    store: dict[str, Any] = {}
    dtype: Any = str if values.dtype == object else values.dtype
    create_array(store, values.shape, min(len(values), FIELD_CHUNK), dtype, dimension_names=axes)[:] = values
    return {name: buffer.to_bytes() for name, buffer in store.items()}
