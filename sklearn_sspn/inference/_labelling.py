"""A parse in progress: one leaf of the tree for each node of a graph."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array, require_memory
from sklearn_sspn.inference._energy import EVERYWHERE, Terms, shares, tabulate
from sklearn_sspn.inference._graph import FORBIDDEN, Graph, spread
from sklearn_sspn.inference._rules import Path, Rules

# Sets of leaves up to this size come up again and again, and their tables are small.
_MAX_REMEMBERED = 32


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


_remembered = lru_cache(maxsize=1024)(Leaves)


def leaves_of(rules: Rules, paths: Iterable[Path]) -> Leaves:
    """Return the leaves with these paths."""
    paths = tuple(paths)
    return (_remembered if len(paths) <= _MAX_REMEMBERED else Leaves)(rules, paths)


class Labelling(NamedTuple):
    """The leaf of each node of a graph, as uint32. Leaves that no node takes are allowed."""

    leaves: Leaves
    leaf: Array

    def take(self, nodes: Array) -> "Labelling":
        """Return the labelling of the given nodes, such as those of a finer graph."""
        return Labelling(self.leaves, self.leaf.take(nodes))

    def merged(self, groups: Array, n_groups: int) -> "Labelling":
        """Return the labelling of groups of nodes, each of which lies in one leaf."""
        return Labelling(self.leaves, spread(self.leaf, groups, n_groups))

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

    def shares(self, graph: Graph) -> Array:
        """Return each node's share of the energy, not counting what instances pay."""
        return shares(graph, self.leaves.terms, self.leaf)

    def instances(self, graph: Graph, depth: int) -> tuple[Array, Array]:
        """Split the graph into instances repeated at `depth`, and connected rests.

        Returns each node's part, and each part's repeated step, which is -1 for a rest.
        """
        kinds = self.leaves.kinds[depth]
        parts, n_parts = graph.components(kinds.take(self.leaf))
        steps = np.where(kinds >= 0, self.leaves.steps[:, depth], -1)
        return parts, spread(steps.take(self.leaf), parts, n_parts)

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
        keys = spread(holder * len(numbers) + prefix.take(self.leaf), parts, n_parts)
        return np.unique(keys, return_inverse=True)[1]

    def energy(self, graph: Graph) -> float:
        """Return the energy. Each breach of the model adds `FORBIDDEN`."""
        leaves, table = self.leaves, self.leaves.rules.table
        energy = float(self.shares(graph).sum())
        for depth in leaves.kinds:
            parts, steps = self.instances(graph, depth)
            energy += float(table.each[steps].sum())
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
