"""The commands' outputs, output folders and refusals."""

import json
import shutil
import subprocess
import sys

import cv2
import dask.array as da
import numpy as np
import pytest
import xarray
import zarr
from helpers import contents, dfunnel, faces, matrices, refusal, save, scatter, table
from PIL import Image

from dfunnel.geometry.matrices import move


def test_the_matrix_reproduces_the_aligned_image(run, folder):
    for row, matrix in zip(table(run / "transforms.csv"), matrices(run), strict=True):
        expected = cv2.warpAffine(cv2.imread(folder / row["file"]), matrix, (160, 160))
        assert np.abs(cv2.imread(run / "aligned" / row["file"]).astype(int) - expected).max() <= 1
        angle, scale = np.radians(float(row["rotation_deg"])), float(row["scale"])
        np.testing.assert_allclose(
            matrix[:, [0, 2]],
            [[scale * np.cos(angle), float(row["tx"])], [scale * np.sin(angle), float(row["ty"])]],
            atol=1e-3,
        )


def test_a_large_collection_is_learned_from_a_sample(folder, run, tmp_path, monkeypatch):
    monkeypatch.setattr("dfunnel.jobs.congeal.DEFAULT_SAMPLE", 24)
    assert "64 images" in dfunnel("congeal", folder, "-o", tmp_path / "some", "--no-images").err
    assert "learned from 24 images" in dfunnel("info", tmp_path / "some").out
    dfunnel("congeal", folder, "-o", tmp_path / "all", "--no-images", "--sample", "ALL")
    assert (tmp_path / "all/transforms.csv").read_bytes() == (run / "transforms.csv").read_bytes()


def test_a_run_leaves_only_its_results(run):
    names = {"aligned", "funnel.zarr", "transforms.csv", "report.html", "mean.png", "summary.json"}
    names |= {"mean.tiff", "std.tiff", "count.tiff", "dfunnel.json", ".written"}
    assert {path.name for path in run.iterdir()} == names
    assert str(run.parent) not in (run / "funnel.zarr/zarr.json").read_text()


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_the_result_does_not_depend_on_the_workers(run, folder, tmp_path, workers):
    dfunnel("congeal", folder, "-o", tmp_path / "out", "--workers", workers, "--no-images")
    assert (tmp_path / "out/transforms.csv").read_bytes() == (run / "transforms.csv").read_bytes()
    assert not (tmp_path / "out/aligned").exists()


def test_funnelling_the_congealed_images_repeats_the_run(run, folder, tmp_path):
    dfunnel("funnel", run / "funnel.zarr", folder, "-o", tmp_path / "out")
    assert (tmp_path / "out/transforms.csv").read_bytes() == (run / "transforms.csv").read_bytes()


def test_a_sample_teaches_the_rest(folder, drawn, tmp_path):
    dfunnel("congeal", folder, "-o", tmp_path / "out", "--sample", 24, "--scratch", tmp_path / "work")
    assert scatter(matrices(tmp_path / "out"), [face.landmarks for face in drawn]).mean() < 2.5
    assert "from 24 images" in dfunnel("info", tmp_path / "out").out
    assert not any((tmp_path / "work").iterdir())


def test_size_crop_and_fill_are_saved_with_the_funnel(folder, drawn, tmp_path):
    dfunnel("congeal", folder, "-o", tmp_path / "a", "--size", "60X80", "--crop", "--format", "TIFF")
    dfunnel("funnel", tmp_path / "a", folder / "000.png", "-o", tmp_path / "b")
    assert (
        Image.open(tmp_path / "a/aligned/000.tif").size == Image.open(tmp_path / "b/aligned/000.png").size == (60, 80)
    )
    eyes = move(matrices(tmp_path / "a"), np.array([face.landmarks[:2] for face in drawn]))
    assert (eyes > 0).all() and (eyes < [60, 80]).all() and np.ptp(eyes[0, :, 0]) > 60 * 44 / 250
    dfunnel(
        "funnel",
        tmp_path / "a",
        folder / "000.png",
        "-o",
        tmp_path / "c",
        "--no-crop",
        "--size",
        "50x200",
        "--fill",
        "white",
    )
    assert (np.asarray(Image.open(tmp_path / "c/aligned/000.png"))[:30] == 255).all()


