"""Find the images that a user means: a folder, a glob, a list file, an archive, an array, or things in memory."""

import glob
import json
import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import numpy as np
from fsspec.utils import glob_translate

from dfunnel.errors import Refusal, Unreadable, require
from dfunnel.files.archive import SUFFIXES as ARCHIVES
from dfunnel.files.archive import Archived, members_of, split_archive
from dfunnel.files.location import Location
from dfunnel.files.names import WHOLE
from dfunnel.files.remote import is_http
from dfunnel.files.snapshot import Snapshot
from dfunnel.files.tables import read_file_list
from dfunnel.files.walk import walk, without_clutter
from dfunnel.images.arrays import NpyFile, from_array, from_list
from dfunnel.images.collection import Collection
from dfunnel.images.decode import TIFF_SUFFIXES, explained, looks_like_image, open_image
from dfunnel.rows import Array, checksum, objects
from dfunnel.text import common_start, count

PAGED = (*TIFF_SUFFIXES, ".gif", ".apng")  # opened while listing, to count their pages
_READ = ".jpg .jpeg .jpe .jfif .mpo .png .bmp .webp .pbm .pgm .ppm .pnm .pfm .jp2 .j2k .avif .heic .heif"
_NOT_READ = ".arw .cr2 .cr3 .czi .dcm .dng .exr .jxl .lif .nd2 .nef .orf .psd .raf .rw2 .svg .tga"  # so each gets a row
_ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")
IMAGE_SUFFIXES = frozenset((*PAGED, *_READ.split(), *_NOT_READ.split()))


@dataclass(frozen=True)
class Listing:
    images: Collection
    files: Snapshot | None = None  # that the images come from, if they are not in memory
    notes: tuple[str, ...] = ()
    source: Location | None = None  # as the user named it
    boxes_digest: str = ""

    def retaken(self) -> tuple[Listing, Array]:
        """With the files as they are now, and the rows whose files have changed."""
        if self.files is None:
            return self, np.empty(0, int)
        now = self.files.retaken()
        changed = set(now.names[(now.stamps != self.files.stamps).any(axis=1)])
        is_packed = self._is_packed
        rows = [row for row, key in enumerate(self.images.keys if changed else ()) if is_packed or key in changed]
        return replace(self, files=now), np.array(rows, int)

    @property
    def root(self) -> str:
        """The folder that its names start from, as in `roots`."""
        return f"{self.images.origin.url.rstrip('/')}/"

    def roots(self) -> list[str]:
        """The folders that hold all the files, and that their names could start from: the outermost first."""
        if self.files is None or self._is_packed:
            return []
        shared = f"{self.files.root.url.rstrip('/')}/{common_start(self.files.names.tolist())}"
        return [shared[: slash.end()] for slash in re.finditer("(?<![:/])/(?!/)", shared)]

    def names_from(self, root: str, names: Iterable[str]) -> list[str]:
        start = self.root
        return [(start + name)[len(root) :] for name in names]

    def from_root(self, root: str) -> Listing:
        assert self.files is not None
        origin, keys = Location(root[:-1] or "/"), objects(self.names_from(root, self.images.keys))
        files = Snapshot.take(origin, self.names_from(root, self.files.names))
        return replace(self, images=replace(self.images, origin=origin, keys=keys), files=files)

    def stamps(self) -> Array:
        """Of each row's file, as in `Snapshot`. Rows of archives or arrays all share the second number."""
        assert self.files is not None
        if self._is_packed:
            return np.tile([0, checksum([self.files.stamps])], (len(self.images), 1))
        index = {name: row for row, name in enumerate(self.files.names.tolist())}
        return self.files.stamps[[index[key] for key in self.images.keys.tolist()]]

    @property
    def _is_packed(self) -> bool:
        """Whether any of its files may hold any row."""
        return type(self.images.origin) is not Location


