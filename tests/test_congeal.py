"""Congealing against known truth."""

import cv2
import numpy as np
import pytest
from helpers import dfunnel, faces, matrices, save, scatter, table

from dfunnel import Congealer
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import MIRROR, angle_of, determinant, move, scale_of, similarity

CENTRE = similarity(79.5, 79.5)
PROBES = np.array([[60, 60], [100, 60], [80, 105.0]])


def copies(changes, index=3, size=160):
    """One face under known transforms about its centre, and where they put three points."""
    face = faces(1, index, size=160, looseness=0)[0].image
    maps = CENTRE @ changes @ np.linalg.inv(CENTRE)
    images = [
        cv2.warpAffine(face, matrix[:2], (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        for matrix in maps
    ]
    return images, move(maps, PROBES)


def jitter(count, shift=6, angle=0.2, zoom=0.1):
    x, y, turn, scale = np.random.default_rng(0).uniform(-1, 1, (4, count))
    return similarity(shift * x, shift * y, angle * turn, np.exp(zoom * scale))


def landmark_scatter(alignment, drawn):
    return scatter(alignment.matrices, [face.landmarks for face in drawn])


def floor(drawn):
    """What is left under the transforms that the faces were drawn with."""
    return scatter(
        [similarity(scale=160 / 250) @ np.linalg.inv(face.matrix) for face in drawn], [face.landmarks for face in drawn]
    ).mean()


@pytest.mark.parametrize(
    ("family", "angle", "zoom"),
    [("translation", 0, 0), ("rigid", 0.2, 0), ("similarity", 0.2, 0.1), ("affine", 0.2, 0.1)],
)
def test_known_transforms_are_recovered_to_a_fraction_of_a_pixel(family, angle, zoom):
    changes = jitter(60, angle=angle, zoom=zoom)
    if family == "affine":
        changes[:, :2, :2] += np.random.default_rng(1).uniform(-0.08, 0.08, (60, 2, 2))
    images, points = copies(changes)
    found = Congealer(family=family).fit(images).alignment_.matrices
    assert scatter(found, points).max() < 0.3
    assert np.log(scale_of(found)).mean() == pytest.approx(0, abs=0.005)
    if not zoom:
        np.testing.assert_allclose(scale_of(found), 1, atol=1e-9)
    if not angle:
        np.testing.assert_allclose(angle_of(found), 0, atol=1e-9)


def test_varied_faces_align_about_as_well_as_their_true_transforms(run, drawn):
    assert scatter(matrices(run), [face.landmarks for face in drawn]).mean() < floor(drawn) + 0.3


def test_ten_images_align():
    drawn = faces(10, 100)
    assert (
        landmark_scatter(Congealer().fit([face.image for face in drawn]).alignment_, drawn).mean() < floor(drawn) + 0.7
    )


def test_the_papers_settings_work(drawn):
    images, points = copies(jitter(20))
    assert scatter(Congealer(clusters=12, window="none").fit(images).alignment_.matrices, points).max() < 0.6
    window = Congealer(window=(30, 60, 60, 80)).fit(images).model_.views[0].levels[-1].level.window
    bounds = window.bounds(frame := Frame((160, 160), rescales=True))
    np.testing.assert_allclose(move(frame.to_pixels, np.array(bounds)), [[29.5, 59.5], [89.5, 139.5]], atol=1e-6)


def test_rigid_keeps_pixels_whatever_the_sizes():
    images, points = copies(jitter(20, zoom=0))
    pads = np.arange(20) % 4 * 10
    padded = [np.pad(image, ((pad, pad), (pad, pad), (0, 0)), "edge") for image, pad in zip(images, pads, strict=True)]
    found = Congealer(family="rigid", size=(100, 100)).fit(padded).alignment_.matrices
    np.testing.assert_allclose(scale_of(found), 1, atol=1e-9)
    assert scatter(found, points + pads[:, None, None]).max() < 0.4


def test_images_may_differ_in_size_and_shape():
    drawn = [faces(1, index, size=size)[0] for index, size in enumerate([90, 160, 333, 700] * 8)]
    images = [face.image[: len(face.image) * (9 + index % 2) // 10] for index, face in enumerate(drawn)]
    congealer = Congealer(size=(160, 160)).fit(images)
    assert landmark_scatter(congealer.alignment_, drawn).mean() < 3


def test_the_second_pass_finds_images_that_start_far_off(run):
    from dfunnel import load

    drawn, congealer = faces(40, 200, looseness=2.2), load(run)
    assert np.mean(landmark_scatter(congealer.align([face.image for face in drawn]), drawn) < 6) >= 0.9


def test_strangers_and_blanks_are_poor_and_do_not_shape_the_field(drawn, run):
    rng = np.random.default_rng(0)
    strangers = [
        cv2.resize(rng.integers(0, 256, (12, 12, 3), np.uint8), (160, 160), interpolation=cv2.INTER_CUBIC)
        for _ in range(6)
    ]
    found = Congealer().fit([face.image for face in drawn] + strangers + [np.full((160, 160), 77, np.uint8)]).alignment_
    assert list(found.status) == ["ok"] * 64 + ["poor"] * 7
    assert found.reason[-1] == "it is blank"
    assert np.isfinite(found.matrices).all() and np.isfinite(found.quality).all()
    points = [face.landmarks for face in drawn]
    assert scatter(found.matrices[:64], points).mean() < scatter(matrices(run), points).mean() + 0.1


@pytest.mark.slow
def test_blank_images_alone_give_no_nan():
    found = Congealer().fit(np.zeros((5, 40, 40), np.uint8)).alignment_
    assert set(found.status) == {"poor"} and np.isfinite(found.matrices).all() and np.isfinite(found.quality).all()


@pytest.mark.slow
def test_any_angle_is_tried_where_it_is_needed_unless_the_user_set_a_limit(tmp_path):
    images, points = copies(jitter(30, angle=np.pi))
    folder = save(tmp_path / "in", images)
    assert "with --rotation 180" in dfunnel("congeal", folder, "-o", tmp_path / "limited", "--rotation", 20).err
    assert "run again" not in dfunnel("congeal", folder, "-o", tmp_path / "out").err
    assert scatter(matrices(tmp_path / "out"), points).max() < 0.5


def test_a_stated_rotation_is_reached():
    images, points = copies(jitter(30, angle=np.radians(60)))
    assert scatter(Congealer(rotation=70).fit(images).alignment_.matrices, points).max() < 0.5


def test_mirrored_images(tmp_path):
    changes = jitter(24)
    changes[1::3] = MIRROR @ changes[1::3]
    images, points = copies(changes)
    dfunnel("congeal", save(tmp_path / "in", images), "-o", tmp_path / "out", "--mirror")
    assert [row["mirrored"] for row in table(tmp_path / "out/transforms.csv")] == ["0", "1", "0"] * 8
    assert scatter(matrices(tmp_path / "out"), points).max() < 0.5
    assert (determinant(matrices(tmp_path / "out"))[1::3] < 0).all()


@pytest.mark.slow
def test_views_are_found_and_new_images_assigned():
    def turned(start):
        return [np.rot90(face.image, index % 3) for index, face in enumerate(faces(60, start, looseness=0.5))]

    congealer = Congealer(views=3).fit(turned(0))
    order = congealer.alignment_.view[:3]
    assert sorted(order) == [0, 1, 2]
    assert np.mean(congealer.alignment_.view == np.tile(order, 20)) > 0.95
    assert np.mean(congealer.align(turned(100)).view == np.tile(order, 20)) > 0.95


@pytest.mark.parametrize("size", [16, 48])
def test_classic_congealing_recovers_affine_transforms(size):
    glyph = np.zeros((160, 160), np.uint8)
    cv2.polylines(glyph, [np.array([[50, 120], [50, 40], [110, 40], [110, 80], [50, 80], [110, 120]])], False, 255, 16)
    changes = jitter(60, shift=8)
    changes[:, :2, :2] += np.random.default_rng(1).uniform(-0.08, 0.08, (60, 2, 2))
    maps = CENTRE @ changes @ np.linalg.inv(CENTRE)
    images = [
        cv2.resize(cv2.warpAffine(glyph, m[:2], (160, 160)), (size, size), interpolation=cv2.INTER_AREA) for m in maps
    ]
    found = Congealer(features="intensity", family="affine").fit(images).alignment_
    assert scatter(found.matrices, (move(maps, PROBES) + 0.5) * size / 160 - 0.5).mean() < 0.15
    assert set(found.status) == {"ok"}
    assert np.log(scale_of(found.matrices)).mean() == pytest.approx(0, abs=0.01)
