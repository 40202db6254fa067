"""What a grammar asks of an image that is parsed window by window.

Most of the energy is local, and a margin settles it. This module deals with the rest: the
productions that are chosen once for the whole image, and the rules that reach across seams.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar, Production, Repeated
from sklearn_sspn.grammar._internal import fill_weights
from sklearn_sspn.inference._energy import kept_apart, leaves_of
from sklearn_sspn.inference._graph import Graph, Grid, concatenate_edges
from sklearn_sspn.inference._infer import parse_image
from sklearn_sspn.inference._moves import FULL
from sklearn_sspn.inference._parse import Parse
from sklearn_sspn.inference._rules import STACKED, Path, rules_for
from sklearn_sspn.inference._search import search

# Far above any cost that a classifier gives, and small enough to be summed in single precision.
_RULED_OUT = 1e4


class ProductionStatistics(NamedTuple):
    """Pixels in groups, by their best class and the next: a small graph, and each node's key."""

    keys: Array
    graph: Graph

    def joined(self, other: "ProductionStatistics") -> "ProductionStatistics":
        """Add the pixels of another window."""
        first, second = self.graph, other.graph
        shifted = second.u + first.n_nodes, second.v + first.n_nodes, second.contrast, second.sides
        both = Graph.whole(
            np.concatenate([first.costs, second.costs]),
            np.concatenate([first.sizes, second.sizes]),
            concatenate_edges([first.edges, shifted]),
        )
        keys, groups = np.unique(np.concatenate([self.keys, other.keys]), return_inverse=True)
        return ProductionStatistics(keys, both.contract(groups.astype(np.int32), len(keys)))


class TiledGrammar:
    """A grammar, as seen from windows of an image with `n_axes`."""

    def __init__(
        self, grammar: Grammar, classes: Array, names: Mapping[Any, str] | None, n_axes: int
    ) -> None:
        self.grammar, self.classes, self._names = fill_weights(grammar), classes, names
        self.rules = rules = rules_for(self.grammar, classes.tolist(), names, n_axes)
        # The nonterminals that occur outside all instances, that are repeated, and inside those.
        self._outside, self._instances, self._within = {rules.start}, set[int](), set[int]()
        for head, options in enumerate(rules.options):
            for step in (s for p in options for s in rules.steps[p] if rules.symbol[s] >= 0):
                if rules.repeated[step]:
                    self._instances.add(rules.symbol[step])
                    continue
                if head in self._outside:
                    self._outside.add(rules.symbol[step])
                if head in self._instances or head in self._within:
                    self._within.add(rules.symbol[step])

    def of(self, productions: Iterable[Production]) -> "TiledGrammar":
        """Return the same for other productions."""
        return TiledGrammar(Grammar(productions), self.classes, self._names, self.rules.n_axes)

    @property
    def has_choice(self) -> bool:
        """Whether some production is chosen once for the whole image."""
        return any(len(self.rules.options[head]) > 1 for head in self._outside)

    @property
    def gives_way(self) -> bool:
        """Whether the rules allow exceptions. Each window then applies them by itself."""
        return self.grammar.productions[0].exception is not None

    @property
    def stacks(self) -> dict[int, Production]:
        """By axis, a production that stacks along it. A window must span such axes."""
        table, productions = self.rules.table, self.grammar.productions
        steps = np.flatnonzero(table.layout == STACKED)
        return {int(table.axis[step]): productions[table.production[step]] for step in steps}

    def obstacle(self) -> str | None:
        """Say which rule windows cannot keep, if there is one."""
        for production in self.grammar.productions:
            if production.most is not None:
                return f"'{production}' counts the instances in the whole image"
        for head in sorted(self._within):
            if len(self.rules.options[head]) > 1:
                name = self.grammar.nonterminals[head]
                return f"{name} has one production throughout an instance, however far that reaches"
        for head in self._layout_choices():
            name = self.grammar.nonterminals[head]
            return f"only the layout of the whole image tells the productions of {name} apart"
        return None

    def relaxed(self, *, stacks: bool) -> "TiledGrammar":
        """Lift the counts, the layouts that a choice depends on, and the `stacks` too if asked."""
        rules = self.rules
        options = [option for head in self._layout_choices() for option in rules.options[head]]
        options += [option for head in rules.below(options) for option in rules.options[head]]
        productions = []
        for number, production in enumerate(self.grammar.productions):
            if number in options or (stacks and production.layout == "stacked"):
                production = replace(production, layout=None, axis=None)
            productions.append(replace(production, most=None))
        return self.of(productions)

    def _layout_choices(self) -> list[int]:
        """List the heads outside instances with two productions that only a layout tells apart."""
        rules = self.rules

        def classes(option: int) -> set[int]:
            return {column for step in rules.steps[option] for column in rules.routes(step)}

        def is_laid_out(*options: int) -> bool:
            below = (p for head in rules.below(list(options)) for p in rules.options[head])
            return any(rules.layout[p] for p in (*options, *below))

        return [
            head
            for head in sorted(self._outside if rules.has_layout else ())
            if any(
                classes(a) == classes(b) and is_laid_out(a, b)
                for a, b in combinations(rules.options[head], 2)
            )
        ]

    def statistics(
        self, costs: Array, contrast: Array, valid: Array | None
    ) -> ProductionStatistics:
        """Summarise a window for `chosen`. Unlike downsampling, this keeps small objects."""
        n, shape = len(self.rules.columns), costs.shape[:-1]
        costs = costs.take(self.rules.columns, axis=-1)
        flat = self.rules.flat.grammar, np.arange(n), None
        best = np.asarray(parse_image(costs, contrast, *flat, valid=valid).labels)[..., None]
        kept = np.take_along_axis(costs, best, -1)
        np.put_along_axis(costs, best, _RULED_OUT, -1)
        pairs = np.asarray(parse_image(costs, contrast, *flat, valid=valid).labels).ravel()
        np.put_along_axis(costs, best, kept, -1)
        pairs += n * best.ravel()
        is_present = (
            np.bincount(pairs if valid is None else pairs[valid.ravel()], minlength=n * n) > 0
        )
        groups = (is_present.cumsum(dtype=np.int32) - 1)[pairs]
        if valid is not None:
            groups[~valid.ravel()] = -1
        grid = Grid.of(shape, costs, contrast, valid)
        return ProductionStatistics(
            np.flatnonzero(is_present), grid.contract(groups, int(is_present.sum()))[0]
        )

    def chosen(self, statistics: ProductionStatistics) -> "TiledGrammar":
        """Keep one production at each node outside the instances: the best for all windows."""
        # The graph's nodes are scattered pixels, so instances and layouts mean nothing on it.
        rules, productions = self.rules, self.grammar.productions
        loose = self.of(replace(p, layout=None, axis=None, each=p.each and 0) for p in productions)
        paths = search(statistics.graph, loose.rules, None, FULL).parse.pruned().leaves.paths
        choices = {path[:i]: rules.production[s] for path in paths for i, s in enumerate(path)}

        # A symbol may take different productions at two nodes, so each node gets a copy of it.
        heads: dict[tuple[int, Path | bool], str] = {}
        bodies: dict[str, list[Production]] = {}

        def copy(symbol: int, path: Path, is_free: bool) -> str:
            key = symbol, path if path in choices and not is_free else is_free
            if key not in heads:
                name = heads[key] = f"{self.grammar.nonterminals[symbol]}.{len(heads)}"
                copies, options = bodies.setdefault(name, []), rules.options[symbol]
                for option in options if is_free else [choices.get(path, options[0])]:
                    production = productions[option]
                    body = list(production.body)
                    for i, step in enumerate(rules.steps[option]):
                        if rules.symbol[step] >= 0:
                            is_many = rules.repeated[step]
                            child = copy(rules.symbol[step], (*path, step), is_free or is_many)
                            body[i] = Repeated(child) if is_many else child
                    copies.append(replace(production, head=name, body=tuple(body)))
            return heads[key]

        copy(rules.start, (), False)
        return self.of(production for copies in bodies.values() for production in copies)


