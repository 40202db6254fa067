"""How good a model is, where it is unsure, and what to label next. See :ref:`inspection`."""

from sklearn_sspn._estimator import ObjectValidation, Scores, Validation
from sklearn_sspn.inspection._explain import Explanation, Patch, explain
from sklearn_sspn.inspection._masks import MaskReview, review_masks
from sklearn_sspn.inspection._suggest import Region, suggest_regions
from sklearn_sspn.inspection._uncertainty import uncertainty

__all__ = [
    "Explanation",
    "MaskReview",
    "ObjectValidation",
    "Patch",
    "Region",
    "Scores",
    "Validation",
    "explain",
    "review_masks",
    "suggest_regions",
    "uncertainty",
]
