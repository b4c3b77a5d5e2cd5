"""Run a dfunnel command on workers that SLURM starts. See docs/slurm.md."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--tls", type=Path, required=True, help="the folder that certificates.sh made, which nodes can read"
)
parser.add_argument("--jobs", type=int, default=4, help="SLURM jobs to ask for")
parser.add_argument("--cores", type=int, default=8, help="in each job; every core is a worker process with 1.5 GB")
parser.add_argument("--walltime", default="02:00:00")
parser.add_argument("--queue")
parser.add_argument("--interface", help="the network that the nodes share, such as ib0")
parser.add_argument("command", nargs="+", help="after --, what follows `dfunnel`")
arguments = parser.parse_args()

config = str(arguments.tls.resolve(strict=True) / "dask.yaml")
os.environ["DASK_CONFIG"] = config  # for the workers and the command
dask.config.refresh(paths=[config])

with SLURMCluster(
    n_workers=arguments.jobs * arguments.cores,
    cores=arguments.cores,
    processes=arguments.cores,
    memory=f"{1500 * arguments.cores}MB",
    walltime=arguments.walltime,
    queue=arguments.queue,
    interface=arguments.interface,
    protocol="tls://",
    security=Security(),
    scheduler_options={"dashboard_address": "127.0.0.1:0"},
    worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
) as cluster:
    status = subprocess.call(
        [sys.executable, "-m", "dfunnel", *arguments.command, "--scheduler", cluster.scheduler_address]
    )
sys.exit(status)
