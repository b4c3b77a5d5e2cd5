"""Learn a landmark model from examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Protocol

import numpy as np

from dfunnel.congeal.background import Scene
from dfunnel.ftsm import agreement
from dfunnel.ftsm.confidence import ConfidenceModel, draw_trials, run_trials
from dfunnel.ftsm.experts import Experts, as_bytes, train_expert
from dfunnel.ftsm.initialiser import Initialiser, usual_framing
from dfunnel.ftsm.learned import CascadeStage, LearnedMatcher, describe
from dfunnel.ftsm.locator import Locator
from dfunnel.ftsm.measure import compare
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.ftsm.pose import PoseModel
from dfunnel.ftsm.samples import TrainingSamples, hide_some, resolutions, shade, train_stage
from dfunnel.ftsm.shapes import size_of, with_context
from dfunnel.ftsm.texture import TextureModel, normalised_images
from dfunnel.geometry.working_image import WorkingImage
from dfunnel.rows import Array, join, seeded_sample
from dfunnel.settings import FtsmSettings

MIN_LANDMARKS, MAX_LANDMARKS = 2, 256  # training solves for 32 numbers a landmark at once
SAMPLE = 600  # examples that the texture subspace and the initialiser come from, which bounds the memory
FINE = 2  # the first of the matcher's stages that can better a start which is near already


class ExampleSet(Protocol):
    """The examples' images, wherever they are kept, and the workers that can reach them."""

    def fetch(self, rows: Array) -> list[WorkingImage]:
        """Some of them, in this process."""

    def map[R](self, name: str, function: Callable[[Sequence[WorkingImage], Array], R], rows: Array) -> R:
        """Call a function on every chunk of images, with their `rows`."""

    def map_landmarks(self, name: str, function: Callable[[Array, Array, Array], Experts], *columns: Array) -> Experts:
        """Call a function on a few rows of the columns at a time."""


@dataclass(frozen=True)
class Effort:
    """How much a model is trained."""

    samples: int  # at most, in a stage of the matcher
    samples_an_example: int  # further copies of one image teach little
    trials: int  # fits that its quality is learned from
    framed: int  # examples that its initialiser comes from

    def samples_for(self, examples: int) -> int:
        return min(self.samples, self.samples_an_example * examples)


FULL, QUICK = Effort(20_000, 60, 3000, SAMPLE), Effort(5000, 30, 1500, 200)  # the second is for cross-validation


@dataclass(frozen=True)
class Training:
    """The parts of a model, each of which is learned when it is first needed."""

    name: str  # of its passes
    effort: Effort
    images: ExampleSet
    shapes: Array
    boxes: Array  # how each example was framed: its image's bounds, a detector's box, or the scene's
    scene: Scene | None
    names: tuple[str, ...]
    segments: Array
    settings: FtsmSettings

    def on_sift(self) -> LandmarkModel:
        prototype, seed, framed = self.pose.prototype, self.settings.seed, slice(self.effort.framed)
        (sample, truths), usual = self._sample, usual_framing(prototype, self.shapes, self.boxes)
        initialiser = Initialiser.learn(prototype, sample[framed], truths[framed], usual, self.scene, seed)
        trials = draw_trials(prototype, self.shapes, self.effort.trials, initialiser.turns, np.random.default_rng(seed))
        rows = self.images.map(f"{self.name}trials", partial(_run_trials, self.matcher), self._by_example(trials))
        return self._model(initialiser, self.matcher, ConfidenceModel.learn(*rows))

    def on_network(self, locator: Locator, refines: bool) -> LandmarkModel:
        """If it `refines`, the fine stages on SIFT follow the network."""
        matcher = LearnedMatcher(self.pose.prototype, self.matcher.stages[FINE:] if refines else ())
        return self._model(locator, matcher, None)

    @cached_property
    def pose(self) -> PoseModel:
        return PoseModel.learn(self.shapes, self.segments)

    @cached_property
    def twins(self) -> Array | None:
        sample, truths = self._sample
        return agreement.mirror_twins(self.pose.prototype, sample[: agreement.SAMPLE], truths[: agreement.SAMPLE])

    @cached_property
    def matcher(self) -> LearnedMatcher:
        prototype, rng, stages = self.pose.prototype, np.random.default_rng(self.settings.seed), list[CascadeStage]()
        wanted = self.effort.samples_for(len(self.shapes))
        samples = TrainingSamples.draw(prototype, self.shapes, self.twins, wanted, rng)
        for resolution in resolutions(prototype, float(np.median(size_of(self.shapes)))):
            name, task = f"{self.name}stage {len(stages) + 1}", partial(_describe, prototype, resolution)
            descriptors = self.images.map(f"{name} descriptors", task, self._by_example(samples))
            hide_some(prototype, descriptors, rng)
            targets = with_context(prototype, samples.targets(prototype)).T
            columns = descriptors.swapaxes(0, 1), targets, rng.integers(2**31, size=len(targets))
            experts = self.images.map_landmarks(f"{name} experts", _train_experts, *columns)
            stage, displacements = train_stage(prototype, resolution, experts, descriptors, samples)
            stages.append(stage)
            samples = samples.after(prototype, displacements, rng)
        return LearnedMatcher(prototype, tuple(stages))

    @cached_property
    def _sample(self) -> tuple[list[WorkingImage], Array]:
        rows = seeded_sample(len(self.shapes), SAMPLE, self.settings.seed)
        return self.images.fetch(rows), self.shapes[rows]

    def _model(
        self, initialiser: Initialiser | Locator, matcher: LearnedMatcher, confidence: ConfidenceModel | None
    ) -> LandmarkModel:
        pose, (sample, truths) = self.pose, self._sample
        texture = TextureModel.learn(normalised_images(pose, sample, truths), pose)
        found = compare(pose, texture, sample, truths)
        feat, text = (max(float(np.median(values)), 1e-3) for values in (found.feat, found.text))
        parts = pose, texture, initialiser, matcher, confidence
        return LandmarkModel(self.settings, self.names, len(self.shapes), *parts, feat, text)

    def _by_example(self, samples: TrainingSamples) -> Array:
        """A row for each example, which holds its samples."""
        spans = pairwise(np.searchsorted(samples.examples, np.arange(len(self.shapes) + 1)))
        return np.fromiter((samples[start:stop] for start, stop in spans), object, len(self.shapes))


def _describe(prototype: Array, resolution: float, images: Sequence[WorkingImage], samples: Array) -> Array:
    def described(image: WorkingImage, some: TrainingSamples) -> Array:
        retouch = partial(shade, np.random.default_rng([round(resolution), *some.examples[:1].tolist()]))
        return as_bytes(describe(prototype, resolution, [image] * len(some), some.guesses, some.distortions, retouch))

    return join(list(map(described, images, samples, strict=True)))


def _run_trials(matcher: LearnedMatcher, images: Sequence[WorkingImage], trials: Array) -> tuple[Array, Array]:
    return join([run_trials(matcher, image, some) for image, some in zip(images, trials, strict=True)])


def _train_experts(descriptors: Array, targets: Array, seeds: Array) -> Experts:
    return join([train_expert(*landmark) for landmark in zip(descriptors, targets, seeds, strict=True)])
