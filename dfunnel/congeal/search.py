"""The search for the transform that raises an image's likelihood under a field (equation 2), by Fisher scoring.

The search bends each image a little, by a quadratic warp that a stiffness holds back, and keeps only the part of the
warp that lies in the transform family. Objects differ in shape, and an unbending search would lock onto whichever part
matches best; this one finds the transform that suits all parts.

A *move* is (2, 9): the top of a matrix A from the family, then the bend B. It reads the cell p = (x, y), counted from
the window's centre, at A · (p + B · (x, y, 1, x², xy, y²)) on the grid of the image's posteriors.
"""

import math
from typing import NamedTuple

import numpy as np

from dfunnel.congeal.field import log_ratio, probabilities
from dfunnel.features.simd import WIDTH, kernel, load, padded_length, splat, store, total
from dfunnel.rows import Array

SOFTENING = 0.007  # added to probabilities, so that a cluster unseen at a place is unlikely there, not impossible
STIFFNESS = 0.16  # the cost of bending by a cell, beside a Fisher information of about 0.15 for faces and 2 for wings
LONGEST_STEP = 1.0  # cells: the field's slope says nothing about what lies further off
SHORTEST_STEP = 0.05  # cells: an image that moves less has arrived
SEARCH_CELLS = 900  # that a step reads, which bounds its time
STEPS = 4  # against one field, which the next iteration will change anyway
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
    evidence: Array  # (n, padded clusters): w · log(D / mean distribution)
    slopes: Array  # (n, 2, padded clusters): w · ∇ log D
    solver: Array  # (12, 25): the step from the image's gradient, its bend and 1
    gram: Array
    projection: Array
    damping: float  # on every later step, each time that one turns back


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
    gram += 1e-9 * np.diag(np.diag(gram) + 1)  # invertible even for a window of few cells
    family = np.zeros((12, len(generators)))
    family[_AFFINE] = generators.T
    return Cells(index, chosen, terms, gram, family @ np.linalg.solve(family.T @ gram @ family, family.T @ gram))


def newton_system(field: Array, weights: Array, cells: Cells, damping: float = 1.0) -> NewtonSystem:
    def chosen(values: Array) -> Array:
        return values.reshape(-1, values.shape[-1])[cells.places]

    full, w = probabilities(field), cells.weights[:, None].astype(np.float32)
    d, gradient = chosen(full), np.stack([chosen(np.gradient(full, axis=axis)) for axis in (1, 0)], axis=1)
    slopes = gradient * (w / (d + np.float32(SOFTENING)))[:, None]
    terms = cells.terms.astype(float)
    expected = (np.einsum("nak,nk->an", slopes, d) @ terms.T).ravel()  # the gradient of an image that fits exactly
    local = np.einsum("nak,nck->acn", slopes, gradient)
    fisher = (local[:, :, None] * terms @ terms.T).swapaxes(1, 2).reshape(12, 12)
    bending = np.eye(12) - cells.projection
    stiffness = STIFFNESS * bending.T @ cells.gram @ bending
    # step = −GAIN · (fisher + stiffness)⁻¹ (gradient − expected + stiffness · bend), damped for a blank field
    solver = GAIN * np.linalg.solve(fisher + stiffness + 1e-6 * cells.gram, np.c_[-np.eye(12), -stiffness, expected])
    evidence = chosen(log_ratio(field, weights, SOFTENING)) * w
    return NewtonSystem(
        cells.terms, _for_bytes(evidence), _for_bytes(slopes), solver, cells.gram, cells.projection, damping
    )


def _for_bytes(values: Array) -> Array:
    """Scaled and padded to multiply posteriors."""
    padded = np.zeros((*values.shape[:-1], padded_length(values.shape[-1])), np.float32)
    np.divide(values, 255, out=padded[..., : values.shape[-1]])
    return padded


def unbent(matrices: Array) -> Array:
    """The moves of (n, 3, 3) matrices."""
    moves = np.zeros((len(matrices), 2, 9))
    moves[..., :3] = matrices[:, :2]
    return moves


def maximise_likelihood(posteriors: Array, moves: Array, system: NewtonSystem) -> tuple[Array, Array]:
    """Each image's better move, and its likelihood there."""
    moves = newton_steps(posteriors, moves, system, STEPS)
    return moves, likelihoods(posteriors, moves, system)


@kernel
def newton_steps(posteriors: Array, moves: Array, system: NewtonSystem, steps: int) -> Array:
    """Each image's move after at most so many steps."""
    moves = moves.copy()
    for image in range(len(moves)):
        last, gain = np.zeros(12), 1.0
        for _ in range(steps):
            step = _solve(moves[image], _gradient(posteriors[image], moves[image], system), system)
            gain *= system.damping if _product(step, last, system.gram) < 0 else 1.0
            last = step
            if _take(moves[image], gain * step, system) < SHORTEST_STEP:
                break
    return moves


