"""The two ways to choose the productions of a parse.

`parse_bottom_up` is the paper's: it parses a region as every production, by fusing parses of the
constituents. Line numbers are those of its Algorithm 1, and of its function FUSE. Regrouping merges
a parse into a few regions, and `parse_exactly` finds the best tree over those.
"""

from functools import cache
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array, kernel, require_memory
from sklearn_sspn.inference._cut import fuse, ishikawa_cut
from sklearn_sspn.inference._energy import Labelling, Terms, inner_outlines, leaves_of
from sklearn_sspn.inference._graph import BACKWARDS, FORBIDDEN, Graph, group_values
from sklearn_sspn.inference._rules import NESTED, Path, Rules, Steps


class _SymbolParses(NamedTuple):
    """The parses of the whole region as each production of a symbol, and their nodes' energies."""

    parses: list[Labelling]
    energies: Array


def parse_bottom_up(graph: Graph, rules: Rules, productions: list[int]) -> list[Labelling]:
    """Parse the graph as each of `productions`, with one fusion per production below them."""
    symbols = rules.below(productions)
    n_parses = len(productions) + sum(len(rules.options[symbol]) for symbol in symbols)
    require_memory(
        12 * (n_parses + len(rules.columns) + 16) * graph.n_nodes + 80 * len(graph.u),
        f"Parsing {graph.n_nodes:,} nodes with {n_parses:,} productions",
        "Use method='multiscale', a smaller image or a smaller grammar.",
    )
    # Lines 3 to 5: a terminal has one parse.
    trivial = [Labelling(leaves_of(rules, [()]), np.zeros(graph.n_nodes, np.uint32))]
    table = {~k: _SymbolParses(trivial, row) for k, row in enumerate(graph.costs.T.copy()[:, None])}
    fused: dict[int, tuple[int, Labelling, Array]] = {}

    def parse_as(production: int) -> tuple[Labelling, Array]:
        # Productions that differ only in their head and cost share a fusion.
        if (body := rules.body[production]) not in fused:
            parse = fuse_constituents(graph, rules, production, table)
            fused[body] = production, parse, parse.node_energies(graph)
        first_alike, parse, energies = fused[body]
        if first_alike == production:
            return parse, energies
        shift = rules.steps[production][0] - rules.steps[first_alike][0]
        leaves = leaves_of(rules, [(step + shift, *rest) for step, *rest in parse.leaves.paths])
        extra = rules.cost[production] - rules.cost[first_alike]
        return Labelling(leaves, parse.leaf), energies + extra * graph.sizes

    for symbol in symbols:  # line 7
        parses, energies = zip(*map(parse_as, rules.options[symbol]), strict=True)  # lines 13 to 15
        table[symbol] = _SymbolParses(list(parses), np.array(energies))  # line 16
    ranked = sorted(map(parse_as, productions), key=lambda pair: pair[1].sum())  # line 17
    return [parse for parse, _ in ranked]


def fuse_constituents(
    graph: Graph, rules: Rules, production: int, table: dict[int, _SymbolParses]
) -> Labelling:
    """Divide the graph among parses of a production's constituents. This is the paper's FUSE.

    The division is optimal for two constituents and for a nest. More take one expansion each.
    """
    slots: list[tuple[int, _SymbolParses]] = []
    for step in rules.steps[production]:
        parses, energies = entry = table[rules.symbol[step]]
        if rules.bias[step]:
            entry = _SymbolParses(parses, energies := energies + rules.bias[step] * graph.sizes)
        if rules.repeated[step]:
            # Each production of a repeated symbol competes as a constituent of its own.
            slots += [(step, _SymbolParses([p], energies[i : i + 1])) for i, p in enumerate(parses)]
        else:
            slots.append((step, entry))
    picks = _choose_parses([entry.energies for _, entry in slots])  # lines 2 and 3
    parts = [entry.parses[pick] for (_, entry), pick in zip(slots, picks, strict=True)]
    paths: list[Path] = []
    for (step, _), part in zip(slots, parts, strict=True):
        paths += [(step, *path) for path in part.leaves.paths]
    leaves = leaves_of(rules, paths)  # line 6
    offsets = accumulate((len(part.leaves) for part in parts), initial=0)
    options = [part.leaf + offset for part, offset in zip(parts, offsets, strict=False)]

    # Lines 4 and 5.
    if rules.layout[production]:
        by_step = groupby(range(len(slots)), lambda i: slots[i][0])
        layers = [
            _fuse_all(graph, leaves.terms, [options[i] for i in group]) for _, group in by_step
        ]
        starts = len(layers) * np.arange(graph.n_nodes + 1)
        index, _ = ishikawa_cut(graph, leaves.terms, np.column_stack(layers).ravel(), starts)
    else:
        if len(options) > 2:
            totals = [e.energies[pick].sum() for (_, e), pick in zip(slots, picks, strict=True)]
            options = [options[i] for i in np.argsort(totals, kind="stable")]
        index = _fuse_all(graph, leaves.terms, options)
    return Labelling(leaves, index).pruned()