def test_zarr_in_and_out(run, drawn, tmp_path):
    zarr.create_array(tmp_path / "in.zarr", data=np.array([face.image for face in drawn]), chunks=(10, 160, 160, 3))
    dfunnel("congeal", tmp_path / "in.zarr", "-o", tmp_path / "out", "--format", "zarr")
    assert [row["file"] for row in table(tmp_path / "out/transforms.csv")] == [str(index) for index in range(64)]
    np.testing.assert_array_equal(matrices(tmp_path / "out"), matrices(run))
    np.testing.assert_array_equal(da.from_zarr(tmp_path / "out/aligned.zarr")[63], Image.open(run / "aligned/063.png"))
    assert xarray.open_zarr(tmp_path / "out")["aligned.zarr"].dims == ("image", "y", "x", "channel")


def test_a_damaged_chunk_of_an_input_array_is_reported(run, drawn, tmp_path):
    zarr.create_array(tmp_path / "in.zarr", data=np.array([face.image for face in drawn[:9]]), chunks=(3, 160, 160, 3))
    (tmp_path / "in.zarr/c/1/0/0/0").write_bytes(b"broken")
    (tmp_path / "in.zarr/c/2/0/0/0").unlink()
    dfunnel("funnel", run, tmp_path / "in.zarr", "-o", tmp_path / "out", "--workers", 1)
    assert [row["status"] for row in table(tmp_path / "out/transforms.csv")] == ["ok"] * 3 + ["unreadable"] * 3 + [
        "poor"
    ] * 3
    assert Image.open(tmp_path / "out/aligned/0.png").format == "PNG"


def test_one_array_holds_mixed_images_without_loss(run, drawn, tmp_path):
    grey = drawn[0].image[..., 1]
    save(tmp_path / "in", [grey, grey.astype(np.uint16) * 257, drawn[1].image])
    (tmp_path / "in/003.png").write_bytes(b"")
    dfunnel("funnel", run, tmp_path / "in", "-o", tmp_path / "out", "--format", "zarr")
    stack = zarr.open_array(tmp_path / "out/aligned.zarr")[:]
    assert stack.shape == (4, 160, 160, 3) and stack.dtype == np.uint16 and not stack[3].any()
    assert np.abs(stack[0].astype(int) - stack[1]).mean() < 300


def test_boxes_give_results_in_the_photographs_coordinates(run, drawn, tmp_path):
    photo = np.full((900, 1300, 3), 90, np.uint8)
    places = [(50, 60), (700, 500), (1140, 0)]
    for (x, y), face in zip(places, drawn, strict=False):
        photo[y : y + 160, x : x + 160] = face.image
    save(tmp_path / "in", [photo, photo])
    (tmp_path / "boxes.csv").write_text(
        "file,x,y,width,height\n" + "".join(f"000.png,{x},{y},160,160\n" for x, y in places)
    )
    dfunnel("funnel", run, tmp_path / "in", "--boxes", tmp_path / "boxes.csv", "-o", tmp_path / "out")
    rows = table(tmp_path / "out/transforms.csv")
    assert [(row["part"], row["status"]) for row in rows] == [("0", "ok"), ("1", "ok"), ("2", "ok"), ("", "unreadable")]
    assert "no box" in rows[3]["reason"] and (tmp_path / "out/aligned/000.2.png").exists()
    for place, face, found, alone in zip(places, drawn, matrices(tmp_path / "out"), matrices(run), strict=False):
        np.testing.assert_allclose(move(found, face.landmarks + place), move(alone, face.landmarks), atol=0.6)


def test_unreadable_files_get_rows_and_inputs_are_untouched(few, tmp_path):
    (few / "cut.jpg").write_bytes(cv2.imencode(".jpg", faces(1)[0].image)[1][:2000].tobytes())
    (few / "empty.png").write_bytes(b"")
    (few / "text.jpg").write_text("not an image")
    before = contents(few)
    assert "8 ok, 0 poor, 3 unreadable" in dfunnel("congeal", few, "-o", tmp_path / "out").err
    reasons = [(row["reason"], row["m00"]) for row in table(tmp_path / "out/transforms.csv")[8:]]
    for (reason, matrix), word in zip(reasons, ["truncated", "empty", "image format"], strict=True):
        assert word in reason and not matrix
    assert contents(few) == before


