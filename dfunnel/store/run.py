"""An output folder: which job it holds, how far that got, and which of its files are dfunnel's."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from dfunnel import __version__
from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.files.walk import RECORD, is_litter
from dfunnel.store.lease import Lease

LEASE, MANIFEST, SCRATCH = ".lease", ".written", ".scratch"


@dataclass
class Record:
    """The folder's dfunnel.json."""

    job: dict[str, Any]  # the command, and all that its result depends on
    version: str = __version__
    finished: bool = False
    scratch: list[str] = field(default_factory=list)  # the working folders that were made outside this one
    summary: list[str] = field(default_factory=list)
    canvas: list[int] | None = None  # the aligned images' size
    fill: str = "black"

    @classmethod
    def read(cls, folder: Location) -> "Record | None":
        if not (folder / RECORD).exists():
            return None
        try:
            stored = json.loads((folder / RECORD).read())
            return cls(**{key: value for key, value in stored.items() if key in cls.__dataclass_fields__})
        except (ValueError, TypeError, AttributeError):
            raise Refusal(f"{folder / RECORD} is damaged; choose another folder, or delete this one") from None


class Run:
    def __init__(self, folder: Location, record: Record, lease: Lease, scratch: Location | None, resumed: bool) -> None:
        self.folder, self.record, self.lease, self.resumed = folder, record, lease, resumed
        name = hashlib.sha256(json.dumps([str(folder), record.job, __version__], sort_keys=True).encode()).hexdigest()[
            :16
        ]
        self.scratch = scratch / f"dfunnel-{name}" if scratch else folder / SCRATCH / name
        if scratch and not record.finished and str(self.scratch) not in record.scratch:
            record.scratch.append(str(self.scratch))

    @property
    def is_caseless(self) -> bool:
        """Whether the disk takes A.png and a.png to be one file."""
        return (self.folder / RECORD.upper()).exists()

    def save(self) -> None:
        self.lease.check()
        (self.folder / RECORD).write(json.dumps(asdict(self.record), indent=1).encode())

    def claim(self, names: Iterable[str]) -> None:
        """Note, before they are written, files or whole folders that `--overwrite` may delete."""
        mine, names = _manifest(self.folder), list(names)
        known, present = set(mine), set(self.folder.children())
        for name in names:
            if name.partition("/")[0] in present and name not in known:
                require(
                    (self.folder / name).is_vacant(),
                    f"{self.folder / name} is in the way, and is not dfunnel's; move it",
                )
        (self.folder / MANIFEST).write(os.fsencode("\0".join([*mine, *(name for name in names if name not in known)])))

    def staging(self, name: str) -> Location:
        """Where a folder is filled before `publish` shows it; in an object store, which cannot rename, its place."""
        return self.folder / SCRATCH / name if self.folder.is_local else self.folder / name

    def publish(self, name: str) -> None:
        self.lease.check()
        if self.folder.is_local and self.staging(name).exists():
            _move(self.staging(name).path, (self.folder / name).path)

    def finish(self, summary: Sequence[str]) -> None:
        self.record.finished, self.record.summary = True, list(summary)
        self.save()
        self.scratch.remove()
        _remove_scratch(self.folder, self.record)


