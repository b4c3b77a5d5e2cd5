"""Whether some images seem turned or mirrored against the others. The field cannot say, being a blur of both."""

from dataclasses import replace

import numpy as np

from dfunnel.congeal.coarse_search import CoarseSearch
from dfunnel.congeal.family import Family
from dfunnel.congeal.field import softened
from dfunnel.congeal.trial import Trial
from dfunnel.geometry.matrices import MIRROR, angle_of, is_mirrored, similarity

PAIRS = 8  # of images: enough to notice either a minority or an even split
CLEARLY = 0.25  # more likelihood than the pair has as it was aligned, which chance seldom gives
MATCH = 0.5  # of the trial's quality, that the pair must then have: an outlier matches nothing at any angle
TURNED = 20  # degrees from where it was aligned: the usual search would have reached a smaller turn
_ANGLES = np.radians(np.arange(0, 360, 30))


def has_unlike_pairs(trial: Trial) -> bool:
    """Match the worst images to the best at every angle and mirrored, and say whether some fit clearly better so."""
    level, turns = trial.view.coarse_search.level, similarity(angle=_ANGLES)
    free = replace(level, family=Family("similarity", 180, wide=True, mirror=True))
    starts, order = np.concatenate([turns, MIRROR @ turns]), np.argsort(trial.scores, kind="stable").tolist()
    unlike = 0
    for rank in range(pairs := min(PAIRS, len(order) // 2)):
        best, worst = order[-1 - rank], order[rank]
        field, image = level.field([trial.images[best]], trial.transforms[best, None]), trial.images[worst]
        # A blurred field draws the image in from further away, and the sharp one then tells a real match.
        found, scores = CoarseSearch(free, softened(field, 1)).locate(image, starts @ trial.transforms[best])
        found, scores = CoarseSearch(free, field).locate(
            image, np.array([trial.transforms[worst], found[scores.argmax()]])
        )
        if scores.max() > scores[0] + CLEARLY and scores.max() > MATCH * trial.quality:
            change = found[scores.argmax()] @ np.linalg.inv(trial.transforms[worst])
            unlike += bool(is_mirrored(change) or abs(np.degrees(angle_of(change))) > TURNED)
    return unlike >= max(1, pairs / 4)
