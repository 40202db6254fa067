"""Pay for instances: merge or drop those that do not earn their charge.

A graph cut cannot count connected components, so cuts ignore the charge and this mends their
result. Each round offers every instance each production of its symbol, and each leaf outside the
instances, at the exact change in energy.
"""

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._bottom_up import parse_bottom_up
from sklearn_sspn.inference._fusion import ROUNDING
from sklearn_sspn.inference._graph import Graph, spread, sum_edges
from sklearn_sspn.inference._labelling import Labelling
from sklearn_sspn.inference._rules import Path


def merge_instances(graph: Graph, labelling: Labelling) -> Labelling:
    """Greedily relabel whole instances, the innermost first."""
    labelling = labelling.pruned()
    repeated = labelling.leaves.rules.repeated
    paths = labelling.leaves.paths
    prefixes = {path[: i + 1] for path in paths for i, step in enumerate(path) if repeated[step]}
    for prefix in sorted(prefixes, key=lambda prefix: (-len(prefix), prefix)):
        labelling = _merge(graph, labelling, prefix)
    return labelling


def _under(labelling: Labelling, prefix: Path) -> Array:
    return np.array([path[: len(prefix)] == prefix for path in labelling.leaves.paths])


def _offers(graph: Graph, labelling: Labelling, prefix: Path) -> tuple[Labelling, list[Array]]:
    """Return the labelling with more leaves, and the other ways to label the instances' nodes."""
    rules = labelling.leaves.rules
    nodes = _under(labelling, prefix)[labelling.index].nonzero()[0]
    offers = []
    if (symbol := rules.symbol[prefix[-1]]) >= 0 and len(nodes):
        for candidate in parse_bottom_up(graph.subgraph(nodes), rules, rules.options[symbol]):
            parse = candidate.labelling(rules)
            labelling, numbers = labelling.extended([prefix + p for p in parse.leaves.paths])
            offers.append(labelling.index.copy())
            offers[-1][nodes] = numbers[parse.index]
    # The holder's other constituents can take an instance's place even where they are empty.
    for step in rules.steps[rules.production[prefix[-1]]]:
        is_empty = not _under(labelling, (*prefix[:-1], step)).any()
        if is_empty and not rules.repeated[step] and not rules.leads_to_choice(step):
            routes = rules.routes(step).values()
            labelling, _ = labelling.extended([prefix[:-1] + path for _, path in routes])
    outside = (~_under(labelling, prefix)).nonzero()[0]
    return labelling, offers + [np.full(len(graph), leaf) for leaf in outside]


def _merge(graph: Graph, labelling: Labelling, prefix: Path) -> Labelling:
    """Relabel the instances that `prefix` leads to, until none gains."""
    labelling, offers = _offers(graph, labelling, prefix)
    under, index = _under(labelling, prefix), labelling.index.copy()
    seen = set()
    # Simultaneous moves can mislead each other, so stop when a state comes round again.
    while offers and (state := hash(index.tobytes())) not in seen:
        seen.add(state)
        parts = _Parts(graph, Labelling(labelling.leaves, index), depth=len(prefix) - 1)
        now = parts.price(index)
        gains = now - np.array([parts.price(offer) for offer in offers])
        gain = np.where(under[parts.leaf], gains.max(axis=0), 0.0)
        moves = gain > ROUNDING * (1 + np.abs(now))
        # Of two touching instances only the one that gains more may move.
        rank = np.argsort(np.argsort(gain, kind="stable"))
        moves[parts.a[moves[parts.b] & (rank[parts.b] > rank[parts.a])]] = False
        taken = np.where(moves, gains.argmax(axis=0), -1)
        for i in np.unique(taken[moves]):
            np.copyto(index, offers[i], where=taken[parts.of_node] == i)
    return Labelling(labelling.leaves, index).pruned()


class _Parts:
    """The instances at one depth of a parse, and the connected rests between them."""

    def __init__(self, graph: Graph, labelling: Labelling, depth: int) -> None:
        self.graph, self.leaves, self.index = graph, labelling.leaves, labelling.index
        self.kinds = self.leaves.kinds(depth)
        each = self.leaves.rules.each[self.leaves.productions[:, depth]]
        self.charges = np.where(self.kinds >= 0, each, 0.0)
        self.of_node, self.count = graph.components(self.kinds[self.index])
        self.leaf = spread(self.index, self.of_node, self.count)
        self.at_u, self.at_v = self.of_node[graph.u], self.of_node[graph.v]
        a, b, _ = sum_edges(self.at_u, self.at_v, graph.contrast)
        # Parts a[i] and b[i] touch; each pair is listed both ways.
        self.a, self.b = np.concatenate([a, b]), np.concatenate([b, a])

    def price(self, new: Array) -> Array:
        """Return each part's terms of the energy if it alone took the leaves `new`."""
        graph, leaves, old = self.graph, self.leaves, self.index
        u, v, inner = graph.u, graph.v, self.at_u == self.at_v
        from_u = leaves.pairwise(new[u], np.where(inner, new[v], old[v])) * graph.contrast
        from_v = leaves.pairwise(old[u], new[v]) * graph.contrast * ~inner
        leaf = spread(new, self.of_node, self.count)
        joins = self.kinds[leaf[self.a]] == self.kinds[self.leaf[self.b]]
        price: Array = (
            np.bincount(self.of_node, leaves.unary(graph, new), self.count)
            + np.bincount(self.at_u, from_u, self.count)
            + np.bincount(self.at_v, from_v, self.count)
            + self.charges[leaf] * (1 - np.bincount(self.a, joins, self.count))
        )
        return price
