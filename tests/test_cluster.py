"""A scheduler and worker processes on loopback; killed workers, killed clients, and resuming."""

import json
import os
import re
import shutil
import signal
import subprocess
from operator import attrgetter

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client
from helpers import COMMAND, dfunnel, matrices, refusal, start_cluster, table, wait_for

from dfunnel import Congealer
from dfunnel.files.location import Location
from dfunnel.runtime.dask_engine import DaskEngine
from dfunnel.runtime.engine import Total
from dfunnel.runtime.preflight import Needs
from dfunnel.runtime.progress import Progress
from dfunnel.store import lease
from dfunnel.version import code_version

# Any process that has this on its path dies, as by a fault in a codec, when it reads a file called deadly*.
DEADLY = """
import os, sys
sys.addaudithook(lambda event, given: event == "open" and "deadly" in os.path.basename(str(given[0]))
                 and str(given[0]).endswith(".png") and os._exit(9))
"""


@pytest.fixture(scope="module")
def poisoned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text(DEADLY)
    return os.environ | {"PYTHONPATH": str(folder)}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, poisoned):
    with start_cluster(tmp_path_factory.mktemp("cluster"), poisoned, 2) as (client, _):
        yield client


def same(out, run):
    assert (out / "transforms.csv").read_bytes() == (run / "transforms.csv").read_bytes()
    assert all(path.read_bytes() == (out / "aligned" / path.name).read_bytes() for path in (run / "aligned").iterdir())
    assert all(
        (out / name).read_bytes() == (run / name).read_bytes() for name in ("mean.tiff", "std.tiff", "count.tiff")
    )
    assert not (out / ".scratch").exists()


def before_each_pass(monkeypatch, action):
    run = DaskEngine._run
    monkeypatch.setattr(
        DaskEngine, "_run", lambda engine, name, *rest: (action(engine, name), run(engine, name, *rest))[1]
    )


def test_two_jobs_share_a_cluster_and_give_the_local_result(cluster, folder, run, model, tmp_path):
    address = ["--scheduler", cluster.scheduler.address]
    other = subprocess.Popen([*COMMAND, "congeal", folder, "-o", tmp_path / "b", "--quiet", *address])
    dfunnel("congeal", folder, "-o", tmp_path / "a", *address)
    assert other.wait() == 0
    same(tmp_path / "a", run)
    same(tmp_path / "b", run)
    dfunnel("ftsm", "fit", model, folder, "-o", tmp_path / "there", *address)
    dfunnel("ftsm", "fit", model, folder, "-o", tmp_path / "here")
    assert (tmp_path / "there/landmarks.csv").read_bytes() == (tmp_path / "here/landmarks.csv").read_bytes()
    names = cluster.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.task_prefixes))
    assert {"read", "level_1_iteration_2", "second_pass", "fit"} <= names


@pytest.mark.slow
def test_dense_warps_on_a_cluster_are_the_local_ones(cluster, folder, tmp_path):
    dfunnel("congeal", folder, "-o", tmp_path / "there", "--dense", "--scheduler", cluster.scheduler.address)
    dfunnel("congeal", folder, "-o", tmp_path / "here", "--dense")
    same(tmp_path / "there", tmp_path / "here")
    assert np.array_equal(*(da.from_zarr(tmp_path / name / "warps.zarr").compute() for name in ("there", "here")))


def test_a_set_made_on_a_cluster_is_the_local_one(cluster, folder, run, truth, tmp_path):
    shutil.make_archive(tmp_path / "twins", "zip", folder)
    command = (
        "export",
        run,
        folder,
        "--with",
        f"twins={tmp_path}/twins.zip",
        "--landmarks",
        truth,
        "--format",
        "tar",
        "-o",
    )
    dfunnel(*command, tmp_path / "there", "--scheduler", cluster.scheduler.address)
    dfunnel(*command, tmp_path / "here")
    assert all(
        path.read_bytes() == (tmp_path / "there" / path.name).read_bytes() for path in (tmp_path / "here").iterdir()
    )


def test_sums_of_many_tasks_are_added_up_on_the_workers(cluster, monkeypatch):
    monkeypatch.setattr(DaskEngine, "_chunks_a_task", lambda *_: 1)
    engine, total = DaskEngine(cluster, Needs(code_version(), ()), Progress(), None), Total()
    batch = engine.batch(np.arange(200), 1)
    rows = engine.map_adding("count", attrgetter("items", "index"), batch, total=total)
    engine.close()
    assert (rows == batch.items).all() and total.value == sum(range(200))
    assert "count_sum" in cluster.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.task_prefixes))


