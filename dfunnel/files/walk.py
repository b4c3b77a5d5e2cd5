"""Walk a folder as it really is: with litter, links that loop, and earlier outputs inside."""

import functools
import os
import posixpath
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from dfunnel.errors import Refusal
from dfunnel.files.location import Location
from dfunnel.files.remote import is_http, store_faults

RECORD = "dfunnel.json"  # marks a folder that dfunnel wrote
WORK_FOLDER = re.compile(r"dfunnel-[0-9a-f]{16}")  # the name of a job's scratch space
_LITTER = frozenset((".ds_store", "thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found", ".directory"))
Stamp = tuple[str, int, int]  # a file's size and modification time; when it last changed in any way; its inode
Entry = tuple[str, *Stamp]  # with its path below the root
ABSENT = "absent", 0, 0


def is_litter(name: str) -> bool:
    return name.lower() in _LITTER or name.startswith("._")


def walk(
    root: Location, avoided: set[str], notes: list[str], depth: int | None = None, hidden: bool = False
) -> Iterator[Entry]:
    """Every file, once even through links that loop, but none in hidden folders or in dfunnel's own output."""
    if root.is_object_store and depth != 0:
        yield from _walk_keys(root, avoided, notes, hidden)
        return
    folders, links, seen = [""], list[str](), set(avoided)
    while folders or links:
        inner = folders.pop() if folders else links.pop(0)  # a folder's own name comes before a link to it
        folder = root / inner.rstrip("/") if inner else root
        real = folder.real_path
        if real in seen or (inner and WORK_FOLDER.fullmatch(folder.name)) or not folder.is_folder():
            continue
        seen.add(real)
        if inner and ((folder.name.startswith(".") and not hidden) or (folder / RECORD).exists()):
            notes.append(_left_out(inner))
            continue
        for name, kind, stamp in _scan(folder):
            if is_litter(name):
                continue
            if kind == "file":
                yield inner + name, *stamp
            elif depth is None or inner.count("/") < depth:
                (links if kind == "link" else folders).append(f"{inner}{name}/")
        links.sort()


def _walk_keys(root: Location, avoided: set[str], notes: list[str], hidden: bool) -> Iterator[Entry]:
    start = f"{root.path.rstrip('/')}/"
    stamps = dict(all_keys(root))
    others = {path.removeprefix(start).rstrip("/") + "/" for path in avoided if path.startswith(start)}
    yield from ((name, *stamps[name]) for name in without_clutter(stamps, others, notes, hidden))


def all_keys(root: Location) -> Iterator[tuple[str, Stamp]]:
    """Of an object store, in one listing."""
    start = f"{root.path.rstrip('/')}/"
    for path, info in root.fs.find(root.path, detail=True).items():
        if path.startswith(start) and not path.endswith("/"):
            yield path[len(start) :], _remote_stamp(info)


def without_clutter(paths: Collection[str], avoided: set[str], notes: list[str], hidden: bool = False) -> list[str]:
    """Those of some paths that `walk` would give. The `avoided` folders end with a slash."""
    runs = {path.removesuffix(RECORD) for path in paths if path.endswith(f"/{RECORD}")}

    @functools.cache
    def is_entered(folder: str) -> bool:
        if not folder:
            return True
        name = folder[:-1].rpartition("/")[2]
        if not is_entered(folder[: -len(name) - 1]) or folder in avoided or is_litter(name):
            return False
        if folder in runs or (name.startswith(".") and not hidden):
            notes.append(_left_out(folder))
            return False
        return not WORK_FOLDER.fullmatch(name)

    cuts = ((path, path.rfind("/") + 1) for path in paths)
    return [path for path, cut in cuts if is_entered(path[:cut]) and not is_litter(path[cut:])]


def _left_out(folder: str) -> str:
    is_hidden = folder[:-1].rpartition("/")[2].startswith(".")
    return f"left out the folder {folder}, which is {'hidden' if is_hidden else 'a run of dfunnel'}"


def entry_of(root: Location, name: str) -> Entry:
    if root.is_local:
        return name, *_local_stamp(f"{root.path}/{name}")
    with suppress(OSError), store_faults(root.url, (root / name).path):
        return name, *_remote_stamp(root.fs.info((root / name).path))
    return name, *ABSENT


def entries_in(root: Location, folder: str) -> list[Entry]:
    with suppress(FileNotFoundError):
        return [(posixpath.join(folder, name), *stamp) for name, _, stamp in _scan(root / folder if folder else root)]
    return []


def _scan(folder: Location) -> Iterator[tuple[str, str, Stamp]]:
    if not folder.is_local:
        for info in folder.fs.ls(folder.path, detail=True):
            is_sorting_link = is_http(folder.url) and "?" in info["name"]
            if info["name"].rstrip("/") != folder.path.rstrip("/") and not is_sorting_link:
                yield folder.name_of(info["name"]), info["type"], _remote_stamp(info)
        return
    try:
        with os.scandir(folder.path) as entries:
            for entry in entries:
                if _is_folder(entry):
                    yield entry.name, "link" if entry.is_symlink() else "directory", ABSENT
                elif (stamp := _local_stamp(entry))[0] != "special":
                    yield entry.name, "file", stamp
    except PermissionError:
        raise Refusal(f"the folder {folder} may not be read; change its permissions or move it away") from None


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # a link that points to itself
        return entry.is_dir()
    return False


def _local_stamp(file: os.DirEntry[str] | str) -> Stamp:
    try:
        found = os.stat(file) if isinstance(file, str) else file.stat()
    except OSError, ValueError:
        return ABSENT
    stamp = f"{found.st_size} {found.st_mtime_ns}" if stat.S_ISREG(found.st_mode) else "special"
    return stamp, found.st_ctime_ns, found.st_ino


def _remote_stamp(info: dict[str, Any]) -> Stamp:
    return " ".join(str(info[key]) for key in ("size", "ETag", "etag", "mtime", "updated") if key in info), 0, 0
