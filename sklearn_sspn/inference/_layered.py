"""Cells for grammars with nests and stacks, which ordinary cells alone would serve badly.

A wall must be able to be one pixel thick, also where the costs show none. So the cells are divided
by a parse that ignores the layouts, and divided finely where that parse lacks a wall. Under a stack
they start as plain blocks, since two ragged cells that each lie above the other would have to share
a layer.
"""

from functools import lru_cache, reduce

import numpy as np

from sklearn_sspn._utils import Array, neighbours
from sklearn_sspn.inference._graph import ALL_SIDES, spread
from sklearn_sspn.inference._grid import Grid
from sklearn_sspn.inference._labelling import leaves_of
from sklearn_sspn.inference._lattice import BETWEEN, Lattice
from sklearn_sspn.inference._pyramid import Pyramid
from sklearn_sspn.inference._rules import STACKED, Rules
from sklearn_sspn.inference._vacancies import completed

# The sides of the fine and the coarse blocks, in pictures and in volumes.
_BLOCKS = {2: (4, 32), 3: (2, 8)}


def build_layered_pyramid(
    grid: Grid, rules: Rules, plain: Pyramid, guide: Array, apart: Array | None
) -> Pyramid:
    """Return cells for `rules`, from `plain` ones and each pixel's class in `guide`.

    Pixels that differ in `apart` never share a cell.
    """
    lattice = grid.lattice
    bonds = lattice.bonds(guide)
    if apart is not None:
        bonds &= lattice.bonds(apart)
    if STACKED in rules.layout:
        fine, coarse = (bonds & lattice.bonds(block=n) for n in _BLOCKS[rules.n_axes])
    else:
        tops = reduce(np.take, plain.groups[::-1])
        fine, coarse = (bonds & lattice.bonds(own) for own in (plain.groups[0], tops))
    if rules.n_walls and (near := _missing_walls(lattice, rules, guide)).any():
        for ring in range((rules.n_walls + 1) // 2):
            near = _widened(near) if ring else near
            coarse &= lattice.bonds(near.ravel())
        fine &= lattice.bonds(near.ravel()) * ~near.ravel()
    (cells, n_cells), (top, n_top) = lattice.connect(fine), lattice.connect(coarse)
    graph, base = grid.contract(cells, n_cells)
    groups = spread(top, cells, n_cells)
    return Pyramid([graph, graph.contract(groups, n_top)], [cells, groups], base)


def _missing_walls(lattice: Lattice, rules: Rules, guide: Array) -> Array:
    """Mark the pixels that touch a class which a nest keeps away from theirs."""
    barred, found = _barred_classes(rules), np.zeros(len(guide), bool)
    for axis, stride in enumerate(lattice.strides):
        parted = lattice.links[:-stride] >> (BETWEEN + axis) & 1
        p = ((guide[:-stride] != guide[stride:]) | parted.view(bool)).nonzero()[0]
        p = p[barred[parted[p], guide[p], guide[p + stride]] & (lattice.links[p] >> axis & 1 > 0)]
        found[p] = found[p + stride] = True
    return found.reshape(lattice.shape)


@lru_cache(maxsize=16)
def _barred_classes(rules: Rules) -> Array:
    """Mark pairs of classes with leaves that may not touch: within an object, and between two."""
    firsts = [rules.steps[production][0] for production in rules.options[rules.start]]
    leaves = completed(leaves_of(rules, [(s, *rules.outermost(rules.symbol[s])) for s in firsts]))
    layer, a, b = (leaves.terms.barred == ALL_SIDES).nonzero()
    barred = np.zeros((2, len(rules.columns), len(rules.columns)), bool)
    barred[layer, leaves.terms.column[a], leaves.terms.column[b]] = True
    return barred


def _widened(marked: Array) -> Array:
    """Add the neighbours of the marked pixels, also the diagonal ones."""
    marked = marked.copy()
    for first, second in map(neighbours, range(marked.ndim)):
        marked[first] |= marked[second]
        marked[second] |= marked[first]
    return marked
