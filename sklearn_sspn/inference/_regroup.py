"""Regrouping: merge a parse into a few groups of nodes, and find the best tree over those exactly.

Each leaf is a group, as far as they go. Spare groups let parts of leaves break away. This reaches
trees that differ from the present one at many nodes.
"""

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._chart import parse_exactly
from sklearn_sspn.inference._graph import Graph, spread
from sklearn_sspn.inference._labelling import Labelling
from sklearn_sspn.inference._rules import Rules

MAX_GROUPS = 8


def regroup_disputed(graph: Graph, rules: Rules, parse: Labelling) -> Labelling:
    """Split off the parts that most prefer another class, which the tree may be lacking."""
    nodes, preferred = np.arange(graph.n_nodes), graph.costs.argmin(axis=1)
    regret = graph.costs[nodes, parse.classes()]
    regret = regret - graph.costs[nodes, preferred]
    parts = parse.leaf.astype(np.intp) * graph.costs.shape[1] + preferred
    return _regroup(graph, rules, parse, parts, np.bincount(parts, regret), 1)


def regroup_detached(graph: Graph, rules: Rules, parse: Labelling) -> Labelling:
    """Split off the largest connected parts of leaves, which may fit better elsewhere."""
    parts, n_parts = graph.components(parse.leaf)
    sizes = np.bincount(parts, graph.sizes, n_parts)
    largest = np.zeros(len(parse.leaves))
    leaf = spread(parse.leaf, parts, n_parts)
    np.maximum.at(largest, leaf, sizes)
    return _regroup(graph, rules, parse, parts, np.where(sizes < largest[leaf], sizes, 0), 0)


def _regroup(
    graph: Graph, rules: Rules, parse: Labelling, parts: Array, claims: Array, n_reserved: int
) -> Labelling:
    """Give groups to the largest leaves, and the rest to the parts with the greatest claims."""
    if graph.n_nodes <= MAX_GROUPS:
        return parse_exactly(graph, rules)
    sizes = np.bincount(parse.leaf, graph.sizes)
    leaves = np.argsort(-sizes, kind="stable")[: MAX_GROUPS - n_reserved]
    of_leaf = np.zeros(len(sizes), np.int32)
    of_leaf[leaves] = np.arange(len(leaves))
    groups = of_leaf.take(parse.leaf)
    for rank, part in enumerate(np.argsort(-claims, kind="stable")[: MAX_GROUPS - len(leaves)]):
        if claims[part] > 0:
            groups[parts == part] = len(leaves) + rank
    numbers = np.cumsum(np.bincount(groups) > 0, dtype=np.int32) - 1
    groups = numbers.take(groups)
    return parse_exactly(graph.contract(groups, int(numbers[-1]) + 1), rules).take(groups)
