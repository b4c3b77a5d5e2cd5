"""Each row's image, as a browser can show it. Only images that were listed are ever opened."""

from dataclasses import dataclass

import numpy as np

from dfunnel.errors import Unreadable, require
from dfunnel.files.catalogue import Catalogue
from dfunnel.files.names import WHOLE
from dfunnel.images.collection import Collection
from dfunnel.images.encode import encode
from dfunnel.images.raster import Raster
from dfunnel.images.resample import on_screen, warp_image
from dfunnel.review.index import Index
from dfunnel.review.subjects import Result
from dfunnel.rows import Array
from dfunnel.text import unicode_name

LOSSLESS = 4_000_000  # pixels, past which PNG would keep the user waiting, and JPEG is sent
ABSENT = -1


@dataclass(frozen=True)
class Pictures:
    images: Collection
    rows: Array  # in `images`, for each row of the index; or ABSENT

    @classmethod
    def of(cls, images: Collection, index: Index, where: str) -> Pictures:
        """Names are matched loosely only if none is exact, as when the images are named from another folder."""
        names = [*map(unicode_name, images.names)]
        rows = _rows(index.files, index.parts, names, images.parts)
        if (rows == ABSENT).all():
            found = Catalogue(names, images.folders).match(dict.fromkeys(index.files, where))
            rows = _rows([found.get(file, "") for file in index.files], index.parts, names, images.parts)
        require(
            (rows != ABSENT).any(),
            f"{where}: {index.files[0]} is not among the images, nor is any other; they are like {names[0]}",
        )
        return cls(images, rows)

    def box(self, row: int) -> tuple[float, ...] | None:
        boxes, at = self.images.boxes, self.rows[row]
        return None if boxes is None or at == ABSENT or np.isnan(boxes[at, 0]) else tuple(boxes[at].tolist())

    def picture(self, row: int, result: Result, aligned: bool) -> tuple[str, bytes]:
        """The format and the file, upright and at full resolution."""
        if (at := self.rows[row]) == ABSENT:
            raise Unreadable("it is not among the images that were given")
        raster = Raster(next(self.images[at : at + 1].originals()).raster().plain(colour=True))
        if result.size and result.size != raster.size:
            now, then = (f"{width:g} × {height:g}" for width, height in (raster.size, result.size))
            raise Unreadable(f"it has {now} pixels, but the result is for an image of {then}")
        if aligned:
            if (alignment := result.alignment) is None:
                raise Unreadable("it was not aligned")
            frame = alignment.frame
            raster = warp_image(raster, alignment.warp, frame.size, on_screen(frame.fill), frame.interpolation).raster
        format = "png" if raster.size[0] * raster.size[1] <= LOSSLESS else "jpeg"
        return format, bytes(encode(raster, format))


def _rows(files: list[str], parts: Array, names: list[str], listed_parts: Array) -> Array:
    """Where each file's part is listed. A box that is not listed is shown in its whole photograph."""
    places = {
        name if part == WHOLE else (name, part): row
        for row, (name, part) in enumerate(zip(names, listed_parts.tolist(), strict=True))
    }
    pairs = zip(files, parts.tolist(), strict=True)
    return np.fromiter((places.get(pair, places.get(pair[0], ABSENT)) for pair in pairs), int, len(files))
