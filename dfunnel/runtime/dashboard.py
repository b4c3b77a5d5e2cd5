"""A live dfunnel page on the scheduler's web server, next to Dask's own.

The client draws the page and the scheduler only serves it, so this is the same for a local and a remote cluster. Its
address holds a secret, because it shows what the job is working on and Dask's server has no login.
"""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from tornado import web

from dfunnel.runtime.cluster import Connection
from dfunnel.runtime.progress import Progress

REFRESH = 1.0  # seconds: as often as the page asks
_PAGES: dict[str, str] = {}  # on the scheduler: each running job's page, by its secret


class _JobPage(web.RequestHandler):
    def get(self, secret: str) -> None:
        if secret not in _PAGES:
            self.set_status(404)
        self.set_header("Referrer-Policy", "no-referrer")
        self.write(_PAGES.get(secret, "No job is running at this address."))


class _DaskPages(web.RequestHandler):
    """Loading Bokeh takes as long as a small job, so a local cluster does it when someone first looks."""

    def initialize(self, scheduler: Any) -> None:
        self.scheduler = scheduler

    def get(self) -> None:
        from distributed.dashboard.scheduler import connect

        self.scheduler.http_application.applications.remove(self.application)
        connect(self.scheduler.http_application, self.scheduler.http_server, self.scheduler)
        self.redirect(self.request.path if self.request.path[1:2].isalpha() else "/status")


def _install(own: bool, dask_scheduler: Any) -> int:
    """Runs on the scheduler, and returns its web server's port."""
    application = dask_scheduler.http_application
    if not getattr(application, "serves_dfunnel", False):
        application.serves_dfunnel = True
        application.add_handlers(".*", [(r"/dfunnel/(\w*)", _JobPage)])
        if own:
            application.add_application(web.Application([(r"/.*", _DaskPages, {"scheduler": dask_scheduler})]))
    return int(dask_scheduler.http_server.port)


def _publish(secret: str, page: str | None) -> None:
    if page is None:
        _PAGES.pop(secret, None)
    else:
        _PAGES[secret] = page


@contextmanager
def dashboard(connection: Connection, progress: Progress, page: Callable[[], str]) -> Iterator[None]:
    client, own = connection.client, connection.is_own
    secret, stop = secrets.token_hex(8), threading.Event()

    def refresh() -> None:
        with suppress(Exception):  # the job meets a lost scheduler too, and says so
            while not stop.wait(REFRESH):
                if not own:
                    progress.note_workers(sum(client.nthreads().values()))
                client.run_on_scheduler(_publish, secret, page())

    port = client.run_on_scheduler(_install, own)
    client.run_on_scheduler(_publish, secret, page())
    host = "127.0.0.1" if own else urlsplit(str(client.scheduler.address)).hostname  # type: ignore[union-attr]
    progress.say(f"Dashboard: http://{host}:{port}/dfunnel/{secret}")
    threading.Thread(target=refresh, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
        if client.status == "running":
            with suppress(Exception):
                client.run_on_scheduler(_publish, secret, None)
