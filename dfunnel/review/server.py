"""The page and its requests, on loopback. Every address starts with a secret, since other users share loopback."""

import asyncio
import json
import secrets
import socket
from importlib.resources import files
from typing import Any

from tornado import httpserver, netutil, web

from dfunnel.annotations.landmarks.points import MAX_COORDINATE
from dfunnel.errors import Failure, Refusal, Unreadable, require, require_range
from dfunnel.review.index import Query
from dfunnel.review.review import Review
from dfunnel.review.table import Points
from dfunnel.text import printable

LOOPBACK = "127.0.0.1"
HOSTS = (LOOPBACK, "localhost", "[::1]")  # on any port, for tunnels. Any other name may be a site's that leads here.
MAX_BODY = 1_000_000  # bytes: far more than the most landmarks need
STATIC = files("dfunnel.review") / "static"
TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Handler(web.RequestHandler):
    """An error is answered as JSON, with a message for the page to show."""

    @property
    def review(self) -> Review:
        review: Review = self.settings["review"]
        return review

    def set_default_headers(self) -> None:
        for name, value in HEADERS.items():
            self.set_header(name, value)

    def prepare(self) -> None:
        secret = self.request.path[1:].partition("/")[0]
        if self.request.host_name not in HOSTS:
            raise web.HTTPError(403, reason=f"Open the page at {LOOPBACK}")
        if not secrets.compare_digest(secret.encode(), self.settings["secret"].encode()):
            raise web.HTTPError(404, reason="Open the address that dfunnel review printed last")

    def log_exception(self, *_: Any) -> None:
        """The page shows it; a log would also show the secret."""

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details["exc_info"][1] if "exc_info" in details else web.HTTPError(status_code)
        if isinstance(error, web.HTTPError):
            message = self._reason
        elif isinstance(error, Refusal | Unreadable | Failure | OSError):
            self.set_status(400 if isinstance(error, Refusal) else 404 if isinstance(error, Unreadable) else 500)
            message = str(error)
        else:
            message = f"{type(error).__name__}: {error}"
        self.finish({"error": printable(message)})

    def row(self, given: str | int) -> int:
        if not 0 <= int(given) < len(self.review.index):
            raise web.HTTPError(404, reason="There is no such row")
        return int(given)

    def body(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.request.body))
        except RecursionError, TypeError, ValueError:
            raise Refusal("the request must be a JSON object") from None


class _Static(_Handler):
    def get(self, name: str) -> None:
        file = STATIC / (name or "index.html")
        if not file.is_file():
            raise web.HTTPError(404)
        self.set_header("Content-Type", f"{TYPES[file.name.rpartition('.')[2]]}; charset=utf-8")
        self.write(file.read_bytes())


class _Elsewhere(_Handler):
    def prepare(self) -> None:
        super().prepare()
        if self.request.path.count("/") > 1:
            raise web.HTTPError(404)
        self.redirect(f"{self.request.path}/")


class _Overview(_Handler):
    def get(self) -> None:
        self.write(self.review.overview())


class _Rows(_Handler):
    def get(self) -> None:
        def text(name: str) -> str:
            return self.get_query_argument(name, "")

        try:
            least, most = float(text("least") or Query.least), float(text("most") or Query.most)
            place, near = int(text("place") or 0), self.row(text("near")) if text("near") else None
        except ValueError:
            raise Refusal("least, most, place and near must be numbers") from None
        sort, marked = text("sort") or self.review.index.sorts[0], {"yes": True, "no": False}.get(text("marked"))
        query = Query(sort, bool(text("reverse")), text("search"), text("status"), marked, least, most)
        self.write(self.review.page(query, place, near))


class _Row(_Handler):
    def get(self, row: str) -> None:
        self.write(self.review.entry(self.row(row)))

    def post(self, row: str) -> None:
        body = self.body()
        self.review.correct(self.row(row), _points(body.get("points")), bool(body.get("forget")))
        self.get(row)


class _Picture(_Handler):
    async def get(self, row: str, which: str) -> None:
        format, data = await asyncio.to_thread(self.review.picture, self.row(row), which == "aligned")
        self.set_header("Content-Type", f"image/{format}")
        self.write(data)

    def compute_etag(self) -> None:
        """Nothing is cached, so hashing a large picture would be wasted."""


class _Names(_Handler):
    def post(self) -> None:
        old, new = map(self.body().get, ("old", "new"))
        require(all(isinstance(name, str | None) for name in (old, new)), "a landmark's name must be text")
        self.review.rename(old, new)
        self.write({})


def _points(given: Any) -> Points:
    def is_point(point: Any) -> bool:
        is_pair = isinstance(point, list) and len(point) == 2 and all(type(value) in (int, float) for value in point)
        return is_pair and all(abs(value) < MAX_COORDINATE / 2 for value in point)

    is_valid = isinstance(given, dict) and all(point is None or is_point(point) for point in given.values())
    require(is_valid, "points must give each name an x and a y, or null")
    return {name: point and (float(point[0]), float(point[1])) for name, point in given.items()}


def listen(port: int) -> list[socket.socket]:
    """Port 0 is any free one."""
    require_range("port", port, 0, 65535)
    try:
        return netutil.bind_sockets(port, LOOPBACK)
    except OSError as error:
        raise Refusal(f"port {port} cannot be used ({error.strerror}); choose another with --port") from None


def serve(review: Review, sockets: list[socket.socket]) -> str:
    """Starts to answer in the running event loop, and returns the page's address."""
    secret = secrets.token_hex(16)
    routes: dict[str, type[_Handler]] = {
        r"(|\w+\.\w+)": _Static,
        r"overview": _Overview,
        r"rows": _Rows,
        r"rows/(\d{1,12})": _Row,
        r"rows/(\d{1,12})/(original|aligned)": _Picture,
        r"names": _Names,
    }
    application = web.Application(
        [(rf"/\w+/{pattern}", handler) for pattern, handler in routes.items()],
        default_handler_class=_Elsewhere,
        log_function=lambda _: None,
        review=review,
        secret=secret,
    )
    httpserver.HTTPServer(application, max_body_size=MAX_BODY).add_sockets(sockets)
    return f"http://{LOOPBACK}:{sockets[0].getsockname()[1]}/{secret}/"
