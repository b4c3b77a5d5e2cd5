"""The user's own points, IDs, scales and columns are kept: in training, in a fit, in its exports and in its score."""

import csv
import json
import shutil

import numpy as np
import pytest
from helpers import dfunnel, faces, refusal, save, save_landmarks, table

from dfunnel import Refusal, load
from dfunnel.annotations.boxes import find_boxed_images
from dfunnel.annotations.examples import Examples
from dfunnel.cartoons import NAMES
from dfunnel.files.location import Location

SIDE, NEW = 160, faces(5, 1000)
POINTS = np.array([face.landmarks for face in NEW]).round(5)
FEW = np.where(np.arange(len(NAMES))[:, None] < 2, POINTS, np.nan)  # the first two of each face
TITLES = [f"{name}_{axis}" for name in NAMES for axis in "xy"]
EXPORTS = [word for name in ("pts", "tps", "coco", "yolo", "deeplabcut") for word in ("--export", name)]


def record(file, points=(), curve=(), **fields):
    """Of a .tps file."""

    def lines(some):
        return [f"{x:.5f} {SIDE - y:.5f}" if x == x else "-1 -1" for x, y in some]

    curves = ["CURVES=1", f"POINTS={len(curve)}", *lines(curve)] if len(curve) else []
    rest = [f"{key}={value}" for key, value in {"IMAGE": file, **fields}.items()]
    return "\n".join([f"LM={len(points)}", *lines(points), *curves, *rest, ""])


def write(path, *texts):
    path.write_text("".join(texts))
    return path


def write_table(path, rows, names=NAMES, first=("file",)):
    """Each row is its first cells, and then its points."""
    lines = [[*first, *(f"{name}_{axis}" for name in names for axis in "xy")]]
    lines += [[*row[:-1], *(value if value == value else "" for value in np.ravel(row[-1]))] for row in rows]
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(lines)
    return path


def specimens(path):
    """A .tps file's records, with their points and curves together under "xy", as they are written."""
    found = []
    for line in path.read_text().splitlines():
        key, is_field, value = line.partition("=")
        found += [{"xy": []}] * (key == "LM")
        if is_field:
            found[-1][key] = value
        else:
            found[-1]["xy"].append([*map(float, line.split())])
    return found


def points_of(row):
    return np.array([float(row[title] or "nan") for title in TITLES]).reshape(-1, 2)


def examples(images, *files, boxes=None):
    return Examples.read(find_boxed_images(images, boxes and Location.of(boxes)).images, [*map(Location.of, files)])


@pytest.fixture
def true(drawn):
    return np.array([face.landmarks for face in drawn]).round(5)


@pytest.fixture
def digitised(tmp_path, true):
    return write(tmp_path / "a.tps", *(record(f"{i:03}.png", true[i], ID=f"f{i}", SCALE=i + 1) for i in range(6)))


def test_a_later_file_corrects_an_earlier_one(folder, digitised, true, tmp_path):
    moved, names = true + 1, [name.upper() for name in NAMES[::-1]]
    moved[1, 3] = np.nan
    named = write_table(tmp_path / "b.csv", [("000.png", true[0])])
    later = write_table(tmp_path / "c.csv", [("001", moved[1, ::-1]), ("007.png", moved[7, ::-1])], names)
    nose = write_table(tmp_path / "d.csv", [("002.png", "0.5", moved[2, 2])], NAMES[2:3], ("file", "Scale"))
    found = examples(folder, digitised, named, later, nose, write_table(tmp_path / "empty.csv", []))
    expected = np.array([true[0], moved[1], *true[2:6], moved[7]])
    expected[2, 2] += 1
    assert found.names == NAMES
    np.testing.assert_allclose(found.points, expected)
    np.testing.assert_array_equal(found.scales, [1, 2, 0.5, 4, 5, 6, np.nan])


