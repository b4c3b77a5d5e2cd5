"""Time `dfunnel review` on a made-up fit with 19 landmarks. Usage: review_scale.py [ROWS]

Its images are hard links in a temporary folder.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil
from measuring import DFUNNEL, workspace
from PIL import Image

from dfunnel.store.record import Record

NAMES, FOLDER, MARKED = [f"point{number}" for number in range(19)], 1000, 1000


def make(root: Path, rows: int) -> None:
    rng, files = np.random.default_rng(0), [f"{row // FOLDER:04}/specimen_{row:07}.png" for row in range(rows)]
    for row, file in enumerate(files):
        if row % FOLDER:
            os.link(root / "images" / files[row - row % FOLDER], root / "images" / file)
        else:
            (root / "images" / file).parent.mkdir(parents=True)
            Image.new("L", (256, 256)).save(root / "images" / file)
    (root / "fit").mkdir()
    (root / "fit/dfunnel.json").write_bytes(Record({"command": "ftsm fit"}, finished=True).to_bytes())
    titles = ",".join(f"{name}_{axis}" for name in NAMES for axis in "xy")
    points, errors = (",".join(f"{x:.4f}" for x in rng.uniform(1, 255, per * len(NAMES))) for per in (2, 1))
    with open(root / "fit/landmarks.csv", "w") as table:
        error_titles = ",".join(f"{name}_error" for name in NAMES)
        table.write(f"file,status,reason,quality,{titles},image_width,image_height,{error_titles},priority\n")
        for file, quality, priority in zip(files, rng.random(rows), rng.permutation(rows) + 1, strict=True):
            table.write(
                f"{file},{'ok' if quality > 0.1 else 'poor'},,{quality:.6f},{points},256,256,{errors},{priority}\n"
            )
    (root / "fit/corrections.csv").write_text(f"file,{titles}\n" + "".join(f"{f},{points}\n" for f in files[:MARKED]))


def measure(root: Path) -> None:
    began = time.perf_counter()
    server = psutil.Popen([*DFUNNEL, "review", root / "fit", root / "images", "-q"], stdout=subprocess.PIPE, text=True)
    try:
        address = server.stdout.readline().strip()
        print(f"table: {(root / 'fit/landmarks.csv').stat().st_size / 1e6:.0f} MB")
        print(f"start: {time.perf_counter() - began:.1f} s, of which CPU {sum(server.cpu_times()[:2]):.1f} s")
        queries = "sort=priority sort=quality sort=status sort=name search=0123 status=poor marked=no near=5&place=1"
        requests = [(f"rows?{query}", None) for query in queries.split()] + [("rows/5", None)]
        for path, body in [*requests, ("rows/5", json.dumps({"points": {NAMES[0]: [1, 2]}}).encode())]:
            times = []
            for _ in range(2):
                began = time.perf_counter()
                urlopen(address + path, body).read()
                times.append(f"{1000 * (time.perf_counter() - began):.0f} ms")
            print(f"{'save' if body else path}: {times[0]}, and again {times[1]}")
        print(f"memory: {server.memory_info().rss / 1e6:.0f} MB")
    finally:
        server.terminate()
        server.wait()


if __name__ == "__main__":
    with workspace() as folder:
        make(folder, int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
        measure(folder)
