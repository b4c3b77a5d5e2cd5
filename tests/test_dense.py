"""Dense warps: that they are right, and that everything follows them."""

import functools
import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import zarr
from fish import fish
from helpers import dfunnel, faces, matrices, refusal, save, save_landmarks, table
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dfunnel import Congealer, Refusal, cartoons, load
from dfunnel.annotations.landmarks import read_landmarks
from dfunnel.dense.folds import unfold
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import move, pixel_centres
from dfunnel.geometry.warp import Warp
from dfunnel.pipeline import dense as dense_pipeline

SIDE = 128
PLACES = pixel_centres((SIDE, SIDE)).reshape(SIDE, SIDE, 2).astype(np.float32)
INNER = PLACES[24:-24:8, 24:-24:8].reshape(-1, 2)


def bent(count, reach=2.0):
    """Copies of one texture, and for each the point of the texture that its pixels show."""
    rng = np.random.default_rng(0)
    texture = cv2.GaussianBlur(rng.normal(size=(SIDE, SIDE)), (0, 0), 3)
    texture = (128 + 45 * texture / texture.std()).clip(0, 255).astype(np.uint8)
    shifts = rng.normal(0, reach, (count, 4, 4, 2)).astype(np.float32)
    shown = np.array([PLACES + cv2.resize(each, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC) for each in shifts])
    return np.array(
        [cv2.remap(texture, each, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT) for each in shown]
    ), shown


def misses(alignment, shown):
    """(images, points): how far the texture's point at each aligned place is from the one that most have there."""
    places = alignment.to_original(INNER).astype(np.float32)
    found = np.array([cv2.remap(a, b[None], None, cv2.INTER_LINEAR)[0] for a, b in zip(shown, places, strict=True)])
    return np.linalg.norm(found - np.median(found, axis=0), axis=2)


def jacobians(grids, step):
    """Of q + d(q), at each corner of each cell."""
    across, down = np.diff(grids, axis=-2) / step + [1, 0], np.diff(grids, axis=-3) / step + [0, 1]
    pairs = [
        (a, b) for a in (across[..., 1:, :, :], across[..., :-1, :, :]) for b in (down[..., 1:, :], down[..., :-1, :])
    ]
    return np.array([a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0] for a, b in pairs])


def grids_of(run):
    return zarr.open_array(run / "warps.zarr", mode="r")


def warps_of(run):
    return Warp(matrices(run), grids_of(run)[:], grids_of(run).attrs["step"])


def pictures(folder):
    return np.array([Image.open(path) for path in sorted(folder.iterdir())])


def points_in(path):
    return np.array([shape.points for shape in read_landmarks(Location.of(path)).shapes])


def same(a, b):
    assert (a / "transforms.csv").read_bytes() == (b / "transforms.csv").read_bytes()
    assert np.array_equal(grids_of(a)[:], grids_of(b)[:])
    assert np.array_equal(pictures(a / "aligned"), pictures(b / "aligned"))


@pytest.fixture(scope="module")
def textures():
    images, shown = bent(40)
    return images, shown, Congealer(dense=True, features="sift").fit(images[:32])


@pytest.fixture(scope="module")
def dense(folder):
    dfunnel("congeal", folder, "-o", folder.parent / "dense", "--dense", "--workers", 1)
    return folder.parent / "dense"


@pytest.fixture
def copied(dense, tmp_path):
    return shutil.copytree(dense, tmp_path / "copy")


def test_known_warps_are_recovered_in_the_collection_and_in_new_images(textures):
    images, shown, congealer = textures
    assert misses(Congealer(features="sift").fit(images).alignment_, shown).mean() > 1.5
    assert misses(congealer.alignment_, shown[:32]).mean() < 0.15
    assert misses(congealer.align(images), shown)[32:].mean() < 0.15


def test_a_hidden_part_does_not_drag_its_neighbours(textures):
    images, shown, congealer = textures
    images = images.copy()
    images[32:, 44:76, 44:76] = images[32:, 50:82, 50:82].swapaxes(1, 2)
    around = np.abs(INNER - 60).max(axis=1) > 24
    assert misses(congealer.align(images), shown)[32:, around].mean() < 0.25


