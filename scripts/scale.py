"""Large runs. Usage: scale.py [SECTION ...]. `gil` needs py-spy, and `million` 15 GB of disk."""

import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import psutil
from distributed import Client
from measuring import DATA, DFUNNEL, FACES, choose, dfunnel, linked, process_cluster, row, shifted


def cpu(processes: list[subprocess.Popen[bytes]]) -> float:
    return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes)


def peak_memory(processes: list[subprocess.Popen[bytes]]) -> float:
    """GB, of the largest."""
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024 / 1e9


@contextmanager
def largest_size(folder: Path) -> Iterator[list[int]]:
    sizes, stop = [0], threading.Event()

    def watch() -> None:
        while not stop.wait(2):
            with suppress(OSError):
                sizes[0] = max(sizes[0], sum(path.stat().st_size for path in folder.rglob("*")))

    threading.Thread(target=watch).start()
    try:
        yield sizes
    finally:
        stop.set()


def outside_tasks() -> float:
    """CPU seconds of a process's event loop, which is all of it that runs no task."""
    return time.thread_time()


def warm(folder: Path, scheduler: Path) -> None:
    dfunnel("congeal", FACES, "--no-images", "--scheduler", scheduler, out=folder / "out")


def gil_shares(folder: Path, *arguments: object) -> tuple[float, float]:
    """The time that a command holds the GIL in its tasks, and between them, as shares of its tasks' time."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    command = [*DFUNNEL, *map(str, arguments), "-o", folder / "out", "--workers", "1", "--quiet"]
    job, kinds = subprocess.Popen(command), ("gil", "idle")
    record = [
        "py-spy",
        "record",
        "--pid",
        str(job.pid),
        "--nonblocking",
        "--rate",
        "50",
        "-f",
        "raw",
        "--full-filenames",
    ]
    time.sleep(0.2)  # py-spy cannot attach until Python has started
    spies = [subprocess.Popen([*record, f"--{kind}", "-o", folder / kind], stdout=subprocess.DEVNULL) for kind in kinds]
    assert job.wait() == 0 and not any(spy.wait() for spy in spies)

    def samples(kind: str, within: str) -> int:
        stacks = (line.rpartition(" ") for line in (folder / kind).read_text().splitlines())
        return sum(int(count) for stack, _, count in stacks if within in stack and "numba/" not in stack)

    in_tasks = "dfunnel/runtime/tasks.py"
    between = samples("gil", "run_forever") + samples("gil", "dfunnel/runtime/dask_engine.py")
    return samples("gil", in_tasks) / samples("idle", in_tasks), between / samples("idle", in_tasks)


def gil(folder: Path) -> None:
    """The share of the tasks' time that holds the GIL, on one thread; and what the client and the scheduler add."""
    many, few, run = shifted(folder / "4000", FACES, 4000), linked(folder / "40", FACES, 40), folder / "run"
    dfunnel("congeal", FACES, "--no-images", out=run)
    dfunnel("funnel", run, many, "--no-images", out=folder / "placed")
    dfunnel(
        "ftsm",
        "train",
        DATA / "poses/test/images",
        "--landmarks",
        DATA / "poses/test/landmarks.csv",
        out=folder / "model",
    )
    jobs = {
        "funnel --no-images": ("funnel", run, many, "--no-images"),
        "funnel": ("funnel", run, many),
        "congeal --no-images": ("congeal", many, "--no-images"),
        "ftsm fit": ("ftsm", "fit", folder / "model", linked(folder / "poses", DATA / "poses/train/images", 2000)),
        "congeal --features dino": ("congeal", few, "--features", "dino", "--no-images"),
        "export": ("export", folder / "placed", many),
    }
    for name, arguments in jobs.items():
        row(name, *(f"{100 * share:.0f} %" for share in gil_shares(folder, *arguments)))


