"""Whether a collection needs an option that it was not given. Its own field cannot say, being a blur of the mixture."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dfunnel.congeal.coarse_search import CoarseSearch
from dfunnel.congeal.family import Family, is_mirrored
from dfunnel.congeal.level import Level
from dfunnel.geometry.matrices import MIRROR, angle_of, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array

PAIRS = 8  # of images: enough to notice a quarter of the collection
CLEARLY = 0.25  # more likelihood than the pair has as it was aligned, which chance seldom gives
TURNED = 20  # degrees from where it was aligned: the usual search would have reached a smaller turn
_ANGLES = np.radians(np.arange(0, 360, 30))


def missing_options(level: Level, images: Sequence[WorkingImage], transforms: Array) -> list[str]:
    """Match pairs of aligned images at every angle and mirrored, and see whether many fit clearly better so."""
    family, turns = level.family, similarity(angle=_ANGLES)
    free = replace(level, family=Family("similarity", 180, wide=True, mirror=True))
    starts = np.concatenate([turns, MIRROR @ turns[::3]])
    turned = mirrored = 0
    for first in range(pairs := min(PAIRS, len(images) - 1)):
        search = CoarseSearch(free, level.field(images[first : first + 1], transforms[first : first + 1]))
        found, scores = search.locate(images[first + 1], starts @ transforms[first + 1])
        if scores.max() > scores[0] + CLEARLY:
            change = found[scores.argmax()] @ np.linalg.inv(transforms[first + 1])
            mirrored += bool(is_mirrored(change))
            turned += bool(not is_mirrored(change) and abs(np.degrees(angle_of(change))) > TURNED)
    votes = {"--rotation 180": turned * (family.rotation < 180), "--mirror": mirrored * (not family.mirror)}
    return [option for option, count in votes.items() if count >= max(2, pairs / 4)]
