"""The pixel graph, held as plain arrays. Only the parts that a cut needs become a `Graph`."""

from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array, kernel, require_memory, threaded
from sklearn_sspn.inference._graph import (
    PARTED,
    Edges,
    Graph,
    concatenate_edges,
    join_edges,
    lower_rows,
    sum_rows,
)
from sklearn_sspn.inference._lattice import BETWEEN, Lattice


class Grid(NamedTuple):
    """Some rows of an image, or all.

    Attributes
    ----------
    costs : read-only array of shape (n_pixels, n_classes)
    contrast : read-only array of shape (n_axes, n_pixels of the whole image)
        The contrast between each pixel and the next along each axis, in the costs' dtype.
    origin : int
        Where these rows start in `contrast`.
    """

    lattice: Lattice
    costs: Array
    contrast: Array
    origin: int = 0

    def rows(self, start: int, stop: int) -> "Grid":
        """Return some rows, without their edges to the others."""
        first, last = start * self.lattice.strides[0], stop * self.lattice.strides[0]
        lattice = self.lattice.rows(start, stop)
        return Grid(lattice, self.costs[first:last], self.contrast, self.origin + first)

    def contract(self, groups: Array, n_groups: int) -> tuple[Graph, float]:
        """Return the graph of groups of pixels, and what its energies lack of the image's."""
        require_memory(
            n_groups * (8 * self.costs.shape[1] + 120 * len(self.lattice.shape)),
            f"A graph of {n_groups:,} nodes and {self.costs.shape[1]:,} classes",
            "Use method='multiscale', or a smaller image.",
        )
        costs, sizes = sum_rows(self.costs, groups, n_groups)
        parts = threaded(lambda span: self.outlines(groups, *span), self.lattice.slabs())
        edges = parts.pop() if len(parts) == 1 else concatenate_edges(parts)
        edges = join_edges(*edges, np.arange(n_groups, dtype=np.int32), n_groups)
        return Graph.whole(costs, sizes, edges), lower_rows(costs)

    def outlines(self, groups: Array, start: int, stop: int, axes: int = 7) -> Edges:
        """List the edges between groups that start in some rows, along `axes` (as bits)."""
        strides = self.lattice.strides
        first, last = start * strides[0], stop * strides[0]
        links, origin = self.lattice.links[first:last], self.origin + first
        return _outlines(groups[first:], links, self.contrast, origin, strides, axes)


@kernel()
def _outlines(
    groups: Array, links: Array, contrast: Array, origin: int, strides: tuple[int, ...], axes: int
) -> Edges:
    found, count = np.empty(len(links) * len(strides) + 1, np.uint32), 0
    ends = np.zeros(len(strides) + 1, np.uint32)
    for axis in range(len(strides)):
        following = groups[strides[axis] :]
        for p in range(min(len(links), len(following)) * (axes >> axis & 1)):
            found[np.uint64(count)] = p
            count += (links[p] >> axis & 1) & (groups[p] != following[p])
        ends[axis + 1] = count
    u, v = np.empty(count, np.uint32), np.empty(count, np.uint32)
    weights, sides = np.zeros(count), np.zeros(count, np.uint8)
    for axis in range(len(strides)):
        following = groups[strides[axis] :]
        for e in range(ends[axis], ends[axis + 1]):
            p = found[e]
            u[e], v[e], weights[e] = groups[p], following[p], contrast[axis, np.uint64(origin + p)]
            sides[e] = 1 << axis | PARTED * (links[p] >> (BETWEEN + axis) & 1)
    return u, v, weights, sides
