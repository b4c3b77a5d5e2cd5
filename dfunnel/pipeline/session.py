"""Where a job runs: its engine, its scratch space and, for a command, its output folder."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import cached_property
from itertools import islice
from typing import Any

from dfunnel.features.simd import on_compiling
from dfunnel.files.location import Location
from dfunnel.images.listing import Listing
from dfunnel.pages.live import LivePage
from dfunnel.pipeline import costs
from dfunnel.pipeline.monitor import Monitor
from dfunnel.pipeline.weights import find_weights
from dfunnel.runtime.batch import Batch
from dfunnel.runtime.cluster import Connection, Resources, connect
from dfunnel.runtime.dask_engine import Resumable, start_engine
from dfunnel.runtime.engine import Engine
from dfunnel.runtime.progress import Progress, ShownProgress
from dfunnel.store.lease import LEASE
from dfunnel.store.output import Output
from dfunnel.store.scratch import ChunkedArray
from dfunnel.store.space import DiskBudget
from dfunnel.store.work import WorkFolder, work_name
from dfunnel.text import count, in_bytes
from dfunnel.threads import single_threaded

FEW = 32  # images that are done sooner in the calling thread than a cluster could start


class Session:
    def __init__(
        self,
        engine: Engine,
        scratch: Location | None = None,
        output: Output | None = None,
        live: LivePage | None = None,
    ) -> None:
        self.engine, self._scratch, self._output = engine, scratch, output
        self.live = live or LivePage(engine.progress)
        self._weights = ""  # the digest of those that the workers have been sent
        self._arrays: list[Location] = []
        self._deleting: list[threading.Thread] = []

    @property
    def has_output(self) -> bool:
        return self._output is not None

    @property
    def output(self) -> Output:
        assert self._output is not None
        return self._output

    @property
    def is_restoring(self) -> bool:
        """Whether the output holds this job, finished, and lacks only some files."""
        return self.has_output and self.output.is_finished

    def keeps(self, name: str) -> bool:
        return self.has_output and self.output.keeps(name)

    @cached_property
    def disk(self) -> DiskBudget:
        work = [each.location for each in WorkFolder.all_in(self.output.folder)] if self.has_output else []
        return DiskBudget({*work, *filter(None, [self._scratch])})

    def reserve_scratch(self, size: int) -> None:
        assert self._scratch is not None
        remedy = "choose another place with --scratch, or learn from fewer images with --sample"
        self.disk.reserve(self._scratch.parent, size, "the scratch space", remedy)
        self.engine.progress.say(f"Up to {in_bytes(size)} of scratch space in {self._scratch.parent}")

    def use_weights(self, source: str | None, digest: str | None = None) -> str:
        """Make the network ready here and on the workers, and return its digest."""
        weights = find_weights(source, digest, self._showing)
        if weights.digest != self._weights:
            self.engine.prepare_workers(weights.install)
            self._weights = weights.digest
        return weights.digest

    def _showing(self) -> AbstractContextManager[Progress]:
        """A call from Python shows no other progress, but a download should not come unannounced."""
        return nullcontext(self.engine.progress) if self.has_output else ShownProgress()

    def begin(self) -> None:
        if self.has_output:
            self.output.begin()

    def create_array(self, name: str, batch: Batch[Any], row_shape: tuple[int, ...]) -> ChunkedArray:
        """In the scratch space, with a chunk for each of the batch's."""
        assert self._scratch is not None
        self._arrays.append(location := self._scratch / name)
        return ChunkedArray.create(location, int(batch.rows[-1]) + 1, batch.chunk_size, row_shape)

    def discard(self, location: Location) -> None:
        """Deleting gigabytes takes a while, and the workers need not wait for it."""
        self._arrays.remove(location)
        self._deleting.append(threading.Thread(target=location.remove))
        self._deleting[-1].start()

    def discard_arrays(self) -> None:
        for location in list(self._arrays):
            self.discard(location)

    def close(self) -> None:
        for thread in self._deleting:
            thread.join()


@contextmanager
def command_session(
    connection: Connection, resources: Resources, listing: Listing, output: Output, monitor: Monitor
) -> Iterator[Session]:
    scratch = output.open_scratch(resources.scratch)
    paths = [("the output folder", output.folder / LEASE), *_image_path(listing), _scratch_path(scratch)]
    with ExitStack() as stack:
        progress = monitor.page.progress
        engine = stack.enter_context(start_engine(connection, paths, progress, Resumable(scratch, output.lease.check)))
        session = stack.enter_context(closing(Session(engine, scratch, output, monitor.page)))
        if not resources.quiet:
            monitor.serve(connection)
        stack.enter_context(on_compiling(lambda: progress.say("First run: compiling, which takes some seconds")))
        progress.say(f"{count(len(listing.images), 'image')}, {count(engine.threads, 'worker thread')}")
        if output.is_resumed:
            progress.say("Resuming where the last attempt stopped")
        yield session
        session.discard_arrays()  # now, or they would be flushed to the disk with the results


@contextmanager
def python_session(resources: Resources, listing: Listing, learns: bool) -> Iterator[Session]:
    """It has no output folder, and leaves nothing behind. Only a job that `learns` needs scratch space."""
    if not learns and len(listing.images) <= FEW:
        with single_threaded() if resources.workers else nullcontext():
            yield Session(Engine())
        return
    with ExitStack() as stack:
        scratch, paths = None, _image_path(listing)
        if learns:
            scratch = (resources.scratch or Location(tempfile.gettempdir())) / work_name(os.urandom(8).hex())
            if scratch.is_local:
                os.makedirs(scratch.path, 0o777 if resources.scratch else 0o700)
            stack.callback(scratch.remove)
            paths.append(_scratch_path(scratch))
        # Other processes would have to be sent arrays, and may not see a file system that this one has set up.
        is_on_disk = listing.images.are_files and all(path.is_local for _, path in paths)
        connection = stack.enter_context(connect(resources, costs.FUNNEL * len(listing.images) * is_on_disk))
        engine = stack.enter_context(start_engine(connection, paths, Progress(), None))
        yield stack.enter_context(closing(Session(engine, scratch)))


def _scratch_path(scratch: Location) -> tuple[str, Location]:
    (scratch / "probe").put(b"")
    return "the scratch space (--scratch, or scratch= in Python)", scratch / "probe"


def _image_path(listing: Listing) -> list[tuple[str, Location]]:
    """A path that shows whether a worker can see the images."""
    paths = (listing.files.root / name for name in listing.files.names[:10]) if listing.files else ()
    return list(islice((("the images", path) for path in paths if path.exists()), 1))
