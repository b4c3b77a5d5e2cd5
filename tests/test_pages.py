"""The report and the dashboard, in Chromium. Set DFUNNEL_SCREENSHOTS to a folder to keep pictures of them."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import COMMAND, dfunnel, start_cluster
from playwright.sync_api import expect, sync_playwright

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
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        keep(page, f"{command}-{width}")


def watch(page, images, out, *options):
    (images / f"0{HOSTILE}").write_bytes(b"")
    for copy in range(200):  # enough that the job outlasts the look at it
        shutil.copytree(images, images.parent / "many" / str(copy), copy_function=os.link)
    job = subprocess.Popen(
        [*COMMAND, "congeal", images.parent / "many", "-o", out, *options], stderr=subprocess.PIPE, text=True
    )
    try:
        address = re.search(r"Dashboard: (\S+)", job.stderr.readline())[1]
        page.goto(address)
        expect(page.locator("polyline")).to_be_attached(timeout=120_000)
        text = page.inner_text("main")
        assert all(part in text for part in ("images a second", "time left", "mean image", HOSTILE))
        keep(page, f"dashboard{len(options)}")
        assert page.request.get(address[:-4]).status == 404
        if "--scheduler" not in options:
            page.click("text=Dask's dashboard")
            expect(page).to_have_title(re.compile("Dask"), timeout=30_000)
    finally:
        job.kill()
        job.communicate()


def test_the_dashboard_of_a_local_run(page, images, tmp_path):
    watch(page, images, tmp_path / "out")


@pytest.fixture
def scheduler(tmp_path):
    with start_cluster(tmp_path, os.environ, 1) as (client, _):
        yield client.scheduler.address


def test_the_dashboard_on_a_remote_scheduler(scheduler, page, images, tmp_path):
    watch(page, images, tmp_path / "out", "--scheduler", scheduler)
