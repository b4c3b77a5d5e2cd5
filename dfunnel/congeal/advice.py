"""Whether a collection needs an option that it was not given. Its own field cannot say, being a blur of the mixture."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dfunnel.congeal.coarse_search import CoarseSearch
from dfunnel.congeal.family import Family, is_mirrored
from dfunnel.congeal.level import Level
from dfunnel.geometry.matrices import MIRROR, Array, angle_of, similarity
from dfunnel.geometry.working_image import WorkingImage

PAIRS = 8
CLEARLY = 0.25  # more likelihood than the pair has as it was aligned
TURNED = 20  # degrees from where it was aligned
_ANGLES = np.radians(np.arange(0, 360, 30))


def missing_options(level: Level, pictures: Sequence[WorkingImage], poses: Array) -> tuple[str, ...]:
    """Match pairs of aligned images at every angle and mirrored, and see whether many fit clearly better so."""
    family, turns = level.family, similarity(angle=_ANGLES)
    free = replace(level, family=Family("similarity", 180, wide=True, mirror=True))
    starts = np.concatenate([turns, MIRROR @ turns[::3]])
    turned = mirrored = 0
    for first in range(pairs := min(PAIRS, len(pictures) - 1)):
        gate = CoarseSearch(free, level.field(pictures[first : first + 1], poses[first : first + 1]))
        pose = poses[first + 1]
        found, scores = gate.locate(pictures[first + 1], np.concatenate([pose[None], starts[1:] @ pose]))
        if scores.max() > scores[0] + CLEARLY:
            change = found[scores.argmax()] @ np.linalg.inv(pose)
            mirrored += bool(is_mirrored(change))
            turned += bool(not is_mirrored(change) and abs(np.degrees(angle_of(change))) > TURNED)
    options = {
        "--rotation 180": turned * (family.rotation < 180),
        "--mirror": mirrored * (not family.mirror),
    }
    return tuple(option for option, votes in options.items() if votes >= max(2, pairs / 4))
