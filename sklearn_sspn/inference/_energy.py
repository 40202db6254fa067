"""The energy of a parse on a graph.

A parse in progress is a `Labelling`: one leaf of the tree for each node of the graph. `tabulate`
works out what pixels and pairs of neighbours pay in a set of `Leaves`, hard rules included.
`node_cost` and `edge_cost` read that table, and everything else is built on those two. Only the
charges on whole instances lie elsewhere, in `Labelling.energy`.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array, kernel, require_memory
from sklearn_sspn.inference._graph import (
    BACKWARDS,
    CROSSES_OBJECTS,
    FORBIDDEN,
    Graph,
    group_values,
)
from sklearn_sspn.inference._rules import NESTED, STACKED, Path, Rules, Steps

# In the table of conflicts: two leaves may share a parse, or never may.
COMPATIBLE, EVERYWHERE = -2, -1


class Terms(NamedTuple):
    """What is paid in a set of leaves.

    Attributes
    ----------
    column, offset : arrays of shape (n_leaves,)
        Each leaf's class, and the sum of ``cost`` and ``bias`` on the path to it.
    enclosed : uint8 array of shape (n_leaves,)
        The sides on which a nest keeps each leaf from touching anything outside the tree.
    boundary : float64 array of shape (2, n_leaves, n_leaves)
        The boundary between two leaves: along an ordinary edge, and along one between objects.
    forbidden : uint8 array of shape (2, n_leaves, n_leaves)
        The sides on which a hard rule forbids the first leaf to have the second.
    is_hard : bool
        Whether anything is forbidden or enclosed.
    """

    column: Array
    offset: Array
    enclosed: Array
    boundary: Array
    forbidden: Array
    is_hard: bool


def tabulate(paths: Array, steps: Steps) -> tuple[Terms, Array]:
    """Return the terms of the leaves whose steps are the rows of `paths`, each ending in -1.

    Also returns their conflicts. Leaves that need two productions at one node have the depth of the
    innermost instance around that node, or `EVERYWHERE`.
    """
    n = len(paths)
    column, offset = np.empty(n, np.uint32), np.zeros(n)
    # The sides on which nests enclose each leaf: those at each depth or deeper.
    walled = np.zeros((n, paths.shape[1] + 1), np.uint8)
    boundary, forbidden = np.zeros((2, n, n)), np.zeros((2, n, n), np.uint8)
    conflicts = np.full((n, n), COMPATIBLE, np.int8)
    is_hard = _tabulate(paths, steps, column, offset, walled, boundary, forbidden, conflicts)
    return Terms(column, offset, walled[:, 0].copy(), boundary, forbidden, is_hard), conflicts


@kernel()
def _tabulate(
    paths: Array,
    steps: Steps,
    column: Array,
    offset: Array,
    walled: Array,
    boundary: Array,
    forbidden: Array,
    conflicts: Array,
) -> bool:
    is_hard = False
    for a in range(len(paths)):
        for depth in range(paths.shape[1]):
            step = paths[a, depth]
            if step < 0:
                break
            column[a] = -1 - steps.symbol[step]
            offset[a] += steps.cost[step] + steps.bias[step]
            if steps.layout[step] == NESTED and steps.position[step] > 0:
                for above in range(depth + 1):
                    walled[a, above] |= steps.sides[step]
            is_hard |= steps.layout[step] != 0

    for a in range(len(paths)):
        for b in range(len(paths)):
            fork, outermost, innermost = 0, EVERYWHERE, EVERYWHERE
            while paths[a, fork] == paths[b, fork] and paths[a, fork] >= 0:
                if steps.repeated[paths[a, fork]]:
                    outermost, innermost = fork if outermost < 0 else outermost, fork
                fork += 1
            first, second = paths[a, fork], paths[b, fork]
            price, sides = 0.0, 0
            if a != b and steps.production[first] == steps.production[second]:
                # Two constituents of one node.
                price, layout = steps.boundary[first], steps.layout[first]
                gap = steps.position[second] - steps.position[first]
                sides = walled[a, fork + 1] | walled[b, fork + 1]
                if layout == NESTED and abs(gap) > 1:
                    sides |= steps.sides[first]
                elif layout == STACKED:
                    sides |= 1 << (steps.axis[first] + (BACKWARDS if gap > 0 else 0))
            elif a != b:
                # Two productions: those of two instances, or else a conflict.
                price = steps.boundary[paths[a, innermost]] if innermost >= 0 else 0.0
                sides = walled[a, fork] | walled[b, fork]
                if innermost < 0 or innermost != fork - 1:
                    conflicts[a, b] = innermost
            boundary[0, a, b], forbidden[0, a, b] = price, sides
            if outermost >= 0:
                # What would be one instance is two, if the edge lies between objects.
                price = steps.boundary[paths[a, outermost]]
                sides = walled[a, outermost + 1] | walled[b, outermost + 1]
            boundary[1, a, b], forbidden[1, a, b] = price, sides
    return is_hard


@kernel(forceinline=True, _nrt=False)
def node_cost(graph: Graph, terms: Terms, node: int, leaf: int) -> float:
    cost: float = graph.costs[node, terms.column[leaf]] + terms.offset[leaf] * graph.sizes[node]
    return FORBIDDEN if terms.enclosed[leaf] & graph.on_border[node] else cost


@kernel(forceinline=True, _nrt=False)
def edge_cost(graph: Graph, terms: Terms, edge: int, at_u: int, at_v: int, penalty: float) -> float:
    """Return what an edge pays with these leaves at its ends, or `penalty` if it is forbidden."""
    sides = graph.sides[edge]
    layer = np.uint8(sides >= CROSSES_OBJECTS)
    cost: float = terms.boundary[layer, at_u, at_v] * graph.contrast[edge]
    return penalty if terms.forbidden[layer, at_u, at_v] & sides else cost


@kernel()
def node_energies(graph: Graph, terms: Terms, index: Array) -> Array:
    """Return each node's share of the energy: its own cost, and half that of its edges."""
    result = np.zeros(len(index))
    for i in range(len(index)):
        result[i] = node_cost(graph, terms, i, index[i])
    for e in range(len(graph.u)):
        u, v = graph.u[e], graph.v[e]
        if index[u] != index[v] or graph.sides[e] >= CROSSES_OBJECTS:
            half = edge_cost(graph, terms, e, index[u], index[v], FORBIDDEN) / 2
            result[u] += half
            result[v] += half
    return result


