"""How a job is going: on standard error, and as the state that the dashboard shows."""

import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from dfunnel.geometry.matrices import Array
from dfunnel.text import printable

LOG_EVERY = 30.0  # seconds between lines, where there is no terminal to draw a bar in
MOST_FAILURES = 50  # on the dashboard


class Progress:
    def __init__(self, quiet: bool) -> None:
        self.quiet, self.waiting = quiet, False
        self.stage, self.done, self.total = "starting", 0, 0
        self.entropies: list[list[float]] = []  # a list for each level
        self.mean: Array | None = None
        self.failures: list[tuple[str, str]] = []
        self._began = self._logged = time.monotonic()
        console = Console(stderr=True)
        columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        self._bars = Bars(*columns, console=console, transient=True, disable=quiet or not console.is_terminal)
        self._bar = self._bars.add_task(self.stage, total=None)

    def __enter__(self) -> "Progress":
        self._bars.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def say(self, message: str) -> None:
        if not self.quiet:
            self._bars.console.out(printable(message), highlight=False)

    def begin(self, stage: str, total: int) -> None:
        self.stage, self.done, self.total, self._began = stage, 0, total, time.monotonic()
        self._bars.reset(self._bar, total=total, description=stage)

    def advance(self, images: int) -> None:
        self.done += images
        self._bars.advance(self._bar, images)
        if self._bars.disable and time.monotonic() - self._logged > LOG_EVERY:
            self._logged = time.monotonic()
            self.say(f"{self.stage}: {self.done:,} of {self.total:,}, {self.rate:,.0f} a second, {self.time_left} left")

    def note_workers(self, threads: int) -> None:
        if not threads and not self.waiting:
            self.say("Waiting for workers to join the cluster")
        self.waiting = not threads

    def note_failures(self, names: Array, reasons: Array) -> None:
        failed = [(str(name), reason) for name, reason in zip(names, reasons, strict=False) if reason]
        self.failures = list(dict.fromkeys(self.failures + failed))[:MOST_FAILURES]

    @property
    def rate(self) -> float:
        """Images a second."""
        return self.done / max(time.monotonic() - self._began, 1e-3)

    @property
    def time_left(self) -> str:
        """In this stage."""
        minutes, seconds = divmod(round((self.total - self.done) / self.rate) if self.done else 0, 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if self.done else "unknown"