@kernel
def likelihoods(posteriors: Array, moves: Array, system: NewtonSystem) -> Array:
    """The windowed mean of Σ x log(D / mean distribution) for each move, of its own image or of the only one."""
    scores, clusters = np.empty(len(moves)), posteriors.shape[3]
    for i in range(len(moves)):
        x, evidence = posteriors[i % len(posteriors)], system.evidence
        at, across, down = _taps(x, moves[i], system.terms)
        score = splat(0)
        for k in range(0, clusters, WIDTH):
            for n in range(len(at)):
                score += _sample(x, k, at[n], across[n], down[n]) * load(evidence, n * clusters + k)
        scores[i] = total(score)
    return scores


@kernel
def sum_moved(posteriors: Array, moves: Array, included: Array, terms: Array) -> Array:
    """The integer sum of the included images' posteriors after their moves; `terms` are those of the whole grid."""
    summed = np.zeros(posteriors.shape[1:], np.float32)  # whole numbers, and exact for a chunk of images
    rounder, clusters = np.float32(2**23), posteriors.shape[3]  # adding and removing it rounds a float32
    for image in np.flatnonzero(included):
        x = posteriors[image]
        at, across, down = _taps(x, moves[image], terms)
        for k in range(0, clusters, WIDTH):
            for n in range(len(at)):
                whole = (_sample(x, k, at[n], across[n], down[n]) + rounder) - rounder
                store(summed, n * clusters + k, load(summed, n * clusters + k) + whole)
    return summed.astype(np.uint32)


@kernel
def _gradient(x: Array, move: Array, system: NewtonSystem) -> Array:
    """Σ w x ∇log D · J: the gradient of the likelihood in the twelve terms of a quadratic warp."""
    at, across, down = _taps(x, move, system.terms)
    count, clusters, slopes, terms = len(at), x.shape[2], system.slopes, system.terms
    forces = np.zeros((2, count), np.float32)
    for k in range(0, clusters, WIDTH):
        for n in range(count):
            value, place = _sample(x, k, at[n], across[n], down[n]), 2 * n * clusters + k
            forces[0, n] += total(value * load(slopes, place))
            forces[1, n] += total(value * load(slopes, place + clusters))
    gradient = np.empty(12)
    for i in range(12):
        moment = splat(0)
        for n in range(0, count, WIDTH):
            moment += load(forces, i // 6 * count + n) * load(terms, i % 6 * count + n)
        gradient[i] = total(moment)
    return gradient


@kernel
def _solve(move: Array, gradient: Array, system: NewtonSystem) -> Array:
    step = np.empty(12)
    for i in range(12):
        step[i] = system.solver[i, 24]
        for j in range(12):
            step[i] += system.solver[i, j] * gradient[j] + system.solver[i, 12 + j] * move[j // 6, 3 + j % 6]
    return step


@kernel
def _product(a: Array, b: Array, gram: Array) -> float:
    product = 0.0
    for i in range(12):
        for j in range(12):
            product += a[i] * gram[i, j] * b[j]
    return product


@kernel
def _take(move: Array, step: Array, system: NewtonSystem) -> float:
    """Take a step in place, and return its length in cells."""
    along = np.zeros(12)
    for i in range(12):
        for j in range(12):
            along[i] += system.projection[i, j] * step[j]
    length = np.sqrt(max(_product(step, step, system.gram), 0.0))
    share = LONGEST_STEP / max(length, LONGEST_STEP)
    for row in range(2):
        for j in range(6):
            move[row, 3 + j] += share * (step[6 * row + j] - along[6 * row + j])
        a, b = move[row, 0], move[row, 1]
        for j in range(3):
            move[row, j] += share * (a * along[j] + b * along[6 + j])
    return float(length)


@kernel
def _taps(x: Array, move: Array, terms: Array) -> tuple[Array, Array, Array]:
    """Where each cell is read: the flat index of the top left of four cells, and the fractions across and down."""
    rows, columns, _ = x.shape
    count = terms.shape[1]
    places = np.empty((2, count), np.float32)
    for axis, last in ((0, np.float32(columns - 1.001)), (1, np.float32(rows - 1.001))):
        a, b, c, d, e, f = _polynomial(move, axis)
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
def _polynomial(move: Array, axis: int) -> Array:
    terms = np.empty(6, np.float32)
    for j in range(6):
        terms[j] = move[axis, 0] * move[0, 3 + j] + move[axis, 1] * move[1, 3 + j] + (move[axis, j] if j < 3 else 0)
    return terms


@kernel
def _sample(x: Array, k: int, at: int, across: float, down: float) -> float:
    """The posteriors of WIDTH clusters from k on, interpolated between four cells."""
    _, columns, clusters = x.shape
    top = at * clusters + k
    bottom = top + columns * clusters
    upper, lower = load(x, top), load(x, bottom)
    upper += (load(x, top + clusters) - upper) * across
    lower += (load(x, bottom + clusters) - lower) * across
    value: float = upper + (lower - upper) * down
    return value
