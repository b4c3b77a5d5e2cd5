"""Find the images that a user means: a folder, a glob, a list file, a Zarr array, or things in memory."""

import glob
import hashlib
import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from fsspec.utils import glob_translate

from dfunnel.errors import Refusal, Unreadable, require
from dfunnel.io.collection import WHOLE, Collection
from dfunnel.io.decode import TIFF_SUFFIXES, explained, looks_like_image, open_image
from dfunnel.io.location import Location
from dfunnel.io.tables import read_file_list
from dfunnel.text import count

RECORD = "dfunnel.json"  # marks a folder that dfunnel wrote
PAGED = (*TIFF_SUFFIXES, ".gif", ".apng")  # opened while listing, to count their pages
_READ = ".jpg .jpeg .jpe .jfif .mpo .png .bmp .webp .pbm .pgm .ppm .pnm .pfm .jp2 .j2k .avif .heic .heif"
_NOT_READ = ".arw .cr2 .cr3 .czi .dcm .dng .exr .jxl .lif .nd2 .nef .orf .psd .raf .rw2 .svg .tga"  # so each gets a row
IMAGE_SUFFIXES = frozenset((*PAGED, *_READ.split(), *_NOT_READ.split()))
_LITTER = frozenset((".ds_store", "thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found", ".directory"))
Entry = tuple[str, str]  # a path below the root, and a stamp that changes when the file does


@dataclass(frozen=True)
class Listing:
    collection: Collection
    digest: str = ""  # of the names, sizes and times of the files
    notes: tuple[str, ...] = ()
    boxes_digest: str = ""


def is_litter(name: str) -> bool:
    return name.lower() in _LITTER or name.startswith("._")


def find_images(images: Any, avoid: Iterable[Location] = ()) -> Listing:
    """List `images`, leaving out the folders to `avoid`. Files come sorted, unless they were given as a Python list."""
    if isinstance(images, str | os.PathLike):
        listing = _from_path(Location.of(images), avoid)
    elif hasattr(images, "ndim") and images.dtype.kind in "buif":
        listing = Listing(_from_array(getattr(images, "data", images) if hasattr(images, "dims") else images))
    else:
        require(isinstance(images, Iterable), f"images must be a path, an array or a list, not {type(images).__name__}")
        items = list(images)
        if items and all(isinstance(item, str | os.PathLike) for item in items):
            listing = Listing(_paged(Collection.of(*_below_root([Location.of(item).url for item in items], None))))
        else:
            listing = Listing(Collection.of([np.asarray(item) for item in items], range(len(items))))
    where = f" in {Location.of(images)}" if isinstance(images, str | os.PathLike) else ""
    require(len(listing.collection), "; ".join((f"there are no images{where}", *listing.notes)))
    return listing


def _from_array(array: Any) -> Collection:
    shaped = array.ndim in (3, 4) and min(array.shape[1:3]) > 4
    wanted = "(images, height, width) or (images, height, width, channels)"
    require(shaped, f"an array of images is {wanted}, not {array.shape}; put a single image in a list")
    return Collection.of(array, range(array.shape[0]))


def _from_path(location: Location, avoid: Iterable[Location]) -> Listing:
    notes: list[str] = []
    avoided = {os.path.realpath(place.path) if place.is_local else place.path for place in avoid}
    if location.is_folder():
        if any((location / name).exists() for name in ("zarr.json", ".zarray", ".zgroup")):
            return _from_zarr(location)
        root, entries = location, _images_among(location, _walk(location, avoided, notes), notes)
    elif location.exists():
        if _is_image(location):
            root, names = location.parent, [location.name]
        else:
            root, names = _below_root(read_file_list(location, IMAGE_SUFFIXES), location.parent)
        entries = [(name, _stamp(root / name)) for name in dict.fromkeys(names)]
    else:
        require(glob.has_magic(location.url), f"{location} does not exist")
        root = location
        while glob.has_magic(root.url):
            root = root.parent
        wanted = re.compile(glob_translate(location.url[len(root.url) :].lstrip("/")), re.IGNORECASE)
        depth = None if "**" in location.url else location.url[len(root.url) :].strip("/").count("/")
        found = (entry for entry in _walk(root, avoided, notes, depth) if wanted.match(entry[0]))
        entries = _images_among(root, found, notes) if root.is_folder() else []
    entries.sort()
    return Listing(_paged(Collection.of(root, [name for name, _ in entries])), _digest(entries), tuple(notes))


def _from_zarr(location: Location) -> Listing:
    import zarr

    node = zarr.open(location.store(), mode="r")
    arrays = [node] if isinstance(node, zarr.Array) else [array for _, array in node.arrays() if array.ndim in (3, 4)]
    require(len(arrays) == 1, f"{location} holds {len(arrays)} arrays of images; give the path of one")
    return Listing(_from_array(arrays[0]), _digest(sorted(_walk(location, set(), [], hidden=True))))