class LeafCodes:
    """Numbers for the leaves that windows find, which hold for the whole image. 0 is no data."""

    def __init__(self, grammar: TiledGrammar) -> None:
        self._rules, self._numbers = grammar.rules, dict[Path, int]()
        rules, counts = grammar.rules, [0] * len(grammar.rules.options)
        for step, head in rules.schedule[0].tolist():
            counts[head] += 1 if rules.symbol[step] < 0 else counts[rules.symbol[step]]
        self.dtype = np.min_scalar_type(min(counts[rules.start], 2**32 - 1))

    @staticmethod
    def of_parse(parse: Parse) -> tuple[Sequence[Path], Array]:
        """Return a parse's leaves, and each pixel's from 1 on, for `translate`."""
        leaf = parse._leaf.astype(np.min_scalar_type(len(parse._leaves))) + 1
        return parse._leaves.paths, leaf if parse.valid is None else leaf * parse.valid

    def translate(self, paths: Sequence[Path], leaf: Array) -> Array:
        """Return the codes of a window's pixels."""
        numbers = [self._numbers.setdefault(path, len(self._numbers) + 1) for path in paths]
        codes: Array = np.array([0, *numbers], self.dtype)[leaf]
        return codes

    @property
    def columns(self) -> Array:
        """The position of each code's class among the classes, or -1."""
        rules = self._rules
        return np.array([-1, *(rules.columns[~rules.symbol[path[-1]]] for path in self._numbers)])

    @property
    def kinds(self) -> Array:
        """A number for each code's kind of outermost instance, or 0. Touching ones are one."""
        numbers: dict[Any, int] = {None: 0}
        keys = (next(iter(self._instances(path).items()), None) for path in self._numbers)
        return np.array([0, *(numbers.setdefault(key, len(numbers)) for key in keys)], self.dtype)

    def forbidden(self, axis: int) -> Array:
        """Mark the pairs of codes that a nest keeps from touching along an axis."""
        table = np.zeros((len(self._numbers) + 1,) * 2, bool)
        if self._numbers and self._rules.has_layout:
            table[1:, 1:] = kept_apart(leaves_of(self._rules, self._numbers).terms, axis)[0]
        return table

    @property
    def conflicting(self) -> Array:
        """The pairs of codes that are two productions for the same repeated constituent."""
        instances = [{}, *map(self._instances, self._numbers)]
        return np.array(
            [[any(b.get(k, v) != v for k, v in a.items()) for b in instances] for a in instances]
        )

    def _instances(self, path: Path) -> dict[Path, int]:
        """Return the path to each instance around a leaf, outermost first, and its production."""
        rules = self._rules
        taken = [*(rules.production[step] for step in path[1:]), -1]
        return {path[: i + 1]: taken[i] for i, step in enumerate(path) if rules.repeated[step]}
