"""Pictures of segmentations, parse trees and grammars. See :ref:`pictures`."""

from ._overlay import overlay
from ._segmentation import SegmentationDisplay

__all__ = ["SegmentationDisplay", "overlay"]
