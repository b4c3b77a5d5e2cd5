"""The reports, in Chromium. Set DFUNNEL_SCREENSHOTS to a folder to keep pictures of them."""

import base64
import io
import os
import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import dfunnel, matrices, save, table
from PIL import Image
from playwright.sync_api import sync_playwright

from dfunnel.files.location import Location
from dfunnel.images.listing import find_images
from dfunnel.pages.fit import landmark_tile
from dfunnel.pages.run import Run
from dfunnel.pages.tiles import MARK, MISS, SIDE

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
HOSTILE = "<img src=x onerror=document.title='ran'>" + "long" * 40 + ".png"
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM).new_page()


@pytest.fixture
def images(folder, tmp_path):
    images = shutil.copytree(folder, tmp_path / "in")
    (images / HOSTILE).write_bytes(b"")
    return images


def keep(page, name):
    if folder := os.environ.get("DFUNNEL_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


@pytest.mark.parametrize("command", ["congeal", "fit"])
def test_the_report(page, images, model, tmp_path, command):
    dfunnel(*(["congeal"] if command == "congeal" else ["ftsm", "fit", model]), images, "-o", tmp_path / "out")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "out/report.html").as_uri())
    text = page.inner_text("body")
    parts = {
        "congeal": ["Before", "Iteration by iteration", "Entropy", "window", "cluster"],
        "fit": ["Step 1", "model image", "mean texture", "Pose component 2"],
    }
    assert all(
        part in text
        for part in ["64 ok", "Worst", "Typical", "Best", HOSTILE, "the file is empty", "numba", *parts[command]]
    )
    assert page.evaluate("document.images.length > 40 && [...document.images].every(image => image.naturalWidth)")
    assert page.title() != "ran" and [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.title() == page.inner_text("h1") and re.fullmatch(f"out: dfunnel .*{command} on in", page.title())
    assert page.inner_text("h1 + div").startswith(
        {"congeal": "Aligned. 65 images", "fit": "Fitted. 65 images"}[command]
    )
    assert "dfunnel review path/to/out path/to/in" in text and str(tmp_path.parent) not in page.content()
    links = {link.get_attribute("href") for link in page.locator("a:not([href^='#'])").all()}
    assert len(links) > 1 and all((tmp_path / "out" / link).exists() for link in links)
    for width in (1280, 375, 320):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for pair in (".means img", ".wide .row img") if command == "congeal" else ():
            before, after = (page.locator(pair).nth(index).bounding_box() for index in (0, 1))
            assert before["x"] + before["width"] <= after["x"] and after["y"] < before["y"] + before["height"]
        keep(page, f"{command}-{width}")


def test_the_report_of_a_model(model):
    html = (model / "report.html").read_text()
    assert re.search(r"<h1>model: dfunnel ftsm train on images</h1>\s*<div[^>]*><p>Trained", html)
    assert set(re.findall(r'<a href="([^#"]+)"', html)) == {"validation.csv", "examples.csv", "summary.json"}


@pytest.mark.parametrize("fill", ["black", "white", "grey", "edge", "reflect"])
def test_aligned_tiles_are_the_saved_files(run, drawn, tmp_path, fill):
    """The frame is four boxes wide, so it holds the neighbours of a box, and what lies beyond the photograph."""
    images, out = save(tmp_path / "in", [np.hstack([face.image for face in drawn[:3]])]), tmp_path / "out"
    (tmp_path / "boxes.csv").write_text("file,x,y,width,height\n000.png,0,0,160,160\n000.png,160,0,160,160\n")
    dfunnel("funnel", run, images, "-o", out, "--boxes", tmp_path / "boxes.csv", "--size", "640x160", "--fill", fill)
    tiles = re.findall(
        r'base64,([^"]*)" alt=""></div>\s*<figcaption><span.*?\(part (\d)', (out / "report.html").read_text(), re.DOTALL
    )
    saved = [np.asarray(Image.open(path)) for path in sorted((out / "aligned").iterdir())]
    assert len(tiles) == len(saved) == 2
    for data, part in tiles:
        tile = np.asarray(Image.open(io.BytesIO(base64.b64decode(data))), float)
        assert np.abs(tile - cv2.resize(saved[int(part)], (160, 40), interpolation=cv2.INTER_AREA)).mean() < 6


def test_a_mean_is_of_the_images_that_reach_each_pixel(run, few, tmp_path):
    dfunnel("funnel", run, few, "-o", (out := tmp_path / "out"), "--size", "320x160", "--fill", "white")
    sums, counts = np.zeros((160, 320, 3)), np.zeros((160, 320, 1))
    for row, matrix in zip(table(out / "transforms.csv"), matrices(out), strict=True):
        sums += cv2.warpAffine(np.asarray(Image.open(few / row["file"]), float), matrix, (320, 160))
        counts[..., 0] += cv2.warpAffine(np.ones((160, 160)), matrix, (320, 160))
    mean, some = np.asarray(Image.open(out / "mean.png")), (counts[..., 0] >= 1) & (counts[..., 0] < 6)
    assert some.sum() > 2000 and np.abs(mean - sums / counts.clip(1))[some].mean() < 2
    assert not mean[:, :10].any()


@pytest.mark.parametrize("shade", [0, 255, MARK])
def test_a_failed_fit_is_shown_whole_with_points_that_stand_out(shade):
    image = np.full((2 * SIDE, 2 * SIDE, 3), shade, np.uint8)
    image[-40:, -40:] = 0, 0, 255
    original, points = next(find_images([image]).images.originals()), np.array([[100.5, 60.5], [120, 80], [-900, 240]])
    tile = landmark_tile(original, points, "poor").astype(int)
    assert tile[-1, -1].tolist() == [0, 0, 255] and tuple(tile[30, 50]) == MARK
    assert tile[24:37, 44:57].max(axis=2).min() < 60  # its outline
    assert (np.abs(tile[110:130, :12] - MISS).max(axis=2) < 10).any()
    assert not (landmark_tile(original, points[:2], "ok") == (0, 0, 255)).all(axis=2).any()


@pytest.mark.parametrize(
    ("typed", "shown", "name"),
    [
        ("{here}/it's $(a) b", "it's $(a) b", "it's $(a) b"),
        ("{here}/-a", "./-a", "-a"),
        ("../beside", "../beside", "beside"),
        ("/home/ann/wings/*/*.png", "path/to/wings/*/*.png", "wings/*/*.png"),
        ("zip://train::/home/ann/a.zip", "zip://train::path/to/a.zip", "a.zip"),
        ("https://ann:secret@example.org/wings?token=secret", "https://example.org/wings", "wings"),
    ],
)
def test_a_report_gives_commands_without_secrets_or_absolute_paths(tmp_path, monkeypatch, typed, shown, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["dfunnel", typed := typed.format(here=tmp_path), "--scratch=/home/ann/big"])
    run = Run("congeal", Location.of("run"), Location.of(typed), ["mean.tiff", "unknown"])
    assert run.title == f"run: dfunnel congeal on {name}" and list(run.files) == ["mean.tiff"]
    assert shlex.split(run.review_command) == ["dfunnel", "review", "run", shown]
    assert shlex.split(run.command_line) == ["dfunnel", shown, "--scratch=path/to/big"]
