"""Glimpses: what the network saw in one part of a photograph, reduced to a byte for each feature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.congeal.background import Overlay, Scene
from dfunnel.features.dino import LEVELS
from dfunnel.geometry.frame import Grid
from dfunnel.geometry.matrices import angle_of, is_mirrored, scale_of
from dfunnel.rows import Array
from dfunnel.semantic.basis import LENGTH, Basis, Tokens
from dfunnel.semantic.cells import CELLS, middle, moved, places
from dfunnel.semantic.photograph import Photograph

QUARTERS = 4
ZOOM = 1.35  # times: an object that fills its glimpse as nearly as this gains nothing from another
TURN = np.radians(30)  # likewise
SHIFT = 0.25  # of the glimpse's size: likewise, for an object that it may have cut off
RECORD = np.dtype([("to_original", float, (3, 3)), ("size", np.int64, 2), ("cells", np.int8, (CELLS, LENGTH + 1))])


@dataclass(frozen=True)
class Glimpse:
    grid: Grid  # whose frame is the original
    cells: Array  # (rows, columns, LENGTH + 1) int8: the features, and how much the cell is of the part to align

    @cached_property
    def values(self) -> Array:
        return self.cells * np.float32(1 / LEVELS)

    @cached_property
    def mirrored(self) -> Glimpse:
        """Nearly what the network would see in the mirror image, since its features hardly tell left from right."""
        return Glimpse(self.grid.mirrored(), self.cells[:, ::-1])

    def serves_for(self, wanted: Grid) -> bool:
        """Whether it shows much the same part of the photograph, the same way up."""
        change = np.linalg.inv(self.grid.to_frame) @ wanted.to_frame
        shift = abs(moved(change, middle(wanted.size)) - middle(self.grid.size)) / np.sqrt(CELLS)
        is_alike = abs(np.log(scale_of(change))) < np.log(ZOOM) and abs(angle_of(change)) < TURN and shift < SHIFT
        return bool(is_alike and not is_mirrored(change))

    def to_record(self) -> Array:
        record = np.zeros((), RECORD)
        record["to_original"], record["size"] = self.grid.to_frame, self.grid.size
        record["cells"][: np.prod(self.grid.size)] = self.cells.reshape(-1, LENGTH + 1)
        return record

    @classmethod
    def from_record(cls, record: Array) -> Glimpse:
        columns, rows = record["size"].tolist()
        cells = record["cells"][: rows * columns].reshape(rows, columns, -1)
        return cls(Grid(record["to_original"].copy(), (columns, rows)), cells.copy())


@dataclass(frozen=True)
class Describer:
    """How a collection's glimpses are taken."""

    weights: str  # their digest
    basis: Basis
    background: Overlay | Scene | None
    window: Array | None  # the part that the user chose to align, as a box in shares of each image's; None to find it
    turns: int  # of the first glimpse: QUARTERS where the object may lie at any angle

    def first(self, photograph: Photograph, known: Tokens | None = None) -> list[Glimpse]:
        """Of the whole. Its tokens, as it lies, may be known."""
        upright = self._reduced(photograph, photograph.whole(), known or photograph.tokens(self.weights))
        return [upright, *self.turned(photograph)] if self.turns > 1 else [upright]

    def turned(self, photograph: Photograph) -> list[Glimpse]:
        """The network's features bear an eighth of a turn, but not much more."""
        grids = map(photograph.whole, range(1, QUARTERS))
        return [self._reduced(photograph, grid, photograph.tokens(self.weights, grid)) for grid in grids]

    def closer(self, read: Callable[[], Photograph], taken: Sequence[Glimpse], wanted: Grid) -> list[Glimpse]:
        """The one glimpse of a later pass. If one that has been taken will do, the photograph is not even read."""
        if serving := [glimpse for glimpse in taken if glimpse.serves_for(wanted)]:
            return serving[:1]
        return [self.at(read(), wanted)]

    def at(self, photograph: Photograph, grid: Grid) -> Glimpse:
        return self._reduced(photograph, grid, photograph.tokens(self.weights, grid, closer=True))

    def _reduced(self, photograph: Photograph, grid: Grid, tokens: Tokens) -> Glimpse:
        features = self.basis.features(tokens)
        if self.window is None:
            counts = self.basis.shows_object(features)
        else:
            z, box = moved(grid.to_frame, places(grid.size)), photograph.image.box
            shares = (np.c_[z.real, z.imag] + 0.5 - box[:2]) / box[2:] - self.window[:2]
            counts = ((shares >= 0) & (shares <= self.window[2:])).all(axis=1)
        cells = np.rint(np.c_[features, counts * tokens.inside] * LEVELS).astype(np.int8)
        return Glimpse(grid, cells.reshape(grid.size[1], grid.size[0], -1))
