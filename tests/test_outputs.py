"""Nothing of the user's is lost: not by running again, overwriting, saving, refusing or crashing."""

import csv
import itertools
import json
import os
import shutil

import cv2
import numpy as np
import pytest
import tifffile
import zarr
from helpers import contents, dfunnel, faces, matrices, refusal, save, save_landmarks, table
from PIL import Image

from dfunnel import Refusal, load
from dfunnel.files import sync
from dfunnel.files.location import Location
from dfunnel.jobs.congeal import CongealJob
from dfunnel.jobs.funnel import FunnelJob
from dfunnel.runtime.dask_engine import DaskEngine


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def edit(path, change):
    rows = change(table(path))
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def shift_first_and_drop_last(rows):
    return [rows[0] | {"m02": float(rows[0]["m02"]) + 9}, *rows[1:-1]]


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


# Running a finished job again


@pytest.mark.parametrize("lost", ["report.html", "mean.png", "funnel.zarr", "aligned/003.png", "transforms.csv"])
def test_only_what_is_missing_is_made_again(few, out, lost):
    dfunnel("congeal", few, "-o", out)
    if lost != "transforms.csv":
        edit(out / "transforms.csv", lambda rows: [rows[0] | {"status": "poor"}, *rows[1:]])
    before = contents(out)
    remove(out / lost)
    kept = contents(out)
    assert lost.partition("/")[0] in dfunnel("congeal", few, "-o", out).err.partition("Made again")[2]
    after = contents(out)
    assert after.keys() == before.keys() and {name: after[name] for name in kept} == kept
    if lost == "report.html":
        assert "7 ok, 1 poor" in (out / lost).read_text()
    elif lost == "mean.png":  # of the rows that are still ok
        ok = np.array([Image.open(path) for path in sorted((out / "aligned").iterdir())[1:]])
        assert np.abs(Image.open(out / lost) - ok.mean(axis=0))[50:110, 50:110].mean() < 0.6
    else:
        assert all(after[name][0] == before[name][0] for name in after)
    assert "Made again" not in dfunnel("congeal", few, "-o", out).err


@pytest.mark.parametrize("command", ["congeal", "funnel", "apply"])
def test_images_are_written_again_from_the_table_as_it_now_is(few, run, out, command):
    arguments = command, *[run] * (command != "congeal"), few, "-o", out
    dfunnel(*arguments)
    edit(out / "transforms.csv", shift_first_and_drop_last)
    edited = (out / "transforms.csv").read_bytes()
    shutil.rmtree(out / "aligned")
    dfunnel(*arguments)
    assert sorted(os.listdir(out / "aligned")) == [f"{index:03}.png" for index in range(7)]
    expected = cv2.warpAffine(cv2.imread(few / "000.png"), matrices(out)[0], (160, 160))
    np.testing.assert_array_equal(cv2.imread(out / "aligned/000.png"), expected)
    assert (out / "transforms.csv").read_bytes() == edited
    (out / "transforms.csv").unlink()
    assert "aligned/000.png would not match" in refusal(*arguments)
    dfunnel(*arguments, "--overwrite")
    expected = cv2.warpAffine(cv2.imread(few / "000.png"), matrices(out)[0], (160, 160))
    np.testing.assert_allclose(cv2.imread(out / "aligned/000.png"), expected, atol=1)


@pytest.mark.parametrize("lost", ["aligned.zarr", "aligned.zarr/c.2.0.0.0"])
def test_an_array_that_is_written_again_keeps_its_rows(few, run, out, lost):
    arguments = "funnel", run, few, "-o", out, "--format", "zarr", "--workers", 2
    dfunnel(*arguments)
    before = zarr.open_array(out / "aligned.zarr")[:]
    edit(out / "transforms.csv", lambda rows: rows[:1:-1])
    remove(out / lost)
    dfunnel(*arguments)
    np.testing.assert_array_equal(zarr.open_group(out, mode="r")["aligned.zarr"], np.r_[0 * before[:2], before[2:]])
    zarr.open_array(out / "aligned.zarr").attrs["note"] = "mine"
    chunks = contents(out / "aligned.zarr")
    (out / "zarr.json").unlink()
    assert dfunnel(*arguments).err.count("missing: zarr.json.") and contents(out / "aligned.zarr") == chunks
    assert "Made again" not in dfunnel(*arguments).err
    (out / "transforms.csv").unlink()
    dfunnel(*arguments)
    np.testing.assert_array_equal(array := zarr.open_array(out / "aligned.zarr"), before)
    assert array.attrs["note"] == "mine"


