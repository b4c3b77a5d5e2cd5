"""Time every command and Python entry point, beside its floor and its peers. Usage: benchmark.py [SECTION ...]

Run it with nothing else running. For `places` to time S3, set DFUNNEL_BUCKET to an s3:// folder that may be written to.
"""

import contextlib
import os
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from unittest import mock

import accuracy
import cv2
import fsspec
import numpy as np
import zarr
from measuring import (
    DATA,
    DFUNNEL,
    FACES,
    Cost,
    choose,
    cpu_each,
    decode,
    dfunnel,
    linked,
    process_cluster,
    row,
    shifted,
    timed,
)

import dfunnel as library
from dfunnel import cartoons
from dfunnel.annotations.landmarks import Kind, Landmarks, Shape, read_landmarks, write_landmarks
from dfunnel.features.dino import Network
from dfunnel.files.location import Location
from dfunnel.settings import SET_FORMATS
from dfunnel.store.runs import read_run

WILD = DATA / "wild"
TURN = cv2.getRotationMatrix2D((60, 60), 5, 1.02)


@cache
def funnel(folder: Path, images: Path = FACES) -> Path:
    dfunnel("congeal", images, "--no-images", out=(out := folder / f"funnel-{time.time_ns()}"))
    return out


@cache
def wild_model(folder: Path) -> tuple[Path, Cost]:
    return folder / "wild", dfunnel(
        "ftsm", "train", WILD / "train/images", "--landmarks", WILD / "train/landmarks.csv", out=folder / "wild"
    )


def further(folder: Path, source: Path, counts: tuple[int, int], *command: object) -> float:
    """CPU seconds for each further image; `...` in the command stands for the images."""
    make = shifted if command[0] == "congeal" else linked
    inputs = [make(folder / f"{make.__name__}-{source.parent.name}-{count}", source, count) for count in counts]
    costs = [
        dfunnel(*(images if word is ... else word for word in command), out=folder / "out", repeats=2)
        for images in inputs
    ]
    return (costs[1].cpu - costs[0].cpu) / (counts[1] - counts[0])


def bare_loop(source: Path, target: Path, count: int = 1000) -> float:
    """The floor for writing: read, decode, warp, encode and write."""
    target.mkdir(exist_ok=True)

    def copy(path: Path) -> None:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        cv2.imencode(path.suffix, cv2.warpAffine(image, TURN, image.shape[1::-1]))[1].tofile(
            target / f"{time.time_ns()}{path.suffix}"
        )

    return cpu_each(copy, sorted(source.iterdir())[:count])


def drawn(folder: Path, size: int, suffix: str, count: int = 200) -> Path:
    """Cartoon faces, which nothing was tuned on."""
    target = folder / f"drawn-{size}{suffix.replace('.', '-')}"
    if not target.exists():
        target.mkdir()
        for index in range(count):
            image = cartoons.draw(index, 7, min(size, 1000)).image
            image = cv2.resize(image, (6000, 4000)) if size > 1000 else image
            if size > 1000:  # a sensor's noise, which is most of a large photograph's bytes
                image = cv2.add(image, np.random.default_rng(index).integers(0, 6, image.shape, np.uint8))
            cv2.imwrite(target / f"{index:03}{suffix}", image.astype(np.uint16) * 257 if suffix == ".tif" else image)
    return target


