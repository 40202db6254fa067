"""Group pixels into cells, and cells into larger ones, without crossing likely outlines.

Two nodes may merge when the outline between them would cost more than their disagreement about
the class. So thin structures with strong evidence keep cells of their own at every scale.
`build_layered_pyramid` divides these cells further, for grammars with nests and stacks.
"""

import math
from functools import lru_cache, reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array, kernel, neighbours, require_memory, threaded
from sklearn_sspn.inference._energy import add_empty_leaves, kept_apart, leaves_of
from sklearn_sspn.inference._graph import (
    BETWEEN,
    Edges,
    Graph,
    Grid,
    Lattice,
    PixelEdges,
    concatenate_edges,
    connected_components,
    group_values,
    is_joining,
    join_edges,
    slabs_of,
)
from sklearn_sspn.inference._rules import STACKED, Rules

# The top has about this many cells, or more in a large image.
TOP_CELLS = 500
_PIXELS_PER_TOP_CELL = 300
# To save memory, the finest cells of a large image are merged until they have this many pixels.
_LARGE_IMAGE, _PIXELS_PER_CELL = 2**23, 12
# Good outlines follow edges of low contrast weight, so the finest cells join only higher ones.
_STRONG_CONTRAST = 0.8
# A pixel also joins its closest neighbour, if their contrast is above this.
_LEAST_CONTRAST = 0.3
# Nodes this many times larger than the mean wait for the others to catch up.
_OVERSIZE = 4
# Neighbours join at any contrast if both prefer one class by this share of the boundary.
_SURE_MARGIN = 0.35
# The classes' costs in the grammar are rounded to multiples of this, in nats.
_OFFSET_STEP = 0.25


class Pyramid(NamedTuple):
    """Ever coarser graphs of one image.

    Attributes
    ----------
    groups : list of int32 arrays
        The node in ``graphs[i]`` of each node of the graph before it, or at first of each pixel.
    base : float
        The constant that turns an energy on these graphs into one on the image.
    """

    graphs: list[Graph]
    groups: list[Array]
    base: float


class Prior(NamedTuple):
    """What cells need to know of a grammar: its least boundary, and each class's least cost."""

    boundary: float
    offsets: tuple[float, ...]

    @classmethod
    def of(cls, rules: Rules) -> "Prior":
        """Return that of some rules. It is rounded, so that similar grammars share their cells."""
        boundary, offsets = rules.least_boundary, rules.least_costs
        offsets = np.round((offsets - offsets.min()) / _OFFSET_STEP) * _OFFSET_STEP
        return cls(boundary and 2.0 ** round(math.log2(boundary)), tuple(offsets.tolist()))


def build_pyramid(grid: Grid, prior: Prior, apart: Array | None = None) -> Pyramid:
    """Merge until few cells are left. Pixels that differ in `apart` never share a cell."""
    graph, cells, base = _finest(grid, prior, apart)
    pyramid = Pyramid([graph], [cells], base)
    apart = None if apart is None else group_values(apart, cells, graph.n_nodes)
    max_nodes = max(TOP_CELLS, len(cells) / _PIXELS_PER_TOP_CELL)
    for graph, groups in _coarsen(pyramid.graphs[0], prior, apart, max_nodes):
        pyramid.graphs.append(graph)
        pyramid.groups.append(groups)
    return pyramid


def _finest(grid: Grid, prior: Prior, apart: Array | None) -> tuple[Graph, Array, float]:
    """Return the finest graph of cells, each pixel's cell, and the base of the energy."""
    spans, width = slabs_of(grid.lattice.shape), grid.lattice.strides[0]
    if len(spans) == 1:
        return _slab_cells(grid, prior, apart)
    cells = np.empty(len(grid.costs), np.int32)

    def work(span: tuple[int, int]) -> tuple[Graph, float]:
        pixels = slice(span[0] * width, span[1] * width)
        keys = None if apart is None else apart[pixels]
        graph, cells[pixels], base = _slab_cells(grid.rows(*span), prior, keys)
        # The edges are views of longer arrays.
        return Graph(*graph[:3], *map(np.copy, graph.edges)), base

    graphs, bases = map(list, zip(*threaded(work, spans), strict=True))
    offsets = list(accumulate((graph.n_nodes for graph in graphs), initial=0))
    require_memory(
        offsets[-1] * (8 * grid.costs.shape[1] + 100),
        f"A graph of {offsets[-1]:,} cells and {grid.costs.shape[1]:,} classes",
        "Use a smaller image, or split it.",
    )
    costs, sizes, edges = np.empty((offsets[-1], grid.costs.shape[1])), np.empty(offsets[-1]), []
    for (start, stop), first, last in zip(spans, offsets, offsets[1:], strict=False):
        graph, slab = graphs.pop(0), cells[start * width : stop * width]
        costs[first:last], sizes[first:last] = graph.costs, graph.sizes
        np.add(slab, first, out=slab, where=slab >= 0)
        if start:
            edges.append(_seam(grid, cells, start))
        edges.append((graph.u + first, graph.v + first, graph.contrast, graph.sides))
    on_border = grid.borders(cells, len(sizes))
    return Graph(costs, sizes, on_border, *concatenate_edges(edges)), cells, sum(bases)


