"""Landmark fitting as an estimator."""

import os
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dfunnel.annotations.landmarks import read_landmarks
from dfunnel.errors import require
from dfunnel.estimators.base import Estimator, Images, Path, collect
from dfunnel.files.location import Location
from dfunnel.ftsm.fit import accepted, fit
from dfunnel.ftsm.linear import as_pairs
from dfunnel.ftsm.model import Model
from dfunnel.ftsm.settings import Settings
from dfunnel.ftsm.texture import model_image, normalised_images
from dfunnel.geometry.matrices import Array
from dfunnel.jobs.fit import ZOOM, fit_all, fit_here, read_for_fit
from dfunnel.jobs.train import train
from dfunnel.pages.fit import pose_strip
from dfunnel.pages.page import notebook
from dfunnel.pipeline.examples import Examples, read_segments
from dfunnel.results import Fit
from dfunnel.store.models import FTSM as KIND
from dfunnel.store.models import load_model, save_model


@dataclass(frozen=True)
class Iterate:
    """One image's fit, at its start or after a step."""

    landmarks: Array
    alpha: Array
    gamma: Array
    S: float
    S_feat: float
    S_text: float
    model_image: Array
    normalised_image: Array

    def _repr_html_(self) -> str:
        return notebook(
            None, f"S = {self.S:.2f}", {"model image": self.model_image, "pose-normalised image": self.normalised_image}
        )


class FTSM(Estimator):
    """Learn a model of texture and pose from landmarked images, and fit it to new ones.

    `matcher` is "learned" or "edges"; `ks` and `kt` weigh S_feat and S_text. All three may be changed after fitting.
    `segments` is an (S, 2) array of landmark numbers, or a file as for `--segments`.
    """

    model_: Model

    def __init__(
        self,
        *,
        matcher: str = "learned",
        ks: float = 1.0,
        kt: float = 1.0,
        segments: ArrayLike | Path | None = None,
        seed: int = 0,
        workers: int | None = None,
        scheduler: str | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.matcher, self.ks, self.kt, self.segments, self.seed = matcher, ks, kt, segments, seed
        self.workers, self.scheduler, self.scratch = workers, scheduler, scratch

    def fit(self, images: Images, landmarks: ArrayLike | Path, *, boxes: Path | None = None) -> Self:
        """`landmarks` is (N, L, 2), with NaN for a missing point, or the path of a landmark file."""
        settings, collection = self._settings(), collect(images, boxes)
        if isinstance(landmarks, str | os.PathLike):
            found = read_landmarks(Location.of(landmarks))
            examples = Examples.from_file(collection, found, self._segments(found.labels))
        else:
            points = np.asarray(landmarks, float)
            examples = Examples.from_array(
                collection, points, self._segments(tuple(f"p{i}" for i in range(points[:1].size // 2)))
            )
        with self._engine(collection) as engine:
            self.model_ = train(engine, examples, settings)[0]
        return self

    def align(self, images: Images, *, boxes: Path | None = None) -> Fit:
        """Landmarks, with α, γ, S, quality and status."""
        model = self._model()
        return self._one_pass(
            collect(images, boxes), partial(fit_here, model), lambda engine, work: fit_all(engine, model, work)
        )

    def predict(self, images: Images, *, boxes: Path | None = None) -> Array:
        """(N, L, 2); NaN for an unreadable image."""
        return self.align(images, boxes=boxes).landmarks

    def iterates(self, image: Array | Path, gamma: ArrayLike | None = None) -> list[Iterate]:
        """One image's start and every accepted step. `gamma` gives the start other first pose parameters."""
        model, (pictures, reading) = self._model(), read_for_fit(collect([image], None)[:1])
        require(pictures, f"the image cannot be read: {reading.faults[0]}")
        start = fit(model, pictures)[2]
        if gamma is not None:
            start = model.pose.shapes(_padded("gamma", gamma, model.pose.spreads)[None], *model.pose.split(start)[1:])
        return [
            Iterate(
                as_pairs(state.shapes[0]),
                state.alpha[0],
                state.gamma[0],
                state.s.item(),
                state.feat.item(),
                state.text.item(),
                self.model_image(state.alpha[0], state.gamma[0]),
                normalised_images(model.pose, pictures, state.shapes, ZOOM)[0],
            )
            for state in accepted(model, pictures[0], start)
        ]

    def model_image(self, alpha: ArrayLike = (), gamma: ArrayLike = ()) -> Array:
        """The grey image that the model draws for any α and γ. Parameters that are left out are 0."""
        pose, texture = self._model().pose, self.model_.texture
        return model_image(
            pose, texture, _padded("alpha", alpha, texture.spreads), _padded("gamma", gamma, pose.spreads), ZOOM
        )

    @property
    def names_(self) -> tuple[str, ...]:
        """Of the landmarks."""
        return self._model().names

    @property
    def gamma_spreads_(self) -> Array:
        """The standard deviation of each pose parameter over the examples."""
        return self._model().pose.spreads

    def save(self, path: Path) -> None:
        """Write the model as a Zarr group, which `dfunnel.load` and `dfunnel ftsm fit` open."""
        save_model(Location.of(path), KIND, self._model())

    @classmethod
    def load(cls, location: Location) -> Self:
        model = load_model(location, KIND, Model)[0]
        estimator = cls(**asdict(model.settings))
        estimator.model_ = model
        return estimator

    def _settings(self) -> Settings:
        return Settings(self.matcher, self.ks, self.kt, self.seed)

    def _model(self) -> Model:
        self._require_fitted()
        return (
            self.model_ if self._settings() == self.model_.settings else replace(self.model_, settings=self._settings())
        )

    def _segments(self, names: tuple[str, ...]) -> Array:
        if isinstance(self.segments, str | os.PathLike):
            return read_segments(Location.of(self.segments), names)
        segments = np.array(() if self.segments is None else self.segments, int)
        require(
            not segments.size or segments.shape[1:] == (2,),
            f"segments must have the shape (S, 2), not {segments.shape}",
        )
        return segments.reshape(-1, 2)

    def _picture(self) -> str:
        strips = {f"pose component {k}": np.hstack(pose_strip(self.model_, k)) for k in range(3)}
        return notebook(None, f"FTSM, learned from {self.model_.examples:,} examples", strips)


def _padded(name: str, values: ArrayLike, spreads: Array) -> Array:
    given = np.ravel(np.asarray(values, float))
    require(len(given) <= len(spreads), f"this model's {name} has {len(spreads)} parameters, not {len(given)}")
    return np.pad(given, (0, len(spreads) - len(given)))
