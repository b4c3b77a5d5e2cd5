"""Arrays of images, in memory or in a .npy file. Those that could be misread are refused."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from dfunnel.errors import Refusal, require
from dfunnel.files.location import Location
from dfunnel.images.collection import Collection
from dfunnel.images.raster import MIN_SIDE, ORIENTATION, Raster
from dfunnel.rows import Array

_LAYOUT = "(images, height, width) or (images, height, width, channels)"
_CHANNEL_AXES = ("c", "ch", "channel", "channels", "band", "bands")
_MASKED = "the images are a masked array; fill the gaps first, with NaN if they are floats"


def from_array(array: Any) -> Collection:
    axes = getattr(array, "dims", None) or getattr(getattr(array, "metadata", None), "dimension_names", None) or ()
    array, axes = array.data if hasattr(array, "dims") else array, [str(axis).lower() for axis in axes]
    require(array.ndim in (3, 4), f"an array of images is {_LAYOUT}, not {array.shape}; put a single image in a list")
    require(array.dtype.kind in "buif", f"the array holds {array.dtype}, not real numbers")
    misplaced = set(axes[:-1]) & set(_CHANNEL_AXES) or set(axes[3:]) & {"x", "y"}
    require(not misplaced, f"an array of images is {_LAYOUT}, but this one's axes are ({', '.join(axes)})")
    if not set(axes[3:]) & set(_CHANNEL_AXES):
        _require_image_shape(array.shape[1:], array.shape)
    require(not np.ma.is_masked(array), _MASKED)
    require(not isinstance(getattr(array, "_meta", None), np.ma.MaskedArray), _MASKED)
    return Collection.of(array, range(array.shape[0]))


def from_list(items: list[Any]) -> Collection:
    """One image of a wrong shape is only unreadable, but if all have one they were laid out wrongly."""
    require(not any(map(np.ma.is_masked, items)), _MASKED)
    images = [_of_pillow(item) if isinstance(item, Image.Image) else np.asarray(item) for item in items]
    shapes = [image.shape for image in images if isinstance(image, np.ndarray)]
    if shapes and all(len(shape) == 3 and not _is_image_shape(shape) for shape in shapes):
        _require_image_shape(shapes[0], (len(images), *shapes[0]))
    return Collection.of(images, range(len(images)))


def _is_image_shape(shape: tuple[int, ...]) -> bool:
    """A last axis that is about as long as the others is not one of channels."""
    return min(shape[:2]) > 4 and (len(shape) == 2 or shape[2] <= 4 or 2 * shape[2] < min(shape[:2]))


def _require_image_shape(shape: tuple[int, ...], whole: tuple[int, ...]) -> None:
    if _is_image_shape(shape):
        return
    if len(shape) == 3 and min(shape[1:]) >= MIN_SIDE:
        remedy = "move channels to the end with np.moveaxis(images, 1, -1), or give a volume's slices as images"
    else:
        remedy = "put a single image in a list"
    raise Refusal(f"an array of images is {_LAYOUT}, not {whole}; {remedy}")


def _of_pillow(image: Image.Image) -> Raster:
    """Upright, and in its colours, which the values of a palette, of inks or of another colour space are not."""
    image = ImageOps.exif_transpose(image) if image.getexif().get(ORIENTATION, 1) != 1 else image
    image, has_alpha = image.convert("LA") if image.mode == "La" else image, image.has_transparency_data
    if image.mode not in ("1", "L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("RGBA" if has_alpha else "RGB")
    pixels = np.asarray(image)
    return Raster(pixels.view(np.uint8) > 0 if image.mode == "1" else pixels, alpha=image.mode.endswith("A"))


@dataclass(frozen=True)
class NpyFile:
    """Gives the images that it is indexed by, and never holds the others."""

    location: Location
    shape: tuple[int, ...]
    stored: np.dtype[Any]
    offset: int

    @classmethod
    def open(cls, location: Location) -> NpyFile:
        with location.open() as stream:
            try:
                is_first = np.lib.format.read_magic(stream) == (1, 0)
                read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
                shape, is_fortran, dtype = read(stream)
            except ValueError as error:
                raise Refusal(f"{location} is not a .npy file ({error})") from None
            file = cls(location, shape, dtype, stream.tell())
        remedy = "save np.ascontiguousarray of it"
        require(not is_fortran, f"{location} is in Fortran's order, which scatters each image through it; {remedy}")
        require(dtype.hasobject or location.stamp()[0] >= file.offset + file.nbytes, f"{location} is truncated")
        return file

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stored.newbyteorder("=")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.stored.itemsize

    def __getitem__(self, rows: slice | Array) -> Array:
        if not isinstance(rows, slice):
            return np.concatenate([self[row : row + 1] for row in rows.tolist()])
        each = self.nbytes // self.shape[0]
        data = self.location.read(self.offset + int(rows.start) * each, self.offset + int(rows.stop) * each)
        return np.frombuffer(data, self.stored).reshape(-1, *self.shape[1:]).astype(self.dtype)
