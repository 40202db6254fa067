"""Graph cuts that let every node choose among a few leaves. All moves are built on these.

`fuse` chooses between two leaves per node, and `ishikawa_cut` among an ordered list of them. Both
write a `BinaryEnergy` for `min_cut`. That is the one place that calls PyMaxflow, which hangs or
exits on input that it dislikes.
"""

from typing import NamedTuple

import maxflow
import numpy as np

from sklearn_sspn._utils import Array, kernel, require_memory
from sklearn_sspn.inference._energy import Terms, edge_cost, node_cost
from sklearn_sspn.inference._graph import FORBIDDEN, Graph

_BYTES_PER_NODE = 64
_BYTES_PER_EDGE = 80
_MAX_EDGES = 2**30 - 1
# Nodes are fixed in rounds, for as long as a round removes this share of the edges.
_MIN_REMOVED = 0.05
# Gains below this share of the terms that make them up are rounding error.
ROUNDING = 1e-12


class BinaryEnergy(NamedTuple):
    """A submodular energy of booleans x.

    It is ``unary @ x``, plus for each edge ``tail_only`` if x is true at its tail alone, and
    ``head_only`` if at its head alone.
    """

    unary: Array
    tails: Array
    heads: Array
    tail_only: Array
    head_only: Array


def fuse(
    graph: Graph, terms: Terms, index: Array, first: Array, second: Array
) -> tuple[Array, float]:
    """Give each node its leaf in `first` or in `second`, one of which is its leaf in `index`.

    Returns the new leaves and the energy saved, not counting charges per instance. The choice is
    optimal if every edge is submodular, and the saving is never overstated.
    """
    nodes, problem = _fusion_terms(graph, terms, first, second, index)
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


def ishikawa_cut(
    graph: Graph, terms: Terms, candidates: Array, starts: Array
) -> tuple[Array, float]:
    """Give node ``i`` one of the leaves ``candidates[starts[i]:starts[i + 1]]``.

    Returns the new leaves, and the energy saved against the first of each, as `fuse` does.
    """
    problem = _ishikawa_terms(graph, terms, candidates, starts)
    chosen = min_cut(problem)
    if not (saved := gain(problem, np.zeros(len(chosen), bool), chosen)):
        return candidates[starts[:-1]], 0.0
    reached = np.append(0, chosen.cumsum())[starts - np.arange(len(starts))]
    return candidates[starts[:-1] + np.diff(reached)], saved


@kernel()
def _fusion_terms(
    graph: Graph, terms: Terms, first: Array, second: Array, now: Array
) -> tuple[Array, BinaryEnergy]:
    """Return the nodes whose two options differ, and the energy of their choice of the second.

    An edge that is not submodular is overcharged, but never at the leaves `now`.
    """
    nodes, number = np.empty(len(first) + 1, np.uint32), np.empty(len(first), np.uint32)
    is_free, n = np.zeros(len(first), np.uint8), 0
    for i in range(len(first)):
        nodes[np.uint64(n)], number[i], is_free[i] = i, n, first[i] != second[i]
        n += is_free[i]
    unary, unary_total = np.zeros(n), 0.0
    for j in range(n):
        i = nodes[j]
        unary[j] = node_cost(graph, terms, i, second[i]) - node_cost(graph, terms, i, first[i])
        unary_total += abs(unary[j]) if abs(unary[j]) < FORBIDDEN / 2 else 0.0
    penalty = FORBIDDEN
    if terms.is_hard:
        penalty = _constraint_penalty(graph, terms, unary_total)
        for j in range(n):
            unary[j] = max(-penalty, min(unary[j], penalty))

    # Edges are first sorted, without branches, by whether one end has a choice or both have.
    single, double = np.empty(len(graph.u) + 1, np.uint32), np.empty(len(graph.u) + 1, np.uint32)
    n_single = m = 0
    for e in range(len(graph.u)):
        n_ends = is_free[graph.u[e]] + is_free[graph.v[e]]
        single[np.uint64(n_single)] = double[np.uint64(m)] = e
        n_single, m = n_single + (n_ends == 1), m + (n_ends == 2)
    for e in single[:n_single]:
        u, v = graph.u[e], graph.v[e]
        change = edge_cost(graph, terms, e, second[u], second[v], penalty)
        change -= edge_cost(graph, terms, e, first[u], first[v], penalty)
        unary[number[u if is_free[u] else v]] += change
    tails, heads = np.empty(m, np.uint32), np.empty(m, np.uint32)
    tail_only, head_only = np.zeros(m), np.zeros(m)
    for t in range(m):
        e = double[t]
        u, v = graph.u[e], graph.v[e]
        neither = edge_cost(graph, terms, e, first[u], first[v], penalty)
        both = edge_cost(graph, terms, e, second[u], second[v], penalty) - neither
        only_u = edge_cost(graph, terms, e, second[u], first[v], penalty) - neither
        only_v = edge_cost(graph, terms, e, first[u], second[v], penalty) - neither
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
    return nodes[:n], BinaryEnergy(unary, tails, heads, tail_only, head_only)


