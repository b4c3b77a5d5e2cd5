"""The manual's examples run as written."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import tifffile
import zarr
from fish import errors, fish
from helpers import ROOT, dfunnel, matrices, save, scatter, table
from PIL import Image

from dfunnel import Congealer
from dfunnel.annotations.landmarks import Landmarks, Shape, read_landmarks, write_landmarks
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import move


def blocks(text, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


@pytest.fixture
def follow(tmp_path, monkeypatch):
    def run(title):
        monkeypatch.chdir(tmp_path)
        section = (ROOT / "docs/recipes.md").read_text().partition(f"## {title}")[2].partition("\n## ")[0]
        for line in blocks(section, "sh").splitlines():
            if line.startswith("dfunnel"):
                dfunnel(*shlex.split(line)[1:])
            else:
                subprocess.run(line, shell=True, check=True)

    return run


@pytest.mark.slow
def test_photographs_to_aligned_crops(follow, tmp_path):
    drawn = [fish(index) if index % 2 else fish(index).flipped() for index in range(6)]
    save(tmp_path / "photos", drawn, ".jpg")
    follow("From a folder")
    assert errors(matrices(tmp_path / "crops"), drawn).max() < 0.04
    assert Image.open(tmp_path / "crops/aligned/000.jpg").size == (256, 256)


def test_a_training_set_with_masks(follow, drawn, tmp_path):
    save(tmp_path / "images", drawn, ".jpg")
    save(tmp_path / "masks", [face.mask for face in drawn])
    follow("A training set")
    masks = np.array([Image.open(path) for path in (tmp_path / "set/masks").iterdir()])
    assert len(masks) > 60 and masks.shape[1:] == (128, 128) and set(np.unique(masks)) == {0, 1, 2, 3, 4}
    assert (masks == 3).mean(axis=0).max() > 0.9  # the eyes lie over each other


def test_faces_with_their_eyes_at_given_pixels(follow, model, drawn, tmp_path):
    (tmp_path / "model").symlink_to(model)
    save(tmp_path / "images", drawn[:4])
    (tmp_path / "frame.csv").write_text(blocks((ROOT / "docs/recipes.md").read_text(), "csv"))
    follow("Faces with their eyes")
    eyes = move(matrices(tmp_path / "faces"), np.array([face.landmarks[:2] for face in drawn[:4]]))
    assert np.abs(eyes - [[38, 52], [74, 52]]).max() < 1.5


def test_maps_of_a_stack(follow, drawn, tmp_path):
    tifffile.imwrite(
        tmp_path / "cells.tif",
        np.array([face.image[..., 1] for face in drawn[:8]], np.uint16),
        imagej=True,
        metadata={"axes": "TYX"},
    )
    follow("Maps of a stack")
    pages, count = (tifffile.imread(tmp_path / "steady" / name) for name in ("aligned.tiff", "count.tiff"))
    assert np.isnan(pages).any() and (count == 8).mean() > 0.5 and np.isfinite(pages[:, count == 8]).all()


def test_the_page_on_training_sets(run, few, drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").symlink_to(run)
    few.rename("images")
    save(tmp_path / "masks", [face.mask for face in drawn[:7]])
    for out, format in (("shards", "tar"), ("arrays", "zarr")):
        dfunnel("export", "run", "images", "--with", "masks=masks", "-o", out, "--format", format)
    exec(blocks((ROOT / "docs/export.md").read_text(), "python"), names := {})
    assert len([*names["samples"]]) == names["masked"].sizes["image"] == 7 and names["summary"].counts["ok"] == 8


@pytest.mark.slow
def test_specimens_measured_into_a_tps_file(follow, drawn, tmp_path):
    save(tmp_path / "specimens", drawn)
    shapes = [Shape(f"{i:03}.png", face.landmarks, size=(160, 160), scale=0.1) for i, face in enumerate(drawn[:20])]
    write_landmarks(Location.of(tmp_path / "digitised.tps"), Landmarks(shapes))
    follow("Specimens")

    def read(name):
        return [shape.in_pixels((160, 160)) for shape in read_landmarks(Location.of(tmp_path / name)).shapes]

    truth = np.array([face.landmarks for face in drawn])
    assert np.abs([shape.points for shape in read("measured/landmarks.tps")] - truth)[20:].mean() < 0.7
    assert [shape.scale for shape in read("upright.tps")] == pytest.approx([0.1] * 20)


@pytest.mark.slow
def test_shapes_with_nothing_digitised(follow, drawn, tmp_path):
    truth = np.array([face.landmarks for face in drawn[:24]])
    marks = (
        Congealer(dense=True).fit(save(tmp_path / "specimens", drawn[:24])).alignment_.to_aligned(truth).mean(axis=0)
    )
    (tmp_path / "marks.csv").write_text("name,x,y\n" + "".join(f"p{i},{x},{y}\n" for i, (x, y) in enumerate(marks)))
    follow("Shapes with nothing")
    shapes = read_landmarks(Location.of(tmp_path / "estimated.tps")).shapes
    found = np.array([shape.in_pixels((160, 160)).points for shape in shapes])

    def proportions(points):
        """The gap between the eyes, to the length from the nose to the chin."""
        return np.linalg.norm(points[:, 0] - points[:, 1], axis=1) / np.linalg.norm(points[:, 2] - points[:, 6], axis=1)

    assert np.abs(found - truth).mean() < 0.7 and np.corrcoef(proportions(found), proportions(truth))[0, 1] > 0.9


def test_one_mask_for_a_whole_set(follow, drawn, tmp_path):
    save(tmp_path / "images", drawn[:12], ".jpg")
    save(tmp_path / "known", [drawn[0].mask])
    Image.fromarray(np.pad(np.ones((20, 20), np.uint8), 70)).save(tmp_path / "regions.png")
    follow("One mask")
    skin = np.array([face.mask for face in drawn[:12]]) >= 2
    drawn_once, carried = (
        np.array([Image.open(path) for path in sorted((tmp_path / name / "aligned").iterdir())])
        for name in ("masks", "from-one")
    )
    assert skin[drawn_once == 1].mean() > 0.95 and (skin & (carried >= 2)).sum() > 0.9 * (skin | (carried >= 2)).sum()


def test_an_atlas(follow, drawn, tmp_path):
    save(tmp_path / "images", drawn[:12])
    save(tmp_path / "stains", [face.mask for face in drawn[:12]])
    save(tmp_path / "new-images", drawn[12:14])
    follow("An atlas")
    eyes = (zarr.open_array(tmp_path / "atlas-stains/aligned.zarr")[:] == 3).mean(axis=0)
    assert (eyes > 0.9).sum() > 0.4 * (eyes > 0.1).sum() and zarr.open_array(tmp_path / "placed/warps.zarr")[1].any()


def test_a_detectors_boxes_through_a_saved_funnel(follow, drawn, tmp_path):
    save(tmp_path / "crops", drawn[:56], ".jpg")
    save(tmp_path / "photos", [np.hstack([face.image for face in drawn[56:]])], ".jpg")
    (tmp_path / "boxes.csv").write_text(
        "file,x,y,width,height\n" + "".join(f"000.jpg,{160 * i},0,160,160\n" for i in range(8))
    )
    follow("A detector's boxes")
    points = [face.landmarks + np.array([160 * i, 0]) for i, face in enumerate(drawn[56:])]
    assert scatter(matrices(tmp_path / "found"), points).max() < 4
    assert {row["status"] for row in table(tmp_path / "found/transforms.csv")} == {"ok"}
    assert (tmp_path / "found/aligned/000.1.jpg").exists()
    shapes = [Shape("000.jpg", some) for some in points]
    write_landmarks(Location.of(tmp_path / "truth.csv"), Landmarks(shapes[::-1]))
    assert json.loads(dfunnel("evaluate", "found", "--landmarks", "truth.csv").out)["lost_percent"] == 0
    dfunnel("points", "found", "truth.csv", "-o", "aligned.csv")
    carried = [shape.points for shape in read_landmarks(Location.of("aligned.csv")).shapes]
    np.testing.assert_allclose(carried[::-1], move(matrices(tmp_path / "found"), np.array(points)), atol=1e-3)
    assert "8 ok" in dfunnel("apply", "found", "photos", "-o", "again").err


@pytest.mark.slow
def test_the_python_page(tmp_path):
    script = blocks((ROOT / "docs/python.md").read_text(), "python")
    assert "assert" in script and subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
