"""Tell an adaptive cluster of the work that a job has not yet submitted.

Dask sizes a cluster by the tasks in its scheduler, where a job keeps only a few for each thread. Every kind of adaptive
cluster asks `Scheduler.adaptive_target`, so that is wrapped for as long as a job runs.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from dask.utils import parse_timedelta
from distributed import SchedulerPlugin
from distributed.metrics import time

PAYBACK = 10.0  # seconds of work that a new thread must find, to be worth its start and its imports
SILENCE = 120.0  # seconds without a client's heartbeat, after which it may be suspended or cut off


@dataclass(frozen=True)
class Demand:
    work: float = 0.0  # seconds of one thread
    chunks: int = 0  # of the present pass, which can use no more threads than that

    def threads(self, seconds_each: float) -> int:
        return min(max(1, math.ceil(self.work / seconds_each)), self.chunks)


@dataclass(frozen=True)
class _Job:
    client: str
    now: Demand
    peak: Demand


class _Backlog(SchedulerPlugin):
    name = "dfunnel-backlog"

    def __init__(self, scheduler: Any) -> None:
        self.scheduler, self.jobs, self._dasks_target = scheduler, dict[str, _Job](), scheduler.adaptive_target
        self._answer_with(self.adaptive_target)
        scheduler.add_plugin(self, name=self.name)

    def adaptive_target(self, target_duration: float | str | None = None) -> int:
        """Workers are added for the work that is left, and kept until their job ends: between its passes they only
        look idle, and near its end they have been paid for."""
        clients, workers = self.scheduler.clients, self.scheduler.workers
        jobs = [job for job in self.jobs.values() if time() - clients[job.client].last_seen < SILENCE]
        seconds_each = max(PAYBACK, parse_timedelta(target_duration or 0))
        present = sum(worker.nthreads for worker in workers.values())
        kept = min(present, sum(job.peak.threads(seconds_each) for job in jobs))
        threads = max(kept, sum(job.now.threads(seconds_each) for job in jobs))
        # The first worker shows how many threads each has.
        wanted = math.ceil(threads * len(workers) / present) if present else min(threads, 1)
        return max(wanted, int(self._dasks_target(target_duration)))

    def remove_client(self, scheduler: Any, client: str) -> None:
        self.remove([name for name, job in self.jobs.items() if job.client == client])

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self.jobs.pop(name, None)
        if not self.jobs:
            self._answer_with(self._dasks_target)
            self.scheduler.remove_plugin(self.name)

    def _answer_with(self, target: Callable[..., int]) -> None:
        self.scheduler.adaptive_target = self.scheduler.handlers["adaptive_target"] = target
        self.scheduler._get_handler_cache.pop("adaptive_target", None)  # or the first that was ever called would stay


def declare(job: str, client: str, demand: Demand, dask_scheduler: Any) -> None:
    """It stands until it is declared again or withdrawn, or its client leaves."""
    if client in dask_scheduler.clients:
        backlog = dask_scheduler.plugins.get(_Backlog.name) or _Backlog(dask_scheduler)
        peak = backlog.jobs[job].peak if job in backlog.jobs else demand
        backlog.jobs[job] = _Job(client, demand, Demand(max(peak.work, demand.work), max(peak.chunks, demand.chunks)))


def withdraw(job: str, dask_scheduler: Any) -> None:
    if backlog := dask_scheduler.plugins.get(_Backlog.name):
        backlog.remove([job])
