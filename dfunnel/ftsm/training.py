"""Learn a landmark model from examples."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Protocol

import numpy as np

from dfunnel.ftsm.confidence import ConfidenceModel, draw_trials, run_trials
from dfunnel.ftsm.experts import Experts, as_bytes, train_expert
from dfunnel.ftsm.initialiser import Initialiser, usual_framing
from dfunnel.ftsm.learned import CascadeStage, LearnedMatcher, describe
from dfunnel.ftsm.measure import compare
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.ftsm.pose import PoseModel
from dfunnel.ftsm.samples import TrainingSamples, hide_some, resolutions, train_stage
from dfunnel.ftsm.shapes import size_of, with_context
from dfunnel.ftsm.texture import TextureModel, normalised_images
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, join, seeded_sample
from dfunnel.settings import FtsmSettings

MIN_EXAMPLES = 5  # fewer leave the texture subspace no component
MIN_LANDMARKS, MAX_LANDMARKS = 3, 256  # training solves for 32 numbers a landmark at once
SAMPLE = 600  # examples that the texture subspace and the initialiser come from, which bounds the memory


class ExampleSet(Protocol):
    """The examples' images, wherever they are kept, and the workers that can reach them."""

    def fetch(self, rows: Array) -> list[WorkingImage]:
        """Some of them, in this process."""

    def map(self, name: str, function: Callable[[Sequence[WorkingImage], Array], Array], rows: Array) -> Array:
        """Call a function on every chunk of images, with their `rows`."""

    def map_landmarks(self, name: str, function: Callable[[Array, Array, Array], Experts], *columns: Array) -> Experts:
        """Call a function on a few rows of the columns at a time."""


def train(
    images: ExampleSet, shapes: Array, boxes: Array, names: tuple[str, ...], segments: Array, settings: FtsmSettings
) -> LandmarkModel:
    """`boxes` say how each example was framed: they are its image's bounds, or a detector's."""
    pose = PoseModel.learn(shapes, segments)
    sampled = seeded_sample(len(shapes), SAMPLE, settings.seed)
    sample, truths = images.fetch(sampled), shapes[sampled]
    texture = TextureModel.learn(normalised_images(pose, sample, truths), pose)
    usual = usual_framing(pose.prototype, shapes, boxes)
    initialiser = Initialiser.learn(pose.prototype, sample, truths, usual, settings.seed)
    found = compare(pose, texture, sample, truths)
    feat, text = (max(float(np.median(values)), 1e-3) for values in (found.feat, found.text))

    rng = np.random.default_rng(settings.seed)
    matcher = _train_matcher(images, pose.prototype, shapes, rng)
    trials = _by_example(draw_trials(pose.prototype, shapes, rng), len(shapes))
    confidence = ConfidenceModel.learn(images.map("trials", partial(_run_trials, matcher), trials))
    return LandmarkModel(settings, names, len(shapes), pose, texture, initialiser, matcher, confidence, feat, text)


def _train_matcher(images: ExampleSet, prototype: Array, shapes: Array, rng: np.random.Generator) -> LearnedMatcher:
    samples, stages = TrainingSamples.draw(prototype, shapes, rng), list[CascadeStage]()
    for resolution in resolutions(float(np.median(size_of(shapes)))):
        name, rows = f"stage {len(stages) + 1}", _by_example(samples, len(shapes))
        descriptors = images.map(f"{name} descriptors", partial(_describe, prototype, resolution), rows)
        hide_some(prototype, descriptors, rng)
        targets = with_context(prototype, samples.targets(prototype)).T
        seeds = rng.integers(2**31, size=len(targets))
        experts = images.map_landmarks(f"{name} experts", _train_experts, descriptors.swapaxes(0, 1), targets, seeds)
        stage, displacements = train_stage(prototype, resolution, experts, descriptors, samples)
        stages.append(stage)
        samples = samples.after(prototype, displacements, rng)
    return LearnedMatcher(prototype, tuple(stages))


def _by_example(samples: TrainingSamples, examples: int) -> Array:
    """A row for each example, which holds its samples."""
    spans = pairwise(np.searchsorted(samples.examples, np.arange(examples + 1)))
    return np.fromiter((samples[start:stop] for start, stop in spans), object, examples)


def _describe(prototype: Array, resolution: float, images: Sequence[WorkingImage], samples: Array) -> Array:
    return join(
        [
            as_bytes(describe(prototype, resolution, [image] * len(some), some.guesses, some.distortions))
            for image, some in zip(images, samples, strict=True)
        ]
    )


def _run_trials(matcher: LearnedMatcher, images: Sequence[WorkingImage], trials: Array) -> Array:
    return join([run_trials(matcher, image, some) for image, some in zip(images, trials, strict=True)])


def _train_experts(descriptors: Array, targets: Array, seeds: Array) -> Experts:
    return join([train_expert(*landmark) for landmark in zip(descriptors, targets, seeds, strict=True)])