@kernel()
def part_energies(
    graph: Graph, terms: Terms, old: Array, new: Array, parts: Array, count: int
) -> Array:
    """Return what each part's nodes and edges would pay if it alone took its leaves in `new`."""
    result = np.zeros(count)
    for i in range(len(new)):
        result[parts[i]] += node_cost(graph, terms, i, new[i])
    for e in range(len(graph.u)):
        u, v = graph.u[e], graph.v[e]
        if parts[u] == parts[v]:
            result[parts[u]] += edge_cost(graph, terms, e, new[u], new[v], FORBIDDEN)
        else:
            result[parts[u]] += edge_cost(graph, terms, e, new[u], old[v], FORBIDDEN)
            result[parts[v]] += edge_cost(graph, terms, e, old[u], new[v], FORBIDDEN)
    return result


@kernel()
def all_costs(graph: Graph, terms: Terms) -> tuple[Array, Array]:
    """Return what each node would pay in each leaf, and each edge in each two."""
    n_leaves = len(terms.column)
    nodes = np.zeros((len(graph.sizes), n_leaves))
    edges = np.zeros((len(graph.u), n_leaves * n_leaves))
    for a in range(n_leaves):
        for i in range(len(nodes)):
            nodes[i, a] = node_cost(graph, terms, i, a)
        for b in range(n_leaves):
            for e in range(len(edges)):
                edges[e, a * n_leaves + b] = edge_cost(graph, terms, e, a, b, FORBIDDEN)
    return nodes, edges


def kept_apart(terms: Terms, axis: int) -> Array:
    """Mark the pairs of leaves that may not touch along an axis, in either order."""
    both = 1 << axis | 1 << BACKWARDS + axis
    apart: Array = terms.forbidden & both == both
    return apart


def inner_outlines(graph: Graph, members: Array, boundaries: Array) -> Array:
    """Return what all edges within each subset of nodes would pay, under each boundary.

    Dividing a subset in two pays its own entry less those of the halves.
    """
    return np.outer(boundaries, (members[:, graph.u] * members[:, graph.v]) @ graph.contrast)


# Sets of leaves up to this size come up again and again, and their tables are small.
_MAX_CACHED = 32


