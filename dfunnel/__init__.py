"""Align large image collections without labels."""

import importlib
from typing import TYPE_CHECKING, Any

from dfunnel.errors import Failure, Refusal
from dfunnel.version import __version__

if TYPE_CHECKING:
    from dfunnel.estimators import FTSM, Alignment, Congealer, Fit, export, load

__all__ = ["FTSM", "Alignment", "Congealer", "Failure", "Fit", "Refusal", "__version__", "export", "load"]


def __getattr__(name: str) -> Any:
    """The estimators are imported on first use, so that `dfunnel --help` does not wait for scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module 'dfunnel' has no attribute {name!r}")
    return getattr(importlib.import_module("dfunnel.estimators"), name)


def __dir__() -> list[str]:
    return __all__
