"""Landmark fitting as an estimator."""

import os
import warnings
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from dfunnel.annotations.examples import Examples
from dfunnel.annotations.given import Given
from dfunnel.annotations.landmarks.match import Placed
from dfunnel.errors import require
from dfunnel.estimators.base import Estimator, Images, Path, warn_of
from dfunnel.estimators.display import Fit, Iterate
from dfunnel.files.location import Location
from dfunnel.ftsm.fit import accepted
from dfunnel.ftsm.model import LandmarkModel
from dfunnel.ftsm.texture import model_image, normalised_images
from dfunnel.geometry.matrices import as_pairs
from dfunnel.jobs.fit import ZOOM, FitJob
from dfunnel.jobs.train import TrainJob
from dfunnel.pages.fit import pose_strip
from dfunnel.pages.page import notebook
from dfunnel.pipeline.fitting import Found, use_network
from dfunnel.pipeline.job import compute
from dfunnel.results import POOR
from dfunnel.rows import Array
from dfunnel.settings import FtsmSettings, TrainOptions
from dfunnel.store.models import save_model
from dfunnel.store.schema import LANDMARK_MODEL

type Points = ArrayLike | Path | Sequence[Path]


class FTSM(Estimator):
    """Learn a model of texture and pose from landmarked images, and fit it to new ones.

    `matcher` is "learned" or "edges"; `ks` and `kt` weigh S_feat and S_text. All three may be changed after fitting.
    `segments` is an (S, 2) array of landmark numbers, or a file as for `--segments`.
    """

    model_: LandmarkModel

    def __init__(
        self,
        *,
        matcher: str = FtsmSettings.matcher,
        ks: float = FtsmSettings.ks,
        kt: float = FtsmSettings.kt,
        segments: ArrayLike | Path | None = None,
        features: str = TrainOptions.features,
        weights: Path | None = None,
        seed: int = FtsmSettings.seed,
        category: str | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.matcher, self.ks, self.kt, self.segments, self.seed = matcher, ks, kt, segments, seed
        self.features, self.weights = features, weights
        self.category, self.workers, self.scheduler, self.scratch = category, workers, scheduler, scratch

    def fit(self, images: Images, landmarks: Points, *, boxes: Path | None = None) -> Self:
        """`landmarks` is (N, L, 2), with NaN for a missing point, or the paths of landmark files, of which later ones
        correct earlier ones."""
        settings, listing = self._settings(), self._list(images, boxes)
        segments = Location.of(self.segments) if isinstance(self.segments, str | os.PathLike) else self.segments
        if files := _files(landmarks):
            examples = Examples.read(listing.images, files, segments, self.category)
        else:
            examples = Examples.from_array(listing.images, np.asarray(landmarks, float), segments)
        job = TrainJob.of(listing, examples, settings, TrainOptions(self.features, self._weights))
        with self._session(listing, learns=True) as session:
            trained = compute(job, session).model
        self.model_, self.validation_, self.summary_ = trained.model, trained.validation, trained.figures
        for note in trained.notes:
            warnings.warn(note, stacklevel=2)
        return self

    def align(self, images: Images, *, landmarks: Points | None = None, boxes: Path | None = None) -> Fit:
        """Landmarks, with α, γ, S, quality and status. `landmarks`, as for `fit`, are known, and stay as they are."""
        model, listing, given = self._model(), self._list(images, boxes), None
        if files := _files(landmarks):
            given = Given.read(listing.images, files, model.names, self.category)
            for note in Placed.of(given.records).notes:
                warnings.warn(note, stacklevel=2)
        elif landmarks is not None:
            given = Given.from_array(listing.images, np.asarray(landmarks, float), model.names)
        return Fit(**vars(self._results(FitJob(listing, model, given=given, weights=self._weights))))

    def predict(self, images: Images, *, landmarks: Points | None = None, boxes: Path | None = None) -> Array:
        """(N, L, 2); NaN for an unreadable image, but for its given points. Warns of those images, and of poor fits."""
        fits = self.align(images, landmarks=landmarks, boxes=boxes)
        warn_of(~fits.readable, fits, "the landmarks are NaN")
        warn_of(fits.status == POOR, fits, "the landmarks are doubtful")
        return fits.landmarks

    def iterates(self, image: Array | Path, gamma: ArrayLike | None = None) -> list[Iterate]:
        """One image's start and every accepted step. `gamma` gives the start other first pose parameters."""
        model, listing = self._model(), self._list([image])
        with self._session(listing) as session:
            use_network(session, model, self._weights)
            found = Found.read(model, listing.images[:1])
        require(images := found.images, f"the image cannot be read: {found.info.faults[0]}")
        start = found.fitted(model).starts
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
                normalised_images(model.pose, images, state.shapes, ZOOM)[0],
            )
            for state in accepted(model, images[0], start)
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
        save_model(Location.of(path), LANDMARK_MODEL, self._model())

    @classmethod
    def of(cls, model: LandmarkModel) -> Self:
        estimator = cls(**vars(model.settings))
        estimator.model_ = model
        return estimator

    def _settings(self) -> FtsmSettings:
        return FtsmSettings(self.matcher, self.ks, self.kt, self.seed)

    def _model(self) -> LandmarkModel:
        self._require_fitted()
        return self.model_.with_settings(self._settings())

    def _picture(self) -> str:
        strips = {
            f"pose component {k}": np.hstack(pose_strip(self.model_, k))
            for k in range(min(3, len(self.gamma_spreads_)))
        }
        return notebook(None, f"FTSM, learned from {self.model_.examples:,} examples", strips)


def _files(landmarks: Points | None) -> list[Location]:
    """Empty for an array."""
    items = landmarks if isinstance(landmarks, list | tuple) else [landmarks]
    return [Location.of(item) for item in items if isinstance(item, str | os.PathLike)]


def _padded(name: str, values: ArrayLike, spreads: Array) -> Array:
    given = np.ravel(np.asarray(values, float))
    require(len(given) <= len(spreads), f"this model's {name} has {len(spreads)} parameters, not {len(given)}")
    return np.pad(given, (0, len(spreads) - len(given)))
