"""Ways to start congealing a sample. Each gives the transforms that its images start from."""

from collections.abc import Sequence

import numpy as np

from dfunnel.congeal.coarse_search import CoarseSearch, initial_placements
from dfunnel.congeal.family import UPRIGHT, mean_direction, recentring
from dfunnel.congeal.field import softened
from dfunnel.congeal.level import Level
from dfunnel.congeal.levels import QUICK
from dfunnel.congeal.loop import Iteration, initial_states, iterate
from dfunnel.congeal.window import Window
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import MIRROR, identities, is_mirrored, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array
from dfunnel.settings import CongealSettings

SPACING = 7.0  # units between cells: coarse, since many places are tried
SIGMA = 60.0  # units: wider than congealing's first window, to take in the whole of a large object
SEEDS = 4  # images tried as the first field, so that one of them is likely to be typical
SEED_TRIALS = 6  # images that are matched to each of those
FOLDS = 4  # parts of the sample, each of which is searched for in the field of the others
ITERATIONS = 3  # of congealing after each round


def as_framed(images: Sequence[WorkingImage], frame: Frame, settings: CongealSettings) -> Array:
    """The paper's start."""
    return identities(len(images))


def from_mean(images: Sequence[WorkingImage], frame: Frame, settings: CongealSettings) -> Array:
    """For objects that lie too far apart to be drawn together: search for each in the blurred field of the others."""
    level = wide_level(images, frame, settings)
    return _search_rounds(level, images, congeal_in_memory(level, images, identities(len(images))), rounds=2)


def from_seed(images: Sequence[WorkingImage], frame: Frame, settings: CongealSettings) -> Array:
    """For a sample whose mean shows nothing: the first field is the one image that the others match best."""
    level = wide_level(images, frame, settings)
    seeds = [CoarseSearch(level, softened(level.field([image], identities(1)), 1)) for image in images[:SEEDS]]
    seed = max(seeds, key=lambda seed: float(np.median(initial_placements([seed], images[-SEED_TRIALS:]).scores)))
    transforms = congeal_in_memory(level, images, initial_placements([seed], images).transforms)
    transforms = _search_rounds(level, images, transforms, rounds=1)
    transforms = transforms @ MIRROR if is_mirrored(transforms).mean() > 0.5 else transforms
    transforms = transforms @ recentring(transforms)
    return (
        transforms if abs(mean_direction(transforms)) > UPRIGHT else transforms @ _lengthwise(level, images, transforms)
    )


def wide_level(
    images: Sequence[WorkingImage], frame: Frame, settings: CongealSettings, examples: int = QUICK.examples
) -> Level:
    window = Window.centred(SIGMA, frame)
    return Level.learn(images, identities(len(images)), frame, window, SPACING, settings, examples)


def congeal_in_memory(level: Level, images: Sequence[WorkingImage], transforms: Array) -> Array:
    """A few iterations of the main loop, on one level."""
    transforms = transforms @ recentring(transforms)
    posteriors, count = level.describe(images, transforms), len(images)
    first = Iteration(level, level.field_of(posteriors), count, leave_one_out=count <= QUICK.small_set)
    start = initial_states(level, np.ones(count, bool))
    *_, (_, states) = iterate(lambda iteration, states: iteration.run(posteriors, states), first, start, ITERATIONS)
    transforms = level.transforms_after(transforms, states.moves)
    recentred: Array = transforms @ recentring(transforms)
    return recentred


def _search_rounds(level: Level, images: Sequence[WorkingImage], transforms: Array, rounds: int) -> Array:
    folds, family = np.arange(len(images)) % FOLDS, level.family
    starts = None if family.wide or family.mirror else identities(1)
    for _ in range(rounds if len(images) > 1 else 0):
        posteriors, found = level.describe(images, transforms), transforms.copy()
        for fold in np.unique(folds):
            search = CoarseSearch(level, softened(level.field_of(posteriors[folds != fold]), np.sum(folds != fold)))
            for row in np.flatnonzero(folds == fold).tolist():
                candidates, scores = search.locate(images[row], starts)
                found[row] = candidates[scores.argmax()]
        transforms = congeal_in_memory(level, images, found)
    return transforms


def _lengthwise(level: Level, images: Sequence[WorkingImage], transforms: Array) -> Array:
    """With no way up to go by, lay the object along the frame's long side, where it will not be cut off."""
    x, y = np.linalg.eigh(level.fit_window(images, transforms).covariance)[1][:, 1]
    width, height = level.frame.size
    return similarity(angle=(np.arctan2(y, x) + (np.pi / 2 if width >= height else 0)) % np.pi - np.pi / 2)