def test_a_funnel_that_the_user_replaced_is_neither_used_nor_lost(few, out):
    dfunnel("congeal", few, "-o", out)
    load(out).set_params(size=(64, 64)).save(out / "funnel.zarr")
    before = contents(out)
    (out / "aligned/002.png").unlink()
    dfunnel("congeal", few, "-o", out)
    assert all(data == before[name][0] for name, (data, _) in contents(out).items()) and len(contents(out)) == len(
        before
    )


def test_a_run_that_has_lost_its_manifest_is_refused(few, run, out):
    shutil.copytree(run, out, ignore=shutil.ignore_patterns(".written"))
    assert "has lost .written" in refusal("congeal", few, "-o", out, "--overwrite")


def test_scratch_space_among_the_inputs_hides_none(few, run, drawn, out):
    save(few / "more", drawn[:2])
    assert "is a file" in refusal("funnel", run, few, "-o", out, "--scratch", few / "000.png")
    assert "10 ok" in dfunnel("funnel", run, few, "-o", out, "--scratch", few / "more").err


def test_a_fits_exports_are_made_again_from_its_corrected_table(few, model, out):
    arguments = "ftsm", "fit", model, few, "-o", out, "--export", "coco", "--export", "pts", "--model-images"
    dfunnel(*arguments)
    edit(out / "landmarks.csv", lambda rows: [rows[0] | {"eye_l_x": 12.5}, *rows[1:]])
    before = contents(out)
    for lost in ("landmarks.json", "report.html", "pts/001.pts", "parameters.csv", "model-images/002.png"):
        remove(out / lost)
        dfunnel(*arguments)
    assert json.loads((out / "landmarks.json").read_text())["annotations"][0]["keypoints"][0] == 12.5
    changed = {name for name, (data, _) in contents(out).items() if data != before[name][0]}
    assert changed <= {"landmarks.json", "report.html", "pts/001.pts"} and contents(out).keys() == before.keys()


def test_a_table_that_names_a_strange_image_is_refused(few, run, out):
    dfunnel("funnel", run, few, "-o", out)
    edit(out / "transforms.csv", lambda rows: [rows[0] | {"file": "other.png"}])
    (out / "mean.png").unlink()
    before = contents(out)
    assert "other.png is not among the images" in refusal("funnel", run, few, "-o", out)
    assert contents(out) == before


# Overwriting


def test_a_refused_job_leaves_the_old_output(few, drawn, tmp_path, out):
    dfunnel("congeal", few, "-o", out)
    before = contents(out)
    assert "window" in refusal("congeal", few, "-o", out, "--overwrite", "--window", "900,900,50,50")
    for path in few.iterdir():
        path.write_bytes(b"")
    truth = save_landmarks(tmp_path / "truth.csv", drawn[:8])
    assert "can be read" in refusal("ftsm", "train", few, "--landmarks", truth, "-o", out, "--overwrite")
    assert contents(out) == before and not (out / ".scratch").exists()


@pytest.mark.parametrize(
    ("lost", "format"), [(".scratch/*/staging", "png"), (".scratch/*/staging", "zarr"), (".lease", "png")]
)
def test_results_that_lose_files_while_they_wait_are_not_published(few, run, out, monkeypatch, lost, format):
    dfunnel("funnel", run, few, "-o", out)
    arguments, apply = ("funnel", run, few, "-o", out, "--overwrite", "--format", format), FunnelJob.apply
    before = contents(out / "aligned")
    with monkeypatch.context() as patch:
        patch.setattr(FunnelJob, "apply", lambda *given: (apply(*given), remove(next(out.glob(lost))))[0])
        assert "was deleted" in dfunnel(*arguments, status=1).err
    assert contents(out / "aligned") == before
    dfunnel(*arguments)
    assert len(contents(out / ("aligned" if format == "png" else "aligned.zarr"))) > 1


class Crash(BaseException):
    pass


