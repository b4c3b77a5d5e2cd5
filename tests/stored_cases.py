"""What tests/stored holds for each format version. scripts/store_examples.py saves it, and test_stored.py opens it."""

import os

import cv2
import numpy as np

from dfunnel import cartoons
from dfunnel.geometry.matrices import move

SIDE = 96
PROBES = np.array([[30.0, 30], [66, 30], [48, 70]])


def faces(start, count, change=None, looseness=1.0):
    images = [cartoons.draw(index, size=SIDE, looseness=looseness).image for index in range(start, start + count)]
    return [np.ascontiguousarray(change(image, i)) if change else image for i, image in enumerate(images)]


def mirrored(image, index):
    lopsided = cv2.rectangle(image.copy(), (20, 40), (36, 70), (0, 0, 0), -1)
    return lopsided[:, ::-1] if index % 2 else lopsided


def turned(image, index):
    matrix = cv2.getRotationMatrix2D((47.5, 47.5), 77 * index, 1)
    return cv2.warpAffine(image, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)


def two_views(image, index):
    return np.rot90(image, index % 2)


def glyph(_, index):
    corners = np.array([[8, 22], [8, 6], [20, 6], [20, 14], [8, 14], [20, 22]])
    moved = corners + np.random.default_rng(index).normal(0, 0.7, (6, 2)) + index % 3
    return cv2.polylines(np.zeros((28, 28), np.uint8), [(moved * 16).astype(np.int32)], False, 255, 2, cv2.LINE_AA, 4)


# name: the parameters of Congealer, and what is done to each face
FUNNELS = {
    "mirror": ({"mirror": True, "clusters": 6}, mirrored),
    "rotation": ({"rotation": 180, "clusters": 6}, turned),
    "views": ({"views": 2, "clusters": 4}, two_views),
    "intensity": ({"features": "intensity"}, glyph),
    "affine": ({"family": "affine", "clusters": 6, "crop": True, "size": (40, 50)}, None),
    "rigid": ({"family": "rigid", "clusters": 40, "window": (36, 36, 24, 28), "fill": "white"}, None),
}


def funnelled(congealer, change):
    """The loosely framed faces need the second pass."""
    found = congealer.align(faces(900, 8, change) + faces(920, 4, change, looseness=2.5))
    return {
        "points": move(found.matrices, PROBES),
        "quality": found.quality,
        "view": found.view,
        "ok": found.status == "ok",
    }


def fitted(fitter, matcher):
    """The last face fills a small part of its image, and has to be searched for."""
    images = [cartoons.draw(index).image for index in range(900, 908)]
    images[-1] = np.pad(images[-1], ((120, 10), (150, 30), (0, 0)), "edge")
    found = fitter.set_params(matcher=matcher).align(images)
    return {"points": found.landmarks, "quality": found.quality, "S": found.S, "ok": found.status == "ok"}


def write_run_inputs(folder):
    """The files that the stored runs were made from, with the sizes and times that they had."""
    (folder / "images").mkdir()
    (folder / "images/empty.bmp").touch()
    for index, image in enumerate(faces(900, 6, mirrored)):
        cv2.imwrite(folder / f"images/{index}.bmp", image)
    for path in (folder / "images").iterdir():
        os.utime(path, (1e9, 1e9))
    rows = [
        ",".join([f"{index}.bmp", *map(str, cartoons.draw(900 + index, size=SIDE).landmarks[:10].round(3).ravel())])
        for index in range(6)
    ]
    header = ",".join(["file", *(f"p{i}_{axis}" for i in range(10) for axis in "xy")])
    (folder / "truth.csv").write_text("\n".join([header, *rows]))


# name: the command that made the run, in a folder with those files and a copy of the stored funnels and models
RUNS = {
    "congeal": "congeal images --clusters 4 --size 24x24 --format png",
    "funnel": "funnel mirror.zarr images --size 16x16 --format zarr",
    "fit": "ftsm fit model.zarr images --export pts",
}
