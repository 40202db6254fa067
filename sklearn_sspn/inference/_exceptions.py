"""Exceptions: regions that break a grammar's rules, at a price.

The search keeps every rule. If the costs then speak strongly against its result somewhere, the
image is parsed again without any rule. Each patch in which the two parses differ becomes an
exception if it gains more than its price. It takes ordinary leaves, so it is part of the tree.
"""

from itertools import product

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar, Production
from sklearn_sspn.inference._energy import Labelling, add_empty_leaves
from sklearn_sspn.inference._evidence import Price, sure_regions
from sklearn_sspn.inference._graph import (
    CROSSES_OBJECTS,
    Grid,
    connected_components,
    group_values,
    look_up,
)
from sklearn_sspn.inference._instances import exceeds_most, repeated_paths
from sklearn_sspn.inference._rules import Path


def price_of(grammar: Grammar) -> Price | None:
    """Return the price of an exception, or None if the rules are absolute."""
    first = grammar.productions[0]
    return None if first.exception is None else Price(first.exception, first.margin or 0.0)


def may_gain(grid: Grid, parse: Labelling, price: Price) -> bool:
    """Tell, in one pass over the costs, whether some region could pay for an exception."""
    terms, least = parse.leaves.terms, parse.leaves.rules.least_costs
    lattice = grid.lattice
    regions = sure_regions(
        lattice, grid.costs, parse.leaf, terms.column, terms.offset, least, price.margin
    )
    return bool((regions.evidence > price.once).any())


class Patches:
    """The connected regions in which a parse differs from the `classes` of one without rules.

    Attributes
    ----------
    sizes, gains : ndarray of shape (n_patches,)
        Their pixels, and the energy that each would save as an exception, before its price.
    """

    def __init__(self, grid: Grid, parse: Labelling, classes: Array) -> None:
        leaves, terms = parse.leaves, parse.leaves.terms
        keys = parse.leaf.astype(np.uint32) * np.uint32(grid.costs.shape[1]) + classes
        self._groups, n_groups = grid.lattice.components(keys)
        self.graph = graph = grid.contract(self._groups, n_groups)[0]
        leaf = group_values(parse.leaf, self._groups, n_groups).astype(np.uint32)
        self.parse, self._classes = (
            Labelling(leaves, leaf),
            group_values(classes, self._groups, n_groups),
        )

        old, new, u, v = self.parse.classes(), self._classes, graph.u, graph.v
        differs, nodes = old != new, np.arange(n_groups)
        within = differs[u] & differs[v]
        parts, _ = connected_components(u[within], v[within], n_groups)
        self.patch = np.full(n_groups, -1)
        self.patch[differs] = np.unique(parts[differs], return_inverse=True)[1]

        offsets = terms.offset[leaf] - leaves.rules.least_costs[new]
        at_nodes = graph.costs[nodes, old] - graph.costs[nodes, new] + offsets * graph.sizes
        before = terms.boundary[graph.sides // CROSSES_OBJECTS, leaf[u], leaf[v]]
        at_edges = (before - leaves.rules.least_boundary * (new[u] != new[v])) * graph.contrast
        owners = np.concatenate([self.patch, np.maximum(self.patch[u], self.patch[v])])
        self.gains = np.bincount(owners + 1, np.concatenate([at_nodes, at_edges]))[1:]
        self.sizes = np.bincount(self.patch + 1, graph.sizes)[1:]

    def numbers(self, pixels: Array | slice = np.s_[:]) -> Array:
        """Return the patch of some pixels, given by their flat indices, or -1."""
        return look_up(np.append(self.patch, -1), self._groups[pixels])

    def classes(self) -> Array:
        """Return each pixel's column of the costs without the rules, or -1 without data."""
        columns = np.take(self.parse.leaves.rules.columns, self._classes)
        return look_up(np.append(columns, -1), self._groups)

    def taken(self, nodes: Array) -> Labelling:
        """Return the parse of the graph in which the marked nodes take their other classes."""
        # Where the tree has a leaf of the class or has room for one, that breaks the fewest rules.
        leaves = add_empty_leaves(self.parse.pruned().leaves)
        paths = {k: path for k, (_, path) in leaves.rules.cheapest.items()}
        paths |= zip(leaves.terms.column.tolist()[::-1], leaves.paths[::-1], strict=True)
        parse, leaf_of = self.parse.extended([paths[k] for k in sorted(paths)])
        return Labelling(parse.leaves, np.where(nodes, leaf_of[self._classes], parse.leaf)).pruned()

    def excepted(self, chosen: Array, price: Price) -> tuple[Labelling, Array, float]:
        """Make exceptions. Return the pixels' parse, the exceptions' pixels, and what is saved."""
        graph, nodes = self.graph, np.append(chosen, False)[self.patch]
        saved = float((self.gains - price.of(self.sizes))[chosen].sum())
        near = nodes.copy()
        near[graph.u[nodes[graph.v]]] = near[graph.v[nodes[graph.u]]] = True
        for depth in self.parse.leaves.kinds:
            parts, steps = self.parse.instances(graph, depth)
            saved += float(self.parse.leaves.rules.table.each[steps[np.unique(parts[near])]].sum())
        leaves, leaf = self.taken(nodes)
        leaf = look_up(np.append(leaf, 0).astype(np.min_scalar_type(len(leaves))), self._groups)
        pixels = np.flatnonzero(look_up(np.append(nodes, False), self._groups))
        return Labelling(leaves, leaf), pixels, saved


def broken_rule(patches: Patches, number: int) -> str | None:
    """Name a rule that stands in the way of one patch, if any does."""
    graph, nodes = patches.graph, patches.patch == number
    parse = patches.taken(nodes)
    leaves, rules = parse.leaves, parse.leaves.rules
    near = nodes[graph.u] | nodes[graph.v]
    first, second, sides = parse.leaf[graph.u[near]], parse.leaf[graph.v[near]], graph.sides[near]
    inside = np.unique(parse.leaf[nodes]).tolist()

    def along(*paths: Path) -> list[Production]:
        """List the productions on some paths, the deepest first."""
        steps = sorted(((-i, step) for path in paths for i, step in enumerate(path)))
        return [rules.grammar.productions[rules.production[step]] for _, step in steps]

    def named(production: Production, key: str) -> str:
        value = getattr(production, key)
        bare = Production(production.head, production.body)
        return f"the rule {key}={f'{value:g}' if key == 'each' else value} of '{bare}'"

    pairs = [pair for pair in product(inside, range(len(leaves))) if leaves.conflicts()[pair]]
    pairs += [(a, b) for a, b in zip(first, second, strict=True) if leaves.clash(a, b)]
    for a, b in pairs[:1]:
        fork = next(s for s, t in zip(leaves.paths[a], leaves.paths[b], strict=False) if s != t)
        return f"the rule that {along((fork,))[0].head} is just one of its alternatives"
    for prefix in repeated_paths(parse):
        if exceeds_most(graph, parse, prefix) and not exceeds_most(graph, patches.parse, prefix):
            return named(along(prefix)[0], "most")
    is_broken = leaves.terms.forbidden[sides // CROSSES_OBJECTS, first, second] & sides > 0
    for a, b in zip(first[is_broken][:1], second[is_broken][:1], strict=True):
        return named(next(p for p in along(leaves.paths[a], leaves.paths[b]) if p.layout), "layout")
    # The patch may be an instance, or cut one in two, or be one more beside other exceptions.
    paths = [leaves.paths[leaf] for leaf in (*inside, *np.unique([first, second]))]
    keys = product(("each", "most"), along(*paths))
    return next((named(p, key) for key, p in keys if getattr(p, key)), None)
