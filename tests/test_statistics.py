"""The mean, deviation and coverage of a whole set; NaN as a fill; and cubic interpolation."""

import warnings

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from helpers import dfunnel, matrices, refusal, save, table
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import dfunnel as library
from dfunnel.geometry.matrices import MIRROR, pixel_centres, similarity
from dfunnel.geometry.warp import Warp
from dfunnel.images import moments
from dfunnel.images.coverage import Coverage
from dfunnel.images.raster import Raster
from dfunnel.images.resample import warp_image
from dfunnel.runtime.dask_engine import DaskEngine
from dfunnel.runtime.engine import Total

FILES = "mean.tiff", "std.tiff", "count.tiff"


def read(run):
    return [tifffile.imread(run / name) for name in FILES]


def of_stack(stack):
    with warnings.catch_warnings(action="ignore"):
        count = np.isfinite(stack).sum(axis=0)
        return (
            np.nanmean(stack, axis=0, dtype=float),
            np.nanstd(stack, axis=0, dtype=float),
            np.atleast_3d(count)[..., 0],
        )


@given(st.floats(-30, 30), st.floats(-30, 30), st.floats(-4, 4), st.floats(0.2, 3), st.booleans(), st.booleans())
def test_covered_pixels_owe_nothing_to_the_fill(x, y, angle, scale, mirrored, dense):
    matrix = (similarity(x + 20, y + 20, angle, scale) @ (MIRROR if mirrored else np.eye(3)) @ similarity(-25, -20))[:2]
    warp = Warp(matrix, np.random.default_rng(0).normal(0, 1, (5, 6, 2)).astype(np.float32) if dense else None, 10)
    places = warp.inverse(pixel_centres((45, 40))).reshape(40, 45, 2)
    depth = np.minimum(places, np.array([49, 39]) - places).min(axis=2)
    mask = Coverage(warp, (50, 40), (45, 40)).mask()
    assert mask[depth > 0.01].all() and not mask[depth < -0.01].any()
    for interpolation in ("nearest", "linear", "cubic"):
        for fill in ("white", "nan"):
            aligned, coverage = warp_image(Raster(np.full((40, 50), 90, np.uint8)), warp, (45, 40), fill, interpolation)
            np.testing.assert_allclose(aligned.pixels[coverage.mask()], 90, atol=0.01)
            assert coverage.mask()[depth > 3 / min(scale, 1)].all()
        assert (np.isnan(aligned.pixels) != coverage.mask()).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "bool", "float32"])
def test_a_cubic_is_sharper_and_does_not_wrap_round(dtype):
    x, shift = np.arange(64), Warp(similarity(0.5, 0)[:2])
    wave, true = (np.tile(100 + 100 * np.sin(at), (16, 1)) for at in (x, x - 0.5))
    errors = [
        np.abs(warp_image(Raster(wave), shift, (64, 16), "nan", how).raster.pixels - true)[:, 3:-3].max()
        for how in ("linear", "cubic")
    ]
    assert errors[1] < errors[0] / 3

    top = Raster(np.zeros((1, 1), dtype)).white
    step = warp_image(
        Raster(np.tile(np.where(x < 32, 0, top).astype(dtype), (16, 1))), shift, (64, 16), "black", "cubic"
    )
    pixels = step.raster.pixels
    assert pixels.dtype == dtype and (pixels[:, :32] <= 0).all() and (pixels[:, 33:] >= top * 0.999).all()


def test_the_files_are_those_of_the_ok_images_where_they_have_pixels(run, few, tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (160, 160, 3), np.uint8)).save(few / "noise.png")
    (few / "broken.png").write_bytes(b"")
    dfunnel("funnel", run, few, "-o", out := tmp_path / "nan", "--fill", "nan", "--format", "zarr")
    stack, status = (
        zarr.open_array(out / "aligned.zarr")[:],
        np.array([row["status"] for row in table(out / "transforms.csv")]),
    )
    assert status.tolist() == ["ok"] * 8 + ["unreadable", "poor"] and np.isnan(stack[8]).all()
    wanted = of_stack(stack[:8])
    assert stack.dtype == np.float32 and 0 <= wanted[2].min() < wanted[2].max() == 8
    np.testing.assert_allclose(np.dstack(read(out)), np.dstack(wanted), atol=1e-3)

    dfunnel("funnel", run, few, "-o", white := tmp_path / "white", "--fill", "white")
    np.testing.assert_allclose(np.dstack(read(white)), np.dstack(wanted), atol=0.6)
    before = (white / "std.tiff").read_bytes()
    (white / "std.tiff").unlink()
    dfunnel("funnel", run, few, "-o", white, "--fill", "white", "--workers", 1)
    assert (white / "std.tiff").read_bytes() == before

    found = library.load(run).statistics(few)
    np.testing.assert_array_equal(np.dstack([found.mean, found.std, found.count]), np.dstack(read(white)))
    dfunnel("funnel", run, few, "-o", tmp_path / "none", "--no-images")
    assert not [*(tmp_path / "none").glob("*.tiff")]


