"""Turn the few numbers that the search adjusts into all of a grammar's unwritten weights."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar, Repeated
from sklearn_sspn.grammar._internal import (
    Symbol,
    boundary_ranges,
    fill_weights,
    order_boundaries,
    resolve_terminals,
    symbol_of,
    with_weights,
)
from sklearn_sspn.learning._contrast import Contrast
from sklearn_sspn.learning._held_out import GrammarTask

BOUNDARY, COST, EACH = range(3)


@dataclass(frozen=True)
class Coordinates:
    """A point of the search.

    Attributes
    ----------
    smoothing : float
        The boundary that all productions share, for a contrast of unit strength.
    bias : float
        Multiplies the class biases.
    each : float
        The charge that all instances share.
    factors, costs : dict
        By the production's number: what multiplies its boundary, and what is added to its cost.
    """

    contrast: Contrast
    smoothing: float
    bias: float
    each: float = 0.0
    factors: dict[int, float] = field(default_factory=dict)
    costs: dict[int, float] = field(default_factory=dict)


class FreeWeights:
    """A grammar with unwritten weights, which a `Coordinates` fills in.

    Attributes
    ----------
    free : ndarray of shape (3, n_productions)
        Which boundaries, costs and eaches apply and are unwritten.
    """

    def __init__(self, grammar: Grammar, task: GrammarTask, biases: Array) -> None:
        self.grammar, self._written = grammar, _table(grammar)
        self._least, self._greatest = np.array(boundary_ranges(grammar)).T
        self.free = np.isnan(self._written) & ~np.isnan(_table(fill_weights(grammar)))
        self._columns = resolve_terminals(grammar, task.classes, task.class_names)
        self._below: dict[Symbol, set[int]] = {t: {k} for t, k in self._columns.items()}
        for head in reversed(grammar.nonterminals):
            items = (item for p in grammar.productions_of(head) for item in p.body)
            self._below[head] = set(self.classes_of(items))
        self._biases = self._spread(biases, task.masks.areas.sum(axis=0))

    def classes_of(self, items: Iterable[Symbol | Repeated]) -> list[int]:
        """List the class numbers that some constituents can produce."""
        return sorted({k for item in items for k in self._below[symbol_of(item)]})

    def fill(self, point: Coordinates, most_smoothing: float) -> Grammar:
        """Write the weights to two digits, and so that they obey the ordering rule."""
        shared = point.smoothing / point.contrast.strength
        weights = np.array([[shared], [0.0], [point.each]]).repeat(self.free.shape[1], axis=1)
        weights[BOUNDARY, list(point.factors)] *= list(point.factors.values())
        weights[BOUNDARY] = weights[BOUNDARY].clip(0, most_smoothing / point.contrast.strength)
        weights[COST] = point.bias * self._biases
        weights[COST, list(point.costs)] += list(point.costs.values())
        weights = np.vectorize(lambda weight: round(float(f"{weight:.2g}"), 2) + 0.0)(weights)
        weights[BOUNDARY] = weights[BOUNDARY].clip(self._least, self._greatest)
        weights = np.where(self.free, weights, np.nan_to_num(self._written))
        weights[BOUNDARY] = order_boundaries(self.grammar, weights[BOUNDARY].tolist())
        return with_weights(self.grammar, *weights.tolist())

    def effective_costs(self) -> list[int]:
        """List the productions whose free cost favours some classes, or one alternative."""
        grammar = self.grammar
        return [
            number
            for number, p in enumerate(grammar.productions)
            if self.free[COST, number]
            and (
                len(grammar.productions_of(p.head)) > 1
                or (p.head != grammar.start and any(symbol_of(i) in self._columns for i in p.body))
            )
        ]

    def separated_classes(self) -> dict[int, tuple[int, ...]]:
        """Map each production with a free boundary to the classes that it separates."""
        numbers = np.flatnonzero(self.free[BOUNDARY]).tolist()
        return {n: tuple(self.classes_of(self.grammar.productions[n].body)) for n in numbers}

    def _spread(self, biases: Array, areas: Array) -> Array:
        """Give each production the cost that brings its terminals nearest to their biases."""
        productions, costs = self.grammar.productions, np.zeros(self.free.shape[1])
        rank = {head: i for i, head in enumerate(self.grammar.nonterminals)}
        paid: dict[Symbol, float] = {}
        for number in sorted(range(len(costs)), key=lambda n: rank[productions[n].head]):
            head, body = productions[number].head, list(map(symbol_of, productions[number].body))
            classes = [self._columns[symbol] for symbol in body if symbol in self._columns]
            above = paid.get(head, 0.0)
            if classes and self.free[COST, number]:
                costs[number] = np.average(biases[classes], weights=areas[classes] + 1) - above
            for symbol in body:
                paid.setdefault(symbol, above + costs[number])
        if len(self.grammar.productions_of(self.grammar.start)) == 1:
            costs[0] = 0  # every pixel would pay it
        return costs


def _table(grammar: Grammar) -> Array:
    """Return the boundaries, costs and eaches as rows, with NaN where there is none."""
    return np.array([[p.boundary, p.cost, p.each] for p in grammar.productions], float).T
