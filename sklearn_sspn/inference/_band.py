"""The band move: shift all outlines to the pixel, with one cut over a narrow band around them."""

import numpy as np

from sklearn_sspn._utils import Array, kernel, threaded
from sklearn_sspn.inference import _path_move
from sklearn_sspn.inference._fusion import fuse
from sklearn_sspn.inference._graph import PARTED, Edges, Graph, lower_rows
from sklearn_sspn.inference._grid import Grid
from sklearn_sspn.inference._labelling import Labelling, Leaves
from sklearn_sspn.inference._lattice import BETWEEN

_RADIUS = 3
# An outline of less contrast than this is nearly free where it is, so its band is one pixel wide.
_SETTLED = 0.03
# Another pass starts from the pixels that moved, while they are this share of the first seeds.
_RESTLESS, _MAX_PASSES = 0.02, 6
# Rows beyond a slab in which its outlines may move. Slabs are at least twice as high.
_MARGIN = 6


def move_outlines(grid: Grid, leaves: Leaves, index: Array) -> float:
    """Improve the pixels' leaves in place. Return the energy saved, not counting instances."""
    height, width = grid.lattice.shape[0], grid.lattice.strides[0]

    def work(span: tuple[int, int]) -> float:
        top, bottom = max(span[0] - _MARGIN, 0), min(span[1] + _MARGIN, height)
        window, pixels = grid.rows(top, bottom), slice(top * width, bottom * width)
        own = index[pixels].astype(np.uint32)
        # The outermost rows have neighbours that are out of sight, so they stay as they are.
        free = width * (top > 0), len(own) - width * (bottom < height)
        on_outline = np.zeros(len(own), bool)
        for stride in window.lattice.strides:
            on_outline[:-stride] |= own[:-stride] != own[stride:]
        first, last = (span[0] - top) * width, (span[1] - top) * width
        seeds, total = first + on_outline[first:last].nonzero()[0], 0.0
        enough = _RESTLESS * len(seeds)
        for _ in range(_MAX_PASSES):
            if len(seeds) > enough:
                seeds, saved = _pass(window, leaves, own, seeds, free)
                total += saved
        index[pixels] = own
        return total

    # Slabs that overlap never run at the same time.
    slabs = grid.lattice.slabs()
    return sum(threaded(work, slabs[::2]) + threaded(work, slabs[1::2]))


def _pass(
    grid: Grid, leaves: Leaves, index: Array, seeds: Array, free: tuple[int, int]
) -> tuple[Array, float]:
    """Move the outlines at `seeds`. Return the pixels that moved, and the energy saved."""
    geometry = grid.lattice.links, grid.contrast, grid.origin, grid.lattice.strides
    pixels, across, number = _band(index, seeds, *geometry, *free, _RADIUS, _SETTLED)
    if len(pixels) == 0:
        return seeds[:0], 0.0
    # All other pixels of a leaf are one node, which comes after the band's and has no choice.
    n, fixed = len(pixels), np.arange(len(leaves), dtype=np.uint32)
    costs, sizes = np.zeros((n + len(fixed), grid.costs.shape[1])), np.zeros(n + len(fixed))
    costs[:n], sizes[:n] = grid.costs.take(pixels, 0), 1
    lower_rows(costs)
    graph = Graph.whole(costs, sizes, _band_edges(index, pixels, number, *geometry))
    now, other = np.concatenate([index.take(pixels), fixed]), np.concatenate([across, fixed])

    # Ordering both options alike on either side of an outline makes its edges submodular.
    moved, _ = fuse(graph, leaves.terms, now, np.minimum(now, other), np.maximum(now, other))
    if leaves.terms.is_hard:
        moved = _path_move.shift_layers(graph, Labelling(leaves, moved))
    changed = (moved != now).nonzero()[0]
    if len(changed) == 0:
        return changed, 0.0
    index[pixels[changed]] = moved[changed]
    saved = Labelling(leaves, now).shares(graph) - Labelling(leaves, moved).shares(graph)
    return pixels[changed].astype(np.intp), float(saved.sum())


@kernel()
def _band(
    index: Array,
    seeds: Array,
    links: Array,
    contrast: Array,
    origin: int,
    strides: tuple[int, ...],
    low: int,
    high: int,
    radius: int,
    settled: float,
) -> tuple[Array, Array, Array]:
    """Find the pixels from `low` to `high` near the outlines at `seeds`, breadth first.

    Returns them, the leaf across the outline from each, and each pixel's place among them plus 1.
    """
    number = np.zeros(len(index), np.uint32)
    pixels, across = np.empty(len(index), np.uint32), np.empty(len(index), np.uint32)
    count = done = 0
    for ring in range(radius + 1):
        if ring == 0 or ring == radius:
            # Bands grow from the outlines that pay. Last, the others get a pixel on either side.
            for p in seeds:
                for axis in range(len(strides)):
                    for a in (p, p - strides[axis]):
                        b = a + strides[axis]
                        if a < 0 or not links[a] >> axis & 1 or index[a] == index[b]:
                            continue
                        if ring == 0 and contrast[axis, origin + a] < settled:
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
            for axis in range(len(strides)):
                for q in (p + strides[axis], p - strides[axis]):
                    is_new = low <= q < high and number[q] == 0 and index[q] != across[i]
                    if is_new and links[min(p, q)] >> axis & 1:
                        pixels[count], across[count], number[q] = q, across[i], count + 1
                        count += 1
    return pixels[:count], across[:count], number


@kernel()
def _band_edges(
    index: Array,
    pixels: Array,
    number: Array,
    links: Array,
    contrast: Array,
    origin: int,
    strides: tuple[int, ...],
) -> Edges:
    size, count = 2 * len(strides) * len(pixels), 0
    u, v = np.empty(size, np.uint32), np.empty(size, np.uint32)
    weights, sides = np.zeros(size), np.zeros(size, np.uint8)
    for p in pixels:
        for axis in range(len(strides)):
            for a in (np.int64(p), p - strides[axis]):
                b = a + strides[axis]
                if a >= 0 and links[a] >> axis & 1:
                    u[count] = number[a] - 1 if number[a] else len(pixels) + index[a]
                    v[count] = number[b] - 1 if number[b] else len(pixels) + index[b]
                    weights[count] = contrast[axis, origin + a]
                    sides[count] = 1 << axis | PARTED * (links[a] >> (BETWEEN + axis) & 1)
                    count += (a == p) | (number[a] == 0)
    return u[:count], v[:count], weights[:count], sides[:count]
