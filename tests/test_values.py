"""Channels, values and scales survive, as microscopes and scanners save them."""

import io

import cv2
import dask.array as da
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import xarray
from helpers import dfunnel, matrices, refusal, save, table
from PIL import Image, ImageCms

from dfunnel import Refusal, load
from dfunnel.geometry.matrices import scale_of, similarity
from dfunnel.geometry.warp import Warp
from dfunnel.images.encode import encode
from dfunnel.images.labels import holds_labels
from dfunnel.images.listing import find_images
from dfunnel.images.raster import Raster
from dfunnel.images.resample import warp_image

RNG = np.random.default_rng(0)
SHIFT = Warp(similarity(3, 2)[:2])


def rasters(path):
    return [original.raster() for original in find_images([path]).images.originals()]


def noise(top, *channels):
    return RNG.integers(0, top + 1, (24, 32, *channels), np.uint8 if top < 256 else np.uint16)


def tiff(**options):
    def write(pixels):
        tifffile.imwrite(buffer := io.BytesIO(), pixels, **options)
        return buffer.getvalue()

    def read(data):
        page = tifffile.TiffFile(io.BytesIO(data)).pages[0]
        return page.asarray(), page.photometric, page.extrasamples

    return write, read


def pnm(top, plain=False):
    def write(pixels):
        body = (
            "".join(map("{} ".format, pixels.ravel())).encode()
            if plain
            else pixels.astype(f">u{pixels.itemsize}").tobytes()
        )
        return f"P{pixels.ndim + 3 * (not plain)}\n# labels\n32 24\n{top}\n".encode() + body

    def read(data):
        return cv2.imdecode(np.frombuffer(data, np.uint8), -1), data.split(b"\n")[2 + (b"#" in data[:4])]

    return write, read


def jpeg2000(bits):
    def write(pixels):
        return imagecodecs.jpeg2k_encode(pixels, level=0, reversible=True, bitspersample=bits, codecformat="jp2")

    return write, lambda data: (imagecodecs.jpeg2k_decode(data), data[data.index(b"ihdr") + 14])


def heif(pixels):
    pillow_heif.encode(
        "RGB;10", (32, 24), pixels.tobytes(), buffer := io.BytesIO(), quality=-1, chroma=444, matrix_coefficients=0
    )
    return buffer.getvalue()


# name: pixels, a writer, and another library's reader of the pixels and of what gives them their meaning
KINDS = {
    "16.jp2": (noise(65535, 3), *jpeg2000(16)),
    "12.jp2": (noise(4095), *jpeg2000(12)),
    "signed.jp2": (noise(4095).astype(np.int16) - 2048, *jpeg2000(12)),
    "10.avif": (
        noise(1023, 3),
        lambda pixels: imagecodecs.avif_encode(pixels, level=100, bitspersample=10),
        lambda data: [imagecodecs.avif_decode(data)],
    ),
    "10.heic": (
        noise(1023, 3),
        heif,
        lambda data: [np.asarray(pillow_heif.open_heif(data, False, hdr_to_16bit=False))],
    ),
    "labels.pgm": (noise(5), *pnm(5)),
    "12.pgm": (noise(4095), *pnm(4095)),
    "12.ppm": (noise(4095, 3), *pnm(4095)),
    "plain.pgm": (noise(999), *pnm(999, plain=True)),
    "inverted.tif": (noise(4095), *tiff(photometric="miniswhite")),
    "ycbcr.tif": (noise(255, 3), *tiff(photometric="ycbcr", subsampling=(1, 1))),
    "lab.tif": (noise(255, 3), *tiff(photometric="cielab")),
    "premultiplied.tif": (np.sort(noise(255, 4)), *tiff(photometric="rgb", extrasamples=["assocalpha"])),
    "infrared.tif": (noise(3, 4), *tiff(photometric="rgb", extrasamples=["unspecified"])),
}


@pytest.mark.parametrize("name", KINDS)
def test_a_shift_by_whole_pixels_alters_no_value(tmp_path, name):
    pixels, write, read = KINDS[name]
    (tmp_path / name).write_bytes(data := write(pixels))
    (raster,) = rasters(tmp_path / name)
    (before, *meaning), (after, *kept) = (
        read(data),
        read(bytes(encode(warp_image(raster, SHIFT, (32, 24), "black").raster))),
    )
    np.testing.assert_array_equal(after[2:, 3:], before[:-2, :-3])
    assert after.dtype == pixels.dtype and kept == meaning


