"""What a command shows while it runs: a bar in the terminal, and a live page that is told how the job ended."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import FrameType
from typing import Any

from dfunnel.pages.live import SILENT, STOPPED, Ending, LivePage
from dfunnel.pipeline.failures import REFUSED, explain
from dfunnel.runtime.cluster import Connection
from dfunnel.runtime.dashboard import Dashboard
from dfunnel.runtime.progress import Progress, ShownProgress


class Monitor:
    def __init__(self, progress: Progress) -> None:
        self.page = LivePage(progress)
        self.ending = STOPPED  # unless the job says otherwise
        self._dashboard: Dashboard | None = None

    def serve(self, connection: Connection) -> None:
        page = self.page
        self._dashboard = Dashboard(connection, page.progress, page.render, partial(page.render, SILENT))
        page.progress.say(f"Dashboard: {self._dashboard.address}")

    def close(self) -> None:
        if self._dashboard:
            self._dashboard.close(partial(self.page.render, self.ending))


@contextmanager
def monitored(quiet: bool) -> Iterator[Monitor]:
    with nullcontext(Progress()) if quiet else ShownProgress() as progress:
        monitor = Monitor(progress)
        with _before_interrupts(monitor.close):
            try:
                yield monitor
            except Exception as error:
                status, message = explain(error)
                monitor.ending = Ending(
                    "Refused" if status == REFUSED else "Failed", [f"dfunnel: {message}"], is_failure=True
                )
                raise
            finally:
                monitor.close()


@contextmanager
def _before_interrupts(action: Callable[[], None]) -> Iterator[None]:
    """The command's own handlers leave the process at once, with no clean-up."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers: dict[int, Any] = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main and callable(handler := signal.getsignal(number))
    }

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def interrupted(number: int, frame: FrameType | None) -> None:
        restore()  # so that a second Ctrl-C waits for nothing
        action()
        handlers[number](number, frame)

    for number in handlers:
        signal.signal(number, interrupted)
    try:
        yield
    finally:
        restore()
