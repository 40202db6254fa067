"""Images that are larger than memory: prediction window by window, and the crops that fit reads."""

from sklearn_sspn._estimator._windows._plan import Plan, RuleError
from sklearn_sspn._estimator._windows._result import Stitched
from sklearn_sspn._estimator._windows._run import predict_into, segment
from sklearn_sspn._estimator._windows._source import Source

__all__ = ["Plan", "RuleError", "Source", "Stitched", "predict_into", "segment"]