@pytest.mark.parametrize("mode", ["YCbCr", "LAB", "RGBa", "inverted"])
def test_other_colour_spaces_look_as_they_should(drawn, tmp_path, mode):
    image, file = Image.fromarray(drawn[0].image), tmp_path / "a.tif"
    if mode == "inverted":
        image = image.convert("L")
        tifffile.imwrite(file, 255 - np.asarray(image), photometric="miniswhite")
    elif mode == "RGBa":
        pixels = np.dstack([drawn[0].image // 2, np.full((160, 160), 128, np.uint8)])
        tifffile.imwrite(file, pixels, photometric="rgb", extrasamples=["assocalpha"])
    else:
        image.convert(mode).save(file)
    moved = warp_image(rasters(file)[0], Warp(similarity(3.5, 0)[:2]), (160, 160), "white").raster
    shown = np.asarray(Image.open(io.BytesIO(encode(moved, "png"))).convert(image.mode), float)
    expected = cv2.warpAffine(np.asarray(image), similarity(3.5, 0)[:2], (160, 160), borderValue=[255] * 3)
    assert np.abs(shown - expected).mean() < 3 and shown[:, 0].min() > 250


def test_profiles_and_resolutions_are_kept_true(tmp_path):
    profile, half = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), similarity(0, 0, 1, 0.5)[:2]
    Image.fromarray(noise(65535)).save(tmp_path / "a.png", icc_profile=profile, dpi=(1200, 1200))
    for name in ("a.jpg", "a.tif", "a.bmp"):
        Image.fromarray(noise(255)).save(tmp_path / name, dpi=(1200, 1200))
    for file in tmp_path.iterdir():
        (raster,) = rasters(file)
        data = encode(Raster(**vars(raster) | {"metadata": raster.metadata.moved(half)}))
        info = Image.open(io.BytesIO(data)).info
        assert info["dpi"] == pytest.approx((600, 600), abs=0.1) and info.get("icc_profile") == raster.profile
    assert rasters(tmp_path / "a.png")[0].profile == profile


@pytest.fixture(scope="module")
def movie(drawn):
    """Six faces in two channels, of which the second is the first's negative."""
    grey = np.array([cv2.cvtColor(face.image, cv2.COLOR_RGB2GRAY) for face in drawn[:6]], np.uint16) * 16
    return np.stack([grey, 1100 - grey // 4], axis=1)


OME = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "Channel": {"Name": ["DAPI", "GFP"]}}
STACKS = {
    "imagej": {"imagej": True, "resolution": (4, 4), "metadata": {"axes": "TCYX", "unit": "um", "finterval": 2}},
    "first page only": {
        "imagej": True,
        "truncate": True,
        "resolution": (4, 4),
        "metadata": {"axes": "TCYX", "unit": "um"},
    },
    "ome": {"ome": True, "metadata": {"axes": "TCYX", **OME}},
    "channels outermost": {"ome": True, "metadata": {"axes": "CTYX", **OME}},
}


def pixel_size(file):
    if file.is_ome:
        return tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"].get("PhysicalSizeX")
    return 1 / file.pages[0].resolution[0] if file.imagej_metadata.get("unit") == "um" else None


@pytest.mark.parametrize("kind", STACKS)
def test_channels_move_together_and_keep_their_scale(run, movie, tmp_path, kind):
    tifffile.imwrite(tmp_path / "m.tif", movie.swapaxes(0, 1) if "outermost" in kind else movie, **STACKS[kind])
    dfunnel("funnel", run, tmp_path / "m.tif", "-o", tmp_path / "out")
    assert [row["part"] for row in table(tmp_path / "out/transforms.csv")] == [*"012345"]
    matrix = matrices(tmp_path / "out")[4]
    with tifffile.TiffFile(tmp_path / "out/aligned/m.4.tif") as file:
        assert file.series[0].axes == "CYX" and pixel_size(file) == pytest.approx(0.25 / scale_of(matrix), rel=1e-4)
        np.testing.assert_allclose(
            file.asarray(), [cv2.warpAffine(each, matrix, (160, 160)) for each in movie[4]], atol=1
        )
        assert not file.is_ome or "GFP" in file.ome_metadata


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_stack_keeps_its_axes_and_any_scale_that_its_pages_share(run, movie, tmp_path, kind):
    options = STACKS[kind] | {"metadata": STACKS[kind]["metadata"] | {"axes": "TZCYX"}}
    for name, pages in (("varied", movie), ("alike", movie[[0] * 6])):
        tifffile.imwrite(tmp_path / f"{name}.tif", pages.reshape(3, 2, 2, 160, 160), **options)
        said = dfunnel("funnel", run, tmp_path / f"{name}.tif", "-o", tmp_path / name, "--format", "stack").err
        found = matrices(tmp_path / name)
        with tifffile.TiffFile(tmp_path / name / "aligned.tiff") as file:
            assert (file.series[0].axes, file.series[0].shape) == ("TZCYX", (3, 2, 2, 160, 160))
            np.testing.assert_allclose(
                file.asarray()[2, 1, 1], cv2.warpAffine(pages[5, 1], found[5], (160, 160)), atol=1
            )
            assert pixel_size(file) == (pytest.approx(0.25 / scale_of(found[0]), 1e-4) if name == "alike" else None)
        assert ("gives no pixel size" in said) == (name == "varied")


def test_npy_in_and_stack_out(run, drawn, tmp_path):
    np.save(tmp_path / "a.npy", [face.image for face in drawn[:5]])
    np.save(tmp_path / "masks.npy", np.array([face.mask for face in drawn[:5]]).astype(">u2") * 100)
    command = ["funnel", run, tmp_path / "a.npy", "-o", tmp_path / "out", "--format", "stack"]
    dfunnel(*command)
    np.testing.assert_array_equal(
        (pages := tifffile.imread(tmp_path / "out/aligned.tiff"))[3], Image.open(run / "aligned/003.png")
    )
    (tmp_path / "out/aligned.tiff").unlink()
    assert "Made again what was missing: aligned.tiff" in dfunnel(*command).err
    np.testing.assert_allclose(tifffile.imread(tmp_path / "out/aligned.tiff"), pages, atol=1)
    dfunnel("apply", tmp_path / "out", tmp_path / "masks.npy", "-o", tmp_path / "masks", "--format", "stack")
    expected = cv2.warpAffine(drawn[4].mask, matrices(run)[4], (160, 160), flags=cv2.INTER_NEAREST).astype(int) * 100
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "masks/aligned.tiff")[4], expected)
    np.save(tmp_path / "fewer.npy", [face.mask for face in drawn[:4]])
    assert "a stack of 4" in refusal("apply", tmp_path / "out", tmp_path / "fewer.npy", "-o", tmp_path / "fewer")
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-1])
    assert "truncated" in refusal(*command)


