"""What a collection teaches about the network's tokens: the few directions that matter, and which show the object."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfunnel.geometry.pca import principal_components
from dfunnel.rows import Array
from dfunnel.semantic.cells import unit

LENGTH = 64  # of a cell's features: twice as many align no better
EVENED = 10  # the directions above this rank tell object from background, and not part from part,
WHITENING = 0.35  # so they are weakened, by their variance to this power
STANDS_OUT = 1.3  # times an image's mean: a cell with more attention is taken as an example of the object
PARTNERS = 5  # other images in which a cell's counterparts are looked for
RUNNERS_UP = 0.05  # of an image's cells, that a true counterpart stands out from
STEEPNESS = 10.0  # of the probability that a cell shows the object, about the regression's midpoint


@dataclass(frozen=True)
class Tokens:
    """The network's own description of a glimpse's cells."""

    vectors: Array  # (cells, channels), of length 1
    attention: Array  # blurred
    inside: Array  # whether each cell lies in the photograph


@dataclass(frozen=True)
class Basis:
    mean: Array  # (channels,)
    axes: Array  # (channels, LENGTH)
    objectness: Array  # (LENGTH + 1,): a linear function of the features, and its constant

    @classmethod
    def learn(cls, sample: Sequence[Tokens]) -> Basis:
        attention = [each.attention * each.inside + np.float32(1e-9) for each in sample]
        weights = np.concatenate([np.sqrt(each) / np.sqrt(each).sum() / len(sample) for each in attention])
        vectors = np.concatenate([each.vectors for each in sample])
        centred = unit(vectors - (mean := weights @ vectors))
        components, variances = principal_components(centred * np.sqrt(weights)[:, None], LENGTH)
        axes = np.ascontiguousarray(components.T / (variances / variances[EVENED]).clip(1) ** WHITENING, np.float32)
        features = np.split(centred @ axes, np.cumsum([len(each) for each in attention])[:-1])
        return cls(mean, axes, _objectness(features, attention))

    def features(self, tokens: Tokens) -> Array:
        """They are not scaled to length 1 again, so a cell that is like nothing in the collection matches nothing."""
        features: Array = unit(tokens.vectors - self.mean) @ self.axes * tokens.inside[:, None]
        return features

    def shows_object(self, features: Array) -> Array:
        probability: Array = 1 / (1 + np.exp(STEEPNESS * (0.5 - features @ self.objectness[:-1] - self.objectness[-1])))
        return probability


def _objectness(features: Sequence[Array], attention: Sequence[Array]) -> Array:
    """Attention falls on an object's eyes or wheels, and regressing it on the features spreads it to all the rest. It
    avoids human faces, so it counts for more where a cell recurs in other images."""
    examples = []
    for row, own in enumerate(attention):
        recurring = own * _recurrence(features, row) ** 2
        examples.append((own > STANDS_OUT * own.mean()) | (recurring > STANDS_OUT * recurring.mean()))
    terms = np.pad(np.concatenate(features), ((0, 0), (0, 1)), constant_values=1)
    return np.linalg.solve(terms.T @ terms + np.eye(LENGTH + 1), terms.T @ np.concatenate(examples)).astype(np.float32)


def _recurrence(features: Sequence[Array], row: int) -> Array:
    """How far each cell's best match in a few other images stands out from their other cells. That of sky does not."""
    leads = []
    for step in range(1, PARTNERS + 1):
        cosines = np.sort(features[row] @ features[(row + step) % len(features)].T, axis=1)
        leads.append(cosines[:, -1] - cosines[:, int((1 - RUNNERS_UP) * cosines.shape[1])])
    recurrence: Array = np.median(leads, axis=0)
    return recurrence
