"""Train a landmark model on the engine."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from dfunnel.ftsm import samples as teaching
from dfunnel.ftsm.confidence import ConfidenceModel, draw_trials, run_trials
from dfunnel.ftsm.experts import Experts, as_bytes, train_expert
from dfunnel.ftsm.initialiser import Initialiser, units, usual_framing
from dfunnel.ftsm.learned import LearnedMatcher, Stage, describe
from dfunnel.ftsm.linear import as_complex
from dfunnel.ftsm.measure import compare
from dfunnel.ftsm.model import Model, Typical
from dfunnel.ftsm.pose import PoseModel
from dfunnel.ftsm.samples import TrainingSamples
from dfunnel.ftsm.settings import MIN_EXAMPLES, Settings
from dfunnel.ftsm.shapes import size_of, with_context, with_gaps_filled
from dfunnel.ftsm.texture import TextureModel, normalised_images
from dfunnel.geometry.frame import SPAN
from dfunnel.geometry.matrices import Array
from dfunnel.geometry.working_image import WORKING_PIXELS
from dfunnel.images.collection import Collection
from dfunnel.jobs.congeal import seeded_sample
from dfunnel.pipeline.examples import Examples
from dfunnel.pipeline.pictures import Copies, Reading
from dfunnel.rows import join, take
from dfunnel.runtime.chunks import Chunk, Work
from dfunnel.runtime.engine import Engine

SAMPLE = 600  # examples that the texture subspace and the funnel are taken from


def scratch_needed(examples: int) -> int:
    """Bytes: the working copies, and the experts' checkpoints."""
    return examples * WORKING_PIXELS + 10_000_000


def train(engine: Engine, examples: Examples, settings: Settings) -> tuple[Model, Reading]:
    shapes = with_gaps_filled(as_complex(examples.points))
    work = engine.cut(replace(examples.images, boxes=_boxes_round(shapes), paged=examples.boxes is None))
    copies, reading = Copies.ingest(engine, work)
    readable = reading.readable
    reading.require(MIN_EXAMPLES, examples.images, "training")
    work = replace(work, images=work.images.without_pixels(), members=readable)
    framings = np.c_[0 * reading.sizes, reading.sizes] if examples.boxes is None else examples.boxes

    pose = PoseModel.learn(shapes[readable], examples.segments)
    sampled = seeded_sample(np.flatnonzero(readable), SAMPLE, settings.seed)
    pictures, truths = copies.fetch(engine, work, sampled), shapes[sampled]
    texture = TextureModel.learn(normalised_images(pose, pictures, truths), pose)
    usual = usual_framing(pose.prototype, shapes[readable], framings[readable])
    finder = Initialiser.learn(pose.prototype, pictures, truths, usual, settings.seed)
    found = compare(pose, texture, pictures, truths)
    typical = Typical(*(max(float(np.median(values)), 1e-3) for values in (found.feat, found.text)))

    rng = np.random.default_rng(settings.seed)
    learned = _teach(engine, copies, work, pose.prototype, shapes[readable], rng)
    trials = _by_example(draw_trials(pose.prototype, shapes[readable], rng), work.count)
    judge = ConfidenceModel.learn(engine.map("trials", partial(_try, copies, learned), replace(work, rows=trials)))
    return Model(settings, examples.names, work.count, pose, texture, finder, learned, judge, typical), reading


def _teach(
    engine: Engine, copies: Copies, work: Work, prototype: Array, shapes: Array, rng: np.random.Generator
) -> LearnedMatcher:
    lessons, stages = TrainingSamples.draw(prototype, shapes, rng), list[Stage]()
    for number, resolution in enumerate(teaching.resolutions(float(np.median(size_of(shapes))))):
        name = f"stage {number + 1}"
        descriptors = engine.map(
            f"{name} descriptors",
            partial(_describe, copies, prototype, resolution),
            replace(work, rows=_by_example(lessons, len(shapes))),
        )
        teaching.hide_some(prototype, descriptors, rng)
        answers = with_context(prototype, lessons.answers(prototype)).T
        columns = descriptors.swapaxes(0, 1), answers, rng.integers(2**31, size=len(answers))
        landmarks = Work(Collection.of(None, range(len(answers))), 2, columns)
        experts = engine.map(f"{name} experts", _train_experts, landmarks, Experts)
        stage, displacements = teaching.train_stage(prototype, resolution, experts, descriptors, lessons)
        stages.append(stage)
        lessons = lessons.after(prototype, displacements, rng)
    return LearnedMatcher(prototype, tuple(stages))


def _by_example(lessons: TrainingSamples, examples: int) -> Array:
    """A row for each example, which holds its lessons."""
    rows = np.empty(examples, object)
    rows[:] = [
        take(lessons, slice(*span)) for span in pairwise(np.searchsorted(lessons.examples, np.arange(examples + 1)))
    ]
    return rows


def _describe(copies: Copies, prototype: Array, resolution: float, chunk: Chunk) -> Array:
    return join(
        [
            as_bytes(describe(prototype, resolution, [picture] * len(some.guesses), some.guesses, some.distortions))
            for picture, some in zip(copies.pictures(chunk), chunk.rows, strict=True)
        ]
    )


def _try(copies: Copies, matcher: LearnedMatcher, chunk: Chunk) -> Array:
    return join([run_trials(matcher, *each) for each in zip(copies.pictures(chunk), chunk.rows, strict=True)])


def _train_experts(chunk: Chunk) -> Experts:
    return join([train_expert(*landmark) for landmark in zip(*chunk.rows, strict=True)])


def _boxes_round(shapes: Array) -> Array:
    """With the context that every box is read with, these hold all of the funnel's frame."""
    low, high = (np.c_[extreme(shapes.real, axis=1), extreme(shapes.imag, axis=1)] for extreme in (np.min, np.max))
    side = 0.75 * SPAN / units(shapes[0]) * (high - low).max(axis=1, keepdims=True)
    return np.hstack([(low + high - side) / 2, side, side])
