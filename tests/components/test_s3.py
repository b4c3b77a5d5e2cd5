"""SeaweedFS as the only store that the client and its workers share."""

import http.client
import http.server
import os
import signal
import subprocess
import tarfile
import threading

import dask.array as da
import numpy as np
import pytest
import s3fs
import tifffile
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from helpers import COMMAND, dfunnel, matrices, start_cluster, table, wait_for
from PIL import Image

from dfunnel import load

SECRET = "dummy/secret+key"
ENV = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@pytest.fixture(scope="module")
def s3(tmp_path_factory, folder):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENV.items():
            patch.setenv(name, value)
        options = (
            "-s3 -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -volume.max=50 -master.volumeSizeLimitMB=200"
        )
        server = subprocess.Popen(
            ["weed", "server", f"-dir={tmp_path_factory.mktemp('weed')}", *options.split()], stderr=subprocess.DEVNULL
        )
        try:
            wait_for(
                lambda: (
                    subprocess.run(["bash", "-c", ": </dev/tcp/127.0.0.1/8333"], capture_output=True).returncode == 0
                )
            )
            fs = s3fs.S3FileSystem(use_listings_cache=False)
            fs.mkdir("bucket")
            fs.put(str(folder), "bucket/images", recursive=True)
            yield fs
        finally:
            server.kill()
            server.wait()


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster"), os.environ, 2) as (client, _):
        yield client


def test_a_killed_run_resumes_on_s3_and_gives_the_local_result(s3, cluster, run):
    arguments = ["congeal", "s3://bucket/images", "-o", "s3://bucket/run", "--scheduler", cluster.scheduler.address]
    job = subprocess.Popen([*COMMAND, *arguments])
    wait_for(lambda: any("level-2-iteration-1" in path for path in s3.find("bucket/run")))
    job.send_signal(signal.SIGKILL)
    job.wait()
    assert "Resuming" in dfunnel(*arguments).err
    assert s3.cat("bucket/run/transforms.csv") == (run / "transforms.csv").read_bytes()
    assert s3.cat("bucket/run/aligned/063.png") == (run / "aligned/063.png").read_bytes()
    assert not [path for path in s3.find("bucket/run") if ".scratch" in path or ".lease" in path]
    assert "already" in dfunnel(*arguments).err
    assert load("s3://bucket/run/funnel.zarr").model_.images == 64
    dfunnel("apply", "s3://bucket/run", "s3://bucket/images/00*.png", "-o", "s3://bucket/applied", *arguments[-2:])
    assert len(s3.find("bucket/applied/aligned")) == 10
    dfunnel(*arguments, "--overwrite", "--no-images")
    assert not s3.find("bucket/run/aligned")


def test_zarr_arrays_and_fits_on_s3(s3, cluster, run, model):
    address = ["--scheduler", cluster.scheduler.address]
    dfunnel("funnel", run, "s3://bucket/images", "-o", "s3://bucket/stack", "--format", "zarr", *address)
    np.testing.assert_array_equal(
        da.from_zarr("s3://bucket/stack/aligned.zarr")[9], Image.open(run / "aligned/009.png")
    )
    assert (
        "64 ok"
        in dfunnel(
            "ftsm", "fit", model, "s3://bucket/stack/aligned.zarr", "-o", "s3://bucket/fit", "--export", "tps", *address
        ).err
    )


@pytest.mark.parametrize("format", ["files", "tar", "zarr"])
def test_a_set_on_s3_is_the_local_one(s3, cluster, run, truth, tmp_path, format):
    command = (
        "export",
        run,
        "s3://bucket/images",
        "--with",
        "twins=s3://bucket/images",
        "--landmarks",
        truth,
        "--format",
        format,
    )
    dfunnel(*command, "-o", tmp_path / "set")
    dfunnel(*command, "-o", f"s3://bucket/set-{format}", "--scheduler", cluster.scheduler.address)
    for path in (path for path in (tmp_path / "set").rglob("*") if path.is_file()):
        assert s3.cat(f"bucket/set-{format}/{path.relative_to(tmp_path / 'set')}") == path.read_bytes(), path


def test_dense_warps_on_s3(s3, cluster, folder, tmp_path):
    address = ["--scheduler", cluster.scheduler.address]
    dfunnel("congeal", "s3://bucket/images", "-o", "s3://bucket/dense", "--dense", "--no-images", *address)
    dfunnel("apply", "s3://bucket/dense", folder, "-o", tmp_path / "there", "--interpolation", "linear", *address)
    dfunnel("congeal", folder, "-o", tmp_path / "here", "--dense")
    assert len({(tmp_path / name / "aligned/063.png").read_bytes() for name in ("there", "here")}) == 1


def test_credentials_are_neither_shown_nor_stored(s3, cluster, monkeypatch):
    bucket = f"s3://dummy:{SECRET}@bucket"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    shown = dfunnel(
        "congeal",
        f"{bucket}/images",
        "-o",
        f"{bucket}/secure",
        "--scratch",
        f"{bucket}/work",
        "--scheduler",
        cluster.scheduler.address,
    ).err
    shown += dfunnel("congeal", f"{bucket}/absent", "-o", f"{bucket}/other", status=2).err
    shown += (
        dfunnel("info", f"{bucket}/secure").out + str(cluster.get_worker_logs()) + str(cluster.get_scheduler_logs())
    )
    assert "s3://bucket/secure" in shown and "secret" not in shown
    assert not [path for path, data in s3.cat(s3.find("bucket/secure")).items() if b"secret" in data]
    assert not [path for path in s3.find("bucket/work") if "dfunnel-" in path]


