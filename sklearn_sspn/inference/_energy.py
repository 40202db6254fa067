"""The energy of a labelling of a graph, and of the moves away from it.

`tabulate` works out what pixels and pairs of neighbours pay in a set of leaves, hard rules
included. `_node_cost` and `_edge_cost` read that table, and everything else is built on those two.
Only the charges on whole instances lie elsewhere, in `Labelling`.
"""

from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array, kernel
from sklearn_sspn.inference._cut import Binary
from sklearn_sspn.inference._graph import ALL_SIDES, BACKWARDS, FORBIDDEN, PARTED, Graph
from sklearn_sspn.inference._rules import NESTED, STACKED, Steps

# In the table of conflicts: two leaves may share a parse, or never may.
COMPATIBLE, EVERYWHERE = -2, -1


class Terms(NamedTuple):
    """What is paid in a set of leaves.

    Attributes
    ----------
    column, offset : arrays of shape (n_leaves,)
        Each leaf's class, and the sum of ``cost`` on the path to it.
    buried : bool array of shape (n_leaves,)
        The leaves that a nest keeps from touching anything outside the tree.
    boundary : float64 array of shape (2, n_leaves, n_leaves)
        The boundary between two leaves: along an ordinary edge, and along one between objects.
    barred : uint8 array of shape (2, n_leaves, n_leaves)
        The sides on which a hard rule forbids the first leaf to have the second.
    is_hard : bool
        Whether anything is barred or buried.
    """

    column: Array
    offset: Array
    buried: Array
    boundary: Array
    barred: Array
    is_hard: bool


def tabulate(paths: Array, steps: Steps) -> tuple[Terms, Array]:
    """Return the terms of the leaves whose steps are the rows of `paths`, each ending in -1.

    Also returns their conflicts. Leaves that need two productions at one node have the depth of the
    innermost instance around that node, or `EVERYWHERE`.
    """
    n = len(paths)
    column, offset, burial = np.empty(n, np.uint32), np.zeros(n), np.full(n, -1, np.int32)
    boundary, barred = np.zeros((2, n, n)), np.zeros((2, n, n), np.uint8)
    conflicts = np.full((n, n), COMPATIBLE, np.int8)
    is_hard = _tabulate(paths, steps, column, offset, burial, boundary, barred, conflicts)
    return Terms(column, offset, burial >= 0, boundary, barred, is_hard), conflicts


@kernel()
def _tabulate(
    paths: Array,
    steps: Steps,
    column: Array,
    offset: Array,
    burial: Array,
    boundary: Array,
    barred: Array,
    conflicts: Array,
) -> bool:
    is_hard = False
    for a in range(len(paths)):
        for depth in range(paths.shape[1]):
            step = paths[a, depth]
            if step < 0:
                break
            column[a] = -1 - steps.symbol[step]
            offset[a] += steps.cost[step]
            if steps.layout[step] == NESTED and steps.position[step] > 0:
                burial[a] = depth
            is_hard |= steps.layout[step] != 0

    for a in range(len(paths)):
        for b in range(len(paths)):
            fork, outermost, innermost = 0, EVERYWHERE, EVERYWHERE
            while paths[a, fork] == paths[b, fork] and paths[a, fork] >= 0:
                if steps.repeated[paths[a, fork]]:
                    outermost, innermost = fork if outermost < 0 else outermost, fork
                fork += 1
            first, second, deepest = paths[a, fork], paths[b, fork], max(burial[a], burial[b])
            price, sides = 0.0, 0
            if a != b and steps.production[first] == steps.production[second]:
                # Two constituents of one node.
                price, layout = steps.boundary[first], steps.layout[first]
                gap = steps.position[second] - steps.position[first]
                if deepest > fork or (layout == NESTED and abs(gap) > 1):
                    sides = ALL_SIDES
                elif layout == STACKED:
                    sides = 1 << (steps.axis[first] + (BACKWARDS if gap > 0 else 0))
            elif a != b:
                # Two productions: those of two instances, or else a conflict.
                price = steps.boundary[paths[a, innermost]] if innermost >= 0 else 0.0
                sides = ALL_SIDES if deepest >= fork else 0
                if innermost < 0 or innermost != fork - 1:
                    conflicts[a, b] = innermost
            boundary[0, a, b], barred[0, a, b] = price, sides
            if outermost >= 0:
                # What would be one instance is two, if the edge lies between objects.
                price = steps.boundary[paths[a, outermost]]
                sides = ALL_SIDES if deepest > outermost else 0
            boundary[1, a, b], barred[1, a, b] = price, sides
    return is_hard


@kernel(forceinline=True, _nrt=False)
def _node_cost(graph: Graph, terms: Terms, node: int, leaf: int) -> float:
    cost: float = graph.costs[node, terms.column[leaf]] + terms.offset[leaf] * graph.sizes[node]
    return FORBIDDEN if terms.buried[leaf] & graph.rim[node] else cost


