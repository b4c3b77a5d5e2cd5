"""The fit (section 3.3): alternate the pose step and the texture step until S settles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dfunnel.ftsm.confidence import Judgement
from dfunnel.ftsm.initialiser import Initialiser
from dfunnel.ftsm.measure import compare
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.ftsm.shapes import placement, size_of
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, Table, join, pick, put

BATCH = 32  # images that share each read of the model
SETTLED = 0.01  # the share by which S must fall for another step to be worth taking
MIN_QUALITY = 0.59  # a fit below this is poor: other objects do not reach it, and nearly all true fits do
DOUBTFUL = 0.63  # quality below which the object may lie at another angle or size
UNSURE = 0.74  # quality below which it may have another pose
PLAUSIBLE = 0.06  # of quality: a smaller difference is noise, and S decides
ASTRAY = 0.1  # object sizes from its known points, at which a fit starts again
CLOSE = 0.1  # object sizes between known points, from which they say more of size and angle than the fit did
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
    judgement: Judgement
    starts: Array  # the shapes that led there

    @property
    def quality(self) -> Array:
        return self.judgement.quality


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


def fit(model: LandmarkModel, images: Sequence[WorkingImage], known: Array) -> Fitted:
    """On SIFT: from the initialiser's start; and where the quality is low, from others too. `known` has NaN for the
    points that are not, and a fit that strays from the others starts again from them."""
    if len(images) > BATCH:
        spans = (slice(start, start + BATCH) for start in range(0, len(images), BATCH))
        return join([fit(model, images[span], known[span]) for span in spans])
    initialiser = model.initialiser
    assert isinstance(initialiser, Initialiser)

    def nearby(image: WorkingImage, shapes: Array) -> Array:
        return _other_poses(model, initialiser.nearby(image))

    result = fit_from(model, images, initialiser.funnel(images))
    for threshold, other_starts in (
        (DOUBTFUL, nearby),
        (np.inf if initialiser.turns else -np.inf, lambda _, shapes: 2 * shapes.mean() - shapes),  # end for end
        (MIN_QUALITY, lambda image, _: initialiser.anywhere(image)),
        (UNSURE, lambda _, shapes: _other_poses(model, shapes)),
    ):
        rows = [row for row in np.flatnonzero(result.quality < threshold).tolist() if not images[row].is_blank]
        if rows:
            starts = [
                _promising(model, images[row], other_starts(images[row], result.states.shapes[row, None]))
                for row in rows
            ]
            owners = np.repeat(rows, [len(some) for some in starts])
            tried = join([result, fit_from(model, pick(images, owners), join(starts))])
            result = tried[_choose(np.r_[np.arange(len(images)), owners], tried.states.s, tried.quality)]
    if len(astray := np.flatnonzero(strays(result.states.shapes, known))):
        anchors = anchored(model.pose.prototype, result.states.shapes[astray], known[astray])
        result = put(result, astray, fit_from(model, pick(images, astray), anchors))
    return result


def fit_from(
    model: LandmarkModel, images: Sequence[WorkingImage], starts: Array, judgement: Judgement | None = None
) -> Fitted:
    """A locator's starts come with its `judgement`."""
    *_, states = iterates(model, images, starts)
    return Fitted(states, judgement or _judged(model, images, states.shapes), starts)


def strays(shapes: Array, known: Array) -> Array:
    """Whether each shape is far from its known points."""
    is_known = np.isfinite(known)
    distances = np.abs(shapes - known).sum(axis=-1, where=is_known)
    return np.asarray(distances > ASTRAY * size_of(shapes) * is_known.sum(axis=-1))


def anchored(prototype: Array, shapes: Array, known: Array) -> Array:
    """The prototype, laid on each shape's known points. Those that lie close together tell little of its size and
    angle, which then stay the shape's."""
    is_known, factors = np.isfinite(known), placement(prototype, shapes)[0]
    ours, theirs = (np.mean(each + 0 * known, axis=1, where=is_known, keepdims=True) for each in (prototype, known))
    x, y = (np.where(is_known, offsets, 0) for offsets in (prototype - ours, known - theirs))
    factors = ((x.conj() * y).sum(axis=1, keepdims=True) + CLOSE**2 * factors) / (
        (np.abs(x) ** 2).sum(axis=1, keepdims=True) + CLOSE**2
    )
    return np.asarray((prototype - ours) * factors + theirs)


def _judged(model: LandmarkModel, images: Sequence[WorkingImage], shapes: Array) -> Judgement:
    assert model.confidence
    return model.confidence.judge(model.learned, images, shapes)


def _other_poses(model: LandmarkModel, shapes: Array) -> Array:
    """The shapes; and where each lies, the prototype moved either way along each of the first two pose components."""
    _, factors, shifts = model.pose.split(shapes)
    gamma = np.eye(2, len(model.pose.spreads)) * TURNED * model.pose.spreads
    turned = model.pose.shapes(np.r_[gamma, -gamma])[:, None] * factors + shifts
    return np.vstack([shapes, *turned])


def _promising(model: LandmarkModel, image: WorkingImage, starts: Array) -> Array:
    """The two starts that look best after the learned matcher's coarse stages, which cost a fifth of a fit."""
    images = [image] * len(starts)
    shapes = model.learned.run(model.learned.stages[:2], images, starts)
    return starts[np.argsort(-_judged(model, images, shapes).quality, kind="stable")[:2]]


def _choose(owners: Array, s: Array, quality: Array) -> Array:
    """For each image, the fit with the least S among those whose quality is near its best."""
    mine = owners == np.arange(owners.max() + 1)[:, None]
    plausible = mine & (quality >= np.where(mine, quality, -np.inf).max(axis=1, keepdims=True) - PLAUSIBLE)
    chosen: Array = np.where(plausible, s, np.inf).argmin(axis=1)
    return chosen
