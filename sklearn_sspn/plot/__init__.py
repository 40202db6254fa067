"""Pictures of segmentations, parse trees, grammars and inspections. See :ref:`pictures`."""

from sklearn_sspn.plot._explanation import ExplanationDisplay
from sklearn_sspn.plot._grammar import GrammarDisplay
from sklearn_sspn.plot._masks import MaskReviewDisplay
from sklearn_sspn.plot._overlay import overlay
from sklearn_sspn.plot._parse import ParseDisplay
from sklearn_sspn.plot._segmentation import SegmentationDisplay
from sklearn_sspn.plot._uncertainty import UncertaintyDisplay
from sklearn_sspn.plot._validation import ValidationDisplay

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
