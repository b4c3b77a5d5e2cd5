"""Adaptive clusters, whose workers are threads here so that they start at once."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import dfunnel, wait_for

from dfunnel.runtime import adaptive
from dfunnel.runtime.batch import chunk_size_for
from dfunnel.runtime.cluster import Resources, connect
from dfunnel.runtime.dask_engine import start_engine
from dfunnel.runtime.progress import Cost, Forecast, Progress

WAITING = """
import sys
from test_adaptive import job, same
with job(sys.argv[1], 1000) as engine:
    engine.map("first", same, engine.batch([0] * 100, 1))
"""


@pytest.fixture
def cluster():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, processes=False, protocol="tcp://", **local) as cluster:
        yield cluster


@contextmanager
def job(address, work):
    """With so many seconds of work still to come."""
    progress = Progress()
    progress.start(Forecast([Cost("last", work)]))
    with connect(Resources(scheduler=address)) as connection, start_engine(connection, [], progress, None) as engine:
        yield engine


def same(batch):
    return batch.rows


def slowly(batch):
    time.sleep(0.02 * len(batch))
    return batch.rows


def target(cluster, **options):
    return cluster.sync(cluster.scheduler_comm.adaptive_target, **options)


def is_untouched(cluster):
    scheduler = cluster.scheduler
    is_dasks = scheduler.adaptive_target.__self__ is scheduler.handlers["adaptive_target"].__self__ is scheduler
    return is_dasks and not any("dfunnel" in name for name in scheduler.plugins)


def test_a_cluster_grows_from_nothing_for_a_job_and_shrinks_only_after_it(cluster, folder, run, tmp_path, monkeypatch):
    monkeypatch.setattr(adaptive, "PAYBACK", 0.01)
    monkeypatch.setattr("dfunnel.pipeline.costs.LEVELS", (1.0, 1.0, 1.0))
    scaling = cluster.adapt(minimum=0, maximum=3, interval="50ms")
    dfunnel("congeal", folder, "-o", tmp_path / "out", "--scheduler", cluster.scheduler_address)
    wait_for(lambda: not cluster.scheduler.workers)
    assert [step["n"] for _, step in scaling.log if step["status"] == "up"] == [1, 3]
    assert (tmp_path / "out/transforms.csv").read_bytes() == (run / "transforms.csv").read_bytes()
    assert is_untouched(cluster)


def test_retired_workers_change_nothing(cluster, folder, run, tmp_path):
    cluster.scale(2)
    with ThreadPoolExecutor(1) as pool, Client(cluster, set_as_default=False) as client:
        command = [sys.executable, "-m", "dfunnel", "congeal", folder, "-o", tmp_path / "out", "--quiet"]
        status, retired = pool.submit(subprocess.call, [*command, "--scheduler", cluster.scheduler_address]), 0
        while not status.done():
            client.wait_for_workers(2, 60)
            if busy := [worker.name for worker in list(cluster.scheduler.workers.values()) if worker.processing]:
                cluster.sync(cluster.scale_down, busy[:1])
                cluster.scale(2)
                retired += 1
                time.sleep(0.3)
    assert status.result() == 0 and retired
    assert (tmp_path / "out/transforms.csv").read_bytes() == (run / "transforms.csv").read_bytes()


def test_jobs_ask_for_the_workers_that_their_work_pays_for(cluster):
    cluster.new_spec["options"]["nthreads"] = 2
    cluster.scale(1)
    assert target(cluster) == 0  # as an adaptive cluster has asked, long before a job comes
    with job(cluster.scheduler_address, 75) as first:
        first.map("first", same, first.batch(np.arange(20), 1))
        assert (target(cluster), target(cluster, target_duration=20)) == (4, 2)
        with Client(cluster), job(None, 1e6) as second:
            second.map("first", same, second.batch(np.arange(6), 1))
            assert target(cluster) == 4 + 3  # a thread for each chunk, at most
        assert target(cluster) == 4
    assert is_untouched(cluster)
    with job(cluster.scheduler_address, 35) as later:
        later.map("first", same, later.batch(np.arange(20), 1))
        assert target(cluster) == 2


def test_a_pass_that_is_slower_than_forecast_asks_for_more(cluster):
    cluster.scale(1)
    with Client(cluster), job(None, 0) as engine, pytest.raises(InterruptedError):

        def stop_when_it_asks(*_):
            assert len(cluster.scheduler.tasks) < 10
            if target(cluster) >= 10:
                raise InterruptedError

        engine.map("first", slowly, engine.batch(np.arange(6000), 1), watch=stop_when_it_asks)
    assert is_untouched(cluster)


def test_a_killed_client_asks_for_nothing(cluster, request):
    client = subprocess.Popen([sys.executable, "-c", WAITING, cluster.scheduler_address], cwd=request.path.parent)
    try:
        wait_for(lambda: not is_untouched(cluster))
    finally:
        client.kill()
        client.wait()
    wait_for(lambda: is_untouched(cluster) and target(cluster) == 0)


def test_chunks_leave_room_for_a_cluster_to_grow():
    assert [chunk_size_for(rows, 1, may_grow=True) for rows in (8, 500, 5000, 40_000)] == [2, 16, 32, 128]
