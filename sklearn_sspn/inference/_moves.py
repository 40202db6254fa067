"""The moves that shift the outlines of a parse and keep its productions.

`sweep` offers each leaf in turn to the nodes of a graph, by `expand` and, under a nest or a stack,
by `path_move`. `band_move` shifts all outlines to the pixel, with cuts in a narrow band around
them. `label_exactly` solves graphs that are small enough.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from sklearn_sspn._utils import Array, kernel, threaded
from sklearn_sspn.inference._cut import fuse, ishikawa_cut
from sklearn_sspn.inference._energy import Labelling, Leaves, Terms, all_costs, with_empty_leaves
from sklearn_sspn.inference._graph import (
    Edges,
    Graph,
    Grid,
    PixelEdges,
    dilate_bits,
    has_edge,
    lower_rows,
    sides_of,
    slabs_of,
)
from sklearn_sspn.inference._rules import NESTED, Path, Rules

# When refining, a leaf is tried far from its region only where its unary gain would pay for this
# share of the node's outline.
_LARGE_GAIN = 0.3
_MAX_SWEEPS = 1000


class Schedule(NamedTuple):
    """Where a sweep offers each leaf, and how often. Use one of the four below.

    Attributes
    ----------
    slack : float
        A leaf is offered where it costs at most this much more per pixel than the present one, as
        a share of the largest boundary.
    hops : int
        It is also offered this many edges away from there.
    n_sweeps, n_layout_sweeps : int
        The most sweeps under a grammar without a layout, and with one.
    near : int or None
        If given, the sweep only refines: a leaf is offered within this many edges of its region.
    """

    slack: float
    hops: int
    n_sweeps: int
    n_layout_sweeps: int
    near: int | None = None


# For pixels and superpixels: offer every leaf everywhere, until none gains.
FULL = Schedule(np.inf, 0, _MAX_SWEEPS, _MAX_SWEEPS)
# For the top of a pyramid. A layer can only be built on the one before it, so layouts take longer.
COARSE = Schedule(0.02, 2, 1, _MAX_SWEEPS)
# For each finer graph of a pyramid, which starts from the parse of the coarser one.
REFINE = Schedule(0.02, 2, 1, 1, near=4)
# For the finest, which takes most of the time.
FINEST = Schedule(0.02, 1, 1, 1, near=3)


def sweep(graph: Graph, parse: Labelling, schedule: Schedule) -> Labelling:
    """Offer each leaf in turn to the nodes, the largest first, until none gains."""
    leaves, index = with_empty_leaves(parse)
    areas, conflicts = np.bincount(index, graph.sizes, len(leaves)), leaves.conflicts()
    moves: list[Callable[..., tuple[Array, float]]] = [expand]
    if leaves.terms.is_hard:
        moves.append(path_move if schedule is FULL else local_path_move)
    turns = [(m, leaf) for m in moves for leaf in np.argsort(-areas, kind="stable").tolist()]
    can_conflict = conflicts.any()
    excluded, idle = conflicts @ (areas > 0), 0
    for _ in range(schedule.n_layout_sweeps if leaves.rules.has_layout else schedule.n_sweeps):
        offers = _offers(graph, Labelling(leaves, index), schedule)
        for move, leaf in turns:
            if idle == len(turns):
                return Labelling(leaves, index)
            idle += 1
            if excluded[leaf] or not offers[leaf].any():
                continue
            index, saved = move(graph, Labelling(leaves, index), leaf, offers[leaf])
            if saved:
                idle = 1
                if can_conflict:
                    excluded = conflicts @ Labelling(leaves, index).used()
    return Labelling(leaves, index)


def _offers(graph: Graph, parse: Labelling, schedule: Schedule) -> Array:
    """Mark for each leaf the nodes that it is offered to: (n_leaves, n_nodes)."""
    leaves, rules, columns = parse.leaves, parse.leaves.rules, parse.leaves.terms.column
    if schedule is FULL:
        return np.ones((len(leaves), graph.n_nodes), bool)

    def dilated(marks: Array, hops: int) -> Array:
        # The marks of eight leaves fill one 64-bit word, so they are dilated together.
        wider: Array = dilate_bits(graph, marks.view(np.uint64), hops).view(bool)
        return wider

    marks = np.full((graph.n_nodes, 8 * math.ceil(len(leaves) / 8)), schedule.near is None)
    # Row `leaf` marks the leaves that it may take nodes from.
    sources = np.ones((len(leaves), len(leaves)), bool)
    if schedule.near is not None:
        marks[np.arange(graph.n_nodes), parse.leaf] = True
        marks = dilated(marks, schedule.near)
        # The coarser graph has already chosen among the leaves of one class.
        sources = (columns[:, None] != columns) | np.eye(len(leaves), dtype=bool)
    slack, price = schedule.slack * rules.top_boundary, _LARGE_GAIN * rules.least_boundary
    _mark_cheap(graph, leaves.terms, parse.leaf, sources, slack, price, marks)
    return dilated(marks, schedule.hops).T[: len(leaves)].copy()


@kernel()
def _mark_cheap(
    graph: Graph,
    terms: Terms,
    index: Array,
    sources: Array,
    slack: float,
    price: float,
    marks: Array,
) -> None:
    """Keep the marks of leaves within `slack`, and mark those that gain `price` per outline."""
    outline = np.zeros(len(index))
    for e in range(len(graph.u)):
        outline[graph.u[e]] += graph.contrast[e]
        outline[graph.v[e]] += graph.contrast[e]
    for i in range(len(index)):
        now, size = index[i], graph.sizes[i]
        present = graph.costs[i, terms.column[now]] + terms.offset[now] * size
        near, far = present + slack * size, present - price * outline[i]
        for leaf in range(len(sources)):
            cost = graph.costs[i, terms.column[leaf]] + terms.offset[leaf] * size
            marks[i, leaf] = sources[leaf, now] & (cost <= (near if marks[i, leaf] else far))


def expand(graph: Graph, parse: Labelling, leaf: int, offered: Array) -> tuple[Array, float]:
    """Let the `offered` nodes take `leaf`. Return each node's leaf, and the energy saved.

    This is alpha-expansion (Boykov, Veksler and Zabih, 2001).
    """
    index = parse.leaf
    return fuse(graph, parse.leaves.terms, index, index, np.where(offered, np.uint32(leaf), index))


# A local path move reaches this many edges from the nodes that have a layer to cross. In a band,
# a leaf is offered this many edges away from where it is.
_PATH_HOPS = 3


def path_move(graph: Graph, parse: Labelling, leaf: int, offered: Array) -> tuple[Array, float]:
    """Let the `offered` nodes move towards `leaf`. Return their leaves, and the energy saved.

    Expansion cannot put a nucleus into the background, since its cytoplasm must come with it, nor
    shift a thin layer. This move can, because a node may stop at any layer on its way (after Isack,
    Veksler, Oguz, Sonka and Boykov, arXiv 1703.10530).
    """
    if (layers := _layers_to(parse, leaf)) is None:
        return parse.leaf, 0.0
    terms = parse.leaves.terms
    return ishikawa_cut(graph, terms, *_candidates(graph, terms, parse.leaf, layers, offered))


def local_path_move(
    graph: Graph, parse: Labelling, leaf: int, offered: Array
) -> tuple[Array, float]:
    """Make the path move only near nodes with a layer to cross. Elsewhere expansion suffices."""
    if (layers := _layers_to(parse, leaf)) is None:
        return parse.leaf, 0.0
    if not (crossing := offered & (layers[:, 1, 0] >= 0).take(parse.leaf)).any():
        return parse.leaf, 0.0
    offered = _near(graph, offered, layers.shape[1] - 2) & _near(graph, crossing, _PATH_HOPS)
    return path_move(graph, parse, leaf, offered)


def shift_layers(graph: Graph, parse: Labelling) -> Array:
    """Let nodes move towards each leaf that lies a thin layer away. Return their leaves."""
    leaves, index = parse
    for leaf in range(len(leaves)):
        if _layers_to(parse := Labelling(leaves, index), leaf) is not None:
            offered = _near(graph, index == leaf, _PATH_HOPS)
            index, _ = local_path_move(graph, parse, leaf, offered)
    return index


def _near(graph: Graph, marked: Array, hops: int) -> Array:
    return dilate_bits(graph, marked.astype(np.uint64)[:, None], hops)[:, 0] > 0


def _layers_to(parse: Labelling, leaf: int) -> Array | None:
    present = parse.used().tobytes() if parse.leaves.conflicts().any() else None
    return _layer_table(parse.leaves, leaf, present)


@lru_cache(maxsize=256)
def _layer_table(leaves: Leaves, target: int, present: bytes | None) -> Array | None:
    """Return, for each leaf and each layer on its way to `target`, the leaves of that layer.

    The array is padded with -1. It is None if no leaf has a layer to cross.
    """
    rules, conflicts = leaves.rules, leaves.conflicts()
    # All candidates must fit into one tree with the leaves that are `present`.
    admitted = (
        np.zeros(len(leaves), bool) if present is None else np.frombuffer(present, bool).copy()
    )
    admitted[target] = True
    layers: dict[Path, list[int]] = {}

    def members(layer: Path) -> list[int]:
        if layer not in layers:
            layers[layer] = []
            for leaf in leaves.under(layer).nonzero()[0].tolist():
                fits = not (conflicts[leaf] & admitted).any()
                if fits and rules.is_exposed(leaves.paths[leaf][len(layer) :]):
                    admitted[leaf] = True
                    layers[layer].append(leaf)
        return layers[layer]

    routes = [
        [
            *filter(None, map(members, _constituents_between(rules, path, leaves.paths[target]))),
            [target],
        ]
        if leaf != target
        else []
        for leaf, path in enumerate(leaves.paths)
    ]
    if (longest := max(map(len, routes))) < 2:
        return None
    table = np.full((len(routes), longest, max(1, *map(len, layers.values()))), -1, np.int32)
    for rows, route in zip(table, routes, strict=True):
        for row, layer_leaves in zip(rows, route, strict=False):
            row[: len(layer_leaves)] = layer_leaves
    return table


def _constituents_between(rules: Rules, source: Path, target: Path) -> list[Path]:
    """List the constituents of nests and stacks that lie between two leaves, in order."""

    def walls(path: Path, start: int) -> list[Path]:
        layers: list[Path] = []
        for depth in range(start, len(path)):
            if rules.layout[production := rules.production[path[depth]]] == NESTED:
                layers += [
                    (*path[:depth], s) for s in range(rules.steps[production][0], path[depth])
                ]
        return layers

    fork = next(i for i, (a, b) in enumerate(zip(source, target, strict=False)) if a != b)
    a, b, across = source[fork], target[fork], []
    if rules.production[a] == rules.production[b]:
        if rules.layout[rules.production[a]]:
            across = [(*source[:fork], step) for step in range(a, b, 1 if a < b else -1)[1:]]
        fork += 1
    return [*reversed(walls(source, fork)), *across, *walls(target, fork)]


@kernel()
def _candidates(
    graph: Graph, terms: Terms, index: Array, layers: Array, offered: Array
) -> tuple[Array, Array]:
    """List each node's present leaf and, if it is offered, its cheapest leaf of each layer."""
    candidates = np.empty(len(index) * (layers.shape[1] + 1), np.uint32)
    starts, count = np.zeros(len(index) + 1, np.int64), 0
    for i in range(len(index)):
        candidates[count] = index[i]
        count += 1
        for layer in range(layers.shape[1] if offered[i] else 0):
            least = np.inf
            for j in range(layers.shape[2]):
                leaf = layers[index[i], layer, j]
                if leaf >= 0:
                    cost = graph.costs[i, terms.column[leaf]] + terms.offset[leaf] * graph.sizes[i]
                    if cost < least:
                        least, candidates[count] = cost, leaf
            count += least < np.inf
        starts[i + 1] = count
    return candidates[:count], starts


