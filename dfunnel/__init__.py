"""Align large image collections without labels."""

import importlib
from typing import TYPE_CHECKING, Any

from dfunnel.errors import Failure, Refusal

if TYPE_CHECKING:
    from dfunnel.estimators import FTSM, Congealer, load
    from dfunnel.results import Alignment, Fit

__version__ = "0.1.0"
__all__ = ["FTSM", "Alignment", "Congealer", "Failure", "Fit", "Refusal", "load"]


def __getattr__(name: str) -> Any:
    """On first use, so that `dfunnel --help` does not wait for scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module 'dfunnel' has no attribute {name!r}")
    return getattr(
        importlib.import_module("dfunnel.results" if name in ("Alignment", "Fit") else "dfunnel.estimators"), name
    )


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
