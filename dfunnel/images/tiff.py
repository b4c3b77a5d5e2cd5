"""Read TIFF, with any type of sample. A time point or a slice is a part, and its channels are its bands."""

import math
import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tifffile

from dfunnel.errors import Unreadable
from dfunnel.files.location import Location
from dfunnel.images.metadata import NO_METADATA, OME_SIZES, Metadata, resolution_of
from dfunnel.images.raster import CMYK, INVERTED, LAB, ORIENTATION, YCBCR, Header, Raster, content_of, upright
from dfunnel.rows import Array

_SPACES = {"SEPARATED": CMYK, "MINISWHITE": INVERTED, "YCBCR": YCBCR, "CIELAB": LAB, "ICCLAB": LAB}
_DIRECT = ("MINISBLACK", "RGB", "PALETTE", "MASK", "CFA", "LINEAR_RAW", "DEPTH_MAP", "SEMANTIC_MASK")
_PREVIEWS = ("thumbnail", "label", "macro", "overview")  # the series that slide scanners add
_IMAGEJ_FIELDS: tuple[str, ...] = (
    "unit",
    "yunit",
    "zunit",
    "tunit",
    "spacing",
    "finterval",
    "fps",
    "mode",
    "LUTs",
    "Ranges",
)
_IMAGEJ_FIELDS += ("vunit", "cf", "c0", "c1", "c2", "c3", "c4")  # which calibrate the values
_OME_FIELDS = (*OME_SIZES, "PhysicalSizeZ", "TimeIncrement")
_AXIS_ORDER = "TZC"  # of the parts, after any other axes, whichever way the file runs through them
RAMP_STEP = 16  # of 255: the most that neighbouring colours of a lookup table for intensities differ


@dataclass(frozen=True)
class _Layout:
    parts: list[list[int]]  # for each, where its channels' pages start
    metadata: list[Metadata]  # of each part
    is_bare: bool = False  # the starts are of pixels laid out as the first page's: ImageJ lists no others past 4 GB


_LAYOUTS: dict[object, _Layout] = {}  # of recent stacks, so that not every chunk walks all their pages