@kernel(forceinline=True, _nrt=False)
def _edge_cost(graph: Graph, terms: Terms, edge: int, at_u: int, at_v: int, fine: float) -> float:
    """Return what an edge pays with these leaves at its ends, or `fine` if that breaks a rule."""
    sides = graph.sides[edge]
    layer = np.uint8(sides >= PARTED)
    cost: float = terms.boundary[layer, at_u, at_v] * graph.contrast[edge]
    return fine if terms.barred[layer, at_u, at_v] & sides else cost


@kernel()
def shares(graph: Graph, terms: Terms, index: Array) -> Array:
    """Return each node's share of the energy: its own cost, and half that of its edges."""
    result = np.zeros(len(index))
    for i in range(len(index)):
        result[i] = _node_cost(graph, terms, i, index[i])
    for e in range(len(graph.u)):
        u, v = graph.u[e], graph.v[e]
        if index[u] != index[v] or graph.sides[e] >= PARTED:
            half = _edge_cost(graph, terms, e, index[u], index[v], FORBIDDEN) / 2
            result[u] += half
            result[v] += half
    return result


@kernel()
def prices(graph: Graph, terms: Terms, old: Array, new: Array, parts: Array, count: int) -> Array:
    """Return what each part's nodes and edges would pay if it alone took its leaves in `new`."""
    result = np.zeros(count)
    for i in range(len(new)):
        result[parts[i]] += _node_cost(graph, terms, i, new[i])
    for e in range(len(graph.u)):
        u, v = graph.u[e], graph.v[e]
        if parts[u] == parts[v]:
            result[parts[u]] += _edge_cost(graph, terms, e, new[u], new[v], FORBIDDEN)
        else:
            result[parts[u]] += _edge_cost(graph, terms, e, new[u], old[v], FORBIDDEN)
            result[parts[v]] += _edge_cost(graph, terms, e, old[u], new[v], FORBIDDEN)
    return result


@kernel()
def all_costs(graph: Graph, terms: Terms) -> tuple[Array, Array]:
    """Return what each node would pay in each leaf, and each edge in each two."""
    n_leaves = len(terms.column)
    nodes = np.zeros((len(graph.sizes), n_leaves))
    edges = np.zeros((len(graph.u), n_leaves * n_leaves))
    for a in range(n_leaves):
        for i in range(len(nodes)):
            nodes[i, a] = _node_cost(graph, terms, i, a)
        for b in range(n_leaves):
            for e in range(len(edges)):
                edges[e, a * n_leaves + b] = _edge_cost(graph, terms, e, a, b, FORBIDDEN)
    return nodes, edges


def inner_outlines(graph: Graph, members: Array, boundaries: Array) -> Array:
    """Return what all edges within each subset of nodes would pay, under each boundary.

    Dividing a subset in two pays its own entry less those of the halves.
    """
    return np.outer(boundaries, (members[:, graph.u] * members[:, graph.v]) @ graph.contrast)


@kernel()
def _fine(graph: Graph, terms: Terms, stakes: float) -> float:
    """Return a price for breaking a rule that no move can make up for, and that rounds well."""
    steepest, total = 0.0, 0.0
    for a in range(len(terms.column)):
        for b in range(len(terms.column)):
            steepest = max(steepest, terms.boundary[1, a, b])
    for contrast in graph.contrast:
        total += contrast
    return 2 * (stakes + steepest * total) + 1e-100


@kernel()
def fusion_terms(
    graph: Graph, terms: Terms, first: Array, second: Array, now: Array
) -> tuple[Array, Binary]:
    """Return the nodes whose two options differ, and the energy of their choice of the second.

    An edge that is not submodular is overcharged, but never at the leaves `now`.
    """
    nodes, number = np.empty(len(first) + 1, np.uint32), np.empty(len(first), np.uint32)
    is_free, n = np.zeros(len(first), np.uint8), 0
    for i in range(len(first)):
        nodes[np.uint64(n)], number[i], is_free[i] = i, n, first[i] != second[i]
        n += is_free[i]
    unary, stakes = np.zeros(n), 0.0
    for j in range(n):
        i = nodes[j]
        unary[j] = _node_cost(graph, terms, i, second[i]) - _node_cost(graph, terms, i, first[i])
        stakes += abs(unary[j]) if abs(unary[j]) < FORBIDDEN / 2 else 0.0
    fine = FORBIDDEN
    if terms.is_hard:
        fine = _fine(graph, terms, stakes)
        for j in range(n):
            unary[j] = max(-fine, min(unary[j], fine))

    # Edges are first sorted, without branches, by whether one end has a choice or both have.
    single, double = np.empty(len(graph.u) + 1, np.uint32), np.empty(len(graph.u) + 1, np.uint32)
    n_single = m = 0
    for e in range(len(graph.u)):
        n_ends = is_free[graph.u[e]] + is_free[graph.v[e]]
        single[np.uint64(n_single)] = double[np.uint64(m)] = e
        n_single, m = n_single + (n_ends == 1), m + (n_ends == 2)
    for e in single[:n_single]:
        u, v = graph.u[e], graph.v[e]
        change = _edge_cost(graph, terms, e, second[u], second[v], fine)
        change -= _edge_cost(graph, terms, e, first[u], first[v], fine)
        unary[number[u if is_free[u] else v]] += change
    tails, heads = np.empty(m, np.uint32), np.empty(m, np.uint32)
    tail_only, head_only = np.zeros(m), np.zeros(m)
    for t in range(m):
        e = double[t]
        u, v = graph.u[e], graph.v[e]
        neither = _edge_cost(graph, terms, e, first[u], first[v], fine)
        both = _edge_cost(graph, terms, e, second[u], second[v], fine) - neither
        only_u = _edge_cost(graph, terms, e, second[u], first[v], fine) - neither
        only_v = _edge_cost(graph, terms, e, first[u], second[v], fine) - neither
        excess = both - only_u - only_v
        if excess > 0:
            moved_u, moved_v = now[u] == second[u], now[v] == second[v]
            share = 0.5 if moved_u == moved_v else 1.0 if moved_v else 0.0
            only_u, only_v = only_u + share * excess, only_v + (1 - share) * excess
        at_u = min(max(both / 2, both - only_v), only_u)
        unary[number[u]] += at_u
        unary[number[v]] += both - at_u
        tails[t], heads[t] = number[u], number[v]
        tail_only[t], head_only[t] = only_u - at_u, max(only_v - both + at_u, 0.0)
    return nodes[:n], Binary(unary, tails, heads, tail_only, head_only)


