"""Move the outlines of a parse whose productions are fixed, by offering each leaf in turn."""

from itertools import cycle, islice

import numpy as np

from sklearn_sspn.inference import _expansion, _path_move
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling
from sklearn_sspn.inference._vacancies import with_vacancies

# A pruned sweep skips pixels where the leaf is dearer by this share of the mean boundary.
_SLACK = 0.02
# Pruned sweeps stop once no move gains this share of the mean boundary.
_ENOUGH = 0.05
_MAX_SWEEPS = 1000


def sweep(
    graph: Graph, parse: Labelling, *, pruned: bool, once: bool = False, new_instances: bool = True
) -> Labelling:
    """Offer each leaf to the nodes, until none gains.

    With `pruned`, a leaf is offered only where it is nearly as cheap as the present one, and next
    to there. With `once`, a coarser graph's parse is refined in one sweep. Without
    `new_instances`, a leaf is offered only at the instances that exist.
    """
    leaves, index = with_vacancies(parse)
    rules, columns, conflicts = leaves.rules, leaves.terms.column, leaves.conflicts()
    slack = _SLACK * rules.mean_boundary if pruned else np.inf
    enough = _ENOUGH * rules.mean_boundary if pruned else 0.0
    # Row `leaf` marks the leaves whose nodes it is offered to.
    sources = np.ones((len(leaves), len(leaves)), bool)
    if once:
        # The coarser graph has settled which of a class's leaves takes a region.
        sources = (columns[:, None] != columns) | np.eye(len(leaves), dtype=bool)
    for kinds in () if new_instances else leaves.kinds.values():
        sources &= (kinds[:, None] < 0) | (kinds[:, None] == kinds)

    areas = np.bincount(index, graph.sizes, len(leaves))
    moves = [_expansion.expand, *[_path_move.move_along_path] * leaves.terms.is_hard]
    turns = [(m, leaf) for m in moves for leaf in np.argsort(-areas, kind="stable").tolist()]
    can_conflict = conflicts.any()
    excluded, idle = conflicts @ (areas > 0), 0
    for move, leaf in islice(cycle(turns), (1 if once else _MAX_SWEEPS) * len(turns)):
        if idle == len(turns):
            break
        idle += 1
        if excluded[leaf]:
            continue
        index, saved = move(graph, Labelling(leaves, index), leaf, sources[leaf], slack)
        if saved and can_conflict:
            excluded = conflicts @ Labelling(leaves, index).used()
        if saved > enough:
            idle = 1
    return Labelling(leaves, index)
