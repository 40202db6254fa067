"""The pixel graph, held as plain arrays. Only the parts that a cut needs become a `Graph`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from skimage.measure import label

from sklearn_sspn._utils import Array, Shape, Window, neighbours, padded, require_memory, tiles
from sklearn_sspn.inference._graph import Edges, Graph, join_edges, sum_edges, sum_rows
from sklearn_sspn.inference._labelling import Labelling

_TILE = 2**17


@dataclass(frozen=True)
class Grid:
    """Class costs, and for each axis the contrast between each pixel and the next.

    The contrast arrays have the shape of the image, with zeros where there is no next pixel.
    """

    costs: Array
    contrast: Array

    @classmethod
    def measure(cls, costs: Array, image: Array | None, spacing: Sequence[float] | None) -> "Grid":
        """Measure the contrast on `image`, whose channels are on the last axis."""
        shape = costs.shape[:-1]
        contrast = np.zeros((len(shape), *shape), costs.dtype)
        if image is not None:
            _square_differences(image, contrast)
        lengths = np.array(shape)
        n_pairs = math.prod(shape) // lengths * (lengths - 1)
        totals = np.array([squares.sum(dtype=float) for squares in contrast])
        if spacing is None or min(spacing) == max(spacing):
            spacing = [1.0] * len(shape)
            totals[:], n_pairs[:] = totals.sum(), n_pairs.sum()
        for axis, weights in enumerate(contrast):
            if totals[axis] > 0:
                weights /= -float(totals[axis] / n_pairs[axis] / 2)
            # Lower exponents give subnormal numbers, which are slow and as good as zero.
            np.exp(np.maximum(weights, -80, out=weights), out=weights)
            weights *= min(spacing) / spacing[axis]
            np.moveaxis(weights, axis, 0)[-1] = 0
        return cls(costs, contrast)

    @property
    def shape(self) -> Shape:
        """The image's spatial shape."""
        return self.costs.shape[:-1]

    def tiles(self, multiple: int = 1) -> Iterator[Window]:
        """Cover the image with windows whose temporaries fit in the processor's cache."""
        return tiles(self.shape, _TILE, multiple)

    def window(self, window: Window) -> "Grid":
        """Return a view of part of the image."""
        return Grid(self.costs[window], self.contrast[(slice(None), *window)])

    def graph(self) -> Graph:
        """Return the graph with one node per pixel."""
        n_pixels = math.prod(self.shape)
        require_memory(
            n_pixels * (8 * self.costs.shape[-1] + 100 + 220 * len(self.shape)),
            f"Parsing {n_pixels:,} pixels at full resolution",
            "Use method='multiscale', or a smaller image.",
        )
        return self.subgraph(np.ones(self.shape, bool))[0]

    def subgraph(self, free: Array) -> tuple[Graph, tuple[Array, ...]]:
        """Return the graph of the `free` pixels and their neighbours, and its nodes' positions."""
        inside, pairs = free.copy(), []
        for axis in range(free.ndim):
            first, second = neighbours(axis)
            starts = np.zeros(free.shape, bool)
            starts[first] = free[first] | free[second]
            inside |= starts
            inside[second] |= starts[first]
            pairs.append(starts.ravel().nonzero()[0])
        pixels = inside.ravel().nonzero()[0]
        number = np.empty(inside.size, np.intp)
        number[pixels] = np.arange(len(pixels))
        strides = [math.prod(free.shape[axis + 1 :]) for axis in range(free.ndim)]
        graph = Graph(
            self.costs.reshape(inside.size, -1).take(pixels, 0).astype(float, copy=False),
            np.ones(len(pixels)),
            number[np.concatenate(pairs)],
            number[np.concatenate([p + stride for p, stride in zip(pairs, strides, strict=True)])],
            np.concatenate(
                [w.take(p) for w, p in zip(self.contrast, pairs, strict=True)], dtype=float
            ),
        )
        return graph, np.unravel_index(pixels, free.shape)

    def energy(self, labelling: Labelling) -> float:
        """Return the energy of a labelling of the pixels, not counting charges per instance."""
        leaves, energy = labelling.leaves, 0.0
        for tile in self.tiles():
            index = labelling.index[tile].astype(np.intp).ravel()
            costs = self.costs[tile].reshape(len(index), -1)
            starts = np.arange(0, costs.size, costs.shape[1])
            energy += costs.take(starts + leaves.column[index]).sum(dtype=float)
            energy += leaves.offset[index].sum()
            u, v, contrast = self._outlines(labelling.index, tile)
            energy += (leaves.pairwise(u.astype(np.intp), v) * contrast).sum()
        return float(energy)

    def contract(self, groups: Array, n_groups: int) -> Graph:
        """Return the graph of groups of pixels. Any labelling of the groups keeps its energy."""
        n_classes = self.costs.shape[-1]
        require_memory(
            n_groups * (24 * n_classes + 200 * len(self.shape)),
            f"A graph of {n_groups:,} cells and {n_classes:,} classes",
            "Use a smaller image, or split it.",
        )
        costs, sizes = np.zeros((n_groups, n_classes)), np.zeros(n_groups)
        edges, shared, seen = [], False, 0
        for tile in self.tiles(multiple=8):
            # Groups are numbered roughly in tile order, so a tile holds a short range of them.
            local = groups[tile].astype(np.intp, order="C").ravel()
            low, high = int(local.min()), int(local.max()) + 1
            shared, seen = shared or low < seen, max(seen, high)
            local -= low
            costs[low:high] += sum_rows(self.costs[tile].reshape(-1, n_classes), local, high - low)
            sizes[low:high] += np.bincount(local)
            edges.append(sum_edges(*self._outlines(groups, tile)))
        joined = join_edges(edges)
        return Graph(costs, sizes, *(sum_edges(*joined) if shared else joined))

    def _outlines(self, groups: Array, tile: Window) -> Edges:
        """List the groups and the contrast of the unlike neighbours that end in `tile`."""
        found = []
        for axis, weights in enumerate(self.contrast):
            span = slice(max(tile[axis].start - 1, 0), tile[axis].stop)
            window = (*tile[:axis], span, *tile[axis + 1 :])
            first, second = neighbours(axis)
            u, v = groups[window][first].ravel(), groups[window][second].ravel()
            cut = (u != v).nonzero()[0]
            found.append((u[cut], v[cut], weights[window][first].ravel()[cut]))
        u, v, contrast = join_edges(found)
        return u, v, contrast.astype(float)


def connected_regions(values: Array) -> tuple[Array, int]:
    """Find the connected sets of pixels with equal values: each pixel's, and their count."""
    regions, n_regions = label(values.astype(np.intp), -1, return_num=True, connectivity=1)
    regions -= 1
    return regions, n_regions


def _square_differences(image: Array, out: Array) -> None:
    """Write the squared distance to the next pixel along each axis, up to a common factor."""
    shape = image.shape[:-1]
    dtype = np.result_type(image.dtype, out.dtype)
    # Contrast does not depend on the image's scale, but squares can overflow or vanish.
    peak = 1.0 if image.dtype.kind != "f" else max(-float(image.min()), float(image.max()))
    exponent = -math.frexp(peak)[1]
    for tile in tiles(shape, _TILE):
        window, _ = padded(tile, 1, shape)
        planes = np.moveaxis(image[window], -1, 0).astype(dtype, order="C")
        if abs(exponent) > 16:
            planes = np.ldexp(planes, exponent)
        for axis, squares in enumerate(out):
            steps = np.diff(planes, axis=axis + 1)
            squares[window][neighbours(axis)[0]] = np.einsum("c...,c...->...", steps, steps)