# These depend on the number of axes. A wide band would hold most of a volume, so it is
# narrow there, and cut more often.
_BAND_RADIUS = {2: 2, 3: 1}
# An outline of less contrast than this is nearly free already, so its band is one pixel wide.
_FREE_CONTRAST = 0.03
# The band is cut again around the pixels that moved, up to this many times in all.
_MAX_BAND_CUTS = {2: 6, 3: 12}
# Rows beyond a slab in which its outlines may move. Slabs are at least twice as high.
_SLAB_MARGIN = 6


def band_move(grid: Grid, leaves: Leaves, index: Array) -> float:
    """Improve the pixels' leaves in place. Return the energy saved, not counting instances."""
    height, width = grid.lattice.shape[0], grid.lattice.strides[0]

    def work(span: tuple[int, int]) -> float:
        top, bottom = max(span[0] - _SLAB_MARGIN, 0), min(span[1] + _SLAB_MARGIN, height)
        window, pixels = grid.rows(top, bottom), slice(top * width, bottom * width)
        slab = index[pixels].astype(np.uint32)
        # The outermost rows have neighbours that are out of sight, so they stay as they are.
        free = width * (top > 0), len(slab) - width * (bottom < height)
        on_outline = np.zeros(len(slab), bool)
        for stride in window.lattice.strides:
            on_outline[:-stride] |= slab[:-stride] != slab[stride:]
        first, last = (span[0] - top) * width, (span[1] - top) * width
        seeds, total = first + on_outline[first:last].nonzero()[0], 0.0
        for _ in range(_MAX_BAND_CUTS[len(grid.lattice.shape)]):
            if len(seeds):
                seeds, saved = _band_cut(window, leaves, slab, seeds, free)
                total += saved
        index[pixels] = slab
        return total

    # Slabs that overlap never run at the same time.
    slabs = slabs_of(grid.lattice.shape)
    return sum(threaded(work, slabs[::2]) + threaded(work, slabs[1::2]))


