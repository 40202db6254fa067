"""Pictures of segmentations, parse trees, grammars and inspections. See :ref:`pictures`."""

from sklearn_sspn.plot._grammar import GrammarDisplay
from sklearn_sspn.plot._inspection import (
    ExplanationDisplay,
    MaskReviewDisplay,
    UncertaintyDisplay,
    ValidationDisplay,
)
from sklearn_sspn.plot._overlay import overlay
from sklearn_sspn.plot._parse import ParseDisplay
from sklearn_sspn.plot._segmentation import SegmentationDisplay

__all__ = [
    "ExplanationDisplay",
    "GrammarDisplay",
    "MaskReviewDisplay",
    "ParseDisplay",
    "SegmentationDisplay",
    "UncertaintyDisplay",
    "ValidationDisplay",
    "overlay",
]
