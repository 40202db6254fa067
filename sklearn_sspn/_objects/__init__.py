"""Objects as arrays of ids: reading them, matching them, and splitting those that touch."""

from sklearn_sspn._objects._ids import (
    Comparison,
    ObjectErrors,
    ObjectMasks,
    ObjectScores,
    map_masks,
    number_objects,
    object_symbols,
    overlaps,
)
from sklearn_sspn._objects._watershed import CUES, BasinGraph, Merger, TrainingGraph
from sklearn_sspn._objects._zones import (
    GAP,
    N_ZONES,
    OUTSIDE,
    ZONE_DEPTHS,
    distance_transform,
    zones,
)