def _seam(grid: Grid, cells: Array, row: int) -> Edges:
    """Return the edges between the cells on either side of the start of `row`."""
    edges, width = grid.outlines(cells, row - 1, row), grid.lattice.strides[0]
    # Cells are numbered slab by slab.
    is_across = edges[1] > cells[(row - 1) * width : row * width].max()
    u, v, contrast, sides = (column[is_across] for column in edges)
    ids, ends = np.unique([u, v], return_inverse=True)
    u, v = ends.reshape(2, -1).astype(np.uint32)
    u, v, contrast, sides = join_edges(
        u, v, contrast, sides, np.arange(len(ids), dtype=np.int32), len(ids)
    )
    return ids[u], ids[v], contrast, sides


def _slab_cells(grid: Grid, prior: Prior, apart: Array | None) -> tuple[Graph, Array, float]:
    lattice = grid.lattice
    offsets = np.array(prior.offsets, grid.costs.dtype)
    best, is_sure = _preferences(grid.costs, offsets, _SURE_MARGIN * prior.boundary)
    bonds = lattice.bonds(best, block=8 if len(lattice.shape) == 2 else 4)
    if apart is not None:
        bonds &= lattice.bonds(apart)
    limits = np.float32(_LEAST_CONTRAST * grid.unit), np.float32(_STRONG_CONTRAST * grid.unit)
    _keep_strong(bonds, is_sure, grid.pixel_edges, *limits)
    cells, n_cells = lattice.connect(bonds)
    graph, base = grid.contract(cells, n_cells)
    apart = None if apart is None else group_values(apart, cells, n_cells)
    max_nodes = len(cells) / (_PIXELS_PER_CELL if grid.contrast.shape[1] > _LARGE_IMAGE else 1)
    if levels := _coarsen(graph, prior, apart, max_nodes):
        graph, numbers = levels.pop()
        while levels:
            numbers = numbers.take(levels.pop()[1])
        cells = np.append(numbers, np.int32(-1)).take(cells)
    return graph, cells, base


def _coarsen(
    graph: Graph, prior: Prior, apart: Array | None, max_nodes: float
) -> list[tuple[Graph, Array]]:
    """Merge each small node into its most similar neighbour, until `max_nodes` are left.

    Returns each new graph, with the node in it of each node of the one before.
    """
    levels, offsets = [], np.array(prior.offsets)
    while graph.n_nodes > max_nodes:
        closed = ~is_joining(graph.sides)
        if apart is not None:
            closed |= apart.take(graph.u) != apart.take(graph.v)
        largest = _OVERSIZE * graph.sizes.mean()
        targets = _merge_targets(graph, offsets, closed, 1 / max(prior.boundary, 1e-100), largest)
        groups, n_groups = connected_components(
            np.arange(graph.n_nodes, dtype=np.uint32), targets, graph.n_nodes
        )
        if n_groups > 0.9 * graph.n_nodes:
            break
        graph = graph.contract(groups, n_groups)
        apart = None if apart is None else group_values(apart, groups, n_groups)
        levels.append((graph, groups))
    return levels


@kernel()
def _preferences(costs: Array, offsets: Array, margin: float) -> tuple[Array, Array]:
    best, is_sure = np.empty(len(costs), np.uint32), np.zeros(len(costs), np.bool_)
    for i in range(len(costs)):
        least, second, cheapest = costs[i, 0] + offsets[0], np.float32(np.inf), 0
        for k in range(1, costs.shape[1]):
            cost = costs[i, k] + offsets[k]
            cheapest = k if cost < least else cheapest
            loser = least if cost < least else cost
            second = loser if loser < second else second
            least = cost if cost < least else least
        best[i], is_sure[i] = cheapest, second - least > margin
    return best, is_sure


@kernel()
def _cheapest(graph: Graph, offsets: Array) -> Array:
    costs, best = graph.costs, np.empty(len(graph.sizes), np.uint32)
    for i in range(len(costs)):
        least, cheapest = costs[i, 0] + offsets[0] * graph.sizes[i], 0
        for k in range(1, costs.shape[1]):
            cost = costs[i, k] + offsets[k] * graph.sizes[i]
            cheapest = k if cost < least else cheapest
            least = cost if cost < least else least
        best[i] = cheapest
    return best


@kernel()
def _keep_strong(
    bonds: Array, is_sure: Array, edges: PixelEdges, least: np.float32, strong: np.float32
) -> None:
    """Keep the bonds that are strong, that join sure pixels, or that are a pixel's strongest."""
    strongest = np.zeros(len(bonds), np.float32)
    contrast, origin, strides = edges.contrast, edges.origin, edges.strides
    for axis in range(edges.n_axes):
        stride, weights = strides[axis], contrast[axis, origin:]
        for shift in (0, stride):
            ends = strongest[shift:]
            for p in range(len(bonds) - stride):
                weight = np.float32(weights[p]) if bonds[p] >> axis & 1 else np.float32(0)
                ends[p] = weight if weight > ends[p] else ends[p]
    for axis in range(edges.n_axes):
        weights, following = contrast[axis, origin:], strongest[strides[axis] :]
        next_is_sure = is_sure[strides[axis] :]
        for p in range(len(following)):
            weight = np.float32(weights[p])
            is_closest = (weight > least) & ((weight == strongest[p]) | (weight == following[p]))
            is_kept = (weight > strong) | is_closest | (is_sure[p] & next_is_sure[p])
            bonds[p] &= ~((not is_kept) << axis)


