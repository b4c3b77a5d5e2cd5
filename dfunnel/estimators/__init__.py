"""The Python interface: scikit-learn estimators over the same jobs as the command line."""

import os

from dfunnel.estimators.congealer import Congealer
from dfunnel.estimators.display import Alignment, Fit
from dfunnel.estimators.exporting import export
from dfunnel.estimators.ftsm import FTSM
from dfunnel.files.location import Location
from dfunnel.semantic.funnel import AnyFunnel
from dfunnel.store.models import find_model, load_model

__all__ = ["FTSM", "Alignment", "Congealer", "Fit", "export", "load"]


def load(path: str | os.PathLike[str]) -> Congealer | FTSM:
    """Open a saved funnel or landmark model, or the one in a command's output folder."""
    model = load_model(*find_model(Location.of(path))).model
    return Congealer.of(model) if isinstance(model, AnyFunnel) else FTSM.of(model)
