"""What each release stored still opens, and gives what it gave then."""

import json
import shutil

import cv2
import numpy as np
import pytest
import stored_cases as cases
from helpers import ROOT, contents, dfunnel, faces, matrices, table

from dfunnel import load
from dfunnel.geometry.matrices import move

STORED = ROOT / "tests/stored/1"
RESULTS = json.loads((STORED / "results.json").read_text())


def check(found, expected):
    """Rounding on another CPU may end one image's search a step sooner. A changed constant moves them all."""
    assert found.keys() == expected.keys()
    for name, values in found.items():
        errors = np.abs(values - np.array(expected[name])).reshape(len(values), -1).max(axis=1)
        usual, most = (0.01, 0.3) if name == "points" else (0.001, 0.03)
        assert np.quantile(errors, 0.75) < usual and errors.max() < most, (name, errors)


@pytest.mark.parametrize("name", cases.FUNNELS)
def test_funnels(name):
    parameters, change = cases.FUNNELS[name]
    congealer = load(STORED / f"{name}.zarr")
    assert all(getattr(congealer, key) == value for key, value in parameters.items() if key != "window")
    check(cases.funnelled(congealer, change), RESULTS[name])


@pytest.mark.parametrize("name", ["model", "few-points"])
@pytest.mark.parametrize("matcher", ["learned", "edges"])
def test_models(name, matcher):
    check(cases.fitted(load(STORED / f"{name}.zarr"), matcher), RESULTS[f"{name} {matcher}"])


def test_the_default_funnel():
    drawn = faces(4, 900)
    found = load(STORED / "funnel.zarr").align([face.image for face in drawn]).matrices
    expected = json.loads((STORED / "expected.json").read_text())["aligned"]
    check({"points": move(found, np.array([face.landmarks for face in drawn]))}, {"points": expected})


@pytest.mark.parametrize("name", cases.RUNS)
def test_runs_are_scored_as_they_were(name, tmp_path):
    cases.write_run_inputs(tmp_path)
    scores = json.loads(dfunnel("evaluate", STORED / "runs" / name, "--landmarks", tmp_path / "truth.csv").out)
    then = RESULTS[f"run {name}"]
    assert {key: scores[key] for key in then} == pytest.approx(then, abs=0.002)


@pytest.fixture
def beside_stored_runs(tmp_path, monkeypatch):
    """The folder that the stored runs were made in."""
    monkeypatch.chdir(tmp_path)
    cases.write_run_inputs(tmp_path)
    shutil.copytree(STORED / "runs", tmp_path, dirs_exist_ok=True)
    for name in ("mirror.zarr", "model.zarr"):
        (tmp_path / name).symlink_to(STORED / name)
    return tmp_path


@pytest.mark.parametrize(("name", "lost"), [("congeal", "aligned"), ("funnel", "aligned.zarr"), ("fit", "pts")])
def test_a_stored_run_is_known_as_its_job_and_is_completed(beside_stored_runs, name, lost):
    run = beside_stored_runs / name
    assert "7 images" in dfunnel("info", run).out
    shutil.rmtree(run / lost)
    kept = contents(run)
    assert "already holds this job" in dfunnel(*cases.RUNS[name].split(), "-o", name).err
    assert all(contents(run)[file] == kept[file] for file in kept if file not in (".written", "zarr.json"))
    assert contents(run).keys() == {
        *contents(STORED / "runs" / name),
        "report.html",
        *["summary.json", "mean.tiff", "std.tiff", "count.tiff"] * (name != "fit"),
    }
    if name == "congeal":
        np.testing.assert_allclose(
            *(cv2.imread(each / "aligned/5.png") for each in (run, STORED / "runs/congeal")), atol=1
        )
    dfunnel("funnel", "mirror.zarr", "images", "-o", name, "--overwrite", "--no-images")
    assert contents(run).keys() == {
        ".rows",
        ".written",
        "dfunnel.json",
        "mean.png",
        "report.html",
        "summary.json",
        "transforms.csv",
    }


def test_a_stored_run_carries_companions_and_points(beside_stored_runs):
    dfunnel("apply", "funnel", "images", "-o", "applied")
    applied, stored = table("applied/transforms.csv"), table("funnel/transforms.csv")
    assert [(row["mirrored"], row["m02"]) for row in applied] == [(row["mirrored"], row["m02"]) for row in stored]
    dfunnel("points", "congeal", "truth.csv", "-o", "points.json")
    carried = json.loads((beside_stored_runs / "points.json").read_text())
    assert [image["file_name"] for image in carried["images"]] == [f"{index}.png" for index in range(6)]
    expected = move(matrices(beside_stored_runs / "congeal")[0], faces(1, 900, size=cases.SIDE)[0].landmarks[:1])
    np.testing.assert_allclose(carried["annotations"][0]["keypoints"][:2], expected[0], atol=0.002)


@pytest.mark.parametrize("name", ["views", "intensity", "rigid", "few-points"])
def test_info_gives_the_files_version_and_saving_again_changes_nothing(name, tmp_path):
    load(STORED / f"{name}.zarr").save(tmp_path / "new")
    old, new = (dfunnel("info", path).out for path in (STORED / f"{name}.zarr", tmp_path / "new"))
    assert "format version: 1" in old and new == old.replace("format version: 1", "format version: 2")
    if name in cases.FUNNELS:
        check(cases.funnelled(load(tmp_path / "new"), cases.FUNNELS[name][1]), RESULTS[name])
    else:
        check(cases.fitted(load(tmp_path / "new"), "edges"), RESULTS[f"{name} edges"])
