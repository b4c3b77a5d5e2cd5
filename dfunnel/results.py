"""What the jobs return: tables with a row for each image, and a summary of the whole."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

import numpy as np

from dfunnel.geometry.design import informative_order
from dfunnel.geometry.warp import Warp
from dfunnel.rows import Array, Table, spread
from dfunnel.text import count

OK, POOR, UNREADABLE = STATUSES = "ok", "poor", "unreadable"
BLANK = "it is blank"
FEW_OK = 0.25  # of the readable images: with fewer `ok`, they do not show what the funnel was learned from
MAX_ERROR = 0.15  # object sizes, that the points of an `ok` fit may be expected to be off
GOOD_SHARE = 0.8  # of the images: with fewer `ok`, a job needs its user's attention


@dataclass(frozen=True, repr=False)
class Results(Table):
    status: Array  # one of STATUSES
    reason: Array  # why it is not "ok"
    quality: Array  # higher is better; NaN for an unreadable image
    boxes: Array  # (N, 4): the x, y, width and height of the part of the original that was looked at
    sizes: Array  # (N, 2): the original's width and height
    orientations: Array  # its EXIF orientation, which those have been through

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {tally(self.counts)}>"

    @property
    def readable(self) -> Array:
        readable: Array = self.status != UNREADABLE
        return readable

    @property
    def faults(self) -> Array:
        """Why each image is unreadable; "" for the others."""
        return np.where(self.readable, "", self.reason)

    @property
    def counts(self) -> dict[str, int]:
        """A status that a user made up, in a table that was edited, counts as poor."""
        ok, readable = int(np.count_nonzero(self.status == OK)), int(np.count_nonzero(self.readable))
        return {OK: ok, POOR: readable - ok, UNREADABLE: len(self) - readable}

    def without_grids(self) -> Self:
        """Light enough to go back to the client, once the workers have stored what is not."""
        return self

    def with_grids(self) -> Self:
        """With what is stored elsewhere read into memory."""
        return self

    def with_faults(self, faults: Array) -> Self:
        """A copy in which each row with a fault is unreadable for that reason, and has no numbers."""
        sound = faults == ""
        if sound.all():
            return self
        rest = spread(self[sound], sound)
        return replace(
            rest, status=np.where(sound, rest.status, UNREADABLE), reason=np.where(sound, rest.reason, faults)
        )


@dataclass(frozen=True, repr=False)
class Alignments(Results):
    warps: Warp
    view: Array  # -1 for an unreadable image
    gamma: Array | None = None  # with dense warps: (N, components), their scores on the principal components
    checksums: Array | None = None  # of the originals, where they were read
    rows: Array | None = None  # in the run's array or stack, if it has one

    @property
    def matrices(self) -> Array:
        """(N, 2, 3): `cv2.warpAffine(original, matrix, size)` gives the aligned image."""
        return self.warps.matrix

    @property
    def duplicate_of(self) -> Array:
        """The first row that is the same part of an identical file; -1 if there is none before it."""
        rows, earlier = np.flatnonzero(self.readable), np.full(len(self), -1)
        if self.checksums is not None:
            _, groups, counts = np.unique(self.checksums[rows], return_inverse=True, return_counts=True)
            rows = rows[counts[groups] > 1]
            keys = np.column_stack([groups[counts[groups] > 1], self.boxes[rows]])
            _, firsts, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
            earlier[rows] = np.where(rows[firsts[groups]] < rows, rows[firsts[groups]], -1)
        return earlier

    def without_grids(self) -> Self:
        return self if self.warps.displacements is None else replace(self, warps=Warp(self.matrices))

    def with_grids(self) -> Self:
        if (stored := self.warps.displacements) is None:
            return self
        grids = np.array([stored[row] for row in range(len(self))])
        return replace(self, warps=Warp(self.matrices, grids, self.warps.step))


@dataclass(frozen=True, repr=False)
class Fits(Results):
    landmarks: Array  # (N, L, 2), in the originals' pixels
    alpha: Array  # texture parameters
    gamma: Array  # pose parameters
    S: Array
    S_feat: Array
    S_text: Array
    dffs: Array  # the distance from the texture subspace
    iterations: Array  # pose steps that were accepted
    errors: Array  # (N, L): each point's expected error in pixels; NaN if the model was not cross-validated
    example: Array  # whether the model learned from this image
    worth: Array  # how much there is to learn from it alone; NaN for nothing
    checksums: Array | None = None  # of the originals, where they were read

    @property
    def priority(self) -> Array:
        """1 for the image most worth marking next; NaN for those that are not."""
        order, ranks = informative_order(self.worth, self.example, self.gamma, self.alpha), np.full(len(self), np.nan)
        ranks[order] = np.arange(1, len(order) + 1)
        return ranks


class Choice(StrEnum):
    """Why `--features auto` took the features that it did."""

    SIFT_SERVES = "sift serves"
    SIFT_FAILED = "sift failed"
    SIFT_WORSE = "sift did worse"
    DINO_NO_BETTER = "dino did no better"
    NO_WEIGHTS = "no weights"


@dataclass(frozen=True)
class Summary:
    """How a job went. A run's record stores these fields by their names."""

    counts: dict[str, int] = field(default_factory=dict)  # of images, by status
    faults: list[list[str]] = field(default_factory=list)  # the name and the reason of the first few unreadable ones
    aligned: bool | None = None  # whether the funnel's collection was aligned; None for other jobs
    features: str = ""
    choice: str = ""  # a Choice, if the user left the features open
    measures: list[str] = field(default_factory=list)  # that trials showed to be needed, and that were taken
    advice: list[str] = field(default_factory=list)  # options that the collection needs
    views: list[int] = field(default_factory=list)  # images in each view, where several were asked for
    views_wanted: int = 1
    scales: list[float] = field(default_factory=list)  # the 5th and 95th percentiles, if images were rescaled
    landmarks: int = 0  # that a model learned
    unmarked: int = 0  # images that it learned from, besides its examples
    error: float | None = None  # its cross-validated one, in % of the object's size
    shape_slope: float | None = None  # of the fitted shapes on the marked ones
    suspects: int = 0  # among its examples
    suspicions: list[list[str]] = field(default_factory=list)  # the name and the reason of the first few
    notes: list[str] = field(default_factory=list)  # for people only

    @property
    def is_aligned(self) -> bool:
        """The verdict on these images, which a funnel that works may not suit."""
        return bool(self.aligned) and self.counts[OK] >= FEW_OK * (self.counts[OK] + self.counts[POOR])

    @property
    def worked(self) -> bool:
        is_sound = not self.advice and not self.suspects and (self.error or 0) < 100 * MAX_ERROR
        return is_sound and self.counts.get(OK, 0) >= GOOD_SHARE * sum(self.counts.values())


def tally(counts: dict[str, int]) -> str:
    return f"{count(sum(counts.values()), 'image')}: {', '.join(f'{counts[status]:,} {status}' for status in STATUSES)}"
