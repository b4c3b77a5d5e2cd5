"""What congealing leaves for people to look at."""

from dataclasses import dataclass, field

import numpy as np

from dfunnel.geometry.matrices import Array
from dfunnel.geometry.working_image import WorkingImage


@dataclass
class Trace:
    """How one view's congealing went, for the report."""

    entropies: list[list[float]] = field(default_factory=list)  # for each level: before it, and after each iteration
    means: list[Array] = field(default_factory=list)  # of some of its images: at the start, and after each iteration
    pictures: list[WorkingImage] = field(default_factory=list)  # those images, and where they ended
    poses: Array = field(default_factory=lambda: np.empty((0, 3, 3)))
