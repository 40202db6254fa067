"""Let every node choose among a few leaves, with one graph cut. All moves are built on this."""

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._cut import gain, min_cut
from sklearn_sspn.inference._energy import Terms, fusion_terms, ladder_terms
from sklearn_sspn.inference._graph import Graph


def fuse(
    graph: Graph, terms: Terms, index: Array, first: Array, second: Array
) -> tuple[Array, float]:
    """Give each node its leaf in `first` or in `second`, one of which is its leaf in `index`.

    Returns the new leaves and the energy saved, not counting charges per instance. The choice is
    optimal if every edge is submodular, and the saving is never overstated.
    """
    nodes, problem = fusion_terms(graph, terms, first, second, index)
    if len(nodes) == 0:
        return index, 0.0
    chosen = min_cut(problem)
    if index is first and not chosen.any():
        return index, 0.0
    now = np.zeros(len(nodes), bool) if index is first else index.take(nodes) != first.take(nodes)
    if saved := gain(problem, now, chosen):
        index, taken = first.copy(), nodes[chosen]
        index.put(taken, second.take(taken))
    return index, saved


def climb(graph: Graph, terms: Terms, rungs: Array, starts: Array) -> tuple[Array, float]:
    """Give node ``i`` one of the leaves ``rungs[starts[i]:starts[i + 1]]``.

    Returns the new leaves, and the energy saved against the first of each, as `fuse` does.
    """
    problem = ladder_terms(graph, terms, rungs, starts)
    chosen = min_cut(problem)
    if not (saved := gain(problem, np.zeros(len(chosen), bool), chosen)):
        return rungs[starts[:-1]], 0.0
    reached = np.append(0, chosen.cumsum())[starts - np.arange(len(starts))]
    return rungs[starts[:-1] + np.diff(reached)], saved