def _fuse_all(graph: Graph, terms: Terms, options: list[Array]) -> Array:
    index = options[0]
    for option in options[1:]:
        index, _ = fuse(graph, terms, index, index, option)
    return index


def _choose_parses(energies: list[Array]) -> list[int]:
    """Pick a row of each array so that the sum over nodes of the least picked energy is low.

    This is exact for two arrays with a choice, and greedy for more.
    """
    picks = [0] * len(energies)
    open_slots = [i for i, rows in enumerate(energies) if len(rows) > 1]
    if not open_slots:
        return picks
    least = np.full((1, energies[0].shape[1]), np.inf)
    for rows in energies:
        if len(rows) == 1:
            least = np.minimum(least, rows)
    if len(open_slots) > 1:
        a, b, *open_slots = open_slots
        picks[a], picks[b] = _best_pair(np.minimum(least, energies[a]), energies[b])
        least = np.minimum(least, np.minimum(energies[a][picks[a]], energies[b][picks[b]]))
    for i in open_slots:
        _, picks[i] = _best_pair(least, energies[i])
        least = np.minimum(least, energies[i][picks[i]])
    return picks


@kernel(fastmath={"reassoc"})
def _best_pair(first: Array, second: Array) -> tuple[int, int]:
    least, best = np.inf, (0, 0)
    for a in range(len(first)):
        for b in range(len(second)):
            total = 0.0
            for i in range(first.shape[1]):
                total += first[a, i] if first[a, i] < second[b, i] else second[b, i]
            if total < least:
                least, best = total, (a, b)
    return best


MAX_GROUPS = 8


def regroup_disputed(graph: Graph, rules: Rules, parse: Labelling) -> Labelling:
    """Split off the parts that most prefer another class, which the tree may be lacking."""
    nodes, preferred = np.arange(graph.n_nodes), graph.costs.argmin(axis=1)
    regret = graph.costs[nodes, parse.classes()]
    regret = regret - graph.costs[nodes, preferred]
    parts = parse.leaf.astype(np.intp) * graph.costs.shape[1] + preferred
    return _regroup(graph, rules, parse, parts, np.bincount(parts, regret), 1)


def regroup_detached(graph: Graph, rules: Rules, parse: Labelling) -> Labelling:
    """Split off the largest connected parts of leaves, which may fit better elsewhere."""
    parts, n_parts = graph.components(parse.leaf)
    sizes = np.bincount(parts, graph.sizes, n_parts)
    largest = np.zeros(len(parse.leaves))
    leaf = group_values(parse.leaf, parts, n_parts)
    np.maximum.at(largest, leaf, sizes)
    return _regroup(graph, rules, parse, parts, np.where(sizes < largest[leaf], sizes, 0), 0)


def _regroup(
    graph: Graph, rules: Rules, parse: Labelling, parts: Array, priorities: Array, n_reserved: int
) -> Labelling:
    """Merge the parse into a few groups of nodes, and find the best tree over those exactly.

    The largest leaves get a group each, and any spare groups go to the `parts` of highest priority.
    This reaches trees that differ from the present one at many nodes.
    """
    if graph.n_nodes <= MAX_GROUPS:
        return parse_exactly(graph, rules)
    sizes = np.bincount(parse.leaf, graph.sizes)
    leaves = np.argsort(-sizes, kind="stable")[: MAX_GROUPS - n_reserved]
    of_leaf = np.zeros(len(sizes), np.int32)
    of_leaf[leaves] = np.arange(len(leaves))
    groups = of_leaf.take(parse.leaf)
    for rank, part in enumerate(np.argsort(-priorities, kind="stable")[: MAX_GROUPS - len(leaves)]):
        if priorities[part] > 0:
            groups[parts == part] = len(leaves) + rank
    numbers = np.cumsum(np.bincount(groups) > 0, dtype=np.int32) - 1
    groups = numbers.take(groups)
    return parse_exactly(graph.contract(groups, int(numbers[-1]) + 1), rules).take(groups)