def _band_cut(
    grid: Grid, leaves: Leaves, index: Array, seeds: Array, free: tuple[int, int]
) -> tuple[Array, float]:
    """Move the outlines at `seeds`. Return the pixels that moved, and the energy saved."""
    edges, least = grid.pixel_edges, _FREE_CONTRAST * grid.unit
    radius = _BAND_RADIUS[edges.n_axes]
    pixels, across, number = _band_pixels(edges, index, seeds, *free, radius, least)
    if len(pixels) == 0:
        return seeds[:0], 0.0
    # All other pixels of a leaf are one node, which comes after the band's and has no choice.
    n, fixed = len(pixels), np.arange(len(leaves), dtype=np.uint32)
    costs, sizes = np.zeros((n + len(fixed), grid.costs.shape[1])), np.zeros(n + len(fixed))
    costs[:n], sizes[:n] = grid.costs.take(pixels, 0), 1
    lower_rows(costs)
    graph = Graph.whole(costs, sizes, _band_edges(edges, index, pixels, number))
    now, other = np.concatenate([index.take(pixels), fixed]), np.concatenate([across, fixed])

    # Ordering both options alike on either side of an outline makes its edges submodular.
    moved, _ = fuse(graph, leaves.terms, now, np.minimum(now, other), np.maximum(now, other))
    if leaves.terms.is_hard:
        moved = shift_layers(graph, Labelling(leaves, moved))
    changed = (moved != now).nonzero()[0]
    if len(changed) == 0:
        return changed, 0.0
    index[pixels[changed]] = moved[changed]
    saved = Labelling(leaves, now).node_energies(graph) - Labelling(leaves, moved).node_energies(
        graph
    )
    return pixels[changed].astype(np.intp), float(saved.sum())


