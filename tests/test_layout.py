"""The package's structure, as docs/contributing.md gives it, and the seams that new features and warps go into."""

import ast
from dataclasses import dataclass

import cv2
import numpy as np
from helpers import ROOT, faces, scatter

from dfunnel import Congealer, features, settings
from dfunnel.features.source import posteriors_shape
from dfunnel.geometry.matrices import similarity
from dfunnel.geometry.working_image import PixelFormat

ORDER = """errors text version settings rows threads geometry results cartoons features dense congeal semantic ftsm
files images annotations store runtime pages pipeline sets jobs review cli estimators""".split()  # noqa: SIM905


def imports(package):
    """The modules that a package of dfunnel imports, even inside functions."""
    path = ROOT / "dfunnel" / package
    files = path.rglob("*.py") if path.is_dir() else [path.with_suffix(".py")]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    sources = (node for node in nodes if isinstance(node, ast.ImportFrom))
    return plain | {f"{node.module}.{alias.name}" for node in sources for alias in node.names}


def own_imports(package):
    return {name.split(".")[1] for name in imports(package) if name.startswith("dfunnel.")} - {package}


def test_imports_point_one_way():
    assert {path.stem for path in (ROOT / "dfunnel").glob("[a-z]*")} == {*ORDER, "py"}
    for rank, package in enumerate(ORDER):
        assert own_imports(package) <= set(ORDER[:rank]), package


def test_the_mathematics_knows_no_files_and_the_runtime_no_images():
    for package in ("geometry", "features", "dense", "congeal", "semantic", "ftsm"):
        assert not {name.partition(".")[0] for name in imports(package)} & {"dask", "distributed", "fsspec", "zarr"}
    assert not own_imports("runtime") & {"geometry", "results", "features", "congeal", "ftsm", "images", "annotations"}


@dataclass(frozen=True)
class Redness:
    """Sees only the balance of red and blue, which is too faint for bytes in the images below."""

    pixel_format = PixelFormat(budget=100 * 100, colour=True, dtype="float32")
    coarseness, windowed, clusters = 2.0, False, 2

    @classmethod
    def learn(cls, *_):
        return cls()

    def describe(self, images, to_originals, grid):
        posteriors = np.zeros((len(images), *posteriors_shape(grid, 2)), np.uint8)
        for image, matrix, out in zip(images, to_originals @ grid.to_frame, posteriors, strict=True):
            assert image.pixels.shape == (100, 100, 3) and image.pixels.dtype == np.float32
            red, _, blue = cv2.split(image.resample(matrix, grid.size))
            out[..., 0] = cv2.normalize(red - blue, None, 0, 255, cv2.NORM_MINMAX)
            out[..., 1] = 255 - out[..., 0]
        return posteriors


def test_a_feature_source_may_want_colour_floats_and_its_own_resolution(monkeypatch):
    monkeypatch.setitem(features.SOURCES, "redness", Redness)
    monkeypatch.setattr(settings, "FEATURES", (*settings.FEATURES, "redness"))
    rng, shape = np.random.default_rng(0), cv2.GaussianBlur(np.float32(faces(1, looseness=0)[0].mask == 2), (0, 0), 4)
    shifts, images = rng.uniform(-6, 6, (20, 2)), []
    for x, y in shifts:
        clutter = cv2.resize(rng.uniform(0, 1000, (16, 16)), (160, 160))
        images.append(
            np.dstack([clutter + 0.5 * cv2.warpAffine(shape, similarity(x, y)[:2], (160, 160)), clutter, clutter])
        )
    found = Congealer(features="redness", family="translation").fit(images).alignment_.matrices
    assert scatter(found, 80 + shifts[:, None]).mean() < 0.5
