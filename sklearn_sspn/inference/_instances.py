"""Merging instances: retype, merge or drop those that do not earn their charge, or are too many.

A graph cut cannot count connected components, so cuts ignore ``each`` and ``most``, and this mends
their result. Each round offers every instance each production of its symbol, and each leaf outside
the instances, at the exact change in energy.
"""

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._bottom_up import parse_bottom_up
from sklearn_sspn.inference._energy import prices
from sklearn_sspn.inference._graph import FORBIDDEN, PARTED, Graph, join_edges, spread
from sklearn_sspn.inference._labelling import Labelling
from sklearn_sspn.inference._rules import NESTED, Path

_MAX_ROUNDS, _MAX_PASSES = 100, 10


def merge_instances(graph: Graph, parse: Labelling) -> Labelling:
    """Greedily relabel whole instances, the innermost first."""
    rules = parse.leaves.rules
    if not rules.has_instances:
        return parse
    parse = parse.pruned()
    for prefix in _repetitions(parse):
        step = prefix[-1]
        # Otherwise there is nothing about these instances that cuts have not seen.
        is_charged = rules.table.each[step] or rules.leads_to_choice(step)
        if parse.leaves.under(prefix).any() and (is_charged or _is_over(graph, parse, prefix)):
            parse = _merge(graph, parse, prefix)
    # What one constituent gives up may have gone to another that is counted too.
    for _ in range(_MAX_PASSES):
        before = parse
        for prefix in _repetitions(parse):
            if _is_over(graph, parse, prefix):
                parse = _merge(graph, parse, prefix)
        if parse is before or parse.same_as(before):
            break
    return parse


def _repetitions(parse: Labelling) -> list[Path]:
    """List the paths to repeated constituents, the longest first."""
    repeated, paths = parse.leaves.rules.repeated, parse.leaves.paths
    prefixes = {p[: i + 1] for p in paths for i, step in enumerate(p) if repeated[step]}
    return sorted(prefixes, key=lambda prefix: (-len(prefix), prefix))


def _is_over(graph: Graph, parse: Labelling, prefix: Path) -> bool:
    """Tell whether some node has more instances at `prefix` than it may."""
    most, depth = parse.leaves.rules.table.most[prefix[-1]], len(prefix) - 1
    if most == np.inf or not (under := parse.leaves.under(prefix)).any():
        return False
    parts, steps = parse.instances(graph, depth)
    if (own := spread(under.take(parse.leaf), parts, len(steps))).sum() <= most:
        return False
    return bool(np.bincount(parse.siblings(graph, depth, parts, len(steps))[own]).max() > most)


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
    if not (_cores(parse, prefix).any() and _is_over(graph, parse, prefix)):
        return _relabel(graph, parse, prefix, with_cores=False)
    # A wall in a nest can go only with all that it encloses.
    for with_cores in (True, False):
        if parse.leaves.under(prefix).any():
            parse = _relabel(graph, parse, prefix, with_cores)
    if _is_over(graph, parse, prefix):
        # The image's edge can cut a wall in two. Filling what lies between joins the pieces.
        walls, _ = parse.instances(graph, len(prefix) - 1)
        filled, is_wall = _filled(parse, prefix), parse.leaves.under(prefix).take(parse.leaf)
        wholes, _ = filled.instances(graph, len(prefix) - 1)
        firsts = np.unique(walls[is_wall], return_index=True)[1]
        is_cut = np.bincount(wholes[is_wall][firsts], minlength=graph.n_nodes) > 1
        parse = Labelling(parse.leaves, np.where(is_cut[wholes], filled.leaf, parse.leaf))
    return parse.pruned()


def _cores(parse: Labelling, prefix: Path) -> Array:
    """Mark the leaves that a nest puts inside the constituent at `prefix`."""
    leaves, rules, step = parse.leaves, parse.leaves.rules, prefix[-1]
    cores = np.zeros(len(leaves), bool)
    if rules.layout[production := rules.production[step]] == NESTED:
        for later in range(step + 1, rules.steps[production].stop):
            cores |= leaves.under((*prefix[:-1], later))
    return cores


def _filled(parse: Labelling, prefix: Path) -> Labelling:
    """Give the nodes inside the constituent at `prefix` one of its leaves."""
    wall = np.uint32((parse.leaves.under(prefix) & parse.used()).argmax())
    is_core = _cores(parse, prefix).take(parse.leaf)
    return Labelling(parse.leaves, np.where(is_core, wall, parse.leaf))


def _relabel(graph: Graph, parse: Labelling, prefix: Path, with_cores: bool) -> Labelling:
    """Make rounds of offers to the instances, or `with_cores` to them and what they enclose."""
    parse, offers = _offers(graph, parse, prefix)
    depth, under = len(prefix) - 1, parse.leaves.under(prefix)
    most = parse.leaves.rules.table.most[prefix[-1]]
    if with_cores:
        inside = under | _cores(parse, prefix)
        offers = [offer for offer in offers if not inside.take(offer).any()]
    for _ in range(_MAX_ROUNDS if offers else 0):
        units = _filled(parse, prefix) if with_cores else parse
        parts = _Parts(graph, units, depth)
        own = under[parts.leaf]
        now, _ = parts.price(parse.leaf)
        costs, vanishes = map(np.array, zip(*map(parts.price, offers), strict=True))
        taken = np.array([spread(offer, parts.of_node, parts.count) for offer in offers])
        gains = now - costs
        gains[(costs >= FORBIDDEN / 2) & (gains <= 0)] = -np.inf
        gains[_overfills(graph, parse, prefix, parts, taken)] = -np.inf
        moves = own & (gains.max(axis=0) > 1e-10 * (1 + np.abs(now)))
        if not moves.any() and own.sum() > most:
            gains[under[taken] & ~vanishes] = -np.inf
            siblings = units.siblings(graph, depth, parts.of_node, parts.count)
            moves = own & _surplus(siblings, gains.max(axis=0), most)
        if not moves.any():
            break
        # Of two touching instances only the one that gains more may move.
        rank = np.argsort(np.argsort(gains.max(axis=0), kind="stable"))
        moves[parts.a[moves[parts.b] & (rank[parts.b] > rank[parts.a])]] = False
        picks, index = np.where(moves, gains.argmax(axis=0), -1), parse.leaf.copy()
        for i in np.unique(picks[moves]):
            np.copyto(index, offers[i], where=(picks == i)[parts.of_node])
        parse = Labelling(parse.leaves, index)
    return parse.pruned()


def _overfills(
    graph: Graph, parse: Labelling, prefix: Path, parts: "_Parts", taken: Array
) -> Array:
    """Mark where a part would, in the leaf `taken`, add an instance to a full constituent."""
    leaves, found = parse.leaves, np.zeros(taken.shape, bool)
    for other in _repetitions(parse):
        most, depth = leaves.rules.table.most[other[-1]], len(other) - 1
        if most == np.inf or other == prefix[: len(other)] or prefix == other[: len(prefix)]:
            continue
        under = leaves.under(other)
        there = parts if depth == len(prefix) - 1 else _Parts(graph, parse, depth)
        if under[there.leaf].sum() < most:
            continue
        for kind in np.unique(there.kinds[under]):
            is_kind, touches = (there.kinds == kind).take(parse.leaf), np.zeros(parts.count, bool)
            for u, v in ((graph.u, graph.v), (graph.v, graph.u)):
                touches[parts.of_node[u[is_kind.take(v) & (graph.sides < PARTED)]]] = True
            found |= (there.kinds[taken] == kind) & ~touches
    return found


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
