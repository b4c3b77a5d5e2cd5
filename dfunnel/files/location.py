"""A path on this machine, or any URL that fsspec knows."""

import functools
import glob
import io
import json
import os
import posixpath
import re
import secrets
import shutil
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, TypeVar
from urllib.parse import unquote

import fsspec

from dfunnel.errors import Refusal
from dfunnel.files.sync import parent_folders, sync
from dfunnel.text import redact

AHEAD = 16  # requests to a remote store at once, which hides most of each round trip
PARTIAL = re.compile(r"\.[0-9a-f]{16}\.partial")  # the name of a file that is still being written
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True, repr=False)
class Location:
    """Prints without its credentials, so that it is safe in any message."""

    url: str
    inner: str = ""  # a path below it

    @classmethod
    def of(cls, given: "str | os.PathLike[str]") -> "Location":
        url = os.fspath(given).removeprefix("file://")
        return cls(url if "://" in url else os.path.abspath(os.path.expanduser(url)))

    def __truediv__(self, name: str) -> "Location":
        return Location(self.url, f"{self.inner}/{name}" if self.inner else name)

    def __repr__(self) -> str:
        return redact(posixpath.join(self.url, self.inner) if self.inner else self.url)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def fs(self) -> Any:
        return _file_system(self.url)[0]

    @property
    def path(self) -> str:
        """As `fs` knows it."""
        root = self.url if self.is_local else _file_system(self.url)[1]
        return f"{root.rstrip('/')}/{self.inner}".removeprefix("" if root else "/") if self.inner else root

    @property
    def real_path(self) -> str:
        """With links followed."""
        return os.path.realpath(self.path) if self.is_local else self.path

    @property
    def name(self) -> str:
        return os.path.basename(self.path.rstrip("/"))

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.path)[1].lower()

    @property
    def parent(self) -> "Location":
        if self.inner:
            return Location(self.url, posixpath.dirname(self.inner))
        return Location(os.path.dirname(self.url.rstrip("/")))

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def is_folder(self) -> bool:
        return bool(self.fs.isdir(self.path))

    def is_vacant(self) -> bool:
        """Whether no file is here or below. Some object stores go on listing a folder that was emptied."""
        return all((self / name).is_vacant() for name in self.children()) if self.is_folder() else not self.exists()

    def children(self) -> list[str]:
        if not self.is_folder():
            return []
        return sorted(os.path.basename(path.rstrip("/")) for path in self.fs.ls(self.path, detail=False))

    def files(self) -> list[str]:
        """The paths of all the files below this folder."""
        if not self.is_local:
            found = self.fs.find(self.path) if self.is_folder() else ()
            return [path[len(self.path) :].lstrip("/") for path in found if not path.endswith("/")]
        folders = ((path[len(self.path) + 1 :].replace(os.sep, "/"), names) for path, _, names in os.walk(self.path))
        return [f"{folder}/{name}" if folder else name for folder, names in folders for name in names]

    def read(self) -> bytes:
        if self.is_local:
            with open(self.path, "rb", buffering=0) as file:
                return file.read()
        return bytes(self.fs.cat_file(self.path))

    def open(self) -> IO[bytes]:
        """For a file that may be too large to read whole."""
        stream: IO[bytes] = open(self.path, "rb") if self.is_local else self.fs.open(self.path)  # noqa: SIM115
        return stream

    def text(self) -> io.StringIO:
        """A file of the user's, as lines of text."""
        try:
            return io.StringIO(self.read().decode("utf-8-sig"), newline=None)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise Refusal(f"{self}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
        except OSError as error:
            raise Refusal(f"{self} cannot be read: {error.strerror or 'no such file'}") from None

    def json(self) -> Any:
        try:
            return json.load(self.text())
        except json.JSONDecodeError as error:
            raise Refusal(f"{self}, line {error.lineno}: this is not valid JSON ({error.msg})") from None
        except RecursionError:
            raise Refusal(f"{self}: its JSON is nested too deeply") from None

    def write(self, data: "bytes | memoryview") -> None:
        with self.writing() as file:
            file.write(data)

    def write_all(self, files: Mapping[str, "bytes | memoryview"]) -> None:
        """Files below this folder. None replaces an old one until all of them are on the disk."""
        if not self.is_local:
            list(self.each(lambda name: (self / name).write(files[name]), files))
            return
        partials = {name: posixpath.join(posixpath.dirname(name), _partial_name()) for name in files}
        try:
            for name, partial in partials.items():
                (self / partial).put(files[name])
            sync(self.path, partials.values())
            for name, partial in partials.items():
                (self / partial).move_to(self / name)
        except BaseException:
            self.remove_files(partials.values())
            raise
        sync(self.path, parent_folders(files))

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """The file appears whole or not at all."""
        if not self.is_local:
            yield (buffer := io.BytesIO())
            self.fs.pipe_file(self.path, buffer.getvalue())
            return
        partial = Location(os.path.dirname(self.path)) / _partial_name()
        os.makedirs(partial.url, exist_ok=True)
        try:
            with open(partial.path, "wb") as file:
                yield file
            os.replace(partial.path, self.path)
        except BaseException:
            partial.remove()
            raise

    def put(self, data: "bytes | memoryview") -> None:
        """Write a file that nobody will look at until something else says that it is there."""
        if not self.is_local:
            self.write(data)
            return
        if not os.path.isdir(folder := os.path.dirname(self.path)):
            os.makedirs(folder, exist_ok=True)
        with open(self.path, "wb") as file:
            file.write(data)

    def move_to(self, target: "Location") -> None:
        """A file, or on this machine a folder, within one file system."""
        if self.is_local:
            os.makedirs(os.path.dirname(target.path), exist_ok=True)
            os.replace(self.path, target.path)
        else:
            self.fs.cp_file(self.path, target.path)
            self.fs.rm_file(self.path)

    def remove_files(self, names: Collection[str]) -> None:
        """Delete some files below this folder, and the folders that they leave empty."""

        def remove(name: str) -> None:
            with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                self.fs.rm_file((self / name).path)

        list(self.each(remove, names))
        for folder in sorted(parent_folders(names), reverse=True):
            (self / folder).remove_if_empty()

    def remove_if_empty(self) -> None:
        if self.is_local:
            with suppress(OSError):
                os.rmdir(self.path)

    def remove(self) -> None:
        """Delete this file or folder, if it is there. Its name is never read as a pattern."""
        with suppress(FileNotFoundError):
            if not self.is_folder():
                self.fs.rm_file(self.path)
            elif self.is_local:
                shutil.rmtree(self.path)
            elif files := self.fs.find(self.path):
                self.fs.rm([glob.escape(file) for file in files])

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """`map` for work on the files below here. On a remote store each is a round trip, so several run ahead."""
        if self.is_local:
            yield from map(function, items)
            return
        with ThreadPoolExecutor(AHEAD) as pool:
            pending: deque[Future[R]] = deque()
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > AHEAD:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def store(self, read_only: bool = True) -> Any:
        """This folder as a Zarr store."""
        from zarr.storage import FsspecStore, LocalStore

        if self.is_local:
            return LocalStore(self.path, read_only=read_only)
        return FsspecStore.from_mapper(self.fs.get_mapper(self.path), read_only=read_only)


def _partial_name() -> str:
    return f".{secrets.token_hex(8)}.partial"


@functools.lru_cache(maxsize=64)
def _file_system(url: str) -> tuple[Any, str]:
    if "://" not in url:
        return fsspec.filesystem("file"), url
    is_s3, options = url.startswith("s3://"), dict[str, Any]()
    if is_s3:
        options["use_listings_cache"] = False  # other machines write here too
        if match := re.fullmatch(r"s3://([^/:]+):([^@]+)@(.*)", url):
            options |= {"key": unquote(match[1]), "secret": unquote(match[2])}
            url = f"s3://{match[3]}"
    try:
        fs, path = fsspec.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        remedy = "install dfunnel with its s3 extra" if is_s3 else str(error)
        raise Refusal(f"{redact(url)} cannot be opened: {remedy}") from None
    return fs, path
