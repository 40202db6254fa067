"""Images that are larger than memory: prediction window by window, and the crops that fit reads."""

from sklearn_sspn._tiling._crops import Crops
from sklearn_sspn._tiling._linking import Linker, Objects
from sklearn_sspn._tiling._plan import Plan, RuleError
from sklearn_sspn._tiling._result import Stitched
from sklearn_sspn._tiling._run import objects_into, predict_into, segment
from sklearn_sspn._tiling._source import Source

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
