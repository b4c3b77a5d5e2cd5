"""Learn the coarse searches that images start from, when they lie at any angle, are mirrored, or show several views.

The mean field of such a collection is a blur that guides nothing, so sharp fields are grown from a sample instead.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dfunnel.congeal.coarse_search import CoarseSearch, initial_placements
from dfunnel.congeal.family import UPRIGHT, is_mirrored, mean_direction, recentring
from dfunnel.congeal.field import softened
from dfunnel.congeal.level import Level
from dfunnel.congeal.loop import ImageStates, Iteration, initial_states, iterate
from dfunnel.congeal.window import Window
from dfunnel.features.codebook import kmeans
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import MIRROR, identities, similarity
from dfunnel.geometry.pca import principal_components
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, pick
from dfunnel.settings import CongealSettings

MIN_IMAGES = 3  # in a view: with two, each is only ever matched to the other and they swap places
SPACING = 7.0  # units between cells: coarse, since every angle is tried
SIGMA = 60.0  # units: views differ most in their outlines, so this window is wider than congealing's
SEEDS = 5  # images tried as the first field, so that one of them is likely to be typical
SEED_TRIALS = 12  # images that are matched to each of those
ORIENTED = 64  # images that refine the best: enough for a field with no image's own detail
SPLIT = 3  # groups to a view at first: k-means divides images by framing before it divides them by view
COMPONENTS = 12  # of appearance, that k-means sees: the broadest differences, where views lie
BLUR = 1.5  # cells: appearance must bear the misalignment of images that are not congealed yet
ROUNDS = 3  # of each refinement, after which little changes


def learn_initialisation(
    images: Sequence[WorkingImage], frame: Frame, settings: CongealSettings
) -> tuple[CoarseSearch, ...]:
    """A search for each view, all on one level so that their likelihoods compare."""
    transforms, window = identities(len(images)), Window(np.zeros(2), np.eye(2) * SIGMA**2)
    level = Level.learn(images, transforms, frame, window, SPACING, settings)
    if level.family.wide or level.family.mirror:
        search = _orient(level, images[:ORIENTED])
        if settings.views == 1:
            return (search,)
        transforms = initial_placements([search], images).transforms
    searches = _split(level, images, transforms, settings)
    for _ in range(ROUNDS):
        placed = initial_placements(searches, images)
        searches = _searches(level, images, placed.views, placed.transforms)
    sizes = np.bincount(initial_placements(searches, images).views, minlength=len(searches))
    return tuple(search for search, size in zip(searches, sizes, strict=True) if size >= min(MIN_IMAGES, sizes.max()))


def _orient(level: Level, images: Sequence[WorkingImage]) -> CoarseSearch:
    """Take the image that the others match best as the first field, and refine it as they are turned to it."""
    seeds = [CoarseSearch(level, level.field([image], identities(1))) for image in images[:SEEDS]]
    search = max(seeds, key=lambda seed: float(np.median(initial_placements([seed], images[-SEED_TRIALS:]).scores)))
    for _ in range(ROUNDS):
        transforms = _congeal_in_memory(level, images, initial_placements([search], images).transforms)
        transforms = transforms @ MIRROR if is_mirrored(transforms).mean() > 0.5 else transforms
        transforms = transforms @ recentring(transforms)
        if abs(mean_direction(transforms)) <= UPRIGHT:
            transforms = transforms @ _lengthwise(level, images, transforms)
        search = CoarseSearch(level, softened(level.field(images, transforms), len(images)))
    return search


def _lengthwise(level: Level, images: Sequence[WorkingImage], transforms: Array) -> Array:
    """With no way up to go by, lay the object along the frame's long side, where it will not be cut off."""
    x, y = np.linalg.eigh(level.fit_window(images, transforms).covariance)[1][:, 1]
    width, height = level.frame.size
    return similarity(angle=(np.arctan2(y, x) + (np.pi / 2 if width >= height else 0)) % np.pi - np.pi / 2)


def _split(
    level: Level, images: Sequence[WorkingImage], transforms: Array, settings: CongealSettings
) -> list[CoarseSearch]:
    """Cluster into too many groups, then join those that the same images match once they are aligned."""
    from scipy.cluster.hierarchy import fcluster, linkage

    count = max(settings.views, min(SPLIT * settings.views, len(images) // (2 * MIN_IMAGES)))
    groups = kmeans(_appearances(level, images, transforms), count, settings.seed, iterations=30, attempts=3)[1]
    rows = np.arange(len(images))
    for _ in range(2):
        searches = _searches(level, images, groups, transforms)
        tried = [[search.locate(images[row], transforms[row, None]) for search in searches] for row in range(len(rows))]
        found, scores = (np.array([[result[part][0] for result in each] for each in tried]) for part in (0, 1))
        groups = scores.argmax(axis=1)
        transforms = found[rows, groups]
    if len(searches) <= settings.views:
        return searches
    views = fcluster(linkage(scores.T, "average", "correlation"), settings.views, "maxclust")
    sizes = np.bincount(groups, minlength=len(searches))
    leaders = np.array([np.where(views == view, sizes, -1).argmax() for view in views])[groups]
    return _searches(level, images, leaders, found[rows, leaders])


def _appearances(level: Level, images: Sequence[WorkingImage], transforms: Array) -> Array:
    """A short vector for each image, whose distances are roughly Hellinger's between their posteriors."""
    from scipy.ndimage import gaussian_filter

    soft = gaussian_filter(level.describe(images, transforms), BLUR, output=np.float32, axes=(1, 2))
    roots = np.sqrt(soft * level.weights[..., None])[:, ::2, ::2].reshape(len(images), -1)
    roots -= roots.mean(axis=0)
    scores: Array = roots @ principal_components(roots, COMPONENTS)[0].T
    return scores


def _searches(level: Level, images: Sequence[WorkingImage], groups: Array, transforms: Array) -> list[CoarseSearch]:
    """A search for each group that is large enough to congeal, the largest first."""
    sizes, searches = np.bincount(groups), []
    for group in np.argsort(-sizes, kind="stable")[: max(1, (sizes >= MIN_IMAGES).sum())]:
        members = pick(images, np.flatnonzero(groups == group))
        congealed = _congeal_in_memory(level, members, transforms[groups == group])
        searches.append(CoarseSearch(level, level.field(members, congealed)))
    return searches


def _congeal_in_memory(level: Level, images: Sequence[WorkingImage], transforms: Array) -> Array:
    """The main loop, on a sample. The images may turn far, so they are described again after every iteration."""
    for _ in range(ROUNDS):
        transforms = transforms @ recentring(transforms)
        posteriors = level.describe(images, transforms)
        first = Iteration(level, level.field_of(posteriors), len(images))
        start = initial_states(level, np.ones(len(images), bool))
        ((_, states),) = iterate(partial(_as_one_chunk, posteriors), first, start, max_iterations=1)
        transforms = level.transforms_after(transforms, states.moves)
    return transforms


def _as_one_chunk(posteriors: Array, iteration: Iteration, states: ImageStates) -> tuple[ImageStates, Array]:
    return iteration.run(posteriors, states)
