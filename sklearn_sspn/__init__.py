"""Semantic image segmentation with submodular sum-product networks."""

from ._segmenter import SSPNSegmenter
from .grammar import Grammar, GrammarError, Production
from .inference import Node, Parse, infer_sspn

__all__ = ["Grammar", "GrammarError", "Node", "Parse", "Production", "SSPNSegmenter", "infer_sspn"]
