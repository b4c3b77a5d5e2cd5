"""The scheduler's side of the live page: it keeps each job's latest, and serves it next to Dask's own.

An open page asks for the next version and is answered when there is one, so a job's last word reaches it at once.
"""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tornado import web

LONG_POLL = 2.0  # seconds that a request waits for the next version
WATCHING = 2.0  # seconds after its last answer, for which a tab counts as open
DELIVERY = 0.5  # seconds that an ended job waits for open tabs to be told
SILENCE = 60.0  # seconds without a version, after which a job may be suspended or cut off
KEPT_FOR, KEPT = 3600.0, 100  # seconds that a page outlasts its client, and the most such pages


@dataclass
class _Page:
    client: str  # which sends it
    html: str = ""
    if_silent: str | None = None  # shown in its place if the client is not heard from; None once the job has ended
    updated: float = 0.0
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    tabs: dict[str, float] = field(default_factory=dict)  # that await the ending, with when each stops counting as open

    @property
    def age(self) -> float:
        return time.monotonic() - self.updated

    def forget_closed_tabs(self) -> None:
        self.tabs = {tab: until for tab, until in self.tabs.items() if until > time.monotonic()}


_PAGES: dict[str, _Page] = {}  # by their secrets


class _Handler(web.RequestHandler):
    def initialize(self, scheduler: Any) -> None:
        self.scheduler = scheduler


class _JobPage(_Handler):
    async def get(self, secret: str) -> None:
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("Cache-Control", "no-store")
        _forget_old_pages(self.scheduler)
        if (page := _PAGES.get(secret)) is None:
            self.set_status(404)
            self.write("No job is known at this address.")
            return
        if (tab := self.get_argument("tab", "")) and page.if_silent:
            page.tabs[tab] = time.monotonic() + LONG_POLL + WATCHING
            with suppress(TimeoutError):
                await asyncio.wait_for(page.changed.wait(), LONG_POLL)
        if page.if_silent:
            is_silent = page.client not in self.scheduler.clients or page.age > SILENCE
            self.write(page.if_silent if is_silent else page.html)
        else:
            await self.finish(page.html)
            page.tabs.pop(tab, None)


class _DaskPages(_Handler):
    """Loading Bokeh takes as long as a small job, so a local cluster does it when someone first looks."""

    def get(self) -> None:
        from distributed.dashboard.scheduler import connect

        self.scheduler.http_application.applications.remove(self.application)
        connect(self.scheduler.http_application, self.scheduler.http_server, self.scheduler)
        self.redirect(f"./{self.request.path.rpartition('/')[2] or 'status'}")  # relative, in case of a proxy


def install(own: bool, dask_scheduler: Any) -> tuple[int, str]:
    """Returns the web server's port, and the prefix of its paths."""
    application, arguments = dask_scheduler.http_application, {"scheduler": dask_scheduler}
    prefix = _prefix(application)
    if not getattr(application, "serves_dfunnel", False):
        application.serves_dfunnel = True
        application.add_handlers(".*", [(rf"{re.escape(prefix)}/dfunnel/(\w*)", _JobPage, arguments)])
        if own:
            application.add_application(web.Application([(r"/.*", _DaskPages, arguments)]))
    return int(dask_scheduler.http_server.port), prefix


def _prefix(application: Any) -> str:
    """Such as "/dask", or "". A scheduler keeps its --dashboard-prefix only in its routes."""
    patterns = (rule.matcher.regex.pattern for rule in application.wildcard_router.rules)
    return next((pattern.rpartition("/statics/")[0] for pattern in patterns if "/statics/" in pattern), "")


async def publish(secret: str, client: str, html: str, if_silent: str | None, dask_scheduler: Any) -> None:
    """A job's last version returns once every open tab has it, since a local scheduler is about to go."""
    page = _PAGES.setdefault(secret, _Page(client))
    page.html, page.if_silent, page.updated = html, if_silent, time.monotonic()
    page.changed.set()
    page.changed = asyncio.Event()
    page.forget_closed_tabs()
    _forget_old_pages(dask_scheduler)
    while if_silent is None and page.tabs and page.age < DELIVERY:
        await asyncio.sleep(0.005)


def _forget_old_pages(scheduler: Any) -> None:
    left = sorted((page.age, secret) for secret, page in _PAGES.items() if page.client not in scheduler.clients)
    for rank, (age, secret) in enumerate(left):
        if age > KEPT_FOR or rank >= KEPT:
            del _PAGES[secret]
