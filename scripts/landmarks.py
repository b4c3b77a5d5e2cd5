"""FTSM on the real sets, by the scorer that comes with them. Usage: landmarks.py [SECTION ...]"""

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from accuracy import gathered, images, rows, score
from measuring import DATA, choose, dfunnel, row
from scipy.stats import spearmanr

from dfunnel import FTSM
from dfunnel.annotations.scores import landmark_scores
from dfunnel.ftsm.validation import shape_kept
from dfunnel.geometry.matrices import as_complex, as_pairs


@dataclass(frozen=True)
class Split:
    name: str  # of the set that holds the test images
    train: list[Path]
    test: list[Path]

    @classmethod
    def of(cls, name: str) -> Split:
        if name == "wings":
            return cls(name, images(name)[:40], images(name)[40:])
        if (DATA / name / "train").exists():
            return cls(f"{name}/test", images(f"{name}/train"), images(f"{name}/test"))
        lists = ((DATA / name / f"{part}.txt").read_text().split() for part in ("train", "test"))
        return cls(name, *([DATA / name / "images" / file for file in files] for files in lists))

    def trained(self, folder: Path, examples: slice = slice(None)) -> float:
        """Into `folder/model`, with the other training images unmarked. Returns the CPU's seconds."""
        folder.mkdir()
        header, *lines = (self.train[0].parents[1] / "landmarks.csv").read_text().splitlines()
        names = {path.name for path in self.train[examples]}
        (folder / "marks.csv").write_text("\n".join([header, *(line for line in lines if line.split(",")[0] in names)]))
        source = gathered(folder / "train", self.train)
        return dfunnel("ftsm", "train", source, "--landmarks", folder / "marks.csv", out=folder / "model").cpu


def shapes(table: Path, paths: list[Path]) -> np.ndarray:
    return columns(table, paths, "_x") + 1j * columns(table, paths, "_y")


def columns(table: Path, paths: list[Path], ending: str) -> np.ndarray:
    found = {each["file"]: each for each in rows(table)}
    return np.array([[v or "nan" for k, v in found[path.name].items() if k.endswith(ending)] for path in paths], float)


def truth(paths: list[Path]) -> np.ndarray:
    return shapes(paths[0].parents[1] / "landmarks.csv", paths)


def measure(folder: Path, name: str, examples: slice = slice(None)) -> None:
    split, table = Split.of(name), folder / "fit/landmarks.csv"
    seconds = split.trained(folder, examples)
    fitting = dfunnel("ftsm", "fit", folder / "model", gathered(folder / "test", split.test), out=folder / "fit").cpu
    summary, distances = (
        json.loads((folder / "model/summary.json").read_text()),
        abs(shapes(table, split.test) - truth(split.test)),
    )
    true, expected = (each[np.isfinite(distances)] for each in (distances, columns(table, split.test, "_error")))
    row(
        name,
        f"{summary['examples']} + {summary['unmarked']}",
        summary["features"],
        score("landmarks", split.name, table, split.test),
        f"cross-validated {summary['error']}",
        f"expected / true {expected.mean() / true.mean():.2f}, rank correlation {spearmanr(expected, true)[0]:.2f}",
        f"slope {summary['shape_slope']}, variance {summary['shape_variance']}, suspects {summary['suspects']}",
        f"{sum(each['status'] != 'ok' for each in rows(table))} poor",
        f"CPU {seconds:.0f} s, {fitting:.1f} s",
    )


def errors(folder: Path) -> None:
    """From each set's own examples; then other images through some of those models."""
    for name in ("skulls", "wings", "wild", "poses", "cats", "ducks", "mice"):
        measure(folder / name, name)
    for model, name, *options in (("poses", "poses/test", "--matcher", "edges"), ("wild", "wild/loose")):
        dfunnel("ftsm", "fit", folder / model / "model", DATA / name / "images", *options, out=folder / "fit")
        row(name, *options, score("landmarks", name, folder / "fit/landmarks.csv"))
    for model, name in (
        ("wild", "cars"),
        ("poses", "cars"),
        ("wild", "faces"),
        ("cats", "motorbikes"),
        ("cats", "ducks"),
    ):
        dfunnel("ftsm", "fit", folder / model / "model", DATA / name / "images", out=folder / "fit")
        poor = [each["status"] == "poor" for each in rows(folder / "fit/landmarks.csv")]
        row(f"{name} under the {model} model: % poor", 100 * float(np.mean(poor)))