def headline(folder: Path) -> None:
    """CPU for each further image, in decodes; then whole commands."""
    unit, counts = decode(), (1000, 7000)
    row("one decode, ms", 1000 * unit)
    row("congeal", further(folder, FACES, counts, "congeal", ..., "--sample", "all", "--no-images") / unit)
    row("funnel", further(folder, FACES, counts, "funnel", funnel(folder), ..., "--no-images") / unit)
    for source in (WILD / "test/images", FACES):
        row(
            f"ftsm fit, {source.parent.name}",
            further(folder, source, counts, "ftsm", "fit", wild_model(folder)[0], ...) / unit,
        )
    whole = dfunnel("congeal", FACES, "--workers", 2, out=folder / "out", repeats=3)
    row(
        "congeal of 1,000 faces: seconds, decodes an image, GB",
        whole.wall,
        whole.wall / 1000 / unit,
        whole.memory / 1e9,
    )
    imports = min(timed(sys.executable, "-c", "import distributed, zarr, numba, cv2").wall for _ in range(5))
    twenty = dfunnel("funnel", funnel(folder), linked(folder / "twenty", FACES, 20), out=folder / "out", repeats=5).wall
    row("funnel of 20: seconds, over the imports", twenty, twenty / imports)
    row("--help, seconds", min(timed(*DFUNNEL, "--help").wall for _ in range(5)))