@kernel()
def _ishikawa_terms(graph: Graph, terms: Terms, candidates: Array, starts: Array) -> BinaryEnergy:
    """Return the energy of each node's moving from its first candidate to any other.

    A node has one variable for reaching each candidate after the first (Ishikawa, PAMI 2003). An
    edge's table of costs is exact along a staircase from the first candidates to the last. Its
    other entries are raised as far as submodularity needs.
    """
    n_nodes = len(starts) - 1
    unary, unary_total = np.zeros(len(candidates) - n_nodes), 0.0
    for i in range(n_nodes):
        for s in range(starts[i], starts[i + 1] if starts[i + 1] - starts[i] > 1 else 0):
            cost = node_cost(graph, terms, i, candidates[s])
            unary_total += abs(cost) if cost < FORBIDDEN / 2 else 0.0
    penalty, size, most_candidates = _constraint_penalty(graph, terms, unary_total), len(unary), 1
    for e in range(len(graph.u)):
        u, v = graph.u[e], graph.v[e]
        size += (starts[u + 1] - starts[u] - 1) * (starts[v + 1] - starts[v] - 1)
    tails, heads = np.empty(size, np.uint32), np.empty(size, np.uint32)
    tail_only, head_only = np.zeros(size), np.zeros(size)
    m = 0
    for i in range(n_nodes):
        most_candidates = max(most_candidates, starts[i + 1] - starts[i])
        for s in range(starts[i] + 1, starts[i + 1]):
            below = min(node_cost(graph, terms, i, candidates[s - 1]), penalty)
            unary[s - i - 1] = min(node_cost(graph, terms, i, candidates[s]), penalty) - below
            if s > starts[i] + 1:
                tails[m], heads[m], tail_only[m] = s - i - 1, s - i - 2, FORBIDDEN
                m += 1

    table, turn = np.zeros((most_candidates, most_candidates)), np.empty(most_candidates, np.int32)
    for e in range(len(graph.u)):
        u, v = graph.u[e], graph.v[e]
        n_u, n_v = starts[u + 1] - starts[u], starts[v + 1] - starts[v]
        if n_u == 1 and n_v == 1:
            continue
        for s in range(n_u):
            for t in range(n_v):
                at_u, at_v = candidates[starts[u] + s], candidates[starts[v] + t]
                table[s, t] = edge_cost(graph, terms, e, at_u, at_v, penalty)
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
    return BinaryEnergy(unary, tails[:m], heads[:m], tail_only[:m], head_only[:m])


@kernel()
def _constraint_penalty(graph: Graph, terms: Terms, unary_total: float) -> float:
    """Return a penalty for breaking a rule: more than any move can gain.

    `FORBIDDEN` itself would drown the other terms of a cut in rounding error.
    """
    steepest, total = 0.0, 0.0
    for a in range(len(terms.column)):
        for b in range(len(terms.column)):
            steepest = max(steepest, terms.boundary[1, a, b])
    for contrast in graph.contrast:
        total += contrast
    return 2 * (unary_total + steepest * total) + 1e-100


def min_cut(problem: BinaryEnergy) -> Array:
    """Return the booleans of least energy. Ties come back False."""
    chosen = np.zeros(len(problem.unary), bool)
    is_valid, open_nodes, rest = fix_certain(problem, chosen)
    if not is_valid:
        raise ValueError("A graph cut needs finite costs and non-negative edge weights.")
    if len(open_nodes):
        chosen[open_nodes] = _solve(rest)
    return chosen


