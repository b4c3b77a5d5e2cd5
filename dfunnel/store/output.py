"""An output folder, held by one job. What the folder had stays as it is until the job's results are whole."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from dfunnel.errors import Failure, Refusal, require
from dfunnel.files.location import PARTIAL, Location
from dfunnel.files.walk import RECORD
from dfunnel.store.lease import LEASE, Lease
from dfunnel.store.manifest import (
    CORRECTIONS,
    MANIFEST,
    METADATA,
    Manifest,
    in_the_way,
    is_leftover,
    is_zarr_file,
    names_to_bytes,
    top_of,
)
from dfunnel.store.record import UPDATABLE, Record
from dfunnel.store.work import SCRATCH, WorkFolder, remove_scratch_of
from dfunnel.version import __version__


class Output:
    """A job claims the names that it will write, writes them in `staging`, and publishes them."""

    def __init__(
        self, folder: Location, record: Record, previous: Record | None, is_repeat: bool, lease: Lease
    ) -> None:
        self.folder, self.record, self.previous, self.lease = folder, record, previous, lease
        self.manifest, self.work = Manifest(folder), WorkFolder.of(folder, record)
        self._holds_results = bool(previous and previous.finished)
        self._is_repeat, self._claims, self._has_begun = is_repeat, set[str](), False
        self.is_finished = is_repeat and self._holds_results  # so that only what is missing is made
        self.is_resumed = False
        self._scratch: Location | None = None  # as the user named it: the record has its path without credentials
        self._expected, self._reusable = set[str](), set[str]()
        self.may_overwrite = self.is_update = False
        # An object store cannot rename, so results go straight to their places if there are no old ones to keep.
        self._in_place = not folder.is_local and not self._holds_results
        self.staging = folder if self._in_place else self.work.staging

    @property
    def is_caseless(self) -> bool:
        """Whether the disk takes A.png and a.png to be one file."""
        return (self.folder / LEASE.upper()).exists()

    def keeps(self, name: str) -> bool:
        """Whether this job, finished, left this file or Zarr folder here, and it is still whole."""
        return self.is_finished and name in self.manifest.entries and name not in self.manifest.missing

    def require_same_version(self, lost: str) -> None:
        """Only the version that learned something learns just the same again."""
        version = self.previous and self.previous.version
        remedy = "use --overwrite to do the whole job again"
        require(version == __version__, f"{self.folder} has lost {lost}, which dfunnel {version} learned; {remedy}")

    def open_scratch(self, place: Location | None) -> Location:
        """The job's scratch space, which holds what an earlier attempt at it left."""
        scratch, earlier = self.work.scratch_in(place), Record.read(self.work.location)
        require(not place or place.is_folder() or not place.exists(), f"{place} is a file; scratch space is a folder")
        self.is_resumed = earlier is not None
        places = {*(earlier.scratch if earlier else ()), *([str(scratch)] if place else ())}
        self.work.location.write_all({RECORD: replace(self.record, scratch=sorted(places)).to_bytes()})
        self._scratch = scratch
        return scratch

    def claim(self, names: Iterable[str]) -> None:
        """Files, or Zarr folders. Refuses if one would destroy something of the user's."""
        names = set(names) - self._claims
        if obstacle := self.manifest.obstacle(names):
            raise Refusal(in_the_way(self.folder / obstacle))
        self._claims |= names
        if self._in_place and self._has_begun and names:
            self.folder.write_all({MANIFEST: names_to_bytes(self._claims)})

    def claim_missing(self, names: Iterable[str]) -> None:
        self.claim(name for name in names if not self.keeps(name))

    def expect(self, names: Iterable[str]) -> None:
        """Files without which the staged results are not whole."""
        self._expected.update(names)

    def reuse(self, names: Iterable[str]) -> None:
        """Files of the last job that are right for this one too, and need not be staged."""
        self._reusable.update(names)
        self.staging.remove_files(self._reusable.intersection(self.staging.files()))  # an attempt's may be cut short

    def write(self, files: Mapping[str, bytes | memoryview]) -> None:
        """Stage some claimed files. Zarr's metadata comes last, since in an object store it shows at once."""
        self.expect(files)
        for last in (False, True):
            names = [name for name in files if (name == METADATA or name.partition("/")[2] == METADATA) == last]
            list(self.staging.each(lambda name: (self.staging / name).put(files[name]), names))

    def begin(self) -> None:
        """The checks have passed, so other jobs' unfinished work makes way."""
        self._has_begun = True
        if self.is_finished:
            return
        for work in WorkFolder.all_in(self.folder):
            if work != self.work:
                work.remove()
        if not self._holds_results:
            if self.previous and not (self._is_repeat and self.is_resumed):
                self._remove_unfinished(self.previous)
            claims = {MANIFEST: names_to_bytes(self._claims)} if self._in_place else {}
            self.folder.write_all({RECORD: self.record.to_bytes()} | claims)

    def require_agreement(self, overwrite: bool) -> None:
        """A finished job's results have been computed again, so the files that are kept must be those just staged."""
        kept = (self.manifest.present - self._claims).intersection(self.staging.files())
        others = (name for name in kept if top_of(name) not in self._claims)
        if differing := [name for name in others if (self.staging / name).read() != (self.folder / name).read()]:
            remedy = "delete it, or use --overwrite"
            require(overwrite, f"{self.folder / min(differing)} would not match the results made again; {remedy}")
            self.claim(differing)

    def publish(self) -> list[str]:
        """Put the staged results in their places, and return their names."""
        self.lease.confirm()
        staged = set(self.staging.files())
        reused = (self._expected - staged) & self._reusable
        if lost := self._expected - staged - reused:
            raise Failure(f"{self.staging / min(lost)} was deleted while the job ran")
        made = {name for name in staged if name in self._claims or is_zarr_file(name, self._claims)}
        entries = made | ({top_of(name) for name in made} & self._claims)
        finished = replace(self.record, finished=True)
        if self._in_place:
            self.folder.write_all({MANIFEST: names_to_bytes(entries)})
            self.folder.write_all({RECORD: finished.to_bytes()})
        else:
            self.staging.remove_files(staged - made)
            old = Manifest(self.folder)  # as it is now, since the job may have taken hours
            if obstacle := old.obstacle(made if self.is_finished else made | old.present):
                raise Failure(in_the_way(self.folder / obstacle))
            if lost := reused - old.present:
                raise Failure(f"{self.folder / min(lost)} was deleted while the job ran")
            if self.is_finished:
                self._restore(old, entries)
            else:
                self.work.commit(finished, entries | reused, old.present - reused)
        self.close_scratch()
        return sorted(entries & self._claims)

    def abandon(self) -> None:
        """After a refusal, nothing that this attempt began should stand in the way of the corrected command."""
        if self.is_resumed:
            return
        self.close_scratch()
        if self._has_begun and not self._holds_results:
            self.folder.remove_files([*Manifest(self.folder).present, MANIFEST, RECORD])

    def close_scratch(self) -> None:
        if self._scratch:
            self._scratch.remove()
        self.work.remove()
        self.folder.remove_files([name for name in self.folder.children() if PARTIAL.fullmatch(name)])

    def _restore(self, old: Manifest, entries: set[str]) -> None:
        """Add what a finished job lacked. If this stops half way, the rest is still missing, and is made next time."""
        self.work.sync()
        self.folder.remove_files([name for name in old.present if name in entries or top_of(name) in entries])
        manifest = entries | {name for name in old.entries if top_of(name) not in entries}
        if manifest != old.entries:
            self.folder.write_all({MANIFEST: names_to_bytes(manifest)})
        self.work.move_into_place()

    def _remove_unfinished(self, previous: Record) -> None:
        self.folder.remove_files([*self.manifest.present, MANIFEST])
        self.manifest = Manifest(self.folder)
        remove_scratch_of(previous)
        if previous.format_version == 1:  # which kept its work directly in .scratch
            names = set((self.folder / SCRATCH).children()) - {self.work.name}
            for name in names & {"aligned", "aligned.zarr"} | set(filter(re.compile("[0-9a-f]{16}").fullmatch, names)):
                (self.folder / SCRATCH / name).remove()


