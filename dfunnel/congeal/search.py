"""The search for the transform that raises an image's likelihood under a field (equation 2), by Fisher scoring.

The search bends each image a little, by a quadratic warp that a stiffness holds back, and keeps only the part of the
warp that lies in the transform family. Objects differ in shape, and an unbending search would lock onto whichever part
matches best; this one finds the transform that suits all parts.

A *warp* is (2, 9): the top of a matrix A from the family, then the bend B. It reads the cell p = (x, y), counted from
the window's centre, at A · (p + B · (x, y, 1, x², xy, y²)) on the grid of the image's posteriors.
"""

import math
from typing import NamedTuple

import numpy as np

from dfunnel.congeal.field import log_ratio, probabilities
from dfunnel.features.simd import WIDTH, kernel, load, splat, store, total
from dfunnel.geometry.matrices import Array

SOFTENING = 0.007  # added to probabilities, so that a cluster unseen at a place is unlikely there, not impossible
STIFFNESS = 0.16  # the cost of bending by a cell, beside a Fisher information of about 0.15 for faces and 2 for wings
LONGEST_STEP = 1.0  # cells: the field's slope says nothing about what lies further off
SHORTEST_STEP = 0.05  # cells: an image that moves less has arrived
MOST_CELLS = 900  # that a step reads
GAIN = 1.15  # on a step: a field is blurred by its images' own misalignment, so plain steps fall short
_AFFINE = [0, 1, 2, 6, 7, 8]  # where a matrix's terms lie among a quadratic warp's twelve


class Cells(NamedTuple):
    """The cells that a search reads, and what follows from their weights alone."""

    places: Array  # (n,) into the flattened grid
    weights: Array  # (n,), summing to 1
    terms: Array  # (6, n) float32: x, y, 1, x², xy, y²
    gram: Array  # (12, 12): the mean square displacement of a quadratic warp
    projection: Array  # (12, 12) onto the family


class NewtonSystem(NamedTuple):
    """All that a search takes from one field. It is the same for every image."""

    terms: Array
    evidence: Array  # (blocks, n, WIDTH): w · log(D / mean distribution)
    slopes: Array  # (blocks, n, 2, WIDTH): w · ∇ log D
    solver: Array  # (12, 25): the step from the image's pull, its bend and 1
    gram: Array
    projection: Array


def quadratic_terms(points: Array) -> Array:
    x, y = points.reshape(-1, 2).T
    return np.array([x, y, np.ones_like(x), x * x, x * y, y * y], np.float32)


def choose_cells(points: Array, weights: Array, generators: Array, most: int) -> Cells:
    """A lattice over the window, of about `most` cells at most: neighbouring descriptors share most of their pixels."""
    every = max(2, math.ceil(np.count_nonzero(weights) / most))
    rows, columns = np.indices(weights.shape)
    index = np.flatnonzero(weights * ((columns + math.isqrt(every) * rows) % every == 0))
    padding = (0, -len(index) % WIDTH)
    chosen, index = np.pad(weights.ravel()[index], padding), np.pad(index, padding, "edge")
    chosen /= chosen.sum()
    terms = quadratic_terms(points.reshape(-1, 2)[index])
    gram = np.kron(np.eye(2), terms * chosen @ terms.T)
    gram += 1e-9 * np.diag(np.diag(gram) + 1)
    family = np.zeros((12, len(generators)))
    family[_AFFINE] = generators.T
    return Cells(index, chosen, terms, gram, family @ np.linalg.solve(family.T @ gram @ family, family.T @ gram))


def newton_system(field: Array, weights: Array, cells: Cells) -> NewtonSystem:
    def chosen(values: Array) -> Array:
        return values.reshape(len(values), -1, WIDTH)[:, cells.places]

    full, w = probabilities(field), cells.weights[:, None].astype(np.float32)
    d, gradient = chosen(full), np.stack([chosen(np.gradient(full, axis=axis)) for axis in (2, 1)], axis=2)
    slopes = gradient * (w / (d + np.float32(SOFTENING)))[:, :, None]
    terms = cells.terms.astype(float)
    own_pull = (np.einsum("bnak,bnk->an", slopes, d) @ terms.T).ravel()
    local = np.einsum("bnak,bnck->acn", slopes, gradient)
    fisher = (local[:, :, None] * terms @ terms.T).swapaxes(1, 2).reshape(12, 12)
    bending = np.eye(12) - cells.projection
    stiffness = STIFFNESS * bending.T @ cells.gram @ bending
    solver = GAIN * np.linalg.solve(fisher + stiffness + 1e-6 * cells.gram, np.c_[-np.eye(12), -stiffness, own_pull])
    evidence = np.ascontiguousarray(chosen(log_ratio(field, weights, SOFTENING)) * w / 255)
    return NewtonSystem(cells.terms, evidence, np.ascontiguousarray(slopes / 255), solver, cells.gram, cells.projection)


def unbent(matrices: Array) -> Array:
    """The warps of (n, 3, 3) matrices."""
    warps = np.zeros((len(matrices), 2, 9))
    warps[..., :3] = matrices[:, :2]
    return warps


@kernel
def newton_steps(posteriors: Array, warps: Array, guide: NewtonSystem, steps: int) -> Array:
    """Each image's warp after at most `steps` Newton steps."""
    warps = warps.copy()
    for image in range(len(warps)):
        for _ in range(steps):
            if _step(warps[image], _pull(posteriors[image], warps[image], guide), guide) < SHORTEST_STEP:
                break
    return warps