def test_nan_needs_a_format_that_holds_it_and_leaves_labels_whole(run, few, drawn, tmp_path):
    assert "000.png cannot hold the floats" in refusal("funnel", run, few, "-o", tmp_path / "out", "--fill", "nan")
    dfunnel("funnel", run, few, "-o", out := tmp_path / "out", "--fill", "nan", "--format", "tiff")
    assert np.isnan(tifffile.imread(out / "aligned/000.tif")).any()
    dfunnel("apply", out, save(tmp_path / "masks", [face.mask for face in drawn[:8]]), "-o", tmp_path / "masks-out")
    assert {*np.unique(Image.open(tmp_path / "masks-out/aligned/000.png"))} == {*np.unique(drawn[0].mask)}
    assert "cannot hold the floats" in refusal("apply", out, few, "-o", tmp_path / "again")

    congealer, images = library.load(run).set_params(fill="nan"), np.array([face.image for face in drawn[:2]])
    np.testing.assert_allclose(congealer.transform(images)[0], tifffile.imread(out / "aligned/000.tif"), atol=20)
    lazy = congealer.transform(da.from_array(images))
    assert lazy.dtype == np.float32
    np.testing.assert_array_equal(lazy.compute(), congealer.transform(images))


def test_the_interpolation_is_saved_and_followed(few, tmp_path):
    dfunnel("congeal", few, "-o", run := tmp_path / "run", "--interpolation", "cubic")
    assert library.load(run).interpolation == "cubic"
    dfunnel("apply", run, few, "-o", tmp_path / "same")
    dfunnel("apply", run, few, "-o", tmp_path / "linear", "--interpolation", "linear")
    own, same, linear = (
        np.array(Image.open(tmp_path / name / "aligned/001.png"), int) for name in ("run", "same", "linear")
    )
    assert np.abs(own - same).max() <= 1 < np.abs(own - linear).max()


def test_a_hyperstack_keeps_its_channels_and_scale(drawn, tmp_path):
    pages = np.array([np.moveaxis(face.image[..., :2], 2, 0) for face in drawn[:8]], np.uint16) * 9
    metadata = {"axes": "TCYX", "unit": "um"}
    tifffile.imwrite(tmp_path / "cells.tif", pages, imagej=True, resolution=(4, 4), metadata=metadata)
    options = "--transform", "rigid", "--fill", "nan", "--format", "stack"
    dfunnel("congeal", tmp_path / "cells.tif", "-o", run := tmp_path / "run", *options)
    ok = [row["status"] == "ok" for row in table(run / "transforms.csv")]
    assert sum(ok) > 4 and np.isfinite(matrices(run)).all()
    np.testing.assert_allclose(read(run)[0], of_stack(tifffile.imread(run / "aligned.tiff")[ok])[0], rtol=1e-5)
    for name, axes in zip(FILES, ("CYX", "CYX", "YX"), strict=True):
        with tifffile.TiffFile(run / name) as file:
            assert file.series[0].axes == axes and file.imagej_metadata["unit"] == "um"
            np.testing.assert_allclose(file.pages[0].resolution, 4, rtol=1e-3)


def test_images_of_several_kinds_are_added_as_an_array_would_hold_them():
    def of(*rasters):
        parts = [moments.Moments((8, 8)) for _ in rasters]
        for part, raster in zip(parts, rasters, strict=True):
            part.add(*warp_image(raster, Warp(np.eye(2, 3)), (8, 8), "black"))
        return sum(parts).statistics()

    grey, colour = Raster(np.full((8, 8), 10, np.uint8)), Raster(np.full((8, 8, 3), (0, 2570, 5140), np.uint16))
    found = of(grey, colour, Raster(np.ones((8, 8, 5), np.uint8)))
    assert (found.mean == (1285, 2570, 3855)).all() and (found.std == (1285, 0, 1285)).all() and found.left_out == 1

    cut_out, holed = np.full((8, 8, 2), (30, 255), np.uint8), np.full((8, 8), 50, np.float32)
    cut_out[:4, :, 1], holed[0, 0] = 0, np.nan
    found = of(grey, Raster(cut_out, alpha=True), Raster(holed))
    assert found.count[[0, 3, 7], 0].tolist() == [1, 2, 3] and found.mean[[0, 3, 7], 0].tolist() == [10, 30, 30]


def test_a_set_with_no_ok_image_has_no_mean(run, tmp_path):
    noise = save(tmp_path / "noise", np.random.default_rng(0).integers(0, 255, (2, 160, 160), np.uint8))
    dfunnel("funnel", run, noise, "-o", tmp_path / "out")
    mean, std, count = read(tmp_path / "out")
    assert mean.shape == (160, 160) and np.isnan([mean, std]).all() and not count.any()
    assert "--keep all" in refusal("export", tmp_path / "out", noise, "-o", tmp_path / "set")


def test_large_frames_are_measured_at_fewer_pixels(run, few, tmp_path, monkeypatch):
    dfunnel("funnel", run, few, "-o", tmp_path / "whole")
    monkeypatch.setattr(moments, "MAX_PIXELS", 60 * 60)
    assert "one in 3 of the pixels" in dfunnel("funnel", run, few, "-o", tmp_path / "sparse").err
    np.testing.assert_array_equal(np.dstack(read(tmp_path / "sparse")), np.dstack(read(tmp_path / "whole"))[::3, ::3])


def test_lost_sums_are_made_up_in_at_most_four_passes(run, few, tmp_path, monkeypatch):
    dfunnel(*(command := ("funnel", run, few, "-o", tmp_path / "out")))
    wanted, add = (mean := tmp_path / "out/mean.tiff").read_bytes(), DaskEngine.map_adding

    def losing(engine, name, *arguments, total, **options):
        return add(engine, name, *arguments, total=next(lost, total) if name == "statistics" else total, **options)

    monkeypatch.setattr(DaskEngine, "map_adding", losing)
    mean.unlink()
    lost = (Total() for _ in range(4))
    assert "workers keep dying" in dfunnel(*command, status=1).err
    lost = (Total() for _ in range(3))
    dfunnel(*command)
    assert mean.read_bytes() == wanted
