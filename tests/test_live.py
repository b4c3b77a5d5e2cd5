"""The live page in Chromium, and the progress that it shows. Set DFUNNEL_SCREENSHOTS to a folder to keep pictures."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path
from urllib.parse import urlsplit

import dask
import numpy as np
import pytest
from helpers import COMMAND, start_cluster, wait_for
from playwright.sync_api import expect, sync_playwright

from dfunnel.annotations.examples import Examples
from dfunnel.files.location import Location
from dfunnel.images.listing import find_images
from dfunnel.jobs.congeal import CongealJob
from dfunnel.jobs.train import TrainJob
from dfunnel.pages.live import MAX_FAULTS, Ending, LivePage
from dfunnel.pipeline.job import compute
from dfunnel.pipeline.session import Session
from dfunnel.runtime import page_server
from dfunnel.runtime.cluster import Resources, connect
from dfunnel.runtime.dashboard import page_address
from dfunnel.runtime.dask_engine import Resumable, start_engine
from dfunnel.runtime.engine import Checkpoint
from dfunnel.runtime.progress import Cost, Forecast, Progress
from dfunnel.settings import CongealSettings, Framing, FtsmSettings, TrainOptions

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
HOSTILE = "0<img src=x onerror=document.title='ran'>" + "long" * 40 + ".png"
PATIENCE = 120_000  # milliseconds: a first run compiles
# Dask runs this in a worker. It occupies the only thread while a file exists, so a job waits for the test.
HOLD = """
import os, time
def hold():
    while os.path.exists({file!r}):
        time.sleep(0.01)
def dask_setup(dask_worker):
    dask_worker.executor.submit(hold)
