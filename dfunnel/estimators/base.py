"""What both estimators do with their input and their workers."""

import os
import warnings
from contextlib import AbstractContextManager
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from dfunnel.annotations.boxes import find_boxed_images
from dfunnel.files.location import Location
from dfunnel.images.listing import Listing
from dfunnel.pipeline.job import Job, compute
from dfunnel.pipeline.session import Session, python_session
from dfunnel.results import Results
from dfunnel.rows import Array
from dfunnel.runtime.cluster import Resources
from dfunnel.text import count

type Path = str | os.PathLike[str]
# A folder, glob, list file or Zarr path; a list of paths or arrays; a NumPy, Dask or Zarr array.
type Images = Any


def warn_of(rows: Array, results: Results, what: str, stacklevel: int = 3) -> None:
    """For methods that return no status, about the rows that are true."""
    if rows.any():
        first = f"such as image {rows.argmax()}: {results.reason[rows.argmax()]}"
        warnings.warn(f"{what} for {rows.sum():,} of {count(len(rows), 'image')}, {first}", stacklevel=stacklevel)


class Estimator(BaseEstimator):  # type: ignore[misc]
    workers: int | None
    scheduler: str | None
    scratch: Path | None
    category: str | None
    weights: Path | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _require_fitted(self) -> None:
        if not hasattr(self, "model_"):
            raise NotFittedError(
                f"this {type(self).__name__} has learned nothing yet: call fit, or open one with dfunnel.load"
            )

    @property
    def _weights(self) -> str | None:
        return None if self.weights is None else os.fspath(self.weights)

    def _list(self, images: Images, boxes: Path | None = None) -> Listing:
        return find_boxed_images(images, None if boxes is None else Location.of(boxes), self.category)

    def _session(self, listing: Listing, learns: bool = False) -> AbstractContextManager[Session]:
        scratch = None if self.scratch is None else Location.of(self.scratch)
        return python_session(Resources(self.workers, self.scheduler, scratch), listing, learns)

    def _results[R: Results](self, job: Job[Any, R]) -> R:
        with self._session(job.listing) as session:
            return compute(job, session).results

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {
            "text/plain": repr(self),
            "text/html": self._picture() if hasattr(self, "model_") else self._repr_html_(),
        }

    def _picture(self) -> str:
        raise NotImplementedError