def _solve(problem: BinaryEnergy) -> Array:
    n_nodes, n_edges = len(problem.unary), len(problem.tails)
    if n_edges > 10_000:
        task = f"A graph cut of {n_nodes:,} nodes and {n_edges:,} edges"
        remedy = "Use method='multiscale', or a smaller image."
        if max(n_nodes, n_edges) > _MAX_EDGES:
            raise MemoryError(f"{task} is past the solver's limit of {_MAX_EDGES:,}. {remedy}")
        require_memory(_BYTES_PER_NODE * n_nodes + _BYTES_PER_EDGE * n_edges, task, remedy)
    solver = maxflow.GraphFloat(n_nodes, n_edges)
    nodes = solver.add_nodes(n_nodes)
    solver.add_edges(problem.tails, problem.heads, problem.head_only, problem.tail_only)
    solver.add_grid_tedges(nodes, problem.unary, np.zeros(n_nodes))
    solver.maxflow()
    chosen: Array = solver.get_grid_segments(nodes)
    return chosen


@kernel()
def fix_certain(problem: BinaryEnergy, chosen: Array) -> tuple[bool, Array, BinaryEnergy]:
    """Write to `chosen` the choice of each node whose edges cannot outweigh its own cost.

    Returns whether the problem is fit for the solver, the other nodes, and their problem.
    """
    n, m = len(problem.unary), len(problem.tails)
    unary, nodes = np.zeros(n), np.empty(n, np.uint32)
    tails, heads = np.empty(m, np.uint32), np.empty(m, np.uint32)
    tail_only, head_only = np.zeros(m), np.zeros(m)
    # The most that its edges can favour a node's being true, and its being false.
    for_true, for_false = np.zeros(n), np.zeros(n)
    is_open, is_valid = np.zeros(n, np.uint8), True
    for i in range(n):
        unary[i], nodes[i] = problem.unary[i], i
        is_valid &= abs(unary[i]) < np.inf
    for e in range(m):
        a, b = problem.tails[e], problem.heads[e]
        at_a, at_b = problem.tail_only[e], problem.head_only[e]
        is_valid &= (at_a >= 0) & (at_b >= 0) & (at_a + at_b < np.inf)
        tails[e], heads[e], tail_only[e], head_only[e] = a, b, at_a, at_b
        for_true[a] += at_b
        for_false[a] += at_a
        for_true[b] += at_a
        for_false[b] += at_b

    # These loops have no branches, since none could be predicted.
    while True:
        kept = 0
        for j in range(n):
            i = nodes[j]
            chosen[i] = unary[i] + for_false[i] < 0
            is_open[i] = (unary[i] < for_true[i]) & (not chosen[i])
            for_true[i] = for_false[i] = 0.0
            nodes[kept] = i
            kept += is_open[i]
        n, kept = kept, 0
        for e in range(m):
            a, b, at_a, at_b = tails[e], heads[e], tail_only[e], head_only[e]
            unary[a] += (1 - is_open[b]) * (-at_b if chosen[b] else at_a)
            unary[b] += (1 - is_open[a]) * (-at_a if chosen[a] else at_b)
            stays = is_open[a] & is_open[b]
            for_true[a] += stays * at_b
            for_false[a] += stays * at_a
            for_true[b] += stays * at_a
            for_false[b] += stays * at_b
            tails[kept], heads[kept], tail_only[kept], head_only[kept] = a, b, at_a, at_b
            kept += stays
        m, removed = kept, m - kept
        if removed <= _MIN_REMOVED * m:
            break

    number = np.empty(len(unary), np.uint32)
    for j in range(n):
        number[nodes[j]], unary[j] = j, unary[nodes[j]]
    for e in range(m):
        tails[e], heads[e] = number[tails[e]], number[heads[e]]
    rest = BinaryEnergy(unary[:n], tails[:m], heads[:m], tail_only[:m], head_only[:m])
    return is_valid, nodes[:n], rest


@kernel()
def gain(problem: BinaryEnergy, old: Array, new: Array) -> float:
    """Return how much less the booleans `new` pay than `old`, or 0 if that is within rounding."""
    total, scale = 0.0, 0.0
    for i in range(len(old)):
        change = (np.int8(old[i]) - np.int8(new[i])) * problem.unary[i]
        total, scale = total + change, scale + abs(change)
    for e in range(len(problem.tails)):
        a, b = problem.tails[e], problem.heads[e]
        change = (np.int8(old[a] > old[b]) - np.int8(new[a] > new[b])) * problem.tail_only[e]
        change += (np.int8(old[a] < old[b]) - np.int8(new[a] < new[b])) * problem.head_only[e]
        total, scale = total + change, scale + abs(change)
    return total if total > ROUNDING * scale else 0.0
