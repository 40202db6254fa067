"""Images that are larger than memory: prediction window by window, and the crops that fit reads."""

from sklearn_sspn._estimator._windows._crops import Crops
from sklearn_sspn._estimator._windows._linking import Linker, Objects
from sklearn_sspn._estimator._windows._plan import Plan, RuleError
from sklearn_sspn._estimator._windows._result import Stitched
from sklearn_sspn._estimator._windows._run import objects_into, predict_into, segment
from sklearn_sspn._estimator._windows._source import Source

__all__ = [
    "Crops",
    "Linker",
    "Objects",
    "Plan",
    "RuleError",
    "Source",
    "Stitched",
    "objects_into",
    "predict_into",
    "segment",
]
