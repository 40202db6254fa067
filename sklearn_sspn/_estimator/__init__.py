"""The estimators, as sequences of named stages."""

from sklearn_sspn._estimator._base import Segmenter, check_groups
from sklearn_sspn._estimator._contrast import ContrastModel
from sklearn_sspn._estimator._image_model import ImageModel
from sklearn_sspn._estimator._instance_segmenter import SSPNInstanceSegmenter
from sklearn_sspn._estimator._parting import ObjectPredictor, Parting
from sklearn_sspn._estimator._predicting import Output, Predictor
from sklearn_sspn._estimator._scores import Scores, Validation, percent, pooled_scores
from sklearn_sspn._estimator._segmenter import SSPNSegmenter
from sklearn_sspn._estimator._windows import (
    Linker,
    Objects,
    Plan,
    RuleError,
    Source,
    segment,
)

__all__ = [
    "ContrastModel",
    "ImageModel",
    "Linker",
    "ObjectPredictor",
    "Objects",
    "Output",
    "Parting",
    "Plan",
    "Predictor",
    "RuleError",
    "SSPNInstanceSegmenter",
    "SSPNSegmenter",
    "Scores",
    "Segmenter",
    "Source",
    "Validation",
    "check_groups",
    "percent",
    "pooled_scores",
    "segment",
]
