"""Pictures of segmentations, parse trees and grammars. See :ref:`pictures`."""

from sklearn_sspn.plot._grammar import GrammarDisplay
from sklearn_sspn.plot._overlay import overlay
from sklearn_sspn.plot._parse import ParseDisplay
from sklearn_sspn.plot._segmentation import SegmentationDisplay

__all__ = ["GrammarDisplay", "ParseDisplay", "SegmentationDisplay", "overlay"]
