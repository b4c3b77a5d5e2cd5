"""What the methods see of an image: the feature sources, and the kernels that they share."""

from dfunnel.features.intensity import Intensity
from dfunnel.features.sift import Sift
from dfunnel.features.source import FeatureSource

__all__ = ["SOURCES", "FeatureSource"]

SOURCES: dict[str, type[FeatureSource]] = {"sift": Sift, "intensity": Intensity}
