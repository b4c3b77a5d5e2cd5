"""Objects so small that a glimpse of the whole shows where they are, but not their size or their parts."""

from dataclasses import dataclass

import numpy as np

from dfunnel.geometry.matrices import as_pairs, move, scale_of
from dfunnel.rows import Array
from dfunnel.semantic.glimpse import Describer
from dfunnel.semantic.loop import Glimpses, Iteration, Matches
from dfunnel.semantic.photograph import Photograph
from dfunnel.semantic.template import Template
from dfunnel.settings import CongealSettings

SMALL = 1.6  # cells of a glimpse, to the median object's radius
REACH = 3.5  # times an object's radius, from its centre to the sides of its box


@dataclass(frozen=True)
class Finder:
    """It puts a box round the object, as a detector would, and congealing starts again from those."""

    describer: Describer
    template: Template

    def within_box(self, photograph: Photograph, settings: CongealSettings) -> Photograph:
        photograph = photograph.against(self.describer.background)
        matches = Iteration((self.template,), settings).place([self.describer.first(photograph)])
        return photograph.within(self.boxes(matches, np.array(photograph.image.size))[0])

    def boxes(self, matches: Matches, sizes: Array) -> Array:
        """Their centres lie within originals of these sizes."""
        active = self.template.active
        centres = move(matches.transforms, as_pairs(np.array([active.centre])))[:, 0].clip(0, sizes - 1)
        reaches = REACH * active.radius * scale_of(matches.transforms)[:, None]
        return np.asarray(np.c_[centres - reaches, 2 * reaches, 2 * reaches])


def are_small(sample: list[Glimpses], iteration: Iteration) -> bool:
    cells = scale_of(np.array([glimpses[0].grid.to_frame for glimpses in sample]))
    radii = iteration.templates[0].active.radius * scale_of(iteration.place(sample).transforms) / cells
    return bool(np.median(radii) < SMALL)