@kernel()
def _band_pixels(
    edges: PixelEdges,
    index: Array,
    seeds: Array,
    low: int,
    high: int,
    radius: int,
    free_contrast: float,
) -> tuple[Array, Array, Array]:
    """Find the pixels from `low` to `high` near the outlines at `seeds`, breadth first.

    Returns them, the leaf across the outline from each, and each pixel's place among them plus 1.
    """
    links, strides, number = edges.links, edges.strides, np.zeros(len(index), np.uint32)
    pixels, across = np.empty(len(index), np.uint32), np.empty(len(index), np.uint32)
    count = done = 0
    for ring in range(radius + 1):
        if ring == 0 or ring == radius:
            # Bands grow from costly outlines. The free ones get a pixel on each side at the end.
            for p in seeds:
                for axis in range(edges.n_axes):
                    for a in (p, p - strides[axis]):
                        b = a + strides[axis]
                        if a < 0 or not links[a] >> axis & 1 or index[a] == index[b]:
                            continue
                        if ring == 0 and edges.contrast[axis, edges.origin + a] < free_contrast:
                            continue
                        for here, there in ((a, b), (b, a)):
                            if number[here] == 0 and low <= here < high:
                                pixels[count], across[count] = here, index[there]
                                count += 1
                                number[here] = count
            continue
        last, done = range(done, count), count
        for i in last:
            p = np.int64(pixels[i])
            for axis in range(edges.n_axes):
                for q in (p + strides[axis], p - strides[axis]):
                    is_new = low <= q < high and number[q] == 0 and index[q] != across[i]
                    if is_new and links[min(p, q)] >> axis & 1:
                        pixels[count], across[count], number[q] = q, across[i], count + 1
                        count += 1
    return pixels[:count], across[:count], number