"""
RECORD = """() => {
  const record = (list, id) => new MutationObserver(() => list.push(document.querySelector(id).innerText))
    .observe(document.querySelector(id), {subtree: true, childList: true, characterData: true});
  record(window.announced = [], "#status");
  record(window.shown = [], "#whole");
}"""
everywhere = pytest.mark.parametrize("place", ["local", "cluster"])


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster"), os.environ, 1, "--dashboard-prefix", "/lab") as (client, _):
        yield client


@pytest.fixture
def start(request, place, page, tmp_path):
    """Start a command, and open its page. Its tasks wait until the file `held` is removed."""
    (held := tmp_path / "held").touch()
    hold, env = HOLD.format(file=str(held)), {"DASK_DISTRIBUTED__DASHBOARD__LINK": "http://localhost:{port}/status"}
    if place == "local":
        (tmp_path / "hold.py").write_text(hold)
        options, env["DASK_DISTRIBUTED__WORKER__PRELOAD"] = ["--workers", "1"], repr([str(tmp_path / "hold.py")])
    else:
        client = request.getfixturevalue("cluster")
        client.run(lambda dask_worker: exec(f"{hold}\ndask_setup(worker)", {"worker": dask_worker}))
        options = ["--scheduler", client.scheduler.address]

    def start(*arguments):
        command = [*COMMAND, *arguments, "-o", tmp_path / "out", *options]
        job = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | env))
        stack.callback(job.kill)
        address = job.stderr.readline().removeprefix("Dashboard: ").strip()
        assert re.fullmatch(rf"http://localhost:\d+{'/lab' * (place == 'cluster')}/dfunnel/\w{{16}}", address)
        page.goto(address)
        says(page, "Running")
        return job, held.unlink

    with ExitStack() as stack:
        stack.callback(held.unlink, missing_ok=True)
        yield start


def says(page, title):
    expect(page.get_by_role("status").get_by_role("heading")).to_have_text(title, timeout=PATIENCE)
    return page.get_by_role("status").inner_text()


def look(page, name):
    for width in (375, 1280):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("DFUNNEL_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"live-{name}-{width}.png"))


@everywhere
def test_a_job_is_followed_to_its_end_through_a_dropped_connection(start, place, page, few, tmp_path):
    for name in (HOSTILE, *(f"empty{number}.png" for number in range(MAX_FAULTS + 6))):
        (few / name).touch()
    job, release = start("congeal", few, "--features", "sift")
    assert page.inner_text("#whole") == "0 %, estimating the time left"
    assert page.request.get(page.url[:-1]).status == 404
    assert page.url[-16:] not in page.request.get(page.url.split("/dfunnel")[0] + "/../sitemap.json").text()
    assert page.get_by_role("link").evaluate("link => link.href") == page.url.split("dfunnel/")[0] + "status"
    page.evaluate(RECORD)
    page.keyboard.press("Tab")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('h2'))")

    page.context.set_offline(True)
    assert "Retrying" in says(page, "Connection lost")
    look(page, "lost")
    page.context.set_offline(False)
    says(page, "Running")
    look(page, "running")
    (other := page.context.new_page()).goto(page.url)
    release()

    ending = says(page, "Finished")
    assert job.wait() == 0 and says(other, "Finished") == ending
    assert job.stderr.read().splitlines()[-1] == f"Report: {tmp_path / 'out/report.html'}" == ending.splitlines()[-1]
    assert "65 images" in ending and "57 unreadable" in ending
    assert page.inner_text("#failed") == "57 in all: these 50, and 7 more."
    assert page.locator("tr").count() == 50 and HOSTILE in page.inner_text("table") and "Finished" in page.title()
    assert page.locator("polyline").count() == 1 and page.evaluate("document.images[0].naturalWidth")
    percents = [int(text.split()[0]) for text in page.evaluate("shown")]
    assert percents == sorted(percents) and percents.index(100) == len(percents) - 1
    assert [text.splitlines()[0] for text in page.evaluate("announced")] == ["Connection lost", "Running", "Finished"]
    assert page.evaluate("[document.activeElement.tagName, getSelection().toString()]") == ["A", "Files that failed"]
    look(page, "finished")
    if place == "cluster":
        page.reload()
        assert says(page, "Finished") == ending


@everywhere
def test_a_job_that_fails_while_publishing_is_not_called_finished(start, page, few, run, tmp_path):
    job, release = start("funnel", run, few)
    wait_for((tmp_path / "out/dfunnel.json").exists)
    (tmp_path / "out/report.html").mkdir()
    release()
    ending = says(page, "Failed")
    assert job.wait() == 1 and job.stderr.read().splitlines()[-1] == ending.splitlines()[-1]
    assert "Report:" not in ending and "100" not in page.inner_text("#whole")
    look(page, "failed")


@pytest.mark.parametrize("place", ["cluster"])
def test_a_refusal_gives_its_cause(start, page, tmp_path):
    (tmp_path / "in").mkdir()
    for name in (HOSTILE, "empty.png"):
        (tmp_path / "in" / name).touch()
    job, release = start("congeal", tmp_path / "in")
    release()
    assert "the file is empty" in says(page, "Refused") and job.wait() == 2


@pytest.mark.parametrize(("place", "number"), [("local", signal.SIGINT), ("cluster", signal.SIGTERM)])
def test_an_interrupted_job_says_that_it_can_be_resumed(start, page, few, number):
    job, _ = start("congeal", few)
    with page.expect_response(re.compile("tab=")):
        pass
    job.send_signal(number)
    assert "again to resume" in says(page, "Stopped") and job.wait() == 130
    look(page, "stopped")


@everywhere
def test_a_killed_job_is_not_left_running(start, place, page, few):
    job, _ = start("congeal", few)
    if place == "local":
        (other := page.context.new_page()).goto(page.get_by_role("link").evaluate("link => link.href"))
        expect(other).to_have_title(re.compile("Dask"), timeout=PATIENCE)
    job.kill()
    says(page, "Connection lost" if place == "local" else "No word from the job")
    look(page, f"killed-{place}")


def work_slowly(folder):
    (folder / "begun").touch()
    time.sleep(0.3)
    (folder / "ended").touch()


def test_a_local_web_server_outlasts_the_connection_but_no_task_does(tmp_path):
    with connect(Resources(workers=1)) as connection:
        link, _future = connection.client.dashboard_link, connection.client.submit(work_slowly, tmp_path)
        wait_for((tmp_path / "begun").exists)
        connection.close()
        assert (tmp_path / "ended").exists()
        socket.create_connection(("127.0.0.1", urlsplit(link).port)).close()


def test_a_scheduler_keeps_only_so_many_pages(cluster):
    for number in range(page_server.KEPT + 5):
        cluster.run_on_scheduler(page_server.publish, f"old{number}", "a client that has left", "page", None)
    kept = cluster.run_on_scheduler(lambda: set(page_server._PAGES))
    assert len(kept) == page_server.KEPT and "old0" not in kept and f"old{number}" in kept


@pytest.mark.parametrize(
    ("link", "prefix", "expected"),
    [
        ("{scheme}://{host}:{port}/status", "", "http://[::1]:87/page"),
        ("{scheme}://{host}:{port}/status", "/lab", "http://[::1]:87/lab/page"),
        ("https://localhost/lab/status?a=b", "/lab", "https://localhost/lab/page?a=b"),
        ("/user/me/proxy/{port}/", "", "/user/me/proxy/87/page"),
        ("{NOT_SET_ANYWHERE}/status", "/lab", "http://[::1]:87/lab/page"),
    ],
)
def test_the_address_follows_the_link_and_the_prefix(link, prefix, expected):
    with dask.config.set({"distributed.dashboard.link": link}):
        assert page_address("::1", 87, prefix, "page") == expected


def test_a_cause_is_text_without_credentials():
    html = LivePage(Progress()).render(Ending("Failed", ["s3://key:hidden@bucket/<b>"]))
    assert "s3://bucket/&lt;b&gt;" in html and "hidden" not in html


class Recorded(Progress):
    def __init__(self):
        super().__init__()
        self.percents, self.rates = {}, []  # the first are at the end of each pass

    def advance(self, rows):
        super().advance(rows)
        self.percents[self.name] = self.percent
        self.rates.append(self.rate)


@pytest.mark.parametrize("command", ["congeal", pytest.param("train", marks=pytest.mark.slow)])
def test_a_job_meets_the_passes_that_it_expects(command, few, truth, tmp_path):
    listing, progress = find_images(str(few)), Recorded()
    if command == "congeal":
        job = CongealJob(listing, CongealSettings(features="sift", dense=True), Framing())
    else:
        (tmp_path / "few.csv").write_text("".join(truth.read_text().splitlines(True)[:4]))
        examples = Examples.read(listing.images[:3], Location.of(tmp_path / "few.csv"))
        job = TrainJob.of(listing, examples, FtsmSettings(), TrainOptions("sift"))
    with connect(Resources(workers=2)) as connection, start_engine(connection, [], progress, None) as engine:
        compute(job, Session(engine, Location.of(tmp_path)))
    assert {cost.name for cost in job.forecast.learning} <= set(progress.percents) and 90 < progress.percent < 100


def test_work_that_was_not_expected_slows_the_bar_and_never_sets_it_back():
    progress = Recorded()

    def run(*names):
        for name in names:
            progress.begin(name, 10)
            progress.advance(10)

    progress.start(Forecast([Cost("read", 2), Cost("skipped", 1), Cost("learn", 1)], applying=4))
    run("read", "unlisted", "learn")
    progress.expect(Forecast([Cost("network", 8)], applying=4))
    run("network")
    progress.end_learning()
    run("apply", "report")
    assert progress.percents == {"read": 24, "unlisted": 24, "learn": 49, "network": 73, "apply": 98, "report": 98}
    assert progress.time_left == "finishing"


def test_restored_chunks_move_the_bar_but_are_not_timed(tmp_path):
    def attempt(rows):
        progress, resumable = Recorded(), Resumable(Location.of(tmp_path), lambda: None)
        with connect(Resources(workers=1)) as connection, start_engine(connection, [], progress, resumable) as engine:
            batch = engine.batch(np.arange(64), 4)[:rows]
            engine.map("copy", attrgetter("items"), batch, checkpoint=Checkpoint(np.ndarray))
        return progress

    assert all(attempt(32).rates)
    resumed = attempt(64)
    assert not resumed.rates[0] and resumed.percent == 98
