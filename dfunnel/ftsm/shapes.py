"""Shapes apart from any image: their mean, the similarity that places it, their gaps and their symmetry."""

import numpy as np

from dfunnel.geometry.matrices import as_complex, as_pairs, fit_similarity, move
from dfunnel.rows import Array

FEW = 10  # landmarks: fewer than this mark a part of the object, not its outline, and need more round them
UPRIGHT = 0.7  # length of the mean direction above which the objects have a way up
FLAT = 0.05  # object sizes by which a mirror image must fit better: points in a line face neither way
SYMMETRIC = 0.04  # object sizes between a mean shape's points and those of its mirror image: labelling noise


def size_of(shapes: Array) -> Array:
    """The mean side of each shape's bounding box: the unit of lengths in a model."""
    size: Array = (np.ptp(shapes.real, axis=-1) + np.ptp(shapes.imag, axis=-1)) / 2
    return size


def point_errors(true: Array, found: Array) -> Array:
    """(N, L) distances, each over the mean side of the box round the true points that are not missing."""
    width, height = (np.nanmax(axis, axis=1) - np.nanmin(axis, axis=1) for axis in (true.real, true.imag))
    return np.asarray(np.abs(found - true) / ((width + height) / 2)[:, None])


def placement(prototype: Array, shapes: Array) -> tuple[Array, Array]:
    """The (n, 1) factors and shifts that take a centred prototype nearest to each shape."""
    shifts = shapes.mean(axis=-1, keepdims=True)
    return (shapes * (prototype.conj() / np.vdot(prototype, prototype).real)).sum(axis=-1, keepdims=True), shifts


def normalised(prototype: Array, shapes: Array) -> Array:
    factors, shifts = placement(prototype, shapes)
    unplaced: Array = (shapes - shifts) / factors
    return unplaced


def is_mirror_image(prototype: Array, shapes: Array) -> Array:
    """Whether each shape fits a centred prototype's mirror image, and far better than the prototype itself."""
    own, mirrored = (
        np.abs(shapes - shifts - factors * each).mean(axis=-1)
        for each in (prototype, -prototype.conj())
        for factors, shifts in [placement(each, shapes)]
    )
    return np.asarray(mirrored + FLAT * size_of(shapes) < own)


def with_context(prototype: Array, shapes: Array) -> Array:
    """Each shape's points and, if they are few, a grid of others that moves with them. This is linear in the shape."""
    if len(prototype) >= FEW:
        return shapes
    steps = np.linspace(-0.7, 0.7, 4) * max(np.ptp(prototype.real), np.ptp(prototype.imag))
    factors, shifts = placement(prototype, shapes)
    return np.concatenate([shapes, (steps + 1j * steps[:, None]).ravel() * factors + shifts], axis=-1)


def mean_direction(prototype: Array, shapes: Array) -> complex:
    return complex(np.exp(1j * np.angle(placement(prototype, shapes)[0])).mean())


def mean_shape(shapes: Array) -> Array:
    """Centred, of size 1, and turned as the shapes usually are; or lying lengthwise, if they lie any way up."""
    mean: Array = shapes[0] - shapes[0].mean()
    for _ in range(4):
        mean = normalised(mean, shapes).mean(axis=0)
    direction = mean_direction(mean, shapes)
    mean *= direction if abs(direction) > UPRIGHT else np.exp(-0.5j * np.angle((mean**2).sum()))
    mean /= size_of(mean)
    return mean


def with_gaps_filled(shapes: Array) -> Array:
    """Put each missing point where it is likeliest, given the shape's other points and how shapes vary."""
    known = np.isfinite(shapes)
    if known.all():
        return shapes
    points = as_pairs(shapes)
    mean = points[known.sum(axis=1).argmax()]
    for _ in range(4):
        overlapping = (known & np.isfinite(mean[:, 0])).sum(axis=1) > 1
        aligned = move(fit_similarity(points[overlapping], mean), points[overlapping])
        counts = known[overlapping].sum(axis=0)[:, None]
        mean = np.nansum(aligned, axis=0) / np.where(counts, counts, np.nan)
    to_mean = fit_similarity(points, mean)
    offsets, seen = np.nan_to_num(move(to_mean, points) - mean).reshape(len(shapes), -1), known.repeat(2, axis=1)
    for _ in range(3):
        covariance = offsets.T @ offsets / len(offsets)
        covariance += (0.1 * covariance.trace() / len(covariance) + 1e-12) * np.eye(len(covariance))
        for row in np.flatnonzero(~seen.all(axis=1)):
            has = seen[row]
            offsets[row, ~has] = covariance[~has][:, has] @ np.linalg.solve(covariance[has][:, has], offsets[row, has])
    filled = as_complex(move(np.linalg.inv(to_mean), offsets.reshape(points.shape) + mean))
    return np.where(known, shapes, filled)


def mirror_order(prototype: Array) -> Array | None:
    """Which landmark each becomes in a mirror image; None if the shape is not symmetric from left to right."""
    from scipy.optimize import linear_sum_assignment

    gaps = np.abs(prototype[:, None] + prototype.conj())
    order: Array = linear_sum_assignment(gaps**2)[1]
    everyone = np.arange(len(order))
    symmetric = gaps[everyone, order].mean() < SYMMETRIC and (order[order] == everyone).all()
    return order if symmetric and (order != everyone).any() else None
