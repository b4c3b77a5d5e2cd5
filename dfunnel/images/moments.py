"""The mean and the standard deviation of many aligned images, each counted only where it has pixels of its own."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from dfunnel.features.simd import kernel
from dfunnel.geometry.matrices import Size, similarity
from dfunnel.images.coverage import Coverage, runs_of
from dfunnel.images.metadata import NO_METADATA, Metadata, common_metadata
from dfunnel.images.raster import Raster, gain_into
from dfunnel.rows import Array

MAX_PIXELS = 2**23  # each task holds up to 16 bytes for each channel of each; a frame of 4K video fits


@dataclass(frozen=True)
class Kind:
    """Images whose values can be added as they are."""

    channels: int
    type: str  # NumPy's one-letter code
    are_counts: bool  # a microscope's, which are never rescaled


@dataclass(frozen=True)
class Statistics:
    """Of each pixel, over the images that cover it. Where none does, the mean and the deviation are NaN."""

    mean: Array  # float32 (height, width[, channels])
    std: Array  # likewise, as `np.std` gives it
    count: Array  # (height, width)
    step: int = 1  # they are of every so many pixels across and down
    left_out: int = 0  # images whose channels do not match most others'
    metadata: Metadata = field(default=NO_METADATA, repr=False)


@dataclass
class Sums:
    kind: Kind
    images: int
    edges: Array  # (height, width + 1): the count's change from each pixel's left neighbour
    values: Array  # (height, width, channels)
    squares: Array
    metadata: Metadata

    @classmethod
    def zeros(cls, kind: Kind, like: Raster) -> Self:
        """32 bits are twice as fast as 64, and hold the squares of 66,000 bytes, which is many chunks."""
        (width, height), dtype = like.size, np.uint32 if like.pixels.dtype == np.uint8 else float
        values, squares = np.zeros((2, height, width, like.channels), dtype)
        return cls(kind, 0, np.zeros((height, width + 1), np.int64), values, squares, like.metadata)

    def __add__(self, other: Sums) -> Sums:
        """Sums of whole numbers stay exact, so that their order does not matter."""
        values, squares = (
            np.add(self.values, other.values, dtype=float),
            np.add(self.squares, other.squares, dtype=float),
        )
        metadata = common_metadata(self.metadata, other.metadata)
        return Sums(self.kind, self.images + other.images, self.edges + other.edges, values, squares, metadata)

    def times(self, gain: int) -> Sums:
        return replace(self, values=self.values * float(gain), squares=self.squares * float(gain) ** 2)


@dataclass
class Moments:
    """`add` takes the images of one chunk, and `+` joins chunks."""

    size: Size
    chunks: frozenset[int] = frozenset()  # whose images are in it
    sums: dict[Kind, Sums] = field(default_factory=dict)

    @classmethod
    def of(cls, size: Size, sums: Iterable[Sums]) -> Self:
        return cls(size, frozenset(), {each.kind: each for each in sums})

    def plain_sums(self) -> tuple[Sums, ...]:
        """For a checkpoint; none if that could not hold all that a microscope's files say of them."""
        return () if any(each.metadata.fields for each in self.sums.values()) else tuple(self.sums.values())

    @property
    def step(self) -> int:
        return math.ceil(math.sqrt(self.size[0] * self.size[1] / MAX_PIXELS))

    @property
    def nbytes(self) -> int:
        """About, for colour."""
        return 56 * self.size[0] * self.size[1] // self.step**2

    def add(self, aligned: Raster, coverage: Coverage) -> None:
        raster, runs = self._counted(aligned.direct(), coverage)
        kind = Kind(raster.channels, raster.pixels.dtype.char, bool(raster.metadata.dialect))
        if (sums := self.sums.get(kind)) is None:
            sums = self.sums[kind] = Sums.zeros(kind, raster)
        pixels = (
            raster.pixels if raster.pixels.dtype in (np.uint8, np.uint16, np.float32) else raster.pixels.astype(float)
        )
        rows = (each.reshape(len(pixels), -1) for each in (np.ascontiguousarray(pixels), sums.values, sums.squares))
        _accumulate(runs, kind.channels, sums.edges, *rows)
        sums.images, sums.metadata = sums.images + 1, common_metadata(sums.metadata, raster.metadata)

    def __add__(self, other: Moments | int) -> Moments:
        """A chunk that gave none has a sum of 0."""
        if not isinstance(other, Moments):
            return self
        both = {kind: sums + other.sums[kind] for kind, sums in self.sums.items() if kind in other.sums}
        return Moments(self.size, self.chunks | other.chunks, self.sums | other.sums | both)

    __radd__ = __add__

    def statistics(self) -> Statistics:
        """Grey counts as colour, and 8 bits are spread over 16, as in an array that holds them all."""
        if not self.sums:
            nothing = np.full([math.ceil(side / self.step) for side in self.size[::-1]], np.nan, np.float32)
            return Statistics(nothing, nothing.copy(), np.zeros(nothing.shape, np.uint32), self.step)
        groups = {kind: 3 if kind.channels == 1 else kind.channels for kind in sorted(self.sums, key=str)}
        votes = Counter[int]()
        for kind, group in groups.items():
            votes[group] += self.sums[kind].images
        kinds = [kind for kind, group in groups.items() if group == votes.most_common(1)[0][0]]
        dtype = np.result_type(*(kind.type for kind in kinds))
        first, *others = (
            self.sums[kind].times(gain_into(np.dtype(kind.type), dtype, kind.are_counts)) for kind in kinds
        )
        total = sum(others, first)
        count = total.edges[:, :-1].cumsum(axis=1)
        divisor = np.where(count, count, np.nan)[..., None]
        mean: Array = total.values / divisor
        std = np.sqrt(np.maximum(total.squares / divisor - mean**2, 0))
        mean, std = ((each[..., 0] if each.shape[2] == 1 else each).astype(np.float32) for each in (mean, std))
        return Statistics(mean, std, count.astype(np.uint32), self.step, votes.total() - total.images, total.metadata)

    def _counted(self, raster: Raster, coverage: Coverage) -> tuple[Raster, Array]:
        """Without its opacity, and the runs of the pixels that count: not transparent ones, nor NaN."""
        step = self.step
        if step == 1 and not raster.alpha and raster.pixels.dtype.kind != "f":
            return raster, coverage.runs()
        pixels, mask = np.atleast_3d(raster.pixels)[::step, ::step], coverage.mask()[::step, ::step]
        mask = mask & np.isfinite(pixels).all(axis=2) & (pixels[..., -1] > 0 if raster.alpha else True)
        metadata = raster.metadata.moved(similarity(scale=1 / step))
        return Raster(pixels[..., : raster.channels - raster.alpha], metadata=metadata), runs_of(mask)


@kernel
def _accumulate(runs: Array, channels: int, edges: Array, pixels: Array, values: Array, squares: Array) -> None:
    for run in range(len(runs)):
        y, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
        edges[y, start] += 1
        edges[y, stop] -= 1
        span = slice(start * channels, stop * channels)
        line, total, square = pixels[y, span], values[y, span], squares[y, span]
        for x in range(len(line)):
            value = values.dtype.type(line[x])
            total[x] += value
            square[x] += value * value
