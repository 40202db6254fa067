"""What a fitted estimator does to one image: features, class costs, contrast and the parse."""

from sklearn_sspn._prediction._contrast import ContrastModel
from sklearn_sspn._prediction._image_model import ImageModel
from sklearn_sspn._prediction._predicting import Output, Parser, Predictor, PreparedImage
from sklearn_sspn._prediction._splitting import (
    InstanceSplitter,
    ObjectPredictor,
    Oversegmentation,
    ZoneMaps,
    pooled_costs,
)

__all__ = [
    "ContrastModel",
    "ImageModel",
    "InstanceSplitter",
    "ObjectPredictor",
    "Output",
    "Oversegmentation",
    "Parser",
    "Predictor",
    "PreparedImage",
    "ZoneMaps",
    "pooled_costs",
]