def test_output_folders(few, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / ".DS_Store").write_text("")
    dfunnel("congeal", few, "-o", out)
    (out / "notes.txt").write_text("mine")
    (out / "aligned/mine.png").write_text("mine too")
    before = contents(out)
    assert "already" in dfunnel("congeal", few, "-o", out, "--overwrite").err
    assert "seed was 0, not 1" in refusal("congeal", few, "-o", out, "--seed", 1)
    (few / "007.png").unlink()
    assert "files differed" in refusal("congeal", few, "-o", out)
    assert "is an input" in refusal("funnel", out / "funnel.zarr", few, "-o", out, "--overwrite")
    assert "is an input" in refusal("congeal", out / "aligned", "-o", out, "--overwrite")
    assert contents(out) == before
    dfunnel("congeal", few, "-o", out, "--overwrite")
    assert (
        (out / "notes.txt").exists() and (out / "aligned/mine.png").exists() and not (out / "aligned/007.png").exists()
    )
    (out / "transforms.csv").unlink()
    dfunnel("congeal", few, "-o", out)
    assert len(table(out / "transforms.csv")) == 7


def test_a_folder_of_the_users_is_never_taken(few, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis.tex").write_text("")
    assert "thesis.tex" in refusal("congeal", few, "-o", tmp_path / "mine", "--overwrite")
    assert "is a file" in refusal("congeal", few, "-o", tmp_path / "mine/thesis.tex")
    assert "images' own" in refusal("congeal", few, "-o", few, "--overwrite")


def test_the_output_may_lie_inside_the_input(few):
    dfunnel("congeal", few, "-o", few / "out")
    assert "already" in dfunnel("congeal", few, "-o", few / "out").err
    assert "8 images" in dfunnel("congeal", few, "-o", few / "again").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--transform shear", "translation, rigid, similarity or affine"),
        ("--clusters 1", "from 2 to 128"),
        ("--window 1,2,3", "x,y,width,height"),
        ("--window 500,500,20,20", "160 × 160"),
        ("--size big", "such as 128x128"),
        ("--size 0x10", "from 1 to"),
        ("--rotation 360", "from 0 to 180"),
        ("--rotation nan", "from 0 to 180"),
        ("--views 4", "at least 12 images"),
        ("--sample 1", "at least 2"),
        ("--sample most", "a whole number or all"),
        ("--format jpeg", "png, tiff, zarr or stack"),
        ("--format png --no-images", "cannot go with"),
        ("--workers 0", "from 1 to"),
        ("--workers 2 --scheduler tcp://127.0.0.1:1", "cannot go with"),
        ("--boxes absent.csv", "does not exist"),
    ],
)
def test_mistakes_are_refused_in_one_line_and_leave_nothing(few, tmp_path, options, message):
    assert message in refusal("congeal", few, "-o", tmp_path / "out", *options.split())
    assert not (tmp_path / "out").exists()


def test_no_images_or_too_few(few, run, tmp_path):
    assert "does not exist" in refusal("congeal", tmp_path / "absent", "-o", tmp_path / "out")
    (tmp_path / "empty").mkdir()
    assert "no images" in refusal("congeal", tmp_path / "empty", "-o", tmp_path / "out")
    assert "at least 2" in refusal("congeal", few / "00[0].png", "-o", tmp_path / "out")
    for path in sorted(few.iterdir())[1:]:
        path.write_bytes(b"")
    assert "1 image can be read" in refusal("congeal", few, "-o", tmp_path / "out")
    assert "none of the images" in refusal("funnel", run, few / "00[56].png", "-o", tmp_path / "out")
    assert "not a dfunnel funnel" in refusal("funnel", few, run, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_job_that_the_disk_cannot_hold_is_refused(few, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(10**9, 10**9, 10**5))
    assert "--scratch" in refusal("congeal", few, "-o", tmp_path / "out")


def test_evaluate_scores_a_run(run, truth):
    scores = json.loads(dfunnel("evaluate", run, "--landmarks", truth).out)
    assert scores["images"] == 64 and scores["lost_percent"] == 0 and 0 < scores["excess"] < 2 < scores["floor"]


def test_the_demo(tmp_path):
    ended = dfunnel("demo", "-o", tmp_path / "demo", "--count", 30)
    assert ended.out.split() == [str(tmp_path / "demo" / name / "report.html") for name in ("run", "fit")]
    assert (
        json.loads(dfunnel("evaluate", tmp_path / "demo/fit", "--landmarks", tmp_path / "demo/landmarks.csv").out)[
            "error"
        ]
        < 2.5
    )
    assert dfunnel("demo", "-o", tmp_path / "demo", "--count", 30).out == ended.out


def test_help_imports_nothing_heavy():
    script = "import sys, dfunnel.cli.commands; print({'numpy', 'distributed', 'sklearn', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
