"""Saved funnels and landmark models: Zarr groups with a format version and checksums."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from dfunnel import __version__
from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Array
from dfunnel.store.tree import flatten, rebuild

VERSION = 1  # raise it, and migrate in `load_model`, when a stored dataclass or the meaning of its numbers changes
T = TypeVar("T")


@dataclass(frozen=True)
class Kind:
    name: str  # as stored
    noun: str
    command: str  # the one that uses it


FUNNEL = Kind("funnel", "funnel", "dfunnel funnel")
FTSM = Kind("ftsm", "landmark model", "dfunnel ftsm fit")
FUNNEL_FILE = "funnel.zarr"  # in a run's folder
KINDS = {kind.name: kind for kind in (FUNNEL, FTSM)}


def save_model(location: Location, kind: Kind, model: object) -> None:
    """Replaces an earlier model there, and nothing else."""
    require(
        location.is_vacant() or _replaceable(location),
        f"{location} exists and is not a dfunnel model; choose another path",
    )
    target = location.parent / f".{location.name}.{secrets.token_hex(4)}.partial" if location.is_local else location
    try:
        target.remove()
        write_model(target, kind, model)
        if location.is_local:
            location.remove()
            os.rename(target.path, location.path)
    finally:
        if location.is_local:
            target.remove()


def write_model(
    folder: Location, kind: Kind, model: object, claim: Callable[[list[str]], None] = lambda _: None
) -> None:
    """Make a folder the model's group; `claim` is told the names first. The description comes last: it marks the
    model whole."""
    arrays: dict[str, Array] = {}
    description = json.loads(json.dumps(flatten(model, arrays)))
    claim(names := ["zarr.json", *arrays])
    for name in names:
        (folder / name).remove()
    group = zarr.create_group(folder.store(read_only=False), attributes={"dfunnel": kind.name})
    for name, array in arrays.items():
        chunks = tuple(max(length, 1) for length in array.shape)
        group.create_array(name, data=array, chunks=chunks, compressors=[ZstdCodec(level=1), Crc32cCodec()])
    checksums = {name: _checksum(array) for name, array in arrays.items()} | {"contents": _checksum(description)}
    group.attrs.update(
        {"format_version": VERSION, "written_by": __version__, "contents": description, "checksums": checksums}
    )


def _replaceable(location: Location) -> bool:
    try:
        return "dfunnel" in _attributes(location)
    except Refusal:
        return False


def find_model(location: Location) -> tuple[Location, Kind]:
    """The model at a path, or in the run that the path names."""
    require(location.exists(), f"{location} does not exist")
    location = location / FUNNEL_FILE if (location / FUNNEL_FILE).exists() else location
    name = _attributes(location).get("dfunnel")
    require(isinstance(name, str), f"{location} is a Zarr store, but not a dfunnel funnel or model")
    require(name in KINDS, f"{location} was written by a newer dfunnel than this one ({__version__}); upgrade dfunnel")
    return location, KINDS[str(name)]


def load_model(location: Location, kind: Kind, model: type[T]) -> tuple[T, str]:
    """The model, and a digest that changes whenever it does."""
    location, found = find_model(location)
    require(found == kind, f"{location} is a {found.noun}, not a {kind.noun}; use it with `{found.command}`")
    attributes = _attributes(location)
    version, checksums = attributes.get("format_version"), attributes.get("checksums")
    newer = f"{location} has format version {version}, newer than this dfunnel reads ({VERSION}); upgrade dfunnel"
    require(not isinstance(version, int) or version <= VERSION, newer)
    require(
        isinstance(version, int) and isinstance(checksums, dict), f"{location} is incomplete: saving it did not finish"
    )
    sums = dict(attributes["checksums"])
    require(
        sums.pop("contents", "") == _checksum(attributes.get("contents")),
        f"{location} is damaged: its description fails its checksum",
    )
    arrays = {name: _read_array(location, name, checksum) for name, checksum in sums.items()}
    try:
        return rebuild(model, attributes["contents"], arrays), _checksum(checksums)
    except KeyError as error:
        raise Refusal(f"{location} is damaged: it lacks {error}") from None


def _attributes(location: Location) -> dict[str, Any]:
    try:
        return dict(json.loads((location / "zarr.json").read()).get("attributes", {}))
    except (FileNotFoundError, NotADirectoryError):
        parts = any(name.startswith(("learned.", "funnel.views")) for name in location.children())
        raise Refusal(
            f"{location} is incomplete: zarr.json is missing"
            if parts
            else f"{location} is not a dfunnel funnel or model"
        ) from None
    except (ValueError, AttributeError, TypeError):
        raise Refusal(f"{location} is damaged: its zarr.json cannot be parsed") from None


def _read_array(location: Location, name: str, checksum: str) -> Array:
    missing = f"{location} is incomplete: the array {name} is missing; copy the whole folder again"
    require((location / name / "zarr.json").exists(), missing)
    try:
        stored = zarr.open_array(location.store(), path=name, mode="r")
        array = np.asarray(stored[...])
    except Exception as error:
        raise Refusal(f"{location} is damaged: the array {name} cannot be decoded ({error})") from None
    if _checksum(array) != checksum:
        require(stored.nchunks_initialized, missing)
        raise Refusal(f"{location} is damaged: the array {name} fails its checksum")
    return array


def _checksum(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return hashlib.sha256(f"{value.dtype.name}{value.shape}".encode() + value.tobytes()).hexdigest()
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
