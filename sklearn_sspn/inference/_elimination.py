"""Variable elimination: the best labelling of a narrow graph, among the leaves of one tree.

Cuts are not exact for three or more classes, nor for a stack of as many, where jumping a layer
pays one boundary and not two.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from sklearn_sspn.inference._energy import all_costs
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling
from sklearn_sspn.inference._vacancies import with_vacancies

# The limit on the entries of all tables, and on the nodes, which take a Python step each.
_MAX_ENTRIES, _MAX_NODES = 2_000_000, 200


def label_exactly(graph: Graph, parse: Labelling) -> Labelling | None:
    """Return the best labelling, not counting instances, or None if that would take long."""
    n_nodes, leaves = graph.n_nodes, with_vacancies(parse).leaves
    if n_nodes > _MAX_NODES or len(leaves) < 2 or leaves.conflicts().any():
        return None
    adjacency = sparse.csr_array((np.ones(len(graph.u)), (graph.u, graph.v)), (n_nodes, n_nodes))
    place = np.argsort(reverse_cuthill_mckee(adjacency))
    first, second = place[graph.u], place[graph.v]
    n_leaves, width = len(leaves), int(np.abs(first - second).max(initial=0))
    if n_nodes * n_leaves ** (width + 1) > _MAX_ENTRIES:
        return None

    nodes, edges = all_costs(graph, leaves.terms)
    # The least energy so far for any leaves of the last `width` nodes, the newest on axis 0.
    least, choices = np.zeros((n_leaves,) * width), []
    for i, node in enumerate(np.argsort(place)):
        table = np.add.outer(nodes[node], least)
        for e in (np.maximum(first, second) == i).nonzero()[0]:
            pair = edges[e].reshape(n_leaves, n_leaves)
            ends = np.moveaxis(table, (i - first[e], i - second[e]), (-2, -1))
            ends += pair
        least = table.min(axis=-1)
        choices.append(table.argmin(axis=-1))
    found = [int(leaf) for leaf in np.unravel_index(least.argmin(), least.shape)]
    for i, choice in enumerate(reversed(choices)):
        found.append(choice[tuple(found[i:])])
    return Labelling(leaves, np.array(found[:n_nodes], np.uint32)[::-1].take(place))