class Leaves:
    """A set of leaves, each named by its path. Make one with `leaves_of`."""

    def __init__(self, rules: Rules, paths: tuple[Path, ...]) -> None:
        self.rules, self.paths = rules, paths

    def __len__(self) -> int:
        return len(self.paths)

    def __reduce__(self) -> tuple[object, ...]:
        return Leaves, (self.rules, self.paths)

    @cached_property
    def steps(self) -> Array:
        """The paths as rows. A last column of -1 lets every depth be followed by another."""
        width = max(map(len, self.paths), default=0) + 1
        rows = [path + (-1,) * (width - len(path)) for path in self.paths]
        return np.array(rows, np.int32).reshape(-1, width)

    @cached_property
    def _tables(self) -> tuple[Terms, Array]:
        task = f"A parse with {len(self):,} leaves"
        require_memory(20 * len(self) ** 2, task, "Use a grammar with fewer constituents.")
        return tabulate(self.steps, self.rules.table)

    @property
    def terms(self) -> Terms:
        """What pixels and pairs of neighbours pay."""
        return self._tables[0]

    def conflicts(self, depth: int = EVERYWHERE) -> Array:
        """Mark pairs of leaves that need two productions at one node.

        They cannot share a parse or, with `depth`, an instance repeated at that depth.
        """
        conflicts: Array = self._tables[1] == depth
        return conflicts

    def clash(self, a: int, b: int) -> bool:
        """Tell whether two leaves need two productions at one node, if they touch."""
        return bool(self._tables[1][a, b] != COMPATIBLE)

    @cached_property
    def kinds(self) -> dict[int, Array]:
        """Each leaf's kind at each depth of repetition, or -1 if it is not repeated there.

        Touching leaves of one kind are one instance.
        """
        rules, kinds = self.rules, dict[int, Array]()
        numbers: dict[tuple[Path, int], int] = {}
        for leaf, path in enumerate(self.paths if rules.has_instances else ()):
            for depth, step in enumerate(path):
                if rules.repeated[step]:
                    production = rules.production[path[depth + 1]] if path[depth + 1 :] else -1
                    kind = numbers.setdefault((path[: depth + 1], production), len(numbers))
                    kinds.setdefault(depth, np.full(len(self), -1, np.int32))[leaf] = kind
        return dict(sorted(kinds.items()))

    def under(self, prefix: Path) -> Array:
        """Mark the leaves whose paths start with `prefix`."""
        return np.array([path[: len(prefix)] == prefix for path in self.paths])


_cached_leaves = lru_cache(maxsize=1024)(Leaves)


def leaves_of(rules: Rules, paths: Iterable[Path]) -> Leaves:
    """Return the leaves with these paths."""
    paths = tuple(paths)
    return (_cached_leaves if len(paths) <= _MAX_CACHED else Leaves)(rules, paths)


class Labelling(NamedTuple):
    """The leaf of each node of a graph, as uint32. Leaves that no node takes are allowed."""

    leaves: Leaves
    leaf: Array

    def take(self, nodes: Array) -> "Labelling":
        """Return the labelling of the given nodes, such as those of a finer graph."""
        return Labelling(self.leaves, self.leaf.take(nodes))

    def merged(self, groups: Array, n_groups: int) -> "Labelling":
        """Return the labelling of groups of nodes, each of which lies in one leaf."""
        return Labelling(self.leaves, group_values(self.leaf, groups, n_groups))

    def classes(self) -> Array:
        """Return each node's column of the costs."""
        return self.leaves.terms.column.take(self.leaf)

    def used(self) -> Array:
        """Mark the leaves that some node takes."""
        return np.bincount(self.leaf, minlength=len(self.leaves)) > 0

    def pruned(self, depth: int = 0) -> "Labelling":
        """Drop the empty leaves, and the first `depth` steps of the others."""
        used = self.used()
        paths = [path[depth:] for path in compress(self.leaves.paths, used.tolist())]
        if depth == 0 and len(paths) == len(used):
            return self
        numbers = used.cumsum(dtype=np.uint32) - used
        return Labelling(leaves_of(self.leaves.rules, paths), numbers.take(self.leaf))

    def extended(self, paths: Sequence[Path]) -> tuple["Labelling", Array]:
        """Add leaves. Return the same parse, and the numbers of `paths` among its leaves."""
        number = {path: leaf for leaf, path in enumerate(self.leaves.paths)}
        numbers = np.array([number.setdefault(path, len(number)) for path in paths], np.uint32)
        return Labelling(leaves_of(self.leaves.rules, number), self.leaf), numbers

    def same_as(self, other: "Labelling") -> bool:
        """Tell whether two labellings are one parse."""
        return np.array_equal(self.leaf, self.extended(other.leaves.paths)[1].take(other.leaf))

    def node_energies(self, graph: Graph) -> Array:
        """Return each node's share of the energy, not counting what instances pay."""
        return node_energies(graph, self.leaves.terms, self.leaf)

    def instances(self, graph: Graph, depth: int) -> tuple[Array, Array]:
        """Split the graph into instances repeated at `depth`, and connected rests.

        Returns each node's part, and each part's repeated step, which is -1 for a rest.
        """
        kinds = self.leaves.kinds[depth]
        parts, n_parts = graph.components(kinds.take(self.leaf))
        steps = np.where(kinds >= 0, self.leaves.steps[:, depth], -1)
        return parts, group_values(steps.take(self.leaf), parts, n_parts)

    def siblings(self, graph: Graph, depth: int, parts: Array, n_parts: int) -> Array:
        """Give one number to the instances at `depth` of one constituent of one node."""
        leaves = self.leaves
        numbers: dict[Path, int] = {}
        prefix = np.array([numbers.setdefault(p[: depth + 1], len(numbers)) for p in leaves.paths])
        holder = np.zeros(graph.n_nodes, np.int64)
        for outer, kinds in leaves.kinds.items():
            if outer < depth:
                around = self.instances(graph, outer)[0]
                holder = np.where(kinds.take(self.leaf) >= 0, around, holder)
        keys = group_values(holder * len(numbers) + prefix.take(self.leaf), parts, n_parts)
        return np.unique(keys, return_inverse=True)[1]

    def energy(self, graph: Graph) -> float:
        """Return the energy. Each breach of the model adds `FORBIDDEN`."""
        leaves, table = self.leaves, self.leaves.rules.table
        energy = float(self.node_energies(graph).sum())
        for depth in leaves.kinds:
            parts, steps = self.instances(graph, depth)
            energy += float(table.each[steps[graph.closed(parts, len(steps))]].sum())
            most = np.where(steps < 0, np.inf, table.most[steps])
            if most.min() < len(steps):
                siblings = self.siblings(graph, depth, parts, len(steps))
                energy += FORBIDDEN * np.count_nonzero(np.bincount(siblings)[siblings] > most)
            if (conflicts := leaves.conflicts(depth)).any():
                present = np.zeros((len(steps), len(leaves)), bool)
                present[parts, self.leaf] = True
                energy += FORBIDDEN * np.count_nonzero((present @ conflicts) & present)
        return energy