def speedup(folder: Path) -> None:
    """Congealing 10,000 faces, images written, on one worker process and on two."""
    images, walls = shifted(folder / "10000", FACES, 10_000), []
    for workers in (1, 2):
        with process_cluster(folder, workers) as (scheduler, processes), Client(scheduler_file=scheduler) as client:
            warm(folder, scheduler)

            def counters() -> list[float]:
                loops, tasks = (
                    sum(client.run(outside_tasks).values()),
                    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks),
                )
                return [cpu(processes), cpu(processes[:1]), loops, tasks]

            before = counters()
            walls.append(
                dfunnel("congeal", images, "--sample", "all", "--scheduler", scheduler, out=folder / "out").wall
            )
            total, scheduling, loops, tasks = (after - start for after, start in zip(counters(), before, strict=True))
            row(
                workers,
                f"{walls[-1]:.1f} s",
                f"{100 * (1 - (scheduling + loops) / total):.0f} % of CPU in tasks",
                f"{tasks} tasks",
                f"{1000 * scheduling / tasks:.2f} ms of scheduler each",
            )
    row("speed-up", walls[0] / walls[1])


def hundred_thousand(folder: Path) -> None:
    """Congealing all of 10,000 and of 100,000, with no images written, on two worker processes."""
    for count in (10_000, 100_000):
        images = shifted(folder / str(count), FACES, count)
        with process_cluster(folder, 2) as (scheduler, processes), Client(scheduler_file=scheduler) as client:
            warm(folder, scheduler)
            before = cpu(processes), cpu(processes[:1]), psutil.net_io_counters(True)["lo"].bytes_sent
            with largest_size(folder / "out/.scratch") as scratch:
                cost = dfunnel(
                    "congeal", images, "--sample", "all", "--no-images", "--scheduler", scheduler, out=folder / "out"
                )
            row(
                count,
                f"{1000 * cost.wall / count:.2f} ms wall",
                f"{1000 * (cost.cpu + cpu(processes) - before[0]) / count:.2f} ms CPU",
                f"worker {peak_memory(processes[1:]):.2f} GB",
                f"client {cost.memory / 1e9:.2f} GB",
                f"scratch {scratch[0] / count / 1e3:.0f} kB an image",
            )
            names = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
            passes = 2 + sum(name[-1].isdigit() for name in names)
            moved = (psutil.net_io_counters(True)["lo"].bytes_sent - before[2]) / passes
            row(
                f"each of {passes} passes",
                f"{(cpu(processes[:1]) - before[1]) / passes:.3f} s of scheduler",
                f"{moved / 1e6:.0f} MB over sockets",
                f"client {cost.cpu:.1f} s in all",
            )


def export(folder: Path) -> None:
    """Memory and time of exporting 10,000, 100,000 and 1,000,000 images of 48 × 48 as shards, on two threads."""
    small = folder / "small"
    small.mkdir()
    for path in FACES.iterdir():
        cv2.imwrite(small / path.name, cv2.resize(cv2.imread(path), (48, 48), interpolation=cv2.INTER_AREA))
    dfunnel("congeal", small, "--features", "sift", "--no-images", out=(run := folder / "run"))
    header, *rows = (run / "transforms.csv").read_text().splitlines()
    for count in (10_000, 100_000, 1_000_000):
        images = linked(folder / f"small-{count}", small, count)
        with (run / "transforms.csv").open("w") as table:  # which `funnel` would give, in ten minutes
            print(header, file=table)
            for index in range(count):
                print(f"{index // 1000:04}/{index % 1000:03}.jpg,{rows[index % 1000].partition(',')[2]}", file=table)
        cost = dfunnel("export", run, images, "--keep", "all", "--format", "tar", out=folder / "out")
        row(count, f"{cost.wall:.0f} s", f"{cost.memory / 1e9:.2f} GB")


def million(folder: Path) -> None:
    """1,000,000 faces, into one array of 64 × 64."""
    images = linked(folder / "million", FACES, 1_000_000)
    with process_cluster(folder, 2) as (scheduler, processes):
        cost = dfunnel(
            "congeal",
            images,
            "--format",
            "zarr",
            "--size",
            "64x64",
            "--scheduler",
            scheduler,
            out=folder / "out",
        )
        row(
            f"{cost.wall:.0f} s",
            f"client {cost.memory / 1e9:.2f} GB and {cost.cpu:.0f} s",
            f"worker {peak_memory(processes[1:]):.2f} GB",
            f"scheduler {cpu(processes[:1]):.1f} s",
        )
    row(
        "rows",
        (folder / "out/transforms.csv").read_bytes().count(b"\n") - 1,
        f"report {(folder / 'out/report.html').stat().st_size / 1e6:.1f} MB",
    )


if __name__ == "__main__":
    choose({section.__name__: section for section in (gil, speedup, hundred_thousand, export, million)})
