"""What both estimators do with their input and their workers."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias, TypeVar

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from dfunnel.annotations.boxes import with_boxes
from dfunnel.files.location import Location
from dfunnel.images.collection import Collection
from dfunnel.images.listing import find_images
from dfunnel.pipeline.folder import temporary_engine
from dfunnel.runtime.chunks import Work
from dfunnel.runtime.cluster import Resources
from dfunnel.runtime.engine import Engine

Path: TypeAlias = str | os.PathLike[str]
Images: TypeAlias = (
    Any  # a folder, glob, list file or Zarr path; a list of paths or arrays; a NumPy, Dask or Zarr array
)
FEW = 32  # images that are done sooner here than a cluster could start
T = TypeVar("T")


def collect(images: Images, boxes: Path | None) -> Collection:
    collection = find_images(images).collection
    return collection if boxes is None else with_boxes(collection, Location.of(boxes))


class Estimator(BaseEstimator):  # type: ignore[misc]
    workers: int | None
    scheduler: str | None
    scratch: Path | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _require_fitted(self) -> None:
        if not hasattr(self, "model_"):
            raise NotFittedError(
                f"this {type(self).__name__} has learned nothing yet: call fit, or open one with dfunnel.load"
            )

    def _engine(self, images: Collection) -> AbstractContextManager[Engine]:
        scratch = None if self.scratch is None else Location.of(self.scratch)
        return temporary_engine(Resources(self.workers, self.scheduler, scratch), images)

    def _one_pass(
        self, images: Collection, here: Callable[[Collection], T], on_engine: Callable[[Engine, Work], T]
    ) -> T:
        if len(images) <= FEW:
            return here(images)
        with temporary_engine(Resources(self.workers, self.scheduler), images, stores=False) as engine:
            return on_engine(engine, engine.cut(images))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {
            "text/plain": repr(self),
            "text/html": self._picture() if hasattr(self, "model_") else self._repr_html_(),
        }

    def _picture(self) -> str:
        raise NotImplementedError
