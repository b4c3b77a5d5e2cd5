"""Train a landmark model, and measure it by cross-validation: on SIFT where that does well, or else on the network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfunnel.errors import Failure
from dfunnel.ftsm import locator
from dfunnel.ftsm.locator import Locator, Viewer, looks_each
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.ftsm.training import FULL, QUICK
from dfunnel.ftsm.validation import HeldOut
from dfunnel.images.collection import Collection
from dfunnel.pipeline.fitting import Found, signs
from dfunnel.pipeline.lessons import Lesson, Lessons
from dfunnel.pipeline.session import Session
from dfunnel.pipeline.stored_glimpses import CHUNK
from dfunnel.pipeline.training_costs import trying_network
from dfunnel.pipeline.weights import Unavailable
from dfunnel.results import Choice
from dfunnel.rows import Array, join, objects, seeded_sample
from dfunnel.runtime.batch import Batch

GOOD = 0.04  # object sizes: with an error below this, SIFT serves, and the network is not even fetched
BETTER = 0.9  # of SIFT's error, that the network must reach to be worth some hundred times the time


@dataclass(frozen=True)
class Taught:
    model: LandmarkModel
    held_out: HeldOut | None  # None if all the examples are one, or its copies
    choice: str = ""  # why its features were chosen, if they were
    notes: Sequence[str] = ()


def teach(session: Session, lessons: Lessons, folds: Array, features: str, weights: str | None) -> Taught:
    """`folds` has each example's."""
    parts = [np.flatnonzero(folds == fold) for fold in np.unique(folds) if np.ptp(folds)]
    everyone = np.arange(len(folds))
    others = [lessons.of(f"fold {n} ", QUICK, np.setdiff1d(everyone, part)) for n, part in enumerate(parts, 1)]
    whole, sift = lessons.of("", FULL, everyone), None

    def validated(models_of: Callable[[Lesson], Sequence[LandmarkModel]]) -> list[HeldOut]:
        tables = [_held_out(session, lessons, part, models_of(each)) for part, each in zip(parts, others, strict=True)]
        return [table[np.concatenate(parts).argsort()] for table in join(tables)] if parts else []

    def on_sift(choice: str = "", *notes: str) -> Taught:
        return Taught(whole.training.on_sift(), sift, choice, notes)

    if features != "dino":
        sift = next(iter(validated(lambda lesson: [lesson.training.on_sift()])), None)
        if features == "sift":
            return on_sift()
        if sift.error < GOOD if sift else lessons.features == "sift":
            return on_sift(Choice.SIFT_SERVES)
        session.engine.progress.expect(trying_network(len(folds), len(lessons.images)))
    try:
        locator_of = _locators(session, whole, session.use_weights(weights))
    except Unavailable as error:
        if features == "dino":
            raise
        return on_sift(Choice.NO_WEIGHTS, str(error))

    def variants(lesson: Lesson) -> list[LandmarkModel]:
        found = locator_of(lesson)
        return [lesson.training.on_network(found, refines) for refines in (False, True)]

    tried = validated(variants)
    refines = bool(tried) and tried[1].error < tried[0].error
    dino = tried[refines] if tried else None
    if sift and dino and dino.error > BETTER * sift.error:
        return on_sift(Choice.DINO_NO_BETTER)
    choice = "" if features == "dino" else Choice.SIFT_WORSE if sift else Choice.SIFT_FAILED
    return Taught(whole.training.on_network(locator_of(whole), refines), dino, choice)


def _held_out(session: Session, lessons: Lessons, rows: Array, models: Sequence[LandmarkModel]) -> tuple[HeldOut, ...]:
    """From the originals, just as new images would be fitted. Where an image or box holds several examples, nothing
    else says which to fit, so their marks show the way."""
    batch = session.engine.batch(lessons.images[rows], CHUNK if models[0].features == "dino" else None)
    return session.engine.map(
        "validation",
        partial(_fitted, models),
        batch,
        lessons.marked[rows],
        lessons.are_crowded[rows],
        np.full(len(rows), rows[0]),
    )


def _fitted(
    models: Sequence[LandmarkModel], batch: Batch[Collection], marked: Array, crowded: Array, folds: Array
) -> tuple[HeldOut, ...]:
    """The models start alike."""
    found = Found.read(models[0], batch.items, np.where(crowded[:, None], marked, np.nan))
    if not found.info.readable.all():
        raise Failure(f"{batch.items.keys[found.info.readable.argmin()]} was changed during training")
    fits = [(model, found.fitted(model)) for model in models]
    return tuple(HeldOut(marked, fitted.states.shapes, signs(model, fitted), folds) for model, fitted in fits)


def _locators(session: Session, whole: Lesson, weights: str) -> Callable[[Lesson], Locator]:
    """The network looks at the examples once, and every fold learns from those looks."""
    training, examples, seed = whole.training, len(whole.lessons.marked), whole.training.settings.seed
    order = seeded_sample(len(whole.rows), len(whole.rows), seed)
    chosen = np.sort(order[np.argsort(whole.rows[order] >= examples, kind="stable")][: locator.EXAMPLES])
    rows, viewer = whole.rows[chosen], Viewer.of(weights, training.shapes, training.scene)
    looks = np.where(rows < examples, looks_each(examples), looks_each(len(rows)))
    task, images = partial(_see, viewer, training.twins is not None, seed), whole.lessons.images[rows]
    seen = session.engine.map("network", task, session.engine.batch(images, CHUNK), training.shapes[chosen], looks)

    def locator_of(lesson: Lesson) -> Locator:
        common, ours, theirs = np.intersect1d(rows, lesson.rows, return_indices=True)
        some, shapes, are_marked = list(seen[ours]), lesson.training.shapes[theirs], lesson.are_marked[theirs]
        if (own := np.count_nonzero(common < examples)) < len(common):
            # Carried points meet halfway with what the examples alone would find.
            first = Locator.learn(viewer, some[:own], shapes[:own], are_marked[:own], training.twins)
            shapes[own:] = (shapes[own:] + [first.in_close(each.close[0])[0] for each in some[own:]]) / 2
        return Locator.learn(viewer, some, shapes, are_marked, training.twins)

    return locator_of


def _see(viewer: Viewer, symmetric: bool, seed: int, batch: Batch[Collection], shapes: Array, looks: Array) -> Array:
    examples = zip(batch.items.originals(), shapes, looks.tolist(), batch.rows.tolist(), strict=True)
    return objects(
        [viewer.see(each.photograph(), shape, n, symmetric, [seed, row]) for each, shape, n, row in examples]
    )