@contextmanager
def open_output(
    folder: Location, record: Record, overwrite: bool, inputs: Iterable[Location], update: bool = False
) -> Iterator[Output]:
    """Take the folder for a job. `inputs` are never deleted to make room. To `update` is to replace the same job's
    results for other images."""
    existed = folder.exists()
    require(not existed or folder.is_folder(), f"{folder} is a file; the output must be a folder")
    _require_unused(folder)
    try:
        with Lease(folder / LEASE) as lease:
            for work in WorkFolder.all_in(folder):
                work.complete()
            previous = Record.read(folder)
            differences = previous.differences(record, strict=overwrite or update) if previous else []
            output = Output(folder, record, previous, previous is not None and not differences, lease)
            if previous and previous.finished and not (folder / MANIFEST).exists():
                raise Refusal(
                    f"{folder} has lost {MANIFEST}, which says which files are dfunnel's; choose a new folder"
                )
            if previous and differences:
                settings = previous.without_images().differences(record.without_images(), strict=False)
                can_update = not settings and record.job["command"] in UPDATABLE
                other = f"{folder} holds another job ({'; '.join(settings if update else differences)})"
                remedy = "--update to bring it up to date, or " * can_update
                require(overwrite or (update and can_update), f"{other}; use {remedy}--overwrite to replace it")
                output.may_overwrite, output.is_update = overwrite, update and can_update and previous.finished
                _require_replaceable(output.manifest, inputs)
            earlier = Record.read(output.work.location)
            if not earlier or earlier.differences(record, strict=overwrite or update):
                output.work.remove()
            try:
                yield output
            except Refusal:
                output.abandon()
                raise
    finally:
        if not existed:
            folder.remove_if_empty()


def _require_unused(folder: Location) -> None:
    names = [name for name in folder.children() if not is_leftover(name) and name not in (LEASE, CORRECTIONS)]
    if SCRATCH in names:
        is_plain = (folder / SCRATCH).is_folder() and not os.path.islink((folder / SCRATCH).path)
        require(is_plain, in_the_way(folder / SCRATCH))
        if len((folder / SCRATCH).children()) == len(WorkFolder.all_in(folder)):
            names.remove(SCRATCH)
    if names and RECORD not in names:
        raise Refusal(f"{folder} holds files that dfunnel did not write, such as {min(names)}; choose a new folder")


def _require_replaceable(manifest: Manifest, inputs: Iterable[Location]) -> None:
    if manifest.present and (source := manifest.input_inside(inputs)):
        raise Refusal(f"{source} would be replaced, but is an input; choose another output folder")
    if link := manifest.obstacle(manifest.present):
        raise Refusal(f"{manifest.folder / link} is a link, and what it leads to may not be dfunnel's; remove the link")
