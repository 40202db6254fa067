"""A grammar as the integer tables that the search reads.

A *step* is one constituent of one production. A *path* is the steps from a node of the tree down
to a terminal, so it names one leaf.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar, Production, Repeated
from sklearn_sspn.grammar._internal import fill_weights, resolve_terminals
from sklearn_sspn.inference._graph import ALL_SIDES, BACKWARDS

Path: TypeAlias = tuple[int, ...]

NESTED, STACKED = 1, 2
_LAYOUTS = {None: 0, "nested": NESTED, "stacked": STACKED}


class Steps(NamedTuple):
    """Facts about each step and its production. A last entry, for step -1, stands for none.

    The `axis` of a nest is the one that it does not hold along, or `BACKWARDS` if there is none.
    It holds on the `sides`.
    """

    production: Array
    position: Array
    symbol: Array
    repeated: Array
    layout: Array
    axis: Array
    sides: Array
    boundary: Array
    cost: Array
    bias: Array
    each: Array
    most: Array


class Rules:
    """The tables of a grammar, for an image with `n_axes` whose costs have the given `columns`.

    Nonterminals are numbered from 0, heads before their constituents. The terminal for the class
    in column ``self.columns[k]`` is the negative number ``~k``.
    """

    def __init__(self, grammar: Grammar, columns: Mapping[Any, int], n_axes: int) -> None:
        self.grammar, self.columns = grammar, tuple(sorted(set(columns.values())))
        self.n_axes = n_axes
        productions = fill_weights(grammar).productions
        rank = {column: k for k, column in enumerate(self.columns)}
        number: dict[Any, int] = {name: i for i, name in enumerate(grammar.nonterminals)}
        number |= {terminal: ~rank[column] for terminal, column in columns.items()}
        self.start = number[grammar.start]
        self.cost = [p.cost or 0.0 for p in productions]
        self.bias = [bias for p in productions for bias in p.bias or [0.0] * len(p.body)]
        self.layout = [_LAYOUTS[p.layout] for p in productions]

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

        self.table = self._tabulate(productions)

        # Productions have one number here if they divide a region alike.
        bodies: dict[Any, int] = {}
        keys = [(p.body, p.bias, p.boundary, p.layout, p.axis) for p in productions]
        self.body = [bodies.setdefault(key, len(bodies)) for key in keys]
        boundaries = [p.boundary for p in productions if p.boundary is not None] or [0.0]
        self.least_boundary, self.top_boundary = min(boundaries), max(boundaries)
        self.has_instances, self.has_layout = any(self.repeated), any(self.layout)
        self._summarise()
        self._is_shared = len(set(self.symbol)) < len(self.symbol)

    @property
    def is_plain(self) -> bool:
        """Whether there is one tree, with one leaf per class: only the outlines are to be found."""
        return not (self.has_choice[self.start] or self._is_shared)

    def _tabulate(self, productions: Sequence[Production]) -> Steps:
        def per_step(values: list[Any], dtype: type) -> Array:
            return np.array([*values, 0], dtype)[owner]

        owner = np.array([*self.production, -1], np.int32)
        axes = [_axis(p, self.n_axes) for p in productions]
        sides = [ALL_SIDES - (a < BACKWARDS) * (1 << a | 1 << BACKWARDS + a) for a in axes]
        return Steps(
            production=owner,
            position=np.array([i for p in productions for i in range(len(p.body))] + [0], np.int32),
            symbol=np.array([*self.symbol, 0], np.int32),
            repeated=np.array([*self.repeated, False]),
            layout=per_step(self.layout, np.int32),
            axis=per_step(axes, np.int32),
            sides=per_step(sides, np.uint8),
            boundary=per_step([p.boundary or 0 for p in productions], float),
            cost=per_step(self.cost, float),
            bias=np.array([*self.bias, 0.0]),
            each=per_step([p.each or 0 for p in productions], float),
            most=per_step([p.most or np.inf for p in productions], float),
        )

    def _summarise(self) -> None:
        """Find what lies below each nonterminal, from the bottom of the grammar up."""
        self.has_choice = [False] * len(self.options)
        self._cheapest: list[dict[int, tuple[float, Path]]] = [{} for _ in self.options]
        for symbol in reversed(range(len(self.options))):
            options, cheapest = self.options[symbol], self._cheapest[symbol]
            self.has_choice[symbol] = len(options) > 1 or self.chooses_below(options[0])
            for production in options:
                for step in self.steps[production]:
                    for column, route in self.routes(step).items():
                        cheapest[column] = min(route, cheapest.get(column, route))

    @cached_property
    def schedule(self) -> tuple[Array, Array]:
        """Each step and its head, from the bottom up, and for each step the first one like it."""
        order, twins = [], np.arange(len(self.symbol))
        seen: dict[int, range] = {}
        for head in reversed(range(len(self.options))):
            for production in self.options[head]:
                steps = self.steps[production]
                twins[steps] = seen.setdefault(self.body[production], steps)
                order += [(step, head) for step in reversed(steps)]
        return np.array(order), twins

    @cached_property
    def boundaries(self) -> tuple[Array, Array]:
        """The distinct boundaries, and the place of each step's among them."""
        return np.unique(self.table.boundary, return_inverse=True)

    def pixel_cost(self, step: int) -> float:
        """Return what a pixel pays for taking a step."""
        return self.cost[self.production[step]] + self.bias[step]

    @property
    def cheapest(self) -> dict[int, tuple[float, Path]]:
        """For each class, its least cost per pixel and the path to it from the start symbol."""
        return self._cheapest[self.start]

    @property
    def least_costs(self) -> Array:
        """Each class's least cost per pixel."""
        return np.array([self.cheapest[k][0] for k in range(len(self.columns))])

    def routes(self, step: int) -> dict[int, tuple[float, Path]]:
        """Return, for each class below `step`, its least cost per pixel and the path to it."""
        symbol, cost = self.symbol[step], self.pixel_cost(step)
        below = {~symbol: (0.0, ())} if symbol < 0 else self._cheapest[symbol]
        return {column: (cost + rest, (step, *path)) for column, (rest, path) in below.items()}

    @cached_property
    def n_walls(self) -> int:
        """The most layers of nests that must lie between a leaf and the outside."""
        walls = [0] * len(self.options)
        for step, head in self.schedule[0].tolist():
            around = self.table.position[step] if self.table.layout[step] == NESTED else 0
            below = walls[self.symbol[step]] if self.symbol[step] >= 0 else 0
            walls[head] = max(walls[head], int(around) + below)
        return walls[self.start]

    @cached_property
    def flat(self) -> "Rules":
        """The rules of a flat grammar, which knows only each class's least cost and boundary."""
        cheapest = self.cheapest
        classes = [Production(f"C{k}", (k,), cost=cheapest[k][0]) for k in sorted(cheapest)]
        boundary = self.least_boundary if len(classes) > 1 else None
        root = Production("S", tuple(p.head for p in classes), boundary)
        return Rules(Grammar([root, *classes]), {k: k for k in cheapest}, self.n_axes)

    def outermost(self, symbol: int) -> Path:
        """Return a path from `symbol` that always takes the first constituent."""
        if symbol < 0:
            return ()
        step = self.steps[self.options[symbol][0]][0]
        return step, *self.outermost(self.symbol[step])

    def is_exposed(self, path: Path) -> bool:
        """Tell whether no nest on `path` keeps its leaf from touching the outside."""
        owners = map(self.production.__getitem__, path)
        pairs = zip(path, owners, strict=True)
        return all(self.layout[p] != NESTED or step == self.steps[p][0] for step, p in pairs)

    def chooses_below(self, production: int) -> bool:
        """Tell whether some symbol below `production` has several productions."""
        return any(map(self.leads_to_choice, self.steps[production]))

    def leads_to_choice(self, step: int) -> bool:
        """Tell whether the symbol at `step`, or one below it, has several productions."""
        return self.symbol[step] >= 0 and self.has_choice[self.symbol[step]]

    def below(self, productions: list[int]) -> list[int]:
        """Return the nonterminals that can occur below `productions`, from the bottom up."""
        symbols: set[int] = set()
        pending = list(productions)
        while pending:
            for step in self.steps[pending.pop()]:
                if (symbol := self.symbol[step]) >= 0 and symbol not in symbols:
                    symbols.add(symbol)
                    pending += self.options[symbol]
        return sorted(symbols, reverse=True)


def _axis(production: Production, n_axes: int) -> int:
    if production.layout == "nested" and production.axis is None:
        return BACKWARDS
    axis = -2 if production.axis is None else production.axis
    if not -n_axes <= axis < n_axes:
        verb = "stacks" if production.layout == "stacked" else "has its slices"
        raise ValueError(
            f"'{production}' {verb} along axis {axis}, but the image has {n_axes} spatial axes. "
            f"Use an axis from {-n_axes} to {n_axes - 1}."
        )
    return axis % n_axes


def rules_for(
    grammar: Grammar, classes: Sequence[Any], class_names: Mapping[Any, str] | None, n_axes: int
) -> Rules:
    """Return the tables for costs whose columns are `classes`. A batch of images shares them."""
    columns = tuple(resolve_terminals(grammar, classes, class_names).items())
    # Comments do not count when grammars are compared, but a parse shows them.
    return _cached_rules(grammar, columns, n_axes, tuple(p.comment for p in grammar.productions))


@lru_cache(maxsize=16)
def _cached_rules(
    grammar: Grammar, columns: tuple[tuple[Any, int], ...], n_axes: int, _comments: object
) -> Rules:
    return Rules(grammar, dict(columns), n_axes)
