"""Whether congealing on the network's features worked, by the same test as congeal/verdict.py.

Each half of a sample is congealed alone, and its template is searched for in the other half. If the result is real,
those images land where it has them, and they match far better than they do with their cells shuffled.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfunnel.geometry.matrices import apart, as_pairs
from dfunnel.rows import Array, pick
from dfunnel.semantic.glimpse import Glimpse
from dfunnel.semantic.loop import Glimpses
from dfunnel.semantic.start import from_seeds
from dfunnel.settings import CongealSettings

CHECKED = 40  # images, in the two halves together
BETTER = 0.6  # the quantile of the held-out images above which they count, since the rest may show other things
# Of their scores over those of shuffled cells, with all that are checked and with a few. Objects give 0.3 to 0.5.
# Unrelated pictures give up to 0.2, and eight of them 0.24 by chance.
LEAD = {8: 0.27, CHECKED: 0.23}
AGREES = 0.2  # of the template's radius


@dataclass(frozen=True)
class Half:
    lead: float
    disagreement: float

    @classmethod
    def of(cls, sample: Sequence[Glimpses], transforms: Array, first: int, settings: CongealSettings) -> Half:
        own, others = np.arange(first, len(sample), 2), np.arange(1 - first, len(sample), 2)
        iteration = from_seeds(pick(sample, own), settings, tries=2)
        found, active = iteration.place(sample), iteration.templates[0].active
        controls = iteration.place([[_shuffled(each[0])] for each in pick(sample, others)])
        distances = apart(transforms, found.transforms, as_pairs(np.array(active.centre)), active.radius)[others]
        scores = found.scores[others]
        lead = np.quantile(scores - controls.scores, BETTER)
        return cls(float(lead), float(np.median(distances[scores >= np.median(scores)])) / active.radius)


def is_confirmed(sample: Sequence[Glimpses], transforms: Array, settings: CongealSettings) -> bool:
    """`transforms` are the result for a sample of the inliers, and its glimpses are those of the last pass."""
    if len(sample) < 2:
        return False
    halves = [Half.of(sample[:CHECKED], transforms[:CHECKED], first, settings) for first in (0, 1)]
    least = float(np.interp(len(sample), [*LEAD], [*LEAD.values()]))
    return sum(half.lead for half in halves) / 2 > least and min(half.disagreement for half in halves) < AGREES


def _shuffled(glimpse: Glimpse) -> Glimpse:
    """A control: it shows the same things, in no order."""
    cells = np.random.default_rng(0).permutation(glimpse.cells.reshape(-1, glimpse.cells.shape[2]))
    return replace(glimpse, cells=cells.reshape(glimpse.cells.shape))