@kernel()
def _merge_targets(
    graph: Graph, offsets: Array, closed: Array, per_boundary: float, largest: float
) -> Array:
    """Return the neighbour that each node would join, or the node itself."""
    best = _cheapest(graph, offsets)
    strongest, target = np.zeros(len(best)), np.empty(len(best), np.uint32)
    for i in range(len(best)):
        strongest[i], target[i] = 0.0 if graph.sizes[i] <= largest else np.inf, i
    for e in range(len(graph.u)):
        if closed[e]:
            continue
        u, v = graph.u[e], graph.v[e]
        # Ties would chain up a whole row of cells, so a hash of the edge breaks them.
        contrast = graph.contrast[e] * (1 + 1e-9 * (e * e * 40503 >> 4 & 1023))
        for a, b in ((u, v), (v, u)):
            loss = graph.costs[a, best[b]] - graph.costs[a, best[a]]
            loss += (offsets[best[b]] - offsets[best[a]]) * graph.sizes[a]
            pull = contrast - loss * per_boundary
            target[a] = b if pull > strongest[a] else target[a]
            strongest[a] = pull if pull > strongest[a] else strongest[a]
    return target


# The sides of the fine and the coarse blocks, in pictures and in volumes.
_BLOCKS = {2: (4, 32), 3: (2, 8)}


def build_layered_pyramid(
    grid: Grid, rules: Rules, plain: Pyramid, guide: Array, apart: Array | None
) -> Pyramid:
    """Return cells for `rules`, from `plain` ones and each pixel's class in `guide`.

    A wall must be able to be one pixel thick, also where the costs show none. So the cells are
    divided by `guide`, a parse that ignores the layouts, and into single pixels where it lacks a
    wall. Under a stack they start as square blocks, since two ragged cells that each lie above the
    other would have to share a layer. Pixels that differ in `apart` never share a cell.
    """
    lattice = grid.lattice
    bonds = lattice.bonds(guide)
    if apart is not None:
        bonds &= lattice.bonds(apart)
    if STACKED in rules.layout:
        fine, coarse = (bonds & lattice.bonds(block=n) for n in _BLOCKS[rules.n_axes])
    else:
        tops = reduce(np.take, plain.groups[::-1])
        fine, coarse = (bonds & lattice.bonds(cells) for cells in (plain.groups[0], tops))
    if rules.n_walls and (near := _missing_walls(lattice, rules, guide)).any():
        for ring in range((rules.n_walls + 1) // 2):
            near = _dilate(near) if ring else near
            coarse &= lattice.bonds(near.ravel())
        fine &= lattice.bonds(near.ravel()) * ~near.ravel()
    (cells, n_cells), (top, n_top) = lattice.connect(fine), lattice.connect(coarse)
    graph, base = grid.contract(cells, n_cells)
    groups = group_values(top, cells, n_cells)
    return Pyramid([graph, graph.contract(groups, n_top)], [cells, groups], base)


def _missing_walls(lattice: Lattice, rules: Rules, guide: Array) -> Array:
    """Mark the pixels that touch a class which a nest keeps away from theirs."""
    lacks_wall = np.zeros(len(guide), bool)
    for axis, stride in enumerate(lattice.strides):
        forbidden = _separated_classes(rules, axis)
        crosses = lattice.links[:-stride] >> (BETWEEN + axis) & 1
        p = ((guide[:-stride] != guide[stride:]) | crosses.view(bool)).nonzero()[0]
        p = p[
            forbidden[crosses[p], guide[p], guide[p + stride]] & (lattice.links[p] >> axis & 1 > 0)
        ]
        lacks_wall[p] = lacks_wall[p + stride] = True
    return lacks_wall.reshape(lattice.shape)


@lru_cache(maxsize=16)
def _separated_classes(rules: Rules, axis: int) -> Array:
    """Mark pairs of classes with leaves that may not touch: within an object, and between two."""
    firsts = [rules.steps[production][0] for production in rules.options[rules.start]]
    leaves = add_empty_leaves(
        leaves_of(rules, [(s, *rules.outermost(rules.symbol[s])) for s in firsts])
    )
    layer, a, b = kept_apart(leaves.terms, axis).nonzero()
    forbidden = np.zeros((2, len(rules.columns), len(rules.columns)), bool)
    forbidden[layer, leaves.terms.column[a], leaves.terms.column[b]] = True
    return forbidden


def _dilate(marked: Array) -> Array:
    """Add the neighbours of the marked pixels, also the diagonal ones."""
    marked = marked.copy()
    for first, second in map(neighbours, range(marked.ndim)):
        marked[first] |= marked[second]
        marked[second] |= marked[first]
    return marked
