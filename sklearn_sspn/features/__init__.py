"""Image transformers, for ``features=`` and for pipelines."""

from ._deep import DeepFeatures
from ._filters import FilterFeatures
from ._per_image import PerImageTransformer

__all__ = ["DeepFeatures", "FilterFeatures", "PerImageTransformer"]
