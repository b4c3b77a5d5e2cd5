"""How far a job has got, and how long the rest will take.

A job lists the passes that it expects, with rough costs. Those share out the bar, and the time left is what remains of
them, scaled by how long the ones so far have really taken. A pass that is not on the list counts for nothing.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bars

from dfunnel.text import printable

LOG_EVERY = 30.0  # seconds between lines, where there is no terminal to draw a bar in
MEASURED = 1.5  # seconds of work, before its speed is trusted
LATENCY = 0.06  # seconds that even the smallest pass takes
PUBLISHING = 0.02  # of the bar, kept for what follows the last pass


@dataclass(frozen=True)
class Cost:
    """Of a pass, on a usual machine."""

    name: str
    work: float = 0.0  # seconds of one worker thread
    serial: float = 0.0  # seconds that the client spends before it
    # For a pass whose speed depends on the files, and so says nothing of other passes': how many times over the last
    # pass does the same work.
    again: float | None = None

    def seconds(self, threads: int) -> float:
        return self.serial + self.work / max(threads, 1)


@dataclass(frozen=True)
class Forecast:
    learning: Sequence[Cost] = ()  # in their order
    applying: float = 0.0  # seconds of one worker thread, to give every image its result

    @property
    def work(self) -> float:
        return sum(cost.work for cost in self.learning) + self.applying


class Progress:
    """It only counts."""

    def __init__(self) -> None:
        self.name, self.done, self.total = "starting", 0, 0  # of the present pass
        self.waiting = False  # for workers
        self._threads, self._restored = 1, 0
        self._ahead: list[Cost] = []  # the passes that learn
        self._applying = 1.0  # the work of the one that follows them; with no forecast, the first pass is the job
        self._correction = 0.0  # to that work, from the time that reading has taken
        self._present = Cost("")  # what is left of it
        self._row_work = 0.0  # seconds of one worker thread, for each of its rows
        self._is_learning = False
        self._fraction = 0.0
        self._taken = self._expected = 0.0  # seconds, of the typical work so far
        self._began = self._ticked = time.monotonic()  # the present pass has been timed from the one to the other
        self._timed_from = 0  # rows

    def say(self, message: str) -> None:
        pass

    def start(self, forecast: Forecast) -> None:
        self._ahead, self._applying, self._is_learning = [*forecast.learning], forecast.applying, True

    def expect(self, more: Forecast) -> None:
        """Work that the job has found it needs, whose passes come next. The bar slows down, but never goes back."""
        self._ahead, self._applying = [*more.learning, *self._ahead], self._applying + more.applying

    def end_learning(self) -> None:
        """The next pass, whatever its name, is the one that gives each image its result."""
        self._skip(len(self._ahead))
        self._is_learning = False

    def begin(self, name: str, total: int, restored: int = 0) -> None:
        """`restored` of its rows have checkpoints, and so take no time."""
        self.name, self.done, self.total, self._restored = name, 0, total, restored
        self._restart_clock()
        self._present, work, names = Cost(name), 0.0, [cost.name for cost in self._ahead]
        if name in names:  # any before it were not needed, or were restored
            self._skip(names.index(name))
            self._credit(self._ahead[0].serial)
            self._present = replace(self._ahead.pop(0), serial=0.0)
            work = self._present.work
        elif not self._is_learning:
            self._present, work = Cost(name, self._applying + self._correction, again=0), self._applying
            self._applying = self._correction = 0.0
        self._row_work = work / max(total, 1)

    def advance(self, rows: int) -> None:
        now, present = time.monotonic(), self._present
        share = min(rows / max(self.total - self.done, 1), 1)
        seconds = share * present.seconds(self._threads)
        self._credit(seconds)
        self._present, self.done = replace(present, work=(1 - share) * present.work), self.done + rows
        if self.done - rows < self._restored:
            self._restart_clock()
        elif present.again is not None:
            self._correction += present.again * (now - self._ticked - seconds) * self._threads
        elif seconds:
            self._taken += now - self._ticked
            self._expected += seconds + LATENCY * rows / self.total
        self._ticked = now

    def note_workers(self, threads: int) -> None:
        if not threads and not self.waiting:
            self.say("Waiting for workers to join the cluster")
        if threads != self._threads:
            self._restart_clock()
        self._threads, self.waiting = threads, not threads

    def note_row_work(self, seconds: float) -> None:
        """What a row of the present pass takes a thread, as the workers have timed it."""
        self._row_work = seconds

    @property
    def work_left(self) -> float:
        """Seconds of one worker thread, for the whole job. Unlike the time left it holds no waiting, which more
        workers would not shorten."""
        return self._row_work * (self.total - self.done) + sum(cost.work for cost in self._ahead) + self._applying

    @property
    def percent(self) -> int:
        """Of the whole job. It stops short of 100, since only the caller knows when the results are in place."""
        return int(100 * (1 - PUBLISHING) * self._fraction)

    @property
    def rate(self) -> float:
        """Rows a second, in the present pass; 0 until some are done."""
        return (self.done - self._timed_from) / max(self._ticked - self._began, 1e-3)

    @property
    def seconds_left(self) -> float | None:
        """Of the whole job, if that can be told yet."""
        slowness = self._taken / self._expected if self._taken > MEASURED else None
        present, later = self._present.seconds(self._threads), self._seconds_later
        if self.waiting or (slowness is None and later):
            return None
        if (rate := self.rate) and self._ticked - self._began > MEASURED:
            return (self.total - self.done) / rate + later * (slowness or 0)
        return (present + later) * slowness if slowness else None

    @property
    def time_left(self) -> str:
        seconds = self.seconds_left
        if self._fraction >= 1 and not seconds:
            return "finishing"
        return "estimating the time left" if seconds is None else f"about {_roughly(seconds)} left"

    @property
    def present_pass(self) -> str:
        if self.waiting or not self.total:
            return "waiting for workers" if self.waiting else self.name
        rate = f", {self.rate:,.{int(self.rate < 10)}f} a second" * bool(self.rate)
        return f"{self.name}: {self.done:,} of {self.total:,}{rate}"

    @property
    def _seconds_later(self) -> float:
        last = Cost("", self._applying + self._correction)
        return sum(cost.seconds(self._threads) for cost in (*self._ahead, last))

    def _credit(self, seconds: float) -> None:
        """So much of what is expected is done, and so the same share of the rest of the bar."""
        if seconds:
            left = self._present.seconds(self._threads) + self._seconds_later
            self._fraction = 1 - (1 - self._fraction) * max(1 - seconds / left, 0)

    def _skip(self, passes: int) -> None:
        self._credit(sum(cost.seconds(self._threads) for cost in self._ahead[:passes]))
        del self._ahead[:passes]

    def _restart_clock(self) -> None:
        self._began = self._ticked = time.monotonic()
        self._timed_from = self.done


def _roughly(seconds: float) -> str:
    """No finer than an estimate deserves."""
    if seconds < 90:
        return f"{5 * max(round(seconds / 5), 1)} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} h"


class ShownProgress(Progress):
    """On standard error."""

    def __init__(self) -> None:
        super().__init__()
        console, self._logged = Console(stderr=True), time.monotonic()
        columns = BarColumn(10), TextColumn("{task.description}", markup=False)
        self._bars = Bars(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._bar = self._bars.add_task(self.name, total=100)

    def __enter__(self) -> ShownProgress:
        self._bars.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def say(self, message: str) -> None:
        self._bars.console.out(printable(message), highlight=False)

    def begin(self, name: str, total: int, restored: int = 0) -> None:
        super().begin(name, total, restored)
        self._show()

    def advance(self, rows: int) -> None:
        super().advance(rows)
        self._show()

    def _show(self) -> None:
        line = f"{self.percent} %, {self.time_left}; {self.present_pass}"
        self._bars.update(self._bar, completed=self.percent, description=line)
        if self._bars.disable and time.monotonic() - self._logged > LOG_EVERY:
            self._logged = time.monotonic()
            self.say(line)
