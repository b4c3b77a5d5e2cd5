"""Images as cameras, scanners and microscopes save them."""

import io
import struct
import sys
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import dfunnel, faces, matrices, refusal, table
from PIL import Image, ImageCms

from dfunnel.geometry.matrices import move, similarity
from dfunnel.geometry.warp import Warp
from dfunnel.geometry.working_image import PixelFormat
from dfunnel.images.listing import find_images
from dfunnel.images.raster import Raster
from dfunnel.images.resample import warp_image

pillow_heif.register_heif_opener()
FACE = faces(1, 500, size=200)[0]
RGB = FACE.image[:, 10:-10]
POINTS = FACE.landmarks - [10, 0]
GREY = cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)
STORED = dict(enumerate([None, 0, 3, 1, 5, 2, 6, 4], 1))  # Pillow's transposition that each EXIF orientation undoes


def with_alpha(pixels):
    """Transparent at the top, over noise."""
    pixels = np.dstack([pixels, np.full(GREY.shape, np.iinfo(pixels.dtype).max, pixels.dtype)])
    pixels[:15] = np.random.default_rng(0).integers(0, 255, pixels[:15].shape)
    pixels[:15, :, -1] = 0
    return pixels


def pillow(mode="RGB", **options):
    return lambda path: Image.fromarray(RGB).convert(mode).save(path, **options)


def oriented(orientation):
    exif, image = Image.Exif(), Image.fromarray(RGB)
    exif[0x0112] = orientation
    exif.get_ifd(0x8825)[1] = "N"  # GPS
    stored = image if orientation == 1 else image.transpose(STORED[orientation])
    return lambda path: stored.save(path, exif=exif.tobytes(), quality=95)


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def opencv(pixels):
    return lambda path: cv2.imwrite(path, pixels)


# name: how to save it, and the channels and type that it must keep
KINDS = {
    **{f"exif{n}.{suffix}": (oriented(n), 3, "uint8") for n in range(1, 9) for suffix in ("jpg", "png", "tif", "webp")},
    "grey.jpg": (pillow("L", quality=95), 1, "uint8"),
    "progressive.jpg": (pillow(progressive=True, quality=95), 3, "uint8"),
    "cmyk.jpg": (pillow("CMYK", quality=95), 4, "uint8"),
    "cmyk.tif": (pillow("CMYK"), 4, "uint8"),
    "palette.png": (lambda path: Image.fromarray(RGB).quantize().save(path), 1, "uint8"),
    "palette.gif": (lambda path: Image.fromarray(RGB).quantize().save(path), 1, "uint8"),
    "palette.tif": (lambda path: Image.fromarray(RGB).quantize().save(path), 1, "uint8"),
    "alpha.png": (lambda path: Image.fromarray(with_alpha(RGB)).save(path), 4, "uint8"),
    "greyalpha.png": (lambda path: Image.fromarray(with_alpha(GREY)).save(path), 2, "uint8"),
    "alpha.tif": (lambda path: Image.fromarray(with_alpha(RGB)).save(path), 4, "uint8"),
    "deep.png": (opencv(GREY.astype(np.uint16) * 257), 1, "uint16"),
    "deepcolour.png": (opencv(RGB[..., ::-1].astype(np.uint16) * 257), 3, "uint16"),
    "deepalpha.png": (opencv(with_alpha(RGB[..., ::-1].astype(np.uint16) * 257)), 4, "uint16"),
    "deep.pgm": (opencv(GREY.astype(np.uint16) * 16), 1, "uint16"),
    "deep.ppm": (opencv(RGB[..., ::-1].astype(np.uint16) * 257), 3, "uint16"),
    "twelve.tif": (tiff(GREY.astype(np.uint16) * 16 + 100, compression="lzw"), 1, "uint16"),
    "bigendian.tif": (tiff(GREY.astype(np.uint16) * 200, byteorder=">"), 1, "uint16"),
    "signed.tif": (tiff(GREY.astype(np.int32) * 9 - 1000), 1, "int32"),
    "inverted.tif": (tiff(255 - GREY, photometric="miniswhite"), 1, "uint8"),
    "planar.tif": (tiff(np.moveaxis(RGB, 2, 0), photometric="rgb", planarconfig="separate"), 3, "uint8"),
    "float.tif": (
        tiff(np.where(np.indices(GREY.shape).sum(axis=0) < 20, np.nan, GREY / 1e5).astype(np.float32)),
        1,
        "float32",
    ),
    "floatcolour.tif": (tiff(RGB / 255, photometric="rgb"), 3, "float64"),
    "half.tif": (tiff((GREY / 255).astype(np.float16)), 1, "float16"),
    "bands.tif": (
        tiff(np.dstack([GREY.astype(np.uint16)] * 6), photometric="minisblack", planarconfig="contig"),
        6,
        "uint16",
    ),
    "plain.bmp": (pillow(), 3, "uint8"),
    "plain.ppm": (pillow(), 3, "uint8"),
    "plain.heic": (pillow(quality=95), 3, "uint8"),
    "UPPER.JPG": (pillow(quality=95), 3, "uint8"),
    "png-really.jpg": (pillow(format="PNG"), 3, "uint8"),
    "tiff-really.png": (pillow(format="TIFF"), 3, "uint8"),
    "no-extension": (pillow(format="PNG"), 3, "uint8"),
    "profile.jpg": (
        pillow(quality=95, icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()),
        3,
        "uint8",
    ),
}