def test_thumbnails_and_transparency_masks_are_not_images(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(noise(255)[:12, :16], subfiletype=1, metadata=None)
        file.write(pixels := noise(255), metadata=None)
        file.write(noise(1) > 0, subfiletype=4, photometric="mask", metadata=None)
    (raster,) = rasters(tmp_path / "a.tif")
    np.testing.assert_array_equal(raster.pixels, pixels)


def test_a_lookup_table_only_tints_intensities(tmp_path):
    green = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels := noise(255), imagej=True, colormap=green)
    page = tifffile.TiffFile(
        io.BytesIO(encode(warp_image(rasters(tmp_path / "a.tif")[0], SHIFT, (32, 24), "black").raster))
    ).pages[0]
    np.testing.assert_array_equal(page.asarray()[2:, 3:], pixels[:-2, :-3])
    np.testing.assert_array_equal(page.colormap, green)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
@pytest.mark.parametrize("photons", [0.05, 0.5, 3, 15])
def test_dim_images_are_not_labels(drawn, photons, dtype):
    assert holds_labels(Raster(RNG.poisson(photons * drawn[0].image[..., 0] / 128).astype(dtype))) is False


def test_thin_and_scattered_labels_are_labels():
    lines = np.zeros((99, 99), np.uint8)
    for label, end in ((1, 98), (2, 90), (3, 4)):
        cv2.line(lines, (20 * label, 0), (20 * label + 9, end), label)
    assert all(holds_labels(Raster(pixels)) for pixels in (lines, noise(4), noise(1) * 255))


def test_apply_decides_once_for_a_series(run, drawn, tmp_path):
    fading = [
        RNG.poisson(photons * face.image[..., 0] / 128).astype(np.uint8)
        for photons, face in zip((40, 4, 1), drawn, strict=False)
    ]
    save(tmp_path / "dim", frames := [*fading, drawn[3].mask])
    assert "intensities" in dfunnel("apply", run, tmp_path / "dim", "-o", tmp_path / "out").err
    for row, frame in enumerate(frames):
        expected = cv2.warpAffine(frame, matrices(run)[row], (160, 160))
        np.testing.assert_array_equal(Image.open(tmp_path / f"out/aligned/{row:03}.png"), expected)


