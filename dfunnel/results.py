"""What the methods return: a row for each image."""

from dataclasses import dataclass

import numpy as np

from dfunnel.geometry.matrices import Array
from dfunnel.text import count

OK, POOR, UNREADABLE = "ok", "poor", "unreadable"
BLANK = "it is blank"


@dataclass(frozen=True, repr=False)
class Results:
    status: Array  # "ok", "poor" or "unreadable"
    reason: Array  # why it is not "ok"
    quality: Array  # higher is better; NaN for an unreadable image
    boxes: Array  # (N, 4): the x, y, width and height of the part of the original that was looked at
    sizes: Array  # (N, 2): the original's width and height

    def __len__(self) -> int:
        return len(self.status)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.tally}>"

    @property
    def readable(self) -> Array:
        readable: Array = self.status != UNREADABLE
        return readable

    @property
    def faults(self) -> Array:
        """Why each image is unreadable; "" for the others."""
        return np.where(self.readable, "", self.reason)

    @property
    def tally(self) -> str:
        counts = ", ".join(f"{np.count_nonzero(self.status == status):,} {status}" for status in (OK, POOR, UNREADABLE))
        return f"{count(len(self), 'image')}: {counts}"

    def _repr_html_(self) -> str:
        from dfunnel.pages.page import notebook

        return notebook(self)


@dataclass(frozen=True, repr=False)
class Alignment(Results):
    matrices: Array  # (N, 2, 3): `cv2.warpAffine(original, matrix, size)` gives the aligned image
    view: Array  # -1 for an unreadable image

    def mark_unreadable(self, row: int, reason: str) -> None:
        self.status[row], self.reason[row] = UNREADABLE, reason
        self.quality[row], self.matrices[row], self.view[row] = np.nan, np.nan, -1


@dataclass(frozen=True, repr=False)
class Fit(Results):
    landmarks: Array  # (N, L, 2), in the originals' pixels
    alpha: Array  # texture parameters
    gamma: Array  # pose parameters
    S: Array
    S_feat: Array
    S_text: Array
    dffs: Array  # the distance from the texture subspace
    iterations: Array  # pose steps that were accepted


def verdict_columns(faults: Array, doubts: Array) -> tuple[Array, Array]:
    """Status and reason, from the reasons ("" for none) why each image is unreadable and why it is poor."""
    status = np.array([OK, POOR, UNREADABLE], object)[np.where(faults != "", 2, doubts != "")]
    return status, np.where(faults != "", faults, doubts).astype(object)
