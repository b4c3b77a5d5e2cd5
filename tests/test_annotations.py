"""Annotations through the commands: nothing is dropped, and what cannot be kept is named."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from helpers import dfunnel, faces, matrices, refusal, save, save_landmarks, table
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from dfunnel import FTSM, load
from dfunnel.annotations.examples import Examples
from dfunnel.annotations.landmarks import read_landmarks
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import move, scale_of
from dfunnel.images.listing import find_images

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # pycocotools'
CORNERS = np.array([[60, 50], [110, 62], [100, 120], [52, 100]])


@pytest.fixture
def turned(run, tmp_path):
    """A run whose first image is mirrored, turned and enlarged, and whose last has been dropped."""
    shutil.copytree(run, tmp_path / "run")
    header, first, *rows = (line.split(",") for line in (run / "transforms.csv").read_text().splitlines())
    first[header.index("m00") : header.index("m12") + 1] = map(str, [-0.6, 1.1, 40, 1.1, 0.6, -60])
    (tmp_path / "run/transforms.csv").write_text("\n".join(map(",".join, [header, first, *rows[:-1]])))
    return tmp_path / "run"


@pytest.fixture
def document():
    region = cv2.fillPoly(np.zeros((160, 160), np.uint8), [CORNERS], 1)
    counts = rle.encode(np.asfortranarray(region))["counts"].decode()
    runs = np.diff(np.flatnonzero(np.diff(np.r_[1, region.T.ravel(), 1]))).tolist()
    body = {"id": 31, "image_id": "a", "category_id": 5, "score": 0.75, "iscrowd": 0, "bbox": [52, 50, 58, 70]}
    body |= {"keypoints": [80, 80, 2, 2, 3, 2, 0, 0, 0], "segmentation": [CORNERS.ravel().tolist()], "area": 2700}
    body |= {"face_kpts": [70, 75, 1], "attributes": {"sex": "f"}}
    crowd = {"image_id": "a", "category_id": 9, "iscrowd": 1, "bbox": [52, 50, 59, 71], "area": int(region.sum())}
    names = {"a": "000.png", "unmarked": "001.png", "dropped": "063.png"}
    return {
        "info": {"year": 2020},
        "images": [
            {"id": id, "file_name": name, "width": 160, "height": 160, "license": 3} for id, name in names.items()
        ],
        "annotations": [
            body,
            crowd | {"id": 32, "segmentation": {"size": [160, 160], "counts": counts}},
            crowd | {"id": 33, "segmentation": {"size": [160, 160], "counts": runs}},
            body | {"id": 34, "image_id": "dropped"},
        ],
        "categories": [
            {"id": 5, "name": "face", "keypoints": ["a", "b", "c"], "skeleton": [[0, 1]], "supercategory": "head"},
            {"id": 9, "name": "crowd"},
            {"id": 11, "name": "unused"},
        ],
    }


def test_coco_keeps_everything_and_agrees_with_the_aligned_images(turned, document, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps(document))
    said = dfunnel("points", turned, tmp_path / "in.json", "-o", tmp_path / "out.json").err
    assert "Wrote 3 annotations" in said and "left out 1 annotation" in said and "063.png" in said
    before, after, matrix = COCO(tmp_path / "in.json"), COCO(tmp_path / "out.json"), matrices(turned)[0]
    assert after.dataset["images"] == document["images"][:2] and [*after.anns] == [31, 32, 33]
    assert all(after.dataset[key] == document[key] for key in ("info", "categories"))
    for id, moved in after.anns.items():
        given, mask = before.anns[id], after.annToMask(moved)
        assert all(moved[key] == given[key] for key in given.keys() & {"score", "iscrowd", "attributes", "category_id"})
        expected = cv2.warpAffine(before.annToMask(given).astype(np.float32), matrix, (160, 160))
        centres = [np.average(np.indices(each.shape).reshape(2, -1), 1, each.ravel()) for each in (mask, expected)]
        assert np.abs(mask - expected).sum() < 0.03 * mask.sum() and np.abs(np.subtract(*centres)).max() < 0.15
        np.testing.assert_allclose(moved["bbox"], rle.toBbox(after.annToRLE(moved)), atol=1.5)
        assert moved["area"] == pytest.approx(given["area"] * scale_of(matrix) ** 2, rel=0.01)
    keypoints = np.reshape(after.anns[31]["keypoints"], (3, 3))
    np.testing.assert_allclose(keypoints[:2, :2], move(matrix, np.array([[80, 80], [2, 3]])), atol=1e-3)
    assert keypoints[:, 2].tolist() == [2, 1, 0] and after.anns[31]["num_keypoints"] == 2
    np.testing.assert_allclose(after.anns[31]["face_kpts"], [*move(matrix, np.array([[70, 75]]))[0], 1], atol=1e-3)

    dfunnel("points", turned, tmp_path / "out.json", "-o", tmp_path / "back.json", "--inverse")
    back = COCO(tmp_path / "back.json")
    np.testing.assert_allclose(back.anns[31]["segmentation"], [CORNERS.ravel()], atol=1e-3)
    assert rle.iou([back.annToRLE(back.anns[32])], [before.annToRLE(before.anns[32])], [0]).item() > 0.98


def test_what_a_format_cannot_hold_is_named(turned, document, tmp_path):
    (source := tmp_path / "in.json").write_text(json.dumps(document))
    assert "csv cannot hold the polygons, masks" in dfunnel("points", turned, source, "-o", tmp_path / "out.csv").err
    first, second, _ = table(tmp_path / "out.csv")
    assert (first["id"], first["score"], first["category"], second["a_x"]) == ("31", "0.75", "face", "")
    assert "cannot hold the boxes" in refusal("points", turned, source, "-o", tmp_path / "o.tps", "--category", "crowd")
    assert "has crowd, face" in refusal("points", turned, source, "-o", tmp_path / "o.tps", "--category", "dog")

    dfunnel("points", turned, source, "-o", tmp_path / "labels", "--format", "yolo")
    (line,) = (tmp_path / "labels/000.txt").read_text().splitlines()
    centre = move(matrices(turned)[0], np.array([[80, 80]]))[0] / 160
    np.testing.assert_allclose(np.array(line.split(), float)[5:], [*centre, 2, 0, 0, 0, 0, 0, 0], atol=1e-6)
    assert yaml.safe_load((tmp_path / "labels/data.yaml").read_text())["kpt_shape"] == [3, 3]
    assert (tmp_path / "labels/001.txt").read_text() == ""


def test_a_table_keeps_its_corners_and_states_the_new_size(run, tmp_path):
    header = "filename,width,height,class,xmin,ymin,xmax,ymax"
    (tmp_path / "in.csv").write_text(f"{header}\n002.png,320,320,eye,120,140,160,160\n")
    dfunnel("points", run, tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    (row,) = table(tmp_path / "out.csv")
    centre = [(float(row[f"{axis}min"]) + float(row[f"{axis}max"]) - 1) / 2 for axis in "xy"]
    np.testing.assert_allclose(centre, move(matrices(run)[2], np.array([[69.5, 74.5]]))[0], atol=1e-3)
    assert (row["width"], row["height"], row["class"]) == ("160", "160", "eye")


def test_only_marks_on_the_mean_go_to_every_image(run, tmp_path):
    (source := tmp_path / "in.csv").write_text("Foto,a_x,a_y\n003,50,60\nMean,50,60\n")
    assert "Wrote 1 annotation" in dfunnel("points", run, source, "-o", tmp_path / "1.csv", "--inverse").err
    source.write_text(" ,Label,Area,X,Y\n1,mean.png,0,50,60\n2,mean.png,0,70,60\n")
    assert "Wrote 64" in dfunnel("points", run, source, "-o", tmp_path / "2.json", "--inverse").err
    assert len(COCO(tmp_path / "2.json").anns) == 64
    source.write_text("tube,a_x,a_y\nT1,50,60\nT2,50,60\n")
    assert "tube" in refusal("points", run, source, "-o", tmp_path / "3.csv", "--inverse")


def test_a_run_knows_its_split_and_its_images_orientation(run, drawn, tmp_path):
    (tmp_path / "train").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(drawn[0].image)).save(tmp_path / "train/1.png", exif=exif)
    dfunnel("funnel", run, tmp_path / "train", "-o", tmp_path / "out")
    box = "<box left='0' top='0' width='9' height='9'><part name='0' x='{}' y='{}'/></box>"
    images = (
        f"<image file='test/1.png'>{box.format(1, 2)}</image><image file='train/1.png'>{box.format(70, 99)}</image>"
    )
    (tmp_path / "in.xml").write_text(f"<dataset><images>{images}</images></dataset>")
    dfunnel("points", tmp_path / "out", tmp_path / "in.xml", "-o", tmp_path / "out.csv")
    (row,) = table(tmp_path / "out.csv")
    expected = move(matrices(run)[0], np.array([[60, 70]]))[0]
    np.testing.assert_allclose([float(row["p0_x"]), float(row["p0_y"])], expected, atol=0.05)


def tps(drawn, curves):
    def block(points):
        return f"{len(points)}\n" + "".join(f"{x} {160 - y}\n" for x, y in points)

    records = [
        f"LM={block(face.landmarks[:3])}CURVES=1\nPOINTS={block(face.landmarks[3 : 3 + count])}"
        f"IMAGE={i:03}.png\nID=f{i}\n"
        for i, (face, count) in enumerate(zip(drawn, curves, strict=False))
    ]
    return "".join(records) + "LM=0\nIMAGE=020.png\n"


def test_curves_reach_a_table_and_are_learned_if_their_counts_agree(run, folder, drawn, tmp_path):
    (source := tmp_path / "in.tps").write_text(tps(drawn, [4] * 6))
    images, truth = find_images(folder).images, np.array([face.landmarks[:7] for face in drawn[:6]])
    np.testing.assert_allclose(Examples.read(images, Location.of(source)).points, truth)
    dfunnel("points", run, source, "-o", tmp_path / "out.csv")
    shapes = read_landmarks(Location.of(tmp_path / "out.csv")).shapes
    np.testing.assert_allclose([shape.points for shape in shapes], move(matrices(run)[:6], truth), atol=1e-3)
    assert shapes[5].columns == {"ID": "f5"}
    source.write_text(tps(drawn, [4] * 5 + [5]))
    examples = Examples.read(images, Location.of(source))
    assert len(examples.names) == 3 and "left out the curves" in examples.notes[-1]


def test_training_chooses_among_classes_and_passes_over_absent_images(few, drawn, tmp_path):
    images = [{"id": i, "file_name": f"{i:03}.png"} for i in range(10)]
    marks = [np.c_[face.landmarks[:3], [2] * 3].ravel().tolist() for face in drawn[:10]]
    annotations = [{"image_id": i, "category_id": 1, "keypoints": some} for i, some in enumerate(marks)]
    annotations += [{"image_id": 0, "category_id": 2, "keypoints": [5, 6, 2]}, {"image_id": 0, "category_id": 3}]
    categories = [{"id": 1, "name": "face", "keypoints": [*"abc"], "skeleton": [[0, 1], [1, 2]]}]
    categories += [{"id": 2, "name": "pin", "keypoints": ["tip"]}, {"id": 3, "name": "ruler"}]
    (file := tmp_path / "a.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    assert "face, pin have different" in refusal("ftsm", "train", few, "--landmarks", file, "-o", tmp_path / "model")
    with pytest.warns(UserWarning, match="left out 2 annotations"):
        model = FTSM(category="Face").fit(few, file).model_
    assert (model.names, model.examples, model.pose.segments.tolist()) == (("a", "b", "c"), 8, [[0, 1], [1, 2]])


def test_yolo_boxes_through_a_funnel(run, drawn, tmp_path):
    save(tmp_path / "photos", [np.hstack([drawn[0].image, drawn[1].image])])
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/000.txt").write_text("0 0.25 0.5 0.5 1\n1 0.1 0.1 0.1 0.1\n0 0.75 0.5 0.5 1\n")
    (tmp_path / "labels/absent.txt").write_text("0 0.25 0.5 0.5 1\n")
    dfunnel(
        "funnel", run, tmp_path / "photos", "--boxes", tmp_path / "labels", "--category", "0", "-o", tmp_path / "out"
    )
    boxes = [(row["box_left"], row["box_width"], row["status"]) for row in table(tmp_path / "out/transforms.csv")]
    assert boxes == [("0", "160", "ok"), ("160", "160", "ok")]


def test_a_fit_is_exported_for_yolo_and_deeplabcut(model, tmp_path):
    images = save(tmp_path / "images", new := faces(3, 300))
    dfunnel("ftsm", "fit", model, images, "-o", tmp_path / "fit", "--export", "yolo", "--export", "deeplabcut")
    for name in ("yolo", "CollectedData_dfunnel.csv"):
        shapes = [shape.in_pixels((160, 160)) for shape in read_landmarks(Location.of(tmp_path / "fit" / name)).shapes]
        assert np.abs([shape.points for shape in shapes] - np.array([face.landmarks for face in new])).mean() < 1
        assert shapes[0].labels == load(model).names_
    assert (
        "already holds"
        in dfunnel(
            "ftsm", "fit", model, images, "-o", tmp_path / "fit", "--export", "yolo", "--export", "deeplabcut"
        ).err
    )


def test_a_leading_space_or_a_carriage_return_is_part_of_a_name(run, drawn, tmp_path):
    names = ["\ra.png", " a.png", "a\rb.png", "a\nb.png", "a.png"]
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        for name, face in zip(names, drawn, strict=False):
            Image.fromarray(face.image).save(
                tmp_path / folder / name.replace("png", "png" if folder == "images" else "bmp")
            )
    dfunnel("funnel", run, tmp_path / "images", "-o", out := tmp_path / "out")
    dfunnel("apply", out, tmp_path / "masks", "-o", tmp_path / "applied")
    np.testing.assert_allclose(matrices(tmp_path / "applied"), matrices(out))
    (tmp_path / "in.csv").write_text("file,a_x,a_y\n" + "".join(f'"{name}",50,60\n' for name in names), newline="")
    dfunnel("points", out, tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    dfunnel("points", out, tmp_path / "out.csv", "-o", tmp_path / "back.csv", "--inverse")
    moved, back = (
        [[float(row["a_x"]), float(row["a_y"])] for row in table(tmp_path / name)] for name in ("out.csv", "back.csv")
    )
    np.testing.assert_allclose(moved, move(matrices(run)[:5], np.array([[50, 60]]))[:, 0], atol=0.3)
    np.testing.assert_allclose(back, [[50, 60]] * 5, atol=1e-3)


def test_marks_that_miss_their_images_are_refused(run, folder, drawn, tmp_path):
    source = save_landmarks(tmp_path / "in.csv", [replace(face, landmarks=4 * face.landmarks) for face in drawn[:8]])
    for command in (
        ("points", run, source, "-o", tmp_path / "out.csv"),
        ("evaluate", run, "--landmarks", source),
        ("ftsm", "train", folder, "--landmarks", source, "-o", tmp_path / "model"),
    ):
        assert ("about 4" if "train" in command else "lie outside their images") in refusal(*command)
