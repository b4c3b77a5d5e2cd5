"""Drawn photographs with known truth: a fish of any colour, size and place, which faces right."""

from dataclasses import dataclass

import cv2
import numpy as np

from dfunnel.geometry.matrices import move, similarity

SIZE = 400, 300
POINTS = np.array([[0.62, -0.08], [-1.0, 0], [-0.05, -0.7], [0.95, 0.05]])  # eye, tail, fin and mouth
_CIRCLE = np.exp(2j * np.pi * np.arange(40) / 40)[:, None].view(float)


@dataclass
class Fish:
    image: np.ndarray
    landmarks: np.ndarray
    length: float

    def flipped(self):
        return Fish(self.image[:, ::-1].copy(), [SIZE[0] - 1, 0] + self.landmarks * [-1, 1], self.length)

    def turned(self):
        """By a quarter."""
        x, y = self.landmarks.T
        return Fish(np.rot90(self.image).copy(), np.c_[y, self.image.shape[1] - 1 - x], self.length)


def water(index):
    rng = np.random.default_rng([1, index])
    return (
        cv2.resize(rng.normal(rng.uniform(60, 190, 3), 18, (5, 6, 3)), SIZE, interpolation=cv2.INTER_CUBIC)
        .clip(0, 255)
        .astype(np.uint8)
    )


def fish(index, lengths=(80, 220), angle=0.4):
    rng, image = np.random.default_rng(index), water(index)
    length = rng.uniform(*lengths)
    x, y = rng.uniform([0.6 * length, 0.45 * length], np.array(SIZE) - [0.6 * length, 0.45 * length])
    matrix = similarity(x, y, rng.uniform(-angle, angle), length / 2.4)
    body, fins = rng.permuted([[250, 140, 20], [200, 30, 90]], axis=1) + rng.uniform(-20, 5, (2, 3))

    def fill(outline, colour):
        points = np.rint(move(matrix, np.array(outline)) * 16).astype(np.int32)
        cv2.fillPoly(image, [points], np.asarray(colour, float).tolist(), cv2.LINE_AA, 4)

    fill([[-0.8, 0], [-1.4, -0.5], [-1.22, 0], [-1.4, 0.5]], fins)
    fill([[0.35, -0.35], [-0.05, -0.7], [-0.5, -0.3]], fins)
    fill(_CIRCLE * [1, rng.uniform(0.42, 0.5)], body)
    fill([[0.25, 0.1], [-0.2, 0.15], [-0.05, 0.4]], fins)
    fill([[1, 0.03], [0.72, 0.14], [0.96, 0.12]], [20, 20, 20])
    fill(_CIRCLE * 0.12 + POINTS[0], [255, 255, 255])
    fill(_CIRCLE * 0.06 + POINTS[0], [0, 0, 0])
    return Fish(image, move(matrix, POINTS), length)


def errors(matrices, drawn):
    """Each fish's mean distance from where the collection has the same points, as a share of its length."""
    aligned = move(np.asarray(matrices), np.array([each.landmarks for each in drawn]))
    usual = np.median(aligned, axis=0)
    return np.linalg.norm(aligned - usual, axis=2).mean(axis=1) / np.linalg.norm(usual[3] - usual[1])