def test_conflicts_are_refused_with_their_cause(folder, truth, digitised, true, tmp_path):
    other = write_table(tmp_path / "b.csv", [("001.png", true[1])], ["snout", *NAMES[1:]])
    with pytest.raises(Refusal, match=rf"b.csv, line 2: .* no landmark called snout, but has {NAMES[0]};"):
        examples(folder, truth, other)
    with pytest.raises(Refusal, match=r"has 15 landmarks, but .*c.tps, line 1 has 14"):
        examples(folder, digitised, write(tmp_path / "c.tps", record("001.png", true[1, 1:])))
    with pytest.raises(Refusal, match="line 2: the scale '2 mm' is not a pixel's length"):
        examples(folder, digitised, write(tmp_path / "d.csv", "file,scale\n001.png,2 mm\n"))


@pytest.mark.parametrize("boxed", [False, True])
def test_one_of_several_objects_is_corrected(drawn, true, tmp_path, boxed):
    images = save(
        tmp_path / "in", [np.hstack([a.image, b.image]) for a, b in zip(drawn[:6:2], drawn[1:6:2], strict=True)]
    )
    true[1::2, :, 0] += SIDE
    first = write(tmp_path / "a.tps", *(record(f"{i // 2:03}.png", true[i], SCALE=i + 1) for i in range(6)))
    boxes = [f"{i // 2:03}.png,{SIDE * (i % 2)},0,{SIDE},{SIDE}\n" for i in range(6)]
    true[[1, 4]] += 2
    later = write_table(tmp_path / "b.csv", [("000.png", "", true[1]), ("002.png", 0, true[4])], first=("file", "part"))
    found = examples(
        images, first, later, boxes=write(tmp_path / "boxes.csv", "file,x,y,w,h\n", *boxes) if boxed else None
    )
    np.testing.assert_allclose(found.points, true[:6])
    assert found.scales.tolist() == [1, 2, 3, 4, 5, 6]


def test_the_commands_take_every_file(few, digitised, true, tmp_path):
    later = write_table(tmp_path / "b.csv", [("006.png", true[6])])
    both = ["--landmarks", digitised, "--landmarks", later]
    assert "from 7 examples" in dfunnel("ftsm", "train", few, *both, "-o", tmp_path / "model").err
    assert load(tmp_path / "model").names_ == NAMES


@pytest.fixture(scope="module")
def fitted(model, tmp_path_factory):
    """Five faces, three blank images and an unreadable one, with every kind of given record."""
    home = tmp_path_factory.mktemp("given")
    images = save(home / "in", [*NEW, *np.zeros((3, SIDE, SIDE), np.uint8)])
    (images / "bad.png").write_bytes(b"")
    (images / "worse.png").write_bytes(b"")
    first = write(
        home / "a.tps",
        record("002.png", POINTS[2], POINTS[2, :3] + 5, ID="whole", SCALE=0.02, COMMENT="torn, at the tip"),
        record("gone.png", POINTS[0], ID="absent", SCALE=0.03),
        record("000.png", POINTS[4], ID="part", SCALE=0.04, VARIABLES="a=1"),
        record("001.png", ID="bare", SCALE=0.05),
        record("bad.png", POINTS[1], ID="unreadable"),
    )
    rows = [("000.png", "=f", FEW[0]), ("005.png", "m", POINTS[0]), ("006.png", "", FEW[0]), ("worse.png", "", FEW[1])]
    later = write_table(home / "b.csv", rows, first=("file", "status"))
    labels = write(home / "c.csv", "file;id;scale\n003.png;listed;0,06\n")
    given = [word for file in (first, later, labels) for word in ("--landmarks", file)]
    command = ["ftsm", "fit", model, images, *given, *EXPORTS, "-o"]
    return home / "out", command, dfunnel(*command, home / "out").err


