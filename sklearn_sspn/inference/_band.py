"""Move outlines to the pixel, with one cut over a narrow band around all of them."""

import numpy as np

from sklearn_sspn._utils import Array, neighbours, padded
from sklearn_sspn.inference._fusion import fuse
from sklearn_sspn.inference._grid import Grid
from sklearn_sspn.inference._labelling import Labelling, Leaves

_RADIUS = 3
_MAX_PASSES = 6
# An outline of less contrast than this is nearly free where it is, so no band starts from it.
_SETTLED = 0.01
# Another pass is made while the last one gained this share of the outlines' energy.
_ENOUGH = 0.05


def refine_outlines(grid: Grid, labelling: Labelling) -> Labelling:
    """Let each pixel near an outline choose between its leaf and the one across the outline."""
    index = labelling.index.copy()
    for tile in grid.tiles():
        # The margin lets outlines that run along a seam move too.
        window, _ = padded(tile, 2 * _RADIUS, grid.shape)
        movable = np.zeros(index[window].shape, bool)
        movable[
            tuple(
                slice(int(span.start > 0), -1 if span.stop < length else None)
                for span, length in zip(window, grid.shape, strict=True)
            )
        ] = True
        for turn in range(_MAX_PASSES):
            if not _pass(grid.window(window), labelling.leaves, index[window], movable, turn):
                break
    return Labelling(labelling.leaves, index)


def _pass(grid: Grid, leaves: Leaves, index: Array, movable: Array, turn: int) -> bool:
    """Improve `index` in place, and tell whether another pass looks worthwhile."""
    proposal = np.where(movable, _across(index, grid.contrast, reverse=turn % 2 == 1), index)
    graph, pixels = grid.subgraph(proposal != index)
    now, other = index[pixels].astype(np.intp), proposal[pixels].astype(np.intp)
    # Ordering both options alike on either side of an outline makes its edges submodular.
    moved, gain = fuse(graph, leaves, now, np.minimum(now, other), np.maximum(now, other))
    index[pixels] = moved
    return gain > _ENOUGH * Labelling(leaves, now).outline_energy(graph)


def _across(index: Array, contrast: Array, reverse: bool) -> Array:
    """Return each pixel's nearest other leaf within the band, and its own leaf elsewhere."""
    moves = []
    for axis, weights in enumerate(contrast):
        first, second = neighbours(axis)
        passable = (weights[first] >= _SETTLED) | (index[first] == index[second])
        moves += [(first, second, passable), (second, first, passable)]
    nearest = index.copy()
    for _ in range(_RADIUS):
        source = nearest.copy()
        for here, there, passable in moves[::-1] if reverse else moves:
            found = (nearest[here] == index[here]) & (source[there] != index[here]) & passable
            np.copyto(nearest[here], source[there], where=found)
    return nearest