def find_images(images: Any, avoid: Iterable[Location] = ()) -> Listing:
    """List `images`, leaving out the folders to `avoid`. Files come sorted, unless they were given as a Python list."""
    if isinstance(images, str | os.PathLike):
        listing = replace(_from_path(Location.of(images), avoid), source=Location.of(images))
    elif hasattr(images, "ndim") and images.dtype.kind in "buif":
        listing = Listing(from_array(images))
    else:
        require(isinstance(images, Iterable), f"images must be a path, an array or a list, not {type(images).__name__}")
        items = list(images)
        if items and all(isinstance(item, str | os.PathLike) for item in items):
            root, names = _below_root([Location.of(item).url for item in items], None)
            listing = Listing(_paged(Collection.of(root, names)), Snapshot.take(root, names))
        else:
            listing = Listing(from_list(items))
    where = f" in {Location.of(images)}" if isinstance(images, str | os.PathLike) else ""
    require(len(listing.images), "; ".join((f"there are no images{where}", *listing.notes)))
    return listing


def _from_path(location: Location, avoid: Iterable[Location]) -> Listing:
    notes: list[str] = []
    avoided = {place.real_path for place in avoid}
    if archive := split_archive(location):
        return _from_archive(*archive)
    if any((location / name).exists() for name in _ZARR_FILES):
        return _from_zarr(location)
    if location.is_folder():
        root, entries = location, list(walk(location, avoided, notes))
    elif location.exists():
        if location.suffix == ".npy":
            return Listing(from_array(NpyFile.open(location)), Snapshot.take(location.parent, [location.name]))
        if _is_image(location):
            root, names = location.parent, [location.name]
        else:
            root, names = _below_root(read_file_list(location, IMAGE_SUFFIXES), location.parent)
        return _from_files(Snapshot.take(root, sorted(set(names))), notes)
    else:
        require(
            glob.has_magic(location.url), f"{location} does not exist{', or cannot be listed' * is_http(location.url)}"
        )
        root = location = Location(location.url.replace("\\", "/"))
        while glob.has_magic(root.url):
            root = root.parent
        pattern = location.url[len(root.url) :].strip("/")
        found, wanted = walk(root, avoided, notes, None if "**" in pattern else pattern.count("/")), _glob(pattern)
        entries = [entry for entry in found if wanted.match(entry[0])]

    names = [entry[0] for entry in entries]
    shards = sorted(name for name in names if name.lower().endswith(ARCHIVES))
    if shards and not any(map(has_image_suffix, names)):
        members = {f"{shard}/{name}": each for shard in shards for name, each in members_of(root / shard).items()}
        return _from_members(Archived(root.url, members=members), Snapshot.take(root, shards))
    images = set(_images_among(root, names, notes))
    return _from_files(Snapshot.of(root, sorted(entry for entry in entries if entry[0] in images), listed=True), notes)


def _glob(pattern: str) -> re.Pattern[str]:
    return re.compile(glob_translate(pattern), re.IGNORECASE)


def _from_archive(archive: Location, inner: str) -> Listing:
    """Names start below the last folder of `inner` that holds no pattern, as they would on a disk."""
    members, folder, pattern = members_of(archive), inner, "**"
    if any(posixpath.join(inner, name) in members for name in _ZARR_FILES):
        require(archive.suffix == ".zip", f"{archive} holds a Zarr array; unpack it")
        return _from_zarr(Location(f"zip://{inner}::{archive.url}"))
    if inner in members:
        folder, pattern = posixpath.dirname(inner), glob.escape(posixpath.basename(inner))
    elif glob.has_magic(inner) and not any(name.startswith(f"{inner}/") for name in members):
        while glob.has_magic(folder):
            folder = posixpath.dirname(folder)
        pattern = inner[len(folder) :].lstrip("/")
    start, wanted = posixpath.join(folder, ""), _glob(pattern)
    below = {name[len(start) :]: each for name, each in members.items() if name.startswith(start)}
    chosen = {name: each for name, each in below.items() if wanted.match(name)}
    root = Archived(posixpath.join(archive.url, folder).rstrip("/"), members=chosen)
    return _from_members(root, Snapshot.take(archive.parent, [archive.name]))


