"""The results that Python's callers get, which display as pictures in a notebook."""

from dataclasses import dataclass

from dfunnel.pages.page import notebook
from dfunnel.results import Alignments, Fits
from dfunnel.rows import Array


class Alignment(Alignments):
    def _repr_html_(self) -> str:
        return notebook(self)


class Fit(Fits):
    def _repr_html_(self) -> str:
        return notebook(self)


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
        pictures = {"model image": self.model_image, "pose-normalised image": self.normalised_image}
        return notebook(None, f"S = {self.S:.2f}", pictures)
