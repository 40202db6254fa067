"""The weighted graph on which all inference runs: pixels, superpixels and cells alike."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sklearn_sspn._utils import Array

# The two ends and the weight of each edge.
Edges: TypeAlias = tuple[Array, Array, Array]

# Stands in for an infinite class cost, which would hang the solver.
FORBIDDEN = 1e30
_BATCH = 2**18


@dataclass(frozen=True)
class Graph:
    """Connected groups of pixels, and the contrast between them.

    Attributes
    ----------
    costs : ndarray of shape (n_nodes, n_classes)
        Class costs, summed over each node's pixels.
    sizes : ndarray of shape (n_nodes,)
        Pixels in each node.
    u, v, contrast : ndarray of shape (n_edges,)
        Each pair of touching nodes, once, with the contrast summed along their outline.
    """

    costs: Array
    sizes: Array
    u: Array
    v: Array
    contrast: Array

    def __len__(self) -> int:
        return len(self.sizes)

    def subgraph(self, nodes: Array) -> "Graph":
        """Return the given nodes, which are in increasing order, with the edges among them."""
        if len(nodes) == len(self):
            return self
        inside = np.zeros(len(self), bool)
        inside[nodes] = True
        edges = (inside[self.u] & inside[self.v]).nonzero()[0]
        index = np.empty(len(self), np.intp)
        index[nodes] = np.arange(len(nodes))
        u, v = index[self.u[edges]], index[self.v[edges]]
        return Graph(self.costs.take(nodes, 0), self.sizes[nodes], u, v, self.contrast[edges])

    def contract(self, groups: Array, n_groups: int) -> "Graph":
        """Merge the nodes of each group. Any labelling of the groups keeps its energy."""
        parts = [
            sum_edges(groups[self.u[batch]], groups[self.v[batch]], self.contrast[batch])
            for batch in self.edge_batches()
        ]
        edges = parts[0] if len(parts) == 1 else sum_edges(*join_edges(parts))
        sizes = np.bincount(groups, self.sizes, n_groups)
        return Graph(sum_rows(self.costs, groups, n_groups), sizes, *edges)

    def edge_batches(self) -> list[slice]:
        """Split the edges into one or more runs, so that temporaries stay small."""
        return [slice(i, i + _BATCH) for i in range(0, max(len(self.u), 1), _BATCH)]

    def components(self, values: Array) -> tuple[Array, int]:
        """Find the connected sets of nodes with equal values: each node's, and their count."""
        same = values[self.u] == values[self.v]
        return link(self.u[same], self.v[same], len(self))


def link(u: Array, v: Array, n_nodes: int) -> tuple[Array, int]:
    """Return each node's connected component under the edges (u, v), and their number."""
    matrix = sparse.csr_array((np.ones(len(u)), (u, v)), shape=(n_nodes, n_nodes))
    n_groups, groups = connected_components(matrix, directed=False)
    return groups.astype(np.intp), n_groups


def sum_rows(rows: Array, groups: Array, n_groups: int) -> Array:
    """Sum the rows of each group, in double precision."""
    n_rows = len(groups)
    members = (np.ones(n_rows), groups, np.arange(n_rows + 1, dtype=groups.dtype))
    sums: Array = sparse.csc_array(members, shape=(n_groups, n_rows)) @ rows
    return sums


def sum_edges(u: Array, v: Array, weights: Array) -> Edges:
    """Drop loops, and sum the weights of edges that join the same two nodes.

    The time depends on the range of the nodes that are joined, not on the size of their graph.
    """
    keep = (u != v).nonzero()[0]
    u, v = u[keep], v[keep]
    first, second = np.minimum(u, v), np.maximum(u, v)
    low, high = (int(first.min()), int(second.max()) + 1) if len(keep) else (0, 1)
    first -= low
    # Explicit zeros stay: instances are connected also across edges of no weight.
    matrix = sparse.csr_array((weights[keep], (first, second)), (high - low, high), float)
    rows = np.repeat(np.arange(low, high), np.diff(matrix.indptr))
    return rows, matrix.indices.astype(np.intp), matrix.data


def join_edges(parts: list[Edges]) -> Edges:
    """Join lists of edges end to end. `parts` is emptied on the way, to release its memory."""
    columns = list(zip(*parts, strict=True))
    parts.clear()
    u, v, weights = (np.concatenate(columns.pop(0)) for _ in range(3))
    return u, v, weights


def spread(values: Array, groups: Array, n_groups: int) -> Array:
    """Return one value per group, from values that are constant within groups."""
    result = np.empty(n_groups, values.dtype)
    result[groups] = values
    return result
