"""The nodes of a finished parse, as arrays: level by level, over regions that no node divides."""

from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array
from sklearn_sspn.inference._graph import spread
from sklearn_sspn.inference._labelling import Leaves
from sklearn_sspn.inference._lattice import HAS_DATA, Lattice, look_up


class Level(NamedTuple):
    """The nodes at one depth, in the order of their parents.

    `owner` is each region's node, or -1 if its path has ended. The others have an entry per node.
    """

    owner: Array
    parent: Array
    leaf: Array
    size: Array


class Tree:
    """The tree of a labelling of the pixels."""

    def __init__(self, lattice: Lattice, leaves: Leaves, leaf: Array) -> None:
        self.shape = lattice.shape
        if leaves.kinds:
            self.regions, n_regions = lattice.components(leaf)
            self.leaf = spread(leaf, self.regions, n_regions)
        else:
            self.regions = np.where(lattice.links >= HAS_DATA, leaf, np.int32(-1))
            self.leaf = np.arange(n_regions := len(leaves))
        sizes = np.bincount(self.regions + 1, minlength=n_regions + 1)[1:]
        owner = np.where(sizes > 0, 0, -1)
        root_leaf = self.leaf[sizes > 0][:1] if sizes.any() else np.zeros(1, int)
        self.levels = [Level(owner, np.full(1, -1), root_leaf, sizes.sum(keepdims=True))]
        for depth, steps in enumerate(leaves.steps.T):
            part = np.zeros(n_regions, np.int64)
            if (kinds := leaves.kinds.get(depth)) is not None:
                parts, _ = lattice.components(look_up(kinds, leaf))
                part = spread(parts, self.regions, n_regions) * (kinds[self.leaf] >= 0)
            keys = np.column_stack([owner, steps[self.leaf], part])
            goes_on = ((owner >= 0) & (keys[:, 1] >= 0)).nonzero()[0]
            order = goes_on[np.lexsort(keys[goes_on].T[::-1])]
            is_first = np.diff(keys[order], axis=0, prepend=-1).any(axis=1)
            owner, firsts = np.full(n_regions, -1), order[is_first]
            owner[order] = is_first.cumsum() - 1
            size = np.bincount(owner[order], sizes[order]).astype(np.int64)
            self.levels.append(Level(owner, keys[firsts, 0], self.leaf[firsts], size))

    def children(self, depth: int, node: int) -> range:
        """Return the children of a node, which are nodes of the next level."""
        return range(*self.levels[depth + 1].parent.searchsorted([node, node + 1]))

    def paint(self, values: Array) -> Array:
        """Return an image with a value for each region, and zeros where there are no data."""
        return look_up(np.append(values, np.zeros(1, values.dtype)), self.regions).reshape(
            self.shape
        )

    def number(self, depths: Array) -> Array:
        """Map the node at the given depth above each leaf, from 1 in the order of a walk.

        Leaves whose depth is -1 get 0.
        """
        owners = np.array([level.owner for level in self.levels])
        order = np.lexsort(owners[::-1])
        order = order[(depths[self.leaf[order]] >= 0) & (owners[0, order] >= 0)]
        depth = depths[self.leaf[order]]
        numbers = np.zeros(len(self.leaf), np.int32)
        numbers[order] = np.diff([depth, owners[depth, order]], prepend=-1).any(axis=0).cumsum()
        return self.paint(numbers)
