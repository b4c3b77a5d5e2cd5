"""`ok` means aligned: the verdict, the advice, and collections that need preparing. All against known truth."""

import json

import cv2
import numpy as np
import pytest
from helpers import dfunnel, matrices, save, scatter, table

from dfunnel import Congealer, load
from dfunnel.geometry.matrices import move, similarity


def blobs(count, cells=25, seed=0):
    rng = np.random.default_rng(seed)
    return [
        cv2.resize(rng.integers(0, 256, (cells, cells), np.uint8), (160, 160), interpolation=cv2.INTER_CUBIC)
        for _ in range(count)
    ]


def greys(drawn):
    return [cv2.cvtColor(face.image, cv2.COLOR_RGB2GRAY) for face in drawn]


def landmarks(drawn):
    return np.array([face.landmarks for face in drawn])


def aperture(image):
    return image * cv2.circle(np.zeros_like(image), (80, 80), 72, 1, -1)


def border(image):
    return np.pad(image[10:-10, 10:-10], 10, constant_values=255)


def watermark(image):
    text = cv2.putText(np.zeros_like(image), "SAMPLE", (8, 92), cv2.FONT_HERSHEY_SIMPLEX, 1.2, 1, 4)
    return np.where(text, image // 2 + 127, image)


def wing(rng, size=160):
    """A shape with no symmetry, jittered, and where three of its points lie."""
    points = np.array([[-45, -25], [40, -30], [50, 5], [0, 0], [-10, 35], [-45, 30.0]])
    x, y, turn = rng.uniform(-1, 1, 3)
    points = move(similarity(size / 2 + 4 * x, size / 2 + 4 * y, 0.1 * turn), points)
    image = cv2.fillPoly(np.full((size, size), 200, np.uint8), [np.int32(points * 16)], 60, cv2.LINE_AA, 4)
    cv2.line(image, np.int32(points[0] * 16), np.int32(points[3] * 16), 255, 3, cv2.LINE_AA, 4)
    return image, points[:3]


def drifting_cells(shifts, photons=30):
    rng, scene = np.random.default_rng(0), np.zeros((340, 340), np.float32)
    for x, y in rng.integers(0, 340, (80, 2)).tolist():
        cv2.circle(scene, (x, y), 5, rng.uniform(0.4, 1), -1)
    scene = cv2.GaussianBlur(scene, (0, 0), 1.2) + 0.2
    frames = [cv2.warpAffine(scene, similarity(x - 42, y - 42)[:2], (256, 256)) for x, y in shifts]
    return [rng.poisson(photons * frame).astype(np.uint16) for frame in frames]


def summary(run):
    return json.loads((run / "summary.json").read_text())


@pytest.fixture(scope="module")
def clean(drawn):
    return scatter(Congealer().fit(greys(drawn)).alignment_.matrices, landmarks(drawn)).mean()


def test_the_summary_of_a_run_that_worked(run):
    counts = {"ok": 64, "poor": 0, "unreadable": 0}
    features = {"features": "sift", "choice": "sift serves"}
    assert summary(run) == {"counts": counts, "aligned": True, "advice": [], "measures": []} | features
    assert "Aligned." in (run / "report.html").read_text()


@pytest.mark.parametrize(
    ("count", "options"), [(10, []), pytest.param(40, ["--rotation", 180, "--mirror"], marks=pytest.mark.slow)]
)
def test_a_collection_with_nothing_in_common_says_so_and_so_does_its_funnel(tmp_path, count, options):
    folder, out = save(tmp_path / "in", blobs(count)), tmp_path / "out"
    assert "Not aligned." in dfunnel("congeal", folder, "-o", out, "--features", "sift", *options).err
    assert "Not aligned." in (out / "report.html").read_text()
    assert (summary(out)["aligned"], summary(out)["advice"]) == (False, [])
    assert {row["status"] for row in table(out / "transforms.csv")} == {"poor"}
    assert set(load(out).align(blobs(4, seed=1)).status) == {"poor"}


def test_a_good_funnel_on_other_things_is_not_aligned(tmp_path, run):
    dfunnel("funnel", run, save(tmp_path / "in", blobs(12)), "-o", tmp_path / "out")
    assert summary(tmp_path / "out")["aligned"] is False


@pytest.mark.parametrize("spoil", [aperture, watermark])
@pytest.mark.slow
def test_an_overlay_is_no_common_structure(spoil):
    assert not Congealer(family="translation", features="sift").fit([spoil(image) for image in blobs(16)]).aligned_


@pytest.mark.parametrize("spoil", [aperture, border, watermark])
def test_an_overlay_does_not_hold_images_in_place(tmp_path, drawn, clean, spoil):
    images = [spoil(image) for image in greys(drawn)]
    congealer = Congealer().fit(images)
    assert scatter(congealer.alignment_.matrices, landmarks(drawn)).mean() < clean + 0.5
    congealer.save(tmp_path / "funnel.zarr")
    np.testing.assert_allclose(load(tmp_path / "funnel.zarr").align(images).matrices, congealer.alignment_.matrices)


def test_an_overlay_that_does_not_move_with_the_boxes(tmp_path, drawn, clean):
    folder = save(tmp_path / "in", [np.pad(aperture(image), 40) for image in greys(drawn)])
    corners = np.random.default_rng(0).integers(32, 48, (64, 2))
    rows = [f"{index:03}.png,{x},{y},160,160" for index, (x, y) in enumerate(corners)]
    (tmp_path / "boxes.csv").write_text("\n".join(["file,x,y,width,height", *rows]))
    dfunnel("congeal", folder, "--boxes", tmp_path / "boxes.csv", "-o", tmp_path / "out")
    found = load(tmp_path / "out").align(folder, boxes=tmp_path / "boxes.csv")
    assert scatter(found.matrices, landmarks(drawn) + 40).mean() < clean + 0.5


def test_an_object_before_a_fixed_camera_is_aligned_and_not_its_scene(tmp_path):
    rng, scene = np.random.default_rng(0), cv2.resize(blobs(1, 12)[0] // 3 + 150, (320, 240))
    images, points = [], []
    for x, y in rng.integers(20, [250, 170], (30, 2)):
        shape, corners = wing(rng)
        image, shape = scene.copy(), cv2.resize(shape, (40, 40), interpolation=cv2.INTER_AREA)
        image[y : y + 40, x : x + 40] -= 200 - np.minimum(shape, 200)
        images.append(image)
        points.append((corners + 0.5) / 4 - 0.5 + (x, y))
    dfunnel("congeal", save(tmp_path / "in", images), "-o", tmp_path / "out")
    assert summary(tmp_path / "out")["measures"] == ["scene"]
    assert scatter(matrices(tmp_path / "out"), points).mean() < 1
    assert scatter(load(tmp_path / "out").align(images).matrices, points).mean() < 1


def test_noise_is_smoothed_for_the_search_but_not_in_the_output(drawn, clean):
    rng = np.random.default_rng(0)
    images = [np.float32(image + rng.normal(0, 1.5 * image.std(), image.shape)) for image in greys(drawn)]
    congealer = Congealer()
    aligned = congealer.fit_transform(images)
    assert scatter(congealer.alignment_.matrices, landmarks(drawn)).mean() < clean + 1
    assert np.mean(congealer.alignment_.status == "ok") > 0.85
    assert np.diff(aligned[:, 40:120, 40:120]).std() > 0.5 * np.diff(images).std()


def test_copies_count_once(drawn):
    images = greys(drawn)
    tile = cv2.putText(np.full((160, 160), 220, np.uint8), "no image", (10, 85), cv2.FONT_HERSHEY_SIMPLEX, 1, 0, 2)
    alone, found = (Congealer().fit(each).alignment_ for each in ([*images, tile], images + [tile] * 100))
    assert list(found.status) == ["ok"] * 64 + ["poor"] * 100
    np.testing.assert_allclose(found.matrices[:64], alone.matrices[:64], atol=1e-6)
    assert set(Congealer().fit(images + [images[0]] * 100).alignment_.status) == {"ok"}


def test_a_placeholder_in_many_sizes_is_poor_and_a_face_is_not(drawn):
    images = greys(drawn)
    tile = cv2.putText(np.full((160, 160), 220, np.uint8), "NO IMAGE", (12, 85), cv2.FONT_HERSHEY_SIMPLEX, 0.9, 60, 2)
    tiles, twins = ([cv2.resize(each, (side, side)) for side in range(150, 190, 4)] for each in (tile, images[0]))
    found = Congealer().fit(tiles + images + twins).alignment_
    assert list(found.status) == ["poor"] * 10 + ["ok"] * 74
    assert scatter(found.matrices[10:74], landmarks(drawn)).max() < 5


def test_objects_in_a_corner(drawn):
    images = [cv2.resize(backdrop, (320, 320)) // 4 + 100 for backdrop in blobs(64, 8)]
    for image, face in zip(images, greys(drawn), strict=True):
        image[:160, :160] = face
    found = Congealer().fit(images).alignment_
    assert scatter(found.matrices, landmarks(drawn)).mean() < 2.5
    assert np.mean(found.status == "ok") > 0.95


@pytest.mark.parametrize(("count", "reach"), [(2, 4), (30, 25), (20, 0.5)])
@pytest.mark.slow
def test_drift_in_a_field_of_cells(count, reach):
    shifts = np.random.default_rng(1).uniform(-reach, reach, (count, 2))
    congealer = Congealer(family="translation").fit(drifting_cells(shifts))
    assert scatter(congealer.alignment_.matrices, 128 + shifts[:, None]).max() < 0.6
    assert congealer.aligned_ and set(congealer.alignment_.status) == {"ok"}


@pytest.mark.parametrize("every", [2, 5])
@pytest.mark.slow
def test_mirrors_are_advised_where_they_help_and_no_lost_image_is_ok(every):
    rng = np.random.default_rng(0)
    images = [wing(rng)[0][:, :: 1 if index % every else -1] for index in range(40)]
    congealer = Congealer().fit(images)
    assert congealer.advice_ == ["--mirror"]
    assert set(congealer.alignment_.status[::every]) == {"poor"}
    followed = Congealer(mirror=True).fit(images)
    assert followed.advice_ == [] and set(followed.alignment_.status) == {"ok"}


def test_a_set_in_which_every_picture_has_near_copies(drawn):
    images = [cv2.resize(image, (side, side)) for image in greys(drawn[:16]) for side in (160, 159, 158)]
    found = Congealer(features="sift").fit(images + greys(drawn[16:24])).alignment_
    assert np.mean(found.status == "ok") > 0.9 and scatter(found.matrices[:48:3], landmarks(drawn[:16])).mean() < 2.5