def parse_exactly(graph: Graph, rules: Rules) -> Labelling:
    """Return the best parse of a tiny graph. A repeated constituent is read as a single one.

    This is the CYK algorithm with subsets of nodes, held as bits, in place of spans. It takes
    ``3 ** n_nodes`` steps per constituent, whatever the height of the grammar.
    """
    subsets, table = _subsets(graph.n_nodes), rules.table
    order, twins = rules.schedule
    # The least energy of each subset: as each symbol, and as each step with those after it.
    best = np.full((len(rules.options) + len(rules.columns), len(subsets)), np.inf)
    best[len(rules.options) :] = (subsets @ graph.costs).T[::-1]
    suffix = np.empty((len(rules.symbol), len(subsets)))
    boundaries, rank = rules.boundaries
    outlines, sizes = inner_outlines(graph, subsets, boundaries), subsets @ graph.sizes
    neighbours = _neighbour_sets(graph, subsets) if rules.has_layout else np.zeros((1, 1), np.int64)
    _fill_chart(order, twins, table, rank, outlines, neighbours, sizes, best, suffix)

    index = np.empty(graph.n_nodes, np.uint32)
    paths: list[Path] = []
    pending: list[tuple[int, Path, int]] = [(rules.start, (), len(subsets) - 1)]
    while pending:
        symbol, prefix, rest = pending.pop()
        if symbol < 0:
            index[subsets[rest] > 0] = len(paths)
            paths.append(prefix)
            continue
        totals = {
            p: suffix[rules.steps[p][0], rest] + rules.cost[p] * sizes[rest]
            for p in rules.options[symbol]
        }
        steps = rules.steps[min(totals, key=totals.__getitem__)]
        for step in steps:
            later = 0
            if step != steps[-1]:
                first = best[rules.symbol[step]] + rules.bias[step] * sizes
                inner = outlines[rank[step]]
                rule = table.layout[step], table.axis[step]
                _, later = _divide(first - inner, suffix[step + 1] - inner, rest, neighbours, *rule)
            if rest != later:
                pending.append((rules.symbol[step], (*prefix, step), rest ^ later))
            rest = later
    return Labelling(leaves_of(rules, paths), index)


@cache
def _subsets(n_regions: int) -> Array:
    subsets: Array = (np.arange(2**n_regions)[:, None] >> np.arange(n_regions)) & 1
    return subsets.astype(float)


def _neighbour_sets(graph: Graph, subsets: Array) -> Array:
    """Return the regions next to each subset.

    The first rows have those just after it along each axis. The next have those that touch it
    within a slice along each axis, and the last has those on any side of it.
    """
    touches = np.zeros((2 * BACKWARDS + 1, graph.n_nodes, graph.n_nodes))
    for axis in range(BACKWARDS):
        touches[axis, graph.u, graph.v] += graph.sides >> axis & 1
        touches[axis, graph.v, graph.u] += graph.sides >> (BACKWARDS + axis) & 1
    either = touches[:BACKWARDS] + touches[:BACKWARDS].swapaxes(1, 2)
    touches[-1] = either.sum(axis=0)
    touches[BACKWARDS:-1] = touches[-1] - either
    neighbours: Array = (subsets @ touches > 0) @ (1 << np.arange(graph.n_nodes, dtype=np.int64))
    return neighbours


@kernel(forceinline=True, _nrt=False)
def _divide(
    first: Array, rest_energy: Array, whole: int, neighbours: Array, layout: int, axis: int
) -> tuple[float, int]:
    """Divide `whole` between a constituent and those after it. Return the energy and their part."""
    least, best, part = first[whole] + rest_energy[0], 0, whole
    while part:
        energy = first[np.uint32(whole ^ part)] + rest_energy[np.uint32(part)]
        if layout == NESTED:
            energy += FORBIDDEN * (neighbours[BACKWARDS + axis, part] & ~whole != 0)
        elif layout:
            energy += FORBIDDEN * (neighbours[axis, part] & (whole ^ part) != 0)
        if energy < least:
            least, best = energy, part
        part = (part - 1) & whole
    return least, best


@kernel()
def _fill_chart(
    order: Array,
    twins: Array,
    table: Steps,
    rank: Array,
    outlines: Array,
    neighbours: Array,
    sizes: Array,
    best: Array,
    suffix: Array,
) -> None:
    first, later = np.zeros(len(sizes)), np.zeros(len(sizes))
    for i in range(len(order)):
        step, head = order[i, 0], order[i, 1]
        bias = table.bias[step]
        if twins[step] != step:
            for whole in range(len(sizes)):
                suffix[step, whole] = suffix[twins[step], whole]
        elif table.production[step + 1] != table.production[step]:
            for whole in range(len(sizes)):
                suffix[step, whole] = best[table.symbol[step], whole] + bias * sizes[whole]
        else:
            inner, layout, axis = outlines[rank[step]], table.layout[step], table.axis[step]
            for whole in range(len(sizes)):
                first[whole] = best[table.symbol[step], whole] + bias * sizes[whole] - inner[whole]
                later[whole] = suffix[step + 1, whole] - inner[whole]
            for whole in range(len(sizes)):
                least, _ = _divide(first, later, whole, neighbours, layout, axis)
                suffix[step, whole] = least + inner[whole]
        if table.position[step] == 0:
            for whole in range(len(sizes)):
                total = suffix[step, whole] + table.cost[step] * sizes[whole]
                best[head, whole] = min(best[head, whole], total)