@kernel()
def ladder_terms(graph: Graph, terms: Terms, rungs: Array, starts: Array) -> Binary:
    """Return the energy of each node's climbing from its first rung to any other.

    Node ``i`` has the leaves ``rungs[starts[i]:starts[i + 1]]``, and a variable for reaching each
    but the first (Ishikawa, PAMI 2003). An edge's table of costs is exact along a staircase from
    the first rungs to the last. Beside that it is raised as far as submodularity needs.
    """
    n_nodes = len(starts) - 1
    unary, stakes = np.zeros(len(rungs) - n_nodes), 0.0
    for i in range(n_nodes):
        for s in range(starts[i], starts[i + 1] if starts[i + 1] - starts[i] > 1 else 0):
            cost = _node_cost(graph, terms, i, rungs[s])
            stakes += abs(cost) if cost < FORBIDDEN / 2 else 0.0
    fine, size, tallest = _fine(graph, terms, stakes), len(unary), 1
    for e in range(len(graph.u)):
        u, v = graph.u[e], graph.v[e]
        size += (starts[u + 1] - starts[u] - 1) * (starts[v + 1] - starts[v] - 1)
    tails, heads = np.empty(size, np.uint32), np.empty(size, np.uint32)
    tail_only, head_only = np.zeros(size), np.zeros(size)
    m = 0
    for i in range(n_nodes):
        tallest = max(tallest, starts[i + 1] - starts[i])
        for s in range(starts[i] + 1, starts[i + 1]):
            below = min(_node_cost(graph, terms, i, rungs[s - 1]), fine)
            unary[s - i - 1] = min(_node_cost(graph, terms, i, rungs[s]), fine) - below
            if s > starts[i] + 1:
                tails[m], heads[m], tail_only[m] = s - i - 1, s - i - 2, FORBIDDEN
                m += 1

    table, turn = np.zeros((tallest, tallest)), np.empty(tallest, np.int32)
    for e in range(len(graph.u)):
        u, v = graph.u[e], graph.v[e]
        n_u, n_v = starts[u + 1] - starts[u], starts[v + 1] - starts[v]
        if n_u == 1 and n_v == 1:
            continue
        for s in range(n_u):
            for t in range(n_v):
                at_u, at_v = rungs[starts[u] + s], rungs[starts[v] + t]
                table[s, t] = _edge_cost(graph, terms, e, at_u, at_v, fine)
        x, y, s, t = starts[u] - u - 1, starts[v] - v - 1, 0, 0
        while s < n_u - 1 or t < n_v - 1:
            if t == n_v - 1 or (s < n_u - 1 and table[s + 1, t] <= table[s, t + 1]):
                s += 1
                unary[x + s] += table[s, t] - table[s - 1, t]
                turn[s] = t
            else:
                t += 1
                unary[y + t] += table[s, t] - table[s, t - 1]
        for s in range(1, n_u):
            for t in range(1, n_v):
                only_u = table[s, t - 1] - table[s - 1, t - 1]
                only_v = table[s - 1, t] - table[s - 1, t - 1]
                weight = only_u + table[s - 1, t] - table[s, t]
                if weight <= 0:
                    continue
                # The weight falls on whichever is ahead of the staircase. Turning some of it round
                # leaves the energy as it is, and less flow to push.
                if t <= turn[s]:
                    flow = min(max(only_v, 0.0), weight)
                    tail_only[m], head_only[m] = weight - flow, flow
                else:
                    flow = -min(max(only_u, 0.0), weight)
                    tail_only[m], head_only[m] = -flow, weight + flow
                unary[x + s] += flow
                unary[y + t] -= flow
                tails[m], heads[m] = x + s, y + t
                m += 1
    return Binary(unary, tails[:m], heads[:m], tail_only[:m], head_only[:m])
