"""Fusion: let every node choose between two parses, optimally, with one graph cut."""

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._cut import min_cut
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Leaves

# Gains below this share of the terms that make them up are rounding error.
ROUNDING = 1e-10


def choose(
    unary: Array, u: Array, v: Array, table: tuple[Array, Array, Array, Array], now: Array
) -> tuple[Array, float]:
    """Choose False or True for each node. Return the choice and its gain over `now`.

    `unary` is the extra cost of True, and `table` the edges' costs for (False, False),
    (False, True), (True, False) and (True, True). An edge may end at ``len(unary)``, which stands
    for any node whose two options are alike. The choice is optimal if every edge is submodular.
    Other edges are overcharged away from `now`, so the gain is never overstated.
    """
    n_nodes = len(unary)
    neither, second, first, both = table
    weights = (first + second - neither - both) / 2
    common, tilt = (both - neither) / 2, (first - second) / 2
    if len(broken := (weights < 0).nonzero()[0]):
        tilt[broken] += np.where(np.append(now, False)[u[broken]], 1, -1) * weights[broken]
    unary = unary + np.bincount(u, common + tilt, n_nodes + 1)[:n_nodes]
    unary += np.bincount(v, common - tilt, n_nodes + 1)[:n_nodes]
    live = ((weights > 0) & (np.maximum(u, v) < n_nodes)).nonzero()[0]
    u, v, weights = u[live], v[live], weights[live]

    chosen = min_cut(unary, u, v, weights)
    moved = (chosen != now).nonzero()[0]
    if len(moved) == 0:
        return now, 0.0
    savings = np.where(chosen[moved], -unary[moved], unary[moved])
    before, after = weights[now[u] != now[v]].sum(), weights[chosen[u] != chosen[v]].sum()
    gain = savings.sum() + before - after
    if gain <= ROUNDING * (np.abs(savings).sum() + before + after):
        return now, 0.0
    return chosen, float(gain)


def fuse(
    graph: Graph, leaves: Leaves, index: Array, first: Array, second: Array
) -> tuple[Array, float]:
    """Give each node its leaf in `first` or in `second`, one of which is its leaf in `index`.

    Returns the new leaves and the energy saved, not counting charges per instance.
    """
    free = first != second
    nodes = free.nonzero()[0]
    if len(nodes) == 0:
        return index, 0.0
    edges = (free[graph.u] | free[graph.v]).nonzero()[0]
    u, v, contrast = graph.u[edges], graph.v[edges], graph.contrast[edges]
    u0, u1, v0, v1 = first[u] * len(leaves), second[u] * len(leaves), first[v], second[v]
    pair = leaves.pair.ravel()
    table = (
        pair[u0 + v0] * contrast,
        pair[u0 + v1] * contrast,
        pair[u1 + v0] * contrast,
        pair[u1 + v1] * contrast,
    )
    first, second = first[nodes], second[nodes]
    unary = leaves.unary(graph, second, nodes) - leaves.unary(graph, first, nodes)
    number = np.full(len(graph), len(nodes))
    number[nodes] = np.arange(len(nodes))
    chosen, gain = choose(unary, number[u], number[v], table, index[nodes] == second)
    if gain:
        index = index.copy()
        index[nodes] = np.where(chosen, second, first)
    return index, gain
