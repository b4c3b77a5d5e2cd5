"""Whole photographs, on the real network."""

import json
import os
import pickle
import shutil

import dask.array as da
import numpy as np
import pytest
from fish import SIZE, errors, fish, water
from helpers import dfunnel, faces, matrices, save, start_cluster, table
from PIL import Image

from dfunnel import Congealer, load
from dfunnel.errors import Failure
from dfunnel.features.dino import Network
from dfunnel.geometry.matrices import angle_of, move, scale_of
from dfunnel.runtime.dask_engine import DaskEngine

SCHOOL = [fish(index) for index in range(14)]
FEW = SCHOOL[:8]
UPRIGHT = ["--features", "dino", "--rotation", 45]  # which spares the trial of other angles


def pixels(drawn):
    return [each.image for each in drawn]


def summary(run):
    return json.loads((run / "summary.json").read_text())


def fitted(drawn, **options):
    return Congealer(**{"features": "dino", "rotation": 45} | options).fit(pixels(drawn))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return save(tmp_path_factory.mktemp("fish") / "photos", SCHOOL)


@pytest.fixture(scope="module")
def school(photos):
    dfunnel("congeal", photos, "-o", photos.parent / "run")
    return photos.parent / "run"


@pytest.fixture(scope="module")
def small_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    dfunnel("congeal", save(folder / "photos", FEW), "-o", folder / "run", *UPRIGHT)
    return folder / "run"


@pytest.fixture
def passes(monkeypatch):
    """What the network has been shown."""
    seen, describe = [], Network.describe
    monkeypatch.setattr(
        Network, "describe", lambda self, image: (seen.append(image.tobytes()), describe(self, image))[1]
    )
    return seen


def test_with_no_options_objects_of_any_place_and_size_are_aligned(school):
    found = summary(school)
    assert (found["aligned"], found["features"], found["choice"]) == (True, "dino", "sift failed")
    assert found["counts"]["ok"] == len(SCHOOL) and errors(matrices(school), SCHOOL).max() < 0.04
    assert "template" in (school / "report.html").read_text() and "3 templates" in dfunnel("info", school).out


def test_the_frame_fits_the_object_at_its_own_resolution(school):
    size, found = np.array(Image.open(school / "aligned/000.png").size), matrices(school)
    points = move(found, np.array([each.landmarks for each in SCHOOL]))
    assert (points > 0).all() and (points < size).all() and np.ptp(points[..., 0]) > size[0] / 2
    assert np.median(scale_of(found)) == pytest.approx(1, abs=0.05) and abs(angle_of(found).mean()) < 0.05


def test_a_funnel_repeats_the_run_and_tells_new_objects_from_other_things(school):
    congealer, new = load(school), [fish(index) for index in range(20, 24)]
    np.testing.assert_allclose(congealer.align(pixels(SCHOOL[:3])).matrices, matrices(school)[:3], atol=1e-4)
    others = [water(0), faces(1)[0].image, np.zeros((50, 60), np.uint8), np.zeros((2, 2), np.uint8)]
    found = pickle.loads(pickle.dumps(congealer)).align(pixels(new) + others)
    assert list(found.status) == ["ok"] * 4 + ["poor"] * 3 + ["unreadable"] and "blank" in found.reason[6]
    assert errors(np.r_[found.matrices[:4], matrices(school)], new + SCHOOL).max() < 0.04


def test_a_photograph_on_its_side_is_turned_and_one_that_faces_away_is_poor(school):
    drawn = [SCHOOL[0].turned(), SCHOOL[1].turned().turned()]
    found = load(school).align(pixels([*drawn, SCHOOL[2].flipped()]))
    assert list(found.status) == ["ok", "ok", "poor"] and "--mirror" in found.reason[2]
    assert errors(np.r_[found.matrices[:2], matrices(school)], drawn + SCHOOL).max() < 0.04
    assert np.linalg.det(found.matrices[2, :, :2]) > 0


