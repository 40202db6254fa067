"""A grammar as the integer tables that the search reads.

A *step* is one constituent of one production. A *path* is the steps from a node of the tree down
to a terminal, so it names one leaf.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from sklearn_sspn.grammar import Grammar, Repeated
from sklearn_sspn.grammar._internal import fill_weights, resolve_terminals

Path: TypeAlias = tuple[int, ...]


class Rules:
    """The tables of a grammar whose terminals stand for the given `columns` of the costs.

    Nonterminals are numbered from 0, heads before their constituents. The terminal for column
    ``k`` is the negative number ``~k``.
    """

    def __init__(self, grammar: Grammar, columns: Mapping[Any, int]) -> None:
        self.grammar = grammar
        productions = fill_weights(grammar).productions
        number: dict[Any, int] = {name: i for i, name in enumerate(grammar.nonterminals)}
        number |= {terminal: ~column for terminal, column in columns.items()}
        self.start = number[grammar.start]
        self.boundary = np.array([p.boundary or 0.0 for p in productions])
        self.cost = np.array([p.cost or 0.0 for p in productions])
        self.each = np.array([p.each or 0.0 for p in productions])

        self.options: list[list[int]] = [[] for _ in grammar.nonterminals]
        self.steps: list[range] = []
        self.production: list[int] = []
        self.symbol: list[int] = []
        self.repeated: list[bool] = []
        for i, production in enumerate(productions):
            self.options[number[production.head]].append(i)
            self.steps.append(range(len(self.symbol), len(self.symbol) + len(production.body)))
            for item in production.body:
                self.production.append(i)
                self.symbol.append(number[item.symbol if isinstance(item, Repeated) else item])
                self.repeated.append(isinstance(item, Repeated))

        # Productions have one number here if their constituents and boundaries are the same.
        bodies: dict[Any, int] = {}
        self.body = [bodies.setdefault((p.body, p.boundary), len(bodies)) for p in productions]
        boundaries = [p.boundary for p in productions if p.boundary is not None] or [0.0]
        self.least_boundary, self.mean_boundary = min(boundaries), float(np.mean(boundaries))
        self.has_instances = any(self.repeated)
        self._summarise()
        # With one tree, in which each class has one leaf, only the outlines are to be found.
        is_shared = len(set(self.symbol)) < len(self.symbol)
        self.is_plain = not (self.has_choice[self.start] or self.has_instances or is_shared)

    def _summarise(self) -> None:
        """Find what lies below each nonterminal, from the bottom of the grammar up."""
        self.has_choice = [False] * len(self.options)
        self._height = [0] * len(self.options)
        self._cheapest: list[dict[int, tuple[float, Path]]] = [{} for _ in self.options]
        for symbol in reversed(range(len(self.options))):
            options, cheapest = self.options[symbol], self._cheapest[symbol]
            self.has_choice[symbol] = len(options) > 1 or self.chooses_below(options[0])
            for production in options:
                for step in self.steps[production]:
                    if (child := self.symbol[step]) >= 0:
                        self._height[symbol] = max(self._height[symbol], self._height[child] + 1)
                    for column, route in self.routes(step).items():
                        cheapest[column] = min(route, cheapest.get(column, route))

    def routes(self, step: int) -> dict[int, tuple[float, Path]]:
        """Return, for each class below `step`, its least cost per pixel and the path to it."""
        symbol, cost = self.symbol[step], float(self.cost[self.production[step]])
        below = {~symbol: (0.0, ())} if symbol < 0 else self._cheapest[symbol]
        return {column: (cost + rest, (step, *path)) for column, (rest, path) in below.items()}

    def chooses_below(self, production: int) -> bool:
        """Tell whether some symbol below `production` has several productions."""
        return any(map(self.leads_to_choice, self.steps[production]))

    def leads_to_choice(self, step: int) -> bool:
        """Tell whether the symbol at `step`, or one below it, has several productions."""
        return self.symbol[step] >= 0 and self.has_choice[self.symbol[step]]

    def below(self, productions: list[int]) -> list[list[int]]:
        """Return the nonterminals that can occur below `productions`, in layers from the bottom."""
        found: set[int] = set()
        pending = list(productions)
        while pending:
            for step in self.steps[pending.pop()]:
                if (symbol := self.symbol[step]) >= 0 and symbol not in found:
                    found.add(symbol)
                    pending += self.options[symbol]
        height = self._height.__getitem__
        return [list(layer) for _, layer in groupby(sorted(found, key=height), height)]


def rules_for(
    grammar: Grammar, classes: Sequence[Any], class_names: Mapping[Any, str] | None
) -> Rules:
    """Return the tables for costs whose columns are `classes`. A batch of images shares them."""
    return _cached_rules(grammar, tuple(resolve_terminals(grammar, classes, class_names).items()))


@lru_cache(maxsize=16)
def _cached_rules(grammar: Grammar, columns: tuple[tuple[Any, int], ...]) -> Rules:
    return Rules(grammar, dict(columns))
