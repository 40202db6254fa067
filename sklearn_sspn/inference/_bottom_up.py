"""The bottom-up pass of InferSSPN: parse a region as every production, by fusing constituents.

Lines are those of the paper's Algorithm 1, and of its function FUSE.
"""

from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array, kernel, require_memory
from sklearn_sspn.inference._energy import Terms
from sklearn_sspn.inference._fusion import climb, fuse
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling, leaves_of
from sklearn_sspn.inference._rules import Path, Rules


class _Entry(NamedTuple):
    """The parses of the whole region as each production of a symbol, and the nodes' shares."""

    parses: list[Labelling]
    shares: Array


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
    table = {~k: _Entry(trivial, row) for k, row in enumerate(graph.costs.T.copy()[:, None])}
    fused: dict[int, tuple[int, Labelling, Array]] = {}

    def parse_as(production: int) -> tuple[Labelling, Array]:
        # Productions that differ only in their head and cost share a fusion.
        if (body := rules.body[production]) not in fused:
            parse = fuse_constituents(graph, rules, production, table)
            fused[body] = production, parse, parse.shares(graph)
        twin, parse, shares = fused[body]
        if twin == production:
            return parse, shares
        shift = rules.steps[production][0] - rules.steps[twin][0]
        leaves = leaves_of(rules, [(step + shift, *rest) for step, *rest in parse.leaves.paths])
        extra = rules.cost[production] - rules.cost[twin]
        return Labelling(leaves, parse.leaf), shares + extra * graph.sizes

    for symbol in symbols:  # line 7
        parses, shares = zip(*map(parse_as, rules.options[symbol]), strict=True)  # lines 13 to 15
        table[symbol] = _Entry(list(parses), np.array(shares))  # line 16
    ranked = sorted(map(parse_as, productions), key=lambda found: found[1].sum())  # line 17
    return [parse for parse, _ in ranked]


def fuse_constituents(
    graph: Graph, rules: Rules, production: int, table: dict[int, _Entry]
) -> Labelling:
    """Divide the graph among parses of a production's constituents. This is the paper's FUSE.

    The division is optimal for two constituents and for a nest. More take one expansion each.
    """
    slots: list[tuple[int, _Entry]] = []
    for step in rules.steps[production]:
        parses, shares = entry = table[rules.symbol[step]]
        if rules.repeated[step]:
            # Each production of a repeated symbol competes as a constituent of its own.
            slots += [(step, _Entry([p], shares[i : i + 1])) for i, p in enumerate(parses)]
        else:
            slots.append((step, entry))
    picks = _complementary([entry.shares for _, entry in slots])  # lines 2 and 3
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
        layers = [_fuse_all(graph, leaves.terms, [options[i] for i in own]) for _, own in by_step]
        starts = len(layers) * np.arange(graph.n_nodes + 1)
        index, _ = climb(graph, leaves.terms, np.column_stack(layers).ravel(), starts)
    else:
        if len(options) > 2:
            totals = [e.shares[pick].sum() for (_, e), pick in zip(slots, picks, strict=True)]
            options = [options[i] for i in np.argsort(totals, kind="stable")]
        index = _fuse_all(graph, leaves.terms, options)
    return Labelling(leaves, index).pruned()


def _fuse_all(graph: Graph, terms: Terms, options: list[Array]) -> Array:
    index = options[0]
    for option in options[1:]:
        index, _ = fuse(graph, terms, index, index, option)
    return index


def _complementary(shares: list[Array]) -> list[int]:
    """Pick a row of each array so that the sum over nodes of the least picked share is low.

    This is exact for two arrays with a choice, and greedy for more.
    """
    picks = [0] * len(shares)
    open_slots = [i for i, share in enumerate(shares) if len(share) > 1]
    if not open_slots:
        return picks
    floor = np.full((1, shares[0].shape[1]), np.inf)
    for share in shares:
        if len(share) == 1:
            floor = np.minimum(floor, share)
    if len(open_slots) > 1:
        a, b, *open_slots = open_slots
        picks[a], picks[b] = _best_pair(np.minimum(floor, shares[a]), shares[b])
        floor = np.minimum(floor, np.minimum(shares[a][picks[a]], shares[b][picks[b]]))
    for i in open_slots:
        _, picks[i] = _best_pair(floor, shares[i])
        floor = np.minimum(floor, shares[i][picks[i]])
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
