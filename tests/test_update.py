"""`--update` gives what a fresh run would, at the cost of the images that changed."""

import os
import shutil
import zipfile

import numpy as np
import pytest
from helpers import contents, dfunnel, refusal, save, save_landmarks
from PIL import Image

from dfunnel.files.location import Location
from dfunnel.runtime.progress import Progress
from dfunnel.store.work import WorkFolder

PERSONAL = "report.html", ".rows"  # which name the folder and the command, or hold the files' times


def results(out):
    return {name: data for name, (data, _) in contents(out).items() if name not in PERSONAL}


@pytest.fixture
def update(tmp_path, monkeypatch):
    """Updates `out`, checks it against a fresh run, and gives the summary and the rows of each pass."""
    passes, begin = {}, Progress.begin
    monkeypatch.setattr("dfunnel.pipeline.update.WORTH_SUMS", 1)
    monkeypatch.setattr(Progress, "begin", lambda self, *given: (passes.update([given[:2]]), begin(self, *given)))

    def run(*command):
        passes.clear()
        told, counted = dfunnel(*command, "-o", tmp_path / "out", "--update").err, dict(passes)
        shutil.rmtree(tmp_path / "fresh", ignore_errors=True)
        dfunnel(*command, "-o", tmp_path / "fresh")
        assert results(tmp_path / "out") == results(tmp_path / "fresh")
        return told, {name: rows for name, rows in counted.items() if name != "report"}

    return run


