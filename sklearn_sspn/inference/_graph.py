"""The weighted graph on which all inference runs: pixels, superpixels and cells alike."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sklearn_sspn._typing import Array

# Stands in for an infinite class cost, which would hang the solver.
FORBIDDEN = 1e30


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
        return Graph(
            sum_rows(self.costs, groups, n_groups),
            np.bincount(groups, self.sizes, n_groups),
            *sum_edges(groups[self.u], groups[self.v], self.contrast, n_groups),
        )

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


def sum_edges(u: Array, v: Array, weights: Array, n_nodes: int) -> tuple[Array, Array, Array]:
    """Drop loops, and sum the weights of edges that join the same two nodes."""
    keep = (u != v).nonzero()[0]
    u, v = u[keep], v[keep]
    pairs = np.minimum(u, v), np.maximum(u, v)
    # Explicit zeros stay: instances are connected also across edges of no weight.
    matrix = sparse.csr_array((weights[keep], pairs), shape=(n_nodes, n_nodes), dtype=float)
    rows = np.repeat(np.arange(n_nodes), np.diff(matrix.indptr))
    return rows, matrix.indices.astype(np.intp), matrix.data


def spread(values: Array, groups: Array, n_groups: int) -> Array:
    """Return one value per group, from values that are constant within groups."""
    result = np.empty(n_groups, values.dtype)
    result[groups] = values
    return result
