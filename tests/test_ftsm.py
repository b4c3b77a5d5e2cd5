"""Landmark fitting against known truth."""

import json

import cv2
import numpy as np
import pytest
import tifffile
from helpers import dfunnel, faces, refusal, save, save_landmarks, table
from PIL import Image

from dfunnel import FTSM, load
from dfunnel.annotations.landmarks import read_landmarks
from dfunnel.files.location import Location
from dfunnel.ftsm.shapes import with_gaps_filled
from dfunnel.geometry.matrices import as_complex

NEW = faces(40, 1000)
IMAGES, POINTS = [face.image for face in NEW], np.array([face.landmarks for face in NEW])


def errors(found, truth=POINTS):
    """In pixels; a face is about 65 across."""
    return np.linalg.norm(found - truth, axis=-1).mean(axis=-1)


@pytest.mark.parametrize(("matcher", "limit"), [("learned", 0.7), ("edges", 2)])
def test_both_matchers_find_new_faces(model, matcher, limit):
    fit = load(model).set_params(matcher=matcher).align(IMAGES[:20])
    assert errors(fit.landmarks, POINTS[:20]).mean() < limit
    assert set(fit.status) == {"ok"}


def test_loosely_framed_faces(model):
    drawn = faces(20, 2000, looseness=2, size=230)
    assert errors(load(model).predict([face.image for face in drawn]), [face.landmarks for face in drawn]).max() < 3


def test_a_face_is_found_in_a_whole_photograph(model):
    photos = np.full((8, 420, 560, 3), 120, np.uint8)
    photos[:, 230:390, 350:510] = IMAGES[:8]
    assert errors(load(model).predict(photos), POINTS[:8] + np.array([350, 230])).max() < 1.5


def test_no_face_is_poor(model):
    rng = np.random.default_rng(0)
    others = [
        cv2.resize(rng.integers(0, 256, (14, 14), np.uint8), (160, 160), interpolation=cv2.INTER_CUBIC)
        for _ in range(8)
    ]
    fit = load(model).align([*others, np.zeros((50, 50), np.uint8), np.zeros((2, 2))])
    assert list(fit.status) == ["poor"] * 9 + ["unreadable"]
    assert np.isfinite(fit.landmarks[:9]).all() and np.isnan(fit.landmarks[9]).all()


@pytest.mark.parametrize("matcher", ["learned", "edges"])
def test_s_falls_at_every_step_from_a_far_off_pose(model, matcher):
    fitter = load(model).set_params(matcher=matcher, ks=2, kt=0.5)
    steps = fitter.iterates(IMAGES[1], gamma=2 * fitter.gamma_spreads_[:2])
    assert (np.diff([step.S for step in steps]) < 0).all()
    assert pytest.approx(2 * steps[-1].S_feat + 0.5 * steps[-1].S_text) == steps[-1].S
    assert errors(steps[0].landmarks, POINTS[1]) > 8 and errors(steps[-1].landmarks, POINTS[1]) < 2.5


def test_the_pose_components_are_orthonormal_maps_and_hold_the_shapes(model):
    pose = load(model).model_.pose
    maps = pose.maps(pose.components).reshape(len(pose.components), -1)
    np.testing.assert_allclose((maps @ maps.T / pose.nodes.size)[:6, :6], np.eye(6), atol=0.05)
    shapes = as_complex(POINTS) * np.exp(1j * np.linspace(-3, 3, len(POINTS)))[:, None]
    assert np.abs(pose.shapes(*pose.split(shapes)) - shapes).mean() < 0.2


def test_the_model_image_resembles_the_face(model):
    fitter = load(model)
    last = fitter.iterates(IMAGES[2])[-1]
    upright = fitter.model_image(last.alpha)
    likeness = [
        np.corrcoef(image[upright > 0], last.normalised_image[upright > 0])[0, 1]
        for image in (upright, fitter.model_image())
    ]
    assert likeness[0] > max(0.85, likeness[1])


@pytest.mark.slow
def test_missing_points_are_filled_in_not_read_as_zero(drawn):
    points = np.array([face.landmarks for face in drawn])
    gappy = np.where(np.random.default_rng(0).random((64, 15, 1)) < 0.15, np.nan, points)
    assert np.abs(with_gaps_filled(as_complex(gappy)) - as_complex(points))[np.isnan(gappy[..., 0])].mean() < 1.5
    assert errors(FTSM().fit([face.image for face in drawn[:30]], gappy[:30]).predict(IMAGES)).mean() < 1.2


