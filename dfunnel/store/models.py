"""Saved funnels and landmark models: Zarr groups with a format version and checksums. schema.py says what they hold."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from dfunnel.annotations.model_tables import EXAMPLES
from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.files.walk import RECORD
from dfunnel.results import Summary
from dfunnel.rows import Array
from dfunnel.store.manifest import MANIFEST, METADATA, Manifest, is_leftover, is_zarr_file, names_to_bytes, top_of
from dfunnel.store.record import Record, finished_record
from dfunnel.store.schema import KINDS, VERSION, Kind
from dfunnel.store.trees import from_json, to_json
from dfunnel.version import __version__

FUNNEL_FOLDER = "funnel.zarr"  # in a run's folder


@dataclass(frozen=True)
class Loaded[T]:
    model: T
    location: Location
    version: int  # of the format that it was stored in
    digest: str  # changes whenever the model does


def model_files[T](kind: Kind[T], model: T) -> dict[str, bytes]:
    """The group's files, its description last. An array's name holds its checksum, so a new model can be written
    beside an old one, and take its place in the one step that replaces the description."""
    store, checksums = dict[str, Any](), dict[str, str]()

    def keep(place: str, array: Array) -> str:
        checksum = _checksum(array)
        checksums[name := f"{place}-{checksum[:8]}"] = checksum
        chunks, codecs = tuple(max(length, 1) for length in array.shape), [ZstdCodec(level=1), Crc32cCodec()]
        zarr.create_array(store, name=name, data=array, chunks=chunks, compressors=codecs)
        return name

    contents = to_json(kind.encode(model), keep)
    attributes = {"dfunnel": kind.name, "format_version": VERSION, "written_by": __version__, "contents": contents}
    attributes["checksums"] = checksums | {"contents": _checksum(contents)}
    group = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}, indent=1).encode()
    return {name: data.to_bytes() for name, data in store.items() if name != METADATA} | {METADATA: group}


def save_model[T](folder: Location, kind: Kind[T], model: T) -> None:
    """Replaces the files of an earlier model of this kind, and nothing else."""
    files, present = model_files(kind, model), folder.files()
    old: set[str] = set()
    if METADATA in present or not (folder.is_folder() or folder.is_vacant()):
        old = _arrays_of_replaced(folder, kind)
    else:
        others = [name for name in present if name not in files and not is_leftover(name.rpartition("/")[2])]
        require(not others, f"{folder} exists and is not a dfunnel model; choose another path")
    description = files.pop(METADATA)
    folder.write_all(files)
    folder.write_all({METADATA: description})
    stale = [name for name in present if name not in files and is_zarr_file(name, old)]
    folder.remove_files(stale)
    if record := Record.read(folder):  # of the old one's training, which is no longer what the folder holds
        written, kept = Manifest(folder).present, {*files, METADATA, *map(top_of, files)}
        kept |= written & {EXAMPLES}  # which may be the only copy of the user's corrected marks
        folder.remove_files(written - kept)
        record = replace(record, job=record.job | {"model_digest": "saved from Python"}, summary=Summary())
        folder.write_all({RECORD: record.to_bytes(), MANIFEST: names_to_bytes(kept)})


def _arrays_of_replaced[T](folder: Location, kind: Kind[T]) -> set[str]:
    try:
        attributes = _attributes(folder)
    except Refusal:
        attributes = {}
    found = KINDS.get(str(attributes.get("dfunnel")))
    require(found, f"{folder} exists and is not a dfunnel model; choose another path")
    require(found is kind, f"{folder} holds a {found and found.noun}, not a {kind.noun}; choose another path")
    return set(attributes.get("checksums", ()))


def find_model(location: Location) -> tuple[Location, Kind[Any]]:
    """The model at a path, or in the run that the path names."""
    inside = location / FUNNEL_FOLDER  # a web server may know its files, and no folders
    location = inside if (inside / METADATA).exists() or inside.exists() else location
    require((location / METADATA).exists() or location.exists(), f"{location} does not exist")
    name = _attributes(location).get("dfunnel")
    require(isinstance(name, str), f"{location} is a Zarr store, but not a dfunnel funnel or model")
    require(name in KINDS, f"{location} was written by a newer dfunnel than this one ({__version__}); upgrade dfunnel")
    return location, KINDS[str(name)]


def load_model[T](location: Location, kind: Kind[T]) -> Loaded[T]:
    location, found = find_model(location)
    require(found is kind, f"{location} is a {found.noun}, not a {kind.noun}; use it with `{found.command}`")
    attributes = _attributes(location)
    version, checksums = attributes.get("format_version"), attributes.get("checksums")
    if isinstance(version, int) and version > VERSION:
        raise Refusal(
            f"{location} has format version {version}, newer than this dfunnel's ({VERSION}); upgrade dfunnel"
        )
    if not isinstance(version, int) or not isinstance(checksums, dict):
        raise Refusal(f"{location} is incomplete: saving it did not finish")
    intact = checksums.get("contents") == _checksum(attributes.get("contents"))
    require(intact, f"{location} is damaged: its description fails its checksum")
    arrays = {name: _read_array(location, name, each) for name, each in checksums.items() if name != "contents"}
    try:
        model = kind.decode(from_json(attributes["contents"], arrays), version)
    except KeyError as error:
        raise Refusal(f"{location} is damaged: it lacks {error}") from None
    except (RecursionError, TypeError, ValueError) as error:
        raise Refusal(f"{location} cannot be used: {error}") from None
    return Loaded(model, location, version, _checksum(checksums))


def _attributes(location: Location) -> dict[str, Any]:
    if not (location / METADATA).exists():
        if Record.read(location):
            finished_record(location)
        has_parts = any(name.startswith(("learned.", "views.", "funnel.views.")) for name in location.children())
        problem = f"is incomplete: {METADATA} is missing" if has_parts else "is not a dfunnel funnel or model"
        raise Refusal(f"{location} {problem}")
    try:
        return dict((location / METADATA).json().get("attributes", {}))
    except ValueError, AttributeError, TypeError:
        raise Refusal(f"{location} is damaged: its {METADATA} cannot be parsed") from None


def _read_array(location: Location, name: str, checksum: str) -> Array:
    missing = f"{location} is incomplete: the array {name} is missing; copy the whole folder again"
    require((location / name / METADATA).exists(), missing)
    try:
        stored = zarr.open_array(location.store(), path=name, mode="r", zarr_format=3)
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