def test_of_two_objects_one_is_taken_and_boxes_take_each(school, tmp_path):
    left, right = SCHOOL[:2]
    save(tmp_path / "photos", [np.hstack([left.image, right.image])])
    both = [left, type(right)(right.image, right.landmarks + np.array([SIZE[0], 0]), right.length)]
    (taken,) = load(school).align(tmp_path / "photos").matrices
    assert min(errors([taken, *matrices(school)], [each, *SCHOOL])[0] for each in both) < 0.04
    (tmp_path / "boxes.csv").write_text("file,x,y,width,height\n000.png,0,0,400,300\n000.png,400,0,400,300\n")
    dfunnel("funnel", school, tmp_path / "photos", "--boxes", tmp_path / "boxes.csv", "-o", tmp_path / "out")
    assert errors(np.r_[matrices(tmp_path / "out"), matrices(school)], both + SCHOOL).max() < 0.04


def test_a_lazy_array_gives_the_same_pixels(school):
    congealer, images = load(school), np.array(pixels(SCHOOL[:2]))
    lazy = congealer.transform(da.from_array(images, chunks=(1, -1, -1, -1)))
    np.testing.assert_array_equal(lazy.compute(), congealer.transform(images))


@pytest.mark.slow
def test_objects_of_an_eighth_of_the_side():
    drawn = [fish(index, lengths=(46, 54)) for index in range(10)]
    congealer = fitted(drawn)
    assert congealer.aligned_ and errors(congealer.alignment_.matrices, drawn).max() < 0.06
    np.testing.assert_array_equal(congealer.align(pixels(drawn[:1])).matrices, congealer.alignment_.matrices[:1])


@pytest.mark.slow
def test_mirrors_are_advised_and_then_used():
    drawn = [each.flipped() if index % 3 == 0 else each for index, each in enumerate(FEW)]
    without = fitted(drawn)
    assert without.advice_ == ["--mirror"] and list(without.alignment_.status == "poor") == [True, False, False] * 2 + [
        True,
        False,
    ]
    found = fitted(drawn, mirror=True).alignment_
    assert set(found.status) == {"ok"} and errors(found.matrices, drawn).max() < 0.04
    assert np.sum(np.linalg.det(found.matrices[:, :, :2]) < 0) == 3


@pytest.mark.slow
def test_any_angle_needs_no_option():
    drawn = [fish(index, lengths=(100, 160), angle=np.pi) for index in range(8)]
    found = fitted(drawn, rotation=None).alignment_
    assert set(found.status) == {"ok"} and errors(found.matrices, drawn).max() < 0.05


def test_an_image_that_a_limit_leaves_askew_is_poor():
    drawn = [fish(index, angle=0.05) for index in range(5)] + [fish(4, angle=0.9)]
    assert abs(np.arctan2(*(drawn[-1].landmarks[3] - drawn[-1].landmarks[1])[::-1])) > 0.45
    found = fitted(drawn, rotation=5).alignment_
    assert list(found.status) == ["ok"] * 5 + ["poor"] and "--rotation" in found.reason[5]


@pytest.mark.slow
def test_of_two_kinds_the_commoner_is_aligned_and_makes_the_mean(tmp_path):
    dfunnel("congeal", save(tmp_path / "in", FEW + faces(6)), "-o", tmp_path / "run", *UPRIGHT)
    assert [row["status"] for row in table(tmp_path / "run/transforms.csv")] == ["ok"] * 8 + ["poor"] * 6
    aligned = np.array([Image.open(tmp_path / f"run/aligned/{index:03}.png") for index in range(8)])
    inside = aligned.any(axis=3).all(axis=0)
    assert np.abs(Image.open(tmp_path / "run/mean.png") - aligned.mean(axis=0))[inside].mean() < 3


@pytest.mark.slow
def test_views_part_the_two_ways_of_facing():
    drawn = [each.flipped() if index % 2 else each for index, each in enumerate(SCHOOL[:12])]
    found = fitted(drawn, views=2).alignment_
    assert len(set(found.view[::2])) == len(set(found.view[1::2])) == 1 and set(found.view) == {0, 1}
    assert max(errors(found.matrices[side::2], drawn[side::2]).max() for side in (0, 1)) < 0.04


