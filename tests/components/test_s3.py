"""SeaweedFS as the only store that the client and its workers share."""

import os
import signal
import subprocess

import dask.array as da
import numpy as np
import pytest
import s3fs
from helpers import COMMAND, dfunnel, start_cluster, wait_for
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
