"""Segment images while strokes are painted on them. This needs neither napari nor Qt."""

from sklearn_sspn.interactive._live import LiveSegmenter

__all__ = ["LiveSegmenter"]
