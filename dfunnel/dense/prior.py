"""How stiff the fields are: a Gaussian over their coefficients, learned by expectation-maximisation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfunnel.dense.modes import Modes
from dfunnel.geometry.pca import principal_components
from dfunnel.rows import Array

RANK = 32  # principal components of the fields that are kept
TRUST = 150  # images at which those count as much as the spectrum, since a few images show few of the ways to bend
KNEE = 2.0  # half waves to the side, above which the first prior's spectrum falls


@dataclass(frozen=True)
class Prior:
    """Its covariance is `components.T @ components + diag(variances)`."""

    variances: Array  # (coefficients,)
    components: Array  # (at most RANK, coefficients)

    @classmethod
    def smooth(cls, modes: Modes, spread: float, fall: float) -> Prior:
        """Fields of this root mean square length, whose spectrum falls with this power of the squared frequency."""
        spectrum = (1 + (modes.frequencies / KNEE) ** 2) ** -fall
        return cls(spread**2 * spectrum / spectrum.sum(), np.zeros((0, len(modes))))

    @classmethod
    def learn(cls, modes: Modes, coefficients: Array, doubts: Array) -> Prior:
        """From centred fields, and the variance with which each coefficient was found."""
        count = len(coefficients)
        axes, squares = principal_components(coefficients, min(RANK, max(count - 1, 1)))
        components = axes * np.sqrt(squares / (count + TRUST))[:, None]
        rest = (coefficients**2).mean(axis=0) + doubts - (components**2).sum(axis=0)
        bands = np.rint(modes.frequencies).astype(int)
        return cls((np.bincount(bands, rest) / np.bincount(bands).clip(1))[bands], components)

    @property
    def precision(self) -> Array:
        return np.asarray(np.diag(1 / self.variances) - self._relief.T @ self._relief)

    def restoring(self, coefficients: Array) -> Array:
        """`coefficients @ precision`, for each row by itself."""
        pulls = coefficients / self.variances
        return np.asarray(pulls - [self._relief @ own @ self._relief for own in coefficients])

    @cached_property
    def _relief(self) -> Array:
        """What the components take off the precision, by Woodbury's identity."""
        scaled = self.components / self.variances
        return np.linalg.solve(np.linalg.cholesky(np.eye(len(scaled)) + scaled @ self.components.T), scaled)
