"""Find a Dask cluster to run on, or start one: of threads or, for a long job on many cores, of processes."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import dask
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client, Scheduler, Security, SpecCluster, Worker
from distributed.comm import inproc
from distributed.system import MEMORY_LIMIT

from dfunnel.errors import Refusal, require, require_range
from dfunnel.files.location import Location
from dfunnel.runtime.processes import LOOPBACK, worker_processes
from dfunnel.runtime.tls import clear_errors_on_close
from dfunnel.threads import shared_context, single_threaded

# A job holds Python's lock for up to a third of its time (`scale.py gil`), so one process keeps few cores busy.
THREADED_CORES, THREADS_A_PROCESS = 4, 2
LONG_JOB = 30.0  # seconds of one thread, which repay the two or three that processes take to start
PROCESS_BYTES = 1.5e9  # of the memory for each: one takes up to 1 GB with the network
_CONFIG = {
    "distributed.admin.large-graph-warning-threshold": "1TB",  # a model is sent as a task, on purpose
    "distributed.admin.low-level-log-length": 0,  # or the last thousand messages are kept, with all their arrays
}
_LOCAL_CONFIG = {
    "distributed.worker.profile.enabled": False,  # it samples every thread's stack a hundred times a second
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.worker-ttl": None,  # a worker's death closes its connection, and a laptop may sleep
    "distributed.scheduler.http.routes": [
        f"distributed.http.{name}" for name in ("scheduler.info", "scheduler.json", "statics")
    ],
    "distributed.worker.http.routes": [],
}


@dataclass(frozen=True)
class Resources:
    """Where a job runs. None of this changes its result."""

    workers: int | None = None
    scheduler: str | None = None
    scratch: Location | None = None
    quiet: bool = True

    def __post_init__(self) -> None:
        require(not (self.workers and self.scheduler), "--workers counts local cores, so it cannot go with --scheduler")
        require_range("workers", 1 if self.workers is None else self.workers, 1, 1024)


def open_client() -> Client | None:
    """The client that the caller has open, if any."""
    with suppress(ValueError):
        client: Client = Client.current()
        return client
    return None


def reuse_memory() -> None:
    """Once glibc has freed one large block, it keeps smaller ones for reuse, and no longer faults each in afresh."""
    np.empty(30_000_000, np.uint8)


@dataclass(frozen=True)
class Connection:
    client: Client
    is_own: bool  # whether the scheduler was started for this job
    close: Callable[[], None]  # closes the client and any workers that were started for it; a second call does nothing
    is_threaded: bool = False  # whether the workers are threads of this process


@contextmanager
def connect(resources: Resources, work: float = 0.0) -> Iterator[Connection]:
    """`work` is about how many seconds the job would take one thread; 0 if it must stay in this process."""
    reuse_memory()
    with single_threaded(), _configured(), ExitStack() as stack, ExitStack() as working:
        configured = dask.config.get("scheduler-address", None) or dask.config.get("scheduler-file", None)
        if not resources.scheduler and (client := open_client()):
            yield Connection(client, False, working.close)
        elif address := resources.scheduler or (resources.workers is None and configured):
            stack.enter_context(_dask_silent())
            yield Connection(working.enter_context(_remote_client(address)), False, working.close)
        else:
            stack.enter_context(_dask_silent())
            stack.enter_context(_configured_locally())
            threads = threads_of_processes(resources.workers or CPU_COUNT, work)
            is_threaded = len(threads) == 1
            cluster = stack.enter_context(_local_cluster(threads[0] if is_threaded else None))
            working.callback(cluster.sync, cluster.scale_down, list(cluster.workers))  # the scheduler's pages stay
            client = working.enter_context(Client(cluster, set_as_default=False))
            if not is_threaded:
                working.enter_context(worker_processes(client, threads, _CONFIG | _LOCAL_CONFIG))
            yield Connection(client, True, working.close, is_threaded)


def threads_of_processes(cores: int, work: float) -> list[int]:
    """A single process is this one."""
    most = min(math.ceil(cores / THREADS_A_PROCESS), int(MEMORY_LIMIT / PROCESS_BYTES))
    count = max(most, 1) if cores > THREADED_CORES and work > LONG_JOB else 1
    return [(cores + rank) // count for rank in range(count)]


def _local_cluster(threads: int | None) -> SpecCluster:
    """With so many threads, which talk within the process; or else for processes, which need a key that only this job
    has. Neither opens a port that would run another user's code. `LocalCluster` cannot keep the worker's web server on
    loopback without loading Bokeh, which dashboard.py puts off until someone looks."""
    security = Security(require_encryption=False) if threads else Security.temporary()
    inside = {"protocol": "inproc://", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    shared = (inside if threads else LOOPBACK) | {"security": security}
    scheduler = {"cls": Scheduler, "options": shared | {"port": 0}}
    worker = {"cls": Worker, "options": shared | {"nthreads": threads, "memory_limit": 0}}
    cluster = SpecCluster({"threads": worker} if threads else {}, scheduler, security=security)
    # One of Dask's timers may go off just as the loop stops, which asyncio would report whenever it is collected.
    cluster.loop.asyncio_loop.set_exception_handler(lambda *_: None)  # type: ignore[union-attr]
    return cluster


@shared_context
def _configured() -> Iterator[None]:
    with dask.config.set(_CONFIG), ExitStack() as stack:
        stack.callback(clear_errors_on_close())
        yield


@shared_context
def _configured_locally() -> Iterator[None]:
    address = inproc.global_manager._ip
    inproc.global_manager._ip = address or "127.0.0.1"  # or Dask would probe an outside address to learn this machine's
    try:
        with dask.config.set(_LOCAL_CONFIG):
            yield
    finally:
        inproc.global_manager._ip = address


def _remote_client(address: str) -> Client:
    is_file = address.endswith(".json") and "://" not in address
    require(not is_file or Location.of(address).exists(), f"the scheduler file {address} does not exist")
    try:
        return Client(None if is_file else address, scheduler_file=address if is_file else None, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = error.__cause__ or error
        raise Refusal(
            f"cannot reach the scheduler at {address} ({cause}); check the address and Dask's TLS settings"
        ) from None


@shared_context
def _dask_silent() -> Iterator[None]:
    """Every fault reaches the user as one message of ours."""
    loggers = [
        logging.getLogger(name)
        for name in ("distributed", "distributed.client", "distributed.gc", "tornado", "tornado.application", "bokeh")
    ]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
