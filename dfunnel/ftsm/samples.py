"""Train the learned matcher, a stage at a time, from copies of the training shapes that were moved on purpose."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from dfunnel.features.linear import as_reals, from_reals
from dfunnel.ftsm.experts import BYTE, Experts
from dfunnel.ftsm.learned import CascadeStage, inputs
from dfunnel.ftsm.shapes import FEW, normalised, placement, with_context
from dfunnel.geometry.matrices import MIRROR, as_complex, as_pairs, move
from dfunnel.rows import Array, Table

STAGES = 5  # a sixth gained nothing
FINEST = 200.0, 120.0  # pixels to an object size in the last stage, at most; and where context makes the patch larger
COARSEST = 4.8, 25.0  # in the first, where a descriptor spans most of the object: times coarser, and pixels at most
MIN_SAMPLES = 600  # a few for each weight of an expert's unit
MAX_DESCRIPTORS = 1_400_000  # in a stage, which bounds their memory to 180 MB
START = (
    0.06,
    0.13,
    0.1,
)  # spread of a start's shift in object sizes, its angle and its log scale, as the initialiser leaves them
STRETCH = 0.06  # spread of the distortions that make more objects out of the examples
SHADES = 0.4, 0.35  # the spread of a sample's log gamma, and the most of another picture that shows through it
HIDDEN = 0.3, 0.35  # the share of samples that have a hidden patch, and its greatest radius in object sizes
BORROWED = 0.8  # of the samples, that take another's error into the next stage
UNFAMILIAR = 1.1  # new images are left further off by a stage than those that it learned from
ROUGH = 3  # of the inputs, one in so many serves for a rough fit
RIDGE = 0.0018  # penalty, for each pair of landmarks and each sample of an example: copies are not independent evidence


@dataclass(frozen=True)
class TrainingSamples(Table):
    """A row for each: an example under a distortion, its true shape there, and a guess at it."""

    examples: Array
    distortions: Array  # (n, 3, 3), to the original
    truths: Array
    guesses: Array

    @classmethod
    def draw(
        cls, prototype: Array, shapes: Array, twins: Array | None, count: int, rng: np.random.Generator
    ) -> TrainingSamples:
        """In the order of their examples. Half are mirrored, if the landmarks have twins."""
        count = min(max(count, MIN_SAMPLES), MAX_DESCRIPTORS // len(prototype))
        examples = np.sort(np.resize(rng.permutation(len(shapes)), count))
        stretch, shear = STRETCH * rng.normal(size=(2, count)) * [[1], [0.6]]
        distortions = np.tile(np.eye(3), (count, 1, 1))
        distortions[:, :2, :2] += np.moveaxis(np.array([[stretch, shear], [shear, -stretch]]), 2, 0)
        truths = shapes[examples]
        if twins is not None:
            distortions[1::2] = distortions[1::2] @ MIRROR
            truths[1::2] = truths[1::2, twins]
        truths = as_complex(move(np.linalg.inv(distortions), as_pairs(truths)))
        others = normalised(prototype, rng.permutation(truths))
        x, y, angle, scale = rng.normal(size=(4, count, 1)) * rng.choice([0.6, 1, 1.6], (count, 1))
        starts = np.where(rng.random((count, 1)) < 0.5, prototype, others) * np.exp(
            START[2] * scale + 1j * START[1] * angle
        )
        factors, shifts = placement(prototype, truths)
        return cls(examples, distortions, truths, (starts + START[0] * (x + 1j * y)) * factors + shifts)

    def targets(self, prototype: Array) -> Array:
        displacements: Array = (self.truths - self.guesses) / placement(prototype, self.guesses)[0]
        return displacements

    def after(self, prototype: Array, displacements: Array, rng: np.random.Generator) -> TrainingSamples:
        """The next stage's samples. Most take another's error, so that no stage learns its examples by heart."""
        factors = placement(prototype, self.truths)[0]
        errors = (self.guesses + placement(prototype, self.guesses)[0] * displacements - self.truths) / factors
        swapped = rng.permutation(errors) * rng.choice([-1, 1], (len(errors), 1))
        errors = np.where(rng.random((len(errors), 1)) < BORROWED, swapped, errors)
        return replace(self, guesses=self.truths + UNFAMILIAR * errors * factors)


def resolutions(prototype: Array, object_size: float) -> list[float]:
    """Of the stages' patches, for objects of so many pixels: a patch much finer than the image shows nothing new."""
    finest = np.clip(1.1 * object_size, 40, FINEST[len(prototype) < FEW])
    return np.geomspace(min(finest / COARSEST[0], COARSEST[1]), finest, STAGES).tolist()  # type: ignore[no-any-return]


