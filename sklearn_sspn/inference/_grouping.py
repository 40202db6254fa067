"""Divide a parse into few enough groups of nodes for an exact parse.

Each leaf is a group, as far as they go. Spare groups let parts of leaves break away.
"""

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._chart import MAX_REGIONS
from sklearn_sspn.inference._graph import Graph, spread
from sklearn_sspn.inference._labelling import Labelling


def by_component(graph: Graph, labelling: Labelling) -> Array:
    """Split off the largest connected parts of leaves, which may fit better elsewhere."""
    parts, n_parts = graph.components(labelling.index)
    sizes = np.bincount(parts, graph.sizes, n_parts)
    largest = np.zeros(len(labelling.leaves))
    leaf = spread(labelling.index, parts, n_parts)
    np.maximum.at(largest, leaf, sizes)
    return _grouped(graph, labelling, parts, np.where(sizes < largest[leaf], sizes, 0), 0)


def by_dispute(graph: Graph, labelling: Labelling) -> Array:
    """Split off the parts that most prefer another class, which the tree may be lacking."""
    nodes, preferred = np.arange(len(graph)), graph.costs.argmin(axis=1)
    regret = graph.costs[nodes, labelling.leaves.column[labelling.index]]
    regret = regret - graph.costs[nodes, preferred]
    parts = labelling.index * graph.costs.shape[1] + preferred
    return _grouped(graph, labelling, parts, np.bincount(parts, regret), 1)


def _grouped(
    graph: Graph, labelling: Labelling, parts: Array, claims: Array, n_reserved: int
) -> Array:
    """Give groups to the largest leaves, and the rest to the parts with the greatest claims."""
    if len(graph) <= MAX_REGIONS:
        return np.arange(len(graph))
    sizes = np.bincount(labelling.index, graph.sizes)
    leaves = np.argsort(-sizes, kind="stable")[: MAX_REGIONS - n_reserved]
    of_leaf = np.zeros(len(sizes), np.intp)
    of_leaf[leaves] = np.arange(len(leaves))
    groups = of_leaf[labelling.index]
    for rank, part in enumerate(np.argsort(-claims, kind="stable")[: MAX_REGIONS - len(leaves)]):
        if claims[part] > 0:
            groups[parts == part] = len(leaves) + rank
    numbers: Array = np.cumsum(np.bincount(groups) > 0)[groups] - 1
    return numbers
