"""Expansion: offer one leaf of the tree to many nodes at once (Boykov, Veksler and Zabih, 2001)."""

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._fusion import fuse
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling


def expand(graph: Graph, parse: Labelling, leaf: int, offered: Array) -> tuple[Array, float]:
    """Let the `offered` nodes take `leaf`. Return each node's leaf, and the energy saved."""
    index = parse.leaf
    return fuse(graph, parse.leaves.terms, index, index, np.where(offered, np.uint32(leaf), index))
