"""The real image sets, where they are at hand. scripts/accuracy.py gives the full figures."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import DATA, dfunnel, table
from PIL import Image

from dfunnel.annotations.landmarks import read_landmarks
from dfunnel.files.location import Location

pytestmark = pytest.mark.skipif(not DATA.exists(), reason="the real image sets are absent")


def scores(result, name):
    return json.loads(dfunnel("evaluate", result, "--landmarks", DATA / name / "landmarks.csv").out)


@pytest.mark.parametrize(
    ("case", "most"),
    [("faces", 1.6), ("faces-loose", 2), ("cars", 4), ("wings", 0.14), ("wings-turned", 0.3)],
)
def test_congealing(tmp_path, case, most):
    name, *options = case.split()
    assert "run again" not in dfunnel("congeal", DATA / name / "images", "-o", tmp_path, "--no-images", *options).err
    assert scores(tmp_path, name)["excess"] < most


@pytest.mark.parametrize("case", ["cats", "ducks --rotation 180", "birds/10 --mirror"])
@pytest.mark.slow
def test_photographs_that_sift_loses_are_not_aligned(tmp_path, case):
    name, *options = case.split()
    dfunnel("congeal", DATA / name / "images", "-o", tmp_path, "--no-images", "--features", "sift", *options)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["aligned"], summary["counts"]["ok"], summary["advice"]) == (False, 0, [])


@pytest.mark.parametrize(("case", "least"), [("cats", 72), ("birds/4 --mirror", 81)])
@pytest.mark.slow
def test_whole_photographs(tmp_path, case, least):
    name, *options = case.split()
    dfunnel("congeal", DATA / name / "images", "-o", tmp_path, "--no-images", "--features", "dino", *options)
    scorer = [sys.executable, DATA.parent / "tools/score.py", "transfer", DATA / name, tmp_path / "transforms.csv"]
    assert json.loads(subprocess.check_output(scorer))["pck10"] > least


@pytest.mark.parametrize(("name", "most"), [("skulls", 2.35), ("wings", 0.55), ("motorbikes", 9.5)])
@pytest.mark.slow
def test_dense_warps(tmp_path, name, most):
    dfunnel("congeal", DATA / name / "images", "-o", tmp_path, "--no-images", "--dense")
    scorer = [sys.executable, DATA.parent / "tools/score.py", "transfer", DATA / name, tmp_path / "transforms.csv"]
    error = json.loads(subprocess.check_output(scorer))["error"]
    assert error < most and scores(tmp_path, name)["transfer_error"] == pytest.approx(error, abs=0.02)


@pytest.mark.slow
def test_views(tmp_path):
    dfunnel("congeal", DATA / "views/images", "-o", tmp_path, "--no-images", "--views", 3)
    truth = {row["file"]: row["view"] for row in table(DATA / "views/views.csv")}
    pairs = [f"{row['view']} {truth[row['file']]}" for row in table(tmp_path / "transforms.csv")]
    assert np.sort(np.unique(pairs, return_counts=True)[1])[-3:].sum() >= 0.95 * len(truth)


@pytest.mark.slow
def test_digits_grow_alike_and_keep_their_size(tmp_path):
    dfunnel("congeal", DATA / "digits/images", "-o", tmp_path, "--features", "intensity", "--transform", "affine")
    before, after = (
        np.array([Image.open(path) for path in folder.iterdir()])
        for folder in (DATA / "digits/images", tmp_path / "aligned")
    )
    assert after.var(axis=0).mean() < before.var(axis=0).mean() / 2
    assert after.mean() == pytest.approx(before.mean(), rel=0.05)


@pytest.mark.slow
def test_landmarks(tmp_path):
    dfunnel(
        "ftsm",
        "train",
        DATA / "poses/train/images",
        "--landmarks",
        DATA / "poses/train/landmarks.csv",
        "-o",
        tmp_path / "model",
    )
    for matcher, most in (("learned", 2.35), ("edges", 3.8)):
        dfunnel(
            "ftsm",
            "fit",
            tmp_path / "model",
            DATA / "poses/test/images",
            "-o",
            tmp_path / matcher,
            "--matcher",
            matcher,
        )
        assert scores(tmp_path / matcher, "poses/test")["error"] < most


@pytest.mark.parametrize(
    ("path", "size", "first"),
    [
        ("pts/takeo.pts", (150, 225), (31.31, 98.61)),
        ("asf/01-1m.asf", (640, 480), (228.9, 307.6)),
        ("ljson/lenna.ljson", (512, 512), (200.53, 268.62)),
        ("tps/tps-example.tps", (632, 480), (290, 372)),
        ("tps/csv-example.csv", (632, 480), (290, 108)),
        ("dlib/testing_with_face_landmarks.xml", (500, 332), (277, 194)),
    ],
)
@pytest.mark.slow
def test_landmark_files_as_their_tools_wrote_them(path, size, first):
    shape = read_landmarks(Location.of(DATA / "formats" / path)).shapes[0]
    np.testing.assert_allclose(shape.in_pixels(size).points[0], first, atol=0.05)
