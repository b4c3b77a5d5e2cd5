"""The fit (section 3.3): alternate the pose step and the texture step until S settles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dfunnel.ftsm.measure import compare
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, Table, join, pick, put

BATCH = 32  # images that share each read of the model
SETTLED = 0.01  # the share by which S must fall for another step to be worth taking
MIN_QUALITY = 0.59  # a fit below this is poor: other objects do not reach it, and nearly all true fits do
DOUBTFUL = 0.63  # quality below which the object may lie at another angle or size
UNSURE = 0.74  # quality below which it may have another pose
PLAUSIBLE = 0.06  # of quality: a smaller difference is noise, and S decides
TURNED = 1.5  # standard deviations of pose between starts, which is about as far as the matcher reaches


@dataclass(frozen=True)
class FitStates(Table):
    shapes: Array
    gamma: Array
    alpha: Array
    feat: Array  # S_feat and S_text, over what is typical
    text: Array
    s: Array
    steps: Array  # that were accepted


@dataclass(frozen=True)
class Fitted(Table):
    states: FitStates
    quality: Array
    starts: Array  # the shapes that led there


def iterates(model: LandmarkModel, images: Sequence[WorkingImage], starts: Array) -> Iterator[FitStates]:
    """The states at the start and after each step. An image takes a step only if that lowers its S."""
    yield (states := evaluate(model, images, starts, np.zeros(len(starts), int)))
    for round, most in enumerate(model.matcher.rounds):
        moving = np.arange(len(starts))
        for _ in range(most):
            some, before = pick(images, moving), states[moving]
            shapes = model.matcher.match(round, some, before.shapes, before.alpha)
            after = evaluate(model, some, shapes, before.steps + 1)
            better = after.s < before.s
            yield (states := put(states, moving[better], after[better]))
            if not len(moving := moving[after.s < (1 - SETTLED) * before.s]):
                break


def evaluate(model: LandmarkModel, images: Sequence[WorkingImage], shapes: Array, steps: Array) -> FitStates:
    """Project onto the pose subspace, take the texture step, and measure. A start has the mean texture."""
    gamma, factors, shifts = model.pose.split(shapes)
    shapes = model.pose.shapes(gamma, factors, shifts)
    found = compare(model.pose, model.texture, images, shapes, mean=not steps.any())
    feat, text = found.feat / model.typical_feat, found.text / model.typical_text
    return FitStates(shapes, gamma, found.alpha, feat, text, model.settings.ks * feat + model.settings.kt * text, steps)


def accepted(model: LandmarkModel, image: WorkingImage, start: Array) -> list[FitStates]:
    """One image's start and each step that it took, without the repeats that rejected steps leave."""
    return list({int(states.steps[0]): states for states in iterates(model, [image], start)}.values())


def fit(model: LandmarkModel, images: Sequence[WorkingImage]) -> Fitted:
    """From the initialiser's start; and where the quality is low, from others too."""
    if len(images) > BATCH:
        return join([fit(model, images[start : start + BATCH]) for start in range(0, len(images), BATCH)])
    result = _fit_from(model, images, model.initialiser.funnel(images))
    for threshold, other_starts in ((DOUBTFUL, _nearby), (MIN_QUALITY, _anywhere), (UNSURE, _other_poses)):
        rows = [row for row in np.flatnonzero(result.quality < threshold).tolist() if not images[row].is_blank]
        if rows:
            starts = [
                _promising(model, images[row], other_starts(model, images[row], result.states.shapes[row, None]))
                for row in rows
            ]
            owners = np.repeat(rows, [len(some) for some in starts])
            tried = join([result, _fit_from(model, pick(images, owners), join(starts))])
            result = tried[_choose(np.r_[np.arange(len(images)), owners], tried.states.s, tried.quality)]
    return result


def _fit_from(model: LandmarkModel, images: Sequence[WorkingImage], starts: Array) -> Fitted:
    *_, states = iterates(model, images, starts)
    return Fitted(states, model.confidence.quality(model.learned, images, states.shapes), starts)


def _nearby(model: LandmarkModel, image: WorkingImage, shapes: Array) -> Array:
    return _other_poses(model, image, model.initialiser.nearby(image))


def _anywhere(model: LandmarkModel, image: WorkingImage, shapes: Array) -> Array:
    return model.initialiser.anywhere(image)


def _other_poses(model: LandmarkModel, image: WorkingImage, shapes: Array) -> Array:
    """The shapes; and where each lies, the prototype moved either way along each of the first two pose components."""
    _, factors, shifts = model.pose.split(shapes)
    gamma = np.eye(2, len(model.pose.spreads)) * TURNED * model.pose.spreads
    turned = model.pose.shapes(np.r_[gamma, -gamma])[:, None] * factors + shifts
    return np.vstack([shapes, *turned])


def _promising(model: LandmarkModel, image: WorkingImage, starts: Array) -> Array:
    """The two starts that look best after the learned matcher's coarse stages, which cost a fifth of a fit."""
    images = [image] * len(starts)
    shapes = model.learned.run(model.learned.stages[:2], images, starts)
    return starts[np.argsort(-model.confidence.quality(model.learned, images, shapes), kind="stable")[:2]]


def _choose(owners: Array, s: Array, quality: Array) -> Array:
    """For each image, the fit with the least S among those whose quality is near its best."""
    mine = owners == np.arange(owners.max() + 1)[:, None]
    plausible = mine & (quality >= np.where(mine, quality, -np.inf).max(axis=1, keepdims=True) - PLAUSIBLE)
    chosen: Array = np.where(plausible, s, np.inf).argmin(axis=1)
    return chosen
