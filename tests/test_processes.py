"""A long job on many cores runs on worker processes, with no set-up."""

import socket
import ssl
import subprocess
import sys

import psutil
import pytest
from distributed import Client, Security
from helpers import dfunnel, wait_for

from dfunnel.runtime import cluster
from dfunnel.runtime.progress import Progress

SCRIPT = """
import dfunnel, dfunnel.runtime.cluster, dfunnel.runtime.progress, sys, time
dfunnel.runtime.cluster.LONG_JOB, dfunnel.runtime.cluster.THREADED_CORES = 0, 2
dfunnel.runtime.progress.Progress.advance = lambda *_: (print("working", flush=True), time.sleep(100))
dfunnel.load(sys.argv[1]).set_params(workers=3).align(sys.argv[2])
"""


def workers_of(process):
    return [child for child in process.children() if "dfunnel.runtime.processes" in child.cmdline()]


def test_only_long_jobs_on_many_cores_get_processes(monkeypatch):
    monkeypatch.setattr(cluster, "PROCESS_BYTES", 1)
    assert cluster.threads_of_processes(4, 1e6) == [4] and cluster.threads_of_processes(64, 5) == [64]
    assert cluster.threads_of_processes(7, 100) == [1, 2, 2, 2]
    monkeypatch.setattr(cluster, "PROCESS_BYTES", cluster.MEMORY_LIMIT / 2.5)
    assert cluster.threads_of_processes(16, 100) == [8, 8]


def test_processes_give_the_same_bytes_admit_no_stranger_and_come_back(run, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "LONG_JOB", 0)
    monkeypatch.setattr(cluster, "THREADED_CORES", 2)
    seen, advance, connect = [], Progress.advance, Client.__init__

    def look_and_kill(progress, rows):
        advance(progress, rows)
        if len(seen) == 2:  # the job's client, and the page's
            workers = workers_of(psutil.Process())
            ports = [
                each.laddr
                for one in (psutil.Process(), *workers)
                for each in one.net_connections()
                if each.status == "LISTEN"
            ]
            assert len(workers) == 2 and {port.ip for port in ports} == {"127.0.0.1"}
            for address in (seen[0].scheduler.address, *seen[0].nthreads()):
                host, port = address.removeprefix("tls://").split(":")
                context = Security.temporary().get_connection_args("client")["ssl_context"]
                context.verify_mode = ssl.CERT_NONE  # so that it is the other end which refuses
                with (
                    pytest.raises(OSError),
                    context.wrap_socket(socket.create_connection((host, port), 30)) as stranger,
                ):
                    assert not stranger.recv(1)
                    raise ConnectionError
            seen.append([worker.kill() for worker in workers])

    monkeypatch.setattr(Client, "__init__", lambda self, *a, **k: (connect(self, *a, **k), seen.append(self))[0])
    monkeypatch.setattr(Progress, "advance", look_and_kill)
    assert "3 worker threads" in dfunnel("congeal", folder, "-o", out := tmp_path / "out", "--workers", 3).err
    assert len(seen) == 3 and not workers_of(psutil.Process())
    for name in ("transforms.csv", "mean.tiff", "aligned/010.png"):
        assert (out / name).read_bytes() == (run / name).read_bytes()


def test_a_script_needs_no_guard_and_its_workers_die_with_it(run, folder, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, tmp_path / "script.py", run, folder], stdout=subprocess.PIPE) as script:
        assert script.stdout.readline() == b"working\n"
        workers = workers_of(psutil.Process(script.pid))
        script.kill()

    def is_gone(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(workers) == 2 and wait_for(lambda: all(map(is_gone, workers)), 10)
