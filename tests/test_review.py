"""`review`: its server, and its page in Chromium."""

import csv
import http.client
import io
import json
import re
import shlex
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

import numpy as np
import pytest
import tifffile
from helpers import COMMAND, dfunnel, refusal, save, table
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from dfunnel.annotations.landmarks import read_landmarks
from dfunnel.errors import Refusal, Unreadable
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import corners
from dfunnel.review.index import Query
from dfunnel.review.review import Arguments, Review
from dfunnel.store.record import Record
from dfunnel.store.runs import read_run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = "=1;<img src=x onerror=document.title='ran'>"


class Server:
    def __init__(self, *arguments):
        self.process = subprocess.Popen(
            [*COMMAND, "review", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.communicate()[1]

    def request(self, path, body=None, **headers):
        """A path that starts with a slash lacks the secret."""
        url = urlsplit(self.address)
        with closing(http.client.HTTPConnection(url.netloc)) as connection:
            path = path if path.startswith("/") else url.path + path
            connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            response.data = response.read()
        return response

    def ask(self, path, body=None):
        response = self.request(path, body)
        assert response.status == 200, response.data
        return json.loads(response.data)

    def names(self, **query):
        return [row["name"] for row in self.ask(f"rows?{urlencode(query)}")["rows"]]

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def start():
    servers = []
    yield lambda *arguments: servers.append(Server(*arguments)) or servers[-1]
    for server in servers:
        server.kill()


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        yield page
        assert not faults


def job_folder(folder, command, **tables):
    folder.mkdir()
    (folder / "dfunnel.json").write_bytes(Record({"command": command}, finished=True).to_bytes())
    for name, rows in tables.items():
        with open(folder / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([rows[0].split(","), *rows[1:]])
    return folder


def opened(folder, images, boxes=None):
    return Review(Arguments(str(folder), str(images), boxes and str(boxes)))


def pixels(review, row, aligned=False):
    return np.array(Image.open(io.BytesIO(review.picture(row, aligned)[1])))


@pytest.fixture
def fit(tmp_path, few):
    """Its last two rows name a file that is not an image, and an image outside the folder."""
    (few / "002.png").rename(few / f"{MARKUP}.png")
    (few / "notes.txt").write_text("private")
    shutil.copy(few / "000.png", tmp_path / "outside.png")
    points = [40, 50, 100, 50, 160, 160]
    rows = [
        "file,status,reason,quality,eye_x,eye_y,'=<b>ear_x,'=<b>ear_y,image_width,image_height,eye_error,priority,stage_x,stage_y",
        ["000.png", "ok", "", 0.9, *points, 6, 2, 1, 1],
        ["001.png", "poor", MARKUP, 0.2, *points, "", "", 1, 1],
        [f"./{MARKUP}.png", "ok", "", 0.5, *points, 3, 1, 1, 1],
        ["notes.txt", "unreadable", "it is no image", *[""] * 11],
        ["../outside.png", "ok", "", 0.7, *points, "", "", 1, 1],
    ]
    return job_folder(tmp_path / "fit", "ftsm fit", landmarks=rows)


def test_the_server_answers_only_its_own_page_and_only_with_listed_images(start, fit, few):
    server = start(fit, few)
    port = urlsplit(server.address).port
    assert server.address.startswith("http://127.0.0.1:")
    assert "default-src 'none'" in server.request("").headers["Content-Security-Policy"]
    for path in ("/", "/rows", f"/{'0' * 32}/", f"/{'0' * 32}/rows/0/original", "../server.py", "no.js", "rows/5"):
        assert server.request(path).status == 404, path
    assert server.request("/wrong/rows/0", {"points": {}}).status == 404
    assert server.request("rows", Host=f"example.org:{port}").status == 403
    assert server.request("rows", Host="localhost:9000").status == 200  # as through a tunnel
    assert np.array_equal(Image.open(io.BytesIO(server.request("rows/0/original").data)), Image.open(few / "000.png"))
    for row in (3, 4):
        assert b"not among the images" in server.request(f"rows/{row}/original").data
    for points in (None, {"nose": [1, 2]}, {"eye": [1]}, {"eye": ["1", 2]}, {"eye": [float("nan"), 2]}):
        assert server.request("rows/0", {"points": points}).status == 400
    assert {server.request(path).status for path in ("rows?sort=colour", "rows?place=x")} == {400}
    assert server.request("names", {"new": "nose"}).status == 400 and not (fit / "corrections.csv").exists()

    marked = f"{MARKUP}.png"
    assert server.names() == [marked, "000.png", "001.png", "notes.txt", "../outside.png"]
    assert server.names(sort="quality", reverse=1) == ["000.png", "../outside.png", marked, "001.png", "notes.txt"]
    assert server.names(sort="status")[:3] == ["001.png", "notes.txt", marked]
    assert server.names(sort="quality", least=0.5, most=0.7) == [marked, "../outside.png"]
    assert server.names(status="poor") == server.names(search="01.PNG") == ["001.png"]
    server.ask("rows/2", {"points": {}})
    assert server.names(marked="yes") == [marked] and marked not in server.names(marked="no")

    server.process.terminate()
    said = server.process.communicate()[1]
    assert server.process.returncode == 0 and f"--landmarks {fit}/corrections.csv" in said
    assert "found no image for 2 rows" in said


def test_two_servers_keep_each_others_work(start, few, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        servers = list(pool.map(lambda _: start(tmp_path / "marks", few), range(2)))

        def mark(server, name):
            server.ask("names", {"new": name})
            for step in range(40):
                server.ask(f"rows/{step % 8}", {"points": {name: [step, 5]}})

        list(pool.map(mark, servers, "ab"))
    rows = table(tmp_path / "marks/corrections.csv")
    assert [(row["a_x"], row["b_x"]) for row in rows] == [(str(x), str(x)) for x in range(32, 40)]
    assert [path.name for path in (tmp_path / "marks").iterdir()] == ["corrections.csv"]


def test_pages_of_rows_and_steps_from_a_row_that_no_longer_matches(tmp_path):
    np.save(tmp_path / "images.npy", np.zeros((250, 16, 16), np.uint8))
    rows = [[row, "ok", (row * 7) % 250, 3, 4] for row in range(250)]
    fit = job_folder(tmp_path / "fit", "ftsm fit", landmarks=["file,status,quality,a_x,a_y", *rows])
    review, query = opened(fit, tmp_path / "images.npy"), Query("quality", marked=False)
    order = sorted(range(250), key=lambda row: rows[row][2])
    assert [each["row"] for place in (0, 100, 200) for each in review.page(query, place)["rows"]] == order
    after = review.page(query, 1, near=order[99])
    assert (after["start"], after["row"]) == (100, order[100])
    review.correct(order[99], {}, forget=False)
    assert [review.page(query, step, near=order[99])["row"] for step in (-1, 1)] == [order[98], order[100]]
    assert review.page(query, 1, near=order[-1])["row"] is review.page(query, -1, near=order[0])["row"] is None


def test_corrections_hold_whole_rows_as_text_and_keep_the_users_columns(fit, few):
    (fit / "corrections.csv").write_text("File;eye_x;eye_y;=<b>ear_x;=<b>ear_y;note\n007.png;1,5;2;;;mine\n")
    review = opened(fit, few)
    review.correct(2, {"eye": (41.25, 50)}, forget=False)
    review.correct(0, {"eye": None}, forget=False)
    assert (fit / "corrections.csv").read_text().splitlines() == [
        "file,eye_x,eye_y,'=<b>ear_x,'=<b>ear_y,note",
        "000.png,,,100,50,",
        "007.png,1.5,2,,,mine",
        f'"./{MARKUP}.png",41.25,50,100,50,',
    ]
    assert read_landmarks(Location.of(fit / "corrections.csv")).shapes[0].labels == ("eye", "=<b>ear")

    review.correct(2, {"=<b>ear": (1, 2)}, forget=False)  # in another tab, whose work an undo here must not take
    review.correct(2, {"eye": (40, 50)}, forget=True)
    review.correct(0, {"eye": (40, 50)}, forget=True)
    assert [review.entry(row)["marked"] for row in (0, 2)] == [False, True]


def test_names_that_training_would_misread_are_refused(few, tmp_path):
    review = opened(tmp_path / "marks", few)
    for name in ("left eye", "nose", "spare"):
        review.rename(None, name)
    review.correct(0, {"nose": (3, 4)}, forget=False)
    for old, new in ((None, "Left-Eye"), (None, "nose"), (None, "scale"), (None, ""), (None, "a\nb"), ("nose", None)):
        with pytest.raises(Refusal):
            review.rename(old, new)
    review.rename("nose", "tip")
    review.rename("spare", None)
    saved = {"file": "000.png", "left eye_x": "", "left eye_y": "", "tip_x": "3", "tip_y": "4"}
    assert table(tmp_path / "marks/corrections.csv") == [saved]


def test_a_model_shows_its_worst_examples_first_with_ghosts(few, tmp_path):
    examples = ["file,a_x,a_y", ["000.png", 1, 2], ["001.png", 3, 4], ["001.png", 5, 6], ["002.png", "", ""]]
    verdicts = [[1, 0, ""], [3, 0, ""], [2, 1, "slipped"], ["", 0, ""]]
    rows = [[row[0], *verdict, 1, 7, 8] for row, verdict in zip(examples[1:], verdicts, strict=True)]
    validation = ["file,error,suspect,reason,a_error,a_x,a_y", *rows]
    model = job_folder(tmp_path / "model", "ftsm train", examples=examples, validation=validation)
    review = opened(model, few)
    listed = review.page(Query(review.index.sorts[0]))["rows"]
    assert [(each["row"], each["status"]) for each in listed] == [(2, "suspect"), (1, "ok"), (0, "ok"), (3, "ok")]
    assert [review.entry(2)[key] for key in ("reason", "points", "ghosts")] == ["slipped", [(5, 6)], [(7, 8)]]
    review.correct(2, {"a": (9, 9)}, forget=False)
    assert [row["a_x"] for row in table(model / "corrections.csv")] == ["3", "9"]  # both examples in that image
    assert f"--landmarks {model}/examples.csv --landmarks {model}/corrections.csv" in review.next_command

    (model / "validation.csv").write_text("file,suspect\n001.png,0\n")
    assert "the same rows" in refusal("review", model, few)
    (model / "examples.csv").unlink()
    assert "train it again" in refusal("review", model, few)


def test_images_are_shown_upright_and_whole_with_their_pages_and_boxes(few, tmp_path):
    upright, exif = np.array(Image.open(few / "000.png"))[:100], Image.Exif()
    (images := tmp_path / "images").mkdir()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(images / "turned.png", exif=exif)
    ramp = np.tile(np.arange(64, dtype=np.uint16) * 50, (48, 1))
    tifffile.imwrite(images / "deep.tif", np.array([ramp, ramp[:, ::-1]]))
    review = opened(tmp_path / "pages", images)
    assert np.array_equal(pixels(review, 2), upright)
    assert [pixels(review, row)[0, [0, -1]].tolist() for row in (0, 1)] == [[0, 255], [255, 0]]
    review.rename(None, "a")
    review.correct(1, {"a": (3, 4)}, forget=False)
    assert table(tmp_path / "pages/corrections.csv") == [{"file": "deep.tif", "part": "1", "a_x": "3", "a_y": "4"}]

    (boxes := tmp_path / "boxes.csv").write_text("file,x,y,width,height\n000.png,0,0,50,50\n000.png,60,70,50,40\n")
    header = "file,status,a_x,a_y,image_width,image_height,part"
    rows = [header, ["few/000.png", "ok", 70, 80, 160, 160, 1], ["few/001.png", "ok", 70, 80, 320, 320, ""]]
    fit = job_folder(tmp_path / "fit", "ftsm fit", landmarks=rows)
    assert opened(fit, few, boxes).entry(0)["box"] == (60, 70, 50, 40)
    assert np.array_equal(pixels(opened(fit, few), 0), Image.open(few / "000.png"))
    with pytest.raises(Unreadable, match="160 × 160 pixels, but the result is for an image of 320 × 320"):
        pixels(opened(fit, few), 1)


def test_a_run_shows_the_frame_and_the_aligned_image(few, tmp_path):
    opened(tmp_path / "run", few).rename(None, "nose")  # which leaves corrections.csv alone in the folder
    dfunnel("congeal", few, "-o", tmp_path / "run", "--features", "sift", "--dense", "--workers", 1)
    review, aligned = opened(tmp_path / "run", few), Image.open(tmp_path / "run/aligned/003.png")
    assert np.abs(pixels(review, 3, aligned=True) - np.array(aligned, float)).max() <= 1
    entry, warp = review.entry(3), read_run(Location.of(tmp_path / "run"))[1].warps[3]
    assert warp.forward(np.array(entry["frame"])) == pytest.approx(corners((0, 0, *aligned.size)), abs=0.01)
    assert entry["names"] == ["nose"]


def test_refusals(fit, few, tmp_path):
    assert "name a new folder first" in refusal("review", few, tmp_path / "marks")
    assert "is a file" in refusal("review", fit / "landmarks.csv", few)
    assert "not on this machine" in refusal("review", "memory://fit", few)
    assert "does not exist" in refusal("review", fit, tmp_path / "absent")
    save(tmp_path / "others", [np.zeros((16, 16), np.uint8)]).joinpath("000.png").rename(tmp_path / "others/x.png")
    assert "000.png is not among the images" in refusal("review", fit, tmp_path / "others")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another with --port" in refusal("review", fit, few, "--port", taken.getsockname()[1])
    (fit / "corrections.csv").write_text("file,nose_x,nose_y\n000.png,1,2\n")
    assert "is for other landmarks" in refusal("review", fit, few)
    (fit / "dfunnel.json").write_bytes(Record({"command": "ftsm fit"}).to_bytes())
    assert "is unfinished" in refusal("review", fit, few)


def show(page, name):
    expect(page.locator("h1")).to_have_text(name)


def saved(page, folder):
    expect(page.locator("#saving")).to_have_text("Saved")
    rows = table(folder / "corrections.csv")
    return {row.pop("file"): [float(cell) if cell else None for cell in row.values()] for row in rows}


def place_of(page, point):
    """On the screen, for an image of 160 pixels that is shown whole."""
    box = page.locator("#stage").bounding_box()
    scale = (min(box["width"], box["height"]) - 40) / 160
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]) + (np.array(point) - 79.5) * scale


@pytest.mark.slow
def test_the_whole_loop_in_a_browser(page, start, few, drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    marks, truth = tmp_path / "marks", np.array([face.landmarks[[0, 1, 6]] for face in drawn[:5]])
    server = start("marks", "few")
    page.goto(server.address)
    show(page, "000.png")
    for name in ("left eye", "right eye", "chin"):
        page.fill("[name=landmark]", name)
        page.keyboard.press("Enter")
    expect(page.locator("#points li")).to_have_count(3)
    for row, points in enumerate(truth):
        show(page, f"{row:03}.png")
        for point in points:
            page.mouse.click(*place_of(page, point))
        if row == 2:
            assert len(saved(page, marks)) == 3
            server.kill()
            page.keyboard.press("ArrowUp")
            expect(page.locator("#unsaved")).to_contain_text("Not saved: dfunnel review does not answer")
            page.once("dialog", lambda dialog: dialog.accept())
            page.goto(start("marks", "few").address)
            expect(page.locator("#rows .marked")).to_have_count(3)
            page.click("text=002.png")
        page.keyboard.press("n")
    assert np.abs(np.array([*saved(page, marks).values()]) - truth.reshape(5, -1)).max() < 0.35

    dfunnel(*shlex.split(page.inner_text("#command"))[1:], "--workers", 1)
    dfunnel("ftsm", "fit", "model", "few", "-o", "fit", "--workers", 1)
    page.goto(start("fit", "few").address + "#search=007")
    show(page, "007.png")
    page.keyboard.press("a")
    fitted = [float(cell) for title, cell in table("fit/landmarks.csv")[7].items() if re.search("_[xy]$", title)]
    assert saved(page, tmp_path / "fit") == {"007.png": pytest.approx(fitted, abs=1e-4)}

    # Corrections outlast their folder's job, whether it is run again or replaced.
    files = [shutil.copy(marks / "corrections.csv", "model"), "fit/corrections.csv"]
    before = [*map(table, files)]
    for again in ([], ["--overwrite", "--matcher", "edges"]):
        dfunnel("ftsm", "train", "few", "--landmarks", files[0], "-o", "model", "--workers", 1, *again)
        dfunnel("ftsm", "fit", "model", "few", "-o", "fit", "--workers", 1, *again)
        assert [*map(table, files)] == before


def test_correcting_a_fit_in_a_browser(page, start, fit, few):
    image = np.zeros((160, 160), np.uint8)
    image[50, 40] = 255
    Image.fromarray(image).save(few / f"{MARKUP}.png")
    server, requests, name = start(fit, few), [], f"./{MARKUP}.png"
    page.on("request", lambda request: requests.append(request.url))
    page.goto(server.address)
    show(page, f"{MARKUP}.png")
    expect(page.locator("svg text")).to_have_text(["=<b>ear", "eye"])

    def centre(selector):
        return np.array([float(page.get_attribute(f"{selector} > circle", axis)) for axis in ("cx", "cy")])

    page.keyboard.press("z")
    corner = np.array([page.locator("#stage").bounding_box()[axis] for axis in "xy"])
    drawn = page.evaluate("document.querySelector('canvas').toDataURL()")
    bright = np.argwhere(np.array(Image.open(urlopen(drawn)))[..., 0] > 128)[:, ::-1]
    assert np.abs(bright.mean(axis=0) + 0.5 - centre(".selected")).max() <= 0.5  # the ring is round its pixel
    scale = (centre("[data-name$=ear]") - centre(".selected"))[0] / 60
    assert float(page.get_attribute(".error > circle", "r")) == pytest.approx(3 * scale)

    x, y = (corner + centre(".selected")).round()
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 60, y - 30, steps=3)
    page.mouse.up()
    dragged = [pytest.approx(40 + 60 / scale, abs=0.01), pytest.approx(50 - 30 / scale, abs=0.01)]
    for key in (".", "Shift+ArrowLeft", "ArrowDown", "Alt+ArrowDown"):
        page.keyboard.press(key)
    assert saved(page, fit) == {name: [*dragged, 90, 51.1]}
    page.keyboard.press("m")
    assert saved(page, fit) == {name: [*dragged, None, None]}
    for key in ["Control+z"] * 5:
        page.keyboard.press(key)
    assert saved(page, fit) == {}
    page.keyboard.press("Control+Shift+z")
    page.keyboard.press("n")
    show(page, "000.png")
    page.keyboard.press("a")
    show(page, "001.png")
    assert saved(page, fit) == {"000.png": [40, 50, 100, 50], name: [*dragged, 100, 50]}
    page.reload()
    show(page, "001.png")
    expect(page.locator("#facts")).to_contain_text(MARKUP)

    moved = fit.rename(fit.with_name("moved"))
    fit.write_text("")  # in the folder's place, so that nothing can be saved
    page.keyboard.press("ArrowRight")
    expect(page.locator("#unsaved")).to_contain_text("Not saved")
    fit.unlink()
    moved.rename(fit)
    page.keyboard.press("ArrowRight")
    assert saved(page, fit)["001.png"] == [42, 50, 100, 50]
    expect(page.locator("#unsaved")).to_be_hidden()

    page.keyboard.press("n")
    expect(page.locator("#fault")).to_contain_text("not among the images")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.title() != "ran" and all(url.startswith(server.address) for url in requests)
