"""Training measures itself, checks its examples, and makes do with few."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from fish import fish, water
from helpers import dfunnel, faces, refusal, save, save_landmarks, table
from hypothesis import given
from hypothesis import strategies as st

from dfunnel import FTSM, Refusal, cartoons, load
from dfunnel.ftsm.agreement import mirror_twins
from dfunnel.ftsm.errors import ErrorModel
from dfunnel.ftsm.validation import HeldOut, folds_of, shape_kept
from dfunnel.geometry.design import informative_order
from dfunnel.geometry.matrices import as_complex
from dfunnel.geometry.working_image import PixelFormat
from dfunnel.images.listing import find_images
from dfunnel.images.reading import read_working_images
from dfunnel.pipeline.examples import Survey
from dfunnel.pipeline.session import Session
from dfunnel.runtime.engine import Engine

NEW = faces(40, 1000)
IMAGES, POINTS = [face.image for face in NEW], np.array([face.landmarks for face in NEW])


def summary(model):
    return json.loads((model / "summary.json").read_text())


def distances(fit, truth):
    return np.linalg.norm(fit.landmarks - truth, axis=-1)


def one_marked(points):
    return np.where(np.arange(len(points))[:, None, None] == 0, points, np.nan)


def test_the_errors_that_training_expects_are_those_of_new_images(model):
    fit, figures = load(model).align(IMAGES), summary(model)
    true = distances(fit, POINTS)
    assert figures["error"] == pytest.approx(
        (100 * true / np.ptp(POINTS, axis=1).mean(axis=1)[:, None]).mean(), rel=0.4
    )
    assert fit.errors.mean() == pytest.approx(true.mean(), rel=0.4)
    assert np.corrcoef(fit.errors.mean(axis=0), true.mean(axis=0))[0, 1] > 0.7
    assert figures["features"] == "sift" and figures["shape_slope"] > 0.75 and figures["error_units"] is None
    rows = table(model / "validation.csv")
    assert len(rows) == 64 and np.mean([float(row["error"]) for row in rows]) == pytest.approx(figures["error"], 0.01)
    assert np.mean([float(row["chin_error"]) for row in rows]) == pytest.approx(
        figures["landmarks"]["chin"]["error_pixels"], abs=0.01
    )


def test_examples_are_known_under_any_name_and_neither_scored_nor_ranked(model, folder, drawn, tmp_path):
    images = save(tmp_path / "in", [*NEW[:4], np.zeros((90, 90), np.uint8)])
    shutil.copy(folder / "020.png", images / "005.png")
    dfunnel("ftsm", "fit", model, images, "-o", tmp_path / "fit")
    rows = table(tmp_path / "fit/landmarks.csv")
    assert [row["example"] for row in rows] == [*"000001"]
    assert sorted(row["priority"] for row in rows[:4]) == [*"1234"] and rows[4]["priority"] == rows[5]["priority"] == ""
    assert 0 < float(rows[0]["chin_error"]) < 2
    truth = save_landmarks(tmp_path / "truth.csv", [*NEW[:5], drawn[20]])
    assert json.loads(dfunnel("evaluate", tmp_path / "fit", "--landmarks", truth).out)["left_out"] == 1


@pytest.fixture(scope="module")
def mended(tmp_path_factory, drawn):
    """From a file with y from the bottom, a swap and a slip, and a later one that is right and has scales."""
    home, marks = tmp_path_factory.mktemp("faulty"), np.array([face.landmarks for face in drawn[:24]])
    marks[3, [0, 2]] = marks[3, [2, 0]]
    marks[7, 6, 0] += 12
    marks[19] += 900
    upward = [replace(face, landmarks=points * [1, -1] + [0, 160]) for face, points in zip(drawn, marks, strict=False)]
    header, *lines = save_landmarks(home / "later.csv", drawn[:24]).read_text().splitlines()
    (home / "later.csv").write_text("\n".join([f"{header},scale", *(f"{line},0.5" for line in lines[20:])]))
    files = "--landmarks", save_landmarks(home / "up.csv", upward), "--landmarks", home / "later.csv"
    return home / "model", dfunnel("ftsm", "train", save(home / "in", drawn[:24]), *files, "-o", home / "model").err


@pytest.mark.slow
def test_only_the_file_with_y_from_the_bottom_is_turned_over(mended, drawn):
    model, said = mended
    assert "up.csv count y from the bottom" in said and "later.csv count" not in said
    learned = [float(row["chin_y"]) for row in table(model / "examples.csv")]
    true = np.delete([face.landmarks[cartoons.NAMES.index("chin"), 1] for face in drawn[:24]], 19)
    assert learned == pytest.approx(true, abs=1e-3) and "019.png: its landmarks lie outside it" in said
    assert distances(load(model).align(IMAGES[:10]), POINTS[:10]).mean() < 1


@pytest.mark.slow
def test_swaps_and_slips_are_suspect(mended):
    model, said = mended
    reasons = {row["file"]: row["reason"] for row in table(model / "validation.csv") if row["suspect"] == "1"}
    assert len(reasons) <= 4
    assert reasons["003.png"] == f"{cartoons.NAMES[0]} and {cartoons.NAMES[2]} seem to be swapped"
    assert reasons["007.png"].startswith(f"{cartoons.NAMES[6]} is 1")
    assert reasons["003.png"] in said and all(each in (model / "report.html").read_text() for each in reasons.values())


def test_errors_are_given_in_the_scales_units(mended):
    scaled = [float(row["chin_error"]) for row in table(mended[0] / "validation.csv")[-4:]]
    assert summary(mended[0])["landmarks"]["chin"]["error_units"] == pytest.approx(0.5 * np.mean(scaled), abs=0.005)


@pytest.mark.parametrize("zoom", [0.5, 0.75, 1.25])
def test_landmarks_of_another_resolution_are_refused(few, drawn, tmp_path, zoom):
    marks = save_landmarks(tmp_path / "a.csv", [replace(face, landmarks=zoom * face.landmarks) for face in drawn[:8]])
    said = refusal("ftsm", "train", few, "--landmarks", marks, "-o", tmp_path / "model")
    assert float(said.partition("about ")[2].split()[0]) == pytest.approx(zoom, rel=0.1)


def test_one_example_teaches_the_unmarked_images_beside_it(drawn):
    fitter = FTSM().fit([face.image for face in drawn[:24]], one_marked(np.array([f.landmarks for f in drawn[:24]])))
    fit = fitter.align(IMAGES)
    assert fitter.summary_["unmarked"] > 20 and fitter.summary_["error"] is None and np.isnan(fit.errors).all()
    assert distances(fit, POINTS).mean() < 1.5 and fit.counts["ok"] >= 38
    assert sorted(fit.priority) == [*range(1, 41)]


def test_two_landmarks_on_one_image_alone(drawn, tmp_path):
    fitter = FTSM().fit([drawn[0].image], [drawn[0].landmarks[:2]])
    fitter.save(tmp_path / "model")
    moved = np.roll(drawn[0].image, (5, -4), axis=(0, 1))
    assert distances(load(tmp_path / "model").align([moved]), drawn[0].landmarks[:2] + np.array([-4, 5])).max() < 1


def test_given_points_lead_a_fit_to_their_object(model):
    photo, known = np.hstack(IMAGES[:2]), np.full((2, 15, 2), np.nan)
    truth = POINTS[:2] + np.array([[[0, 0]], [[160, 0]]])
    known[:, :2] = truth[:, :2]
    fit = load(model).align([photo, photo], landmarks=known)
    assert distances(fit, truth).mean(axis=1).max() < 1.5 and (fit.errors[:, :2] == 0).all()


@pytest.mark.slow
def test_what_moves_in_a_fixed_scene_is_found_at_any_angle():
    rng, scene, frames, points = np.random.default_rng(0), cv2.cvtColor(water(0), cv2.COLOR_RGB2GRAY) + 40, [], []
    for _ in range(28):
        centre, way = rng.uniform(40, [360, 260]), np.exp(2j * np.pi * rng.random())
        shape = np.array([20, 10 + 8j, 10 - 8j, -22]) * way + complex(*centre)
        points.append(np.c_[shape.real, shape.imag])
        outline = np.rint(16 * points[-1][[0, 1, 3, 2]]).astype(np.int32)
        frames.append(cv2.fillPoly(scene.copy(), [outline], 10, cv2.LINE_AA, 4))
    fitter = FTSM(features="sift").fit(frames[:18], points[:18])
    assert fitter.model_.scene and distances(fitter.align(frames[18:]), points[18:]).mean() < 1


@pytest.mark.slow
def test_the_network_finds_objects_of_any_place_size_and_direction(tmp_path):
    school = [fish(index).flipped() if index % 3 == 0 else fish(index) for index in range(12)]
    marks = np.array([each.landmarks for each in school[:6]])
    marks[[0, 4], 2] = np.nan
    fitter = FTSM(features="dino").fit([each.image for each in school[:6]], marks)
    fitter.save(tmp_path / "model")
    new = [*school[6:10], school[10].turned()]
    dfunnel("ftsm", "fit", tmp_path / "model", save(tmp_path / "in", [*new, water(99)]), "-o", tmp_path / "fit")
    rows = table(tmp_path / "fit/landmarks.csv")
    assert [row["status"] for row in rows] == ["ok"] * 5 + ["poor"]
    for row, each in zip(rows, new, strict=False):
        found = [[float(row[f"p{point}_{axis}"]) for axis in "xy"] for point in range(4)]
        assert np.linalg.norm(found - each.landmarks, axis=1).mean() < 0.05 * each.length


def test_only_an_object_that_looks_symmetric_is_mirrored():
    def twins(drawn, points):
        shapes = as_complex(np.array([each.landmarks[points] for each in drawn]))
        images = read_working_images(find_images([each.image for each in drawn]).images, PixelFormat())[0]
        return mirror_twins(np.array([-1, 1], complex), images, shapes)

    assert twins(NEW[:12], [0, 1]).tolist() == [1, 0]
    assert twins([fish(index, angle=0.05) for index in range(12)], [1, 3]) is None  # its tail and its mouth


def test_copies_share_a_fold(drawn):
    images, shapes = [face.image for face in drawn[:6]], as_complex(np.array([face.landmarks for face in drawn[:6]]))
    smaller = cv2.imdecode(cv2.imencode(".jpg", cv2.resize(images[1], (120, 120), interpolation=cv2.INTER_AREA))[1], 1)
    survey = Survey.of(Session(Engine()), find_images([*images, images[0], smaller, images[2]]).images)
    groups = survey.groups(np.r_[shapes, [shapes[0], 0.75 * shapes[1], shapes[2] + 60]])  # the last is another object
    assert groups.tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 6]
    assert survey[np.array([1, 7])].groups(np.array([shapes[1], 0.75 * shapes[1]])).tolist() == [0, 0]


@given(st.lists(st.integers(0, 12), min_size=1, max_size=60), st.integers(0, 5))
def test_folds_keep_groups_whole_and_are_even(groups, seed):
    folds, sizes = folds_of(np.array(groups), seed), np.bincount(groups)
    assert len({*zip(groups, folds, strict=True)}) == len({*groups})
    assert np.ptp(np.bincount(folds, minlength=3)) <= sizes.max()


@given(st.floats(0.1, 1.5), st.integers(0, 100))
def test_the_slope_of_shapes_that_shrink_is_their_factor(factor, seed):
    rng, mean = np.random.default_rng(seed), as_complex(POINTS[0])
    offsets, placing = as_complex(rng.normal(size=(30, 15, 2))), np.exp(as_complex(rng.normal(size=(30, 1, 2))))
    kept = shape_kept(mean + offsets, (mean + factor * offsets) * placing + 7)
    assert kept == pytest.approx((factor, factor**2), rel=0.02)


def test_the_error_model_recovers_known_levels_and_slopes():
    rng, levels = np.random.default_rng(0), np.log([0.01, 0.02, 0.04])
    signs = rng.normal(size=(2000, 3, 2))
    errors = np.exp(levels + 0.5 * signs[..., 0]) * rng.rayleigh(np.sqrt(2 / np.pi), (2000, 3))
    found = ErrorModel.learn(signs, np.where(rng.random(errors.shape) < 0.2, np.nan, errors))
    assert found.levels == pytest.approx(levels, abs=0.05) and found.slopes == pytest.approx([0.5, 0], abs=0.03)


def test_a_landmark_that_is_hard_to_mark_raises_no_suspicion():
    marked = as_complex(POINTS)
    scatter = as_complex(np.random.default_rng(0).normal(size=POINTS.shape)) * np.r_[4, [0.3] * 14]
    assert not any(HeldOut(marked, marked + scatter, np.zeros((40, 15, 1)), np.zeros(40)).suspicions(cartoons.NAMES))


def test_priority_takes_one_of_each_kind_that_has_no_example():
    kinds, is_example = np.repeat([0, 1, 2], 8), np.arange(24) < 6
    order = informative_order(
        np.where(is_example, np.nan, np.array([3.0, 2, 1.8])[kinds]), is_example, np.eye(3)[kinds]
    )
    assert kinds[order[:2]].tolist() == [1, 2] and sorted(order) == [*range(6, 24)]


def test_the_models_table_is_not_taken_for_other_pictures_of_the_same_names(model, tmp_path):
    others = save(tmp_path / "in", NEW[:3])
    said = refusal("ftsm", "train", others, "--landmarks", model / "examples.csv", "-o", tmp_path / "model")
    assert "000.png is not the picture that was marked" in said


@pytest.mark.parametrize(
    ("factors", "shift", "cause"), [([1, -1], 160, "from the bottom"), (0.5, 0, "about 0.5 times")]
)
def test_misread_marks_are_neither_passed_on_nor_scored(model, tmp_path, factors, shift, cause):
    marks = [replace(face, landmarks=face.landmarks * factors + np.array([0, shift])) for face in NEW[:3]]
    given, fit = ["--landmarks", save_landmarks(tmp_path / "a.csv", marks)], tmp_path / "fit"
    assert cause in refusal("ftsm", "fit", model, save(tmp_path / "in", NEW[:5]), *given, "-o", fit)
    dfunnel("ftsm", "fit", model, tmp_path / "in", "-o", fit)
    assert cause in refusal("evaluate", fit, *given)


def test_marks_with_x_and_y_changed_over_are_refused(drawn):
    with pytest.raises(Refusal, match="x and y the wrong way round"):
        FTSM().fit([face.image for face in drawn[:8]], [face.landmarks[:, ::-1] for face in drawn[:8]])


def test_a_failed_fit_expects_large_errors_and_another_matcher_none(model):
    fit = load(model).align([*IMAGES[:3], water(0)])
    assert fit.status[3] == "poor" and fit.errors[3].min() > 40 > 20 * fit.errors[:3].mean() and fit.priority[3] == 1
    assert np.isnan(load(model).set_params(matcher="edges").align(IMAGES[:1]).errors).all()
