"""Exact parsing of a handful of regions, by dynamic programming over their subsets.

This is the CYK algorithm with subsets in place of spans. It takes ``3 ** n_regions`` steps per
constituent, whatever the height of the grammar.
"""

from functools import cache

import numpy as np

from sklearn_sspn._typing import Array
from sklearn_sspn.inference._graph import Graph
from sklearn_sspn.inference._labelling import Labelling, Leaves
from sklearn_sspn.inference._rules import Path, Rules

MAX_REGIONS = 8


def parse_exactly(graph: Graph, rules: Rules, productions: list[int]) -> Labelling:
    """Return the best parse of a tiny graph as one of `productions`.

    A repeated constituent is read as a single one.
    """
    chart = _Chart(graph, rules)
    for symbol in rules.below(productions):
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
        # For each step, the least energy of a subset under the constituents up to that one.
        self.partial: dict[int, Array] = {}
        self.total: dict[int, Array] = {}

    def _divisions(self, step: int, span: slice) -> Array:
        energies: Array = self.partial[step - 1][self.left[span]]
        energies += self.best[self.rules.symbol[step]][self.right[span]]
        energies += self.rules.boundary[self.rules.production[step]] * self.outline[span]
        return energies

    def fill(self, production: int) -> Array:
        """Return the least energy of every subset as `production`."""
        steps = self.rules.steps[production]
        self.partial[steps[0]] = self.best[self.rules.symbol[steps[0]]]
        for step in steps[1:]:
            energies = self._divisions(step, slice(None))
            self.partial[step] = np.minimum.reduceat(energies, self.starts[:-1])
        self.total[production] = self.partial[steps[-1]] + self.rules.cost[production] * self.sizes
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