def test_python_images_are_read_rightly_or_refused(run, drawn):
    congealer, images = load(run), np.array([face.image for face in drawn[:2]])
    expected = congealer.transform(images)
    for mode in ("P", "CMYK", "YCbCr"):
        given = [
            Image.fromarray(each).quantize() if mode == "P" else Image.fromarray(each).convert(mode) for each in images
        ]
        assert np.abs(congealer.transform(given) - expected.astype(int)).mean() < 3
    with_band = congealer.transform(np.concatenate([images, np.zeros_like(images[..., :1])], axis=3))
    assert np.abs(with_band[..., :3] - expected.astype(int)).mean() < 1

    volumes, first = np.zeros((2, 32, 32, 32)), np.moveaxis(images, 3, 1)
    named = xarray.DataArray(np.zeros((2, 40, 40, 12)), dims=("image", "band", "y", "x"))
    for given, message in (
        (first, "moveaxis"),
        (list(first), "moveaxis"),
        (volumes, "volume"),
        (named, "band, y, x"),
        (da.ma.masked_equal(da.from_array(images), 0), "masked"),
        (np.ma.masked_less(images, 99), "masked"),
    ):
        with pytest.raises(Refusal, match=message):
            congealer.transform(given)


def test_transform_and_predict_warn_of_what_they_cannot_show(run, model, drawn):
    images = [*(face.image for face in drawn[:5]), np.zeros((3, 3))]
    with pytest.warns(UserWarning, match="zeros for 1 of 6 images, such as image 5: .*too small"):
        load(run).transform(images)
    with pytest.warns(UserWarning, match="doubtful for 1 of 2 images, such as image 1: it is blank"):
        load(model).predict([drawn[0].image, np.zeros((160, 160), np.uint8)])


def test_what_one_output_would_confuse_is_refused_or_named(run, movie, tmp_path):
    def folder(name, *files):
        (tmp_path / name).mkdir()
        for number, (pixels, fields) in enumerate(files):
            tifffile.imwrite(tmp_path / name / f"{number}.ome.tif", pixels, metadata={"axes": "CYX", **OME} | fields)
        return ["funnel", run, tmp_path / name, "-o", tmp_path / f"{name}-out", "--format"]

    mixed = folder("mixed", (movie[0], {}), (movie[0, [0, 1, 1]], {"Channel": {"Name": [*"abc"]}}))
    assert "2 and 3 channels" in refusal(*mixed, "zarr") and "for opacity" in refusal(*mixed, "png")
    swapped = folder(
        "swapped", (movie[0], {}), (movie[0], {"Channel": {"Name": ["GFP", "DAPI"]}, "PhysicalSizeXUnit": "mm"})
    )
    said = dfunnel(*swapped, "stack").err
    assert "name their channels differently" in said and "no pixel size" in said
    assert "DAPI" not in tifffile.TiffFile(tmp_path / "swapped-out/aligned.tiff").ome_metadata


def test_pixel_sizes_in_two_units_and_parts_in_any_order(movie, tmp_path):
    pages, fields = (
        movie[:, 0].reshape(3, 2, 160, 160),
        {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5},
    )
    tifffile.imwrite(tmp_path / "a.ome.tif", pages.swapaxes(0, 1), metadata={"axes": "ZTYX", **fields})
    found = rasters(tmp_path / "a.ome.tif")
    np.testing.assert_array_equal([raster.pixels for raster in found], movie[:, 0])
    moved = found[0].metadata.moved(similarity(0, 0, 0.3, 2)[:2]).fields
    assert (moved["PhysicalSizeX"], moved["PhysicalSizeY"]) == pytest.approx((250, 0.25))


def test_channels_in_separate_files_are_not_pulled_apart(movie, tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="1"><UUID FileName="{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in "01"
    )
    pixels = '<Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="160" SizeY="160" SizeC="2" SizeZ="1" SizeT="1"'
    pixels += ' PhysicalSizeX="2" PhysicalSizeY="2"'
    for c in (0, 1):
        xml = f'<OME UUID="urn:uuid:{c}"><Image>{pixels}>{planes}</Pixels></Image></OME>'
        tifffile.imwrite(
            tmp_path / f"{c}.ome.tif", movie[0, c], description=f'<?xml version="1.0"?>{xml}', metadata=None
        )
    with pytest.raises(Refusal, match="channels of one image"):
        find_images(tmp_path)
    (raster,) = rasters(tmp_path / "1.ome.tif")
    assert (raster.pixels == movie[0, 1]).all() and raster.metadata.pixel_size == (2e-6, 2e-6)