@kernel
def likelihoods(posteriors: Array, warps: Array, guide: NewtonSystem) -> Array:
    """The windowed mean of Σ x log(D / mean distribution) for each warp, of its own image or of the only one."""
    scores = np.empty(len(warps))
    for i in range(len(warps)):
        x, evidence = posteriors[i % len(posteriors)], guide.evidence
        at, across, down = _taps(x, warps[i], guide.terms)
        score = splat(0)
        for block in range(len(x)):
            for n in range(len(at)):
                score += _sample(x, block, at[n], across[n], down[n]) * load(evidence, (block * len(at) + n) * WIDTH)
        scores[i] = total(score)
    return scores


@kernel
def sum_warped(posteriors: Array, warps: Array, counted: Array, terms: Array) -> Array:
    """The integer sum of the counted images' warped posteriors; `terms` are those of the whole grid."""
    summed = np.zeros(posteriors.shape[1:], np.float32)  # whole numbers, and exact for a chunk of images
    rounder = np.float32(2**23)
    for image in np.flatnonzero(counted):
        x = posteriors[image]
        at, across, down = _taps(x, warps[image], terms)
        for block in range(len(x)):
            for n in range(len(at)):
                place = (block * len(at) + n) * WIDTH
                whole = (_sample(x, block, at[n], across[n], down[n]) + rounder) - rounder
                store(summed, place, load(summed, place) + whole)
    return summed.astype(np.uint32)


@kernel
def _pull(x: Array, warp: Array, guide: NewtonSystem) -> Array:
    """Σ w x ∇log D · J: the gradient of the likelihood in the twelve terms of a quadratic warp."""
    at, across, down = _taps(x, warp, guide.terms)
    count, slopes, terms = len(at), guide.slopes, guide.terms
    forces = np.zeros((2, count), np.float32)
    for block in range(len(x)):
        for n in range(count):
            value, place = _sample(x, block, at[n], across[n], down[n]), (block * count + n) * 2 * WIDTH
            forces[0, n] += total(value * load(slopes, place))
            forces[1, n] += total(value * load(slopes, place + WIDTH))
    pull = np.empty(12)
    for i in range(12):
        moment = splat(0)
        for n in range(0, count, WIDTH):
            moment += load(forces, i // 6 * count + n) * load(terms, i % 6 * count + n)
        pull[i] = total(moment)
    return pull


@kernel
def _step(warp: Array, pull: Array, guide: NewtonSystem) -> float:
    """Take one step in place, and return its length in cells."""
    step, along, square = np.empty(12), np.zeros(12), 0.0
    for i in range(12):
        step[i] = guide.solver[i, 24]
        for j in range(12):
            step[i] += guide.solver[i, j] * pull[j] + guide.solver[i, 12 + j] * warp[j // 6, 3 + j % 6]
    for i in range(12):
        for j in range(12):
            square += step[i] * guide.gram[i, j] * step[j]
            along[i] += guide.projection[i, j] * step[j]
    length = np.sqrt(max(square, 0.0))
    share = LONGEST_STEP / max(length, LONGEST_STEP)
    for row in range(2):
        for j in range(6):
            warp[row, 3 + j] += share * (step[6 * row + j] - along[6 * row + j])
        a, b = warp[row, 0], warp[row, 1]
        for j in range(3):
            warp[row, j] += share * (a * along[j] + b * along[6 + j])
    return float(length)


@kernel
def _taps(x: Array, warp: Array, terms: Array) -> tuple[Array, Array, Array]:
    """Where each cell is read: the flat index of the top left of four cells, and the fractions across and down."""
    _, rows, columns, _ = x.shape
    count = terms.shape[1]
    places = np.empty((2, count), np.float32)
    for axis, last in ((0, np.float32(columns - 1.001)), (1, np.float32(rows - 1.001))):
        a, b, c, d, e, f = _polynomial(warp, axis)
        for n in range(count):
            u, v = terms[0, n], terms[1, n]
            places[axis, n] = min(max(np.float32(0), (a + d * u + e * v) * u + (b + f * v) * v + c), last)
    at = np.empty(count, np.int32)
    across, down = places[0], places[1]
    for n in range(count):
        column, row = np.floor(across[n]), np.floor(down[n])
        at[n] = np.int32(row * np.float32(columns) + column)
        across[n] -= column
        down[n] -= row
    return at, across, down


@kernel
def _polynomial(warp: Array, axis: int) -> Array:
    terms = np.empty(6, np.float32)
    for j in range(6):
        terms[j] = warp[axis, 0] * warp[0, 3 + j] + warp[axis, 1] * warp[1, 3 + j] + (warp[axis, j] if j < 3 else 0)
    return terms


@kernel
def _sample(x: Array, block: int, at: int, across: float, down: float) -> float:
    """WIDTH posteriors, interpolated between four cells."""
    _, rows, columns, _ = x.shape
    top = (block * rows * columns + at) * WIDTH
    bottom = top + columns * WIDTH
    upper, lower = load(x, top), load(x, bottom)
    upper += (load(x, top + WIDTH) - upper) * across
    lower += (load(x, bottom + WIDTH) - lower) * across
    value: float = upper + (lower - upper) * down
    return value
