"""A live dfunnel page on the scheduler's web server, next to Dask's own.

The client draws the page and the scheduler only serves it, so this is the same for a local and a remote cluster. Its
address holds a secret, because it shows what the job is working on and Dask's server has no login.
"""

import secrets
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from urllib.parse import urlsplit

from distributed import Client
from distributed.utils import format_dashboard_link

from dfunnel.runtime.cluster import Connection
from dfunnel.runtime.page_server import DELIVERY, install, publish
from dfunnel.runtime.progress import Progress

REFRESH = 1.0  # seconds between versions of the page
CLOSING = DELIVERY + 1.0  # seconds that the last version may take, if the scheduler is slow or lost


class Dashboard:
    """It has a Dask client of its own, which submits nothing: the job's is closed before its results are published."""

    def __init__(
        self, connection: Connection, progress: Progress, page: Callable[[], str], if_silent: Callable[[], str]
    ) -> None:
        """`if_silent` draws what the scheduler shows if this process is heard from no more."""
        client, self._is_own = connection.client, connection.is_own
        scheduler = str(client.scheduler.address)  # type: ignore[union-attr]
        self._progress, self._page, self._if_silent = progress, page, if_silent
        self._secret = secrets.token_hex(8)
        self._last: SimpleQueue[Callable[[], str]] = SimpleQueue()  # which, unlike an Event, a signal handler may use

        port, prefix = client.run_on_scheduler(install, self._is_own)
        host = "127.0.0.1" if self._is_own else str(urlsplit(scheduler).hostname)
        self.address = page_address(host, port, prefix, f"dfunnel/{self._secret}")
        self._client = Client(scheduler, security=client.security, set_as_default=False)
        self._publish(page(), if_silent())
        self._thread = threading.Thread(target=self._refresh, daemon=True)
        self._thread.start()

    def close(self, last_page: Callable[[], str]) -> None:
        self._last.put(last_page)
        self._thread.join(CLOSING)

    def _refresh(self) -> None:
        with suppress(Exception), closing(self._client):  # the job meets a lost scheduler too, and says so
            while (last_page := self._wait()) is None:
                with suppress(Exception):  # the next version may get through
                    if not self._is_own:
                        self._progress.note_workers(sum(self._client.nthreads().values()))
                    self._publish(self._page(), self._if_silent())
            self._publish(last_page(), None)

    def _wait(self) -> Callable[[], str] | None:
        with suppress(Empty):
            return self._last.get(timeout=REFRESH)
        return None

    def _publish(self, page: str, if_silent: str | None) -> None:
        self._client.run_on_scheduler(publish, self._secret, self._client.id, page, if_silent)


def page_address(host: str, port: int, prefix: str, page: str) -> str:
    """Beside the status page that `distributed.dashboard.link` names. That may or may not hold the prefix already."""
    host = f"[{host}]" if ":" in host else host
    try:
        link = urlsplit(format_dashboard_link(host, port))
    except KeyError:  # it names an environment variable that is not set
        link = urlsplit(f"http://{host}:{port}")
    folder = link.path.rstrip("/").removesuffix("/status").removesuffix(prefix)
    return str(link._replace(path=f"{folder}{prefix}/{page}").geturl())