@contextmanager
def open_run(
    folder: Location, job: dict[str, Any], scratch: Location | None, overwrite: bool, inputs: Sequence[Location]
) -> Iterator[Run]:
    """Take the folder for a job: new, unfinished or finished. `inputs` are never deleted to make room."""
    job, existed = json.loads(json.dumps(job)), folder.exists()
    require(not existed or folder.is_folder(), f"{folder} is a file; the output must be a folder")
    others = [
        name
        for name in folder.children()
        if not is_litter(name) and name not in (LEASE, SCRATCH) and not _is_partial(name)
    ]
    require(
        RECORD in others or not others,
        f"{folder} holds files that dfunnel did not write, such as {min(others, default='')}; choose a new folder",
    )
    try:
        with Lease(folder / LEASE) as lease:
            record = Record.read(folder)
            if record and record.job != job:
                require(
                    overwrite,
                    f"{folder} holds another job ({_differences(record.job, job)}); use --overwrite to replace it",
                )
            if record and (record.job != job or not _is_usable(folder, record)):
                _clear(folder, record, inputs)
                record = None
            run = Run(folder, record or Record(job), lease, scratch, record is not None)
            if run.record.finished:
                _remove_scratch(folder, run.record)
            else:
                run.save()
            try:
                yield run
            except Refusal:
                if record is None:  # nothing was begun, so nothing should stand in the way of the corrected command
                    run.scratch.remove()
                    _clear(folder, run.record, ())
                raise
    finally:
        if not existed and folder.is_local:
            with suppress(OSError):
                os.rmdir(folder.path)


def finished_run(folder: Location) -> tuple[Record, tuple[int, int]]:
    """The record of a run that aligned images, and their size."""
    record = Record.read(folder) if folder.is_folder() else None
    if record is None:
        raise Refusal(f"{folder} is not a run of dfunnel; name the folder that `congeal` or `funnel` wrote")
    require(record.finished, f"{folder} is unfinished; run its command again to resume it")
    if record.canvas is None:
        raise Refusal(f"{folder} was written by `{record.job['command']}`, which has no aligned frame")
    return record, (record.canvas[0], record.canvas[1])


def _is_usable(folder: Location, record: Record) -> bool:
    """Whether a finished job still has its outputs, or an unfinished one was begun by this version."""
    if not record.finished:
        return record.version == __version__
    return {name for name in _manifest(folder) if "/" not in name} <= set(folder.children())


def _differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    def describe(key: str) -> str:
        if key.endswith("_digest"):
            return f"its {key.removesuffix('_digest')} differed"
        return f"its {key} was {old.get(key)}, not {new.get(key)}"

    keys = [key for key in old | new if old.get(key) != new.get(key)]
    return "; ".join(map(describe, ["command"] if "command" in keys else keys))


def _manifest(folder: Location) -> list[str]:
    with suppress(FileNotFoundError):
        names = os.fsdecode((folder / MANIFEST).read()).split("\0")
        return [name for name in names if not {"", ".", ".."} & set(name.split("/"))]
    return []


def _clear(folder: Location, record: Record, inputs: Sequence[Location]) -> None:
    names = _manifest(folder)
    tops = {name.partition("/")[0] for name in names}
    for source in inputs:
        inside = os.path.relpath(*(os.path.realpath(p.path) if p.is_local else p.path for p in (source, folder)))
        require(
            inside.split(os.sep)[0] not in tops | {"."},
            f"{source} would be replaced, but is an input; choose another output folder",
        )
    record.finished, record.version = False, ""  # so that a stop part of the way through is cleared again
    (folder / RECORD).write(json.dumps(asdict(record)).encode())
    list(folder.each(lambda name: (folder / name).remove(), names))
    if folder.is_local:
        for top in tops:
            for path, _, _ in os.walk((folder / top).path, topdown=False):
                with suppress(OSError):
                    os.rmdir(path)
    _remove_scratch(folder, record)
    (folder / MANIFEST).remove()
    (folder / RECORD).remove()


def _remove_scratch(folder: Location, record: Record) -> None:
    for place in map(Location.of, record.scratch):
        if place.name.startswith("dfunnel-") and (place / "probe").exists():
            place.remove()
    (folder / SCRATCH).remove()
    for name in folder.children():
        if _is_partial(name):
            (folder / name).remove()


def _is_partial(name: str) -> bool:
    return name.startswith(".") and name.endswith(".partial")


def _move(source: str, target: str) -> None:
    """Rename a folder, or merge it into one that holds files of the user's."""
    if os.path.isdir(source) and os.path.isdir(target):
        for name in os.listdir(source):
            _move(os.path.join(source, name), os.path.join(target, name))
    else:
        os.replace(source, target)