@pytest.mark.parametrize("seed", [0, 1, 4])
def test_noisy_frames_of_a_still_scene_stay_where_they_are(seed):
    images = bent(16, 0.0)[0] + np.random.default_rng(seed).normal(0, 25, (16, SIDE, SIDE))
    alignment = Congealer(features="sift").fit(images.clip(0, 255).astype(np.uint8)).alignment_
    assert alignment.to_aligned(INNER).std(axis=0).max() < 0.2


def test_stiffness_is_learned():
    def lengths(reach):
        images = bent(16, reach)[0] + np.random.default_rng(0).normal(0, 25, (16, SIDE, SIDE))
        alignment = Congealer(dense=True, features="sift").fit(images.clip(0, 255).astype(np.uint8)).alignment_
        return np.linalg.norm(alignment.displacements, axis=3).mean()

    assert lengths(0.0) < 0.35 and lengths(2.0) > 1.5


def test_the_first_score_measures_the_one_way_in_which_shapes_differ():
    texture, amounts = bent(1, 0.0)[0][0], np.linspace(-4, 4, 12, dtype=np.float32)
    wave = np.sin(PLACES[..., ::-1] * np.float32(2 * np.pi / SIDE)) * np.float32([1, 0])
    images = [cv2.remap(texture, PLACES + a * wave, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT) for a in amounts]
    gamma = Congealer(dense=True, features="sift").fit(images).alignment_.gamma
    assert abs(np.corrcoef(gamma[:, 0], amounts)[0, 1]) > 0.99 and gamma[:, 0].std() > 10 * gamma[:, 1].std()


@given(st.integers(0, 2**32), st.floats(0, 30), st.integers(2, 9), st.integers(2, 9))
def test_any_grid_is_made_invertible(seed, reach, rows, columns):
    rng = np.random.default_rng(seed)
    unfold(grid := rng.normal(0, reach, (rows, columns, 2)).astype(np.float32), 4.0)
    warp, points = Warp(np.array([[0.0, 2, 1], [2, 0, 3]]), grid, 4.0), rng.uniform(-10, 50, (50, 2))
    assert jacobians(grid, 4).min() > 0
    assert np.abs(warp.inverse(warp.forward(points)) - points).max() < 0.01


def test_warps_average_to_nothing_and_leave_the_matrices_alone(dense, run):
    warps = warps_of(dense)
    assert np.abs(warps.displacements.mean(axis=0)).max() < 0.01 < 1 < np.abs(warps.displacements).max()
    assert jacobians(warps.displacements, warps.step).min() > 0
    assert np.array_equal(warps.matrix, matrices(run)) and warps.displacements[0].nbytes < 20_000
    assert "dense" in dfunnel("info", dense / "funnel.zarr").out