def test_the_table_keeps_what_was_given(fitted):
    rows = table(fitted[0] / "landmarks.csv")
    assert [row["given"] for row in rows] == ["2", "0", "15", "0", "0", "15", "2", "0", "0", "2"]
    assert [row["status"] for row in rows] == ["ok"] * 6 + ["poor"] * 2 + ["unreadable"] * 2
    assert [row["ID"] for row in rows] == ["part", "bare", "whole", "listed", "", "", "", "", "unreadable", ""]
    assert [row["scale"] for row in rows[:5]] == ["0.04", "0.05", "0.02", "0.06", ""]
    assert (rows[2]["COMMENT"], rows[0]["given_status"]) == ("torn, at the tip", "'=f")
    points = np.array([*map(points_of, rows)])
    np.testing.assert_array_equal(points[[2, 5, 9]], [POINTS[2], POINTS[0], FEW[1]])
    np.testing.assert_array_equal(points[[0, 6], :2], POINTS[[0, 0], :2])
    assert np.abs(points[:5] - POINTS).mean() < 0.5 and np.isfinite(points[:8]).all()


def test_the_tps_keeps_its_specimens_in_their_order(fitted):
    out, _, said = fitted
    found, given = (
        {each["ID"]: each for each in specimens(path)} for path in (out / "landmarks.tps", out.parent / "a.tps")
    )
    assert [name for name in found if name in given] == [*given]
    assert found.keys() - given.keys() == {"listed", "004", "005", "006", "007", "worse"}
    assert all(found[name] == given[name] for name in ("whole", "absent", "unreadable"))
    assert (found["part"]["VARIABLES"], found["bare"]["SCALE"], found["listed"]["SCALE"]) == ("a=1", "0.05", "0.06")
    assert "STATUS" not in found["part"]
    assert np.abs(np.array(found["bare"]["xy"]) * [1, -1] + [0, SIDE] - POINTS[1]).mean() < 0.5
    assert found["007"]["xy"] == [[-1, -1]] * 15 and found["006"]["xy"][2:] == [[-1, -1]] * 13
    assert found["006"]["xy"][:2] == found["part"]["xy"][:2] == found["absent"]["xy"][:2]
    assert "could not fit 3 given records" in said and "missing points for 2 poor fits" in said
    assert "2 in pts, 1 in tps" in said


def test_every_export_has_missing_points_for_a_poor_fit(fitted):
    out = fitted[0]
    assert [(out / f"pts/00{i}.pts").read_text().count("nan nan") for i in (5, 6, 7)] == [0, 13, 15]
    assert (out / "yolo/007.txt").read_text() == ""
    assert (out / "yolo/006.txt").read_text().split()[7::3] == ["2"] * 2 + ["0"] * 16  # a given curve adds three
    rows = {row[0]: row[1:] for row in csv.reader((out / "CollectedData_dfunnel.csv").read_text().splitlines())}
    assert not any(rows["007.png"])
    assert [float(cell) for cell in rows["006.png"] if cell] == POINTS[0, :2].ravel().tolist()
    coco = json.loads((out / "landmarks.json").read_text())
    files = {image["id"]: image["file_name"] for image in coco["images"]}
    marks = {files[each["image_id"]]: each for each in coco["annotations"]}
    assert (marks["007.png"]["keypoints"], marks["007.png"]["bbox"]) == ([0] * 45, [0] * 4)
    assert marks["006.png"]["num_keypoints"] == marks["worse.png"]["num_keypoints"] == 2
    assert (marks["002.png"]["ID"], marks["002.png"]["pixel_size"]) == ("whole", 0.02)
    assert marks["002.png"]["keypoints"][::3] == POINTS[2, :, 0].tolist()


def test_a_lost_export_is_made_from_the_edited_table(fitted, tmp_path):
    out, command = shutil.copytree(fitted[0], tmp_path / "out"), fitted[1]
    before = {each["ID"]: each for each in specimens(out / "landmarks.tps")}
    lines = (out / "landmarks.csv").read_text().replace("007.png,poor", "007.png,ok").splitlines(keepends=True)
    write(out / "landmarks.csv", *(line for line in lines if not line.startswith("001.png")))
    (out / "landmarks.tps").unlink()
    dfunnel(*command, out)
    after = {each["ID"]: each for each in specimens(out / "landmarks.tps")}
    assert [-1, -1] not in after.pop("007")["xy"]
    assert after == {name: each for name, each in before.items() if name not in ("bare", "007")}
    other = write(tmp_path / "c.csv", "file,id\n003.png,renamed\n")
    assert "its landmarks differed" in refusal(*command, out, "--landmarks", other)


