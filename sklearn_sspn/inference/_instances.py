"""Merging instances: retype, merge or drop those that do not earn their charge, or are too many.

A graph cut cannot count connected components, so cuts ignore ``each`` and ``most``, and this mends
their result. Each round offers every instance each production of its symbol, and each leaf outside
the instances, at the exact change in energy.
"""

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._bottom_up import parse_bottom_up
from sklearn_sspn.inference._energy import prices
from sklearn_sspn.inference._graph import PARTED, Graph, join_edges, spread
from sklearn_sspn.inference._labelling import Labelling
from sklearn_sspn.inference._rules import Path

_MAX_ROUNDS = 100


def merge_instances(graph: Graph, parse: Labelling) -> Labelling:
    """Greedily relabel whole instances, the innermost first."""
    rules = parse.leaves.rules
    if not rules.has_instances:
        return parse
    parse = parse.pruned()
    paths = parse.leaves.paths
    prefixes = {p[: i + 1] for p in paths for i, step in enumerate(p) if rules.repeated[step]}
    for prefix in sorted(prefixes, key=lambda prefix: (-len(prefix), prefix)):
        if parse.leaves.under(prefix).any() and _may_gain(graph, parse, prefix):
            parse = _merge(graph, parse, prefix)
    return parse


def _may_gain(graph: Graph, parse: Labelling, prefix: Path) -> bool:
    """Tell whether there is anything about these instances that cuts have not seen."""
    rules, step = parse.leaves.rules, prefix[-1]
    if rules.table.each[step] or rules.leads_to_choice(step):
        return True
    most = rules.table.most[step]
    return bool(most < np.inf and (parse.instances(graph, len(prefix) - 1)[1] == step).sum() > most)


def _offers(graph: Graph, parse: Labelling, prefix: Path) -> tuple[Labelling, list[Array]]:
    """Return the parse with more leaves, and the other ways to label the instances' nodes."""
    rules, offers = parse.leaves.rules, []
    if (symbol := rules.symbol[prefix[-1]]) >= 0 and rules.has_choice[symbol]:
        inside = parse.leaves.under(prefix).take(parse.leaf)
        [(nodes, region)] = graph.split(inside - 1)
        for fresh in parse_bottom_up(region.parted(), rules, rules.options[symbol]):
            parse, numbers = parse.extended([prefix + path for path in fresh.leaves.paths])
            offers.append(parse.leaf.copy())
            offers[-1][nodes] = numbers[fresh.leaf]
    # The holder's other constituents can take an instance's place even where they are empty.
    for step in rules.steps[rules.production[prefix[-1]]]:
        is_empty = not parse.leaves.under((*prefix[:-1], step)).any()
        if is_empty and not rules.repeated[step]:
            paths = [(step, *rules.outermost(rules.symbol[step]))]
            if not rules.leads_to_choice(step):
                paths += [path for _, path in rules.routes(step).values()]
            parse, _ = parse.extended([prefix[:-1] + path for path in paths])
    outside = (~parse.leaves.under(prefix)).nonzero()[0]
    return parse, offers + [np.full(graph.n_nodes, leaf, np.uint32) for leaf in outside]


def _merge(graph: Graph, parse: Labelling, prefix: Path) -> Labelling:
    """Relabel the instances that `prefix` leads to, until none gains and they are few enough."""
    parse, offers = _offers(graph, parse, prefix)
    depth, under = len(prefix) - 1, parse.leaves.under(prefix)
    most = parse.leaves.rules.table.most[prefix[-1]]
    for _ in range(_MAX_ROUNDS if offers else 0):
        parts = _Parts(graph, parse, depth)
        own = under[parts.leaf]
        now, _ = parts.price(parse.leaf)
        costs, vanishes = map(np.array, zip(*map(parts.price, offers), strict=True))
        gains = now - costs
        moves = own & (gains.max(axis=0) > 1e-10 * (1 + np.abs(now)))
        if not moves.any() and own.sum() > most:
            leaves_prefix = ~under[[spread(offer, parts.of_node, parts.count) for offer in offers]]
            gains[~(vanishes | leaves_prefix)] = -np.inf
            siblings = parse.siblings(graph, depth, parts.of_node, parts.count)
            moves = own & _surplus(siblings, gains.max(axis=0), most)
        if not moves.any():
            break
        # Of two touching instances only the one that gains more may move.
        rank = np.argsort(np.argsort(gains.max(axis=0), kind="stable"))
        moves[parts.a[moves[parts.b] & (rank[parts.b] > rank[parts.a])]] = False
        taken, index = np.where(moves, gains.argmax(axis=0), -1), parse.leaf.copy()
        for i in np.unique(taken[moves]):
            np.copyto(index, offers[i], where=(taken == i)[parts.of_node])
        parse = Labelling(parse.leaves, index)
    return parse.pruned()


def _surplus(siblings: Array, gains: Array, most: float) -> Array:
    """Mark the parts that can go, but for the `most` among siblings whose loss is greatest."""
    order = np.lexsort((gains, siblings))
    place = np.empty(len(order), np.intp)
    place[order] = np.arange(len(order)) - np.searchsorted(siblings[order], siblings[order])
    surplus: Array = (place >= most) & (gains > -np.inf)
    return surplus


class _Parts:
    """The instances at one depth of a parse, and the connected rests between them."""

    def __init__(self, graph: Graph, parse: Labelling, depth: int) -> None:
        self.graph, self.parse, leaves = graph, parse, parse.leaves
        self.kinds = leaves.kinds[depth]
        each = leaves.rules.table.each[leaves.steps[:, depth]]
        self.charges = np.where(self.kinds >= 0, each, 0.0)
        self.of_node, self.count = graph.components(self.kinds.take(parse.leaf))
        self.leaf = spread(parse.leaf, self.of_node, self.count)
        a, b, _, sides = join_edges(*graph.edges, self.of_node, self.count)
        # Parts a[i] and b[i] touch; each pair is listed both ways.
        self.a, self.b = np.concatenate([a, b]), np.concatenate([b, a])
        self.may_join = np.tile(sides < PARTED, 2)

    def price(self, new: Array) -> tuple[Array, Array]:
        """Return what each part would pay if it alone took `new`, and if it would join another."""
        leaves, old = self.parse
        leaf = spread(new, self.of_node, self.count)
        joins = self.may_join & (self.kinds[leaf[self.a]] == self.kinds[self.leaf[self.b]])
        n_joined = np.bincount(self.a, joins, self.count)
        price = prices(self.graph, leaves.terms, old, new, self.of_node, self.count)
        return price + self.charges[leaf] * (1 - n_joined), n_joined > 0
