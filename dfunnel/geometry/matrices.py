"""Transforms and coordinates.

A point is (x, y): x to the right, y down, the centre of the top-left pixel at (0, 0). A transform is a 3 × 3 matrix
that acts on the column (x, y, 1), so `a @ b` applies `b` first. A size is (width, height). Leading axes broadcast.
"""

import numpy as np
from numpy.typing import ArrayLike

from dfunnel.rows import Array

type Size = tuple[int, int]

MIRROR = np.diag([-1.0, 1.0, 1.0])


def similarity(tx: ArrayLike = 0, ty: ArrayLike = 0, angle: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """Scale and turn about the origin (radians, clockwise on a screen), then shift."""
    cos, sin = np.multiply(scale, np.cos(angle)), np.multiply(scale, np.sin(angle))
    matrix = np.zeros((*np.broadcast(cos, tx, ty).shape, 3, 3))
    matrix[..., 0, 0], matrix[..., 0, 1], matrix[..., 0, 2] = cos, -sin, tx
    matrix[..., 1, 0], matrix[..., 1, 1], matrix[..., 1, 2] = sin, cos, ty
    matrix[..., 2, 2] = 1
    return matrix


def resizing(scale_x: float | Array, scale_y: float | Array) -> Array:
    """From an image's pixels to those of a resized copy, whose outer corners stay where they were."""
    matrix = np.zeros((*np.shape(scale_x), 3, 3))
    matrix[..., 0, 0], matrix[..., 0, 2] = scale_x, (scale_x - 1) / 2
    matrix[..., 1, 1], matrix[..., 1, 2] = scale_y, (scale_y - 1) / 2
    matrix[..., 2, 2] = 1
    return matrix


def is_same_shape(size: Size, other: Size) -> bool:
    """Whether one could be a resized copy of the other, to the nearest pixel."""
    return abs(size[0] * other[1] - size[1] * other[0]) <= max(sum(size), sum(other))


def move(matrix: Array, points: Array) -> Array:
    """Apply (..., 3, 3) or (..., 2, 3) matrices to (..., L, 2) points."""
    moved: Array = points @ matrix[..., :2, :2].swapaxes(-1, -2) + matrix[..., None, :2, 2]
    return moved


def corners(box: ArrayLike) -> Array:
    """The (4, 2) outer corners, clockwise, of the pixels in a box (x, y, width, height)."""
    x, y, width, height = np.asarray(box, float)
    return np.asarray(np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]]) - 0.5)


def pixel_centres(size: Size) -> Array:
    """(height · width, 2), row by row."""
    return np.dstack(np.meshgrid(*map(np.arange, size))).reshape(-1, 2)


def determinant(matrix: Array) -> Array:
    """The factor on areas; negative for a transform that mirrors."""
    factor: Array = matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] * matrix[..., 1, 0]
    return factor


def is_mirrored(matrix: Array) -> Array:
    return determinant(matrix) < 0


def scale_of(matrix: Array) -> Array:
    """The mean factor on lengths."""
    scale: Array = np.sqrt(np.abs(determinant(matrix)))
    return scale


def angle_of(matrix: Array) -> Array:
    """The nearest rotation in radians, clockwise on a screen; for a transform that mirrors, after `MIRROR`."""
    sign = np.sign(determinant(matrix))
    angle: Array = np.arctan2(
        sign * matrix[..., 1, 0] - matrix[..., 0, 1], sign * matrix[..., 0, 0] + matrix[..., 1, 1]
    )
    return angle


def fit_similarity(source: Array, target: Array) -> Array:
    """The least-squares similarity from (..., L, 2) `source` points to `target`. Points with a NaN are left out."""
    z, w = source[..., 0] + 1j * source[..., 1], target[..., 0] + 1j * target[..., 1]
    known = np.isfinite(z + w)
    z_mean, w_mean = (np.where(known, v, 0).sum(-1) / known.sum(-1) for v in (z, w))
    z, w = np.where(known, z - z_mean[..., None], 0), np.where(known, w - w_mean[..., None], 0)
    factor = (z.conj() * w).sum(-1) / (np.abs(z) ** 2).sum(-1)
    shift = w_mean - factor * z_mean
    return similarity(shift.real, shift.imag, np.angle(factor), np.abs(factor))


def apart(theirs: Array, ours: Array, centre: Array, reach: float) -> Array:
    """How far apart two results put each image, once their frames are matched. Each is a matrix for every image, from
    its own frame. The distances are in ours, at the corners of a square that has this `reach` from its centre."""
    probes = centre + reach * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    points = as_complex(move(np.linalg.inv(theirs) @ ours, probes))
    between = np.abs(points[:, None] - points).mean(axis=-1)
    from_medoid = between[np.median(between, axis=1).argmin()]
    usual = points[from_medoid <= np.median(from_medoid)].mean(axis=0)
    distances: Array = np.abs(points - usual).mean(axis=-1) * 2 * reach / max(abs(usual[0] - usual[1]), 1e-9)
    return distances


def square(matrix: Array) -> Array:
    """(..., 2, 3) matrices with their third rows."""
    full = np.zeros((*matrix.shape[:-2], 3, 3))
    full[..., :2, :], full[..., 2, 2] = matrix[..., :2, :], 1
    return full


def identities(count: int) -> Array:
    return np.eye(3)[None].repeat(count, axis=0)


def as_complex(points: Array) -> Array:
    """(..., 2) points as x + iy."""
    return np.ascontiguousarray(points, float).view(complex)[..., 0]


def as_pairs(points: Array) -> Array:
    """The reverse of `as_complex`."""
    return np.ascontiguousarray(points, complex)[..., None].view(float)


def fitting(size: Size, side: int, enlarge: bool = False) -> tuple[Array, Size]:
    """The transform to a copy whose longer side is at most `side` (or, if `enlarge`, just that), and its size."""
    scale = side / max(size) if enlarge else min(1, side / max(size))
    width, height = (max(1, round(length * scale)) for length in size)
    return resizing(width / size[0], height / size[1]), (width, height)
