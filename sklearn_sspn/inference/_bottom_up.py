"""The bottom-up pass of InferSSPN: parse a region as every production, by fusing constituents."""

from dataclasses import dataclass

import numpy as np

from sklearn_sspn._memory import require_memory
from sklearn_sspn._typing import Array
from sklearn_sspn.inference._fusion import choose
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling, Leaves
from sklearn_sspn.inference._rules import Path, Rules


@dataclass(frozen=True)
class Candidate:
    """A consistent parse of the whole region, with what each node and edge pays under it.

    Node ``i`` lies in ``parts[part[i]]``, which is reached by ``steps[part[i]]``. A terminal has
    no parts.
    """

    unary: Array
    pairwise: Array
    steps: tuple[int, ...] = ()
    parts: tuple["Candidate", ...] = ()
    part: Array | None = None

    def energy(self) -> float:
        """Return the energy, not counting charges per instance."""
        return float(self.unary.sum() + self.pairwise.sum())

    def labelling(self, rules: Rules) -> Labelling:
        """Read off the non-empty leaves."""
        index = np.empty(len(self.unary), np.intp)
        paths: list[Path] = []
        pending: list[tuple[Candidate, Path, Array]] = [(self, (), np.arange(len(index)))]
        while pending:
            candidate, path, nodes = pending.pop()
            if candidate.part is None:
                index[nodes] = len(paths)
                paths.append(path)
                continue
            part = candidate.part[nodes]
            for i in np.bincount(part).nonzero()[0].tolist():
                pending.append((candidate.parts[i], (*path, candidate.steps[i]), nodes[part == i]))
        return Labelling(Leaves(rules, paths), index)


def parse_bottom_up(graph: Graph, rules: Rules, productions: list[int]) -> list[Candidate]:
    """Parse the graph as each of `productions`, with one fusion per production below them."""
    symbols = rules.below(productions)
    n_candidates = len(productions) + sum(len(rules.options[symbol]) for symbol in symbols)
    require_memory(
        8 * (n_candidates + 16) * (3 * len(graph) + len(graph.u)),
        f"Parsing {len(graph):,} nodes with {n_candidates:,} productions",
        "Use method='multiscale', a smaller image or a smaller grammar.",
    )
    no_outline = np.zeros(len(graph.u))
    chart = {~k: [Candidate(costs, no_outline)] for k, costs in enumerate(graph.costs.T)}
    shares = {symbol: options[0].unary[None] for symbol, options in chart.items()}

    def parse_as(production: int) -> Candidate:
        # Each production of a repeated symbol competes for nodes as a constituent of its own.
        slots: list[tuple[int, list[Candidate], Array]] = []
        for step in rules.steps[production]:
            options, share = chart[rules.symbol[step]], shares[rules.symbol[step]]
            if rules.repeated[step]:
                slots += [(step, [option], share[i : i + 1]) for i, option in enumerate(options)]
            else:
                slots.append((step, options, share))
        picks = _complementary([share for _, _, share in slots])
        parts = tuple(options[pick] for (_, options, _), pick in zip(slots, picks, strict=True))
        unary, pairwise, part = fuse_parts(graph, parts, rules.boundary[production])
        unary = unary + rules.cost[production] * graph.sizes
        return Candidate(unary, pairwise, tuple(step for step, _, _ in slots), parts, part)

    for symbol in symbols:
        chart[symbol] = [parse_as(production) for production in rules.options[symbol]]
        shares[symbol] = np.array([_share(graph, candidate) for candidate in chart[symbol]])
    return [parse_as(production) for production in productions]


def fuse_parts(
    graph: Graph, parts: tuple[Candidate, ...], boundary: float
) -> tuple[Array, Array, Array]:
    """Divide the graph among parses: optimally for two, by one expansion each for more.

    Returns what each node and edge pays, and each node's part.
    """
    order = [0] if len(parts) == 1 else np.argsort([p.energy() for p in parts], kind="stable")
    part = np.full(len(graph), order[0])
    unary, pairwise = parts[order[0]].unary, parts[order[0]].pairwise
    apart, u, v = boundary * graph.contrast, graph.u, graph.v
    for i in order[1:]:
        extra = parts[i].unary - unary
        # Skip the cut if no node is cheaper and there is no outline to remove.
        if extra.min() >= 0 and not pairwise.any():
            continue
        table = (pairwise, apart, apart, parts[i].pairwise)
        chosen, gain = choose(extra, u, v, table, np.zeros(len(graph), bool))
        if gain:
            part[chosen] = i
            unary = np.where(chosen, parts[i].unary, unary)
            at_u = chosen[u]
            pairwise = np.where(at_u != chosen[v], apart, np.where(at_u, table[3], pairwise))
    return unary, pairwise, part


def _share(graph: Graph, candidate: Candidate) -> Array:
    """Return each node's share of the energy: its own cost and half that of its edges."""
    share = candidate.unary
    for ends in (graph.u, graph.v):
        share = share + np.bincount(ends, candidate.pairwise, len(graph)) / 2
    return share


def _complementary(shares: list[Array]) -> list[int]:
    """Pick a row of each array so that the sum over nodes of the least picked share is low.

    This is exact for two arrays with a choice, and greedy for more.
    """
    picks = [0] * len(shares)
    open_slots = [i for i, share in enumerate(shares) if len(share) > 1]
    if not open_slots:
        return picks
    floor = np.full(shares[0].shape[1], np.inf)
    for share in shares:
        if len(share) == 1:
            floor = np.minimum(floor, share[0])
    if len(open_slots) > 1:
        a, b, *open_slots = open_slots
        totals = [np.minimum(np.minimum(row, floor), shares[b]).sum(axis=1) for row in shares[a]]
        picks[a], picks[b] = divmod(int(np.argmin(totals)), len(shares[b]))
        floor = np.minimum(floor, np.minimum(shares[a][picks[a]], shares[b][picks[b]]))
    for i in open_slots:
        picks[i] = int(np.minimum(floor, shares[i]).sum(axis=1).argmin())
        floor = np.minimum(floor, shares[i][picks[i]])
    return picks