def test_a_crash_at_any_step_of_publishing_leaves_one_whole_output(few, run, tmp_path, monkeypatch):
    """Either the old one is untouched, or the folder says that it is unfinished; and running again completes it."""
    old, new = tmp_path / "old", tmp_path / "new"
    dfunnel("funnel", run, few / "00[0-2].png", "-o", old)
    (old / "aligned/mine.txt").write_text("mine")
    arguments = "funnel", run, few / "00[23].png", "--size", "40", "--overwrite", "--workers", 1
    dfunnel(*arguments, "-o", shutil.copytree(old, new))

    def results(folder):
        return {name: data for name, (data, _) in contents(folder).items() if not name.endswith((".html", ".lease"))}

    flush = sync._flush
    for step in itertools.count(0, 3):
        out, calls = shutil.copytree(old, tmp_path / str(step)), itertools.count()

        def crash(path, calls=calls, step=step, **options):
            if ("journal" in path or ".scratch" not in path) and next(calls) >= step:
                raise Crash
            flush(path, **options)

        with monkeypatch.context() as patch:
            patch.setattr(sync, "_flush", crash)
            try:
                dfunnel(*arguments, "-o", out)
                break
            except Crash:
                pass
        shown = {name: data for name, data in results(out).items() if not name.startswith(".scratch")}
        assert shown in (results(old), results(new)) or ", unfinished" in dfunnel("info", out).out
        dfunnel(*arguments, "-o", out)
        assert results(out) == results(new)
    assert step > 9


def test_results_are_on_the_disk_before_the_record_says_finished(few, out, monkeypatch):
    flushed, fsync = [], os.fsync

    def note(descriptor):
        record = out / "dfunnel.json"
        flushed.append((os.fstat(descriptor).st_ino, record.exists() and json.loads(record.read_text())["finished"]))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", note)
    dfunnel("congeal", few, "-o", out)
    assert all((path.stat().st_ino, False) in flushed for path in (out, *out.rglob("*")))
    assert flushed[-1] == (out.stat().st_ino, True)


@pytest.mark.parametrize("way", ["list", "file link", "folder link", "landmarks link"])
def test_inputs_inside_the_old_output_are_never_deleted(few, drawn, tmp_path, out, way):
    dfunnel("congeal", few, "-o", out)
    before, images = contents(out), tmp_path / "images"
    arguments = ["congeal", images]
    if way == "list":
        images.write_text("".join(f"out/aligned/{index:03}.png\n" for index in range(8)))
    elif way == "file link":
        shutil.copytree(few, images)
        (images / "link.png").symlink_to(out / "aligned/003.png")
    elif way == "folder link":
        images.mkdir()
        (images / "inside").symlink_to(out / "aligned")
    else:
        (tmp_path / "list.csv").symlink_to(out / "transforms.csv")
        edit(out / "transforms.csv", lambda rows: table(save_landmarks(tmp_path / "truth.csv", drawn[:8])))
        before, arguments = contents(out), ["ftsm", "train", few, "--landmarks", tmp_path / "list.csv"]
    assert "is an input" in refusal(*arguments, "-o", out, "--overwrite")
    assert contents(out) == before


def test_nothing_is_deleted_through_a_link(few, tmp_path, out):
    dfunnel("congeal", few, "-o", out)
    mine = shutil.copytree(few, tmp_path / "mine")
    shutil.rmtree(out / "aligned")
    (out / "aligned").symlink_to(mine)
    assert "is a link" in refusal("congeal", few, "-o", out, "--overwrite", "--no-images")
    assert len(os.listdir(mine)) == 8


def test_only_dfunnels_own_files_are_ever_deleted(few, out):
    (few / "broken.png").touch()
    dfunnel("congeal", few, "-o", out)
    mine = [".scratch/notes.txt", ".notes.partial", "funnel.zarr/notes.txt", "aligned/broken.png", "aligned/a/b.png"]
    for name in mine:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text("mine")
    dfunnel("congeal", few, "-o", out)
    assert "aligned/broken.png is in the way" in refusal("congeal", few, "-o", out, "--overwrite", "--seed", 1)
    dfunnel("congeal", few, "-o", out, "--overwrite", "--format", "zarr", "--clusters", 8)
    assert all((out / name).read_text() == "mine" for name in mine)
    assert load(out).clusters == 8 and not (out / "aligned/000.png").exists()