def test_the_callers_client_is_used_and_left_open(cluster, drawn, run):
    with Client(cluster.scheduler.address) as client:
        images = da.from_array(np.array([face.image for face in drawn]), chunks=(16, -1, -1, -1)).persist()
        before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        congealer = Congealer().fit(images)
        np.testing.assert_allclose(congealer.alignment_.matrices, matrices(run), atol=1e-6)
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > before + 50
        assert congealer.transform(images).compute().shape == images.shape


def test_killed_workers_change_nothing(cluster, folder, run, tmp_path, monkeypatch):
    killed, advance = [], Progress.advance

    def kill_one(progress, rows):
        advance(progress, rows)
        if len(killed) < 5 and progress.name not in (*killed, "sample"):
            killed.append(progress.name)
            cluster.wait_for_workers(2, 60)
            victim = psutil.Process(min(cluster.run(os.getpid).values()))
            victim.kill()
            wait_for(lambda: not victim.is_running())

    monkeypatch.setattr(Progress, "advance", kill_one)
    dfunnel("congeal", folder, "-o", tmp_path / "out", "--scheduler", cluster.scheduler.address)
    assert len(killed) == 5
    same(tmp_path / "out", run)


@pytest.fixture
def with_deadly(folder, tmp_path):
    images = shutil.copytree(folder, tmp_path / "in")
    shutil.copy(folder / "000.png", images / "030deadly.png")
    return images


def check_only_deadly_is_lost(out, run):
    rows = table(out / "transforms.csv")
    assert [(row["file"], "killed" in row["reason"]) for row in rows if row["status"] != "ok"] == [
        ("030deadly.png", True)
    ]
    np.testing.assert_array_equal(np.delete(matrices(out), 31, axis=0), matrices(run))


@pytest.mark.slow
def test_a_file_that_kills_workers_costs_only_itself(cluster, with_deadly, folder, run, tmp_path):
    cluster.wait_for_workers(2, 60)
    dfunnel("funnel", run, with_deadly, "-o", tmp_path / "out", "--scheduler", cluster.scheduler.address)
    check_only_deadly_is_lost(tmp_path / "out", run)
    dfunnel("funnel", run, folder, "-o", tmp_path / "clean")
    assert (tmp_path / "out/std.tiff").read_bytes() == (tmp_path / "clean/std.tiff").read_bytes()


@pytest.mark.slow
def test_a_file_that_kills_a_local_run_costs_only_itself_the_next_time(poisoned, with_deadly, run, tmp_path):
    command = [*COMMAND, "funnel", run, with_deadly, "-o", tmp_path / "out", "--quiet"]
    assert [subprocess.run(command, env=poisoned).returncode for _ in range(2)] == [9, 0]
    check_only_deadly_is_lost(tmp_path / "out", run)


def test_a_worker_with_other_code_or_no_view_of_the_paths_is_named(cluster, folder, tmp_path, monkeypatch):
    cluster.wait_for_workers(2, 60)
    address = ["--scheduler", cluster.scheduler.address]
    message = refusal("congeal", folder, "-o", tmp_path / "out", "--scratch", "memory://private", *address)
    assert re.search(r"the worker tcp://127.0.0.1:\d+ cannot see the scratch space", message)
    monkeypatch.setattr("dfunnel.runtime.dask_engine.code_version", lambda: "0.0.1")
    assert f"runs dfunnel {code_version()}, but this is 0.0.1" in refusal(
        "congeal", folder, "-o", tmp_path / "out", *address
    )


