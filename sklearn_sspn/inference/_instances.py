"""Instances: make them pay their charge and obey their count, and spread seeds over them.

A graph cut cannot count connected components, so cuts ignore ``each`` and ``most``.
`merge_instances` mends their result: it retypes, merges or drops the instances that are not worth
their charge, or are too many. Each round tries every production of an instance's symbol, and each
leaf outside the instances, at the exact change in energy.

`expand_seeds` gives every pixel the id of an object. No instance crosses between two objects.
"""

import numpy as np

from sklearn_sspn._utils import Array, kernel
from sklearn_sspn.inference._energy import Labelling, part_energies
from sklearn_sspn.inference._graph import (
    FORBIDDEN,
    Graph,
    Grid,
    PixelEdges,
    group_values,
    is_joining,
    join_edges,
)
from sklearn_sspn.inference._rules import NESTED, Path
from sklearn_sspn.inference._trees import parse_bottom_up

_MAX_ROUNDS, _MAX_PASSES = 100, 10


def merge_instances(graph: Graph, parse: Labelling) -> Labelling:
    """Greedily relabel whole instances, the innermost first."""
    rules = parse.leaves.rules
    if not rules.has_instances:
        return parse
    parse = parse.pruned()
    for prefix in repeated_paths(parse):
        step = prefix[-1]
        # Cuts have already priced instances that pay no charge and choose no production.
        is_charged = rules.table.each[step] or rules.leads_to_choice(step)
        if parse.leaves.under(prefix).any() and (is_charged or exceeds_most(graph, parse, prefix)):
            parse = _merge(graph, parse, prefix)
    # A surplus instance may have become one of another constituent that has a `most` too.
    for _ in range(_MAX_PASSES):
        before = parse
        for prefix in repeated_paths(parse):
            if exceeds_most(graph, parse, prefix):
                parse = _merge(graph, parse, prefix)
        if parse is before or parse.same_as(before):
            break
    return parse


def repeated_paths(parse: Labelling) -> list[Path]:
    """List the paths to repeated constituents, the longest first."""
    repeated, paths = parse.leaves.rules.repeated, parse.leaves.paths
    prefixes = {p[: i + 1] for p in paths for i, step in enumerate(p) if repeated[step]}
    return sorted(prefixes, key=lambda prefix: (-len(prefix), prefix))


def exceeds_most(graph: Graph, parse: Labelling, prefix: Path) -> bool:
    """Tell whether some node has more instances at `prefix` than it may."""
    most, depth = parse.leaves.rules.table.most[prefix[-1]], len(prefix) - 1
    if most == np.inf or not (under := parse.leaves.under(prefix)).any():
        return False
    parts, steps = parse.instances(graph, depth)
    if (is_instance := group_values(under.take(parse.leaf), parts, len(steps))).sum() <= most:
        return False
    return bool(
        np.bincount(parse.siblings(graph, depth, parts, len(steps))[is_instance]).max() > most
    )


def _proposals(graph: Graph, parse: Labelling, prefix: Path) -> tuple[Labelling, list[Array]]:
    """Return the parse with more leaves, and the other ways to label the instances' nodes."""
    rules, proposals = parse.leaves.rules, []
    if (symbol := rules.symbol[prefix[-1]]) >= 0 and rules.has_choice[symbol]:
        inside = parse.leaves.under(prefix).take(parse.leaf)
        [(nodes, region)] = graph.split(inside - 1)
        for fresh in parse_bottom_up(region.separated(), rules, rules.options[symbol]):
            parse, numbers = parse.extended([prefix + path for path in fresh.leaves.paths])
            proposals.append(parse.leaf.copy())
            proposals[-1][nodes] = numbers[fresh.leaf]
    # The parent's other constituents can replace an instance, even if they are empty so far.
    for step in rules.steps[rules.production[prefix[-1]]]:
        is_empty = not parse.leaves.under((*prefix[:-1], step)).any()
        if is_empty and not rules.repeated[step]:
            paths = [(step, *rules.outermost(rules.symbol[step]))]
            if not rules.leads_to_choice(step):
                paths += [path for _, path in rules.routes(step).values()]
            parse, _ = parse.extended([prefix[:-1] + path for path in paths])
    outside = (~parse.leaves.under(prefix)).nonzero()[0]
    return parse, proposals + [np.full(graph.n_nodes, leaf, np.uint32) for leaf in outside]


