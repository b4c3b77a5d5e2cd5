"""Find the gates that images enter by, when they lie at any angle, are mirrored, or show several views.

The mean field of such a collection is a blur that guides nothing, so sharp fields are grown from a sample instead.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from dfunnel.congeal.coarse_search import CoarseSearch, enter
from dfunnel.congeal.family import UPRIGHT, is_mirrored, mean_direction, recentring
from dfunnel.congeal.field import mean_field, softened
from dfunnel.congeal.iteration import improve
from dfunnel.congeal.level import Level
from dfunnel.congeal.settings import MIN_IMAGES, Settings
from dfunnel.congeal.window import Window
from dfunnel.geometry.frame import Frame
from dfunnel.geometry.matrices import MIRROR, Array, similarity
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import pick

SPACING = 7.0  # units between cells
SIGMA = 60.0  # units: views differ most in their outlines, so this window is wider than congealing's
SEEDS, JUDGES, TURNED = 5, 12, 64  # images tried as the first field, images that judge each, and that then refine it
SPLIT = 3  # groups to a view at first: k-means divides images by framing before it divides them by view
COMPONENTS = 12
ROUNDS = 3


def learn_entrance(pictures: Sequence[WorkingImage], frame: Frame, settings: Settings) -> tuple[CoarseSearch, ...]:
    """A gate for each view, all on one level so that their likelihoods compare."""
    poses = np.tile(np.eye(3), (len(pictures), 1, 1))
    window = Window(np.zeros(2), np.eye(2) * SIGMA**2)
    level = Level.learn(pictures, poses, frame, window, SPACING, settings)
    if settings.family.wide or settings.mirror:
        gate = _orient(level, pictures[:TURNED])
        if settings.views == 1:
            return (gate,)
        poses = enter([gate], pictures)[1]
    gates = _split(level, pictures, poses, settings)
    for _ in range(ROUNDS):
        gates = _gates(level, pictures, *enter(gates, pictures)[:2])
    sizes = np.bincount(enter(gates, pictures)[0], minlength=len(gates))
    return tuple(gate for gate, size in zip(gates, sizes, strict=True) if size >= min(MIN_IMAGES, sizes.max()))


def _orient(level: Level, pictures: Sequence[WorkingImage]) -> CoarseSearch:
    """Take the image that the others match best as the first field, and refine it as they are turned to it."""
    seeds = [CoarseSearch(level, level.field([picture], np.eye(3)[None])) for picture in pictures[:SEEDS]]
    gate = max(seeds, key=lambda seed: float(np.median(enter([seed], pictures[-JUDGES:])[2])))
    for _ in range(ROUNDS):
        poses = _congeal(level, pictures, enter([gate], pictures)[1])
        poses = poses @ MIRROR if is_mirrored(poses).mean() > 0.5 else poses
        poses = poses @ recentring(poses)
        if abs(mean_direction(poses)) <= UPRIGHT:
            poses = poses @ _lengthwise(level, pictures, poses)
        gate = CoarseSearch(level, softened(level.field(pictures, poses), len(pictures)))
    return gate


def _lengthwise(level: Level, pictures: Sequence[WorkingImage], poses: Array) -> Array:
    """With no way up to go by, lay the object along the frame's long side, where it will not be cut off."""
    x, y = np.linalg.eigh(level.fit_window(pictures, poses).covariance)[1][:, 1]
    width, height = level.frame.size
    return similarity(angle=(np.arctan2(y, x) + (np.pi / 2 if width >= height else 0)) % np.pi - np.pi / 2)


def _split(level: Level, pictures: Sequence[WorkingImage], poses: Array, settings: Settings) -> list[CoarseSearch]:
    """Cluster into too many groups, then join those that the same images match once they are aligned."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.ndimage import gaussian_filter

    soft = gaussian_filter(level.describe(pictures, poses), 1.5, output=np.float32, axes=(2, 3))
    looks = np.sqrt(soft * level.weights[..., None])[:, :, ::2, ::2].reshape(len(pictures), -1)
    looks -= looks.mean(axis=0)
    variances, axes = np.linalg.eigh(looks @ looks.T)
    looks = (axes * np.sqrt(variances.clip(0)))[:, -COMPONENTS:].astype(np.float32)
    cv2.setRNGSeed(settings.seed)
    count = max(settings.views, min(SPLIT * settings.views, len(pictures) // (2 * MIN_IMAGES)))
    stop, labels = (cv2.TERM_CRITERIA_MAX_ITER, 30, 0.0), np.empty(0, np.int32)
    groups: Array = cv2.kmeans(looks, count, labels, stop, 3, cv2.KMEANS_PP_CENTERS)[1].ravel()
    rows = np.arange(len(pictures))
    for _ in range(2):
        gates = _gates(level, pictures, groups, poses)
        tried = [[gate.locate(picture, poses[i : i + 1]) for gate in gates] for i, picture in enumerate(pictures)]
        found, scores = (np.array([[result[part][0] for result in row] for row in tried]) for part in (0, 1))
        groups = scores.argmax(axis=1)
        poses = found[rows, groups]
    if len(gates) <= settings.views:
        return gates
    views = fcluster(linkage(scores.T, "average", "correlation"), settings.views, "maxclust")
    sizes = np.bincount(groups, minlength=len(gates))
    leaders = np.array([np.where(views == view, sizes, -1).argmax() for view in views])[groups]
    return _gates(level, pictures, leaders, found[rows, leaders])


def _gates(level: Level, pictures: Sequence[WorkingImage], groups: Array, poses: Array) -> list[CoarseSearch]:
    """A gate for each group that is large enough to congeal, the largest first."""
    sizes, gates = np.bincount(groups), []
    for group in np.argsort(-sizes, kind="stable")[: max(1, (sizes >= MIN_IMAGES).sum())]:
        members = pick(pictures, np.flatnonzero(groups == group))
        gates.append(CoarseSearch(level, level.field(members, _congeal(level, members, poses[groups == group]))))
    return gates


def _congeal(level: Level, pictures: Sequence[WorkingImage], poses: Array) -> Array:
    for _ in range(ROUNDS):
        poses = poses @ recentring(poses)
        posteriors = level.describe(pictures, poses)
        guide = level.guide(mean_field(posteriors.sum(axis=0), len(pictures)))
        poses = level.moved(poses, improve(posteriors, level.at_rest(len(pictures)), guide)[0])
    return poses
