"""The window: how much each place in the frame counts. It decides what gets aligned, so it is found from the data."""

from dataclasses import dataclass

import numpy as np

from dfunnel.errors import require
from dfunnel.features import SOURCES
from dfunnel.geometry.frame import Frame, Grid
from dfunnel.geometry.matrices import corners, move
from dfunnel.rows import Array
from dfunnel.settings import CongealSettings

FIRST_SIGMA = 42.0  # units: wide enough to catch an object off centre, narrow enough to leave out most clutter
DAMPING_SIGMA = 70.0  # units: structure at the frame's edge is more often the border or the backdrop than the object
FOCUS = 2.5  # power on each place's information: lower takes in the hair round a face, higher only its eyes
CUT = 2.3  # sigmas, beyond which nothing counts: the weight there is under a tenth
MIN_SIGMA = 10.0  # units: a single feature fixes no angle or scale


@dataclass(frozen=True)
class Window:
    """A Gaussian; or, if `flat`, the box that bounds it, in which every place counts alike."""

    centre: Array  # (2,)
    covariance: Array  # (2, 2)
    flat: bool = False

    @classmethod
    def first(cls, settings: CongealSettings, frame: Frame) -> Window:
        if settings.window == "auto" and SOURCES[settings.features].windowed:
            return cls.centred(FIRST_SIGMA, frame)
        return cls.chosen(settings, frame)

    @classmethod
    def chosen(cls, settings: CongealSettings, frame: Frame) -> Window:
        """The user's box, or the whole frame."""
        box = settings.box or (0, 0, *frame.size)
        low, high = move(np.linalg.inv(frame.to_pixels), corners(box)[::2]).clip(-frame.half, frame.half)
        size = f"{frame.size[0]} × {frame.size[1]}"
        require(
            (high - low).min() > MIN_SIGMA, f"the window {settings.window} covers too little of these {size} images"
        )
        return cls((low + high) / 2, np.diag(((high - low) / 2 / CUT) ** 2), flat=True)

    @classmethod
    def centred(cls, sigma: float, frame: Frame) -> Window:
        return cls(np.zeros(2), np.diag((sigma * _proportions(frame)) ** 2))

    @classmethod
    def fitted(cls, information: Array, grid: Grid, frame: Frame) -> Window:
        """The Gaussian over the places where the images agree; `information` is (rows, columns)."""
        points = grid.points.reshape(-1, 2)
        damping = np.exp(-((points / (DAMPING_SIGMA * _proportions(frame))) ** 2).sum(axis=1) / 2)
        mass = (information.ravel() ** FOCUS + 1e-9) * damping
        spreads, axes = np.linalg.eigh(np.cov(points.T, aweights=mass, bias=True))
        return cls(np.average(points, axis=0, weights=mass), axes * spreads.clip(MIN_SIGMA**2) @ axes.T)

    @property
    def sigma(self) -> float:
        return float(np.linalg.det(self.covariance) ** 0.25)

    def bounds(self, frame: Frame) -> tuple[Array, Array]:
        reach = CUT * np.sqrt(np.diag(self.covariance))
        return np.maximum(self.centre - reach, -frame.half), np.minimum(self.centre + reach, frame.half)

    def weights(self, grid: Grid) -> Array:
        """(rows, columns), from 0 to 1."""
        offsets = grid.points - self.centre
        if self.flat:
            return np.asarray(np.all(offsets**2 <= CUT**2 * np.diag(self.covariance), axis=-1).astype(float))
        squares = (offsets @ np.linalg.inv(self.covariance) * offsets).sum(axis=-1)
        return np.where(squares < CUT**2, np.exp(-squares / 2), 0)


def _proportions(frame: Frame) -> Array:
    """A long frame is likely to hold a long object."""
    proportions: Array = frame.half / np.sqrt(frame.half.prod())
    return proportions
