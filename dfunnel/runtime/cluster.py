"""Find a Dask cluster to run on, or start one inside this process."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import dask
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client, Scheduler, Security, SpecCluster, Worker
from distributed.comm import inproc

from dfunnel.errors import Refusal, require, require_range
from dfunnel.files.location import Location
from dfunnel.runtime.tls import clear_errors_on_close
from dfunnel.threads import shared_context, single_threaded

_CONFIG = {
    "distributed.admin.large-graph-warning-threshold": "1TB",  # a model is sent as a task, on purpose
    "distributed.admin.low-level-log-length": 0,  # or the last thousand messages are kept, with all their arrays
}
_LOCAL_CONFIG = {
    "distributed.worker.profile.enabled": False,  # it samples every thread's stack a hundred times a second
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.scheduler.worker-ttl": None,  # the one worker cannot die apart from us, but a laptop may sleep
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
    is_own: bool  # whether the cluster is threads of this process
    close: Callable[[], None]  # closes the client and any workers that were started for it; a second call does nothing


@contextmanager
def connect(resources: Resources) -> Iterator[Connection]:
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
            stack.enter_context(_configured_for_threads())
            cluster = stack.enter_context(_threaded_cluster(resources.workers or CPU_COUNT))
            working.callback(cluster.sync, cluster.scale_down, list(cluster.workers))  # the scheduler's pages stay
            yield Connection(working.enter_context(Client(cluster, set_as_default=False)), True, working.close)


def _threaded_cluster(threads: int) -> SpecCluster:
    """Threads that talk within the process open no port that would run another user's code. `LocalCluster` cannot keep
    the worker's web server on loopback without loading Bokeh, which dashboard.py puts off until someone looks."""
    security = Security(require_encryption=False)  # whatever is configured for other clusters
    shared = {"protocol": "inproc://", "security": security, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    scheduler = {"cls": Scheduler, "options": shared | {"port": 0}}
    worker = {"cls": Worker, "options": shared | {"nthreads": threads, "memory_limit": 0}}
    cluster = SpecCluster({"threads": worker}, scheduler, security=security)
    # One of Dask's timers may go off just as the loop stops, which asyncio would report whenever it is collected.
    cluster.loop.asyncio_loop.set_exception_handler(lambda *_: None)  # type: ignore[union-attr]
    return cluster


@shared_context
def _configured() -> Iterator[None]:
    with dask.config.set(_CONFIG), ExitStack() as stack:
        stack.callback(clear_errors_on_close())
        yield


@shared_context
def _configured_for_threads() -> Iterator[None]:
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
