"""Semantic image segmentation with submodular sum-product networks."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sklearn_sspn._estimator import SSPNInstanceSegmenter, SSPNSegmenter
    from sklearn_sspn.grammar import Grammar, GrammarError, Production
    from sklearn_sspn.inference import Node, Parse, infer_sspn
else:
    import lazy_loader

    # Names are imported at their first use, so that the command starts at once.
    __getattr__, __dir__, _ = lazy_loader.attach(
        __name__,
        submodules=[
            "datasets",
            "features",
            "grammar",
            "inference",
            "inspection",
            "io",
            "learning",
            "measure",
            "metrics",
            "plot",
        ],
        submod_attrs={
            "_estimator": ["SSPNInstanceSegmenter", "SSPNSegmenter"],
            "grammar": ["Grammar", "GrammarError", "Production"],
            "inference": ["Node", "Parse", "infer_sspn"],
        },
    )

__all__ = [
    "Grammar",
    "GrammarError",
    "Node",
    "Parse",
    "Production",
    "SSPNInstanceSegmenter",
    "SSPNSegmenter",
    "infer_sspn",
]
