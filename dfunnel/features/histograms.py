"""Dense SIFT: histograms of gradient orientation over small cells, which both methods build their descriptors from."""

import numpy as np

from dfunnel.features.simd import kernel
from dfunnel.rows import Array

ORIENTATIONS = 8  # signed, 45° apart, clockwise from +x
STRIDE = 2  # pixels between neighbouring cells, which are twice as wide and so overlap
RIM = 2  # pixels on each side of an image beyond the cells' own STRIDE × STRIDE squares
_ZERO, _ROOT_2 = np.float32(0), np.float32(np.sqrt(2))


@kernel
def cell_histograms(pixels: Array) -> Array:
    """(8, rows, columns) sums of gradient votes over 4 × 4 pixels, from a uint8 image of STRIDE · cells + 2 · RIM.

    A gradient is split between the two orientations either side of it, as the sides of a parallelogram.
    """
    rows, columns, width = pixels.shape[0] // 2 - 2, pixels.shape[1] // 2 - 2, pixels.shape[1] - 2
    cells = np.empty((ORIENTATIONS, rows, columns), np.float32)
    strips = np.empty((2, ORIENTATIONS, width), np.float32)  # votes of this pair of pixel rows, and of the last
    gx, gy = np.empty((2, width), np.float32), np.empty((2, width), np.float32)
    for row in range(rows + 1):
        for half in range(2):
            y = 2 * row + 1 + half
            left, right, above, below = pixels[y], pixels[y, 2:], pixels[y - 1, 1:], pixels[y + 1, 1:]
            for x in range(width):
                gx[half, x] = np.float32(right[x]) - np.float32(left[x])
                gy[half, x] = np.float32(below[x]) - np.float32(above[x])
        for quarter in range(4):
            u, v = (gy, gx) if quarter % 2 else (gx, gy)
            su, sv = np.float32(1 if quarter < 2 else -1), np.float32(1 if quarter in (0, 3) else -1)
            axis, diagonal = strips[row % 2, 2 * quarter], strips[row % 2, 2 * quarter + 1]
            for x in range(width):
                u0, v0, u1, v1 = su * u[0, x], sv * v[0, x], su * u[1, x], sv * v[1, x]
                axis[x] = max(u0 - abs(v0), _ZERO) + max(u1 - abs(v1), _ZERO)
                diagonal[x] = _ROOT_2 * (max(min(u0, v0), _ZERO) + max(min(u1, v1), _ZERO))
        if row:
            for o in range(ORIENTATIONS):
                both, out = gx[0], cells[o, row - 1]
                for x in range(width):
                    both[x] = strips[0, o, x] + strips[1, o, x]
                for x in range(columns):
                    out[x] = (both[2 * x] + both[2 * x + 1]) + (both[2 * x + 2] + both[2 * x + 3])
    return cells
