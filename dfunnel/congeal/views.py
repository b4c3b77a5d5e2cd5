"""Split a collection into views of its object, and learn the coarse search that tells each image's view."""

from collections.abc import Sequence

import numpy as np

from dfunnel.congeal.coarse_search import CoarseSearch, initial_placements
from dfunnel.congeal.field import softened
from dfunnel.congeal.level import Level
from dfunnel.congeal.levels import FULL
from dfunnel.congeal.starts import congeal_in_memory, from_seed, wide_level
from dfunnel.features.codebook import kmeans
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import identities
from dfunnel.geometry.pca import principal_components
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, pick
from dfunnel.settings import CongealSettings

MIN_VIEW = 3  # images: fewer are likelier strays than a view
ORIENTED = 64  # images that the field for angles and mirrors comes from: enough to hide their own detail
SPLIT = 3  # groups to a view at first: k-means divides images by framing before it divides them by view
COMPONENTS = 12  # of appearance, that k-means sees: the broadest differences, where views lie
BLUR = 1.5  # cells: appearance must bear the misalignment of images that are not congealed yet
ROUNDS = 3  # of each refinement, after which little changes


def find_views(images: Sequence[WorkingImage], frame: Frame, settings: CongealSettings) -> tuple[CoarseSearch, ...]:
    """A search for each view of a sample, all on one level so that their likelihoods compare."""
    level = wide_level(images, frame, settings, FULL.examples)
    transforms = identities(len(images))
    if level.family.wide or level.family.mirror:
        oriented = from_seed(images[:ORIENTED], frame, settings)
        search = CoarseSearch(level, softened(level.field(images[:ORIENTED], oriented), len(oriented)))
        transforms = initial_placements([search], images).transforms
    searches = _split(level, images, transforms, settings)
    for _ in range(ROUNDS):
        placed = initial_placements(searches, images)
        searches = _searches(level, images, placed.views, placed.transforms)
    sizes = np.bincount(initial_placements(searches, images).views, minlength=len(searches))
    return tuple(
        search for search, size in zip(searches, sizes, strict=True) if size >= min(MIN_VIEW, int(sizes.max()))
    )


def _split(
    level: Level, images: Sequence[WorkingImage], transforms: Array, settings: CongealSettings
) -> list[CoarseSearch]:
    """Cluster into too many groups, then join those that the same images match once they are aligned."""
    from scipy.cluster.hierarchy import fcluster, linkage

    count = max(settings.views, min(SPLIT * settings.views, len(images) // (2 * MIN_VIEW)))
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
    for group in np.argsort(-sizes, kind="stable")[: max(1, (sizes >= MIN_VIEW).sum())]:
        members = pick(images, np.flatnonzero(groups == group))
        congealed = congeal_in_memory(level, members, transforms[groups == group])
        searches.append(CoarseSearch(level, level.field(members, congealed)))
    return searches
