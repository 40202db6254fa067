"""Objects as arrays of ids: reading them, matching them, and parting those that touch."""

from sklearn_sspn._objects._grammar import object_symbols
from sklearn_sspn._objects._ids import Derived, ObjectMasks, number_objects
from sklearn_sspn._objects._matching import Comparison, ObjectScores, overlaps

__all__ = [
    "Comparison",
    "Derived",
    "ObjectMasks",
    "ObjectScores",
    "number_objects",
    "object_symbols",
    "overlaps",
]