@pytest.mark.parametrize("name", [".scratch/notes.txt", ".scratch", ".lease", ".written"])
def test_a_new_output_with_the_users_hidden_files_is_refused(few, out, name):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("mine")
    assert name.partition("/")[0] in refusal("congeal", few, "-o", out)
    assert (out / name).read_text() == "mine"


# Refusing at the start


@pytest.fixture
def passes(monkeypatch):
    names, run = [], DaskEngine._run
    monkeypatch.setattr(DaskEngine, "_run", lambda engine, name, *rest: names.append(name) or run(engine, name, *rest))
    return names


def free_space(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(10**12, 0, size))


def test_a_format_that_cannot_hold_the_images_is_refused_from_their_headers(few, drawn, out, passes):
    tifffile.imwrite(few / "float.tif", drawn[9].image[..., 0] / 255)
    assert "float.tif has 1 channel of float64" in refusal("congeal", few, "-o", out, "--format", "png")
    assert passes == ["read headers"] and not out.exists()


@pytest.mark.parametrize("options", [["--size", "2000"], []])
def test_an_array_too_large_for_the_disk_is_refused_from_the_headers(few, out, passes, monkeypatch, options):
    free_space(monkeypatch, 2_200_000)  # enough for the scratch space alone
    assert "aligned.zarr needs" in refusal("congeal", few, "-o", out, "--format", "zarr", *options)
    assert passes == ["read headers"] and not out.exists()


def test_work_is_kept_if_a_cropped_array_proves_too_large(few, out, passes, monkeypatch):
    arguments, learn = ("congeal", few, "-o", out, "--format", "zarr", "--crop"), CongealJob.learn
    with monkeypatch.context() as patch:
        patch.setattr(CongealJob, "learn", lambda *given: (learn(*given), free_space(patch, 10))[0])
        assert "aligned.zarr needs" in dfunnel(*arguments, status=1).err
    passes.clear()
    dfunnel(*arguments)
    assert "second pass" in passes and not any("iteration" in name for name in passes)


# Inputs that change


def twin_folders(tmp_path):
    """Two sets of files with the same names, sizes and times."""
    folders = [save(tmp_path / name, faces(40, start), ".bmp") for name, start in (("a", 0), ("b", 100))]
    for path in tmp_path.glob("[ab]/*"):
        os.utime(path, (1e9, 1e9))
    return folders


def test_other_files_with_the_same_names_sizes_and_times_are_another_job(run, tmp_path, out):
    a, b = twin_folders(tmp_path)
    dfunnel("funnel", run, a, "-o", out, "--no-images")
    assert "files differed" in refusal("funnel", run, b, "-o", out, "--no-images")
    assert "already" in dfunnel("funnel", run, shutil.copytree(a, tmp_path / "copy"), "-o", out, "--no-images").err
    shutil.copy2(b / "001.bmp", a)  # which is not among the files whose contents are compared
    dfunnel("funnel", run, a, "-o", out, "--no-images", "--overwrite")
    np.testing.assert_allclose(matrices(out)[1], load(run).align(b / "001.bmp").matrices[0], atol=1e-6)
    dfunnel("funnel", run, b, "-o", out, "--no-images", "--overwrite")
    np.testing.assert_allclose(matrices(out), load(run).align(b).matrices, atol=1e-6)


@pytest.mark.parametrize(
    ("job", "step", "options"),
    [(CongealJob, "learn", []), (CongealJob, "learn", ["--no-images"]), (FunnelJob, "apply", ["--format", "zarr"])],
)
def test_an_image_replaced_during_a_run_is_aligned_afresh(run, tmp_path, out, monkeypatch, job, step, options):
    (a, b), original = twin_folders(tmp_path), getattr(job, step)

    def replace_some(*arguments):
        result = original(*arguments)
        monkeypatch.undo()
        for name in ("005.bmp", "007.bmp"):
            shutil.copy2(b / name, a)
        (a / "020.bmp").write_bytes(b"")
        return result

    monkeypatch.setattr(job, step, replace_some)
    arguments = *(["congeal"] if job is CongealJob else ["funnel", run]), a, "-o", out, *options
    assert "39 ok, 0 poor, 1 unreadable" in dfunnel(*arguments).err
    congealer = load(out if job is CongealJob else run)
    np.testing.assert_allclose(matrices(out)[[5, 7]], congealer.align(b / "00[57].bmp").matrices, atol=1e-6)
    if job is FunnelJob:
        np.testing.assert_array_equal(zarr.open_array(out / "aligned.zarr"), congealer.transform(a))
    elif not options:
        np.testing.assert_array_equal(Image.open(out / "aligned/005.bmp"), congealer.transform(b / "005.bmp")[0])
        assert not (out / "aligned/020.bmp").exists()
    assert "already" in dfunnel(*arguments).err