def _merge(graph: Graph, parse: Labelling, prefix: Path) -> Labelling:
    """Relabel the instances that `prefix` leads to, until none gains and they are few enough."""
    if not (_cores(parse, prefix).any() and exceeds_most(graph, parse, prefix)):
        return _relabel(graph, parse, prefix, with_cores=False)
    # A wall in a nest can go only with all that it encloses.
    for with_cores in (True, False):
        if parse.leaves.under(prefix).any():
            parse = _relabel(graph, parse, prefix, with_cores)
    if exceeds_most(graph, parse, prefix):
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
    """Relabel the instances in rounds. With `with_cores`, what they enclose goes with them."""
    parse, proposals = _proposals(graph, parse, prefix)
    depth, under = len(prefix) - 1, parse.leaves.under(prefix)
    most = parse.leaves.rules.table.most[prefix[-1]]
    if with_cores:
        inside = under | _cores(parse, prefix)
        proposals = [proposal for proposal in proposals if not inside.take(proposal).any()]
    for _ in range(_MAX_ROUNDS if proposals else 0):
        units = _filled(parse, prefix) if with_cores else parse
        parts = _Components(graph, units, depth)
        is_instance = under[parts.leaf]
        now = parts.price(parse.leaf)[0]
        costs, vanishes, bridged = map(np.array, zip(*map(parts.price, proposals), strict=True))
        taken = np.array(
            [group_values(proposal, parts.of_node, parts.count) for proposal in proposals]
        )
        gains = now - costs
        gains[(costs >= FORBIDDEN / 2) & (gains <= 0)] = -np.inf
        gains[_overfills(graph, parse, prefix, parts, taken)] = -np.inf
        least = np.where(is_instance, 1e-10 * (1 + np.abs(now)), np.inf)
        # Specks go first, or an object would give up its kind to save their charges.
        if (gains - bridged > least).any():
            gains -= bridged
        moves = gains.max(axis=0) > least
        if not moves.any() and is_instance.sum() > most:
            gains[under[taken] & ~vanishes] = -np.inf
            siblings = units.siblings(graph, depth, parts.of_node, parts.count)
            moves = is_instance & _surplus(siblings, gains.max(axis=0), most)
        if not moves.any():
            break
        # Of two touching instances only the one that gains more may move.
        rank = np.argsort(np.argsort(gains.max(axis=0), kind="stable"))
        moves[parts.a[moves[parts.b] & (rank[parts.b] > rank[parts.a])]] = False
        picks, index = np.where(moves, gains.argmax(axis=0), -1), parse.leaf.copy()
        for i in np.unique(picks[moves]):
            np.copyto(index, proposals[i], where=(picks == i)[parts.of_node])
        parse = Labelling(parse.leaves, index)
    return parse.pruned()


def _overfills(
    graph: Graph, parse: Labelling, prefix: Path, parts: "_Components", taken: Array
) -> Array:
    """Mark where a part would, in the leaf `taken`, add an instance to a full constituent."""
    leaves, overfills = parse.leaves, np.zeros(taken.shape, bool)
    for other in repeated_paths(parse):
        most, depth = leaves.rules.table.most[other[-1]], len(other) - 1
        if most == np.inf or other == prefix[: len(other)] or prefix == other[: len(prefix)]:
            continue
        under = leaves.under(other)
        there = parts if depth == len(prefix) - 1 else _Components(graph, parse, depth)
        if under[there.leaf].sum() < most:
            continue
        for kind in np.unique(there.kinds[under]):
            is_kind, touches = (there.kinds == kind).take(parse.leaf), np.zeros(parts.count, bool)
            for u, v in ((graph.u, graph.v), (graph.v, graph.u)):
                touches[parts.of_node[u[is_kind.take(v) & is_joining(graph.sides)]]] = True
            overfills |= (there.kinds[taken] == kind) & ~touches
    return overfills


