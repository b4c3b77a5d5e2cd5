"""deploy/slurm on a one-node SLURM."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import ROOT, wait_for

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def slurm():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().partition(".")[0], folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").write_bytes(os.urandom(64))
        env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
        munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket"]
        munged += [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        for command in (munged, ["slurmctld", "-D"], ["slurmd", "-D"]):
            process = subprocess.Popen(command, env=env)
            stack.callback(process.wait)
            stack.callback(process.terminate)
            wait_for((folder / "munge.socket").exists)
        wait_for(lambda: b"idle" in subprocess.run(["sinfo"], env=env, capture_output=True).stdout)
        yield env
        wait_for(lambda: not subprocess.check_output(["squeue", "--noheader"], env=env))


def test_a_run_on_slurm_gives_the_local_result(slurm, folder, run, tmp_path):
    subprocess.check_call([ROOT / "deploy/certificates.sh", tmp_path / "tls"], stderr=subprocess.DEVNULL)
    submit = [
        sys.executable,
        ROOT / "deploy/slurm/submit.py",
        "--tls",
        "tls",
        "--jobs",
        "2",
        "--cores",
        "1",
        "--interface",
        "lo",
    ]
    subprocess.run([*submit, "--", "congeal", folder, "-o", "out"], cwd=tmp_path, env=slurm, check=True, timeout=100)
    assert (tmp_path / "out/transforms.csv").read_bytes() == (run / "transforms.csv").read_bytes()
    assert "tls://" in "".join(log.read_text() for log in tmp_path.glob("slurm-*.out"))