def _from_members(root: Archived, archives: Snapshot) -> Listing:
    notes: list[str] = []
    names = sorted(_images_among(root, without_clutter(root.members, set(), notes), notes))
    return Listing(_paged(Collection.of(root, names)), archives, tuple(notes))


def _from_files(files: Snapshot, notes: list[str]) -> Listing:
    return Listing(_paged(Collection.of(files.root, files.names)), files, tuple(notes))


def _from_zarr(location: Location) -> Listing:
    import zarr

    try:
        node = zarr.open(location.store(), mode="r")
        arrays = [node] if isinstance(node, zarr.Array) else [each for _, each in node.arrays() if each.ndim in (3, 4)]
    except json.JSONDecodeError, RecursionError:
        raise Refusal(f"{location} is damaged: its metadata cannot be parsed") from None
    require(len(arrays) == 1, f"{location} holds {len(arrays)} arrays of images; give the path of one")
    files = Snapshot.of(location, sorted(walk(location, set(), [], hidden=True)), listed=True)
    return Listing(from_array(arrays[0]), files)


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def _is_image(file: Location) -> bool:
    if file.suffix in IMAGE_SUFFIXES:
        return True
    with suppress(OSError, Unreadable), explained():
        return looks_like_image(file.read(0, 16))
    return False


def _images_among(root: Location, names: list[str], notes: list[str]) -> list[str]:
    others = [name for name in names if not has_image_suffix(name)]
    verdicts = root.each(lambda name: _is_image(root / name), others)
    if skipped := {name for name, verdict in zip(others, verdicts, strict=True) if not verdict}:
        notes.append(f"left out {count(len(skipped), 'file')} that held no image, such as {min(skipped)}")
    return [name for name in names if name not in skipped]


def _below_root(paths: list[str], home: Location | None) -> tuple[Location, list[str]]:
    """A folder that holds all the paths (`home` if it does), and the paths below it."""
    signed = any("://" in path and "?" in path for path in paths)
    require(not signed, "listed URLs cannot have queries, which would become part of the images' names")
    if not any("://" in path for path in paths) and home is not None and not home.is_local:
        return home, [posixpath.normpath(path) for path in paths]
    urls = [
        path if "://" in path else os.path.normpath(os.path.join(home.path if home else "", path)) for path in paths
    ]
    if home and urls and not os.path.exists(urls[0]) and os.path.exists(paths[0]):
        urls = [os.path.abspath(path) for path in paths]  # listed from the working folder, as `find` does
    shared = common_start(urls)  # cut back to a folder below; `commonpath` would mangle a URL
    root = (
        home.path
        if home and shared.startswith(home.path + os.sep)
        else shared[: shared.replace(os.sep, "/").rfind("/")]
    )
    remote = any("://" in url for url in urls)
    require(not remote or root.partition("://")[2], "listed images must all be in one bucket or on one file system")
    names = [url[len(root) + 1 :].replace(os.sep, "/") for url in urls]
    return Location(root or "/"), list(map(unquote, names)) if is_http(root) else names


def _paged(collection: Collection) -> Collection:
    """With a row for each page."""
    sets = set[frozenset[str]]()  # of files that each hold a channel of one image

    def pages(key: str) -> int:
        with suppress(Unreadable), explained():
            decoder = open_image(collection.origin / key)
            for names in getattr(decoder, "channel_files", list)():
                sets.add(frozenset(posixpath.join(posixpath.dirname(key), name) for name in names))
            return decoder.pages()
        return 1

    rows = [row for row, key in enumerate(collection.keys) if key.lower().endswith(PAGED)]
    counts = np.ones(len(collection), int)
    counts[rows] = list(collection.origin.each(pages, collection.keys[rows].tolist()))
    listed = set(collection.keys) if sets else set()
    for files in (sorted(files & listed) for files in sets):
        remedy = "save them as one file, or choose one channel with a glob"
        require(
            len(files) < 2, f"{' and '.join(files[:2])} hold channels of one image, which would move apart; {remedy}"
        )
    numbers = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return replace(
        collection, keys=collection.keys.repeat(counts), parts=np.where(counts.repeat(counts) > 1, numbers, WHOLE)
    )