def _surplus(siblings: Array, gains: Array, most: float) -> Array:
    """Mark the parts to remove: all but the `most` siblings that would cost most to remove."""
    order = np.lexsort((gains, siblings))
    place = np.empty(len(order), np.intp)
    place[order] = np.arange(len(order)) - np.searchsorted(siblings[order], siblings[order])
    surplus: Array = (place >= most) & (gains > -np.inf)
    return surplus


class _Components:
    """The instances at one depth of a parse, and the connected rests between them."""

    def __init__(self, graph: Graph, parse: Labelling, depth: int) -> None:
        self.graph, self.parse, leaves = graph, parse, parse.leaves
        self.kinds = leaves.kinds[depth]
        each = leaves.rules.table.each[leaves.steps[:, depth]]
        self.charges = np.where(self.kinds >= 0, each, 0.0)
        self.of_node, self.count = graph.components(self.kinds.take(parse.leaf))
        self.leaf = group_values(parse.leaf, self.of_node, self.count)
        self.is_closed = graph.closed(self.of_node, self.count)
        a, b, _, sides = join_edges(*graph.edges, self.of_node, self.count)
        # Parts a[i] and b[i] touch; each pair is listed both ways.
        self.a, self.b = np.concatenate([a, b]), np.concatenate([b, a])
        self.may_join = np.tile(is_joining(sides), 2)

    def price(self, new: Array) -> tuple[Array, Array, Array]:
        """Return what each part would pay if it alone took `new`, and if it would join another.

        Last come the charges of others that it would save by that.
        """
        leaves, old = self.parse
        leaf = group_values(new, self.of_node, self.count)
        joins = self.may_join & (self.kinds[leaf[self.a]] == self.kinds[self.leaf[self.b]])
        n_joined = np.bincount(self.a, joins, self.count)
        n_closed = np.bincount(self.a, joins & self.is_closed[self.b], self.count)
        is_charged = self.is_closed & (n_closed == n_joined)
        price = part_energies(self.graph, leaves.terms, old, new, self.of_node, self.count)
        added = self.charges[leaf] * (is_charged - n_closed)
        return price + added, n_joined > 0, np.maximum(-added, 0)


# An id takes this many times longer to cross a sharp edge than a flat area.
_EDGE_DELAY = 8


def expand_seeds(grid: Grid, seeds: Array, instances: Array) -> Array:
    """Spread the positive ids of `seeds` over the image, as a seeded watershed does.

    `instances` come from a parse made without the seeds. Each seed first floods the instance that
    holds it, so that an instance is divided only among the seeds inside it.
    """
    lattice = grid.lattice
    ids, marked = np.zeros(len(seeds), np.int64), seeds > 0
    ids[marked] = 1 + np.unique(seeds[marked], return_inverse=True)[1]
    _flood(ids, lattice.bonds(instances) * (instances > 0), grid.pixel_edges, grid.unit)
    unseeded = (ids == 0) & (instances > 0)
    ids[unseeded] = ids.max() + instances[unseeded]
    _flood(ids, lattice.links, grid.pixel_edges, grid.unit)
    return ids.astype(np.min_scalar_type(ids.max()))


@kernel()
def _flood(ids: Array, links: Array, edges: PixelEdges, unit: float) -> None:
    """Give each pixel without an id the one that reaches it first, along `links`."""
    age = np.zeros(len(ids), np.uint8)
    front, following = np.empty(len(ids), np.uint32), np.empty(len(ids), np.uint32)
    size = 0
    for i in range(len(ids)):
        front[size] = i
        size += ids[i] > 0
    while size:
        count = 0
        for i in range(size):
            p, waits = np.int64(front[i]), False
            for axis in range(edges.n_axes):
                for q in (p + edges.strides[axis], p - edges.strides[axis]):
                    edge = min(p, q)
                    if edge < 0 or not links[edge] >> axis & 1 or ids[q]:
                        continue
                    delay = _EDGE_DELAY * (1 - edges.contrast[axis, edge] / unit)
                    if age[p] + 1 > delay or age[p] >= _EDGE_DELAY:
                        ids[q], following[count] = ids[p], q
                        count += 1
                    else:
                        waits = True
            if waits:
                age[p] += 1
                following[count] = p
                count += 1
        front, following, size = following, front, count
