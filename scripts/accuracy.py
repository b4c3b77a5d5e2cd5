"""Accuracy on the real sets, by the scorer that comes with them. Usage: accuracy.py [SECTION ...]"""

import csv
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
from measuring import DATA, FACES, choose, dfunnel, row

from dfunnel import Congealer, cartoons
from dfunnel.congeal.field import entropy, mean_field
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import MIRROR, scale_of, similarity
from dfunnel.store.runs import read_run


def score(measure: str, name: str, table: Path, only: list[Path] | None = None) -> dict[str, float]:
    options = ["--only", listed(table.parent / "only.txt", [Path(path.name) for path in only])] if only else []
    return json.loads(
        subprocess.check_output([sys.executable, DATA.parent / "tools/score.py", measure, DATA / name, table, *options])
    )


def listed(file: Path, paths: list[Path]) -> Path:
    file.write_text("".join(f"{path}\n" for path in paths))
    return file


def images(name: str) -> list[Path]:
    return sorted((DATA / name / "images").iterdir())


def rows(table: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(table.read_text().splitlines()))


def gathered(folder: Path, paths: list[Path]) -> Path:
    folder.mkdir()
    for path in paths:
        (folder / path.name).symlink_to(path)
    return folder


def congealing(folder: Path) -> None:
    """Each set, congealed."""
    for case in ("faces", "faces-loose", "cars", "wings", "wings-turned", "pairs", "views --views 3"):
        name, *options = case.split()
        dfunnel("congeal", DATA / name / "images", "--no-images", *options, out=folder / name)
        row(case, score(name if name in ("pairs", "views") else "spread", name, folder / name / "transforms.csv"))
    faces = images("faces")
    dfunnel("congeal", gathered(folder / "first", faces[:300]), "--no-images", out=folder / "300")
    dfunnel("funnel", folder / "300", FACES, "--no-images", out=folder / "700")
    for name in ("700", "faces"):
        row(
            f"the last 700 faces, in the run `{name}`",
            score("spread", "faces", folder / name / "transforms.csv", faces[300:]),
        )
    strangers = images("cars")[:15] + images("wings")[:15]
    dfunnel("congeal", gathered(folder / "mix", faces[:300] + strangers), "--no-images", out=folder / "mixed")
    poor = {each["file"] for each in rows(folder / "mixed/transforms.csv") if each["status"] == "poor"}
    row("poor strangers, poor faces", *(sum(path.name in poor for path in paths) for paths in (strangers, faces[:300])))
    row(
        "300 faces alone, and mixed",
        *(
            score("spread", "faces", folder / name / "transforms.csv", faces[:300])["excess"]
            for name in ("300", "mixed")
        ),
    )


def sample_size(folder: Path) -> None:
    """What a funnel gains from more images: the excess on real faces, and the scatter in pixels on cartoons."""
    for name, sizes in (("faces", (62, 125, 250, 500, 1000)), ("faces-loose", (37, 75, 150, 300))):
        for size in sizes:
            found = []
            for seed in range(3):
                dfunnel(
                    "congeal",
                    DATA / name / "images",
                    "--no-images",
                    "--sample",
                    size,
                    "--seed",
                    seed,
                    out=folder / "out",
                )
                found.append(score("spread", name, folder / "out/transforms.csv")["excess"])
            row(name, size, float(np.mean(found)), f"{min(found):.2f} to {max(found):.2f}")
    drawn = [cartoons.draw(index, 7, 96) for index in range(16_384)]
    pixels, points = np.array([face.image for face in drawn]), np.array([face.landmarks for face in drawn[:2000]])
    for size in (64, 256, 1024, 4096, 16_384):
        aligned = Congealer(features="sift", sample="all").fit(pixels[-size:]).align(pixels[:2000]).to_aligned(points)
        row("cartoons", size, float(np.linalg.norm(aligned - np.median(aligned, axis=0), axis=2).mean()))


def variants(folder: Path) -> None:
    """Mirrored wings, digits, and sets of ten."""

    def spread(name: str, paths: list[Path], matrices: np.ndarray) -> dict[str, float]:
        lines = [",".join([path.name, *map(str, matrix.ravel())]) for path, matrix in zip(paths, matrices, strict=True)]
        (folder / "table.csv").write_text("\n".join(["file,m00,m01,m02,m10,m11,m12", *lines]))
        return score("spread", name, folder / "table.csv", paths)

    wings = [cv2.imread(path, 0)[:, :: -1 if index % 2 else 1] for index, path in enumerate(images("wings"))]
    matrices = Congealer(mirror=True).fit(wings).alignment_.matrices
    matrices[1::2] = matrices[1::2] @ similarity(wings[0].shape[1] - 1) @ MIRROR
    row("wings, every second one flipped", spread("wings", images("wings"), matrices))

    digits = np.array([cv2.imread(path, 0) for path in images("digits")])
    congealer = Congealer(features="intensity", family="affine")
    for name, stack in (("before", digits), ("after", congealer.fit_transform(digits))):
        field = mean_field(np.stack([255 - stack, stack], axis=-1).sum(axis=0), len(stack))
        row(f"digits {name}: bits a pixel, ink", float(entropy(field).mean()), float(stack.mean()))
    row("digits: mean scale", float(np.exp(np.log(scale_of(congealer.alignment_.matrices)).mean())))

    for name in ("faces", "cars", "wings"):
        tens = [images(name)[start : start + 10] for start in range(0, 50, 10)]
        row(
            f"five sets of ten {name}: excess",
            float(np.mean([spread(name, ten, Congealer().fit(ten).alignment_.matrices)["excess"] for ten in tens])),
        )