@pytest.mark.parametrize("family", ["translation", "rigid", "affine"])
@pytest.mark.slow
def test_each_family_does_what_it_may(family):
    drawn = [fish(index, lengths=(200, 205), angle=0.4 * (family != "translation")) for index in range(6)]
    if family == "affine":
        drawn[0] = type(drawn[0])(drawn[0].image.repeat(3, axis=0)[::2], drawn[0].landmarks * [1, 1.5], 0)
    found = fitted(drawn, family=family, rotation=None if family == "translation" else 45).alignment_.matrices
    assert errors(found, drawn).max() < 0.04
    if family == "affine":
        assert np.linalg.cond(found[0, :, :2]) > 1.15
    else:
        np.testing.assert_allclose(scale_of(found), 1)
        assert family == "rigid" or np.abs(angle_of(found)).max() < 1e-9


@pytest.mark.slow
def test_a_window_chooses_the_part_that_is_shown():
    drawn = faces(6, looseness=0.3)
    eyes, whole = (fitted(drawn, window=window) for window in ((45, 50, 70, 40), "none"))
    points = move(eyes.alignment_.matrices, np.array([face.landmarks for face in drawn])).mean(axis=0)
    height = eyes.model_.canvas.size[1]
    assert 0 < points[0, 1] < height < points[6, 1] and min(whole.model_.canvas.size) >= 160  # an eye, and the chin


def test_pictures_with_nothing_in_common_keep_sifts_verdict(tmp_path):
    dfunnel("congeal", save(tmp_path / "water", map(water, range(8))), "-o", tmp_path / "run", "--rotation", 10)
    found = summary(tmp_path / "run")
    assert (found["aligned"], found["counts"]["ok"], found["choice"]) == (False, 0, "dino did no better")


@pytest.mark.slow
def test_a_sample_is_learned_from_and_no_glimpse_is_taken_twice(tmp_path, photos, passes):
    shutil.copytree(photos, tmp_path / "photos")
    (tmp_path / "photos/broken.png").write_bytes(b"no picture")
    dfunnel("congeal", tmp_path / "photos", "-o", tmp_path / "run", "--sample", 8, *UPRIGHT)
    assert [row["status"] for row in table(tmp_path / "run/transforms.csv")] == ["ok"] * 14 + ["unreadable"]
    assert errors(matrices(tmp_path / "run")[:14], SCHOOL).max() < 0.04
    assert len(set(passes)) == len(passes) < 2.5 * len(SCHOOL)


@pytest.mark.slow
def test_a_stopped_run_resumes_without_the_network_repeating_itself(small_run, tmp_path, passes, monkeypatch):
    command, run = ["congeal", small_run.parent / "photos", "-o", tmp_path / "run", *UPRIGHT], DaskEngine._run

    def stopping(engine, name, *rest):
        if name == "pass 2 iteration 2":
            raise Failure("stopped")
        return run(engine, name, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(DaskEngine, "_run", stopping)
        dfunnel(*command, status=1)
    chunks = list((tmp_path / "run/.scratch").rglob("glimpses*/c*"))
    assert 0 < sum(path.stat().st_size for path in chunks) < 60_000 * len(FEW)
    dfunnel(*command, "--workers", 1)
    assert len(set(passes)) == len(passes)
    assert (tmp_path / "run/transforms.csv").read_bytes() == (small_run / "transforms.csv").read_bytes()


@pytest.mark.slow
def test_workers_with_no_weights_and_no_internet_give_the_same_bytes(small_run, tmp_path):
    offline = os.environ | {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    with start_cluster(tmp_path, offline, 2) as (client, _):
        where = ["--scheduler", client.scheduler.address]
        dfunnel("congeal", small_run.parent / "photos", "-o", tmp_path / "run", *UPRIGHT, *where)
    assert (tmp_path / "run/transforms.csv").read_bytes() == (small_run / "transforms.csv").read_bytes()