class Tiff:
    def __init__(self, stream: Any, location: Location) -> None:
        weakref.finalize(self, stream.close)
        stream.seek(0)
        self._last: dict[int, list[Array]] = {}
        self.file: Any = tifffile.TiffFile(stream, name="image", _multifile=False)
        if not self.file.pages:
            raise Unreadable("it is damaged or truncated (it has no page)")
        if self.file.pages.is_multipage or self.file.is_imagej or self.file.is_ome:
            key = location, location.stamp()
            self._layout = _LAYOUTS.get(key) or _layout_of(self.file)
            if len(_LAYOUTS) > 16:
                _LAYOUTS.clear()
            _LAYOUTS[key] = self._layout
        else:
            self._layout = _Layout([[self.file.pages.first.offset]], [NO_METADATA])

    def pages(self) -> int:
        return len(self._layout.parts)

    def channel_files(self) -> list[list[str]]:
        """For each OME image whose channels lie in several files, the name of one file for each channel."""
        found = []
        for pixels in _ome_pixels(self.file) if self.file.is_ome and "FileName" in self.file.ome_metadata else ():
            planes = [
                each for each in _listed(pixels.get("TiffData", [])) if isinstance((each or {}).get("UUID"), dict)
            ]
            found.append([*{each.get("FirstC", 0): each["UUID"].get("FileName", "") for each in planes[::-1]}.values()])
        return [names for names in found if len(set(names)) > 1]

    def _page(self, start: int) -> Any:
        if self._layout.is_bare or start == self.file.pages.first.offset:
            return self.file.pages.first
        self.file.filehandle.seek(start)
        return tifffile.TiffPage(self.file, 1)

    def header(self, page: int) -> Header:
        starts = self._layout.parts[page]
        found = self._page(starts[0])
        size, orientation = (found.imagewidth, found.imagelength), int(found.tags.valueof(ORIENTATION, 1))
        if found.imagedepth > 1:
            raise Unreadable("it is a volume; save its slices as pages")
        if (kind := found.photometric.name) not in (*_DIRECT, *_SPACES):
            raise Unreadable(f"its colours are {kind}, which dfunnel does not read; convert it to RGB")
        channels, dtype = len(starts) * found.samplesperpixel - (kind == "SEPARATED"), found.dtype.name
        if self._has_palette(page, found):
            channels, dtype = 3, "uint8"
        metadata, resolution = self._layout.metadata[page], None
        if found.resolutionunit != 1 or "unit" in metadata.fields or found.resolution != (1, 1):
            resolution = resolution_of(found.resolution, orientation) if "XResolution" in found.tags else None
        metadata = replace(metadata, resolution=resolution, unit=int(found.resolutionunit), planar=len(starts) > 1)
        has_bands = len(starts) > 1 or channels - any(found.extrasamples[-1:]) not in (1, 3)
        upright_size = size[::-1] if orientation > 4 else size
        return Header(
            upright_size, channels, dtype, orientation, metadata, has_bands, self._has_palette(page, found)
        ).check()

    def raster(self, page: int) -> Raster:
        header, starts = self.header(page), self._layout.parts[page]
        found, planes = self._page(starts[0]), self._planes(page)
        pixels = upright(planes[0] if len(planes) == 1 else np.dstack(planes), header.orientation)
        kind, extra = found.photometric.name, list(found.extrasamples) if len(planes) == 1 else []
        is_decoded = kind == "YCBCR" and found.compression in tifffile.TIFF.IMAGE_COMPRESSIONS  # by JPEG, into RGB
        alpha, is_short = len(extra) > 0 and extra[-1] > 0, found.bitspersample not in (1, 8 * pixels.itemsize)
        raster = Raster(
            with_signs_shifted(pixels) if kind == "CIELAB" else pixels,
            "TIFF",
            "" if is_decoded else _SPACES.get(kind, ""),
            alpha,
            profile=found.iccprofile,
            premultiplied=alpha and extra[-1] == 1,
            top=2**found.bitspersample - 1 if is_short and pixels.dtype.kind == "u" else None,
            metadata=header.metadata,
        )
        if not self._has_palette(page, found):
            table = found.colormap if kind == "PALETTE" and len(planes) == 1 else None
            return replace(raster, metadata=replace(header.metadata, is_rgb=kind == "RGB", lookup_table=table))
        palette = np.pad(_colours(found), ((0, 0), (0, 1)), constant_values=255).astype(np.uint8)
        return replace(raster, palette=palette, top=None)

    def reduced(self, page: int, most: float, colour: bool) -> tuple[Raster, int]:
        return self.raster(page), 1

    def content(self, page: int) -> list[Any]:
        return [part for plane in self._planes(page) for part in content_of(plane)]

    def nbytes(self) -> float:
        """It holds a descriptor, and there are too few of those."""
        return math.inf

    def _planes(self, page: int) -> list[Array]:
        """The last are remembered, since both the pixels and their checksum are wanted."""
        if page not in self._last:
            self._last.clear()
            self._last[page] = [self._pixels(start) for start in self._layout.parts[page]]
        return self._last[page]

    def _has_palette(self, page: int, found: Any) -> bool:
        """Microscopes' lookup tables only tint intensities, so those are read as they are."""
        if found.photometric.name != "PALETTE" or len(self._layout.parts[page]) > 1:
            return False
        return not self._layout.metadata[page].dialect or np.abs(np.diff(_colours(found), axis=0)).max() > RAMP_STEP

    def _pixels(self, start: int) -> Array:
        found, file = self._page(start), self.file.filehandle
        bare = self._layout.is_bare
        ends = [start + found.nbytes] if bare else map(sum, zip(found.dataoffsets, found.databytecounts, strict=True))
        if max(ends) > file.size:
            raise Unreadable("it is truncated")
        if bare:
            pixels = file.read_array(self.file.byteorder + found.dtype.char, found.size, start).reshape(found.shape)
        else:
            pixels = found.asarray(maxworkers=1)
        return np.asarray(np.moveaxis(pixels, 0, -1) if found.axes == "SYX" else pixels)