def _walk(
    root: Location, avoided: set[str], notes: list[str], depth: int | None = None, hidden: bool = False
) -> Iterator[Entry]:
    """Every file, once even through links that loop, but none in hidden folders or in dfunnel's own output."""
    folders, links, seen = [""], list[str](), set(avoided)
    while folders or links:
        inner = folders.pop() if folders else links.pop(0)  # a folder's own name comes before a link to it
        folder = root / inner.rstrip("/") if inner else root
        real = os.path.realpath(folder.path) if root.is_local else folder.path
        if real in seen or not folder.is_folder():
            continue
        seen.add(real)
        if inner and ((folder.name.startswith(".") and not hidden) or (folder / RECORD).exists()):
            notes.append(
                f"left out the folder {inner}, which is {'hidden' if folder.name[0] == '.' else 'a run of dfunnel'}"
            )
            continue
        for name, kind, stamp in _scan(folder):
            if is_litter(name):
                continue
            if kind == "file":
                yield inner + name, stamp
            elif depth is None or inner.count("/") < depth:
                (links if kind == "link" else folders).append(f"{inner}{name}/")
        links.sort()


def _scan(folder: Location) -> Iterator[tuple[str, str, str]]:
    if not folder.is_local:
        for info in folder.fs.ls(folder.path, detail=True):
            if info["name"].rstrip("/") != folder.path.rstrip("/"):
                yield posixpath.basename(info["name"].rstrip("/")), info["type"], _remote_stamp(info)
        return
    try:
        with os.scandir(folder.path) as entries:
            for entry in entries:
                if _is_folder(entry):
                    yield entry.name, "link" if entry.is_symlink() else "directory", ""
                elif (stamp := _local_stamp(entry)) != "special":
                    yield entry.name, "file", stamp
    except PermissionError:
        raise Refusal(f"the folder {folder} may not be read; change its permissions or move it away") from None


def _is_folder(entry: "os.DirEntry[str]") -> bool:
    with suppress(OSError):  # a link that points to itself
        return entry.is_dir()
    return False


def _local_stamp(file: "os.DirEntry[str] | str") -> str:
    with suppress(OSError, ValueError):
        found = os.stat(file) if isinstance(file, str) else file.stat()
        return f"{found.st_size} {found.st_mtime_ns}" if stat.S_ISREG(found.st_mode) else "special"
    return "absent"


def _remote_stamp(info: dict[str, Any]) -> str:
    return " ".join(str(info[key]) for key in ("size", "ETag", "etag", "mtime", "updated") if key in info)


def _stamp(file: Location) -> str:
    with suppress(FileNotFoundError):
        return _local_stamp(file.path) if file.is_local else _remote_stamp(file.fs.info(file.path))
    return "absent"


def _is_image(file: Location) -> bool:
    if file.suffix in IMAGE_SUFFIXES:
        return True
    with suppress(OSError):
        return looks_like_image(file.fs.cat_file(file.path, 0, 16))
    return False


def _images_among(root: Location, entries: Iterable[Entry], notes: list[str]) -> list[Entry]:
    images, others = list[Entry](), list[Entry]()
    for entry in entries:
        (images if entry[0][entry[0].rfind(".") :].lower() in IMAGE_SUFFIXES else others).append(entry)
    verdicts = _each(root, lambda entry: _is_image(root / entry[0]), others)
    if skipped := [name for (name, _), verdict in zip(others, verdicts, strict=True) if not verdict]:
        notes.append(f"left out {count(len(skipped), 'file')} that held no image, such as {min(skipped)}")
    return images + [entry for entry, verdict in zip(others, verdicts, strict=True) if verdict]


def _each(root: Location, function: Any, items: list[Any]) -> list[Any]:
    if root.is_local:
        return [function(item) for item in items]
    with ThreadPoolExecutor(32) as pool:  # each is a round trip
        return list(pool.map(function, items))


def _below_root(paths: list[str], home: Location | None) -> tuple[Location, list[str]]:
    """A folder that holds all the paths (`home` if it does), and the paths below it."""
    if not any("://" in path for path in paths) and home is not None and not home.is_local:
        return home, [posixpath.normpath(path) for path in paths]
    urls = [
        path if "://" in path else os.path.normpath(os.path.join(home.path if home else "", path)) for path in paths
    ]
    if home and urls and not os.path.exists(urls[0]) and os.path.exists(paths[0]):
        urls = [os.path.abspath(path) for path in paths]  # listed from the working folder, as `find` does
    shared = os.path.commonprefix(urls)  # noqa: RUF071  (cut back to a folder below; commonpath would mangle a URL)
    root = (
        home.path
        if home and shared.startswith(home.path + os.sep)
        else shared[: shared.replace(os.sep, "/").rfind("/")]
    )
    remote = any("://" in url for url in urls)
    require(not remote or root.partition("://")[2], "listed images must all be in one bucket or on one file system")
    return Location(root or "/"), [url[len(root) + 1 :].replace(os.sep, "/") for url in urls]


def _paged(collection: Collection) -> Collection:
    """With a row for each page."""

    def pages(key: str) -> int:
        with suppress(Unreadable), explained():
            return open_image(collection.origin / key).pages()
        return 1

    rows = [row for row, key in enumerate(collection.keys) if key.lower().endswith(PAGED)]
    counts = np.ones(len(collection), int)
    counts[rows] = _each(collection.origin, pages, collection.keys[rows].tolist())
    numbers = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return replace(
        collection, keys=collection.keys.repeat(counts), parts=np.where(counts.repeat(counts) > 1, numbers, WHOLE)
    )


def digest_of(array: Any) -> str:
    return hashlib.sha256(np.asarray(array).tobytes()).hexdigest()


def _digest(entries: list[Entry]) -> str:
    digest = hashlib.sha256()
    for name, stamp in entries:
        digest.update(os.fsencode(f"{name}\0{stamp}\0"))
    return digest.hexdigest()
