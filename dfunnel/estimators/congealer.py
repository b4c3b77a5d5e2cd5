"""Congealing and funnelling as an estimator."""

import warnings
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin

from dfunnel.congeal.field import entropy
from dfunnel.errors import require
from dfunnel.estimators.base import Estimator, Images, Path
from dfunnel.estimators.display import Alignment
from dfunnel.estimators.pixels import aligned_pixels, lazy_pixels
from dfunnel.files.location import Location
from dfunnel.geometry.matrices import Size
from dfunnel.images.listing import Listing
from dfunnel.images.moments import Statistics
from dfunnel.jobs.congeal import CongealJob
from dfunnel.jobs.funnel import FunnelJob
from dfunnel.pages import figures
from dfunnel.pages.alignment import template_picture
from dfunnel.pages.page import notebook
from dfunnel.pipeline.job import compute
from dfunnel.pipeline.plan import Measured
from dfunnel.pipeline.resampler import Resampler
from dfunnel.pipeline.statistics import statistics_of
from dfunnel.results import Alignments
from dfunnel.rows import Array
from dfunnel.semantic.funnel import AnyFunnel, TemplateView
from dfunnel.settings import CongealSettings, Framing
from dfunnel.store.models import save_model
from dfunnel.store.schema import FUNNEL