def test_an_aligned_image_is_what_the_format_says(dense, drawn):
    grids, places = grids_of(dense), pixel_centres((160, 160)).reshape(160, 160, 2).astype(np.float32)
    shifts = cv2.remap(grids[5], places / grids.attrs["step"], None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    sources = move(cv2.invertAffineTransform(matrices(dense)[5]), (places + shifts).reshape(-1, 2))
    expected = cv2.remap(drawn[5].image, sources.reshape(160, 160, 2).astype(np.float32), None, cv2.INTER_LINEAR)
    assert np.abs(pictures(dense / "aligned")[5] - expected.astype(int))[30:-30, 30:-30].mean() < 0.3


@pytest.mark.slow
def test_the_result_is_the_same_for_any_workers_and_through_the_funnel(dense, folder, drawn, tmp_path):
    dfunnel("congeal", folder, "-o", tmp_path / "two", "--dense", "--workers", 2)
    same(tmp_path / "two", dense)
    dfunnel("funnel", dense, folder, "-o", tmp_path / "again")
    same(tmp_path / "again", dense)
    congealer = load(dense)
    assert congealer.dense and np.array_equal(congealer.align([drawn[9].image]).displacements[0], grids_of(dense)[9])
    assert np.array_equal(congealer.transform([drawn[9].image])[0], pictures(dense / "aligned")[9])


@pytest.mark.slow
def test_a_stopped_run_resumes(dense, folder, tmp_path, monkeypatch):
    command, calls = ("congeal", folder, "-o", tmp_path / "out", "--dense", "--workers", 1), []
    refine = dense_pipeline._PatchStore.refine

    @functools.wraps(refine)
    def stopping(*arguments):
        calls.append(1)
        if len(calls) == 7:
            raise OSError("the power is cut")
        return refine(*arguments)

    monkeypatch.setattr(dense_pipeline._PatchStore, "refine", stopping)
    assert "power" in dfunnel(*command, status=1).err and "Resuming" in dfunnel(*command).err
    assert len(calls) <= 12  # ten tasks, of which one iteration's two are done twice
    same(tmp_path / "out", dense)


def test_points_go_there_and_back_and_evaluate_follows(dense, run, truth, tmp_path):
    dfunnel("points", dense, truth, "-o", tmp_path / "there.csv")
    dfunnel("points", dense, tmp_path / "there.csv", "--inverse", "-o", tmp_path / "back.csv")
    assert np.abs(points_in(tmp_path / "back.csv") - points_in(truth)).max() < 0.05
    assert np.abs(warps_of(dense).inverse(points_in(tmp_path / "there.csv")) - points_in(truth)).max() < 0.05
    plain, better = (json.loads(dfunnel("evaluate", each, "--landmarks", truth).out) for each in (run, dense))
    assert better["transfer_error"] < 0.5 * plain["transfer_error"] and better["spread"] < 0.5 * plain["spread"]


def test_a_polygon_bends_with_the_warp(dense, tmp_path):
    corners = np.array([[40.0, 40], [120, 40], [120, 120], [40, 120]])
    shape = {"label": "square", "shape_type": "polygon", "points": corners.tolist()}
    (tmp_path / "a.json").write_text(json.dumps({"imagePath": "003.png", "shapes": [shape]}))
    dfunnel("points", dense, tmp_path / "a.json", "-o", tmp_path / "b.json", "--format", "coco")
    ((outline,),) = (shape.polygons for shape in read_landmarks(Location.of(tmp_path / "b.json")).shapes)
    between = warps_of(dense)[3].inverse((outline + np.roll(outline, 1, axis=0)) / 2 - 0.5) + 0.5
    assert np.abs(np.abs(between - 80).max(axis=1) - 40).max() < 0.2


def test_masks_follow_and_come_back(dense, run, drawn, tmp_path):
    masks = save(tmp_path / "masks", [face.mask for face in drawn])

    def overlap(source):
        """Of the eyes and the mouth, when one image's mask is taken to all the others."""
        there, back = tmp_path / f"{source.name}-there", tmp_path / f"{source.name}-back"
        dfunnel("apply", source, masks, "-o", there)
        dfunnel("apply", source, there / "aligned", "--inverse", "-o", back)
        assert (pictures(back / "aligned") == pictures(masks))[:, 40:-40, 40:-40].mean() > 0.985
        shutil.copy(there / "aligned/000.png", drawing := tmp_path / "drawing.png")
        dfunnel("apply", source, drawing, "--inverse", "-o", back, "--overwrite")
        found, true = pictures(back / "aligned"), pictures(masks)
        assert found.shape == true.shape and set(np.unique(found)) == {0, 1, 2, 3, 4}
        return ((found > 2) & (true > 2)).sum() / ((found > 2) | (true > 2)).sum()

    assert overlap(dense) > max(0.8, overlap(run) + 0.05)


def test_a_drawing_comes_back_at_each_originals_size_and_to_each_box(drawn, tmp_path):
    sides = range(120, 280, 20)
    images = save(tmp_path / "in", [cartoons.draw(index, size=side) for index, side in enumerate(sides)], ".jpg")
    dfunnel("congeal", images, "-o", run := tmp_path / "run", "--dense", "--size", "96x120", "--crop")
    drawing = np.zeros((240, 192), np.uint8)  # drawn at twice the size
    drawing[100:140, 76:116] = 7
    Image.fromarray(drawing).save(tmp_path / "spot.png")
    dfunnel("apply", run, tmp_path / "spot.png", "--inverse", "-o", tmp_path / "out")
    for row, side in enumerate(sides):
        found = np.array(Image.open(tmp_path / f"out/aligned/{row:03}.png"))
        shown = warps_of(run)[row].forward(np.argwhere(found == 7)[:, ::-1].astype(float)) - [47.5, 59.5]
        assert found.shape == (side, side) and np.abs(shown).max(axis=0) == pytest.approx([10, 10], abs=0.3)
    assert "differ in size" in refusal(
        "apply", run, tmp_path / "spot.png", "--inverse", "-o", tmp_path / "z", "--format", "zarr"
    )

    save(tmp_path / "pair", [np.hstack([face.image for face in drawn[:2]])])
    (tmp_path / "boxes.csv").write_text("file,x,y,width,height\n000.png,0,0,160,160\n000.png,160,0,160,160\n")
    dfunnel("funnel", run, tmp_path / "pair", "--boxes", tmp_path / "boxes.csv", "-o", tmp_path / "boxed")
    dfunnel("apply", tmp_path / "boxed", tmp_path / "spot.png", "--inverse", "-o", tmp_path / "both")
    left, right = pictures(tmp_path / "both/aligned")
    assert left.shape == (160, 320) and left[:, :160].any() and right[:, 160:].any() and not right[:, :160].any()


def test_an_unreadable_image_has_zeros(dense, few, tmp_path):
    (few / "003.png").write_bytes(b"no picture")
    dfunnel("funnel", dense, few, "-o", tmp_path / "out")
    grids, row = grids_of(tmp_path / "out")[:], table(tmp_path / "out/transforms.csv")[3]
    assert not grids[3].any() and np.array_equal(grids[4:], grids_of(dense)[4:8]) and row["gamma_0"] == ""
    Image.new("L", (160, 160)).save(mask := tmp_path / "003.png")
    assert "original is unreadable" in refusal("apply", tmp_path / "out", mask, "--inverse", "-o", tmp_path / "back")


def test_rows_keep_their_warps_when_the_table_is_sorted_or_cut(copied, dense, truth, folder, tmp_path):
    header, *rows = (copied / "transforms.csv").read_text().splitlines()
    (copied / "transforms.csv").write_text("\n".join([header, *rows[:9:-1]]))
    dfunnel("apply", copied, folder, "-o", tmp_path / "out", "--interpolation", "linear")
    assert np.array_equal(pictures(tmp_path / "out/aligned"), pictures(dense / "aligned")[10:])


@pytest.mark.parametrize(
    ("format", "name", "suffix"), [("zarr", "aligned.zarr", "png"), ("stack", "aligned.tiff", "tif")]
)
def test_a_stack_goes_back_to_its_originals_after_the_table_is_sorted(copied, tmp_path, format, name, suffix):
    numbers = save(tmp_path / "numbers", [np.full((160, 160), number + 1, np.uint8) for number in range(64)])
    dfunnel("apply", copied, numbers, "-o", tmp_path / "there", "--format", format)
    header, *rows = (copied / "transforms.csv").read_text().splitlines()
    (copied / "transforms.csv").write_text("\n".join([header, *rows[::-1]]))
    dfunnel("apply", copied, tmp_path / "there" / name, "--inverse", "-o", tmp_path / "back")
    back = np.array(Image.open(next((tmp_path / "back/aligned").glob(f"005.{suffix}*"))))
    corners = warps_of(copied.parent / "there")[5].forward(np.argwhere(back == 6)[:, ::-1].astype(float))
    assert set(np.unique(back)) == {0, 6} and np.abs(corners - 79.5).max() < 81


def test_a_drawing_of_another_shape_is_refused(dense, tmp_path):
    Image.new("L", (100, 160)).save(tmp_path / "wrong.png")
    assert "wrong.png is not the shape" in refusal(
        "apply", dense, tmp_path / "wrong.png", "--inverse", "-o", tmp_path / "a"
    )


def test_mirrored_images_have_the_floor_of_upright_ones(dense, drawn, truth, tmp_path):
    flipped = [
        replace(face, image=face.image[:, ::-1], landmarks=[159, 0] + face.landmarks * [-1, 1]) for face in drawn[:32]
    ]
    marks = save_landmarks(tmp_path / "marks.csv", [*flipped, *drawn[32:]])
    shutil.copytree(dense, run := tmp_path / "run")
    rows = table(run / "transforms.csv")
    for row in rows[:32]:
        for axis in "01":
            row[f"m{axis}2"] = float(row[f"m{axis}2"]) + 159 * float(row[f"m{axis}0"])
            row[f"m{axis}0"] = -float(row[f"m{axis}0"])
    (run / "transforms.csv").write_text(
        "\n".join(",".join(map(str, each)) for each in [rows[0], *map(dict.values, rows)])
    )
    mirrored, upright = (
        json.loads(dfunnel("evaluate", a, "--landmarks", b).out) for a, b in ((run, marks), (dense, truth))
    )
    assert mirrored == pytest.approx(upright, abs=0.05)


@pytest.mark.slow
def test_blank_images_are_not_aligned_and_not_bent():
    congealer = Congealer(dense=True, features="sift").fit(np.zeros((4, 160, 200, 3), np.uint8))
    assert not congealer.aligned_ and np.abs(congealer.alignment_.displacements).max() < 0.01
    with pytest.raises(Refusal, match="True or False"):
        Congealer(dense="no").fit(np.zeros((4, 160, 200, 3), np.uint8))


def test_lost_files_are_named_and_made_again(copied, dense, folder, truth, tmp_path):
    next(path for path in (copied / "warps.zarr").rglob("*") if path.name.endswith("0") and path.is_file()).unlink()
    assert "damaged chunk" in refusal("points", copied, truth, "-o", tmp_path / "a.csv")
    shutil.rmtree(copied / "warps.zarr")
    assert "warps.zarr" in refusal("points", copied, truth, "-o", tmp_path / "a.csv")
    dfunnel("congeal", folder, "-o", copied, "--dense")
    same(copied, dense)
    (copied / "aligned/007.png").unlink()
    dfunnel("congeal", folder, "-o", copied, "--dense")
    same(copied, dense)
    dfunnel("congeal", folder, "-o", copied, "--overwrite")
    assert not (copied / "warps.zarr").exists()


@pytest.mark.parametrize("options", [{"views": 2}, {"family": "rigid", "size": (200, 90)}, {"sample": 8}], ids=str)
@pytest.mark.slow
def test_other_options_gain_too(options):
    drawn = faces(16, looseness=0.3)
    images, points = [face.image for face in drawn], [face.landmarks for face in drawn]

    def spread(dense):
        alignment = Congealer(dense=dense, **options).fit(images).alignment_
        aligned = alignment.to_aligned(points)[alignment.view == 0]
        return np.linalg.norm(aligned - aligned.mean(axis=0), axis=2).mean()

    assert spread(True) < 0.7 * spread(False)


@pytest.mark.parametrize("features", ["sift", "intensity"])
def test_two_images_meet_half_way(features):
    images, shown = bent(2, 1.0)
    alignment = Congealer(dense=True, features=features).fit(images).alignment_
    assert misses(alignment, shown).mean() < 0.2 and np.abs(alignment.displacements.sum(axis=0)).max() < 1e-3


@pytest.mark.slow
def test_the_network_bends_photographs_and_its_funnel_repeats_that(tmp_path):
    images = [fish(index).image for index in range(6)]
    congealer = Congealer(dense=True, features="dino").fit(images)
    congealer.save(tmp_path / "funnel.zarr")
    found = load(tmp_path / "funnel.zarr").align(images[2:3])
    assert np.array_equal(found.displacements[0], congealer.alignment_.displacements[2])
    assert found.displacements.any() and jacobians(found.displacements, found.warps.step).min() > 0
