"""What ``learning`` offers the rest of the package, beside its public names."""

from sklearn_sspn.learning._cases import Case
from sklearn_sspn.learning._contrast import PLAIN, Contrast
from sklearn_sspn.learning._learner import Sampling, learn
from sklearn_sspn.learning._masks import Masks, MaskSummary
from sklearn_sspn.learning._objectives import DEFAULT_OBJECTIVE, OBJECTIVES, check_objective
from sklearn_sspn.learning._validation import Task

__all__ = [
    "DEFAULT_OBJECTIVE",
    "OBJECTIVES",
    "PLAIN",
    "Case",
    "Contrast",
    "MaskSummary",
    "Masks",
    "Sampling",
    "Task",
    "check_objective",
    "learn",
]
