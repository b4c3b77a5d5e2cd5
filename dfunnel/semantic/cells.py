"""Grids of cells, which glimpses and templates both are."""

import functools

import numpy as np

from dfunnel.geometry.matrices import Size, as_complex, pixel_centres, similarity
from dfunnel.rows import Array

CELLS = 400  # at most, in a grid: 280 × 280 pixels to the network. Twice as many align no better.
MIN_SIDE = 4  # cells, for a very long image or object


def fitted_grid(centre: complex, width: float, height: float) -> tuple[Array, Size]:
    """The square cells that best fill a rectangle: the matrix from them, and their columns and rows."""
    rows = int(np.clip(round(np.sqrt(CELLS * height / width)), MIN_SIDE, CELLS // MIN_SIDE))
    size = CELLS // rows, rows
    spacing = np.sqrt(width * height / np.prod(size))
    return about(middle(size), centre, spacing), size


def about(source: complex, target: complex, factor: complex) -> Array:
    """The similarity that takes one place to another, and multiplies the offsets from it."""
    shift = target - factor * source
    return similarity(shift.real, shift.imag, np.angle(factor), abs(factor))


def middle(size: Size) -> complex:
    return complex(size[0] - 1, size[1] - 1) / 2


@functools.cache
def places(size: Size) -> Array:
    """Of the cells, row by row."""
    return as_complex(pixel_centres(size)).astype(np.complex64)


def moved(matrix: Array, z: Array | complex) -> Array:
    across, down, shift = matrix[0] + 1j * matrix[1]
    points: Array = across * z.real + down * z.imag + shift
    return points


def interpolated(values: Array, z: Array) -> Array:
    """(rows, columns, channels) values at some places, bilinearly. Beyond the grid they fade to 0 within a cell."""
    rows, columns, channels = values.shape
    x, y = (np.floor(along) + np.array([[0], [1]], np.float32) for along in (z.real, z.imag))
    across, down = (1 - abs(z.real - x)) * (x >= 0) * (x < columns), (1 - abs(z.imag - y)) * (y >= 0) * (y < rows)
    cells = (y.clip(0, rows - 1)[:, None] * columns + x.clip(0, columns - 1)).astype(int).reshape(4, -1).T
    weights = (down[:, None] * across).astype(np.float32).reshape(4, -1).T
    found: Array = (weights[:, None] @ values.reshape(-1, channels)[cells])[:, 0]
    return found


def unit(vectors: Array) -> Array:
    normal: Array = vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors)).clip(1e-6)[..., None]
    return normal