# save()


def test_saving_replaces_only_the_models_own_files(model, run, few, drawn, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "notes.txt").write_text("mine")
    other = load(os.path.dirname(__file__) + "/stored/1/model.zarr")
    other.save(folder)
    other.save(tmp_path / "fresh")
    assert contents(folder).keys() == {
        *contents(tmp_path / "fresh"),
        "notes.txt",
        "examples.csv",
        "dfunnel.json",
        ".written",
    }
    assert len(load(folder).names_) == 10
    before = contents(folder)
    with pytest.raises(Refusal, match="holds a landmark model, not a funnel"):
        load(run).save(folder)
    for path in (folder / "notes.txt", run):
        with pytest.raises(Refusal, match="not a dfunnel model"):
            load(run).save(path)
    assert contents(folder) == before
    arguments = "ftsm", "train", few, "--landmarks", save_landmarks(tmp_path / "truth.csv", drawn[:8]), "-o", folder
    assert "its model differed" in refusal(*arguments)
    dfunnel(*arguments, "--overwrite")
    assert len(load(folder).names_) == 15 and not set(contents(folder)) & set(contents(tmp_path / "fresh")) - {
        "zarr.json"
    }


def test_a_save_that_stops_half_way_leaves_the_old_model(run, tmp_path, monkeypatch):
    folder, move = shutil.copytree(run / "funnel.zarr", tmp_path / "funnel.zarr"), Location.move_to

    def fail_last(source, target):
        if target.path == str(folder / "zarr.json"):
            raise OSError("the disk is full")
        move(source, target)

    monkeypatch.setattr(Location, "move_to", fail_last)
    with pytest.raises(OSError, match="full"):
        load(os.path.dirname(__file__) + "/stored/1/mirror.zarr").save(folder)
    assert load(folder).get_params() == load(run).get_params()


# points


def test_points_never_replaces_its_input_or_a_runs_files(run, truth, tmp_path):
    run, source = shutil.copytree(run, tmp_path / "run"), shutil.copy(truth, tmp_path / "in.csv")
    (tmp_path / "link.csv").symlink_to(source)
    (tmp_path / "here").symlink_to(tmp_path)
    dfunnel("points", run, source, "-o", tmp_path / "pts")
    before = contents(run), contents(tmp_path / "pts"), source.read_bytes()
    for given, target, message in [
        ("in.csv", "link.csv", "is the input"),
        ("link.csv", "in.csv", "is the input"),
        ("in.csv", "here/in.csv", "is the input"),
        ("pts", "here/pts", "holds the input"),
        ("pts/000.pts", "pts", "holds the input"),
        ("in.csv", "run/transforms.csv", "one of the results"),
        ("in.csv", "here/run/dfunnel.json", "one of the results"),
    ]:
        assert message in refusal("points", run, tmp_path / given, "-o", tmp_path / target, "--overwrite")
    assert (contents(run), contents(tmp_path / "pts"), source.read_bytes()) == before
    dfunnel("points", run, source, "-o", run / "points.csv")


def test_points_never_mixes_old_files_with_new(run, truth, drawn, tmp_path, out):
    dfunnel("points", run, truth, "-o", out)
    (out / "notes.txt").write_text("mine")
    dfunnel("points", run, truth, "-o", out, "--overwrite")
    before, fewer = contents(out), save_landmarks(tmp_path / "fewer.csv", drawn[:3])
    assert "003.pts, which would mix" in refusal("points", run, fewer, "-o", out, "--overwrite")
    assert contents(out) == before and "notes.txt" in before
