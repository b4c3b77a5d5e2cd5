"""Carry a few examples' landmarks to unmarked images, through the dense warps that congealed them all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfunnel.dense.funnel import node_grid
from dfunnel.dense.learn import Schedule, congeal_densely
from dfunnel.dense.levels import Gradients
from dfunnel.dense.stage import Patches, Sampler, Stage, to_shares
from dfunnel.ftsm.shapes import mean_shape, placement, with_context
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import as_complex, as_pairs, similarity
from dfunnel.geometry.warp import Warp
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

MARGIN = 0.1  # object sizes round the landmarks, that are congealed again


def carried(shapes: Array, theirs: Warp, warps: Warp) -> Array:
    """A shape for each of `warps`: the median of the examples' in the aligned frame, so that a slip is outvoted."""
    return as_complex(warps.inverse(np.median(theirs.forward(as_pairs(shapes)), axis=0)))


def focused(images: Sequence[WorkingImage], shapes: Array) -> Warp:
    """Dense warps again, of only the part that these rough shapes mark, which then has all the cells and cosines."""
    prototype = mean_shape(shapes)
    outline, (factors, shifts) = as_pairs(with_context(prototype, prototype)), placement(prototype, shapes)
    low, high, pixels = outline.min(axis=0) - MARGIN, outline.max(axis=0) + MARGIN, np.median(np.abs(factors))
    width, height = np.ceil((high - low) * pixels).astype(int).tolist()
    frame, centres = Frame((width, height), rescales=True), (shifts + factors * complex(*(low + high) / 2))[:, 0]
    to_originals = similarity(
        centres.real, centres.imag, np.angle(factors[:, 0]), np.abs(factors[:, 0]) * frame.unit / pixels
    )
    schedule = Schedule.on_gradients(frame)
    level = Gradients.over(frame)[-1]
    patches = Patches(
        np.array(list(map(level.patch, images, to_originals, strict=True))),
        to_shares(np.array([image.size for image in images]), to_originals),
    )
    funnel = congeal_densely(_InMemory(patches), schedule)
    grids = funnel.displacements(funnel.coefficients(patches), frame.to_pixels, frame.size)
    return Warp((frame.to_pixels @ np.linalg.inv(to_originals))[:, :2], grids, node_grid(frame.size)[0])


@dataclass(frozen=True)
class _InMemory:
    """Dense congealing's `PatchSet`."""

    patches: Patches

    def __len__(self) -> int:
        return len(self.patches)

    def sums(self, sampler: Sampler, coefficients: Array) -> Array:
        return sampler.sums(self.patches, coefficients)

    def refine(self, stage: Stage, coefficients: Array) -> Array:
        return stage.refine(self.patches, coefficients)
