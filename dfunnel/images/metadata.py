"""What an image's file says of the size of its pixels and of its axes."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dfunnel.rows import Array

INCH, CENTIMETRE = 2, 3  # TIFF's codes for the unit of a resolution; 1 is none, or ImageJ's own
SAME_SCALE = 1e-3  # the most that pixel sizes may differ, relatively, for one to stand for all
OME_SIZES = ("PhysicalSizeX", "PhysicalSizeY")
_METRES = {"inch": 0.0254, "in": 0.0254, "m": 1.0, "cm": 1e-2, "mm": 1e-3, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12}
_METRES |= dict.fromkeys(("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1e-6)


@dataclass(frozen=True)
class Metadata:
    resolution: tuple[float, float] | None = None  # pixels to a unit, across and down
    unit: int = INCH
    dialect: str = ""  # of a TIFF: "imagej", "ome", or neither
    fields: dict[str, Any] = field(default_factory=dict)  # in that dialect: units, spacings, the channels' names
    planar: bool = False  # each channel is a page
    is_rgb: bool = False  # the first three channels are, though others follow
    lookup_table: Array | None = None  # a TIFF's colour map, which only tints the values
    axes: dict[str, int] = field(default_factory=dict)  # that the file's parts run through, such as T and Z

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        """In metres, if the file's unit is known."""
        if self.resolution is None and not self.fields:
            return None
        across, down = (_METRES.get(unit, 1) for unit in self._units)
        if all(name in self.fields for name in OME_SIZES):
            return across * self.fields[OME_SIZES[0]], down * self.fields[OME_SIZES[1]]
        return None if self.resolution is None else (across / self.resolution[0], down / self.resolution[1])

    @property
    def dpi(self) -> tuple[float, float] | None:
        size = self.pixel_size
        return (_METRES["inch"] / size[0], _METRES["inch"] / size[1]) if size and self._units[0] in _METRES else None

    @property
    def channel_names(self) -> list[str]:
        return list(self.fields.get("Channel", {}).get("Name") or self.fields.get("Labels", ()))

    @property
    def _units(self) -> tuple[str, str]:
        fields = self.fields
        if all(name in fields for name in OME_SIZES):
            return fields.get("PhysicalSizeXUnit", "µm"), fields.get("PhysicalSizeYUnit", "µm")
        unit = fields.get("unit") or {INCH: "inch", CENTIMETRE: "cm"}.get(self.unit, "")
        return unit, fields.get("yunit", unit)

    def moved(self, matrix: Array) -> Metadata:
        """For the image that this matrix makes of the original."""
        if (size := self.pixel_size) is None:
            return self
        x, y = (moved_pixel_sizes(np.array(size), matrix) / size).tolist()
        sizes = {
            name: self.fields[name] * by for name, by in zip(OME_SIZES, (x, y), strict=True) if name in self.fields
        }
        resolution = self.resolution and (self.resolution[0] / x, self.resolution[1] / y)
        return replace(self, resolution=resolution, fields=self.fields | sizes)

    def without_scale(self) -> Metadata:
        return replace(
            self.without("unit", "yunit", *OME_SIZES, *(f"{name}Unit" for name in OME_SIZES)), resolution=None
        )

    def without(self, *names: str) -> Metadata:
        return replace(self, fields={name: value for name, value in self.fields.items() if name not in names})


def common_metadata(one: Metadata, other: Metadata) -> Metadata:
    """What holds for a picture that is made of both."""
    if one is other:
        return one
    if (one.dialect, one.planar) != (other.dialect, other.planar):
        return NO_METADATA
    ours, theirs = one.pixel_size, other.pixel_size
    if ours and not (theirs and all(math.isclose(a, b, rel_tol=SAME_SCALE) for a, b in zip(ours, theirs, strict=True))):
        one = one.without_scale()
    return one if one.channel_names == other.channel_names else one.without("Channel", "LUTs", "Labels")


def moved_pixel_sizes(sizes: Array, matrices: Array) -> Array:
    """The real length of a step across and of a step down, in the images that (..., 2, 3) matrices make."""
    steps: Array = np.linalg.norm(np.linalg.inv(matrices[..., :2, :2]) * sizes[..., :, None], axis=-2)
    return steps


def resolution_of(stated: Any, orientation: int) -> tuple[float, float] | None:
    """Of the upright image."""
    across, down = map(float, stated)
    if not (0 < across < np.inf and 0 < down < np.inf):
        return None
    return (down, across) if orientation > 4 else (across, down)


NO_METADATA = Metadata()
