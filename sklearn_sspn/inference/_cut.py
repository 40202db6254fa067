"""The one place that calls PyMaxflow, which hangs or exits on input that it dislikes."""

from typing import NamedTuple

import maxflow
import numpy as np

from sklearn_sspn._utils import Array, kernel, require_memory

_BYTES_PER_NODE = 64
_BYTES_PER_EDGE = 80
_MAX_EDGES = 2**30 - 1
# Fixing goes on while a round removes this share of the edges.
_WORTHWHILE = 0.05
# Gains below this share of the terms that make them up are rounding error.
ROUNDING = 1e-12


class Binary(NamedTuple):
    """A submodular energy of booleans x.

    It is ``unary @ x``, plus for each edge ``tail_only`` if x is true at its tail alone, and
    ``head_only`` if at its head alone.
    """

    unary: Array
    tails: Array
    heads: Array
    tail_only: Array
    head_only: Array


def min_cut(problem: Binary) -> Array:
    """Return the booleans of least energy. Ties come back False."""
    chosen = np.zeros(len(problem.unary), bool)
    is_sound, open_nodes, rest = fix_certain(problem, chosen)
    if not is_sound:
        raise ValueError("A graph cut needs finite costs and non-negative edge weights.")
    if len(open_nodes):
        chosen[open_nodes] = _solve(rest)
    return chosen


def _solve(problem: Binary) -> Array:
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
def fix_certain(problem: Binary, chosen: Array) -> tuple[bool, Array, Binary]:
    """Write to `chosen` the choice of each node whose edges cannot outweigh its own cost.

    Returns whether the problem is fit for the solver, the other nodes, and their problem.
    """
    n, m = len(problem.unary), len(problem.tails)
    unary, nodes = np.zeros(n), np.empty(n, np.uint32)
    tails, heads = np.empty(m, np.uint32), np.empty(m, np.uint32)
    tail_only, head_only = np.zeros(m), np.zeros(m)
    # The most that its edges can favour a node's being true, and its being false.
    for_true, for_false = np.zeros(n), np.zeros(n)
    is_open, is_sound = np.zeros(n, np.uint8), True
    for i in range(n):
        unary[i], nodes[i] = problem.unary[i], i
        is_sound &= abs(unary[i]) < np.inf
    for e in range(m):
        a, b = problem.tails[e], problem.heads[e]
        at_a, at_b = problem.tail_only[e], problem.head_only[e]
        is_sound &= (at_a >= 0) & (at_b >= 0) & (at_a + at_b < np.inf)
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
        if removed <= _WORTHWHILE * m:
            break

    number = np.empty(len(unary), np.uint32)
    for j in range(n):
        number[nodes[j]], unary[j] = j, unary[nodes[j]]
    for e in range(m):
        tails[e], heads[e] = number[tails[e]], number[heads[e]]
    rest = Binary(unary[:n], tails[:m], heads[:m], tail_only[:m], head_only[:m])
    return is_sound, nodes[:n], rest


@kernel()
def gain(problem: Binary, old: Array, new: Array) -> float:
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