def is_finite(energy: float) -> bool:
    """Tell whether an energy is that of a parse that breaks no rule."""
    return energy < FORBIDDEN / 2


def is_lower(energy: float, than: float) -> bool:
    """Tell whether an energy is lower than another by more than rounding error."""
    return energy + 1e-10 * abs(energy) < than


def with_empty_leaves(parse: Labelling) -> Labelling:
    """Return the same parse, with the empty leaves that could join its tree."""
    parse = parse.pruned()
    return Labelling(add_empty_leaves(parse.leaves), parse.leaf)


@lru_cache(maxsize=32)
def add_empty_leaves(leaves: Leaves) -> Leaves:
    """Return `leaves`, followed by the empty leaves that could join them."""
    paths = dict.fromkeys([*leaves.paths, *_empty_leaves(leaves)])
    if leaves.rules.has_layout:
        paths |= dict.fromkeys(_empty_layers(leaves.rules, list(paths)))
    return leaves_of(leaves.rules, paths)


def _empty_leaves(leaves: Leaves) -> list[Path]:
    """List some of the empty leaves, of which there can be exponentially many.

    A constituent with no choice below it, or a repeated one, offers its cheapest leaf of each
    class. Of all others, the cheapest of each class is taken.
    """
    rules = leaves.rules
    taken = _prefixes(list(leaves.paths))
    tree_nodes = sorted({(prefix[:-1], rules.production[prefix[-1]]) for prefix in taken})
    empty: list[Path] = []
    cheapest: dict[int, tuple[float, Path]] = {}
    for prefix, production in tree_nodes:
        for step in rules.steps[production]:
            symbol = rules.symbol[step]
            if symbol >= 0 and rules.repeated[step]:
                for first in (s for option in rules.options[symbol] for s in rules.steps[option]):
                    empty += [(*prefix, step, *p) for _, p in rules.routes(first).values()]
            elif (*prefix, step) in taken:
                continue
            elif not rules.leads_to_choice(step):
                empty += [prefix + path for _, path in rules.routes(step).values()]
            else:
                above = sum(map(rules.pixel_cost, prefix))
                for column, (cost, path) in rules.routes(step).items():
                    route = (above + cost, prefix + path)
                    cheapest[column] = min(route, cheapest.get(column, route))
    return empty + [path for _, path in cheapest.values()]


def _empty_layers(rules: Rules, paths: list[Path]) -> list[Path]:
    """List a leaf for each layer of a nest or stack that has none, so that it can be crossed."""
    taken, added = _prefixes(paths), []
    for prefix, production in sorted({(p[:-1], rules.production[p[-1]]) for p in taken}):
        for step in rules.steps[production] if rules.layout[production] else ():
            if (path := (*prefix, step)) not in taken:
                added.append(path + rules.outermost(rules.symbol[step]))
    return added


def _prefixes(paths: list[Path]) -> set[Path]:
    return {path[: depth + 1] for path in paths for depth in range(len(path))}