@pytest.fixture(scope="module")
def funnelled(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    for name, (write, _, _) in ({"clean.png": (pillow(), 3, "")} | KINDS).items():
        write(folder / name)
    dfunnel("funnel", run, folder, "-o", folder / "out")
    return folder, dict(
        zip([row["file"] for row in table(folder / "out/transforms.csv")], matrices(folder / "out"), strict=True)
    )


def original(path):
    return next(find_images([path]).images.originals())


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_aligns_as_a_clean_copy_and_keeps_its_form(funnelled, name):
    (folder, found), (_, channels, dtype) = funnelled, KINDS[name]
    np.testing.assert_allclose(move(found[name], POINTS), move(found["clean.png"], POINTS), atol=0.4)
    before, after, clean = (
        original(folder / path).raster() for path in (name, f"out/aligned/{name}", "out/aligned/clean.png")
    )
    assert (after.channels, after.pixels.dtype.name) == (channels, dtype)
    assert (after.format, after.space, after.alpha, after.palette is None) == (
        before.format,
        before.space,
        before.alpha,
        before.palette is None,
    )
    assert after.profile == before.profile or not before.profile
    middle = np.s_[45:115, 45:115]
    assert (
        np.corrcoef(
            after.plain(True)[middle].reshape(70, 70, -1)[..., 0].ravel(),
            (clean.pixels[..., 0] if after.plain(True).ndim == 3 else clean.plain(False))[middle].ravel(),
        )[0, 1]
        > 0.97
    )
    if name.startswith("exif"):
        assert not {0x0112, 0x8825} & set(Image.open(folder / "out/aligned" / name).getexif())


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
@pytest.mark.parametrize("size", [(2400, 1800), (2403, 1797)])
def test_large_jpegs_keep_their_coordinates_at_reduced_size(tmp_path, orientation, size):
    pixels = np.zeros(size[::-1], np.uint8)
    pixels[500:700, 1500:1700] = 255
    exif, image = Image.Exif(), Image.fromarray(pixels)
    exif[0x0112] = orientation
    (image if orientation == 1 else image.transpose(STORED[orientation])).save(
        tmp_path / "a.jpg", exif=exif, quality=95
    )
    picture = original(tmp_path / "a.jpg").working_image(PixelFormat())
    moments = cv2.moments(picture.pixels)
    centre = move(np.linalg.inv(picture.from_original), np.array([[moments["m10"], moments["m01"]]]) / moments["m00"])
    np.testing.assert_allclose(centre, [[1599.5, 599.5]], atol=0.6)
    assert picture.size == size


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "ppm", "gif"])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.95])
def test_a_truncated_file_is_unreadable(run, tmp_path, suffix, share):
    pillow()(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    assert "truncated" in refusal("funnel", run, path, "-o", tmp_path / "out")


def test_an_image_over_the_limit_is_refused_from_its_header(run, tmp_path):
    buffer = io.BytesIO()
    Image.fromarray(GREY).save(buffer, "PNG")
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + buffer.getvalue()[24:29]
    (tmp_path / "a.png").write_bytes(
        buffer.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + buffer.getvalue()[33:]
    )
    assert "250 megapixels" in refusal("funnel", run, tmp_path / "a.png", "-o", tmp_path / "out")


def test_every_page_gets_a_row(run, drawn, tmp_path):
    (tmp_path / "in").mkdir()
    pages = [Image.fromarray(face.image) for face in drawn[:3]]
    pages[0].save(tmp_path / "in/stack.tif", save_all=True, append_images=pages[1:])
    pages[0].save(tmp_path / "in/stack.webp", save_all=True, append_images=pages[1:])
    dfunnel("funnel", run, tmp_path / "in", "-o", tmp_path / "out")
    rows = table(tmp_path / "out/transforms.csv")
    assert [row["part"] for row in rows] == ["0", "1", "2", ""] and "3 pages" in rows[3]["reason"]
    np.testing.assert_array_equal(matrices(tmp_path / "out")[:3], matrices(run)[:3])
    assert (tmp_path / "out/aligned/stack.2.tif").exists()


def test_heic_without_its_extra_names_it(run, tmp_path, monkeypatch):
    pillow()(tmp_path / "a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    assert "heic extra" in refusal("funnel", run, tmp_path / "a.heic", "-o", tmp_path / "out")


def test_png_refuses_what_it_would_lose(run, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY / 3)
    assert "--format tiff" in refusal("funnel", run, tmp_path / "a.tif", "-o", tmp_path / "out", "--format", "png")


@pytest.mark.parametrize("scale", [0.5, 0.3, 0.11, 0.04])
def test_shrinking_is_anti_aliased_and_unshifted(scale):
    stripes = np.tile(np.array([0, 255], np.uint8), (1200, 600))
    warp = Warp((similarity(20, 20, 0.3, scale) @ similarity(-600, -600))[:2])
    assert warp_image(Raster(stripes), warp, (30, 30), "black").raster.pixels[10:28, 10:28].std() < 8
    ramp = np.tile(np.arange(1200, dtype=np.float32), (1200, 1))
    assert warp_image(Raster(ramp), warp, (40, 40), "black").raster.pixels[20, 20] == pytest.approx(
        600, abs=0.05 / scale
    )
