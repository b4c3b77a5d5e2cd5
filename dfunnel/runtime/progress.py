"""How far a job's present pass has got."""

import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars

from dfunnel.text import printable

LOG_EVERY = 30.0  # seconds between lines, where there is no terminal to draw a bar in


class Progress:
    """It only counts."""

    def __init__(self) -> None:
        self.name, self.done, self.total, self.waiting = "starting", 0, 0, False
        self._began = time.monotonic()

    def say(self, message: str) -> None:
        pass

    def begin(self, name: str, total: int) -> None:
        self.name, self.done, self.total, self._began = name, 0, total, time.monotonic()

    def advance(self, rows: int) -> None:
        self.done += rows

    def note_workers(self, threads: int) -> None:
        if not threads and not self.waiting:
            self.say("Waiting for workers to join the cluster")
        self.waiting = not threads

    @property
    def rate(self) -> float:
        """Rows a second."""
        return self.done / max(time.monotonic() - self._began, 1e-3)

    @property
    def time_left(self) -> str:
        minutes, seconds = divmod(round((self.total - self.done) / self.rate) if self.done else 0, 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if self.done else "unknown"


class ShownProgress(Progress):
    """On standard error."""

    def __init__(self) -> None:
        super().__init__()
        console, self._logged = Console(stderr=True), time.monotonic()
        columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        self._bars = Bars(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._bar = self._bars.add_task(self.name, total=None)

    def __enter__(self) -> "ShownProgress":
        self._bars.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def say(self, message: str) -> None:
        self._bars.console.out(printable(message), highlight=False)

    def begin(self, name: str, total: int) -> None:
        super().begin(name, total)
        self._bars.reset(self._bar, total=total or None, description=name)

    def advance(self, rows: int) -> None:
        super().advance(rows)
        self._bars.advance(self._bar, rows)
        if self._bars.disable and time.monotonic() - self._logged > LOG_EVERY:
            self._logged = time.monotonic()
            self.say(f"{self.name}: {self.done:,} of {self.total:,}, {self.rate:,.0f} a second, {self.time_left} left")
