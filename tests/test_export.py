"""`export`: every sample's image, mask and landmarks agree, in each format and whatever is missing."""

import csv
import errno
import io
import json
import os
import shutil
import zipfile
from urllib.parse import unquote

import cv2
import numpy as np
import pytest
import tifffile
import webdataset
import xarray
from helpers import contents, dfunnel, matrices, refusal, save, table
from PIL import Image

import dfunnel as library
from dfunnel.cartoons import NAMES
from dfunnel.geometry.matrices import move
from dfunnel.runtime.progress import Progress

MARKED = [0, 1, 4]  # landmarks that are far enough apart to be drawn
DELETED, POOR, UNMASKED = {2, 30}, 7, 5


def dotted(face):
    """A label round each of some landmarks."""
    y, x = np.indices(face.mask.shape)
    discs = [np.hypot(x - cx, y - cy) < 6 for cx, cy in face.landmarks[MARKED]]
    return np.select(discs, [10, 20, 30]).astype(np.uint8)


def centres(mask):
    return np.array([np.argwhere(mask == label).mean(axis=0)[::-1] for label in (10, 20, 30)])


def points_of(row):
    return np.array([[float(row[f"{name}_{axis}"] or "nan") for axis in "xy"] for name in NAMES])


def rewrite(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def results(out):
    return {name: data for name, (data, _) in contents(out).items()}


def edit(run, target):
    """As a user does: delete rows, mark one poor, and sort by quality."""
    shutil.copytree(run, target)
    rows = table(target / "transforms.csv")
    rows[POOR]["status"] = "poor"
    kept = [row for at, row in enumerate(rows) if at not in DELETED]
    rewrite(target / "transforms.csv", sorted(kept, key=lambda row: float(row["quality"])))
    return target


@pytest.fixture(scope="module")
def masks(tmp_path_factory, drawn):
    folder = save(tmp_path_factory.mktemp("export") / "masks", map(dotted, drawn))
    (folder / f"{UNMASKED:03}.png").unlink()
    return folder


@pytest.fixture(scope="module")
def edited(run, masks):
    return edit(run, masks.parent / "edited")


@pytest.fixture(scope="module")
def fit(model, folder, masks):
    dfunnel("ftsm", "fit", model, folder, "-o", masks.parent / "fit")
    return masks.parent / "fit"


def read_files(out):
    landmarks = {row["file"]: points_of(row) for row in table(out / "landmarks.csv")}
    for row in table(out / "transforms.csv"):
        assert row["has_masks"] == str(int(bool(row["masks_file"])))
        mask = np.array(Image.open(out / row["masks_file"])) if row["masks_file"] else None
        yield row["file"], np.array(Image.open(out / row["aligned_file"])), mask, landmarks[row["file"]]


def read_tar(out):
    shards = webdataset.WebDataset([*map(str, sorted(out.glob("*.tar")))], shardshuffle=False)
    for sample, row in zip(shards, table(out / "transforms.csv"), strict=True):
        image, mask = (
            sample.get(key) and np.array(Image.open(io.BytesIO(sample[key]))) for key in ("png", "masks.png")
        )
        fields = json.loads(sample["json"])
        assert sample["__key__"] == row["key"]
        yield fields["file"], image, mask, np.array(fields["landmarks"])


def read_zarr(out):
    group = xarray.open_zarr(out).load()
    assert group.landmark.values.tolist() == [*NAMES]
    for sample in (group.isel(image=row) for row in range(group.sizes["image"])):
        assert sample.has_masks or not sample.masks.any()
        mask = sample.masks.values if sample.has_masks else None
        yield sample.file.item(), sample.aligned.values, mask, sample.landmarks.values


READERS = {"files": read_files, "tar": read_tar, "zarr": read_zarr}


@pytest.mark.parametrize("format", READERS)
def test_samples_agree_with_a_mask_missing_and_rows_deleted(edited, folder, masks, truth, drawn, tmp_path, format):
    out, options = tmp_path / "set", ("--with", f"masks={masks}", "--landmarks", truth, "--size", "200x180")
    told = dfunnel("export", edited, folder, "-o", out, "--format", format, *options).err
    assert "has_masks is 0 for 1 sample, such as 005.png" in told and "such as 007.png" in told

    samples, wanted = (
        [*READERS[format](out)],
        [row["file"] for row in table(edited / "transforms.csv") if row["status"] == "ok"],
    )
    assert [sample[0] for sample in samples] == wanted == [row["file"] for row in table(out / "transforms.csv")]
    assert len(wanted) > 55 and not {"002.png", "007.png", "030.png"} & {*wanted}
    for (file, image, mask, points), matrix in zip(samples, matrices(out), strict=True):
        face = drawn[int(file[:3])]
        assert np.abs(image.astype(int) - cv2.warpAffine(face.image, matrix, (200, 180))).max() <= 1
        np.testing.assert_allclose(points, move(matrix, face.landmarks), atol=0.005)
        assert (mask is None) == (file == "005.png")
        assert mask is None or np.abs(centres(mask) - points[MARKED]).max() < 0.6


def test_a_dense_run_in_a_chosen_frame_still_agrees(folder, masks, truth, tmp_path):
    dfunnel("congeal", folder, "-o", run := tmp_path / "run", "--dense", "--no-images", "--sample", 24)
    dfunnel("points", run, truth, "-o", tmp_path / "on-mean.csv")
    on_mean = {row["file"]: points_of(row) for row in table(tmp_path / "on-mean.csv")}
    (tmp_path / "frame.csv").write_text("x,y,to_x,to_y\n40,40,30,20\n120,40,130,50\n")
    (places := tmp_path / "places").mkdir()  # each pixel holds its own x and y
    for index in range(64):
        tifffile.imwrite(
            places / f"{index:03}.tif",
            np.float32(np.dstack([*np.indices((160, 160))[::-1], np.ones((160, 160))])),
            photometric="rgb",
        )
    options = (
        "--with",
        f"masks={masks}",
        "--with",
        f"places={places}",
        "--landmarks",
        truth,
        "--frame",
        tmp_path / "frame.csv",
    )
    true = {row["file"]: points_of(row) for row in table(truth)}
    dfunnel("export", edit(run, tmp_path / "edited"), folder, "-o", out := tmp_path / "set", *options)
    for file, _, mask, points in read_files(out):
        wanted = (on_mean[file] @ [1, 1j] - (40 + 40j)) * (100 + 30j) / 80 + (30 + 20j)
        assert np.abs(points @ [1, 1j] - wanted).max() < 0.5
        assert mask is None or mask[*points[MARKED].round().astype(int).T[::-1]].tolist() == [10, 20, 30]
        shown = tifffile.imread(out / f"places/{file[:3]}.tif")
        found = cv2.remap(shown, np.float32(points[None, MARKED]), None, cv2.INTER_LINEAR)[0, :, :2]
        np.testing.assert_allclose(found, true[file][MARKED], atol=0.1)

    dfunnel("points", out, out / "landmarks.csv", "--inverse", "-o", tmp_path / "back.csv")
    assert max(np.abs(points_of(row) - true[row["file"]]).max() for row in table(tmp_path / "back.csv")) < 0.01


@pytest.mark.parametrize("options", [(), ("--size", "64x48"), ("--crop", "--fill", "edge", "--interpolation", "cubic")])
def test_it_frames_images_as_funnel_would_have(run, few, tmp_path, options):
    dfunnel("funnel", run, few, "-o", tmp_path / "plain", "--no-images")
    dfunnel("funnel", run, few, "-o", direct := tmp_path / "direct", *options)
    dfunnel("export", tmp_path / "plain", few, "-o", out := tmp_path / "set", *options)
    np.testing.assert_allclose(matrices(out), matrices(direct), atol=1e-6)
    for name in ("aligned/003.png", "mean.tiff"):
        ours, theirs = (cv2.imread(each / name, cv2.IMREAD_UNCHANGED).astype(float) for each in (out, direct))
        np.testing.assert_allclose(ours, theirs, atol=1)


def test_two_landmarks_land_on_their_places_with_corrections(fit, folder, tmp_path):
    shutil.copytree(fit, fit := tmp_path / "fit")
    (fit / "corrections.csv").write_text(f"file,{NAMES[0]}_x,{NAMES[0]}_y\n003.png,20,30\n")
    (tmp_path / "frame.csv").write_text(
        f"Eyes\nTo_X;to_y;Name\n38,25;51,5;{NAMES[0].upper()}\n\n73,5;51,5;{NAMES[1]}\n"
    )
    summary = library.export(fit, folder, out := tmp_path / "set", frame=tmp_path / "frame.csv", size=(112, 112))
    assert summary.counts == {"ok": 64, "poor": 0, "unreadable": 0}
    assert Image.open(out / "aligned/000.png").size == (112, 112)

    places, fitted = [[38.25, 51.5], [73.5, 51.5]], np.array([*map(points_of, table(fit / "landmarks.csv"))])
    fitted[3, 0] = 20, 30
    assert np.abs(move(matrices(out), fitted)[:, :2] - places).max() < 1e-4
    np.testing.assert_allclose([*map(points_of, table(out / "landmarks.csv"))], move(matrices(out), fitted), atol=1e-3)


def test_every_batch_of_a_model_gets_the_same_frame(model, fit, folder, few, tmp_path):
    dfunnel("ftsm", "fit", model, few, "-o", tmp_path / "later")
    dfunnel("export", tmp_path / "later", few, "-o", tmp_path / "some")
    dfunnel("export", fit, folder, "-o", tmp_path / "all")
    np.testing.assert_allclose(matrices(tmp_path / "some"), matrices(tmp_path / "all")[:8], atol=0.01)
    points = np.array([*map(points_of, table(tmp_path / "all/landmarks.csv"))])
    assert points.std(axis=0).mean() < 5 and points.min() > 0 and points.max() < 256


@pytest.mark.parametrize("format", READERS)
def test_larger_copies_and_damaged_files(run, drawn, masks, truth, tmp_path, format):
    save(large := tmp_path / "large", [cv2.resize(face.image, None, fx=2, fy=2) for face in drawn[:5]])
    (large / "001.png").write_bytes(b"damaged")
    with zipfile.ZipFile(tmp_path / "masks.zip", "w") as archive:
        for name in ("000.png", "001.png", "002.png"):
            archive.write(masks / name, name)
        archive.writestr("003.png", b"damaged")
    options = "--with", f"masks={tmp_path / 'masks.zip'}", "--landmarks", truth, "--format", format
    told = dfunnel("export", run, large, "-o", out := tmp_path / "set", *options).err
    assert "4 ok, 0 poor, 1 unreadable" in told and "not among the images, such as 005.png" in told

    rows = table(out / "transforms.csv")
    assert [row["has_masks"] for row in rows] == [*"10100"]
    assert "not in an image format" in rows[3]["masks_reason"] and rows[4]["masks_reason"] == "it has no companion"
    assert format != "zarr" or np.isnan(xarray.open_zarr(out).landmarks[1]).all()
    wanted = move(matrices(run)[0], drawn[0].landmarks)
    np.testing.assert_allclose(move(matrices(out)[0], 2 * drawn[0].landmarks + 0.5), wanted, atol=1e-4)
    assert [row["file"] for row in table(out / "landmarks.csv")] == ["000.png", "002.png", "003.png", "004.png"]
    assert tifffile.imread(out / "count.tiff").max() == 4
    if format == "tar":
        samples = [
            *webdataset.WebDataset([*map(str, sorted(out.glob("*.tar")))], shardshuffle=False, empty_check=False)
        ]
        assert [int(sample["__key__"]) for sample in samples] == [0, 2, 3, 4]
        np.testing.assert_allclose(json.loads(samples[0]["json"])["matrix"], matrices(out)[0], atol=1e-6)


def test_several_objects_with_boxes_and_regions(run, few, tmp_path):
    def thing(number, image, x):
        region = [[x, 20, x + 30, 20, x + 30, 60]]
        marks = {"bbox": [x, 20, 30, 40], "segmentation": region, "keypoints": [x, 25, 2, 0, 0, 0]}
        return {"id": number, "image_id": image, "category_id": 1, **marks}

    images = [{"id": at, "file_name": f"{at:03}.png", "width": 160, "height": 160} for at in range(3)]
    things, kinds = (
        [thing(1, 2, 40), thing(2, 0, 50), thing(3, 2, 90)],
        [{"id": 1, "name": "a", "keypoints": ["p", "q"]}],
    )
    (coco := tmp_path / "coco.json").write_text(
        json.dumps({"images": images, "annotations": things, "categories": kinds})
    )
    for format in READERS:
        dfunnel("export", run, few, "-o", tmp_path / format, "--landmarks", coco, "--format", format)
    dfunnel("points", run, coco, "-o", tmp_path / "points.json")
    carried = json.loads((tmp_path / "points.json").read_text())["annotations"]
    exported = json.loads((tmp_path / "files/landmarks.json").read_text())["annotations"]
    assert {each["id"]: each["segmentation"] for each in exported} == {
        each["id"]: each["segmentation"] for each in carried
    }

    group = xarray.open_zarr(tmp_path / "zarr").load()
    assert group.objects.values.tolist() == [1, 0, 2, 0, 0, 0, 0, 0]
    assert group.visibility.values[0].tolist() == [[2, 0], [0, 0]]
    np.testing.assert_allclose(group.box[2, 1], carried[2]["bbox"], atol=0.01)
    sample = next(iter(webdataset.WebDataset([str(tmp_path / "tar/shard-000000.tar")], shardshuffle=False).decode()))[
        "json"
    ]
    assert sample["category"] == ["a"] and sample["landmarks"][0][1] == [None, None]


@pytest.mark.parametrize(
    ("format", "lost"), [("files", "masks/003.png"), ("tar", "shard-000002.tar"), ("zarr", "masks/c.1.0.0")]
)
def test_what_is_lost_is_made_again_and_other_inputs_are_another_job(run, few, masks, tmp_path, format, lost):
    shutil.copytree(masks, masks := tmp_path / "masks")
    command = "export", run, few, "-o", (out := tmp_path / "set"), "--with", f"masks={masks}", "--format", format
    dfunnel(*command)
    before = results(out)
    (out / lost).unlink()
    dfunnel(*command, "--workers", 1)
    assert results(out) == before
    shutil.copy(masks / "000.png", masks / "005.png")
    assert "its companions differed" in refusal(*command)


@pytest.mark.parametrize("format", READERS)
def test_a_stopped_export_resumes_and_follows_an_image_that_changes(run, folder, masks, tmp_path, monkeypatch, format):
    images, advance, calls = shutil.copytree(folder, tmp_path / "images"), Progress.advance, []
    command = "export", run, images, "--with", f"masks={masks}", "--format", format, "--size", "48", "-o"

    def interfere(action):
        def advancing(progress, rows):
            advance(progress, rows)
            if progress.name == "export" and progress.done >= 32 and action not in calls:
                calls.append(action)
                action()

        monkeypatch.setattr(Progress, "advance", advancing)

    def fail():
        raise OSError(errno.ENOSPC, "full")

    interfere(fail)
    dfunnel(*command, tmp_path / "resumed", status=1)
    first = min(
        path for path in (tmp_path / "resumed").rglob("*") if path.name in ("000.png", "shard-000000.tar", "c.0.0.0")
    )
    first.write_bytes(bytes(first.stat().st_size))  # as after a power cut
    assert "Resuming" in dfunnel(*command, tmp_path / "resumed").err
    dfunnel(*command, tmp_path / "whole")
    assert results(tmp_path / "resumed") == results(tmp_path / "whole")

    interfere(lambda: shutil.copy(images / "060.png", images / "001.png"))
    dfunnel(*command, tmp_path / "changed")
    dfunnel(*command, tmp_path / "fresh")
    assert results(tmp_path / "changed") == results(tmp_path / "fresh") != results(tmp_path / "whole")


@pytest.mark.parametrize(
    ("options", "frame", "cause"),
    [
        (["--with", "masks"], "", "takes a name and images"),
        (["--with", "../x=y"], "", "a letter and then"),
        (["--with", "Aligned=y"], "", "is taken"),
        (["--with", "a=y", "--with", "A=y"], "", "is taken"),
        (["--keep", "some"], "", "keep must be ok or all"),
        (["--fill", "nan", "--image-format", "png"], "", "PNG cannot hold"),
        ([], "name,to_x,to_y\na,1,2\nb,3,4", "x,y,to_x,to_y, as needed for a run"),
        ([], "x,y,to_x,to_y\n40,40,30,20", "two rows or more"),
        ([], "x,y,to_x,to_y\n40,40,30,20\n40,40,60,20", "the same in every row"),
        ([], "x,y,to_x,to_y\n40,40,.3,.2\n60,40,.6,.2", "not fractions"),
        ([], "x,y,to_x,to_y\n40,40,30,\n60,40,60,20", "line 2"),
        ([], "x,y,to_x,to_y\n40,40,300,400\n60,40,600,400", "choose its --size"),
        (["--crop"], "x,y,to_x,to_y\n40,40,30,20\n60,40,60,20", "cannot go with --crop"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(run, folder, tmp_path, options, frame, cause):
    (tmp_path / "frame.csv").write_text(frame)
    options = options + ["--frame", tmp_path / "frame.csv"] * bool(frame)
    assert cause in refusal("export", run, folder, "-o", tmp_path / "set", *options)
    assert not (tmp_path / "set").exists()


def test_odd_names_keep_their_samples_together(run, drawn, tmp_path):
    names = ["a.b.png", "=1+1.png", os.fsdecode(b"caf\xe9.png"), "deep/er/a.png", "a.png", "a.bmp"]
    for name, face in zip(names, drawn, strict=False):
        for folder, pixels in (("images", face.image), ("masks", dotted(face))):
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / folder / name)
    dfunnel("funnel", run, tmp_path / "images", "-o", tmp_path / "run", "--no-images")
    for format in READERS:
        options = (
            "--with",
            f"masks={tmp_path / 'masks'}",
            "--format",
            format,
            *["--image-format=png"] * (format != "zarr"),
        )
        dfunnel("export", tmp_path / "run", tmp_path / "images", "-o", tmp_path / format, *options)
        assert [row["has_masks"] for row in table(tmp_path / format / "transforms.csv")] == ["1"] * 6
    wanted = xarray.open_zarr(tmp_path / "zarr").masks.values
    for row, mask in zip(table(tmp_path / "files/transforms.csv"), wanted, strict=True):
        assert np.array_equal(
            Image.open(tmp_path / "files" / unquote(row["masks_file"], errors="surrogateescape")), mask
        )


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_palettes_indices_are_one_channel(run, few, drawn, tmp_path, suffix):
    (masks := tmp_path / "masks").mkdir()
    for index, face in enumerate(drawn[:8]):
        (mask := Image.fromarray(face.mask)).putpalette(np.random.default_rng(0).bytes(15))
        mask.save(masks / f"{index:03}{suffix}")
    dfunnel("export", run, few, "-o", tmp_path / "set", "--with", f"masks={masks}", "--format", "zarr")
    dfunnel("apply", run, masks, "-o", tmp_path / "stack", "--format", "stack")
    found = xarray.open_zarr(tmp_path / "set").masks.values
    assert found.shape == (8, 160, 160) and found.max() == 4
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "stack/aligned.tiff")[:8], found)


def test_a_split_keeps_its_own_rows_though_its_names_recur(run, drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "images", drawn[:2])
    save(tmp_path / "images/b", drawn[2:4])
    dfunnel("funnel", run, "images", "-o", "run")
    (tmp_path / "lists").mkdir()
    for file, start in {"a.txt": "images", "lists/b.txt": "../images", "lists/c.txt": tmp_path / "images"}.items():
        (tmp_path / file).write_text(f"{start}/b/000.png\n{start}/b/001.png\n")
    for split in ("a.txt", "lists/b.txt", "lists/c.txt", "images/b", "images/b/*.png"):
        dfunnel("export", "run", split, "-o", "set", "--overwrite")
        assert [row["file"] for row in table("set/transforms.csv")] == ["b/000.png", "b/001.png"]
        np.testing.assert_array_equal(matrices(tmp_path / "set"), matrices(tmp_path / "run")[2:])
    save(tmp_path / "images/b", [face.mask for face in drawn[2:4]], ".tif")
    dfunnel("apply", "run", "images/b/*.tif", "-o", "masks")
    np.testing.assert_array_equal(matrices(tmp_path / "masks"), matrices(tmp_path / "run")[2:])

    save(tmp_path / "labels/b", [face.mask for face in drawn[2:4]])
    shutil.copytree("images", "copy", ignore=shutil.ignore_patterns("*.tif"))
    for command in (("apply", "run", "labels/b"), ("export", "run", "copy/b", "--with", "masks=labels/b")):
        dfunnel(*command, "-o", "part", "--overwrite")
        np.testing.assert_array_equal(matrices(tmp_path / "part"), matrices(tmp_path / "run")[2:])
    assert "could be a companion of 000.png" in refusal("apply", "run", "images/b/*.png", "-o", "unclear")
    assert "compare new/images/000.png" in refusal(
        "export", "run", save(tmp_path / "images/new/images", drawn[:2]), "-o", "new"
    )


def test_another_split_is_refused_and_changed_files_are_told(run, drawn, tmp_path):
    train, val = save(tmp_path / "train/images", drawn[:2]), save(tmp_path / "val/images", drawn[2:4])
    dfunnel("funnel", run, train, "-o", own := tmp_path / "run", "--no-images")
    for command in ("export", "apply"):
        assert "is of the split val" in refusal(command, own, val, "-o", tmp_path / "set")
    (train / "000.png").touch()
    assert "not as they were" not in dfunnel("export", own, train, "-o", tmp_path / "set").err
    shutil.copy(val / "000.png", train)
    assert "not as they were" in dfunnel("export", own, train, "-o", tmp_path / "set", "--overwrite").err


def test_aligned_images_are_not_aligned_again(run, tmp_path):
    assert "is aligned already" in refusal("export", run, run / "aligned", "-o", tmp_path / "set")


@pytest.mark.parametrize("own_format", ["zarr", "png"])
def test_an_array_of_companions_has_the_rows_of_its_run(run, folder, masks, drawn, tmp_path, own_format):
    dfunnel("funnel", run, folder, "-o", tmp_path / "whole", "--format", own_format)
    edited = edit(tmp_path / "whole", tmp_path / "edited")
    shutil.copytree(masks, masks := tmp_path / "masks")
    (masks / "002.png").rename(masks / "001-stray.png")
    dfunnel("apply", edited, masks, "-o", out := tmp_path / "out", "--format", "zarr")

    order = range(64) if own_format == "zarr" else [int(row["file"][:3]) for row in table(edited / "transforms.csv")]
    found, rows = xarray.open_zarr(out)["aligned.zarr"].values, table(out / "transforms.csv")
    for index, mask, row in zip(order, found, rows, strict=True):
        if index in (*DELETED, UNMASKED):
            assert row["status"] == "unreadable" and not mask.any()
        else:
            wanted = move(matrices(tmp_path / "whole")[index], drawn[index].landmarks[MARKED])
            assert row["file"] == f"{index:03}.png" and np.abs(centres(mask) - wanted).max() < 0.6


def test_points_leaves_out_deleted_rows(edited, truth, tmp_path):
    assert "left out 2 annotations" in dfunnel("points", edited, truth, "-o", tmp_path / "points.csv").err
    assert len(table(tmp_path / "points.csv")) == 62


def test_exact_duplicates_are_marked(run, few, drawn, tmp_path):
    shutil.copy(few / "001.png", few / "copy.png")
    nearly = drawn[2].image.copy()
    nearly[0, 0, 0] ^= 1
    Image.fromarray(nearly).save(few / "nearly.png")
    for command, out in (("congeal", few), "a"), (("funnel", run, few), "b"), (("export", tmp_path / "b", few), "c"):
        assert "1 exact duplicate" in dfunnel(*command, "-o", tmp_path / out).err
        rows = table(tmp_path / out / "transforms.csv")
        assert {row["file"]: row["duplicate_of"] for row in rows if row["duplicate_of"]} == {"copy.png": "001.png"}

    pages = np.zeros((3, 2, 160, 160), np.uint8)  # the first channel alone does not tell them apart
    pages[:, 1] = [drawn[index].image[..., 0] for index in (0, 1, 0)]
    tifffile.imwrite(tmp_path / "stack.tif", pages, imagej=True, metadata={"axes": "TCYX"})
    dfunnel("funnel", run, tmp_path / "stack.tif", "-o", tmp_path / "d", "--no-images")
    assert [row["duplicate_of_part"] for row in table(tmp_path / "d/transforms.csv")] == ["", "", "0"]
