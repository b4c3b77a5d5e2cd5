"""Seeded cartoon faces with known transforms and landmarks, for the demo, the tests and the benchmarks."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from dfunnel.geometry.matrices import move, similarity
from dfunnel.rows import Array

NAMES = (
    "eye_l", "eye_r", "nose", "mouth_l", "mouth_r", "lip", "chin", "jaw_l", "jaw_r", "cheek_l", "cheek_r",
    "brow_l_out", "brow_l_in", "brow_r_in", "brow_r_out",
)  # fmt: skip
SPAN = 250  # the picture's side, in the units that a face is drawn in
_CIRCLE = np.exp(2j * np.pi * np.arange(40) / 40)[:, None].view(float)
_SKINS = np.array([[250, 215, 190], [110, 70, 48]])


@dataclass(frozen=True)
class Cartoon:
    image: Array  # (size, size, 3) uint8 RGB
    mask: Array  # (size, size) uint8: 1 hair, 2 skin, 3 eyes, 4 mouth
    landmarks: Array  # (len(NAMES), 2)
    matrix: Array  # (3, 3), from the upright, centred face to the image's pixels


class _Pen:
    def __init__(self, size: int, matrix: Array) -> None:
        self.image, self.mask, self.matrix = (
            np.zeros((size, size, 3), np.uint8),
            np.zeros((size, size), np.uint8),
            matrix,
        )

    def fill(self, outline: Array, colour: Any, label: int | None = None) -> None:
        points = [np.rint(move(self.matrix, outline) * 16).astype(np.int32)]
        cv2.fillPoly(self.image, points, np.clip(colour, 0, 255).tolist(), cv2.LINE_AA, 4)
        if label is not None:
            cv2.fillPoly(self.mask, points, label, cv2.LINE_8, 4)

    def oval(self, centre: Any, radii: Any, colour: Any, label: int | None = None) -> None:
        self.fill(_CIRCLE * radii + centre, colour, label)

    def stroke(self, start: Array, end: Array, width: float, colour: Any) -> None:
        across = (end - start)[::-1] * [1, -1] * width / 2 / np.linalg.norm(end - start)
        self.fill(np.array([start + across, end + across, end - across, start - across]), colour)


def draw(index: int, seed: int = 0, size: int = 160, looseness: float = 1.0) -> Cartoon:
    """One face; it depends only on the arguments. `looseness` scales how far it is shifted, turned and zoomed."""
    rng = np.random.default_rng([seed, index])
    x, y, angle, zoom = rng.uniform(-1, 1, 4) * looseness * [16, 16, 0.3, 0.16]
    matrix = similarity((size - 1) / 2, (size - 1) / 2, 0, size / SPAN) @ similarity(x, y, angle, np.exp(zoom))
    pen = _Pen(size, matrix)
    pen.image[:] = rng.uniform(40, 230, 3)
    for _ in range(10):
        _clutter(pen, rng, 150, 45)
    landmarks = _face(pen, rng)
    if rng.random() < 0.15:
        _clutter(pen, rng, 55, 18, 0)
    ramp = np.linspace(-1, 1, size, dtype=np.float32)
    across, down = rng.uniform(-0.25, 0.25, 2).tolist()
    light = float(rng.uniform(0.75, 1.1)) + across * ramp + down * ramp[:, None]
    lit = pen.image * light[..., None] + 2 * rng.standard_normal((size, size, 1), np.float32)
    return Cartoon(lit.clip(0, 255).astype(np.uint8), pen.mask, move(matrix, landmarks), matrix)


def _clutter(pen: _Pen, rng: np.random.Generator, reach: float, radius: float, label: int | None = None) -> None:
    outline = _CIRCLE[:: rng.choice([1, 10, 14])] * rng.uniform(0.3, 1, 2) * radius
    x, y = rng.uniform(-reach, reach, 2)
    pen.fill(move(similarity(x, y, rng.uniform(0, 6.3)), outline), rng.uniform(20, 240, 3), label)


def _face(pen: _Pen, rng: np.random.Generator) -> Array:
    """Draw it, and return its landmarks. Features that stand out from the head move most as it turns and nods."""

    def about(value: float, spread: float) -> float:
        return float(value + rng.uniform(-spread, spread))

    head, turn = np.array([about(52, 4), about(66, 4)]), np.array([about(0, 7), about(0, 3.5)])
    skin = _SKINS[0] + rng.random() * 0.9 * (_SKINS[1] - _SKINS[0])
    hair, dark = rng.uniform(0.1, 1) * np.array([190, 140, 80]) + rng.uniform(-15, 15, 3), np.array([35, 25, 25])
    sides = np.array([[-1, 1], [1, 1]])
    eyes = sides * [about(22, 1.5), about(-14, 1.5)] + turn
    brows = np.array([[about(11, 1), about(-12, 2)], [about(-9, 1), about(-13, 2)]])
    brows = np.r_[eyes[0] + brows * [-1, 1], eyes[1] + brows[::-1]]
    nose, corners = np.array([0, about(13, 2)]) + 1.4 * turn, sides * [about(18, 3), about(33, 2)] + turn
    lip = corners.mean(axis=0) + np.array([0, about(8, 4)])

    pen.oval((0, 150), (about(95, 15), about(65, 8)), rng.uniform(20, 240, 3))
    pen.oval((0, 68), (22, 32), skin * 0.8, 2)
    pen.oval((0, about(-14, 6)), head + rng.uniform(3, 16, 2), hair, 1)
    pen.oval((0, 0), head, skin, 2)
    pen.oval((about(0, 10), -head[1] + 6), (about(40, 6), about(16, 6)), hair, 1)
    for eye, (start, end) in zip(eyes, brows.reshape(2, 2, 2), strict=True):
        pen.oval(eye, (11, 7), dark, 3)
        pen.oval(eye, (9.8, 5.6), (245, 245, 240))
        pen.oval(eye, (4.5, 4.5), dark + 0.3 * hair)
        pen.stroke(start, end, 4, 0.5 * hair)
    pen.fill(np.array([turn + np.array([0, -8]), nose + np.array([8, 0]), nose + np.array([-8, 0])]), skin * 0.65)
    along = np.linspace(-1, 1, 13)[:, None]
    line, sag = (
        corners.mean(axis=0) + along * (corners[1] - corners[0]) / 2,
        (1 - along**2) * (lip - corners.mean(axis=0)),
    )
    pen.fill(np.r_[line + sag, (line - 0.2 * sag)[::-1]], np.array([150, 40, 50]) * rng.uniform(0.4, 1), 4)
    outline = head * np.array([[0, 1], [-0.707, 0.707], [0.707, 0.707], [-1, 0], [1, 0]])
    return np.vstack([eyes, nose, corners, lip, outline, brows])
