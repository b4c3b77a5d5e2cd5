"""A path on this machine, or any URL that fsspec knows."""

import glob
import io
import json
import os
import posixpath
import re
import secrets
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import quote, unquote

from dfunnel.errors import Refusal, require
from dfunnel.files.remote import RangeReader, fetch, file_system, is_http, store_faults
from dfunnel.files.sync import parent_folders, sync
from dfunnel.rows import checksum
from dfunnel.text import redact

AHEAD = 16  # requests to a remote store at once, which hides most of each round trip
SMALL = 4_000_000  # bytes of a remote file that cost less to fetch whole than in parts
BUFFER = 256_000  # bytes that a larger one is read in, at least
PARTIAL = re.compile(r"\.[0-9a-f]{16}\.partial")  # the name of a file that is still being written


@dataclass(frozen=True, repr=False)
class Location:
    """Prints without its credentials, so that it is safe in any message."""

    url: str
    inner: str = ""  # a path below it

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> Location:
        url = os.fspath(given).removeprefix("file://")
        return cls(url if "://" in url else os.path.abspath(os.path.expanduser(url)))

    def __truediv__(self, name: str) -> Location:
        return Location(self.url, f"{self.inner}/{name}" if self.inner else name)

    def __repr__(self) -> str:
        return redact(posixpath.join(self.url, self.inner) if self.inner else self.url)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def is_object_store(self) -> bool:
        """Whether it has only keys, so that one listing gives all the files below a folder."""
        return not self.is_local and self.fs.async_impl and not is_http(self.url)

    @property
    def fs(self) -> Any:
        return file_system(self.url)[0]

    @property
    def path(self) -> str:
        """As `fs` knows it."""
        root = self.url if self.is_local else file_system(self.url)[1]
        inner = quote(os.fsencode(self.inner)) if is_http(self.url) else self.inner
        return (f"{root.rstrip('/')}/{inner}" if root else inner) if inner else root

    @property
    def real_path(self) -> str:
        """With links followed."""
        return os.path.realpath(self.path) if self.is_local else self.path

    @property
    def name(self) -> str:
        return self.name_of(self.path)

    def name_of(self, path: str) -> str:
        """The last part of a path that `fs` gave."""
        name = os.path.basename(path.rstrip("/"))
        return unquote(name, errors="surrogateescape") if is_http(self.url) else name

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.path)[1].lower()

    @property
    def parent(self) -> Location:
        if self.inner:
            return Location(self.url, posixpath.dirname(self.inner))
        return Location(os.path.dirname(self.url.rstrip("/")))

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def is_folder(self) -> bool:
        if self.is_local:
            return os.path.isdir(self.path)
        if self.is_object_store:  # whose `isdir` lists all that is in it
            with suppress(FileNotFoundError):
                return bool(self.fs.info(self.path)["type"] == "directory")
            return False
        with suppress(OSError), store_faults(self.url, self.path):  # a web server may forbid its listings
            return bool(self.fs.isdir(self.path))
        return False

    def is_vacant(self) -> bool:
        """Whether no file is here or below. Some object stores go on listing a folder that was emptied."""
        return all((self / name).is_vacant() for name in self.children()) if self.is_folder() else not self.exists()

    def children(self) -> list[str]:
        if not self.is_folder():
            return []
        listed = self.fs.ls(self.path, detail=False)  # a folder made in S3's console is listed inside itself
        return sorted(self.name_of(path) for path in listed if path.rstrip("/") != self.path.rstrip("/"))

    def files(self) -> list[str]:
        """The paths of all the files below this folder."""
        if not self.is_local:
            found = self.fs.find(self.path) if self.is_folder() else ()
            names = [path[len(self.path) :].lstrip("/") for path in found if not path.endswith("/")]
            return list(map(unquote, names)) if is_http(self.url) else names
        folders = ((path[len(self.path) + 1 :].replace(os.sep, "/"), names) for path, _, names in os.walk(self.path))
        return [f"{folder}/{name}" if folder else name for folder, names in folders for name in names]

    def stamp(self) -> tuple[int, str]:
        """A file's size, and something that changes whenever it does."""
        if self.is_local:
            found = os.stat(self.path)
            return found.st_size, f"{found.st_ino} {found.st_ctime_ns}"
        with store_faults(self.url, self.path):
            info = self.fs.info(self.path)
        return len(self.read()) if info["size"] is None else info["size"], str(info)

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """The whole file, or as much of a range as it holds."""
        if self.is_local:
            with open(self.path, "rb", buffering=0 if stop is None else -1) as file:
                if stop is None:
                    return file.read()
                file.seek(start)
                return file.read(stop - start)
        return fetch(self.url, self.path, start, stop)

    def open(self) -> io.BufferedIOBase:
        """For a file that may be too large to read whole."""
        return open(self.path, "rb") if self.is_local else self._by_ranges()

    def _by_ranges(self) -> io.BufferedIOBase:
        size, _ = self.stamp()
        return io.BytesIO(self.read()) if size <= SMALL else io.BufferedReader(RangeReader(self.read, size), BUFFER)

    def checksum(self) -> int:
        with self.open() as file:
            return checksum(iter(lambda: file.read(SMALL), b""))

    def given_bytes(self) -> bytes:
        """A file that the user named."""
        try:
            return self.read()
        except OSError as error:
            raise Refusal(f"{self} cannot be read: {error.strerror or 'no such file'}") from None

    def text(self) -> io.StringIO:
        """A file of the user's, as lines that keep their endings. Bytes that are not UTF-8 become surrogates."""
        text = self.given_bytes().decode("utf-8-sig", "surrogateescape")
        require("\0" not in text[:100], f"{self}, line 1: this is not UTF-8 text; save the file as UTF-8")
        return io.StringIO(text, newline="")

    def json(self) -> Any:
        try:
            return json.load(self.text())
        except json.JSONDecodeError as error:
            raise Refusal(f"{self}, line {error.lineno}: this is not valid JSON ({error.msg})") from None
        except RecursionError:
            raise Refusal(f"{self}: its JSON is nested too deeply") from None

    def write(self, data: bytes | memoryview) -> None:
        if not self.is_local:
            with store_faults(self.url, self.path):
                self.fs.pipe_file(self.path, bytes(data))
            return
        with self.writing() as file:
            file.write(data)

    def write_all(self, files: Mapping[str, bytes | memoryview]) -> None:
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
            with tempfile.NamedTemporaryFile() as copy:
                yield copy.file
                copy.flush()
                with store_faults(self.url, self.path):
                    self.fs.put_file(copy.name, self.path)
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

    def put(self, data: bytes | memoryview) -> None:
        """Write a file that nobody will look at until something else says that it is there."""
        if not self.is_local:
            self.write(data)
            return
        try:
            file = open(path := self.path, "wb")  # noqa: SIM115
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            file = open(path, "wb")  # noqa: SIM115
        with file:
            file.write(data)

    def move_to(self, target: Location) -> None:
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

    def each[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """`map` for work on the files below here. On a remote store each is a round trip, so several run ahead."""
        if self.is_local or not self.fs.async_impl:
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
