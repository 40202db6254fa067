"""Pictures of segmentations, parse trees and grammars. See :ref:`pictures`."""

from ._grammar import GrammarDisplay
from ._overlay import overlay
from ._parse import ParseDisplay
from ._segmentation import SegmentationDisplay

__all__ = ["GrammarDisplay", "ParseDisplay", "SegmentationDisplay", "overlay"]
