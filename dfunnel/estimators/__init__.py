"""The Python interface: scikit-learn estimators over the same jobs as the command line."""

import os

from dfunnel.estimators.congealer import Congealer
from dfunnel.estimators.ftsm import FTSM
from dfunnel.files.location import Location
from dfunnel.store.models import FUNNEL, find_model

__all__ = ["FTSM", "Congealer", "load"]


def load(path: "str | os.PathLike[str]") -> Congealer | FTSM:
    """Open a saved funnel or landmark model, or the one in a command's output folder."""
    location, kind = find_model(Location.of(path))
    return (Congealer if kind == FUNNEL else FTSM).load(location)
