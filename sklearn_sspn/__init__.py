"""Semantic image segmentation with submodular sum-product networks."""

from sklearn_sspn._estimator import SSPNSegmenter
from sklearn_sspn.grammar import Grammar, GrammarError, Production
from sklearn_sspn.inference import Node, Parse, infer_sspn

__all__ = ["Grammar", "GrammarError", "Node", "Parse", "Production", "SSPNSegmenter", "infer_sspn"]
