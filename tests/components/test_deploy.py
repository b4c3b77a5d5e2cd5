"""The files in deploy/: their schemas, and their commands on hosts that are network namespaces."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from helpers import ROOT, wait_for

DEPLOY = ROOT / "deploy"
CLUSTER, JOB = (yaml.safe_load((DEPLOY / f"kubernetes/{name}.yaml").read_text()) for name in ("cluster", "job"))
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
COMMANDS = {
    "compose": [SERVICES[name]["command"] for name in ("scheduler", "worker")],
    "kubernetes": [CLUSTER["spec"][name]["spec"]["containers"][0]["args"] for name in ("scheduler", "worker")],
}
SCHEDULER = "10.77.0.1"


def test_compose_is_valid_and_publishes_nothing_to_the_world():
    env = os.environ | {"DFUNNEL_DATA_FOLDER": "/data"}
    parsed = json.loads(
        subprocess.check_output(
            ["docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json"], env=env
        )
    )
    assert {port["host_ip"] for service in parsed["services"].values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }


def test_the_kubernetes_manifests_fit_their_schemas():
    definition = next(Path(os.environ["DFUNNEL_TOOLS"]).glob("operator/**/crds/daskcluster.yaml"))
    jsonschema.validate(
        CLUSTER, yaml.safe_load(definition.read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    )
    kubernetes_validate.validate(JOB, "1.33", strict=True)
    assert CLUSTER["spec"]["scheduler"]["service"]["type"] == "ClusterIP"


def test_the_dockerfiles_install_runs_the_demo(tmp_path):
    """Its COPY and pip lines, with the dependencies of the environment that these tests run in."""
    lines = [
        shlex.split(line.replace("/src", str(tmp_path / "src")))
        for line in (DEPLOY / "Dockerfile").read_text().splitlines()[1:]
    ]
    (tmp_path / "src").mkdir()
    for line in lines:
        if line[0] == "COPY":
            subprocess.check_call(["cp", "-r", *line[1:]], cwd=ROOT)
    assert ["USER", "1000"] in lines
    install = next(line[1:] for line in lines if line[:2] == ["RUN", "pip"])
    subprocess.check_call(
        [sys.executable, "-m", *install, "--no-deps", "--no-build-isolation", "--target", tmp_path / "site"]
    )
    demo = [sys.executable, "-m", "dfunnel", *SERVICES["client"]["command"], "--count", "20"]
    subprocess.check_call(demo, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert (tmp_path / "demo/fit/report.html").exists()


@pytest.fixture
def hosts():
    """The command prefixes of four hosts on one bridge."""
    names = [f"dfunnel{os.getpid()}-{number}" for number in range(1, 5)]
    with ExitStack() as stack:
        for number, name in enumerate(names, 1):
            subprocess.check_call(["ip", "netns", "add", name])
            stack.callback(subprocess.call, ["ip", "netns", "delete", name])
            bridge = ["link add eth0 type bridge"] if number == 1 else []
            if number > 1:
                ip(
                    names[0],
                    f"link add port{number} type veth peer name eth0 netns {name}",
                    f"link set port{number} master eth0 up",
                )
            ip(name, *bridge, f"addr add 10.77.0.{number}/24 dev eth0", "link set eth0 up", "link set lo up")
        yield [["ip", "netns", "exec", name] for name in names]


def ip(namespace, *commands):
    for command in commands:
        subprocess.check_call(["ip", "-n", namespace, *command.split()])


@pytest.mark.parametrize("recipe", COMMANDS)
def test_the_recipes_commands_over_tls_with_workers_that_join_and_leave(recipe, hosts, folder, run, tmp_path):
    subprocess.check_call([DEPLOY / "certificates.sh", tmp_path / "tls"], stderr=subprocess.DEVNULL)
    env, out = os.environ | {"DASK_CONFIG": str(tmp_path / "tls/dask.yaml")}, tmp_path / "out"
    places = {"s3://bucket/images": str(folder), "s3://bucket/run": str(out)}

    def start(host, command, **options):
        words = [f"tls://{SCHEDULER}:8786" if word.startswith("tls://") else places.get(word, word) for word in command]
        words = [host[-1] if word == "$(DASK_WORKER_NAME)" else word for word in words]
        process = subprocess.Popen(
            [*host, *words], **{"env": env, "cwd": tmp_path, "start_new_session": True} | options
        )
        stack.callback(lambda: process.poll() is not None or (os.killpg(process.pid, 9), process.wait()))
        return process

    client = JOB["spec"]["template"]["spec"]["containers"][0]["args"]
    with ExitStack() as stack:
        start(hosts[0], COMMANDS[recipe][0])
        job = start(hosts[3], client, stderr=subprocess.PIPE, text=True)
        assert "Waiting for workers" in job.stderr.readline() + job.stderr.readline()
        first = start(hosts[1], COMMANDS[recipe][1])
        wait_for(lambda: any(out.glob(".scratch/*/level-1-iteration-1*")))
        os.killpg(first.pid, 9)
        start(hosts[2], COMMANDS[recipe][1])
        assert job.wait(120) == 0, job.stderr.read()
        assert (out / "transforms.csv").read_bytes() == (run / "transforms.csv").read_bytes()

        subprocess.check_call([DEPLOY / "certificates.sh", tmp_path / "other"], stderr=subprocess.DEVNULL)
        other = env | {
            "DASK_CONFIG": str(tmp_path / "other/dask.yaml"),
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s",
        }
        stranger = start(
            hosts[3], [*client, "--seed", "1", "--overwrite"], env=other, stderr=subprocess.PIPE, text=True
        )
        assert "cannot reach the scheduler" in stranger.communicate()[1]
        assert (out / "transforms.csv").exists()
