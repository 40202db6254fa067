"""The estimators, and the stages of fitting them."""

from sklearn_sspn._estimator._base import Segmenter, check_groups
from sklearn_sspn._estimator._instance_segmenter import SSPNInstanceSegmenter
from sklearn_sspn._estimator._scores import (
    ObjectValidation,
    Scores,
    Validation,
    count_objects,
    percent,
    pooled_scores,
)
from sklearn_sspn._estimator._segmenter import SSPNSegmenter
