"""What the tests share."""

import contextlib
import csv
import io
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
from distributed import Client
from PIL import Image

from dfunnel import cartoons
from dfunnel.cli import main
from dfunnel.geometry.matrices import move

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("DFUNNEL_DATA", ROOT.parent / "shared" / "data"))
COMMAND = [sys.executable, "-m", "dfunnel"]


@dataclass
class Ended:
    status: int
    out: str
    err: str


def dfunnel(*arguments, status=0):
    """Run the command in this process, and check its exit status."""
    out, err = io.StringIO(), io.StringIO()
    argv = mock.patch.object(sys, "argv", ["dfunnel", *map(str, arguments)])
    with argv, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as ending:
            ended = Ended(ending.code, out.getvalue(), err.getvalue())
    assert ended.status == status, ended.err
    return ended


def refusal(*arguments):
    """The one line that a refused command ends with."""
    lines = dfunnel(*arguments, *["--quiet"] * (arguments[0] not in ("info", "evaluate")), status=2).err.splitlines()
    assert len(lines) == 1, lines
    return lines[0]


def contents(folder):
    """Each file's bytes and time, by its path."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def matrices(run):
    rows = table(run / "transforms.csv")
    return np.array([[float(row[f"m{i}{j}"] or "nan") for i in "01" for j in "012"] for row in rows]).reshape(-1, 2, 3)


def faces(count, start=0, **options):
    return [cartoons.draw(index, **options) for index in range(start, start + count)]


def save(folder, images, suffix=".png"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        Image.fromarray(getattr(image, "image", image)).save(folder / f"{index:03}{suffix}")
    return folder


def save_landmarks(path, drawn, suffix=".png"):
    header = ["file", *(f"{name}_{axis}" for name in cartoons.NAMES for axis in "xy")]
    rows = [[f"{index:03}{suffix}", *face.landmarks.ravel().round(3)] for index, face in enumerate(drawn)]
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def scatter(found, points):
    """Each image's mean distance, in aligned pixels, from where the collection has the same points."""
    aligned = move(np.asarray(found), np.asarray(points))
    return np.linalg.norm(aligned - np.median(aligned, axis=0), axis=2).mean(axis=1)


@contextlib.contextmanager
def start_cluster(folder, env, workers, *scheduler_options):
    file, local = (
        folder / "scheduler.json",
        ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"],
    )
    commands = [
        ["scheduler", "--port", "0", *scheduler_options],
        ["worker", "--nworkers", str(workers), "--nthreads", "1"],
    ]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *command, "--scheduler-file", file, *local],
            env=env,
            cwd=folder,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        for command in commands
    ]
    try:
        with Client(scheduler_file=file, set_as_default=False) as client:
            client.wait_for_workers(workers, 60)
            yield client, processes[0]
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result
