"""Find a Dask cluster to run on, or start one inside this process."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import cv2
import dask
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security
from distributed.comm import inproc
from threadpoolctl import threadpool_limits

from dfunnel.errors import Refusal, require, require_range
from dfunnel.files.location import Location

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


@contextmanager
def single_threaded() -> Iterator[None]:
    """Each task has one core: OpenCV and BLAS must not start threads of their own inside it."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(threads)


@contextmanager
def connect(resources: Resources) -> Iterator[tuple[Client, bool]]:
    """A client, and whether its cluster is our own. Whatever is opened here is closed here."""
    reuse_memory()
    with ExitStack() as stack:
        stack.enter_context(single_threaded())
        stack.enter_context(dask.config.set(_CONFIG))
        if not resources.scheduler and (client := open_client()):
            yield client, False
            return
        stack.enter_context(_dask_silent())
        configured = dask.config.get("scheduler-address", None) or dask.config.get("scheduler-file", None)
        if address := resources.scheduler or (resources.workers is None and configured):
            yield stack.enter_context(_remote_client(address)), False
            return
        stack.enter_context(dask.config.set(_LOCAL_CONFIG))
        # Threads that talk within the process open no port that would run another user's code. Left to itself,
        # Dask would probe an outside address to learn this machine's.
        inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"
        cluster = LocalCluster(
            n_workers=1,
            threads_per_worker=resources.workers or CPU_COUNT,
            processes=False,
            protocol="inproc://",
            security=Security(require_encryption=False),  # whatever is configured for other clusters
            memory_limit=0,
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},  # see dashboard.py
            silence_logs=False,
        )
        stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False)), True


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


@contextmanager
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
