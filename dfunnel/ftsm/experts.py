"""Experts: a small network for each landmark, whose hidden units are evidence of where that landmark should go."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.features.linear import Linear, multiply
from dfunnel.features.simd import WIDTH, kernel, load, maximum, minimum, root, store, total
from dfunnel.geometry.matrices import as_pairs
from dfunnel.rows import Array, Table

UNITS = 32  # of an expert: the cascade's regression grows with the square of this
PASSES, MIN_STEPS, BATCH, RATE, DECAY = 7, 150, 192, 0.03, 0.05  # of Adam
EVIDENCE = 0.08  # the spread of a unit's output, which sets the scale of the ridge penalty
BYTE = 500.0  # descriptors travel as bytes in training: few of their entries pass a half


@dataclass(frozen=True)
class Experts(Table):
    weights: Array  # (L, inputs, UNITS)
    biases: Array  # (L, UNITS)

    def __call__(self, descriptors: Array) -> Array:
        """(n, L · UNITS), from (n, L, inputs)."""
        evidence = self._layer(descriptors) + self.biases
        return np.asarray(np.maximum(evidence, 0, out=evidence).reshape(len(descriptors), self.biases.size))

    @cached_property
    def _layer(self) -> Linear:
        return Linear(self.weights)


def as_bytes(descriptors: Array) -> Array:
    return np.minimum(descriptors * BYTE + 0.5, 255).astype(np.uint8)


def train_expert(descriptors: Array, targets: Array, seed: int) -> Experts:
    """For one landmark, from its descriptors as bytes and the displacements that they should predict."""
    rng = np.random.default_rng(seed)
    order = np.resize(rng.permutation(len(targets)), (len(targets) // BATCH + 1, BATCH))
    x, y = descriptors[order].astype(np.float32), as_pairs(targets[order]).astype(np.float32)
    x -= (mean := x.mean(axis=(0, 1)))
    x /= (scale := np.sqrt(len(mean)) * x[:4].std() + 1)
    values = rng.normal(size=(len(mean) + 3, UNITS)) * np.c_[[0.3] * len(mean) + [0, 0.1, 0.1]]
    values = _adam(
        values.astype(np.float32), x, np.ascontiguousarray(x.swapaxes(1, 2)), y / (np.abs(y).mean() + np.float32(1e-9))
    )
    weights, biases = values[:-3], values[-3]
    gain = EVIDENCE / (np.maximum(x[:3] @ weights + biases, 0).std() + 1e-3)
    weights = weights * (gain / scale)
    return Experts((weights * BYTE)[None].astype(np.float32), (gain * biases - mean @ weights)[None].astype(np.float32))


@kernel
def _adam(values: Array, x: Array, transposed: Array, y: Array) -> Array:
    """Minimise √(error² + 0.3), which forgives outliers. The rows of `values` are the weights of each input, the
    biases, and the read-outs of x and of y. scikit-learn's network has no such loss."""
    assert UNITS == WIDTH  # a layer is one vector
    inputs, steps = len(values) - 3, max(PASSES * len(x), MIN_STEPS)
    momentum, power = np.zeros_like(values), np.zeros_like(values)
    for step in range(steps):
        batch, gradient = step % len(x), np.zeros_like(values)
        sums = multiply(x[batch].reshape(BATCH, 1, inputs), values.reshape(1, 1, inputs + 3, UNITS))
        deltas = np.empty((1, 1, BATCH, UNITS), np.float32)
        biases, read_x, read_y = (
            load(values, inputs * UNITS),
            load(values, (inputs + 1) * UNITS),
            load(values, (inputs + 2) * UNITS),
        )
        for i in range(BATCH):
            units = maximum(load(sums, i * UNITS) + biases, 0)
            dx, dy = total(units * read_x) - y[batch, i, 0], total(units * read_y) - y[batch, i, 1]
            length = np.sqrt(dx * dx + dy * dy + 0.3)
            share = (read_x * (dx / length) + read_y * (dy / length)) * minimum(units * 1e9, 1)
            store(deltas, i * UNITS, share)
            for row, part in (
                (inputs, share),
                (inputs + 1, units * (dx / length)),
                (inputs + 2, units * (dy / length)),
            ):
                store(gradient, row * UNITS, load(gradient, row * UNITS) + part)
        products = multiply(transposed[batch].reshape(inputs, 1, BATCH), deltas)
        rate, memory = RATE * min(1, 2 * (1 - step / steps)), max(0.02, 1 / (step + 1))
        for at in range(0, values.size, UNITS):
            slope = load(products, at) if at < products.size else load(gradient, at)
            store(momentum, at, load(momentum, at) * 0.9 + slope * 0.1 + 1e-20)  # avoids denormals
            store(power, at, load(power, at) * (1 - memory) + slope * slope * memory + 1e-20)
            store(
                values,
                at,
                load(values, at) * (1 - rate * DECAY) - load(momentum, at) / (root(load(power, at)) + 1e-6) * rate,
            )
    return values
