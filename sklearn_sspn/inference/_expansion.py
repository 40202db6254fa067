"""Alpha-expansion over the leaves of a tree whose productions are fixed."""

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._fusion import fuse
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling, Leaves
from sklearn_sspn.inference._rules import Path

# A pruned expansion skips pixels where the leaf is dearer by this share of the mean boundary.
_SLACK = 0.05
# A pruned search stops once moves gain less than this share of the outlines' energy.
_ENOUGH = 5e-3
# A pruned expansion takes this many nodes at a time. Nodes are in tile order, so those are a band.
_MAX_CUT = 300_000
_MAX_SWEEPS = 1000


def expand(
    graph: Graph, labelling: Labelling, *, pruned: bool, once: bool = False, found: bool = True
) -> Labelling:
    """Offer each leaf in turn to the nodes, until none gains.

    With `pruned`, a leaf is offered only where it is nearly as cheap as the present one, and next
    to there. With `once`, a coarser graph's parse is refined in one sweep. Without `found`, a leaf
    is offered only at instances that exist.
    """
    labelling = labelling.pruned()
    labelling, _ = labelling.extended(_vacancies(labelling.leaves))
    leaves, index = labelling.leaves, labelling.index
    conflicts = leaves.conflicts()
    kinds = [] if found else [leaves.kinds(depth) for depth in leaves.instance_depths()]
    slack = _SLACK * leaves.rules.mean_boundary * graph.sizes
    order = np.argsort(-np.bincount(index, graph.sizes, len(leaves)), kind="stable").tolist()
    paid, used = leaves.unary(graph, index), labelling.used()
    enough = _ENOUGH * labelling.outline_energy(graph) if pruned and not once else 0.0

    idle = 0
    for turn in range((1 if once else _MAX_SWEEPS) * len(order)):
        if idle == len(order):
            break
        idle += 1
        leaf = order[turn % len(order)]
        if (conflicts[leaf] & used).any():
            continue
        offered = np.ones(len(graph), bool)
        if pruned:
            extra = graph.costs[:, leaves.column[leaf]] + leaves.offset[leaf] * graph.sizes - paid
            if not used[leaf] and extra.min() >= 0:
                continue
            offered = extra <= slack
            if once:
                # The coarser graph has settled which of a class's leaves takes a region.
                offered &= (leaves.column[index] != leaves.column[leaf]) | (index == leaf)
        for kind in kinds:
            if kind[leaf] >= 0:
                offered &= kind[index] == kind[leaf]
        takers = (_dilated(graph, offered) & (index != leaf)).nonzero()[0]
        moved, gain = index, 0.0
        size = _MAX_CUT if pruned else len(graph)
        for start in range(0, len(takers), size):
            proposal = moved.copy()
            proposal[takers[start : start + size]] = leaf
            moved, saved = fuse(graph, leaves, moved, moved, proposal)
            gain += saved
        if gain:
            nodes = (moved != index).nonzero()[0]
            index, used = moved, Labelling(leaves, moved).used()
            paid[nodes] = leaves.unary(graph, index[nodes], nodes)
            if gain > enough:
                idle = 1
    return Labelling(leaves, index)


def _dilated(graph: Graph, marked: Array) -> Array:
    rim = (marked[graph.u] != marked[graph.v]).nonzero()[0]
    marked[graph.u[rim]] = marked[graph.v[rim]] = True
    return marked


def _vacancies(leaves: Leaves) -> list[Path]:
    """List empty leaves that could join the tree.

    There can be exponentially many. A constituent with no choice below it, or a repeated one,
    offers its cheapest leaf of each class. Of all others, the cheapest of each class is taken.
    """
    rules = leaves.rules
    taken = {path[: depth + 1] for path in leaves.paths for depth in range(len(path))}
    tree_nodes = sorted({(prefix[:-1], rules.production[prefix[-1]]) for prefix in taken})
    vacancies: list[Path] = []
    cheapest: dict[int, tuple[float, Path]] = {}
    for prefix, production in tree_nodes:
        for step in rules.steps[production]:
            symbol = rules.symbol[step]
            if symbol >= 0 and rules.repeated[step]:
                for first in (s for option in rules.options[symbol] for s in rules.steps[option]):
                    vacancies += [(*prefix, step, *p) for _, p in rules.routes(first).values()]
            elif (*prefix, step) in taken:
                continue
            elif not rules.leads_to_choice(step):
                vacancies += [prefix + path for _, path in rules.routes(step).values()]
            else:
                above = sum(rules.cost[rules.production[earlier]] for earlier in prefix)
                for column, (cost, path) in rules.routes(step).items():
                    route = (above + cost, prefix + path)
                    cheapest[column] = min(route, cheapest.get(column, route))
    return vacancies + [path for _, path in cheapest.values()]
