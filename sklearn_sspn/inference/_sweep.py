"""Move the outlines of a parse whose productions are fixed, by offering each leaf in turn."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from sklearn_sspn._utils import Array, kernel
from sklearn_sspn.inference import _expansion, _path_move
from sklearn_sspn.inference._energy import Terms
from sklearn_sspn.inference._graph import Graph, widen
from sklearn_sspn.inference._labelling import Labelling
from sklearn_sspn.inference._vacancies import with_vacancies

# A pruned sweep skips pixels where the leaf is dearer by this share of the largest boundary.
_SLACK = 0.02
# A leaf is also offered this many edges away from where it is cheap, or on a finer graph so many.
_HOPS, _FINE_HOPS = 2, 1
# A coarser graph has refused a leaf elsewhere, so a finer one offers it within so many edges of its
# nodes, and to a node that it would repay for this share of its outline.
_NEAR, _REPAID = 3, 0.3
# Pruned sweeps stop once no move gains this share of the least boundary.
_ENOUGH = 0.05
_MAX_SWEEPS = 1000


def sweep(
    graph: Graph,
    parse: Labelling,
    *,
    pruned: bool,
    once: bool = False,
    refining: bool = False,
    new_instances: bool = True,
) -> Labelling:
    """Offer each leaf to the nodes, `once` or until none gains.

    With `pruned`, a leaf is offered only where it is nearly as cheap as the present one, and near
    there. `refining` says that the parse is a coarser graph's. Without `new_instances`, a leaf is
    offered only at the instances that exist.
    """
    leaves, index = with_vacancies(parse)
    rules, columns, conflicts = leaves.rules, leaves.terms.column, leaves.conflicts()
    slack = _SLACK * rules.top_boundary if pruned else np.inf
    enough = _ENOUGH * rules.least_boundary if pruned else 0.0
    # Row `leaf` marks the leaves whose nodes it is offered to.
    sources = np.ones((len(leaves), len(leaves)), bool)
    if refining:
        # The coarser graph has settled which of a class's leaves takes a region.
        sources = (columns[:, None] != columns) | np.eye(len(leaves), dtype=bool)
    for kinds in () if new_instances else leaves.kinds.values():
        sources &= (kinds[:, None] < 0) | (kinds[:, None] == kinds)

    areas = np.bincount(index, graph.sizes, len(leaves))
    moves: list[Callable[..., tuple[Array, float]]] = [_expansion.expand]
    if leaves.terms.is_hard:
        moves.append(partial(_path_move.move_along_path, pruned=pruned))
    turns = [(m, leaf) for m in moves for leaf in np.argsort(-areas, kind="stable").tolist()]
    can_conflict = conflicts.any()
    excluded, idle = conflicts @ (areas > 0), 0
    for _ in range(1 if once else _MAX_SWEEPS):
        offers = _offers(graph, Labelling(leaves, index), sources, slack, refining)
        for move, leaf in turns:
            if idle == len(turns):
                return Labelling(leaves, index)
            idle += 1
            if excluded[leaf] or not offers[leaf].any():
                continue
            index, saved = move(graph, Labelling(leaves, index), leaf, offers[leaf])
            if saved and can_conflict:
                excluded = conflicts @ Labelling(leaves, index).used()
            if saved > enough:
                idle = 1
    return Labelling(leaves, index)


def _offers(graph: Graph, parse: Labelling, sources: Array, slack: float, refining: bool) -> Array:
    """Mark for each leaf the nodes that it is offered to: (n_leaves, n_nodes)."""
    leaves = parse.leaves

    def widened(marks: Array, hops: int) -> Array:
        # Eight leaves' marks make a word, and spread at the price of one.
        wider: Array = widen(graph, marks.view(np.uint64), hops).view(bool)
        return wider

    marks = np.full((graph.n_nodes, 8 * math.ceil(len(leaves) / 8)), not refining)
    if refining:
        marks[np.arange(graph.n_nodes), parse.leaf] = True
        marks = widened(marks, _NEAR)
    price = _REPAID * leaves.rules.least_boundary
    _mark_cheap(graph, leaves.terms, parse.leaf, sources, slack, price, marks)
    return widened(marks, _FINE_HOPS if refining else _HOPS).T[: len(leaves)].copy()


@kernel()
def _mark_cheap(
    graph: Graph,
    terms: Terms,
    index: Array,
    sources: Array,
    slack: float,
    price: float,
    marks: Array,
) -> None:
    """Keep the marks of leaves within `slack`, and mark those that repay `price` per outline."""
    outline = np.zeros(len(index))
    for e in range(len(graph.u)):
        outline[graph.u[e]] += graph.contrast[e]
        outline[graph.v[e]] += graph.contrast[e]
    for i in range(len(index)):
        now, size = index[i], graph.sizes[i]
        own = graph.costs[i, terms.column[now]] + terms.offset[now] * size
        near, far = own + slack * size, own - price * outline[i]
        for leaf in range(len(sources)):
            cost = graph.costs[i, terms.column[leaf]] + terms.offset[leaf] * size
            marks[i, leaf] = sources[leaf, now] & (cost <= (near if marks[i, leaf] else far))
