"""Where the network's weights come from, and what is sent to get them. The hub here is a server on loopback."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import safetensors.numpy
from fish import fish
from helpers import COMMAND, dfunnel, matrices, refusal, save

from dfunnel.pipeline.weights import DEFAULT, DIGEST, FILE, REVISION, find_weights

DINO = ["--features", "dino", "--rotation", "45"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return save(tmp_path_factory.mktemp("fish") / "photos", map(fish, range(4)))


@pytest.fixture
def hub():
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append((self.path, str(self.headers)))
            self.send_response(server.status)
            for header in {"ETag": DIGEST, "X-Repo-Commit": REVISION, "Content-Length": len(server.data)}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(server.data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.data = [], 200, find_weights(None).data
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def new_machine(hub, tmp_path):
    """Runs a command with nothing cached, and with someone's token at hand."""
    home = {"HOME": str(tmp_path / "home"), "HF_HOME": str(tmp_path / "home/hf"), "HF_TOKEN": "hf_secret"}
    plain = {name: value for name, value in os.environ.items() if not name.startswith("HF_") and name != "CI"}
    plain |= home | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "NO_PROXY": "127.0.0.1"}
    (tmp_path / "home").mkdir()

    def run(*arguments, **variables):
        command = [*COMMAND, "congeal", *arguments, "-o", tmp_path / "run", "--overwrite"]
        return subprocess.run(command, env=plain | variables, capture_output=True, text=True)

    return run


def test_they_are_fetched_once_when_needed_and_nothing_else_is_sent(new_machine, hub, photos, folder, tmp_path):
    assert "Features: sift" in new_machine(folder).stderr and not hub.requests
    assert "Downloading" in new_machine(photos, *DINO, HF_HUB_ETAG_TIMEOUT="1500000000").stderr  # as mirrors advise
    assert {path for path, _ in hub.requests} == {f"/{DEFAULT}/resolve/{REVISION}/{FILE}"}
    assert not any("hf_secret" in headers for _, headers in hub.requests)
    assert not (tmp_path / "home/intel").exists()  # where OpenVINO's telemetry would keep its identity
    hub.requests.clear()
    again = new_machine(photos, *DINO, "--seed", "1")
    assert again.returncode == 0 and "Downloading" not in again.stderr and not hub.requests


@pytest.mark.parametrize("offline", [pytest.param("1", marks=pytest.mark.slow), "0"])
def test_without_them_a_job_ends_with_sifts_verdict_and_says_how_to_get_them(
    new_machine, hub, photos, tmp_path, offline
):
    hub.status = 403
    ended = new_machine(photos, "--rotation", "30", HF_HUB_OFFLINE=offline)
    assert ended.returncode == 0 and "Not aligned" in ended.stderr and "--weights" in ended.stderr
    assert json.loads((tmp_path / "run/summary.json").read_text())["choice"] == "no weights"
    assert bool(hub.requests) == (offline == "0")
    if offline == "1":
        hub.status = 200
        assert "Aligned." in new_machine(photos, "--rotation", "30").stderr


def test_a_download_that_was_tampered_with_is_refused(new_machine, hub, photos):
    hub.data = hub.data[:-4] + b"evil"
    ended = new_machine(photos, *DINO)
    assert ended.returncode == 2 and "checksum" in ended.stderr


def test_a_funnel_takes_only_the_weights_that_it_was_learned_with(photos, tmp_path):
    tensors = safetensors.numpy.load(find_weights(None).data)
    for name, dtype in (("same", np.float32), ("halved", np.float16)):
        (tmp_path / name).mkdir()
        safetensors.numpy.save_file({key: each.astype(dtype) for key, each in tensors.items()}, tmp_path / name / FILE)
    dfunnel("congeal", photos, "-o", tmp_path / "run", *DINO, "--weights", tmp_path / "halved")
    funnel = ["funnel", tmp_path / "run", photos, "-o", tmp_path / "out"]
    assert "--weights" in refusal(*funnel)
    assert "other weights" in refusal(*funnel, "--weights", tmp_path / "same")
    dfunnel(*funnel, "--weights", tmp_path / "halved" / FILE)
    np.testing.assert_array_equal(matrices(tmp_path / "out"), matrices(tmp_path / "run"))


def test_files_that_are_not_such_weights_are_refused_before_any_work(photos, tmp_path):
    def refused(weights):
        return refusal("congeal", photos, "-o", tmp_path / "run", "--weights", weights)

    assert "do not exist" in refused(tmp_path / "absent")
    (tmp_path / "pytorch_model.bin").write_bytes(b"a pickle")
    assert FILE in refused(tmp_path) and FILE in refused(tmp_path / "pytorch_model.bin")
    for data in (b"", b"no tensors at all", safetensors.numpy.save({"other": np.zeros(3)})):
        (tmp_path / FILE).write_bytes(data)
        assert "DINOv2" in refused(tmp_path)
    assert not (tmp_path / "run").exists()
