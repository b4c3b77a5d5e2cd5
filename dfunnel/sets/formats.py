"""A set as folders of files, or as one Zarr group."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfunnel.images.collection import Collection
from dfunnel.pipeline.array_writer import ArrayWriter, group_metadata
from dfunnel.pipeline.delivery import Writer, Written
from dfunnel.results import Alignments
from dfunnel.rows import Array
from dfunnel.runtime.batch import Batch
from dfunnel.sets.fields import COORDINATES, axes_of
from dfunnel.sets.layers import Layer
from dfunnel.store.manifest import METADATA
from dfunnel.store.output import Output
from dfunnel.store.scratch import create_array

FIELD_CHUNK = 16_384  # rows of a small array, so that its chunks are about a megabyte


class SetWriter(ABC):
    @abstractmethod
    def write(
        self, batch: Batch[Collection], alignments: Alignments, fields: Array | None, layers: Sequence[Layer]
    ) -> list[Written]:
        """A chunk of samples; one whose image cannot be read gets no companions. Returns what each layer wrote."""

    @abstractmethod
    def holds(self, batch: Batch[Collection], written: Sequence[Written]) -> bool:
        """As for a `Writer`."""


@dataclass(frozen=True)
class LayerWriters(SetWriter):
    """Each layer goes to a folder or an array of its own."""

    writers: Sequence[Writer[Alignments]]

    def write(
        self, batch: Batch[Collection], alignments: Alignments, fields: Array | None, layers: Sequence[Layer]
    ) -> list[Written]:
        first = self.writers[0].write(batch, layers[0].names, alignments)
        return [first] + [
            writer.write(
                replace(batch, items=layer.images), layer.names, alignments.with_faults(first.faults + layer.faults)
            )
            for writer, layer in zip(self.writers[1:], layers[1:], strict=True)
        ]

    def holds(self, batch: Batch[Collection], written: Sequence[Written]) -> bool:
        return all(writer.holds(batch, each) for writer, each in zip(self.writers, written, strict=True))


def publish_group(
    output: Output, writers: Mapping[str, ArrayWriter], fields: Array, others: Mapping[str, Array], names: Sequence[str]
) -> None:
    """The layers' metadata, and the small arrays: the fields, some `others` with a value to a sample, and the
    coordinates, among which are the landmarks' `names`."""
    arrays = {name: writer.stage_metadata(output, name, np.arange(len(fields))) for name, writer in writers.items()}
    columns = {name: (fields[name], axes_of(fields, name)) for name in fields.dtype.names or ()}
    columns |= {name: (column, ("image",)) for name, column in others.items()}
    used = {axis for _, axes in columns.values() for axis in axes}
    coordinates = {**COORDINATES, "landmark": names}
    columns |= {axis: (np.array(labels, object), (axis,)) for axis, labels in coordinates.items() if axis in used}
    output.claim_missing([*columns, METADATA])
    for name, (column, axes) in columns.items():
        files = _as_files(column, axes)
        output.write({f"{name}/{file}": data for file, data in files.items()})
        arrays[name] = json.loads(files[METADATA])
    output.write(group_metadata(arrays))


def _as_files(column: Array, axes: tuple[str, ...]) -> dict[str, bytes]:
    store: dict[str, Any] = {}
    dtype: Any = str if column.dtype == object else column.dtype
    create_array(store, column.shape, min(len(column), FIELD_CHUNK), dtype, dimension_names=axes)[:] = column
    return {name: buffer.to_bytes() for name, buffer in store.items()}
