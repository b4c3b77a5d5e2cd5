"""A job's own folder inside an output, where its results wait until they are whole, and the step that publishes them.

The step is journalled: a process that finds it half done completes it before anything else.
"""

import hashlib
import itertools
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from dfunnel.errors import Failure, Refusal
from dfunnel.files.location import Location
from dfunnel.files.sync import parent_folders, sync
from dfunnel.files.walk import RECORD, WORK_FOLDER
from dfunnel.store.manifest import MANIFEST, METADATA, in_the_way, names_to_bytes, read_names
from dfunnel.store.record import Record

SCRATCH = ".scratch"
_OBSOLETE = "obsolete"


@dataclass(frozen=True)
class WorkFolder:
    output: Location
    name: str

    @classmethod
    def of(cls, output: Location, record: Record) -> WorkFolder:
        return cls(output, work_name(record.job, record.version))

    @classmethod
    def all_in(cls, output: Location) -> list[WorkFolder]:
        return [cls(output, name) for name in (output / SCRATCH).children() if WORK_FOLDER.fullmatch(name)]

    @property
    def location(self) -> Location:
        """It holds the job's own record and, unless another place was chosen, its scratch space."""
        return self.output / SCRATCH / self.name

    @property
    def staging(self) -> Location:
        return self.location / "staging"

    @property
    def journal(self) -> Location:
        """It holds the names to delete, the new manifest and, once all the results are on the disk, the new record."""
        return self.location / "journal"

    def scratch_in(self, place: Location | None) -> Location:
        """Several outputs may share a place that the user chose."""
        return place / work_name(str(self.output), self.name) if place else self.location

    def commit(self, record: Record, manifest: Iterable[str], obsolete: Iterable[str]) -> None:
        """Replace the obsolete files by the staged ones."""
        self.sync()
        self.journal.write_all({_OBSOLETE: names_to_bytes(obsolete), MANIFEST: names_to_bytes(manifest)})
        self.journal.write_all({RECORD: record.to_bytes()})
        self.complete()

    def complete(self) -> None:
        """Carry out the journal, if there is one. Each step may be done twice."""
        if (record := Record.read(self.journal)) is None:
            return
        if (self.journal / _OBSOLETE).exists():
            unfinished = replace(record, finished=False).to_bytes()
            self.output.write_all({RECORD: unfinished, MANIFEST: (self.journal / MANIFEST).read()})
            self.output.remove_files(read_names(self.journal / _OBSOLETE))
            self.journal.remove_files([_OBSOLETE])
            if self.output.is_local:
                sync(self.journal.path)  # or the new files might be deleted for the old
        self.move_into_place()
        self.output.write_all({RECORD: record.to_bytes()})
        self.remove()

    def sync(self) -> None:
        if self.output.is_local and self.staging.exists():
            sync(self.staging.path, self.staging.files())
            sync(self.output.path, [f"{SCRATCH}/{self.name}"])

    def move_into_place(self) -> None:
        """Move the staged files into the output: whole folders where that is possible, and the tables last."""
        output, staging, moved = self.output, self.staging, list[str]()
        for top in sorted(staging.children(), key=_moving_order):
            is_whole = not (staging / top).is_folder() or (output.is_local and not (output / top).exists())
            names = [top] if is_whole else [f"{top}/{name}" for name in (staging / top).files()]
            if output.is_local and (taken := [name for name in names if os.path.lexists((output / name).path)]):
                raise Failure(in_the_way(output / taken[0]))
            for _, group in itertools.groupby(sorted(names, key=_moving_order), _moving_order):
                list(output.each(lambda name: (staging / name).move_to(output / name), group))
            moved += names
        if output.is_local:
            sync(output.path, parent_folders(moved))

    def remove(self) -> None:
        self.journal.remove_files([RECORD])
        with suppress(Refusal):
            remove_scratch_of(Record.read(self.location))
        self.location.remove()
        (self.output / SCRATCH).remove_if_empty()


def remove_scratch_of(record: Record | None) -> None:
    """The working folders that a job made in other places."""
    for place in map(Location.of, record.scratch if record else ()):
        if WORK_FOLDER.fullmatch(place.name):
            with suppress(OSError):  # a place that has gone out of reach must not stop a job that no longer uses it
                place.remove()


def _moving_order(name: str) -> tuple[bool, int]:
    """Zarr's metadata marks an array or group as whole, so it follows what it describes."""
    return name.endswith(".csv"), 1000 - name.count("/") if name.endswith(METADATA) else 0


def work_name(*parts: object) -> str:
    return f"dfunnel-{hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]}"
