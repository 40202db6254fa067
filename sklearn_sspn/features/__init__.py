"""Image transformers, for ``features=`` and for pipelines."""

from sklearn_sspn.features._deep import DeepFeatures
from sklearn_sspn.features._filters import FilterFeatures
from sklearn_sspn.features._per_image import PerImageTransformer

__all__ = ["DeepFeatures", "FilterFeatures", "PerImageTransformer"]
