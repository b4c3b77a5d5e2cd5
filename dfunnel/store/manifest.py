"""An output folder's .written: the files that dfunnel wrote there, which are the only ones that it ever deletes."""

import functools
import os
import re
from collections.abc import Collection, Container, Iterable
from contextlib import suppress
from functools import cached_property

from dfunnel.files.location import PARTIAL, Location
from dfunnel.files.sync import parent_folders
from dfunnel.files.walk import RECORD, is_litter

MANIFEST = ".written"
METADATA = "zarr.json"
CORRECTIONS = "corrections.csv"  # what `review` saves. It is the user's, so it is never listed, and never in the way.
_ZARR_FILE = re.compile(r"([^/]+)/(?:.+/)?(?:zarr\.json|c(?:[./]\d+)+)")


class Manifest:
    """Each entry is a file's path, or the name of a Zarr array or group, which stands for the Zarr files in it."""

    def __init__(self, folder: Location) -> None:
        self.folder, self.entries = folder, set(read_names(folder / MANIFEST))

    @cached_property
    def present(self) -> set[str]:
        """dfunnel's files that are there now."""
        found = list[str]()
        for top in {top_of(entry) for entry in self.entries} & set(self.folder.children()):
            is_folder = (self.folder / top).is_folder()
            found += [f"{top}/{name}" for name in (self.folder / top).files()] if is_folder else [top]
        return {name for name in found if self.owns(name)}

    @cached_property
    def missing(self) -> set[str]:
        """The entries that are gone, or that have lost a file."""
        gone = {name for name in self.entries - self.present if f"{name}/{METADATA}" not in self.present}
        return gone | ({top_of(name) for name in gone} & self.entries)

    def owns(self, name: str) -> bool:
        return name in self.entries or is_zarr_file(name, self.entries)

    def obstacle(self, names: Collection[str]) -> str | None:
        """A file or link of the user's that writing these would destroy or go through."""
        tops = set(self.folder.children())
        near = [name for name in names if top_of(name) in tops]
        for folder in sorted(parent_folders(near)) if self.folder.is_local else ():
            path = (self.folder / folder).path
            if os.path.islink(path) or (os.path.isfile(path) and folder not in self.entries):
                return folder
        return next((name for name in near if not self.owns(name) and not (self.folder / name).is_vacant()), None)

    def input_inside(self, inputs: Iterable[Location]) -> Location | None:
        """An input that is one of these files or holds some, by whatever path or link it was named."""
        root, real_folder = self.folder.real_path, functools.cache(os.path.realpath)
        mine = {root, *(os.path.normpath(f"{root}/{name}") for name in self.present | parent_folders(self.present))}
        for each in inputs:
            folder, name = os.path.split(path := each.path)
            if each.is_local:
                path = each.real_path if os.path.islink(path) else os.path.join(real_folder(folder), name)
            if os.path.normpath(path) in mine:
                return each
        return None


def in_the_way(file: Location) -> str:
    return f"{file} is in the way, and is not dfunnel's; move it"


def top_of(name: str) -> str:
    return name.partition("/")[0]


def is_zarr_file(name: str, nodes: Container[str]) -> bool:
    """Whether a path is the metadata or a chunk of one of these arrays or groups."""
    return top_of(name) in nodes and bool(_ZARR_FILE.fullmatch(name))


def is_leftover(name: str) -> bool:
    """Whether a name is system litter, or that of a file which dfunnel was stopped from finishing."""
    return is_litter(name) or bool(PARTIAL.fullmatch(name))


def names_to_bytes(names: Iterable[str]) -> bytes:
    return os.fsencode("\0".join(sorted(names)))


def read_names(file: Location) -> list[str]:
    """Without any that would lead out of the folder."""
    with suppress(FileNotFoundError):
        names = os.fsdecode(file.read()).split("\0")
        return [name for name in names if {"", ".", ".."}.isdisjoint(name.split("/"))]
    return []


def writer_of(file: Location) -> Location | None:
    """The output folder whose job wrote this file, or files in this folder, if any did."""
    inner, folder = file.name, file.parent
    while folder.url and folder.is_local == file.is_local:
        if (folder / RECORD).exists():
            entries = Manifest(folder).entries | {RECORD}
            if inner in entries | parent_folders(entries) or top_of(inner) in entries:
                return folder
        inner, folder = f"{folder.name}/{inner}", folder.parent
    return None
