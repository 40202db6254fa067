"""What a fitted estimator does to one image: features, class costs, contrast and the parse."""

from sklearn_sspn._prediction._image_model import ContrastModel, ImageModel
from sklearn_sspn._prediction._overruled import OverruledWarning, describe_overruled
from sklearn_sspn._prediction._predicting import KnownPixels, Parser, Predictor, PreparedImage
from sklearn_sspn._prediction._splitting import (
    InstanceSplitter,
    ObjectPredictor,
    Oversegmentation,
    ZoneMaps,
    pooled_costs,
)
