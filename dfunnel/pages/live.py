"""The dashboard's page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dfunnel.congeal.trace import Trace
from dfunnel.errors import RESUME
from dfunnel.images.collection import Collection
from dfunnel.images.reading import ImageInfo
from dfunnel.pages.charts import entropy_chart
from dfunnel.pages.page import render
from dfunnel.pages.summary import sentences
from dfunnel.results import Results, Summary
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.progress import Progress

MAX_FAULTS = 50  # listed: the page is sent whole every second


@dataclass(frozen=True)
class Ending:
    """Why a job is not running."""

    title: str
    lines: Sequence[str]
    is_finished: bool = False
    worked: bool = False
    is_final: bool = True
    is_failure: bool = False

    @classmethod
    def finished(cls, summary: Summary, more: Sequence[str]) -> Self:
        return cls("Finished", [*sentences(summary), *more], True, summary.worked)


STOPPED = Ending("Stopped", [f"The job was interrupted. {RESUME}"])
SILENT = Ending(
    "No word from the job",
    ["Its process was killed, suspended or cut off. If it is gone, run the same command again to resume."],
    is_final=False,
)


class LivePage:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.traces: list[Trace] = []  # of each view that has begun to congeal
        self._failed: set[str] = set()  # several passes may meet a file, and it may have several rows
        self._listed: list[tuple[str, str]] = []  # the first of those, with their reasons

    def note_faults(self, batch: Batch[Collection], results: Results | ImageInfo) -> None:
        faults = results.faults
        for row in np.flatnonzero(~results.readable):
            if (name := str(batch.items.keys[row])) not in self._failed and len(self._listed) < MAX_FAULTS:
                self._listed.append((name, faults[row]))
            self._failed.add(name)

    def render(self, ending: Ending | None = None) -> str:
        """Another thread calls this, while the job goes on."""
        trace, listed = next(iter(self.traces[-1:]), Trace()), self._listed.copy()
        return render(
            "live.html",
            ending=ending,
            progress=self.progress,
            percent=100 if ending and ending.is_finished else self.progress.percent,
            means=trace.means[-1:],
            curve=entropy_chart(trace.entropies),
            listed=listed,
            failed=max(len(self._failed), len(listed)),
        )
