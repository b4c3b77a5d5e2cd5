"""Write aligned images as one Zarr array."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfunnel.files.location import Location
from dfunnel.images.collection import Collection
from dfunnel.pipeline.delivery import Written
from dfunnel.pipeline.plan import Bands
from dfunnel.pipeline.resampler import Resampler
from dfunnel.results import Alignments
from dfunnel.rows import Array, join
from dfunnel.runtime.batch import Batch, power_of_two_within
from dfunnel.store.manifest import METADATA
from dfunnel.store.output import Output
from dfunnel.store.scratch import ChunkedArray, unlisted_array

ARRAY = "aligned.zarr"
CHUNK_BYTES = 16e6  # the most: what object stores and Dask read efficiently


@dataclass(frozen=True)
class ArrayWriter:
    """The array's chunks divide the job's, so no two tasks write one."""

    resampler: Resampler
    stored: ChunkedArray

    @classmethod
    def open(
        cls, folder: Location, batch: Batch[Collection], bands: Bands, resampler: Resampler, last_axis: str = "channel"
    ) -> ArrayWriter:
        shape = (batch.total, *resampler.size[::-1], *bands.channels)
        chunk_size = power_of_two_within(min(batch.chunk_size, CHUNK_BYTES / bands.nbytes(resampler.size)))
        axes = ("image", "y", "x", last_axis)[: len(shape)]
        array = unlisted_array(folder, shape, chunk_size, bands.dtype, dimension_names=axes, fill_value=resampler.blank)
        return cls(resampler, ChunkedArray(folder, array))

    def write(self, batch: Batch[Collection], names: Array, alignments: Alignments) -> Written:
        parts, array, moments = [], self.stored.array, self.resampler.moments(batch)
        for span in replace(batch, chunk_size=array.chunks[0]).chunks():
            block = np.full((len(batch.rows[span]), *array.shape[1:]), array.fill_value, array.dtype)
            parts.append(self.resampler.fill_array(block, batch.items[span], alignments[span], moments))
            self.stored.put(batch.rows[span], block)
        return replace(join(parts), moments=moments)

    def holds(self, batch: Batch[Collection], written: Written) -> bool:
        return self.stored.holds(batch.rows)

    def stage_metadata(self, output: Output, name: str, rows: Array) -> Any:
        """Once these rows have been written. Returns it."""
        metadata, old = self.stored.array.metadata.to_dict(), output.folder / name / METADATA
        if output.is_finished and old.exists():
            metadata["attributes"] = old.json().get("attributes", {})  # which are the user's
        output.expect(f"{name}/{chunk}" for chunk in self.stored.chunk_names(rows))
        output.write({f"{name}/{METADATA}": json.dumps(metadata).encode()})
        return metadata


def group_metadata(arrays: Mapping[str, Any]) -> dict[str, bytes]:
    """The file that makes an output folder a group, given its arrays' metadata. xarray opens only groups."""
    inside = {"kind": "inline", "must_understand": False, "metadata": arrays}
    group = {"zarr_format": 3, "node_type": "group", "attributes": {}, "consolidated_metadata": inside}
    return {METADATA: json.dumps(group).encode()}
