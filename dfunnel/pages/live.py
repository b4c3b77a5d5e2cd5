"""The dashboard's page."""

import numpy as np

from dfunnel.congeal.trace import Trace
from dfunnel.images.collection import Collection
from dfunnel.images.reading import ImageInfo
from dfunnel.pages.charts import entropy_chart
from dfunnel.pages.page import render
from dfunnel.results import Results
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.progress import Progress

MAX_FAULTS = 50  # listed: the page is sent whole every second


class LivePage:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.traces: list[Trace] = []  # of each view that has begun to congeal
        self.faults: dict[str, str] = {}

    def note_faults(self, batch: Batch[Collection], results: Results | ImageInfo) -> None:
        for row in np.flatnonzero(~results.readable)[: MAX_FAULTS - len(self.faults)]:
            self.faults[str(batch.items.keys[row])] = results.faults[row]

    def render(self) -> str:
        means, entropies = (self.traces[-1].means, self.traces[-1].entropies) if self.traces else ([], [])
        values = {"means": means[-1:], "curve": entropy_chart(entropies), "faults": list(self.faults.items())}
        return render("live.html", progress=self.progress, **values)