@kernel()
def _band_edges(edges: PixelEdges, index: Array, pixels: Array, number: Array) -> Edges:
    size, count = 2 * len(edges.strides) * len(pixels) + 1, 0
    u, v = np.empty(size, np.uint32), np.empty(size, np.uint32)
    weights, sides = np.zeros(size), np.zeros(size, np.uint8)
    for k in range(len(edges.strides)):
        stride, contrast = edges.strides[k], edges.contrast[k, edges.origin :]
        for i in range(len(pixels)):
            p: Any = np.int64(pixels[i])
            # An edge within the band is listed from its first end.
            for a in (p, p - stride):
                if a < 0 or a + stride >= len(index) or (a != p and number[np.uint64(a)]):
                    continue
                other = np.uint64(p + stride if a == p else a)
                node = number[other] - 1 if number[other] else len(pixels) + index[other]
                at = np.uint64(count)
                u[at], v[at] = i if a == p else node, node if a == p else i
                weights[at], sides[at] = contrast[np.uint64(a)], sides_of(edges, k, a)
                count += has_edge(edges, k, a)
    return u[:count], v[:count], weights[:count], sides[:count]


# The limit on the entries of all tables, and on the nodes, which take a Python step each.
_MAX_ENTRIES, _MAX_NODES = 2_000_000, 200


def label_exactly(graph: Graph, parse: Labelling) -> Labelling | None:
    """Return the best labelling, not counting instances, or None if that would take long.

    This is variable elimination, among the leaves of the present tree. Cuts are not exact for three
    or more classes, nor for a stack of as many, where jumping a layer pays one boundary, not two.
    """
    n_nodes, leaves = graph.n_nodes, with_empty_leaves(parse).leaves
    if n_nodes > _MAX_NODES or len(leaves) < 2 or leaves.conflicts().any():
        return None
    adjacency = sparse.csr_array((np.ones(len(graph.u)), (graph.u, graph.v)), (n_nodes, n_nodes))
    place = np.argsort(reverse_cuthill_mckee(adjacency))
    first, second = place[graph.u], place[graph.v]
    n_leaves, width = len(leaves), int(np.abs(first - second).max(initial=0))
    if n_nodes * n_leaves ** (width + 1) > _MAX_ENTRIES:
        return None

    nodes, edges = all_costs(graph, leaves.terms)
    # The least energy so far for any leaves of the last `width` nodes, the newest on axis 0.
    least, choices = np.zeros((n_leaves,) * width), []
    for i, node in enumerate(np.argsort(place)):
        table = np.add.outer(nodes[node], least)
        for e in (np.maximum(first, second) == i).nonzero()[0]:
            pair = edges[e].reshape(n_leaves, n_leaves)
            ends = np.moveaxis(table, (i - first[e], i - second[e]), (-2, -1))
            ends += pair
        least = table.min(axis=-1)
        choices.append(table.argmin(axis=-1))
    labels = [int(leaf) for leaf in np.unravel_index(least.argmin(), least.shape)]
    for i, choice in enumerate(reversed(choices)):
        labels.append(choice[tuple(labels[i:])])
    return Labelling(leaves, np.array(labels[:n_nodes], np.uint32)[::-1].take(place))