def with_signs_shifted(pixels: Array) -> Array:
    """Between CIELab's signed a and b, which jump at 0 in an unsigned type, and ones that centre on half its range."""
    shift = np.zeros(pixels[0, 0].size, pixels.dtype)
    shift[1:3] = 1 << 8 * pixels.itemsize - 1
    return np.asarray(pixels ^ shift)


def _colours(page: Any) -> Array:
    return np.asarray(page.colormap.T >> (8 if page.colormap.max() > 255 else 0), int)


def _layout_of(file: Any) -> _Layout:
    """Pages are parts in their own order, but for those that the file's axes join or that only show another."""
    pages = [page.aspage() for page in file.pages]
    images = [page.offset for page in pages if not (page.is_reduced or page.is_mask)] or [pages[0].offset]
    parts = {start: ([start], NO_METADATA) for start in images}
    is_described = file.flags - {"uniform"} and (file.is_ome or not file.is_tiffep)  # or its series only group by size
    for number, series in enumerate(file.series if is_described else ()):
        metadata = _metadata(file, series, number)
        count = series.size // series.keyframe.size
        is_bare = len(pages) == 1 and count > 1 and series.dataoffset is not None
        if is_bare:
            starts = series.dataoffset + series.keyframe.nbytes * np.arange(count)
        else:
            starts = np.array([-1 if page is None else page.offset for page in series.pages])
        if len(starts) != count:
            continue
        if series.name.lower() in _PREVIEWS and number:
            parts = {start: part for start, part in parts.items() if start not in starts}
            continue
        axes = series.axes[: len(series.axes) - len(series.keyframe.axes)]
        order = sorted(range(len(axes)), key=lambda axis: _AXIS_ORDER.find(axes[axis]))
        starts = starts.reshape(series.shape[: len(axes)]).transpose(order)
        rows = starts.reshape(-1, starts.shape[-1] if "C" in axes else 1).tolist()
        groups = [[start for start in group if start >= 0] for group in rows]
        if is_bare:
            return _Layout(groups, [metadata] * len(groups), is_bare=True)
        for group in [group for group in groups if group and group[0] in parts]:  # the others are in other files
            for start in group if len(metadata.axes) > 1 else group[1:]:
                parts.pop(start, None)
            parts[group[0]] = group, metadata
    if (file.imagej_metadata or {}).get("images", 1) > len(pages):
        raise Unreadable(f"it is truncated: it has {len(pages)} of its {file.imagej_metadata['images']} pages")
    return _Layout([group for group, _ in parts.values()], [metadata for _, metadata in parts.values()])


def _metadata(file: Any, series: Any, number: int) -> Metadata:
    lengths = dict(zip(series.axes, series.shape, strict=True))
    axes = {axis: lengths[axis] for axis in sorted(lengths, key=_AXIS_ORDER.find) if axis not in "CYXS"}
    if series.kind == "imagej":
        kept = _IMAGEJ_FIELDS + ("Labels",) * (not axes)  # which name the pages
        return Metadata(
            dialect="imagej", fields={k: v for k, v in file.imagej_metadata.items() if k in kept}, axes=axes
        )
    if not file.is_ome or number >= len(images := _ome_pixels(file)):
        return Metadata(axes=axes)
    fields = {name: value for name, value in images[number].items() if name.removesuffix("Unit") in _OME_FIELDS}
    channels = [channel or {} for channel in _listed(images[number].get("Channel", []))]
    given = [
        key for key in ("Name", "Color") if len(channels) == lengths.get("C", 1) and all(key in c for c in channels)
    ]
    named = {"Channel": {key: [str(channel[key]) for channel in channels] for key in given}} if given else {}
    return Metadata(dialect="ome", fields=fields | named, axes=axes)


def _ome_pixels(file: Any) -> list[dict[str, Any]]:
    """What the OME-XML says of each image."""
    return [image["Pixels"] for image in _listed(tifffile.xml2dict(file.ome_metadata)["OME"].get("Image", []))]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
