"""Write warps.zarr from the workers, so that the client never holds the grids."""

import json
from dataclasses import dataclass, replace

import numpy as np

from dfunnel.geometry.matrices import Size
from dfunnel.geometry.warp import Warp
from dfunnel.images.collection import Collection
from dfunnel.pipeline.delivery import Writer, Written
from dfunnel.pipeline.plan import Plan
from dfunnel.results import Alignments
from dfunnel.rows import Array
from dfunnel.runtime.batch import Batch
from dfunnel.store.manifest import METADATA
from dfunnel.store.output import Output
from dfunnel.store.runs import WARPS
from dfunnel.store.scratch import ChunkedArray
from dfunnel.store.warps import StoredDisplacements, create_warps


@dataclass(frozen=True)
class WarpWriter:
    """The array's chunks are the job's, so no two tasks write one."""

    images: Writer[Alignments] | None
    stored: ChunkedArray | None  # None if the output has its warps already

    @classmethod
    def open(
        cls, output: Output, plan: Plan, grid: tuple[float, Size], images: Writer[Alignments] | None
    ) -> WarpWriter:
        """`grid` is the pixels between nodes, and their columns and rows."""
        folder, batch = output.staging / WARPS, plan.batch
        array = create_warps(folder, batch.total, batch.chunk_size, *grid) if plan.writes_warps else None
        return cls(images, None if array is None else ChunkedArray(folder, array))

    def write(self, batch: Batch[Collection], names: Array, results: Alignments) -> Written:
        written = self.images.write(batch, names, results) if self.images else Written.nothing(names, results)
        if self.stored:
            block = np.zeros((len(batch), *self.stored.array.shape[1:]), np.float32)
            for row in np.flatnonzero(results.readable & (written.faults == "")).tolist():
                block[row] = results.warps.displacements[row]
            self.stored.put(batch.rows, block)
        return written

    def holds(self, batch: Batch[Collection], written: Written) -> bool:
        return (not self.images or self.images.holds(batch, written)) and (
            not self.stored or self.stored.holds(batch.rows)
        )

    def with_warps(self, results: Alignments, plan: Plan) -> Alignments:
        """The rows that were delivered, which came back without their grids, with a way to read those."""
        if self.stored:
            grids = StoredDisplacements(plan.batch.rows, self.stored.location, self._metadata)
        else:
            assert isinstance(plan.saved, Alignments)
            grids = plan.saved.warps.displacements
        return replace(results, warps=Warp(results.matrices, grids, grids.step))

    def publish(self, output: Output, plan: Plan) -> None:
        if self.stored:
            output.expect(f"{WARPS}/{name}" for name in self.stored.chunk_names(plan.batch.rows))
            output.write({f"{WARPS}/{METADATA}": self._metadata.encode()})

    @property
    def _metadata(self) -> str:
        assert self.stored
        return json.dumps(self.stored.array.metadata.to_dict())