def shade(rng: np.random.Generator, patches: Array) -> None:
    """Give each patch other light, and the clutter of another that is upside down."""
    curves = 255 * np.linspace(0, 1, 256) ** np.exp(SHADES[0] * rng.normal(size=(len(patches), 1)))
    others, shares = rng.permutation(patches), rng.uniform(0, SHADES[1], len(patches))
    for patch, curve, other, share in zip(patches, curves.astype(np.uint8), others, shares.tolist(), strict=True):
        cv2.addWeighted(cv2.LUT(patch, curve), 1 - share, cv2.flip(other, -1), share, 0, patch)


def hide_some(prototype: Array, descriptors: Array, rng: np.random.Generator) -> None:
    """In some samples, put what lies at other landmarks of other images in place of a patch, as if it were hidden."""
    points, (count, landmarks, _) = with_context(prototype, prototype), descriptors.shape
    near = np.abs(points - rng.choice(points, (count, 1))) < rng.uniform(0, HIDDEN[1], (count, 1))
    hidden = near & (rng.random((count, 1)) < HIDDEN[0])
    descriptors[hidden] = descriptors[
        rng.integers(count, size=hidden.sum()), rng.integers(landmarks, size=hidden.sum())
    ]


def train_stage(
    prototype: Array, resolution: float, experts: Experts, descriptors: Array, samples: TrainingSamples
) -> tuple[CascadeStage, Array]:
    """Ridge regression from the experts' evidence to all displacements; and what it predicts for the samples.
    Samples that a rough fit leaves far off count less, since the error that matters is a distance, not its square."""
    blocks = (slice(start, start + 256) for start in range(0, len(descriptors), 256))
    x = np.concatenate(
        [inputs(prototype, experts(descriptors[b] * np.float32(1 / BYTE)), samples.guesses[b]) for b in blocks]
    )
    y = as_reals(samples.targets(prototype))
    penalty = RIDGE * len(experts.biases) ** 2 * len(x) / (2 * len(np.unique(samples.examples)))
    rough, bias = ridge(x[:, ::ROUGH], y, penalty / ROUGH)
    importance = 1 / np.abs(from_reals(x[:, ::ROUGH] @ rough + bias - y)).mean(axis=1).clip(1e-4)
    weights, bias = ridge(x, y, penalty, importance / importance.mean())
    return CascadeStage(resolution, experts, weights, bias), from_reals(x @ weights + bias)


def ridge(x: Array, y: Array, penalty: float, importance: Array | None = None) -> tuple[Array, Array]:
    """The weights and the bias of a penalised least-squares fit. The rows' `importance` has a mean of 1."""
    from scipy.linalg import cho_factor, cho_solve

    importance = np.ones(len(x), np.float32) if importance is None else importance.astype(np.float32)
    centred, roots = x - (mean := importance @ x / len(x)), np.sqrt(importance)[:, None]
    centred *= roots
    gram = centred.T @ centred
    gram[np.diag_indices_from(gram)] += penalty
    products = centred.T @ (y.astype(np.float32) * roots)
    weights = np.ascontiguousarray(cho_solve(cho_factor(gram.T, overwrite_a=True), products))
    return weights, (importance @ y / len(y) - mean @ weights).astype(np.float32)
