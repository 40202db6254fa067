"""Expansion: offer one leaf of the tree to many nodes at once (Boykov, Veksler and Zabih, 2001)."""

import numpy as np

from sklearn_sspn._utils import Array, kernel
from sklearn_sspn.inference._energy import Terms
from sklearn_sspn.inference._fusion import fuse
from sklearn_sspn.inference._graph import Graph, widen
from sklearn_sspn.inference._labelling import Labelling

# A leaf is also offered this many edges away from where it is cheap.
_HOPS = 2


def expand(
    graph: Graph, parse: Labelling, leaf: int, sources: Array, slack: float
) -> tuple[Array, float]:
    """Let nodes take `leaf`. Return each node's leaf, and the energy saved.

    It is offered to the nodes in the leaves `sources` that would pay at most `slack` more per
    pixel, and to those near them.
    """
    terms, index = parse.leaves.terms, parse.leaf
    if not (cheap := takers(graph, terms, index, leaf, sources, slack)).any():
        return index, 0.0
    offered = widen(graph, cheap, _HOPS)
    return fuse(graph, terms, index, index, np.where(offered, np.uint32(leaf), index))


@kernel()
def takers(
    graph: Graph, terms: Terms, index: Array, leaf: int, sources: Array, slack: float
) -> Array:
    """Mark the nodes in the leaves `sources` to which `leaf` is nearly as cheap as their own."""
    cheap = np.zeros(len(index), np.bool_)
    column, offset = terms.column[leaf], terms.offset[leaf] - slack
    for i in range(len(index)):
        now = index[i]
        extra = graph.costs[i, column] - graph.costs[i, terms.column[now]]
        cheap[i] = sources[now] & (extra <= (terms.offset[now] - offset) * graph.sizes[i])
    return cheap
