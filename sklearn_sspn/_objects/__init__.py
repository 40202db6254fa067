"""Objects as arrays of ids: reading them, matching them, and parting those that touch."""

from sklearn_sspn._objects._depth import GAP, N_ZONES, OUTSIDE, ZONE_DEPTHS, depths, zones
from sklearn_sspn._objects._fragments import CUES, Fragments
from sklearn_sspn._objects._grammar import Anatomy, object_symbols
from sklearn_sspn._objects._ids import Derived, ObjectMasks, number_objects
from sklearn_sspn._objects._matching import Comparison, ObjectScores, overlaps
from sklearn_sspn._objects._merging import Merger, TrainingGraph

__all__ = [
    "CUES",
    "GAP",
    "N_ZONES",
    "OUTSIDE",
    "ZONE_DEPTHS",
    "Anatomy",
    "Comparison",
    "Derived",
    "Fragments",
    "Merger",
    "ObjectMasks",
    "ObjectScores",
    "TrainingGraph",
    "depths",
    "number_objects",
    "object_symbols",
    "overlaps",
    "zones",
]
