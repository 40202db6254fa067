"""The bottom-up pass of InferSSPN: parse a region as every production, by fusing constituents."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_sspn._utils import Array, require_memory
from sklearn_sspn.inference._fusion import choose
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling, Leaves
from sklearn_sspn.inference._rules import Path, Rules

# Small graphs are cut several at a time, since their time goes to calls rather than to nodes.
_BATCH_NODES = 4000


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

    @cached_property
    def energy(self) -> float:
        """The energy, not counting charges per instance."""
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
    layers = rules.below(productions)
    n_candidates = len(productions) + sum(len(rules.options[s]) for layer in layers for s in layer)
    require_memory(
        8 * (n_candidates + 16) * (3 * len(graph) + len(graph.u)),
        f"Parsing {len(graph):,} nodes with {n_candidates:,} productions",
        "Use method='multiscale', a smaller image or a smaller grammar.",
    )
    chart = _Chart(graph, rules)
    for layer in layers:
        found = iter(chart.parse_as([p for symbol in layer for p in rules.options[symbol]]))
        for symbol in layer:
            chart.enter(symbol, [next(found) for _ in rules.options[symbol]])
    return chart.parse_as(productions)


class _Chart:
    """The candidates for each symbol so far, with each node's share of their energies."""

    def __init__(self, graph: Graph, rules: Rules) -> None:
        self.graph, self.rules = graph, rules
        no_outline = np.zeros(len(graph.u))
        self.options = {~k: [Candidate(c, no_outline)] for k, c in enumerate(graph.costs.T)}
        self.shares = {~k: costs[None] for k, costs in enumerate(graph.costs.T)}

    def enter(self, symbol: int, options: list[Candidate]) -> None:
        """Record a symbol's candidates. A node's share is its own cost and half its edges'."""
        shares = np.array([option.unary for option in options])
        for share, option in zip(shares, options, strict=True):
            if len(cut := option.pairwise.nonzero()[0]):
                halves = option.pairwise[cut] / 2
                share += np.bincount(self.graph.u[cut], halves, len(share))
                share += np.bincount(self.graph.v[cut], halves, len(share))
        self.options[symbol], self.shares[symbol] = options, shares

    def parse_as(self, productions: list[int]) -> list[Candidate]:
        """Parse the graph as productions whose constituents have been entered."""
        graph, rules = self.graph, self.rules
        # Productions that differ only in their head and cost share a fusion.
        bodies = {rules.body[p]: p for p in productions}
        parts = {body: self._parts(production) for body, production in bodies.items()}
        fused: dict[int, tuple[Array, ...]] = {}
        for batch in _batches(parts, len(graph)):
            boundaries = rules.boundary[[bodies[body] for body in batch]]
            results = fuse_parts(graph, [parts[body] for body in batch], boundaries)
            fused |= dict(zip(batch, zip(*results, strict=True), strict=True))
        candidates = []
        for production in productions:
            body = rules.body[production]
            unary, pairwise, part = fused[body]
            unary = unary + rules.cost[production] * graph.sizes
            steps = tuple(step for step, _ in self._slots(production))
            candidates.append(Candidate(unary, pairwise, steps, parts[body], part))
        return candidates

    def _slots(self, production: int) -> Iterator[tuple[int, slice]]:
        """Yield each constituent's step, and the span of its options from which one is picked."""
        for step in self.rules.steps[production]:
            if self.rules.repeated[step]:
                # Each production of a repeated symbol competes as a constituent of its own.
                n_options = len(self.options[self.rules.symbol[step]])
                yield from ((step, slice(i, i + 1)) for i in range(n_options))
            else:
                yield step, slice(None)

    def _parts(self, production: int) -> tuple[Candidate, ...]:
        slots = [(self.rules.symbol[step], span) for step, span in self._slots(production)]
        picks = _complementary([self.shares[symbol][span] for symbol, span in slots])
        return tuple(self.options[s][span][i] for (s, span), i in zip(slots, picks, strict=True))


def _batches(parts: dict[int, tuple[Candidate, ...]], n_nodes: int) -> Iterator[list[int]]:
    """Group the bodies that have equally many parts, up to a total number of nodes."""
    size = max(_BATCH_NODES // n_nodes, 1)
    for length in {len(own) for own in parts.values()}:
        alike = [body for body, own in parts.items() if len(own) == length]
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


def fuse_parts(
    graph: Graph, bodies: list[tuple[Candidate, ...]], boundaries: Array
) -> tuple[Array, Array, Array]:
    """Divide the graph among each body's parses: optimally for two, by one expansion each for more.

    The bodies are equally long, and are cut together on copies of the graph. Returns what each
    node and edge pays, and each node's part, with one row per body.
    """
    offsets = len(graph) * np.arange(len(bodies))[:, None]
    u, v = (graph.u + offsets).ravel(), (graph.v + offsets).ravel()
    apart = np.outer(boundaries, graph.contrast).ravel()
    ranks = np.argsort([[part.energy for part in body] for body in bodies], kind="stable").T

    def picked(picks: Array) -> tuple[Array, Array, Array]:
        parts = [body[pick] for body, pick in zip(bodies, picks, strict=True)]
        unary = np.concatenate([part.unary for part in parts])
        return unary, np.concatenate([part.pairwise for part in parts]), picks.repeat(len(graph))

    unary, pairwise, part = picked(ranks[0])
    for new_unary, new_pairwise, new_part in map(picked, ranks[1:]):
        extra = new_unary - unary
        # Skip the cut if no node is cheaper and there is no outline to remove.
        if extra.min() >= 0 and not pairwise.any():
            continue
        table = (pairwise, apart, apart, new_pairwise)
        chosen, gain = choose(extra, u, v, table, np.zeros(len(extra), bool))
        if gain:
            unary, part = np.where(chosen, new_unary, unary), np.where(chosen, new_part, part)
            at_u = chosen[u]
            pairwise = np.where(at_u != chosen[v], apart, np.where(at_u, new_pairwise, pairwise))
    n_rows = len(bodies)
    return unary.reshape(n_rows, -1), pairwise.reshape(n_rows, -1), part.reshape(n_rows, -1)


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