def verdicts(folder: Path) -> None:
    """Sets that fail or need preparing: the verdict, the counts of ok and poor, and the scores. Some are spoiled."""
    failing = "cats --rotation 180, ducks --rotation 180, birds/4 --mirror, birds/7 --mirror, birds/10 --mirror"
    hard = "wings-turned, faces-loose --rotation 180, faces --window none --clusters 12, mice --rotation 180"
    spoiled = "circle cars, watermark cars, half cars, doubled cars, border faces, corner faces, noisy faces"
    cases = f"{failing}, {hard}, {spoiled}, placeholders faces, unrelated faces, faces, cars, skulls".split(", ")
    for number, case in enumerate(cases):
        words, dashes, options = case.partition(" --")
        source, run = DATA / words, folder / f"run-{number}"
        if " " in words:
            how, name = words.split()
            source = folder / words
            runpy.run_path(str(DATA.parent / "tools/spoil.py"))["spoil"](how, DATA / name, source)
        dfunnel("congeal", source / "images", "--no-images", "--features", "sift", *(dashes + options).split(), out=run)
        summary = json.loads((run / "summary.json").read_text())
        measures = [] if case.startswith("unrelated") else ["transfer", "spread"] if " " in words else ["transfer"]
        row(case, summary, *(score(each, str(source), run / "transforms.csv") for each in measures))


def photographs(folder: Path) -> None:
    """Each set with the default features, with SIFT and with the network; then a funnel, and strangers."""
    cases = "cats, ducks, motorbikes, birds/4 --mirror, birds/7 --mirror, birds/10 --mirror, faces, faces-loose, cars"
    for case in f"{cases}, wings, wings-turned, skulls, mice, poses/test, wild/test, wild/loose".split(", "):
        (name, *options), found = case.split(), {}
        for features in ("sift", "dino", "auto"):
            dfunnel(
                "congeal", DATA / name / "images", "--no-images", "--features", features, *options, out=folder / "run"
            )
            scores = score("transfer", name, folder / "run/transforms.csv")
            found[features] = scores["pck10"]
        row(case, found, json.loads((folder / "run/summary.json").read_text())["choice"], scores)

    cats, strangers = images("cats"), images("ducks")[:10] + images("motorbikes")[:10]
    dfunnel("congeal", gathered(folder / "forty", cats[:40]), "--no-images", out=folder / "40")
    dfunnel("funnel", folder / "40", DATA / "cats/images", "--no-images", out=folder / "58")
    dfunnel("congeal", DATA / "cats/images", "--no-images", out=folder / "all")
    last = (score("transfer", "cats", folder / name / "transforms.csv", cats[40:])["pck10"] for name in ("58", "all"))
    row("the last 58 cats: through a funnel from 40, and congealed with them", *last)
    dfunnel("congeal", listed(folder / "mixed.txt", cats + strangers), "--no-images", out=folder / "mixed")
    poor = [each["file"] for each in rows(folder / "mixed/transforms.csv") if each["status"] == "poor"]
    row(
        "poor of 20 strangers, poor cats",
        *(sum(("cats" in name) == is_cat for name in poor) for is_cat in (False, True)),
    )


def dense(folder: Path) -> None:
    """The transfer error and PCK without and with --dense; then the worst round trip, in pixels."""
    cases = "skulls, wings, faces, cats, ducks, motorbikes, birds/4 --mirror, birds/7 --mirror, birds/10 --mirror"
    for case in f"{cases}, cars, mice, wings-turned, faces-loose, poses/test, wild/test".split(", "):
        (name, *options), run = case.split(), folder / "run"
        dfunnel("congeal", DATA / name / "images", "--no-images", "--dense", *options, out=run)
        plain = shutil.copy(run / "transforms.csv", folder / "plain.csv")  # which has no warps beside it
        scores = (score("transfer", name, table) for table in (plain, run / "transforms.csv"))
        alignments = read_run(Location.of(run))[1]
        points = np.random.default_rng(0).random((len(alignments), 200, 2)) * alignments.sizes[:, None]
        trip = np.abs(alignments.warps.inverse(alignments.warps.forward(points)) - points).max()
        row(case, *(f"{each['error']}; {each['pck10']}" for each in scores), trip)


if __name__ == "__main__":
    choose({section.__name__: section for section in (congealing, sample_size, variants, verdicts, photographs, dense)})