def test_a_lost_scheduler_is_a_failure_that_resumes(folder, run, tmp_path):
    out, env = tmp_path / "out", os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    with start_cluster(tmp_path, env, 1) as (client, scheduler):
        command = [*COMMAND, "congeal", folder, "-o", out, "--scheduler", client.scheduler.address, "--quiet"]
        client.close()
        job = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: any(out.glob(".scratch/*/level-1-iteration-1*")))
        scheduler.kill()
        message = job.communicate(timeout=60)[1]
        assert job.returncode == 1 and "scheduler" in message and len(message.splitlines()) == 1, message
        assert "cannot reach the scheduler" in subprocess.run(command, env=env, capture_output=True, text=True).stderr
    assert "Resuming" in dfunnel("congeal", folder, "-o", out).err
    same(out, run)


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (signal.SIGKILL, -9),
        pytest.param(signal.SIGINT, 130, marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, 130, marks=pytest.mark.slow),
    ],
)
def test_a_stopped_run_resumes_at_each_stage(folder, run, tmp_path, sent, status):
    out = tmp_path / "out"
    stages = [
        "read-chunks*/0",
        "level-1-iteration-1*",
        "level-2-iteration-1*",
        "level-3-iteration-1*",
        "second-pass*/0",
    ]
    for number, stage in enumerate(stages if sent == signal.SIGKILL else stages[1:2]):
        job = subprocess.Popen(
            [*COMMAND, "congeal", folder, "-o", out, "--quiet", "--workers", str(1 + number % 2)],
            stderr=subprocess.PIPE,
            text=True,
        )
        wait_for(lambda stage=stage: any(out.glob(f".scratch/*/{stage}")))
        job.send_signal(sent)
        message = job.communicate(timeout=60)[1]
        assert job.returncode == status and "Traceback" not in message
        assert not (out / "transforms.csv").exists() and not (out / "aligned").exists()
    assert ", unfinished" in dfunnel("info", out).out
    assert "seed was 0" in refusal("congeal", folder, "-o", out, "--seed", 1)
    dfunnel("congeal", folder, "-o", out, "--overwrite")
    same(out, run)


def test_a_full_disk_is_a_failure_that_resumes_without_redoing_chunks(folder, run, tmp_path):
    out = tmp_path / "out"

    def staged(name):
        return next(out.glob(".scratch/dfunnel-*")) / "staging/aligned" / name

    def block(*_):
        staged("060.png").parent.mkdir(parents=True)
        staged("060.png").symlink_to("/dev/full")

    with pytest.MonkeyPatch.context() as patch:
        before_each_pass(patch, block)
        assert "disk is full" in dfunnel("funnel", run, folder, "-o", out, "--workers", 1, status=1).err
    staged("060.png").unlink()
    staged("020.png").unlink()
    staged("040.png").write_bytes(bytes(staged("040.png").stat().st_size))  # as a power cut may leave it
    written = staged("000.png").stat().st_mtime_ns
    dfunnel("funnel", run, folder, "-o", out)
    same(out, run)
    assert (out / "aligned/000.png").stat().st_mtime_ns == written


def test_missing_and_corrupt_chunks_are_rebuilt(folder, run, tmp_path, monkeypatch):
    damaged = []

    def damage(engine, name):
        for number, chunk in enumerate(sorted((tmp_path / "out").glob(".scratch/*/*/c.[012].*"))):
            data = chunk.read_bytes()
            chunk.write_bytes([data[:500] + b"broken" + data[506:], b""][number % 2]) if number % 3 else chunk.unlink()
            damaged.append(chunk)

    before_each_pass(monkeypatch, damage)
    dfunnel("congeal", folder, "-o", tmp_path / "out")
    assert len(damaged) > 20
    same(tmp_path / "out", run)


def test_a_live_claim_refuses_and_a_dead_one_expires(folder, run, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL", 0.05)
    monkeypatch.setattr(lease, "LIFETIME", 1.0)
    claim = tmp_path / "out/.lease"
    for machine in (lease._machine(), "elsewhere"):
        holder = lease.Lease(Location.of(claim))
        holder._holder["machine"] = machine
        with holder:
            assert "is in use by process" in refusal("funnel", run, folder, "-o", claim.parent)
    claim.write_text(json.dumps({"token": "t", "machine": "elsewhere", "pid": 1}))
    dfunnel("funnel", run, folder, "-o", claim.parent)
    same(claim.parent, run)


def test_a_local_run_listens_only_for_its_dashboard_on_loopback(folder, run, tmp_path, monkeypatch):
    seen = []

    def look(engine, name):
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        seen.append((engine.client.scheduler.address.partition(":")[0], {address.ip for address in listening}))

    before_each_pass(monkeypatch, look)
    dfunnel("funnel", run, folder, "-o", tmp_path / "out")
    assert seen[0] == ("inproc", {"127.0.0.1"})
