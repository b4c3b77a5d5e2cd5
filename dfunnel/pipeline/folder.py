"""What every command does round its job: find the images, take the output folder, and start the engine."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from dfunnel.annotations.boxes import with_boxes
from dfunnel.errors import require
from dfunnel.features import simd
from dfunnel.files.location import Location
from dfunnel.images.collection import Collection
from dfunnel.images.listing import Listing, digest_of, find_images
from dfunnel.runtime.cluster import Resources, connect
from dfunnel.runtime.engine import Engine, start_engine
from dfunnel.store.run import LEASE, Run, open_run
from dfunnel.text import count, in_bytes, redact


@dataclass(frozen=True)
class Request:
    """The arguments that all commands share."""

    images: str
    output: Location
    resources: Resources
    boxes: Location | None = None
    overwrite: bool = False

    def listing(self) -> Listing:
        avoid = [self.output, *filter(None, [self.resources.scratch])]
        require(Location.of(self.images) != self.output, "the output folder cannot be the images' own; name a new one")
        listing = find_images(self.images, avoid)
        if self.boxes is None:
            return listing
        images = with_boxes(listing.collection, self.boxes)
        return replace(listing, collection=images, boxes_digest=digest_of(images.boxes))


@dataclass(frozen=True)
class Job:
    run: Run
    engine: Engine
    images: Collection

    @property
    def command(self) -> str:
        return shlex.join(["dfunnel", *map(redact, sys.argv[1:])])


def run_job(
    request: Request,
    listing: Listing,
    identity: dict[str, Any],
    steps: Callable[[Job], list[str]],
    scratch: int = 0,
    inputs: Sequence[Location] = (),
) -> list[str]:
    """Run `steps`, unless the folder holds their result already, and return the summary. `identity` is all that the
    result depends on besides the images; `scratch` is the bytes of working space needed."""
    images, output = listing.collection, request.output
    identity = identity | {"images": len(images), "files_digest": listing.digest, "boxes_digest": listing.boxes_digest}
    sources = [*[Location.of(request.images)] * bool(request.images), *inputs, *filter(None, [request.boxes])]
    with (
        connect(request.resources) as connection,  # first, so that a wrong address costs nothing
        open_run(output, identity, request.resources.scratch, request.overwrite, sources) as run,
    ):
        if run.record.finished:
            return [f"{output} already holds this job, finished.", *run.record.summary]
        require_room(
            run.scratch,
            scratch,
            "the scratch space",
            "choose another place with --scratch, or learn from fewer images with --sample",
        )
        paths = [("the output folder", output / LEASE), *_visible(images, Location.of(request.images))]
        with start_engine(
            connection, request.resources.quiet, run.scratch, [*paths, _probe(run.scratch)], run.lease.check
        ) as engine:
            space = f", up to {in_bytes(scratch)} of scratch space in {run.scratch.parent}" if scratch else ""
            engine.progress.say(f"{count(len(images), 'image')}, {count(engine.threads, 'worker thread')}{space}")
            if run.resumed:
                engine.progress.say("Resuming where the last attempt stopped")
            with simd.on_compiling(
                lambda: engine.progress.say("First run: compiling for this machine, which takes some seconds")
            ):
                summary = steps(Job(run, engine, images)) + [f"Note: {note}." for note in listing.notes]
        run.finish(summary)
    return summary


@contextmanager
def temporary_engine(resources: Resources, images: Collection, stores: bool = True) -> Iterator[Engine]:
    """For a call from Python, which has no output folder and leaves nothing behind. Only a job that `stores`
    working arrays needs a scratch space that the workers share."""
    scratch = (resources.scratch or Location(tempfile.gettempdir())) / f"dfunnel-{os.urandom(8).hex()}"
    try:
        if scratch.is_local:
            os.makedirs(scratch.path, 0o777 if resources.scratch else 0o700)
        paths = _visible(images, None) + [_probe(scratch)] * stores
        with connect(resources) as connection, start_engine(connection, True, scratch, paths) as engine:
            yield engine
    finally:
        scratch.remove()


def _probe(scratch: Location) -> tuple[str, Location]:
    (scratch / "probe").write(b"")
    return "the scratch space (--scratch, or scratch= in Python)", scratch / "probe"


def _visible(images: Collection, given: Location | None) -> list[tuple[str, Location]]:
    """A path that shows whether a worker can see the images."""
    candidates = [images.origin / key for key in images.keys[:10]] if isinstance(images.origin, Location) else [given]
    return [("the images", path) for path in candidates if path and path.exists()][:1]


def require_room(folder: Location, needed: int, what: str, remedy: str = "free some, or write elsewhere") -> None:
    """Refuse what the disk cannot hold. What an earlier attempt left in the folder counts as done."""
    if not folder.is_local:
        return
    existing = folder
    while not existing.exists():
        existing = existing.parent
    free = shutil.disk_usage(existing.path).free
    if needed > free:
        free += folder.fs.du(folder.path) if folder.exists() else 0
        require(
            needed <= free,
            f"{what} needs {in_bytes(needed)} at {folder.parent}, which has {in_bytes(free)} free; {remedy}",
        )
