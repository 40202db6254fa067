"""A parse as the search holds it: one leaf of the tree for each node of a graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_sspn._utils import Array, require_memory
from sklearn_sspn.inference._graph import Graph, spread
from sklearn_sspn.inference._rules import Path, Rules

_COMPATIBLE, _EVERYWHERE = -2, -1


class Leaves:
    """A set of leaves, with what a pixel pays in each and what a pair of neighbours pays."""

    def __init__(self, rules: Rules, paths: Sequence[Path]) -> None:
        self.rules, self.paths = rules, list(paths)
        self.column = np.array([~rules.symbol[path[-1]] for path in paths])
        # A last column of -1 lets every depth be followed by another.
        self.steps = np.full((len(paths), max(map(len, paths)) + 1), -1)
        for row, path in zip(self.steps, paths, strict=True):
            row[: len(path)] = path
        self.productions = np.array([*rules.production, -1])[self.steps]
        self.repeated = np.array([*rules.repeated, False])[self.steps]
        self.offset = np.append(rules.cost, 0.0)[self.productions].sum(axis=1)

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        require_memory(
            len(self) ** 2 * (48 + self.steps.shape[1]),
            f"A parse with {len(self):,} leaves",
            "Use a grammar with fewer constituents.",
        )
        rows = np.arange(len(self))[:, None]
        fork = (self.steps[:, None] != self.steps).argmax(axis=2)
        production = self.productions[rows, fork]
        agree = production == production.T
        depths = np.where(self.repeated, np.arange(self.steps.shape[1]), _EVERYWHERE)
        holder = np.maximum.accumulate(depths, axis=1)[rows, np.maximum(fork - 1, 0)]
        holder[fork == 0] = _EVERYWHERE
        separator = np.where(agree, production, self.productions[rows, holder])
        np.fill_diagonal(separator, -1)
        distinct_instances = (holder == fork - 1) & (fork > 0)
        return separator, np.where(agree | distinct_instances, _COMPATIBLE, holder)

    @property
    def separator(self) -> Array:
        """The production of the node that separates each two leaves, or -1."""
        return self._pairs[0]

    @cached_property
    def pair(self) -> Array:
        """The boundary between each two leaves."""
        boundaries: Array = np.append(self.rules.boundary, 0.0)[self.separator]
        return boundaries

    def conflicts(self, depth: int = _EVERYWHERE) -> Array:
        """Mark pairs of leaves that need two productions at one node.

        They cannot share a parse or, with `depth`, an instance repeated at that depth.
        """
        conflicts: Array = self._pairs[1] == depth
        return conflicts

    def kinds(self, depth: int) -> Array:
        """Give each leaf a kind. Touching leaves of one kind are one instance.

        Leaves that are not in an instance repeated at `depth` get -1.
        """
        keys = np.column_stack([self.steps[:, : depth + 1], self.productions[:, depth + 1]])
        numbers: dict[bytes, int] = {}
        kinds = [numbers.setdefault(key.tobytes(), len(numbers)) for key in keys]
        return np.where(self.repeated[:, depth], kinds, -1)

    def instance_depths(self) -> list[int]:
        """Return the depths at which some leaf passes through a repeated constituent."""
        return [int(depth) for depth in self.repeated.any(axis=0).nonzero()[0]]

    def unary(self, graph: Graph, index: Array, nodes: Array | None = None) -> Array:
        """Return what `nodes` (all by default) pay for lying in the leaves `index`."""
        if nodes is None:
            nodes = np.arange(len(graph))
        costs = graph.costs.take(nodes * graph.costs.shape[1] + self.column[index])
        unary: Array = costs + self.offset[index] * graph.sizes[nodes]
        return unary

    def pairwise(self, first: Array, second: Array) -> Array:
        """Return the boundaries between the leaves `first` and `second`."""
        boundaries: Array = self.pair.take(first * len(self) + second)
        return boundaries


@dataclass(frozen=True)
class Labelling:
    """The leaf of each node of a graph. Leaves that no node takes are allowed."""

    leaves: Leaves
    index: Array

    def take(self, nodes: Array) -> "Labelling":
        """Return the labelling of the given nodes, such as those of a finer graph."""
        return Labelling(self.leaves, self.index[nodes])

    def merged(self, groups: Array, n_groups: int) -> "Labelling":
        """Return the labelling of groups of nodes, each of which lies in one leaf."""
        return Labelling(self.leaves, spread(self.index, groups, n_groups).astype(np.intp))

    def used(self) -> Array:
        """Mark the leaves that some node takes."""
        return np.bincount(self.index, minlength=len(self.leaves)) > 0

    def pruned(self, depth: int = 0) -> "Labelling":
        """Drop the empty leaves, and the first `depth` steps of the others."""
        used = self.used()
        if depth == 0 and used.all():
            return self
        paths = [self.leaves.paths[leaf][depth:] for leaf in used.nonzero()[0]]
        return Labelling(Leaves(self.leaves.rules, paths), (np.cumsum(used) - 1)[self.index])

    def extended(self, paths: Sequence[Path]) -> tuple["Labelling", Array]:
        """Add leaves. Return the same parse, and the numbers of `paths` among its leaves."""
        number = {path: leaf for leaf, path in enumerate(self.leaves.paths)}
        numbers = np.array([number.setdefault(path, len(number)) for path in paths], np.intp)
        if len(number) == len(self.leaves):
            return self, numbers
        return Labelling(Leaves(self.leaves.rules, list(number)), self.index), numbers

    def grafted(self, nodes: Array, prefix: Path, subtree: "Labelling") -> "Labelling":
        """Replace the parse of `nodes` with `subtree`, hung at the end of `prefix`."""
        result, numbers = self.extended([prefix + path for path in subtree.leaves.paths])
        index = self.index.copy()
        index[nodes] = numbers[subtree.index]
        return Labelling(result.leaves, index).pruned()

    def outline_energy(self, graph: Graph) -> float:
        """Return the part of the energy that the boundaries make up."""
        boundaries = self.leaves.pairwise(self.index[graph.u], self.index[graph.v])
        return float((boundaries * graph.contrast).sum())

    def instances(self, graph: Graph, depth: int) -> tuple[Array, Array]:
        """Split the graph into instances repeated at `depth`, and connected rests.

        Returns each node's part, and for each part its holder's production (-1 for a rest).
        """
        parts, n_parts = graph.components(self.leaves.kinds(depth)[self.index])
        holders = np.where(self.leaves.repeated[:, depth], self.leaves.productions[:, depth], -1)
        return parts, spread(holders[self.index], parts, n_parts)

    def energy(self, graph: Graph) -> float:
        """Return the energy, which is infinite if a node of an instance has two productions."""
        leaves = self.leaves
        energy = float(leaves.unary(graph, self.index).sum()) + self.outline_energy(graph)
        for depth in leaves.instance_depths():
            parts, holders = self.instances(graph, depth)
            energy += float(leaves.rules.each[holders[holders >= 0]].sum())
            if (conflicts := leaves.conflicts(depth)).any():
                present = np.zeros((len(holders), len(leaves)), bool)
                present[parts, self.index] = True
                if ((present @ conflicts) & present).any():
                    return np.inf
        return energy

    def children(self, graph: Graph, nodes: Array, depth: int) -> Iterator[tuple[int, Array]]:
        """Yield the step to, and the nodes of, each child of the tree node that holds `nodes`."""
        steps = self.leaves.steps[self.index[nodes], depth]
        for step in np.bincount(steps).nonzero()[0].tolist():
            members = nodes[steps == step]
            if not self.leaves.rules.repeated[step]:
                yield step, members
                continue
            kinds = self.leaves.productions[self.index[members], depth + 1]
            parts, _ = graph.subgraph(members).components(kinds)
            order = np.argsort(parts, kind="stable")
            for part in np.split(members[order], np.cumsum(np.bincount(parts))[:-1]):
                yield step, part