def change(few, drawn):
    """One image is new and a copy, one is replaced behind an unchanged time, and one is gone."""
    shutil.copy(few / "006.png", few / "000a.png")
    stamp, size = (few / "002.png").stat(), 200_000
    Image.fromarray(drawn[20].image).save(few / "002.png")
    os.truncate(few / "002.png", size)
    os.utime(few / "002.png", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    (few / "004.png").unlink()


@pytest.fixture
def images(few):
    os.truncate(few / "002.png", 200_000)
    return few


def test_only_new_and_changed_images_are_worked_on(update, run, images, drawn, tmp_path):
    update("funnel", run, images)
    before = contents(tmp_path / "out")
    save(images / "more", drawn[10:12])
    os.link(images / "001.png", tmp_path / "link")
    told, passes = update("funnel", run, images)
    assert "2 new images, 0 changed, 0 removed, 8 kept" in told
    assert passes == {"compare": 1, "funnel": 2, "statistics": 2}

    change(images, drawn)
    (tmp_path / "out/aligned/005.png").unlink()
    told, passes = update("funnel", run, images)
    assert "1 new image, 1 changed, 1 removed, 8 kept" in told and passes["funnel"] == 3
    assert contents(tmp_path / "out")["aligned/001.png"] == before["aligned/001.png"]
    assert "already holds this job" in dfunnel("funnel", run, images, "-o", tmp_path / "out", "--update").err


@pytest.mark.parametrize("format", ["zarr", "stack", "png"])
def test_arrays_follow_their_rows_and_files_their_names(update, run, images, drawn, format):
    update("funnel", run, images, "--format", format)
    change(images, drawn)
    Image.fromarray(drawn[30].image).save(images / "003.jpg")  # which takes the name of 003.png's result
    (images / "broken.png").write_bytes(b"")
    assert "3 new images" in update("funnel", run, images, "--format", format)[0]


def test_dense_warps_are_kept(update, images, drawn, tmp_path):
    dfunnel("congeal", images, "-o", tmp_path / "run", "--dense", "--no-images")
    update("funnel", tmp_path / "run", images)
    change(images, drawn)
    assert "6 kept" in update("funnel", tmp_path / "run", images)[0]


def test_a_fit_follows_its_images_and_given_points(update, model, images, drawn, tmp_path):
    command = (
        "ftsm",
        "fit",
        model,
        images,
        "--export",
        "pts",
        "--normalised-images",
        "--landmarks",
        tmp_path / "known.csv",
    )
    save_landmarks(tmp_path / "known.csv", drawn[:1])
    update(*command)
    change(images, drawn)
    save_landmarks(tmp_path / "known.csv", drawn[:2])
    (tmp_path / "out/corrections.csv").write_text("file,a_x,a_y\n001.png,1,2\n002.png,3,4\n")
    assert "line 3: 002.png has changed" in refusal(*command, "-o", tmp_path / "out", "--update")
    (tmp_path / "out/corrections.csv").write_text("file,a_x,a_y\n001.png,1,2\n")
    assert "2 changed" in dfunnel(*command, "-o", tmp_path / "out", "--update").err
    assert (tmp_path / "out/corrections.csv").read_text() == "file,a_x,a_y\n001.png,1,2\n"
    (tmp_path / "out/corrections.csv").unlink()
    update(*command)


def test_boxes_archives_and_arrays(update, run, images, drawn, tmp_path):
    boxes = "file,x,y,width,height\n000.png,0,0,160,160\n001.png,{},0,150,160\n"
    for left in (0, 5):
        (tmp_path / "boxes.csv").write_text(boxes.format(left))
        told, _ = update("funnel", run, images / "00[01].png", "--boxes", tmp_path / "boxes.csv")
    assert "1 changed, 0 removed, 1 kept" in told

    shutil.rmtree(tmp_path / "out")
    for sources in ([0, 1, 2], [0, 5, 2, 3]):
        with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
            for name, source in enumerate(sources):
                archive.write(images / f"{source:03}.png", f"{name}.png")
        told, _ = update("funnel", run, tmp_path / "images.zip")
    assert "1 new image, 1 changed, 0 removed, 2 kept" in told

    shutil.rmtree(tmp_path / "out")
    for sources in ([0, 1, 2], [0, 5]):
        np.save(tmp_path / "images.npy", [drawn[source].image for source in sources])
        told, _ = update("funnel", run, tmp_path / "images.npy")
    assert "1 changed, 1 removed, 1 kept" in told


@pytest.mark.parametrize(
    ("owner", "step"), [(WorkFolder, "commit"), (WorkFolder, "move_into_place"), (Location, "checksum")]
)
def test_an_interrupted_update_loses_nothing(update, run, images, drawn, tmp_path, monkeypatch, owner, step):
    update("funnel", run, images)
    before = results(tmp_path / "out")
    change(images, drawn)
    with monkeypatch.context() as patch:
        patch.setattr(owner, step, lambda *_: 1 / 0)
        dfunnel("funnel", run, images, "-o", tmp_path / "out", "--update", status=1)
    assert step == "move_into_place" or before.items() <= results(tmp_path / "out").items()
    assert update("funnel", run, images)[1].get("funnel", 0) <= 2


def test_what_a_stopped_overwrite_left_replaces_nothing(update, run, images, drawn, tmp_path, monkeypatch):
    update("funnel", run, images)
    change(images, drawn)
    with monkeypatch.context() as patch:
        patch.setattr(WorkFolder, "commit", lambda *_: 1 / 0)
        dfunnel("funnel", run, images, "-o", tmp_path / "out", "--overwrite", status=1)
    next((tmp_path / "out").glob(".scratch/*/staging/aligned/001.png")).write_bytes(b"half")
    assert "6 kept" in update("funnel", run, images)[0]


def test_what_an_update_would_lose_is_refused(update, run, images, drawn, tmp_path):
    command = "funnel", run, images, "-o", (out := tmp_path / "out")
    dfunnel(*command)
    (images / "000.png").unlink()
    assert "use --update to bring it up to date" in refusal(*command)
    assert "its size was None" in refusal(*command, "--update", "--size", "64")
    others = save(tmp_path / "others", drawn[10:13])
    assert "none of the images" in refusal("funnel", run, others, "-o", out, "--update")
    (out / "transforms.csv").write_bytes((out / "transforms.csv").read_bytes().replace(b",ok,", b",poor,", 1))
    before = contents(out)
    assert "was edited" in refusal(*command, "--update") and contents(out) == before
    assert "every image is done again" in update("funnel", run, images, "--overwrite")[0]

    (out / ".rows").write_bytes(b"damaged")
    (images / "001.png").unlink()
    assert update("funnel", run, images)[1]["funnel"] == 6
