"""Exact parsing of a handful of regions, by dynamic programming over their subsets.

This is the CYK algorithm with subsets in place of spans. It takes ``3 ** n_regions`` steps per
constituent, whatever the height of the grammar.
"""

from functools import cache
from itertools import chain

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling, Leaves
from sklearn_sspn.inference._rules import Path, Rules

MAX_REGIONS = 8


def parse_exactly(graph: Graph, rules: Rules, productions: list[int]) -> Labelling:
    """Return the best parse of a tiny graph as one of `productions`.

    A repeated constituent is read as a single one.
    """
    chart = _Chart(graph, rules)
    for symbol in chain.from_iterable(rules.below(productions)):
        chart.best[symbol] = np.min([chart.fill(p) for p in rules.options[symbol]], axis=0)
    return chart.trace(min(productions, key=lambda production: chart.fill(production)[-1]))


@cache
def _splits(n_regions: int) -> tuple[Array, Array, Array, Array]:
    """List every subset's divisions in two, as bit sets, subset after subset.

    Returns the subsets' members, both halves, and where each subset's divisions start.
    """
    subsets = np.arange(2**n_regions)
    members = (subsets[:, None] >> np.arange(n_regions)) & 1
    whole, left = ((subsets[:, None] & subsets) == subsets).nonzero()
    starts = np.searchsorted(whole, np.arange(len(subsets) + 1))
    return members.astype(float), left, whole ^ left, starts


class _Chart:
    def __init__(self, graph: Graph, rules: Rules) -> None:
        self.rules, self.n_regions = rules, len(graph)
        members, self.left, self.right, self.starts = _splits(len(graph))
        inner = (members[:, graph.u] * members[:, graph.v]) @ graph.contrast
        self.outline = inner[self.left | self.right] - inner[self.left] - inner[self.right]
        self.sizes = members @ graph.sizes
        self.best: dict[int, Array] = {~k: row for k, row in enumerate(graph.costs.T @ members.T)}
        # For each body, the least energy of every subset under its first 1, 2, ... constituents.
        self.partial: dict[int, list[Array]] = {}
        self.total: dict[int, Array] = {}

    def _divisions(self, step: int, span: slice) -> Array:
        """Return the energies of dividing subsets between `step` and the steps before it."""
        production = self.rules.production[step]
        before = self.partial[self.rules.body[production]][step - self.rules.steps[production][1]]
        energies: Array = self.rules.boundary[production] * self.outline[span]
        # Nothing wraps; that mode only spares the check of the indices.
        energies += before.take(self.left[span], mode="wrap")
        energies += self.best[self.rules.symbol[step]].take(self.right[span], mode="wrap")
        return energies

    def fill(self, production: int) -> Array:
        """Return the least energy of every subset as `production`."""
        first, *others = self.rules.steps[production]
        rows = self.partial.setdefault(
            self.rules.body[production], [self.best[self.rules.symbol[first]]]
        )
        for step in others[len(rows) - 1 :]:
            rows.append(np.minimum.reduceat(self._divisions(step, slice(None)), self.starts[:-1]))
        self.total[production] = rows[-1] + self.rules.cost[production] * self.sizes
        return self.total[production]

    def trace(self, root: int) -> Labelling:
        """Return the parse of all regions behind ``fill(root)``."""
        index = np.empty(self.n_regions, np.intp)
        paths: list[Path] = []
        pending: list[tuple[int, Path, int]] = [(root, (), 2**self.n_regions - 1)]
        while pending:
            production, prefix, rest = pending.pop()
            steps = self.rules.steps[production]
            for step in reversed(steps):
                subset = rest
                if step != steps[0]:
                    span = slice(self.starts[rest], self.starts[rest + 1])
                    subset = int(self.right[span][self._divisions(step, span).argmin()])
                rest ^= subset
                if subset == 0:
                    continue
                if (symbol := self.rules.symbol[step]) < 0:
                    index[(subset >> np.arange(self.n_regions)) & 1 == 1] = len(paths)
                    paths.append((*prefix, step))
                else:
                    options = self.rules.options[symbol]
                    best = options[int(np.argmin([self.total[p][subset] for p in options]))]
                    pending.append((best, (*prefix, step), subset))
        return Labelling(Leaves(self.rules, paths), index)
