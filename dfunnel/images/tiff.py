"""TIFF, with any type of sample and any number of pages."""

import weakref
from dataclasses import replace
from typing import IO, Any

import numpy as np
import tifffile

from dfunnel.errors import Unreadable
from dfunnel.files.location import Location
from dfunnel.images.raster import ORIENTATION, Header, Raster, upright

_STACKS: dict[object, list[int]] = {}  # where the pages of recent stacks start, so that not every chunk walks them all


class Tiff:
    def __init__(self, stream: IO[bytes], location: Location) -> None:
        weakref.finalize(self, stream.close)
        stream.seek(0)
        self.file: Any = tifffile.TiffFile(stream, name="image")
        if not self.file.pages:
            raise Unreadable("it is damaged or truncated (it has no page)")
        self._starts = [self.file.pages.first.offset]
        if self.file.pages.is_multipage:
            key = location, location.fs.ukey(location.path)
            self._starts = _STACKS.get(key) or [page.offset for page in self.file.pages if not page.aspage().is_reduced]
            if len(_STACKS) > 16:
                _STACKS.clear()
            _STACKS[key] = self._starts
        elif (self.file.imagej_metadata or {}).get("images", 1) > 1:
            raise Unreadable("it is an ImageJ stack that lists only its first page; save it as an image sequence")

    def pages(self) -> int:
        return len(self._starts)

    def _page(self, page: int) -> Any:
        if self._starts[page] == self.file.pages.first.offset:
            return self.file.pages.first
        self.file.filehandle.seek(self._starts[page])
        return tifffile.TiffPage(self.file, page)

    def header(self, page: int) -> Header:
        found = self._page(page)
        size = found.imagewidth, found.imagelength
        if found.imagedepth > 1:
            raise Unreadable("it is a volume; save its slices as pages")
        channels, dtype = (
            (3, "uint8") if found.photometric.name == "PALETTE" else (found.samplesperpixel, found.dtype.name)
        )
        channels = 3 if found.photometric.name == "SEPARATED" else channels
        return Header(size[::-1] if found.tags.valueof(ORIENTATION, 1) > 4 else size, channels, dtype).check()

    def raster(self, page: int) -> Raster:
        self.header(page)
        found = self._page(page)
        if max(map(sum, zip(found.dataoffsets, found.databytecounts, strict=True))) > self.file.filehandle.size:
            raise Unreadable("it is truncated")
        pixels, kind, extra = found.asarray(maxworkers=1), found.photometric.name, found.extrasamples
        pixels = upright(
            np.moveaxis(pixels, 0, -1) if found.axes == "SYX" else pixels, found.tags.valueof(ORIENTATION, 1)
        )
        if kind == "MINISWHITE" and pixels.dtype.kind in "bu":
            pixels = ~pixels if pixels.dtype == bool else 2**found.bitspersample - 1 - pixels
        alpha = len(extra) == 1 and extra[0] > 0
        raster = Raster(pixels, "TIFF", kind == "SEPARATED", alpha, profile=found.iccprofile)
        if kind != "PALETTE":
            return raster
        colours = found.colormap.T >> (8 if found.colormap.max() > 255 else 0)
        return replace(raster, palette=np.pad(colours, ((0, 0), (0, 1)), constant_values=255).astype(np.uint8))

    def reduced(self, page: int, most: float, colour: bool) -> tuple[Raster, int]:
        return self.raster(page), 1