def photographs(folder: Path) -> None:
    """With the network. For each further image: decodes of CPU, its passes, and the network's share of that time."""
    unit, describe, spent = decode(), Network.describe, []

    def timed_pass(network: Network, pixels: np.ndarray) -> object:
        began = time.thread_time()
        tokens = describe(network, pixels)
        spent.append(time.thread_time() - began)
        return tokens

    def cost(call: Callable[[Path], object], source: Path, count: int) -> np.ndarray:
        """Repeats are cut differently, since copies would count once."""
        files, target = sorted(source.iterdir()), folder / f"{source.parent.name}-cut-{count}"
        target.mkdir(exist_ok=True)
        for index in range(count):
            cv2.imwrite(target / f"{index:03}.jpg", cv2.imread(files[index % len(files)])[8 * (index // len(files)) :])
        spent.clear()
        began = time.process_time()
        with mock.patch.object(Network, "describe", timed_pass):
            call(target)
        return np.array([time.process_time() - began, len(spent), sum(spent)])

    library.Congealer(workers=1).fit(sorted((DATA / "ducks/images").iterdir())[:8])  # which loads and compiles
    for name, mirror in (("cats", False), ("birds/10", True)):
        congealer = library.Congealer(mirror=mirror, workers=1)
        for call in (congealer.fit, congealer.align):
            few, many = (cost(call, DATA / name / "images", count) for count in (150, 250))  # trials grow up to 128
            cpu, passes, network = (many - few) / 100
            row(f"{name}, {call.__name__}", cpu / unit, passes, network / cpu)
    row("one pass, ms", 1000 * float(np.median(spent)))
    for features in ("auto", "dino"):
        whole = dfunnel("congeal", DATA / "cats/images", "--workers", 2, "--features", features, out=folder / "cats")
        row(f"congeal of 98 cats, {features}: seconds, GB", whole.wall, whole.memory / 1e9)
    large = drawn(folder, 6000, ".jpg", 12)
    whole = dfunnel("congeal", large, "--workers", 1, "--features", "dino", out=folder / "out")
    row("congeal of 12 images of 24 megapixels, one worker: seconds, GB", whole.wall, whole.memory / 1e9)


def writing(folder: Path) -> None:
    """CPU for each further aligned image, over that of a bare loop; both on one thread. The median of five rounds."""
    counts, ratios = (1000, 7000), defaultdict[str, list[float]](list)
    inputs = [shifted(folder / f"shifted-faces-{count}", FACES, count) for count in counts]
    twins = [folder / f"twin-{count}" for count in counts]
    for twin, images in zip(twins, inputs, strict=True):
        dfunnel("funnel", funnel(folder), images, "--no-images", out=twin)

    def each(command: str, runs: list[Path], *options: str) -> float:
        pairs = zip(runs, inputs, strict=True)
        few, many = (dfunnel(command, *pair, "--workers", 1, *options, out=folder / "out").cpu for pair in pairs)
        return (many - few) / (counts[1] - counts[0])

    funnels = [funnel(folder)] * 2
    for _ in range(5):
        floor = bare_loop(inputs[0], folder / "bare")
        costs = {"writing in funnel": each("funnel", funnels) - each("funnel", funnels, "--no-images")}
        costs["apply"] = each("apply", twins)
        costs |= {f"export, {name}": each("export", twins, "--keep", "all", "--format", name) for name in SET_FORMATS}
        floor = (floor + bare_loop(inputs[0], folder / "bare")) / 2
        ratios["the bare loop, ms"].append(1000 * floor)
        for name, cost in costs.items():
            ratios[name].append(cost / floor)
    for name, values in ratios.items():
        row(name, float(np.median(values)), f"{min(values):.2f} to {max(values):.2f}")


def update(folder: Path) -> None:
    """Wall time of --update on 100,000 faces, over that of a whole run: with 1 % new, and then with one removed."""
    model, images = wild_model(folder)[0], linked(folder / "growing", FACES, 100_000)
    jobs = {
        "funnel": ("funnel", funnel(folder), images),
        "funnel --no-images": ("funnel", funnel(folder), images, "--no-images"),
        "ftsm fit": ("ftsm", "fit", model, images),
    }
    for name, command in jobs.items():
        whole = dfunnel(*command, out=folder / "out").wall
        again = *DFUNNEL, *command, "-o", folder / "out", "--update", "--quiet"
        linked(images / "new", FACES, 1000)
        added = timed(*again).wall
        (images / "new/0000/000.jpg").unlink()
        row(name, whole, added / whole, timed(*again).wall / whole)
        shutil.rmtree(images / "new")


def growth(folder: Path) -> None:
    """Seconds for each command on 20, 2,000 and 20,000 cartoon faces, and the ratio of the last two."""
    source, times, faces = drawn(folder, 160, ".jpg"), {}, [cartoons.draw(index, 7) for index in range(200)]
    for count in (20, 2000, 20_000):
        images, truth, run = (
            linked(folder / f"growth-{count}", source, count),
            folder / f"truth-{count}.csv",
            folder / "run",
        )
        shapes = [
            Shape(f"{i // 1000:04}/{i % 1000:03}.jpg", faces[i % 200].landmarks, kind=Kind(points=cartoons.NAMES))
            for i in range(count)
        ]
        write_landmarks(Location.of(truth), Landmarks(shapes))
        costs = {
            "congeal": dfunnel("congeal", images, out=run),
            "funnel": dfunnel("funnel", run, images, out=folder / "out"),
            "apply": dfunnel("apply", run, images, out=folder / "out"),
            "points": dfunnel("points", run, truth, out=folder / f"points-{count}.csv"),
            "evaluate": timed(*DFUNNEL, "evaluate", run, "--landmarks", truth),
            "info": timed(*DFUNNEL, "info", run),
            "ftsm train": dfunnel("ftsm", "train", images, "--landmarks", truth, out=folder / "model"),
            "ftsm fit": dfunnel("ftsm", "fit", folder / "model", images, out=folder / "out"),
        }
        for name, cost in costs.items():
            times.setdefault(name, []).append(cost)
    for name, costs in times.items():
        row(name, *(cost.wall for cost in costs), costs[2].wall / costs[1].wall, f"{costs[2].memory / 1e9:.2f} GB")


def inputs(folder: Path) -> None:
    """funnel --no-images, ms of CPU for each further image, beside the floor: a full decode, or a copy."""
    for name, size, suffix, counts in (
        ("32 px JPEG", 32, ".jpg", (500, 5000)),
        ("16-bit TIFF, 400 px", 400, ".tif", (200, 1200)),
        ("24 MP JPEG", 6000, ".jpg", (8, 48)),
    ):
        source = drawn(folder, size, suffix, min(counts[0], 200))
        floor = cpu_each(
            lambda path: cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED), sorted(source.iterdir()), 1
        )
        row(
            name,
            1000 * further(folder, source, counts, "funnel", funnel(folder, source), ..., "--no-images"),
            1000 * floor,
        )
    whole = dfunnel("congeal", source, "--workers", 1, out=folder / "out")
    row("24 MP JPEG, congealed and written by one worker: GB", whole.memory / 1e9)
    stack, source, costs = (
        np.array([cartoons.draw(index, 7).image for index in range(200)]),
        drawn(folder, 160, ".jpg"),
        [],
    )
    for copies in (5, 25):
        array = zarr.create_array(
            folder / f"{copies}.zarr", data=np.tile(stack, (copies, 1, 1, 1)), chunks=(64, 160, 160, 3)
        )
        costs.append(
            dfunnel("funnel", funnel(folder, source), folder / f"{copies}.zarr", "--no-images", out=folder / "out").cpu
        )
    row("Zarr, 160 px", (costs[1] - costs[0]) / 4, 1000 * cpu_each(lambda block: array.blocks[block], range(20)) / 64)


def python(folder: Path) -> None:
    """ms of CPU for an image in memory: in bulk, one at a time, and their ratio."""
    faces, wild = (
        np.array([cv2.imread(path)[..., ::-1] for path in sorted(source.iterdir())])
        for source in (FACES, WILD / "test/images")
    )
    congealer, fitter = library.load(funnel(folder)), library.load(wild_model(folder)[0])
    for call, stack in (
        (congealer.align, faces),
        (congealer.transform, faces),
        (fitter.predict, np.tile(wild, (5, 1, 1, 1))),
    ):
        bulk, single = cpu_each(call, [stack]) / len(stack), cpu_each(call, stack[:200, None])
        row(call.__qualname__, 1000 * bulk, 1000 * single, single / bulk)
    row("Congealer.fit", 1000 * cpu_each(library.Congealer().fit, [faces], 2) / len(faces))


def peers(folder: Path) -> None:
    """Other tools, in decodes for an image; and CPU seconds to train on the wild faces."""
    import dlib
    from pystackreg import StackReg

    faces = np.array([cv2.imread(path, 0) for path in sorted(FACES.iterdir())[:30]], np.float32)
    mean, stop = faces.mean(axis=0), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-3)

    def ecc(face: np.ndarray) -> None:
        with contextlib.suppress(cv2.error):
            cv2.findTransformECC(mean, face, np.eye(2, 3, dtype=np.float32), cv2.MOTION_AFFINE, stop)

    row("OpenCV's ECC, one round to the mean", cpu_each(ecc, faces, 1) / decode())
    row(
        "pystackreg, likewise",
        cpu_each(lambda face: StackReg(StackReg.SCALED_ROTATION).register(mean, face), faces, 1) / decode(),
    )
    shapes, box = read_landmarks(Location.of(WILD / "train/landmarks.csv")).shapes, dlib.rectangle(0, 0, 159, 159)
    images = [cv2.imread(WILD / "train/images" / shape.file, 0) for shape in shapes]
    marked = [
        [dlib.full_object_detection(box, [dlib.point(*point) for point in shape.points.round().astype(int).tolist()])]
        for shape in shapes
    ]
    began = time.process_time()
    predictor = dlib.train_shape_predictor(images, marked, dlib.shape_predictor_training_options())
    row("training: dlib, dfunnel", time.process_time() - began, wild_model(folder)[1].cpu)
    row("dlib's fit, decoding aside", cpu_each(lambda image: predictor(image, box), images) / decode())


def dense(folder: Path) -> None:
    """With SIFT: decodes for each further face; then, on 24 images of each set, ms of CPU for one and the error."""
    import ants

    dfunnel("congeal", FACES, "--dense", "--no-images", out=(saved := folder / "dense"))
    for name, command in (("congeal", ["--dense"]), ("funnel", [saved])):
        row(name, further(folder, FACES, (2000, 6000), name, *command, ..., "--no-images") / decode())
    row("warps.zarr, kB an image", sum(file.stat().st_size for file in saved.glob("warps.zarr/*")) / 1024 / 1000)

    def syn(mean: np.ndarray, image: np.ndarray) -> np.ndarray:
        found = ants.registration(
            *map(ants.from_numpy, (mean.T, image.T)),
            "SyNOnly",
            "identity",
            syn_metric="CC",
            syn_sampling=4,
            outprefix=f"{folder}/ants",
        )
        return ants.image_read(found["fwdtransforms"][0]).numpy().swapaxes(0, 1)

    def dis(mean: np.ndarray, image: np.ndarray) -> np.ndarray:
        return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(
            mean.astype("u1"), image.astype("u1"), None
        )

    for name in ("skulls", "wings", "faces"):
        files, run = sorted((DATA / name / "images").iterdir())[:24], folder / "run"
        dfunnel("congeal", accuracy.gathered(folder / name, files), "--dense", "--format", "png", out=run)
        congealer = library.load(run).set_params(workers=1)
        row(
            name,
            "dfunnel",
            1000 * cpu_each(congealer.align, [files]) / 24,
            accuracy.score("transfer", name, run / "transforms.csv", files)["error"],
        )
        (plain := folder / "plain").mkdir(exist_ok=True)
        shutil.copy(run / "transforms.csv", plain)
        size, pairs = congealer.model_.canvas.size, zip(files, read_run(Location.of(run))[1].matrices, strict=True)
        images = [
            cv2.warpAffine(cv2.imread(file, 0), matrix, size, borderMode=cv2.BORDER_REPLICATE).astype("f4")
            for file, matrix in pairs
        ]
        for peer, rounds in ((syn, 2), (dis, 3)):
            began, fields = time.process_time(), to_the_mean(images, peer, rounds)
            cost = 1000 * (time.process_time() - began) / 24
            zarr.create_array(plain / "warps.zarr", data=fields, attributes={"step": 1}, overwrite=True)
            row(name, peer.__name__, cost, accuracy.score("transfer", name, plain / "transforms.csv", files)["error"])


def to_the_mean(images: list[np.ndarray], register: Callable[..., np.ndarray], rounds: int) -> np.ndarray:
    """A peer's fields, after some rounds of registering every image to their mean."""
    places = np.dstack(np.meshgrid(*map(np.arange, images[0].shape[::-1]))).astype("f4")
    fields = np.zeros((len(images), *places.shape), "f4")
    for _ in range(rounds):
        moved = [
            cv2.remap(image, places + field, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for image, field in zip(images, fields, strict=True)
        ]
        fields = np.array([register(np.mean(moved, axis=0), image) for image in images])
        fields -= fields.mean(axis=0)
    return fields


def places(folder: Path) -> None:
    """funnel with images written, ms of wall time for each of 4,000 faces, beside copying the same files."""
    images, bucket = linked(folder / "places", FACES, 4000), os.environ.get("DFUNNEL_BUCKET")
    row("local threads", dfunnel("funnel", funnel(folder), images, "--workers", 2, out=folder / "out").wall / 4)
    with process_cluster(folder, 2) as (scheduler, _):
        row(
            "worker processes",
            dfunnel("funnel", funnel(folder), images, "--scheduler", scheduler, out=folder / "out", repeats=2).wall / 4,
        )
    row("copying", 1000 * cpu_each(lambda path: shutil.copy(path, folder / "copy"), sorted(FACES.iterdir())))
    if bucket:
        fs, root = fsspec.url_to_fs(f"{bucket}/dfunnel-benchmark-{time.time_ns()}")
        names = [f"{root}/in/{index}.jpg" for index in range(4000)]
        fs.pipe(dict(zip(names, [path.read_bytes() for path in sorted(FACES.iterdir())] * 4, strict=True)))
        row("S3", dfunnel("funnel", funnel(folder), f"s3://{root}/in", "--workers", 2, out=f"s3://{root}/out").wall / 4)
        began = time.perf_counter()
        fs.pipe({f"{name}.copy": data for name, data in fs.cat(names).items()})
        row("copying on S3, many at once", (time.perf_counter() - began) / 4)
        fs.rm(root, recursive=True)


if __name__ == "__main__":
    choose(
        {
            section.__name__: section
            for section in (headline, photographs, writing, update, growth, inputs, python, peers, dense, places)
        }
    )