@pytest.mark.slow
def test_training_on_whole_photographs_with_few_points_and_given_segments(drawn, tmp_path):
    photos = [
        np.hstack([a.image, b.image, np.zeros_like(a.image)]) for a, b in zip(drawn[:24:2], drawn[1:24:2], strict=True)
    ]
    rows = [
        f"{i // 2:03}.png," + ",".join(map(str, (face.landmarks[:5] + np.array([160 * (i % 2), 0])).ravel()))
        for i, face in enumerate(drawn[:24])
    ]
    (tmp_path / "points.csv").write_text("\n".join(["file," + ",".join(f"{n}_x,{n}_y" for n in "abcde"), *rows]))
    (tmp_path / "segments.csv").write_text("from,to\na,b\n3,4\n")
    dfunnel(
        "ftsm",
        "train",
        save(tmp_path / "in", photos),
        "--landmarks",
        tmp_path / "points.csv",
        "--segments",
        tmp_path / "segments.csv",
        "-o",
        tmp_path / "model",
    )
    fitter = load(tmp_path / "model")
    assert fitter.model_.pose.segments[:2].tolist() == [[0, 1], [3, 4]]
    assert np.median(errors(fitter.predict(IMAGES), POINTS[:, :5])) < 1


@pytest.mark.slow
def test_training_on_the_pages_of_a_stack(drawn, tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.array([face.image for face in drawn[:12]]))
    fitter = FTSM().fit(tmp_path / "stack.tif", [face.landmarks for face in drawn[:12]])
    assert errors(fitter.predict(IMAGES[:10]), POINTS[:10]).mean() < 1.5


@pytest.mark.slow
def test_training_does_not_depend_on_the_workers(drawn):
    images, points = [face.image for face in drawn[:8]], [face.landmarks for face in drawn[:8]]
    one, three = (FTSM(workers=workers).fit(images, points).predict(IMAGES[:4]) for workers in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_the_fit_command(model, tmp_path):
    folder, out = save(tmp_path / "in", NEW), tmp_path / "out"
    (folder / "bad.png").write_bytes(b"")
    exports = [word for name in ("pts", "tps", "coco") for word in ("--export", name)]
    dfunnel("ftsm", "fit", model, folder, "-o", out, "--model-images", "--normalised-images", *exports)
    rows, parameters = table(out / "landmarks.csv"), table(out / "parameters.csv")
    assert (
        list(rows[0])[:6] == ["file", "status", "reason", "quality", "eye_l_x", "eye_l_y"] and rows[-1]["eye_l_x"] == ""
    )
    assert (
        list(parameters[0])[:7] == ["file", "S", "S_feat", "S_text", "dffs", "iterations", "gamma_0"]
        and "alpha_0" in parameters[0]
    )
    expected = load(model).predict(IMAGES)
    for name in ("landmarks.csv", "landmarks.tps", "landmarks.json", "pts"):
        found = [shape.in_pixels((160, 160)).points for shape in read_landmarks(Location.of(out / name)).shapes]
        np.testing.assert_allclose(found[:40], expected, atol=1e-3)
    assert Image.open(out / "model-images/000.png").size == Image.open(out / "normalised-images/039.png").size
    scores = json.loads(dfunnel("evaluate", out, "--landmarks", save_landmarks(tmp_path / "truth.csv", NEW)).out)
    assert scores["good_percent"] == 100 and scores["error"] < 1.2
    dfunnel("ftsm", "fit", model, folder, "-o", tmp_path / "one", "--workers", 1)
    assert (tmp_path / "one/parameters.csv").read_bytes() == (out / "parameters.csv").read_bytes()


def test_mistakes(model, run, folder, truth, drawn, tmp_path):
    out = ["-o", tmp_path / "out"]
    assert "use it with `dfunnel funnel`" in refusal("ftsm", "fit", run, folder, *out)
    assert "use it with `dfunnel ftsm fit`" in refusal("funnel", model, folder, *out)
    assert "learned or edges" in refusal("ftsm", "fit", model, folder, *out, "--matcher", "sift")
    assert "line 2: 000.png is not among" in refusal("ftsm", "train", run / "mean.png", "--landmarks", truth, *out)
    (tmp_path / "segments.txt").write_text("0 1\n0 99\n")
    assert "line 2" in refusal(
        "ftsm", "train", folder, "--landmarks", truth, "--segments", tmp_path / "segments.txt", *out
    )
