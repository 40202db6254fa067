"""Segment images while strokes are painted on them. This needs neither napari nor Qt."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sklearn_sspn.interactive._live import LiveSegmenter
else:
    import lazy_loader

    # napari's window leaves the learning to another process, and need not import it.
    __getattr__, __dir__, _ = lazy_loader.attach(__name__, [], {"_live": ["LiveSegmenter"]})

__all__ = ["LiveSegmenter"]
