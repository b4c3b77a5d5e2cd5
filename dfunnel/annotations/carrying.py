"""Move annotations into a run's aligned frame, or back. `points` and `export` both do this."""

from collections.abc import Sequence

import numpy as np

from dfunnel.annotations.landmarks import Shape
from dfunnel.annotations.landmarks.match import Placed
from dfunnel.annotations.landmarks.subdivision import subdivided
from dfunnel.geometry.matrices import Size
from dfunnel.geometry.warp import Warp


def carried(
    placed: Placed, warps: Warp, inverse: bool, sizes: Sequence[Size], files: Sequence[str], parts: Sequence[int]
) -> list[Shape]:
    """The last three say, for each row of the warps, what image its shapes come to be on."""
    shapes = list(placed.shapes)
    if warps.displacements is not None:  # a corner to each cell of its grid
        cells = warps.step / (np.ones(len(warps)) if inverse else warps.scale)
        shapes = subdivided(shapes, cells[placed.rows].tolist())
    for at in np.argsort(placed.rows, kind="stable").tolist():  # in the order that the warps are stored in
        row = placed.rows[at]
        shapes[at] = shapes[at].warped(warps[row], inverse, sizes[row], file=files[row], part=parts[row])
    return shapes