class Proxy(http.server.BaseHTTPRequestHandler):
    """In front of the store. Its server's `fault` gives the status and S3's code to answer a request with, if any.
    It shows the keys that hold /_ with two slashes, which SeaweedFS would fold into one, as Amazon's S3 does not."""

    def forward(self):
        self.server.requests.append(self.path)
        if fault := self.server.fault(self.command, self.path):
            status, headers, data = (
                fault[0],
                [],
                f"<Error><Code>{fault[1]}</Code><Message>No.</Message></Error>".encode(),
            )
        else:
            store = http.client.HTTPConnection("127.0.0.1", 8333)
            request = AWSRequest(self.command, f"{ENV['AWS_ENDPOINT_URL']}{self.path.replace('//', '/_')}")
            S3SigV4Auth(Credentials("dummy", SECRET), "s3", "us-east-1").add_auth(request)
            store.request(
                self.command, request.url, headers=dict(request.headers) | {"Range": self.headers.get("Range", "")}
            )
            answer = store.getresponse()
            status, headers, data = answer.status, answer.getheaders(), answer.read()
            data = data.replace(b"/_", b"//") if "list-type" in self.path else data
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | dict(headers)).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data * (self.command != "HEAD"))

    do_GET = do_HEAD = forward

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(s3):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
    server.requests, server.fault = [], lambda *_: None
    threading.Thread(target=server.serve_forever).start()

    def command(*arguments):
        env = os.environ | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}", "AWS_MAX_ATTEMPTS": "1"}
        return subprocess.run([*COMMAND, *map(str, arguments)], env=env, capture_output=True, text=True)

    server.command = command
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("fault", [(400, "ExpiredToken"), (403, "RequestTimeTooSkewed"), (403, "AccessDenied")])
def test_a_fault_of_the_store_stops_the_job_which_then_resumes(proxy, run, tmp_path, fault):
    arguments = ["funnel", run, "s3://bucket/images", "-o", tmp_path / "out", "--workers", "1"]
    proxy.fault = lambda method, path: fault if any("040.png" in each for each in proxy.requests) else None
    stopped = proxy.command(*arguments)
    assert stopped.returncode == 1 and fault[1] in stopped.stderr and "resume" in stopped.stderr
    assert not (tmp_path / "out/transforms.csv").exists()
    proxy.fault = lambda *_: None
    assert "Resuming" in proxy.command(*arguments).stderr
    np.testing.assert_array_equal(matrices(tmp_path / "out"), matrices(run))


def test_one_forbidden_key_is_only_unreadable(proxy, run, tmp_path):
    proxy.fault = lambda method, path: (403, "AccessDenied") if path.endswith("040.png") else None
    assert proxy.command("funnel", run, "s3://bucket/images", "-o", tmp_path / "out").returncode == 0
    assert [row["file"] for row in table(tmp_path / "out/transforms.csv") if row["status"] == "unreadable"] == [
        "040.png"
    ]


def test_a_prefix_is_listed_at_the_start_and_checked_at_the_end_however_many_folders_it_has(
    s3, proxy, run, folder, tmp_path
):
    s3.pipe({f"bucket/tree/{i}/{i}/a.png": (folder / "000.png").read_bytes() for i in range(12)})
    for images in ("images", "tree"):
        proxy.requests.clear()
        assert proxy.command("funnel", run, f"s3://bucket/{images}", "-o", tmp_path / images).returncode == 0
        assert len([path for path in proxy.requests if "list-type" in path and "max-keys=1&" not in f"{path}&"]) == 2


def test_odd_keys_stacks_archives_and_folders_made_in_the_console(s3, run, folder, drawn, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(folder, "")
    tifffile.imwrite(tmp_path / "a.tif", np.array([face.image for face in drawn]))
    np.save(tmp_path / "a.npy", [face.image for face in drawn])
    for name in ("a.tar", "a.tif", "a.npy"):
        s3.put_file(tmp_path / name, f"bucket/packed/{name}")
        s3.call_s3("put_object", Bucket="bucket", Key=f"made-{name}/", Body=b"")
        dfunnel("funnel", run, f"s3://bucket/packed/{name}", "-o", f"s3://bucket/made-{name}", "--format", "stack")
        s3.get_file(f"bucket/made-{name}/aligned.tiff", tmp_path / "aligned.tiff")
        np.testing.assert_array_equal(
            tifffile.imread(tmp_path / "aligned.tiff")[63], Image.open(run / "aligned/063.png")
        )
    s3.pipe({"bucket/odd/no extension": (folder / "000.png").read_bytes(), "bucket/odd/_SUCCESS": b""})
    dfunnel("funnel", run, "s3://bucket/odd", "-o", tmp_path / "out")
    assert [row["file"] for row in table(tmp_path / "out/transforms.csv")] == ["no extension"]


def test_keys_with_two_slashes(s3, proxy, run, folder, tmp_path):
    s3.pipe({f"bucket/slashes/a/_{i}.png": (folder / f"00{i}.png").read_bytes() for i in range(2)})
    assert proxy.command("funnel", run, "s3://bucket/slashes", "-o", tmp_path / "out").returncode == 0
    assert [row["file"] for row in table(tmp_path / "out/transforms.csv")] == ["a//0.png", "a//1.png"]
    assert (tmp_path / "out/aligned/a/1.png").read_bytes() == (run / "aligned/001.png").read_bytes()
