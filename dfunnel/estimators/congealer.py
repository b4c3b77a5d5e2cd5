"""Congealing and funnelling as an estimator."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin

from dfunnel.congeal.canvas import Framing
from dfunnel.congeal.field import entropy
from dfunnel.congeal.model import Model
from dfunnel.congeal.settings import Settings
from dfunnel.estimators.base import Estimator, Images, Path, collect
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Array, Size
from dfunnel.images.collection import Collection
from dfunnel.jobs.congeal import congeal, learning_set
from dfunnel.jobs.funnel import align, finish, funnel
from dfunnel.pages import figures
from dfunnel.pages.page import notebook
from dfunnel.pipeline.pixels import aligned_pixels, lazily_aligned
from dfunnel.results import Alignment
from dfunnel.store.models import FUNNEL, load_model, save_model


class Congealer(TransformerMixin, Estimator, auto_wrap_output_keys=None):  # type: ignore[misc, call-arg]
    """Align a collection jointly, without labels, and learn a funnel that aligns new images.

    The parameters are the options of `dfunnel congeal`. Only `--transform` has another name, `family`, because
    `transform` is a method. `window` may also be a tuple (x, y, width, height), and `size` is (width, height).

    After `fit`, `alignment_` holds the fitted images' matrices, quality, status and view.
    """

    model_: Model
    alignment_: Alignment

    def __init__(
        self,
        *,
        family: str = "similarity",
        clusters: int = 32,
        window: str | tuple[float, ...] = "auto",
        features: str = "sift",
        rotation: float | None = None,
        mirror: bool = False,
        views: int = 1,
        sample: int | None = None,
        size: Size | None = None,
        crop: bool = False,
        fill: str = "black",
        seed: int = 0,
        workers: int | None = None,
        scheduler: str | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.family, self.clusters, self.window, self.features = family, clusters, window, features
        self.rotation, self.mirror, self.views, self.sample, self.seed = rotation, mirror, views, sample, seed
        self.size, self.crop, self.fill = size, crop, fill
        self.workers, self.scheduler, self.scratch = workers, scheduler, scratch

    def fit(self, images: Images, y: object = None, *, boxes: Path | None = None) -> Self:
        """Congeal the images. `y` is ignored; `boxes` is a CSV file, as for `--boxes`."""
        window = self.window if isinstance(self.window, str) else ",".join(map(str, self.window))
        settings = Settings(
            self.family, self.clusters, window, self.features, self.rotation, self.mirror, self.views, self.seed
        )
        framing, collection = self._framing(), collect(images, boxes)
        learners = learning_set(collection, settings, self.sample)
        with self._engine(collection) as engine:
            congealed = congeal(engine, learners, settings)
            model = Model(settings, framing, int(congealed.reading.readable.sum()), congealed.funnel)
            whole = learners is collection
            self.alignment_ = (
                finish(engine, model, congealed, congealed.work)
                if whole
                else funnel(engine, model, engine.cut(collection))
            )
        self.model_, self.means_ = model, [(trace.means[0], trace.means[-1]) for trace in congealed.traces]
        return self

    def align(self, images: Images, *, boxes: Path | None = None) -> Alignment:
        """Funnel new images."""
        return self._align(collect(images, boxes))

    def transform(self, images: Images, *, boxes: Path | None = None) -> Any:
        """Aligned pixels, (N, height, width[, channels]); zeros for an unreadable image. A Dask or Zarr array gives a
        Dask array, which does nothing until it is computed."""
        collection = collect(images, boxes)
        if hasattr(collection.origin, "chunks") and boxes is None:
            return lazily_aligned(self._model(), collection.origin)
        return aligned_pixels(self._model(), collection, self._align(collection))

    def fit_transform(self, images: Images, y: object = None, *, boxes: Path | None = None) -> Any:
        images = list(images) if hasattr(images, "__next__") else images
        return self.fit(images, boxes=boxes).transform(images, boxes=boxes)

    def save(self, path: Path) -> None:
        """Write the funnel as a Zarr group, which `dfunnel.load` and `dfunnel funnel` open."""
        save_model(Location.of(path), FUNNEL, self._model())

    @classmethod
    def load(cls, location: Location) -> Self:
        model = load_model(location, FUNNEL, Model)[0]
        settings = asdict(model.settings)
        congealer = cls(family=settings.pop("transform"), **settings, **asdict(model.framing))
        congealer.model_ = model
        return congealer

    def _framing(self) -> Framing:
        return Framing(tuple(self.size) if isinstance(self.size, list) else self.size, self.crop, self.fill)

    def _model(self) -> Model:
        """The frame may be changed after fitting."""
        self._require_fitted()
        return self.model_ if self._framing() == self.model_.framing else replace(self.model_, framing=self._framing())

    def _align(self, images: Collection) -> Alignment:
        model = self._model()
        return self._one_pass(images, partial(align, model), lambda engine, work: funnel(engine, model, work))

    def _picture(self) -> str:
        pictures: dict[str, Array] = {}
        for number, view in enumerate(self.model_.funnel.views):
            if hasattr(self, "means_"):
                pictures[f"view {number}: mean before"], pictures[f"view {number}: mean after"] = self.means_[number]
            pictures[f"view {number}: entropy"] = figures.heat(
                np.kron(entropy(view.stages[-1].fields[-1]), np.ones((2, 2)))
            )
        return notebook(
            getattr(self, "alignment_", None), f"Congealer, learned from {self.model_.images:,} images", pictures
        )
