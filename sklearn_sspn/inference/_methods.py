"""The three ways to put an image on a graph and search it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array, require_memory
from sklearn_sspn.inference import _band, _sweep
from sklearn_sspn.inference._graph import Graph, spread
from sklearn_sspn.inference._grid import Grid
from sklearn_sspn.inference._labelling import Labelling, Leaves, is_finite, is_lower
from sklearn_sspn.inference._lattice import look_up
from sklearn_sspn.inference._layered import build_layered_pyramid
from sklearn_sspn.inference._pyramid import TOP_CELLS, Pyramid, build_pyramid
from sklearn_sspn.inference._rules import Rules
from sklearn_sspn.inference._search import Best, search, settle

# Productions are chosen on the finest graph that has no more nodes than this, if there is one.
_SEARCHED_CELLS = 1200


class Result(NamedTuple):
    """The leaf of each pixel, and the falling energies of the parses on the way to it."""

    leaves: Leaves
    leaf: Array
    history: list[float]


def parse_pixels(grid: Grid, rules: Rules, start: Labelling | None) -> Result:
    """Search with one node per pixel."""
    n_pixels, n_classes = grid.costs.shape
    require_memory(
        n_pixels * (16 * n_classes + 100 + 220 * len(grid.lattice.shape)),
        f"Parsing {n_pixels:,} pixels at full resolution",
        "Use method='multiscale', or a smaller image.",
    )
    return _parse_groups(grid, np.zeros(n_pixels, np.uint8), rules, start)


def parse_superpixels(grid: Grid, rules: Rules, start: Labelling | None, segments: Array) -> Result:
    """Search with one node per connected piece of a segment."""
    bonds = grid.lattice.bonds(segments.ravel())
    if start is not None:
        bonds &= grid.lattice.bonds(start.leaf)
    return _parse_groups(grid, bonds, rules, start)


def _parse_groups(grid: Grid, bonds: Array, rules: Rules, start: Labelling | None) -> Result:
    groups, n_groups = grid.lattice.connect(bonds)
    graph, base = grid.contract(groups, n_groups)
    best = search(graph, rules, _restricted(start, [groups], [graph]), pruned=False)
    return _on_pixels(best, groups, base)


def parse_multiscale(
    grid: Grid, rules: Rules, start: Labelling | None, pyramids: Callable[[float], Pyramid]
) -> Result:
    """Search the grammar on coarse cells, then refine on finer ones and on pixels.

    `pyramids` gives the image's cells for a boundary.
    """
    if len(grid.costs) <= TOP_CELLS:
        return parse_pixels(grid, rules, start)
    if rules.has_layout:
        pyramid = pyramids(rules.least_boundary)
        apart = None if start is None else start.leaf
        pyramid = build_layered_pyramid(grid, rules, pyramid, _guide(pyramid, rules), apart)
    elif start is None:
        pyramid = pyramids(rules.least_boundary)
    else:
        pyramid = build_pyramid(grid, rules.least_boundary, start.leaf)
    best = _descend(pyramid, rules, start)
    if not is_finite(best.history[-1]):
        # A cell can join pixels that have no allowed class in common under this grammar.
        return parse_pixels(grid, rules, start)
    result = _on_pixels(best, pyramid.groups[0], pyramid.base)
    del pyramid, best

    leaves, leaf, history = result
    if not rules.has_instances:
        if (saved := _band.move_outlines(grid, leaves, leaf)) > 0:
            history.append(history[-1] - saved)
        return result
    _band.move_outlines(grid, leaves, leaf := leaf.copy())
    groups, n_groups = grid.lattice.components(leaf)
    regions, base = grid.contract(groups, n_groups)
    parse, energy = settle(regions, _merged(Labelling(leaves, leaf), groups, n_groups))
    if not is_lower(base + energy, history[-1]):
        return result
    return Result(parse.leaves, _paint(parse.leaf, groups), [*history, base + energy])


def settle_regions(grid: Grid, start: Labelling) -> Result | None:
    """Relabel whole instances, and move no outline. Return None if `start` breaks a layout."""
    groups, n_groups = grid.lattice.components(start.leaf)
    regions, base = grid.contract(groups, n_groups)
    parse = _merged(start, groups, n_groups)
    if start.leaves.rules.has_layout and not is_finite(parse.energy(regions)):
        return None
    parse, energy = settle(regions, parse)
    result = Result(parse.leaves, _paint(parse.leaf, groups), [base + energy])
    return result if is_finite(energy) else None


def _guide(pyramid: Pyramid, rules: Rules) -> Array:
    """Return each pixel's class, in a parse that knows only what the classes cost."""
    parse = _descend(pyramid, rules.flat, None).parse
    return _paint(parse.classes(), pyramid.groups[0])


def _descend(pyramid: Pyramid, rules: Rules, start: Labelling | None) -> Best:
    """Search the top of a pyramid, and sweep once over each graph below."""
    graphs, groups, _ = pyramid
    while not rules.is_plain and len(graphs) > 1 and graphs[-2].n_nodes <= _SEARCHED_CELLS:
        graphs, groups = graphs[:-1], groups[:-1]
    best = search(graphs[-1], rules, _restricted(start, groups, graphs), pruned=True)
    for level in reversed(range(len(graphs) - 1)):
        graph, best.parse = graphs[level], best.parse.take(groups[level + 1])
        moved = _sweep.sweep(graph, best.parse, pruned=True, once=True, refining=True)
        if rules.has_instances:
            parts, n_parts = graph.components(moved.leaf)
            parse, energy = settle(graph.contract(parts, n_parts), moved.merged(parts, n_parts))
            best.offer(parse.take(parts), energy)
        else:
            best.offer(moved, moved.energy(graph))
    return best


def _restricted(
    start: Labelling | None, groups: list[Array], graphs: list[Graph]
) -> Labelling | None:
    """Express a labelling of the pixels on the last of `graphs`."""
    if start is not None:
        for numbers, graph in zip(groups, graphs, strict=True):
            start = _merged(start, numbers, graph.n_nodes)
    return start


def _merged(parse: Labelling, groups: Array, n_groups: int) -> Labelling:
    return Labelling(parse.leaves, spread(parse.leaf, groups, n_groups).astype(np.uint32))


def _on_pixels(best: Best, groups: Array, base: float) -> Result:
    parse = best.parse.pruned()
    history = [base + energy if is_finite(energy) else np.inf for energy in best.history]
    return Result(parse.leaves, _paint(parse.leaf, groups), history)


def _paint(values: Array, groups: Array) -> Array:
    """Return the value of each pixel's group, in the least type that holds it. Group -1 gets 0."""
    return look_up(np.append(values, 0).astype(np.min_scalar_type(values.max())), groups)
