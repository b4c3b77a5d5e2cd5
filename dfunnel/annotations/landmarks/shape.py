"""An annotated object, as every format gives and takes it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dfunnel.annotations.landmarks.masks import Mask
from dfunnel.errors import require
from dfunnel.files.names import WHOLE
from dfunnel.geometry.matrices import Size, corners, is_same_shape, resizing
from dfunnel.geometry.warp import Warp
from dfunnel.images.raster import to_upright
from dfunnel.rows import Array

# What a file's coordinates are in, besides dfunnel's own: see `Shape.in_pixels`.
PIXELS, FRACTIONS, UPWARD, STORED = "pixels", "fractions of the size", "y from the bottom", "pixels before EXIF"
HIDDEN, VISIBLE = 1, 2  # COCO's flags for a point that has a place; 0 is for one that has none
NO_POINTS = np.empty((0, 2))
TIGHT = 1.5  # pixels within which a box is that of its object's region


@dataclass(frozen=True)
class Kind:
    """A class of objects."""

    name: str = ""
    points: tuple[str, ...] = ()  # their names; () where the format has none
    segments: tuple[tuple[int, int], ...] = ()  # pairs of points that a line joins
    number: int | None = None  # its id in the file


@dataclass(frozen=True, slots=True)
class Shape:
    """One object in one image. Boxes and polygons follow pixels' edges, so for them the image starts at (0, 0)."""

    file: str
    points: Array = field(default_factory=lambda: NO_POINTS)  # (L, 2); NaN where a point is missing
    where: str = ""  # the file and line that it was read from
    part: int = WHOLE
    box: Array | None = None  # (x, y, width, height)
    size: Size | None = None  # of its image, as the file states it
    basis: str = PIXELS
    kind: Kind = Kind()
    visibility: Array | None = None  # of each point: a flag, or a confidence up to 1
    curves: tuple[Array, ...] = ()
    polygons: tuple[Array, ...] = ()
    mask: Mask | None = None
    area: float | None = None
    scale: float | None = None  # real length of a pixel
    attached: tuple[tuple[str, Shape], ...] = ()  # further points and boxes, such as those of a body's face
    columns: dict[str, Any] = field(default_factory=dict)  # what else the file said of it, for any writer to pass on
    extras: dict[str, Any] = field(default_factory=dict)  # and what only the same format's writer can

    @property
    def labels(self) -> tuple[str, ...]:
        return self.kind.points if self.kind.points and len(self.points) else numbered(len(self.points))

    @property
    def known(self) -> Array:
        """Which points have a place."""
        return np.asarray(np.isfinite(self.points[:, 0]))

    @property
    def total(self) -> int:
        """Its points, with those on its curves."""
        return len(self.points) + sum(map(len, self.curves))

    @property
    def is_plain(self) -> bool:
        """Whether its coordinates can be understood without its image's size."""
        return self.basis in (PIXELS, STORED)

    @property
    def is_empty(self) -> bool:
        """Such a shape only says that its image was looked at."""
        return not (len(self.points) or self.curves or self.polygons or self.mask) and self.box is None

    @property
    def is_crowd(self) -> bool:
        """Whether it is marked as no single object, to be ignored in training."""
        return str(self.columns.get("iscrowd", self.columns.get("IsGroupOf"))) in ("1", "True")

    @property
    def flags(self) -> Array:
        """Each point's visibility. One that lies outside the image is hidden."""
        flags = np.full(len(self.points), VISIBLE) if self.visibility is None else self.visibility
        return np.asarray(np.where(self.inside, flags, np.minimum(flags, HIDDEN)) * ~np.isnan(self.points[:, 0]))

    @property
    def inside(self) -> Array:
        return np.asarray(((self.points >= -0.5) & (self.points + 0.5 <= (self.size or np.inf))).all(axis=1))

    @property
    def bounds(self) -> Array | None:
        """Its box, or else the box round its region or its points."""
        if self.box is not None:
            return self.box
        if (region := self._region_bounds()) is not None:
            return region
        points = np.vstack([self.points, *self.curves])
        return box_round(known) if len(known := points[~np.isnan(points[:, 0])]) else None

    @property
    def region_area(self) -> float:
        if self.mask:
            return self.mask.area
        return sum(abs(float(x @ np.roll(y, 1) - y @ np.roll(x, 1))) / 2 for x, y in map(np.transpose, self.polygons))

    def in_pixels(self, size: Size, orientation: int = 1) -> Shape:
        """In dfunnel's coordinates, given its image's true size and EXIF orientation."""
        if self.basis == FRACTIONS:
            box = None if self.box is None else self.box * (*size, *size)
            polygons = tuple(polygon * size for polygon in self.polygons)
            return replace(self, points=self.points * size, box=box, polygons=polygons, size=size, basis=PIXELS)
        matrix = upward(size) if self.basis == UPWARD else self._from_stated_frame(size, orientation)
        if matrix is None:
            return self if (self.size, self.basis) == (size, PIXELS) else replace(self, size=size, basis=PIXELS)
        return self.warped(Warp(matrix[:2]), False, size)

    def warped(self, warp: Warp, inverse: bool, size: Size, **changes: Any) -> Shape:
        """In the aligned image or, if `inverse`, back in the original. A box becomes that round its moved outline or,
        if it was its region's, round the moved region."""
        there = warp.inverse if inverse else warp.forward
        scale = 1.0 if self.scale is None and self.area is None else float(warp.scale) ** (-1 if inverse else 1)
        moved = replace(
            self,
            points=there(self.points),
            box=None if self.box is None else box_round(there(_outline(self.box, warp)) + 0.5),
            size=size,
            basis=PIXELS,
            curves=tuple(map(there, self.curves)),
            polygons=tuple(there(polygon - 0.5) + 0.5 for polygon in self.polygons),
            mask=self.mask and self.mask.moved(warp.inverted(size) if inverse else warp, size),
            area=self.area and self.area * scale**2,
            scale=self.scale and self.scale / scale,
            attached=tuple((name, shape.warped(warp, inverse, size)) for name, shape in self.attached),
            **changes,
        )
        if not (self.polygons or self.mask):
            return moved
        before, after = self._region_bounds(), moved._region_bounds()
        is_tight = self.box is not None and before is not None and np.abs(before - self.box).max() <= TIGHT
        area = self.area * moved.region_area / self.region_area if self.area and self.region_area else moved.area
        return replace(moved, box=after if is_tight and after is not None else moved.box, area=area)

    def predates_exif(self, size: Size, orientation: int) -> bool | None:
        """Whether it was marked before the EXIF orientation was applied, if its stated size shows that."""
        if self.size and orientation > 4 and is_same_shape(self.size, size[::-1]) != is_same_shape(self.size, size):
            return is_same_shape(self.size, size[::-1])
        return None

    def _from_stated_frame(self, size: Size, orientation: int) -> Array | None:
        """Labels may have been made on a copy of another resolution, or on the pixels as they are stored."""
        stored, shown = size[::-1] if orientation > 4 else size, self.predates_exif(size, orientation)
        is_stored = self.basis == STORED and orientation > 1 if shown is None else shown
        frame, stated = stored if is_stored else size, self.size or (stored if is_stored else size)
        if not is_stored and stated == size:
            return None
        bounds, says = self.bounds, f"{self.where}: it gives the size of {self.file} as {stated[0]} × {stated[1]}"
        require(is_same_shape(stated, frame), f"{says}, but that is {size[0]} × {size[1]}, which is another shape")
        is_within = bounds is None or (bounds[:2] + bounds[2:] / 2 <= stated).all()
        require(
            is_within or not self.size, f"{says}, but its marks lie outside that; the image is {size[0]} × {size[1]}"
        )
        resized = resizing(frame[0] / stated[0], frame[1] / stated[1])
        return to_upright(size, orientation) @ resized if is_stored else resized

    def _region_bounds(self) -> Array | None:
        return box_round(np.vstack(self.polygons)) if self.polygons else self.mask.bounds if self.mask else None


def _outline(box: Array, warp: Warp) -> Array:
    """Its corners and, if the warp bends its sides, places along those."""
    ends = corners(box)
    return ends if warp.displacements is None else np.linspace(ends, np.roll(ends, 1, axis=0), 16).reshape(-1, 2)


def numbered(count: int) -> tuple[str, ...]:
    return tuple(f"p{i}" for i in range(count))


def box_round(points: Array) -> Array:
    low = points.min(axis=0)
    return np.concatenate([low, points.max(axis=0) - low])


def upward(size: Size) -> Array:
    """Between y from the bottom and y from the top; it is its own inverse."""
    return np.array([[1, 0, 0], [0, -1, size[1]], [0, 0, 1.0]])


def stated_size(width: Any, height: Any) -> Size | None:
    """None where a file leaves it empty or 0."""
    width, height = float(width or 0), float(height or 0)
    return (round(width), round(height)) if width >= 1 and height >= 1 else None