class Congealer(TransformerMixin, Estimator, auto_wrap_output_keys=None):  # type: ignore[misc, call-arg]
    """Align a collection jointly, without labels, and learn a funnel that aligns new images.

    The parameters are the options of `dfunnel congeal`. Only `--transform` has another name, `family`, because
    `transform` is a method. `window` may also be a tuple (x, y, width, height), and `size` is (width, height).

    After `fit`, `alignment_` holds the fitted images' matrices, quality, status and view, `aligned_` says whether
    they were aligned, and `advice_` lists options that did better in trials.
    """

    model_: AnyFunnel
    alignment_: Alignment

    def __init__(
        self,
        *,
        family: str = CongealSettings.family,
        clusters: int = CongealSettings.clusters,
        window: str | tuple[float, ...] = CongealSettings.window,
        features: str = CongealSettings.features,
        weights: Path | None = None,
        rotation: float | None = CongealSettings.rotation,
        mirror: bool = CongealSettings.mirror,
        dense: bool = CongealSettings.dense,
        views: int = CongealSettings.views,
        sample: int | str | None = None,
        size: Size | None = Framing.size,
        crop: bool = Framing.crop,
        fill: str = Framing.fill,
        interpolation: str = Framing.interpolation,
        seed: int = CongealSettings.seed,
        category: str | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.family, self.clusters, self.window, self.features = family, clusters, window, features
        self.rotation, self.mirror, self.views, self.sample, self.seed = rotation, mirror, views, sample, seed
        self.size, self.crop, self.fill, self.weights, self.dense = size, crop, fill, weights, dense
        self.category, self.workers, self.scheduler, self.scratch = category, workers, scheduler, scratch
        self.interpolation = interpolation

    def fit(self, images: Images, y: object = None, *, boxes: Path | None = None) -> Self:
        """Congeal the images. `y` is ignored; `boxes` is a path, as for `--boxes`."""
        return self._fit(self._list(images, boxes))

    def align(self, images: Images, *, boxes: Path | None = None) -> Alignment:
        """Funnel new images."""
        funnel = self._funnel()
        return Alignment(**vars(self._results(FunnelJob(self._list(images, boxes), funnel, weights=self._weights))))

    def transform(self, images: Images, *, boxes: Path | None = None) -> Any:
        """Aligned pixels, (N, height, width[, channels]); zeros, and a warning, for an unreadable image. A Dask or Zarr
        array gives a Dask array, which does nothing until it is computed."""
        return self._pixels(self._list(images, boxes), None)

    def fit_transform(self, images: Images, y: object = None, *, boxes: Path | None = None) -> Any:
        """The pixels are those of `alignment_`."""
        listing = self._list(images, boxes)
        return self._pixels(listing, self._fit(listing).alignment_)

    def statistics(
        self, images: Images, alignment: Alignment | None = None, *, boxes: Path | None = None
    ) -> Statistics:
        """The `.mean`, `.std` and `.count` of each aligned pixel, over the `ok` images that cover it. They are added up
        on the workers, so the images need not fit in memory. Giving their `alignment` saves funnelling them."""
        funnel, listing = self._funnel(), self._list(images, boxes)
        found = self._results(FunnelJob(listing, funnel, weights=self._weights)) if alignment is None else alignment
        require(
            len(found) == len(listing.images), f"the alignment is of {len(found)} images, not {len(listing.images)}"
        )
        with self._session(listing) as session:
            batch = session.engine.batch(listing.images)
            return statistics_of(session.engine, batch, found, Resampler.of(funnel), Measured())

    @property
    def aligned_(self) -> bool:
        """The verdict on the fitted collection. If it is false, every image is poor."""
        return self._funnel().is_aligned

    @property
    def features_(self) -> str:
        """Those that the funnel uses, which `features="auto"` leaves open."""
        return self._funnel().features

    def save(self, path: Path) -> None:
        """Write the funnel as a Zarr group, which `dfunnel.load` and `dfunnel funnel` open."""
        save_model(Location.of(path), FUNNEL, self._funnel())

    @classmethod
    def of(cls, funnel: AnyFunnel) -> Self:
        congealer = cls(**vars(funnel.settings), **vars(funnel.framing))
        congealer.model_ = funnel
        return congealer

    def _fit(self, listing: Listing) -> Self:
        window = self.window if isinstance(self.window, str) else ",".join(map(str, self.window))
        chosen = {field.name: getattr(self, field.name) for field in fields(CongealSettings)}
        chosen["window"] = window
        job = CongealJob(listing, CongealSettings(**chosen), self._framing(), self.sample, weights=self._weights)
        with self._session(listing, learns=True) as session:
            done = compute(job, session)
        self.model_, self.alignment_ = done.model.funnel, Alignment(**vars(done.results))
        self.advice_ = list(done.model.advice)
        for note in done.model.notes:
            warnings.warn(note, stacklevel=3)
        self.means_ = [(trace.means[0], trace.means[-1]) for trace in session.live.traces]
        return self

    def _pixels(self, listing: Listing, alignments: Alignments | None) -> Any:
        funnel, images = self._funnel(), listing.images
        if hasattr(images.origin, "chunks") and images.boxes is None:
            return lazy_pixels(funnel, images.origin, alignments, self._weights)
        alignments = (
            self._results(FunnelJob(listing, funnel, weights=self._weights)) if alignments is None else alignments
        )
        return aligned_pixels(funnel, images, alignments, self.workers)

    def _framing(self) -> Framing:
        size = tuple(self.size) if isinstance(self.size, list) else self.size
        return Framing(size, self.crop, self.fill, self.interpolation)

    def _funnel(self) -> AnyFunnel:
        """The framing may be changed after fitting."""
        self._require_fitted()
        framing = self._framing()
        return self.model_ if framing == self.model_.framing else replace(self.model_, framing=framing)

    def _picture(self) -> str:
        pictures: dict[str, Array] = {}
        for number in range(len(self.model_.views)):
            if isinstance(view := self.model_.views[number], TemplateView):
                pictures[f"view {number}: template"] = template_picture(view.templates[-1])
                continue
            if hasattr(self, "means_"):
                pictures[f"view {number}: mean before"], pictures[f"view {number}: mean after"] = self.means_[number]
            pictures[f"view {number}: entropy"] = figures.heat(
                np.kron(entropy(view.levels[-1].fields[-1]), np.ones((2, 2)))
            )
        return notebook(
            getattr(self, "alignment_", None), f"Congealer, learned from {self.model_.images:,} images", pictures
        )
