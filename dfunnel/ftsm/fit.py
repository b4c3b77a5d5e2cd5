"""The fit (section 3.3): alternate the pose step and the texture step until S settles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dfunnel.ftsm.measure import compare
from dfunnel.ftsm.model import Model
from dfunnel.geometry.matrices import Array
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import join, pick, put, take

BATCH = 32  # images that share each read of the model
SETTLED = 0.01  # the share by which S must fall for another step to be worth taking
UNSURE, DOUBTFUL, POOR = 0.74, 0.63, 0.59  # qualities below which other poses, nearby places and all places are tried
PLAUSIBLE = 0.06  # of quality
TURNED = 1.5  # standard deviations


@dataclass(frozen=True)
class State:
    """A row for each image."""

    shapes: Array
    gamma: Array
    alpha: Array
    feat: Array  # S_feat and S_text, over what is typical
    text: Array
    s: Array
    steps: Array  # that were accepted


def evaluate(model: Model, pictures: Sequence[WorkingImage], shapes: Array, steps: Array) -> State:
    """Project onto the pose subspace, take the texture step, and measure. A start has the mean texture."""
    gamma, factors, shifts = model.pose.split(shapes)
    shapes = model.pose.shapes(gamma, factors, shifts)
    found = compare(model.pose, model.texture, pictures, shapes, mean=not steps.any())
    feat, text = found.feat / model.typical.feat, found.text / model.typical.text
    return State(shapes, gamma, found.alpha, feat, text, model.settings.ks * feat + model.settings.kt * text, steps)


def iterates(model: Model, pictures: Sequence[WorkingImage], starts: Array) -> Iterator[State]:
    """The state at the start and after each step. An image takes a step only if that lowers its S."""
    yield (state := evaluate(model, pictures, starts, np.zeros(len(starts), int)))
    for round, most in enumerate(model.matcher.rounds):
        moving = np.arange(len(starts))
        for _ in range(most):
            some, before = pick(pictures, moving), take(state, moving)
            after = evaluate(
                model, some, model.matcher.match(round, some, before.shapes, before.alpha), before.steps + 1
            )
            better = after.s < before.s
            yield (state := put(state, moving[better], take(after, better)))
            if not len(moving := moving[after.s < (1 - SETTLED) * before.s]):
                break


def accepted(model: Model, picture: WorkingImage, start: Array) -> list[State]:
    """One picture's start and each step that it took, without the repeats that rejected steps leave."""
    return list({int(state.steps[0]): state for state in iterates(model, [picture], start)}.values())


def fit(model: Model, pictures: Sequence[WorkingImage]) -> tuple[State, Array, Array]:
    """Each picture's final state, its quality, and the start that led there."""
    if len(pictures) > BATCH:
        return join([fit(model, pictures[start : start + BATCH]) for start in range(0, len(pictures), BATCH)])
    result = _fit_from(model, pictures, model.finder.funnel(pictures))
    searches: tuple[tuple[float, Callable[[int], Array]], ...] = (
        (DOUBTFUL, lambda row: _in_each_pose(model, model.finder.nearby(pictures[row]))),
        (POOR, lambda row: model.finder.anywhere(pictures[row])),
        (UNSURE, lambda row: _in_each_pose(model, result[0].shapes[row, None])),
    )
    for bar, search in searches:
        if starts := {
            row: _promising(model, pictures[row], search(row))
            for row in np.flatnonzero(result[1] < bar).tolist()
            if not pictures[row].is_blank
        }:
            owners = np.repeat(list(starts), [len(some) for some in starts.values()])
            tried = join([result, _fit_from(model, pick(pictures, owners), join(list(starts.values())))])
            result = take(tried, _choose(np.r_[np.arange(len(pictures)), owners], tried[0].s, tried[1]))
    return result


def _fit_from(model: Model, pictures: Sequence[WorkingImage], starts: Array) -> tuple[State, Array, Array]:
    *_, state = iterates(model, pictures, starts)
    return state, model.judge.quality(model.learned, pictures, state.shapes), starts


def _promising(model: Model, picture: WorkingImage, starts: Array) -> Array:
    """The two starts that look best after the learned matcher's coarse stages, which cost a fifth of a fit."""
    pictures = [picture] * len(starts)
    quality = model.judge.quality(
        model.learned, pictures, model.learned.run(model.learned.stages[:2], pictures, starts)
    )
    return starts[np.argsort(-quality, kind="stable")[:2]]


def _in_each_pose(model: Model, shapes: Array) -> Array:
    """The shapes; and where each lies, the prototype moved either way along each of the first two pose components."""
    _, factors, shifts = model.pose.split(shapes)
    gamma = np.eye(2, len(model.pose.spreads)) * TURNED * model.pose.spreads
    turned = model.pose.shapes(np.r_[gamma, -gamma])[:, None] * factors + shifts
    return np.vstack([shapes, *turned])


def _choose(owners: Array, s: Array, quality: Array) -> Array:
    """For each picture, the fit with the least S among those whose quality is near its best."""
    mine = owners == np.arange(owners.max() + 1)[:, None]
    plausible = mine & (quality >= np.where(mine, quality, -np.inf).max(axis=1, keepdims=True) - PLAUSIBLE)
    chosen: Array = np.where(plausible, s, np.inf).argmin(axis=1)
    return chosen
