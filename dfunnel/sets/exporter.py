"""The one pass that writes all of each sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import GenericAlias
from typing import Any

from dfunnel.images.collection import Collection
from dfunnel.pipeline.delivery import Written
from dfunnel.pipeline.plan import Plan
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.warp_writer import WarpWriter
from dfunnel.results import Alignments
from dfunnel.rows import Array
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.engine import Checkpoint, Total
from dfunnel.sets.formats import Format, SetWriter
from dfunnel.sets.layers import Layer


@dataclass(frozen=True)
class Exporter:
    writer: SetWriter
    warps: WarpWriter | None  # of a dense set

    def run(self, session: Session, plan: Plan, alignments: Alignments, format: Format) -> tuple[Written, ...]:
        """What each layer wrote for the plan's rows. `alignments` are of all the samples."""
        kind: Any = GenericAlias(tuple, (Written,) * len(format.layers))
        checkpoint: Checkpoint[tuple[Written, ...]] | None = None if plan.afresh else Checkpoint(kind, (), self._holds)
        rows = plan.batch.rows if plan.afresh else slice(None)
        columns = (
            None if each is None else each[rows] for each in (alignments, format.fields, *format.layers.values())
        )

        def watch(batch: Batch[Collection], written: tuple[Written, ...]) -> None:
            if written[0].faults.any():
                session.live.note_faults(batch, alignments[batch.rows].with_faults(written[0].faults))

        task: Callable[..., tuple[tuple[Written, ...], object]] = self._export
        return session.engine.map_adding(
            "export", task, plan.batch, *columns, total=plan.moments or Total(), checkpoint=checkpoint, watch=watch
        )

    def _export(
        self, batch: Batch[Collection], alignments: Alignments, fields: Array | None, *layers: Layer
    ) -> tuple[tuple[Written, ...], object]:
        alignments = alignments.with_grids()  # once, for all the layers
        first, *others = self.writer.write(
            batch, alignments, fields, (replace(layers[0], images=batch.items), *layers[1:])
        )
        if self.warps:
            self.warps.write(batch, first.names, alignments.with_faults(first.faults))
        first, moments = first.split()
        return (first, *others), moments

    def _holds(self, batch: Batch[Collection], written: tuple[Written, ...]) -> bool:
        return self.writer.holds(batch, written) and (not self.warps or self.warps.holds(batch, written[0]))