def few(folder: Path) -> None:
    """From the first five examples, and from each alone. The second skull lacks a landmark, so the sixth stands in."""
    for name in ("skulls", "wings", "cats"):
        measure(folder / f"{name}-five", name, slice(5))
    for name, number in (*(("skulls", each) for each in (0, 2, 3, 4, 5)), ("wings", 0), ("cats", 0)):
        measure(folder / f"{name}-{number}", name, slice(number, number + 1))


def suspects(folder: Path) -> None:
    """Forty wings with two swaps and a slip of 25 pixels, placed at random: the faults found, and the false alarms."""
    paths = Split.of("wings").train
    for seed in range(5):
        rng, marks = np.random.default_rng(seed), truth(paths)
        *swapped, slipped = faulty = rng.choice(len(paths), 3, replace=False).tolist()
        for example in swapped:
            pair = rng.choice(marks.shape[1], 2, replace=False)
            marks[example, pair] = marks[example, pair[::-1]]
        marks[slipped, rng.integers(marks.shape[1])] += 25 * np.exp(2j * np.pi * rng.random())
        reasons = FTSM().fit(paths, as_pairs(marks)).validation_.reasons
        row(seed, list(reasons[faulty]), np.count_nonzero(np.delete(reasons, faulty)))


def shrinking(folder: Path) -> None:
    """Each test wing is bent by known smooth warps. The slope and the variance of the change in the fitted shapes,
    against the true change; then those of the fitted shapes against the marked ones."""
    split, rng = Split.of("wings"), np.random.default_rng(0)
    fitter = FTSM().fit(split.train, as_pairs(truth(split.train)))
    plain, marks = as_complex(fitter.predict(split.test)), truth(split.test)
    for waves, pixels in ((3, 2.0), (3, 5.0), (6, 2.0)):
        kept = []
        for path, shape in zip(split.test, plain, strict=True):
            image = cv2.imread(path, 0)
            places = np.dstack(np.meshgrid(*map(np.arange, image.shape[::-1]))).astype(np.float32)
            nodes = pixels * rng.normal(size=(12, waves, waves, 2)).astype(np.float32)
            fields = [cv2.resize(each, image.shape[::-1], interpolation=cv2.INTER_CUBIC) for each in nodes]
            bent = [cv2.remap(image, places + field, None, cv2.INTER_CUBIC) for field in fields]
            true = np.tile(shape, (len(fields), 1))
            for _ in range(5):  # the place that shows each landmark
                x, y = np.moveaxis(np.rint(as_pairs(true)).clip(0, places[-1, -1]).astype(int), 2, 0)
                true = shape - as_complex(np.array(fields)[np.arange(len(fields))[:, None], y, x].astype(float))
            kept.append(shape_kept(true, as_complex(fitter.predict(bent))))
        row(f"{waves} × {waves} nodes, moved by {pixels} pixels", *np.mean(kept, axis=0).tolist())
    row("against the marks", *map(float, shape_kept(marks, plain)))


def priority(folder: Path) -> None:
    """From n examples at random: the test error with n more by priority, with n more at random and with 2n; and how
    many at random would do as well as those by priority. Means of six starts. Unmarked images are withheld from
    training, and a face keeps every third landmark, to save time."""
    for name, count in (("wild", 30), ("poses", 20), ("skulls", 10)):
        marking(name, count)


def marking(name: str, count: int) -> None:
    split, step, errors = Split.of(name), 1 if name == "skulls" else 3, []
    marks, wanted = truth(split.train)[:, ::step], truth(split.test)[:, ::step]

    def trained(chosen: np.ndarray) -> FTSM:
        return FTSM(features="sift").fit([split.train[each] for each in chosen], as_pairs(marks[chosen]))

    for seed in range(6):
        order = np.random.default_rng(seed).permutation(len(marks))
        ranked = np.r_[order[:count], np.argsort(trained(order[:count]).align(split.train).priority)]
        fits = (
            trained(chosen).align(split.test)
            for chosen in (ranked[: 2 * count], order[: 2 * count], order[: 3 * count])
        )
        errors.append([landmark_scores(wanted, as_complex(fit.landmarks))["error"] for fit in fits])
    ours, same, more = np.mean(errors, axis=0).tolist()
    row(name, count, ours, same, more, count * (2 * 1.5 ** (np.log(ours / same) / np.log(more / same)) - 1))


if __name__ == "__main__":
    choose({section.__name__: section for section in (errors, few, suspects, shrinking, priority)})
