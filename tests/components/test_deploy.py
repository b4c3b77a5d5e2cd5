"""The files in deploy/: under their tools' own code, and their commands on hosts that are network namespaces."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from helpers import ROOT, wait_for
from tornado.iostream import SSLIOStream, StreamClosedError

from dfunnel.pipeline.weights import DIGEST, FILE, REVISION
from dfunnel.runtime.tls import clear_errors_on_close

DEPLOY, TOOLS = ROOT / "deploy", Path(os.environ["DFUNNEL_TOOLS"])
CLUSTER, JOB, POLICY, AUTOSCALER = (
    yaml.safe_load((DEPLOY / f"kubernetes/{name}.yaml").read_text())
    for name in ("cluster", "job", "network-policy", "optional/autoscaler")
)
CONTAINERS = [CLUSTER["spec"][name]["spec"]["containers"][0] for name in ("scheduler", "worker")]
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
DOCKERFILE = [
    line for line in (DEPLOY / "Dockerfile").read_text().replace("\\\n", "").splitlines() if not line.startswith("#")
]
COMMANDS = {
    "compose": [SERVICES[name]["command"] for name in ("scheduler", "worker")],
    "kubernetes": [container["args"] for container in CONTAINERS],
}
CLIENT = JOB["spec"]["template"]["spec"]["containers"][0]["args"]
SCHEDULER = "10.77.0.1"
OPERATOR = [
    TOOLS / "operator/bin/python",
    Path(__file__).with_name("dask_operator.py"),
    DEPLOY / "kubernetes/cluster.yaml",
]
AS_USER = """
import os, sys
from huggingface_hub import try_to_load_from_cache
from dfunnel.pipeline.weights import find_weights
find_weights(sys.argv[2])  # to load its modules, which may be installed where only root can read
os.setgroups([]), os.setgid(int(sys.argv[1])), os.setuid(int(sys.argv[1]))
os.makedirs(os.environ["HF_HOME"] + "/hub/.locks/" + sys.argv[1])  # as a download begins
print(find_weights(None).digest)
"""


@pytest.fixture
def compose(tmp_path):
    """With Buildx, and no engine."""
    (tmp_path / "cli-plugins").mkdir()
    (tmp_path / "cli-plugins/docker-buildx").symlink_to(shutil.which("docker-buildx"))
    env = {"PATH": os.environ["PATH"], "DOCKER_CONFIG": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none"}

    def run(*arguments, **variables):
        command = ["docker-compose", "-f", DEPLOY / "compose.yaml", "--profile", "client", *arguments]
        return json.loads(subprocess.check_output(command, env=env | {"DFUNNEL_DATA_FOLDER": "/data"} | variables))

    return run


def test_compose_is_valid_and_publishes_nothing_to_the_world(compose):
    services = compose("config", "--format", "json")["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}


def test_compose_builds_the_image_once_and_never_pulls_it(compose):
    services = compose("config", "--format", "json")["services"]
    assert {(service["image"], service["pull_policy"]) for service in services.values()} == {("dfunnel", "never")}
    for variables, expected in (({}, "no"), ({"BAKE_WEIGHTS": "yes"}, "yes")):
        [target] = compose("build", "--print", **variables)["target"].values()
        assert target["tags"] == ["dfunnel"] and target["args"] == {"BAKE_WEIGHTS": expected}
    for name in services:
        assert list(compose("build", "--print", "--with-dependencies", name)["group"]["default"]["targets"]) == [
            "scheduler"
        ]


def test_the_kubernetes_manifests_fit_their_schemas():
    for manifest in (CLUSTER, AUTOSCALER):
        definition = next(TOOLS.glob(f"operator/**/crds/{manifest['kind'].lower()}.yaml"))
        jsonschema.validate(
            manifest, yaml.safe_load(definition.read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        )
    for manifest in (JOB, POLICY):
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    assert CLUSTER["spec"]["scheduler"]["service"]["type"] == "ClusterIP"
    assert AUTOSCALER["spec"]["cluster"] == CLUSTER["metadata"]["name"]


def test_the_service_and_the_policy_fit_what_the_operator_makes():
    made = json.loads(subprocess.check_output([*OPERATOR, "build"]))
    for manifest in made.values():
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    labels = made["scheduler"]["spec"]["template"]["metadata"]["labels"].items()
    assert made["service"]["spec"]["selector"].items() <= labels
    assert POLICY["spec"]["podSelector"]["matchLabels"].items() <= labels
    assert f"tls://{made['service']['metadata']['name']}:8786" in CONTAINERS[1]["args"]

    listening = {port["name"]: port["containerPort"] for port in CONTAINERS[0]["ports"]}
    ports = {port["name"]: port["port"] for port in made["service"]["spec"]["ports"]}
    assert all(listening[port["targetPort"]] == port["port"] for port in made["service"]["spec"]["ports"])
    allowed = {port["port"]: rule.get("from") for rule in POLICY["spec"]["ingress"] for port in rule["ports"]}
    assert allowed.keys() == set(ports.values()) and allowed[ports["tcp-comm"]] is None
    [peer] = allowed[ports["http-dashboard"]]  # one peer with both selectors: two would admit either
    chart = yaml.safe_load(next(TOOLS.glob("operator/**/dask-kubernetes-operator/Chart.yaml")).read_text())
    assert peer["podSelector"]["matchLabels"] == {"app.kubernetes.io/name": chart["name"]}
    assert peer["namespaceSelector"]["matchLabels"]


def test_the_dockerfiles_install_runs_the_demo(tmp_path):
    """Its COPY and pip lines, with the dependencies of the environment that these tests run in."""
    lines = [shlex.split(line.replace("/src", str(tmp_path / "src"))) for line in DOCKERFILE]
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
def bake():
    """Runs the Dockerfile's step for the weights against a hub on loopback, and gives the image's environment."""

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in {"ETag": DIGEST, "X-Repo-Commit": REVISION, "Content-Length": len(data)}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(data)

    def run(choice):
        [step] = [line.removeprefix("RUN ") for line in DOCKERFILE if "$BAKE_WEIGHTS" in line]
        assert any(line.startswith("ENV HF_HOME=") for line in DOCKERFILE[: DOCKERFILE.index(f"RUN {step}")])
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {
            "HF_HOME": f"{root}/cache",
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "NO_PROXY": "127.0.0.1",
        }
        subprocess.check_call(step, shell=True, env=env | {"BAKE_WEIGHTS": choice}, cwd=ROOT, umask=0o077)
        return env | {"HF_HUB_OFFLINE": "1"}

    data = (TOOLS / "dinov2" / FILE).read_bytes()
    with tempfile.TemporaryDirectory() as root, ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        os.chmod(root, 0o755)  # which pytest's own folders are not
        threading.Thread(target=hub.serve_forever).start()
        yield run
        hub.shutdown()


def find_as(user, env):
    command = [sys.executable, "-c", AS_USER, user, TOOLS / "dinov2"]
    return subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("user", ["1000", "4321"])
def test_baked_weights_are_found_offline_by_any_user(bake, user):
    found = find_as(user, bake("yes"))
    assert found.stdout.strip() == DIGEST, found.stderr


def test_by_default_the_image_has_no_weights_but_room_for_them(bake):
    assert "ARG BAKE_WEIGHTS=no" in DOCKERFILE
    assert "could not be fetched (HF_HUB_OFFLINE is set)" in find_as("4321", bake("no")).stderr
    with pytest.raises(subprocess.CalledProcessError):
        bake("true")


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


@pytest.fixture
def start(hosts, folder, tmp_path):
    """Starts a recipe's command on a host, with the certificate. The job's results go to `tmp_path / "out"`."""
    subprocess.check_call([DEPLOY / "certificates.sh", tmp_path / "tls"], stderr=subprocess.DEVNULL)
    places = {"s3://bucket/images": str(folder), "s3://bucket/run": str(tmp_path / "out")}

    def start(host, command, variables=None, **options):
        env = os.environ | {"DASK_CONFIG": str(tmp_path / "tls/dask.yaml")} | (variables or {})
        words = [f"tls://{SCHEDULER}:8786" if word.startswith("tls://") else places.get(word, word) for word in command]
        words = [host[-1] if word == "$(DASK_WORKER_NAME)" else word for word in words]
        process = subprocess.Popen([*host, *words], env=env, cwd=tmp_path, start_new_session=True, **options)
        stack.callback(lambda: process.poll() is not None or (os.killpg(process.pid, 9), process.wait()))
        return process

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("recipe", COMMANDS)
def test_the_recipes_commands_over_tls_with_workers_that_join_and_leave(recipe, hosts, start, run, tmp_path):
    out = tmp_path / "out"
    start(hosts[0], COMMANDS[recipe][0])
    job = start(hosts[3], CLIENT, stderr=subprocess.PIPE, text=True)
    assert "Waiting for workers" in job.stderr.readline() + job.stderr.readline()
    first = start(hosts[1], COMMANDS[recipe][1])
    wait_for(lambda: any(out.glob(".scratch/*/level-1-iteration-1*")))
    os.killpg(first.pid, 9)
    start(hosts[2], COMMANDS[recipe][1])
    assert job.wait(120) == 0, job.stderr.read()
    assert (out / "transforms.csv").read_bytes() == (run / "transforms.csv").read_bytes()

    subprocess.check_call([DEPLOY / "certificates.sh", tmp_path / "other"], stderr=subprocess.DEVNULL)
    other = {
        "DASK_CONFIG": str(tmp_path / "other/dask.yaml"),
        "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s",
    }
    stranger = start(
        hosts[3], [*CLIENT, "--seed", "1", "--overwrite"], variables=other, stderr=subprocess.PIPE, text=True
    )
    assert "cannot reach the scheduler" in stranger.communicate()[1]
    assert (out / "transforms.csv").exists()


def test_a_broken_connection_spares_the_others(tmp_path):
    subprocess.check_call([DEPLOY / "certificates.sh", tmp_path], stderr=subprocess.DEVNULL)

    def connected():
        ends = []
        for protocol, end in zip((ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT), socket.socketpair(), strict=True):
            (context := ssl.SSLContext(protocol)).load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            ends.append(context.wrap_socket(end, server_side=not ends, do_handshake_on_connect=False))
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(ssl.SSLSocket.do_handshake, ends))
        return ends

    async def lose_one():
        (broken, gone), (sound, _other) = connected(), connected()
        gone.close()
        with pytest.raises(StreamClosedError):
            await SSLIOStream(broken).write(b"anyone?")
        sound.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            sound.recv(1)

    with ExitStack() as stack:
        stack.callback(clear_errors_on_close())
        asyncio.run(lose_one())


def test_the_operator_scales_a_running_job_without_a_certificate(hosts, start, run, tmp_path):
    def variables(container):
        return {each["name"]: each["value"] for each in container["env"] if each["name"] != "DASK_CONFIG"}

    def ask(request):
        print(request, file=operator.stdin, flush=True)
        return json.loads(operator.stdout.readline())

    made = json.loads(subprocess.check_output([*OPERATOR, "build"]))
    scheduler, worker = (made[name]["spec"]["template"]["spec"]["containers"][0] for name in ("scheduler", "worker"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    start(hosts[0], scheduler["args"], variables(scheduler))
    operator = start(hosts[3], [*map(str, OPERATOR), SCHEDULER], {"DASK_CONFIG": str(tmp_path / "none")}, **pipes)
    job = start(hosts[3], CLIENT, stderr=subprocess.PIPE, text=True)
    assert "Waiting for workers" in job.stderr.readline() + job.stderr.readline()
    assert ask("get 8788 /api/v1/adaptive_target") == 200
    for path in ("/status", "/info/main/logs.html", "/json/identity.json", "/api/v1/get_workers", "/dfunnel/"):
        assert ask(f"get 8788 {path}") == 404
    assert ask("get 8787 /status") == "refused"

    wait_for(lambda: ask("target") > 0)
    start(hosts[1], worker["args"], variables(worker))
    wait_for(lambda: any((tmp_path / "out").glob(".scratch/*/level-1-iteration-1*")))
    job.send_signal(signal.SIGSTOP)  # or it might end before the next worker is up
    with (tmp_path / "log").open("w") as log:
        start(hosts[2], worker["args"], variables(worker), stderr=log)
    wait_for(lambda: "Registered to" in (tmp_path / "log").read_text())
    job.send_signal(signal.SIGCONT)
    [name] = ask("retire")
    assert name in (hosts[1][-1], hosts[2][-1])  # that of the deployment which the operator then deletes
    assert job.wait(120) == 0, job.stderr.read()
    assert (tmp_path / "out/transforms.csv").read_bytes() == (run / "transforms.csv").read_bytes()
    wait_for(lambda: ask("target") == 0)
