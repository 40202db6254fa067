"""The weighted graph on which all inference runs: pixels, superpixels and cells alike."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from sklearn_sspn._utils import Array, kernel

# The two ends, the contrast and the sides of each edge.
Edges: TypeAlias = tuple[Array, Array, Array, Array]

# Stands in for an infinite cost, which would hang the solver.
FORBIDDEN = 1e30
# An edge's *sides* are bits. Bit ``axis`` says that a pixel of u comes just before one of v along
# that axis, and bit ``BACKWARDS + axis`` just after. PARTED marks an edge between two objects.
BACKWARDS = 3
ALL_SIDES = 63
PARTED = 64


class Graph(NamedTuple):
    """Groups of pixels, and the contrast between them.

    Attributes
    ----------
    costs : float64 array of shape (n_nodes, n_classes)
        Class costs, summed over each node's pixels, less a constant per node.
    sizes : float64 array of shape (n_nodes,)
        Pixels in each node.
    rim : bool array of shape (n_nodes,)
        The nodes that touch a pixel outside the graph's region.
    u, v : uint32 arrays of shape (n_edges,)
        Pairs of touching nodes.
    contrast : float64 array of shape (n_edges,)
        The contrast, summed along their outline.
    sides : uint8 array of shape (n_edges,)
        The directions in which they touch.
    """

    costs: Array
    sizes: Array
    rim: Array
    u: Array
    v: Array
    contrast: Array
    sides: Array

    @classmethod
    def whole(cls, costs: Array, sizes: Array, edges: Edges) -> "Graph":
        """Return a graph that has nothing outside it."""
        return cls(costs, sizes, np.zeros(len(sizes), bool), *edges)

    @property
    def n_nodes(self) -> int:
        """The number of nodes."""
        return len(self.sizes)

    @property
    def edges(self) -> Edges:
        """The arrays that have one entry per edge."""
        return self.u, self.v, self.contrast, self.sides

    def contract(self, groups: Array, n_groups: int) -> "Graph":
        """Merge the nodes of each group. Any labelling of the groups keeps its energy."""
        rim = np.zeros(n_groups, bool)
        rim[groups[self.rim]] = True
        costs, _ = sum_rows(self.costs, groups, n_groups)
        sizes = np.bincount(groups, self.sizes, n_groups)
        return Graph(costs, sizes, rim, *join_edges(*self.edges, groups, n_groups))

    def components(self, values: Array) -> tuple[Array, int]:
        """Find the connected sets of nodes with equal values: each node's, and their count.

        No set reaches from one object into another.
        """
        same = (values.take(self.u) == values.take(self.v)) & (self.sides < PARTED)
        return link(self.u[same], self.v[same], self.n_nodes)

    def parted(self) -> "Graph":
        """Return the graph in which each object is outside the others."""
        kept, rim = self.sides < PARTED, self.rim.copy()
        rim[self.u[~kept]] = rim[self.v[~kept]] = True
        return Graph(self.costs, self.sizes, rim, *(column[kept] for column in self.edges))

    def split(self, parts: Array) -> Iterator[tuple[Array, "Graph"]]:
        """Yield the nodes and the graph of each part, from 0 up. Part -1 is left out."""
        at_u, at_v = parts.take(self.u), parts.take(self.v)
        inner = at_u == at_v
        rim = self.rim.copy()
        rim[self.u[~inner]] = rim[self.v[~inner]] = True
        limits = np.arange(parts.max() + 2)
        nodes, owners = np.argsort(parts, kind="stable"), np.where(inner, at_u, -1)
        edges = np.argsort(owners, kind="stable")
        node_ends = np.searchsorted(parts[nodes], limits)
        edge_ends = np.searchsorted(owners[edges], limits)
        number = np.empty(self.n_nodes, np.uint32)
        for part in limits[:-1]:
            own = nodes[node_ends[part] : node_ends[part + 1]]
            kept = edges[edge_ends[part] : edge_ends[part + 1]]
            number[own] = np.arange(len(own))
            ends = number[self.u[kept]], number[self.v[kept]]
            facts = self.costs.take(own, 0), self.sizes[own], rim[own]
            yield own, Graph(*facts, *ends, self.contrast[kept], self.sides[kept])


def spread(values: Array, groups: Array, n_groups: int) -> Array:
    """Return one value per group, from values that are constant within groups but for group -1."""
    result = np.empty(n_groups + 1, values.dtype)
    result[groups] = values
    return result[:-1]


def concatenate_edges(parts: list[Edges]) -> Edges:
    """Put lists of edges end to end. `parts` is emptied on the way, to release its memory."""
    columns = list(zip(*parts, strict=True))
    parts.clear()
    u, v, contrast, sides = (np.concatenate(columns.pop(0)) for _ in range(4))
    return u, v, contrast, sides


@kernel()
def sum_rows(rows: Array, groups: Array, n_groups: int) -> tuple[Array, Array]:
    """Return the sum and the number of the rows of each group. Group -1 is left out."""
    sums, counts = np.zeros((n_groups, rows.shape[1])), np.zeros(n_groups)
    for i in range(len(groups)):
        if groups[i] >= 0:
            group = np.uint32(groups[i])
            counts[group] += 1
            for k in range(rows.shape[1]):
                sums[group, k] += rows[i, k]
    return sums, counts


@kernel()
def lower_rows(costs: Array) -> float:
    """Take each row's least cost off it, in place, and return the total that was taken off.

    One huge cost then cannot drown the others in rounding error.
    """
    total = 0.0
    for i in range(len(costs)):
        least = costs[i, 0]
        for k in range(1, costs.shape[1]):
            least = min(least, costs[i, k])
        if least >= FORBIDDEN / 2:
            least = 0.0
        total += least
        for k in range(costs.shape[1]):
            costs[i, k] = min(costs[i, k] - least, FORBIDDEN)
    return total


@kernel()
def join_edges(
    u: Array, v: Array, contrast: Array, sides: Array, groups: Array, n_groups: int
) -> Edges:
    """Return one edge for each two groups that touch, by a counting sort on the lower group."""
    ends = np.zeros(n_groups + 1, np.uint32)
    crossing, n_crossing = np.empty(len(u) + 1, np.uint32), 0
    # Without branches, which would be mispredicted half the time.
    for e in range(len(u)):
        a, b = np.uint32(groups[u[e]]), np.uint32(groups[v[e]])
        crossing[n_crossing] = e
        n_crossing += a != b
        ends[min(a, b) + 1] += a != b
    for group in range(n_groups):
        ends[group + 1] += ends[group]
    order = np.empty(n_crossing, np.uint32)
    for e in crossing[:n_crossing]:
        low = np.uint32(min(groups[u[e]], groups[v[e]]))
        order[ends[low]] = e
        ends[low] += 1

    new_u, new_v = np.empty(n_crossing, np.uint32), np.empty(n_crossing, np.uint32)
    new_contrast, new_sides = np.zeros(n_crossing), np.zeros(n_crossing, np.uint8)
    # For each higher group, the lower one that it last met, plus one, and the edge between them.
    met, slot = np.zeros(n_groups, np.uint32), np.zeros(n_groups, np.uint32)
    count = 0
    for edge in order:
        a, b, bits = np.uint32(groups[u[edge]]), np.uint32(groups[v[edge]]), sides[edge]
        turned = (bits & PARTED) | (bits & 7) << BACKWARDS | (bits >> BACKWARDS & 7)
        low, high = min(a, b), max(a, b)
        is_new = met[high] != low + 1
        at = np.uint32(count) if is_new else slot[high]
        count += is_new
        met[high], slot[high] = low + 1, at
        new_u[at], new_v[at] = low, high
        new_contrast[at] += contrast[edge]
        new_sides[at] |= bits if a < b else turned
    return new_u[:count], new_v[:count], new_contrast[:count], new_sides[:count]


@kernel()
def widen(graph: Graph, marks: Array, hops: int) -> Array:
    """Spread the bits in each node's row of `marks` over `hops` edges, among nodes with pixels."""
    for _ in range(hops):
        wider = np.zeros((len(marks), marks.shape[1]), np.uint64)
        for word in range(marks.shape[1]):
            for e in range(len(graph.u)):
                u, v = graph.u[e], graph.v[e]
                wider[u, word] |= marks[v, word]
                wider[v, word] |= marks[u, word]
            for i in range(len(marks)):
                wider[i, word] = (wider[i, word] | marks[i, word]) * np.uint64(graph.sizes[i] > 0)
        marks = wider
    return marks


@kernel()
def link(u: Array, v: Array, n_nodes: int) -> tuple[Array, int]:
    """Return each node's connected component under the edges (u, v), and their number.

    Components are numbered in the order of their first nodes.
    """
    parent = np.empty(n_nodes, np.uint32)
    for i in range(n_nodes):
        parent[i] = i
    for e in range(len(u)):
        a, b = parent[u[e]], parent[v[e]]
        while parent[a] != a:
            parent[a] = parent[parent[a]]
            a = parent[a]
        while parent[b] != b:
            parent[b] = parent[parent[b]]
            b = parent[b]
        parent[max(a, b)] = min(a, b)
    groups, count = np.empty(n_nodes, np.int32), 0
    for i in range(n_nodes):
        groups[i] = count
        groups[i] = groups[parent[i]]
        count += parent[i] == i
    return groups, count
