"""Image transformers, for ``features=`` and for pipelines."""

from sklearn_sspn.features._base import PerImageTransformer
from sklearn_sspn.features._deep import DeepFeatures
from sklearn_sspn.features._filters import FilterFeatures

__all__ = ["DeepFeatures", "FilterFeatures", "PerImageTransformer"]