def test_training_on_a_fit_passes_over_its_poor_rows(fitted):
    found = examples(fitted[0].parent / "in", fitted[0] / "landmarks.csv")
    assert found.images.names == [f"{i:03}.png" for i in range(6)]
    np.testing.assert_array_equal(found.scales, [0.04, 0.05, 0.02, 0.06, np.nan, np.nan])


def test_evaluate_leaves_out_what_the_fit_was_told(fitted, tmp_path):
    out, truth = shutil.copytree(fitted[0], tmp_path / "out"), save_landmarks(tmp_path / "truth.csv", NEW)
    wrong = write(tmp_path / "wrong.tps", record("001.png", POINTS[1] + 30))
    ended = dfunnel("evaluate", out, "--landmarks", wrong, "--landmarks", truth)
    scores = json.loads(ended.out)
    assert (scores["images"], scores["left_out"], scores["not_scored"]) == (3, 2, 0) and scores["error"] < 1.5
    assert "Left out 2 images" in ended.err
    lines = (out / "landmarks.csv").read_text().splitlines()
    write(out / "landmarks.csv", f"{lines[0]},example\n", *(f"{line},1\n" for line in lines[1:]))
    assert "summary.json" in refusal("evaluate", out, "--landmarks", truth)


def test_a_coco_file_keeps_its_ids_classes_and_flags(model, tmp_path):
    flags = np.r_[1, 2, np.zeros(13)]
    given = {
        "images": [{"id": 70, "file_name": "001.png", "width": SIDE, "height": SIDE}],
        "annotations": [
            {"id": 9, "image_id": 70, "category_id": 4, "keypoints": np.c_[POINTS[1], flags][::-1].ravel().tolist()}
        ],
        "categories": [{"id": 4, "name": "face", "keypoints": NAMES[::-1]}],
    }
    source, images = write(tmp_path / "a.json", json.dumps(given)), save(tmp_path / "in", NEW[:2])
    dfunnel("ftsm", "fit", model, images, "--landmarks", source, "--export", "coco", "-o", tmp_path / "out")
    found = json.loads((tmp_path / "out/landmarks.json").read_text())
    (category,), mark = found["categories"], found["annotations"][1]
    assert (category["id"], category["name"], category["keypoints"]) == (4, "face", [*NAMES])
    assert (mark["id"], mark["image_id"], found["annotations"][0]["category_id"]) == (9, 70, 4)
    assert mark["keypoints"][:6] == [*POINTS[1, 0], 1, *POINTS[1, 1], 2] and mark["num_keypoints"] == 15


def test_points_on_curves_go_back_to_their_curves(model, tmp_path):
    source = write(tmp_path / "a.tps", record("000.png", POINTS[0, :11], POINTS[0, 11:], ID="a"))
    images = save(tmp_path / "in", NEW[:2])
    dfunnel("ftsm", "fit", model, images, "--landmarks", source, "--export", "tps", "-o", tmp_path / "out")
    given, other = specimens(tmp_path / "out/landmarks.tps")
    assert [given] == specimens(source) and (other["LM"], other["POINTS"]) == ("11", "4")


def test_python_takes_arrays_and_paths(model, tmp_path):
    fitter, images = load(model), save(tmp_path / "in", NEW[:2])
    found = fitter.predict(images, landmarks=FEW[:2] + 3)
    np.testing.assert_array_equal(found[:, :2], POINTS[:2, :2] + 3)
    files = [write(tmp_path / f"{i}.tps", record("001.png", POINTS[i])) for i in (0, 1)]
    np.testing.assert_allclose(fitter.align(images, landmarks=files).landmarks[1], POINTS[1], atol=1e-9)
    with pytest.raises(Refusal, match="the model has 15 landmarks, not 3"):
        fitter.align(images, landmarks=POINTS[:2, :3])
    with pytest.raises(Refusal, match="give each object a box"):
        fitter.align(images, landmarks=write(tmp_path / "two.tps", *[record("001.png", POINTS[1])] * 2))
