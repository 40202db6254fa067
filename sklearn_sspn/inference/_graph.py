"""The graphs on which inference runs.

`Graph` is a weighted graph whose nodes are groups of pixels: single pixels, superpixels or cells.
All moves work on it. The whole image is too large for that form, so it stays in plain arrays.
`Lattice` says which pixels are neighbours, in one byte per pixel, and `Grid` adds their costs and
contrast. `Grid.contract` makes a `Graph` of any grouping of the pixels.

Diagonal neighbours only pay the boundary. They join no regions and break no rules, so they have no
links, and their edges have no sides. An edge joins them wherever their contrast is above 0.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np

from sklearn_sspn._utils import Array, Shape, kernel, neighbours, require_memory, threaded

# The two ends, the contrast and the sides of each edge.
Edges: TypeAlias = tuple[Array, Array, Array, Array]

# Stands in for an infinite cost, which would hang the solver.
FORBIDDEN = 1e30
# An edge's *sides* are bits. Bit ``axis`` says that a pixel of u comes just before one of v along
# that axis, and bit ``BACKWARDS + axis`` just after. The last bit marks an edge between objects.
BACKWARDS = 3
ALL_SIDES = 63
CROSSES_OBJECTS = 64
# A further bit of a node's border: the image goes on beside it, out of sight.
AT_RIM = 128


def is_joining(sides: Array) -> Array:
    """Mark the edges whose ends share a side, within one object."""
    joins: Array = (sides > 0) & (sides < CROSSES_OBJECTS)
    return joins


class Graph(NamedTuple):
    """Groups of pixels, and the contrast between them.

    Attributes
    ----------
    costs : float64 array of shape (n_nodes, n_classes)
        Class costs, summed over each node's pixels, less a constant per node.
    sizes : float64 array of shape (n_nodes,)
        Pixels in each node.
    on_border : uint8 array of shape (n_nodes,)
        The sides of the edges by which each node touches a pixel outside the graph's region,
        and `AT_RIM`.
    u, v : uint32 arrays of shape (n_edges,)
        Pairs of touching nodes.
    contrast : float64 array of shape (n_edges,)
        The contrast, summed along their outline.
    sides : uint8 array of shape (n_edges,)
        The directions in which they touch.
    """

    costs: Array
    sizes: Array
    on_border: Array
    u: Array
    v: Array
    contrast: Array
    sides: Array

    @classmethod
    def whole(cls, costs: Array, sizes: Array, edges: Edges) -> "Graph":
        """Return a graph that has nothing outside it."""
        return cls(costs, sizes, np.zeros(len(sizes), np.uint8), *edges)

    @property
    def n_nodes(self) -> int:
        """The number of nodes."""
        return len(self.sizes)

    @property
    def edges(self) -> Edges:
        """The arrays that have one entry per edge."""
        return self.u, self.v, self.contrast, self.sides

    def contract(self, groups: Array, n_groups: int) -> "Graph":
        """Merge the nodes of each group. Any labelling of the groups keeps its energy."""
        on_border = np.zeros(n_groups, np.uint8)
        if len(outer := self.on_border.nonzero()[0]):
            np.bitwise_or.at(on_border, groups[outer], self.on_border[outer])
        costs, _ = sum_rows(self.costs, groups, n_groups)
        sizes = np.bincount(groups, self.sizes, n_groups)
        return Graph(costs, sizes, on_border, *join_edges(*self.edges, groups, n_groups))

    def components(self, values: Array) -> tuple[Array, int]:
        """Find the connected sets of nodes with equal values: each node's, and their count.

        No set reaches from one object into another.
        """
        same = (values.take(self.u) == values.take(self.v)) & is_joining(self.sides)
        return connected_components(self.u[same], self.v[same], self.n_nodes)

    def closed(self, parts: Array, n_parts: int) -> Array:
        """Mark the parts that are seen whole. Only such instances pay ``each``."""
        is_closed: Array = np.bincount(parts[self.on_border >= AT_RIM], minlength=n_parts) == 0
        return is_closed

    def separated(self) -> "Graph":
        """Return the graph in which each object is outside the others."""
        on_border = self._border_without(kept := self.sides < CROSSES_OBJECTS)
        return Graph(self.costs, self.sizes, on_border, *(column[kept] for column in self.edges))

    def split(self, parts: Array) -> Iterator[tuple[Array, "Graph"]]:
        """Yield the nodes and the graph of each part, from 0 up. Part -1 is left out."""
        at_u, at_v = parts.take(self.u), parts.take(self.v)
        inner = at_u == at_v
        on_border = self._border_without(inner)
        limits = np.arange(parts.max() + 2)
        nodes, owners = np.argsort(parts, kind="stable"), np.where(inner, at_u, -1)
        edges = np.argsort(owners, kind="stable")
        node_ends = np.searchsorted(parts[nodes], limits)
        edge_ends = np.searchsorted(owners[edges], limits)
        number = np.empty(self.n_nodes, np.uint32)
        for part in limits[:-1]:
            members = nodes[node_ends[part] : node_ends[part + 1]]
            kept = edges[edge_ends[part] : edge_ends[part + 1]]
            number[members] = np.arange(len(members))
            ends = number[self.u[kept]], number[self.v[kept]]
            node_arrays = self.costs.take(members, 0), self.sizes[members], on_border[members]
            yield members, Graph(*node_arrays, *ends, self.contrast[kept], self.sides[kept])

    def _border_without(self, kept: Array) -> Array:
        """Return `on_border` for a graph that has only the `kept` edges."""
        on_border = self.on_border.copy()
        for ends in (self.u, self.v):
            np.bitwise_or.at(on_border, ends[~kept], self.sides[~kept])
        return on_border


def group_values(values: Array, groups: Array, n_groups: int) -> Array:
    """Return one value per group, from values that are constant in each. Group -1 is ignored."""
    result = np.empty(n_groups + 1, values.dtype)
    result[groups] = values
    return result[:-1]


def concatenate_edges(parts: list[Edges]) -> Edges:
    """Put lists of edges end to end. `parts` is emptied on the way, to release its memory."""
    columns = list(zip(*parts, strict=True))
    parts.clear()
    u, v, contrast, sides = (np.concatenate(columns.pop(0)) for _ in range(4))
    return u, v, contrast, sides


@kernel()
def sum_rows(rows: Array, groups: Array, n_groups: int) -> tuple[Array, Array]:
    """Return the sum and the number of the rows of each group. Group -1 is left out."""
    sums, counts = np.zeros((n_groups, rows.shape[1])), np.zeros(n_groups)
    for i in range(len(groups)):
        if groups[i] >= 0:
            group = np.uint32(groups[i])
            counts[group] += 1
            for k in range(rows.shape[1]):
                sums[group, k] += rows[i, k]
    return sums, counts


@kernel()
def lower_rows(costs: Array) -> float:
    """Take each row's least cost off it, in place, and return the total that was taken off.

    One huge cost then cannot drown the others in rounding error.
    """
    total = 0.0
    for i in range(len(costs)):
        least = costs[i, 0]
        for k in range(1, costs.shape[1]):
            least = min(least, costs[i, k])
        if least >= FORBIDDEN / 2:
            least = 0.0
        total += least
        for k in range(costs.shape[1]):
            costs[i, k] = min(costs[i, k] - least, FORBIDDEN)
    return total


@kernel()
def join_edges(
    u: Array, v: Array, contrast: Array, sides: Array, groups: Array, n_groups: int
) -> Edges:
    """Return one edge for each two groups that touch, by a counting sort on the lower group."""
    ends = np.zeros(n_groups + 1, np.uint32)
    crossing, n_crossing = np.empty(len(u) + 1, np.uint32), 0
    # Without branches, which would be mispredicted half the time.
    for e in range(len(u)):
        a, b = np.uint32(groups[u[e]]), np.uint32(groups[v[e]])
        crossing[n_crossing] = e
        n_crossing += a != b
        ends[min(a, b) + 1] += a != b
    for group in range(n_groups):
        ends[group + 1] += ends[group]
    order = np.empty(n_crossing, np.uint32)
    for e in crossing[:n_crossing]:
        low = np.uint32(min(groups[u[e]], groups[v[e]]))
        order[ends[low]] = e
        ends[low] += 1

    new_u, new_v = np.empty(n_crossing, np.uint32), np.empty(n_crossing, np.uint32)
    new_contrast, new_sides = np.zeros(n_crossing), np.zeros(n_crossing, np.uint8)
    # For each higher group, the lower one that it last met, plus one, and the edge between them.
    met, slot = np.zeros(n_groups, np.uint32), np.zeros(n_groups, np.uint32)
    count = 0
    for edge in order:
        a, b, bits = np.uint32(groups[u[edge]]), np.uint32(groups[v[edge]]), sides[edge]
        turned = (bits & CROSSES_OBJECTS) | (bits & 7) << BACKWARDS | (bits >> BACKWARDS & 7)
        low, high = min(a, b), max(a, b)
        is_new = met[high] != low + 1
        at = np.uint32(count) if is_new else slot[high]
        count += is_new
        met[high], slot[high] = low + 1, at
        new_u[at], new_v[at] = low, high
        new_contrast[at] += contrast[edge]
        new_sides[at] |= bits if a < b else turned
    return new_u[:count], new_v[:count], new_contrast[:count], new_sides[:count]


@kernel()
def dilate_bits(graph: Graph, marks: Array, hops: int) -> Array:
    """Spread the bits in each node's row of `marks` over `hops` edges, among nodes with pixels."""
    for _ in range(hops):
        wider = np.zeros((len(marks), marks.shape[1]), np.uint64)
        for word in range(marks.shape[1]):
            for e in range(len(graph.u)):
                u, v = graph.u[e], graph.v[e]
                wider[u, word] |= marks[v, word]
                wider[v, word] |= marks[u, word]
            for i in range(len(marks)):
                wider[i, word] = (wider[i, word] | marks[i, word]) * np.uint64(graph.sizes[i] > 0)
        marks = wider
    return marks


@kernel()
def connected_components(u: Array, v: Array, n_nodes: int) -> tuple[Array, int]:
    """Return each node's connected component under the edges (u, v), and their number.

    Components are numbered in the order of their first nodes.
    """
    parent = np.empty(n_nodes, np.uint32)
    for i in range(n_nodes):
        parent[i] = i
    for e in range(len(u)):
        a, b = parent[u[e]], parent[v[e]]
        while parent[a] != a:
            parent[a] = parent[parent[a]]
            a = parent[a]
        while parent[b] != b:
            parent[b] = parent[parent[b]]
            b = parent[b]
        parent[max(a, b)] = min(a, b)
    groups, count = np.empty(n_nodes, np.int32), 0
    for i in range(n_nodes):
        groups[i] = count
        groups[i] = groups[parent[i]]
        count += parent[i] == i
    return groups, count


# Bit ``axis`` of a pixel's links says that it has an edge to the next pixel along that axis, and
# bit ``BETWEEN + axis`` that this edge lies between two objects.
BETWEEN = 3
HAS_DATA = 128
# Work on pixels goes slab by slab, so that its temporaries stay small and threads can share it.
_SLAB = 2**17
# A slab has a multiple of this many rows, and in a picture at least the second number.
SLAB_UNIT, _LEAST_ROWS = 16, 48


def strides_of(shape: Shape) -> tuple[int, ...]:
    """Return how far the next pixel is along each axis, in C order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def slabs_of(shape: Shape) -> list[tuple[int, int]]:
    """Cover the first axis with spans of rows."""
    n_slabs = math.ceil(math.prod(shape) / _SLAB)
    rows = SLAB_UNIT * math.ceil(shape[0] / n_slabs / SLAB_UNIT)
    rows = max(rows, _LEAST_ROWS if len(shape) == 2 else 0)
    return [(i, min(i + rows, shape[0])) for i in range(0, shape[0], rows)]


def directions(n_axes: int, connectivity: int) -> Array:
    """Return the offset to one of each two opposite neighbours. The axes come first."""
    axes = np.eye(n_axes, dtype=int)
    diagonals = [a + sign * b for a, b in combinations(axes, 2) for sign in (1, -1)]
    return np.array([*axes, *diagonals] if connectivity == 2 else axes)


class Lattice(NamedTuple):
    """An image's shape, and the links of its pixels in C order."""

    shape: Shape
    links: Array

    @classmethod
    def of(
        cls, shape: Shape, valid: Array | None = None, objects: Array | None = None
    ) -> "Lattice":
        """Link all neighbours that have data."""
        links = np.full(shape, HAS_DATA + 2 ** len(shape) - 1, np.uint8)
        for axis in range(len(shape)):
            first, second = neighbours(axis)
            links.swapaxes(0, axis)[-1] -= 1 << axis
            if valid is not None:
                links[first] -= ~valid[second] * np.uint8(1 << axis)
            if objects is not None:
                links[first] += (objects[first] != objects[second]) * np.uint8(1 << BETWEEN + axis)
        if valid is not None:
            links *= valid
        return cls(shape, links.ravel())

    @property
    def strides(self) -> tuple[int, ...]:
        """How far the next pixel is along each axis."""
        return strides_of(self.shape)

    def rows(self, start: int, stop: int) -> "Lattice":
        """Return some rows, without their edges to the others."""
        width = self.strides[0]
        links = self.links[start * width : stop * width].copy()
        links[-width:] &= 254
        return Lattice((stop - start, *self.shape[1:]), links)

    def bonds(self, keys: Array | None = None, block: int | None = None) -> Array:
        """Return the links that lie within one object, one value of `keys`, and one block."""
        bonds: Array = self.links & ~(self.links >> BETWEEN) & 7
        for axis, stride in enumerate(self.strides):
            bit = np.uint8(1 << axis)
            if keys is not None:
                bonds[:-stride] &= ~((keys[:-stride] != keys[stride:]) * bit)
            if block is not None:
                bonds.reshape(self.shape).swapaxes(0, axis)[block - 1 :: block] &= ~bit
        return bonds

    def connect(self, bonds: Array) -> tuple[Array, int]:
        """Find the sets that `bonds` join: each pixel's, or -1 without data, and their count."""
        groups, n_groups = _label(bonds, self.strides)
        if self.links.min() >= HAS_DATA:
            return groups, n_groups
        has_data = np.ones(n_groups, bool)
        has_data[groups[self.links < HAS_DATA]] = False
        numbers = np.where(has_data, has_data.cumsum(dtype=np.int32) - 1, -1)
        return look_up(numbers, groups), int(has_data.sum())

    def components(self, values: Array) -> tuple[Array, int]:
        """Find the connected sets of pixels with equal `values`, each within one object."""
        return self.connect(self.bonds(values))


def connected_regions(values: Array) -> tuple[Array, int]:
    """Find the connected sets of pixels with equal values: each pixel's, and their count."""
    regions, n_regions = Lattice.of(values.shape).components(values.ravel())
    return regions.reshape(values.shape), n_regions


def look_up(table: Array, numbers: Array) -> Array:
    """Return ``table[numbers]`` for a flat array with an entry per pixel."""
    if table.dtype.kind not in "iub":
        values: Array = table[numbers]
        return values
    result = np.empty(len(numbers), table.dtype)
    # Kernels compile once per size of item.
    source, target = table.view(f"u{table.itemsize}"), result.view(f"u{table.itemsize}")
    spans = (slice(start, start + _SLAB) for start in range(0, len(numbers), _SLAB))
    threaded(lambda span: _gather(source, numbers[span], target[span]), spans)
    return result


@kernel()
def _gather(table: Array, numbers: Array, out: Array) -> None:
    for i in range(len(numbers)):
        out[i] = table[numbers[i]]


def _label(bonds: Array, strides: tuple[int, ...]) -> tuple[Array, int]:
    runs, n_runs, u, v = _runs(bonds, strides)
    groups, n_groups = connected_components(u, v, n_runs)
    return look_up(groups, runs), n_groups


@kernel()
def _runs(bonds: Array, strides: tuple[int, ...]) -> tuple[Array, int, Array, Array]:
    """Find the runs of bonded pixels along the last axis, and list the bonds between runs."""
    last = len(strides) - 1
    runs, n_runs = np.empty(len(bonds), np.uint32), 0
    for p in range(len(bonds)):
        runs[p] = n_runs
        n_runs += 1 - (bonds[p] >> last & 1)
    u, v = np.empty(last * len(bonds) + 1, np.uint32), np.empty(last * len(bonds) + 1, np.uint32)
    count = 0
    for axis in range(last):
        old_a = old_b = np.uint32(n_runs)
        for p in range(len(bonds) - strides[axis]):
            a, b = runs[p], runs[np.uint64(p + strides[axis])]
            is_new = (bonds[p] >> axis & 1) & ((a != old_a) | (b != old_b))
            u[np.uint64(count)], v[np.uint64(count)] = a, b
            count += is_new
            old_a, old_b = a if is_new else old_a, b if is_new else old_b
    return runs, n_runs, u[:count], v[:count]


class Grid(NamedTuple):
    """Some rows of an image, or all. Make one with `Grid.of`.

    Attributes
    ----------
    costs : read-only array of shape (n_pixels, n_classes)
    contrast : read-only array of shape (n_directions, n_pixels of the whole image)
        The contrast between each pixel and the next in each direction, in the costs' dtype.
    strides : int64 array of shape (n_directions,)
        How far that next pixel is.
    unit : float
        The contrast along an axis where the image is flat. Diagonals take some of it over.
    objects : int64 array
        The id of each pixel of the whole image. It is empty unless diagonal edges need it.
    rim : int array
        In a window, the pixels beside which the image goes on, in order.
    origin : int
        Where these rows start in `contrast` and `objects`.
    """

    lattice: Lattice
    costs: Array
    contrast: Array
    strides: Array
    unit: float
    objects: Array
    rim: Array
    origin: int = 0

    @classmethod
    def of(
        cls,
        shape: Shape,
        costs: Array,
        contrast: Array,
        valid: Array | None = None,
        objects: Array | None = None,
        rim: Array | None = None,
    ) -> "Grid":
        """Return the grid of a whole image."""
        lattice, n_axes = Lattice.of(shape, valid, objects), len(shape)
        costs, contrast = costs.reshape(-1, costs.shape[-1]), contrast.reshape(len(contrast), -1)
        has_diagonals = len(contrast) > n_axes
        strides = directions(n_axes, 2 if has_diagonals else 1) @ lattice.strides
        unit, ids = 1.0, np.empty(0, np.int64)
        if has_diagonals:
            unit = float(contrast[:n_axes].max())
            ids = ids if objects is None else objects.astype(np.int64).ravel()
        rim = np.empty(0, np.intp) if rim is None else rim
        return cls(lattice, read_only(costs), read_only(contrast), strides, unit, ids, rim)

    def rows(self, start: int, stop: int) -> "Grid":
        """Return some rows, without their edges to the others."""
        first, last = start * self.lattice.strides[0], stop * self.lattice.strides[0]
        lattice, costs = self.lattice.rows(start, stop), self.costs[first:last]
        rim = self.rim[slice(*self.rim.searchsorted([first, last]))] - first
        return self._replace(lattice=lattice, costs=costs, rim=rim, origin=self.origin + first)

    def contract(self, groups: Array, n_groups: int) -> tuple[Graph, float]:
        """Return the graph of groups of pixels, and the constant that its energies leave out."""
        require_memory(
            n_groups * (8 * self.costs.shape[1] + 120 * len(self.strides)),
            f"A graph of {n_groups:,} nodes and {self.costs.shape[1]:,} classes",
            "Use method='multiscale', or a smaller image.",
        )
        costs, sizes = sum_rows(self.costs, groups, n_groups)
        parts = threaded(lambda span: self.outlines(groups, *span), slabs_of(self.lattice.shape))
        edges = parts.pop() if len(parts) == 1 else concatenate_edges(parts)
        edges = join_edges(*edges, np.arange(n_groups, dtype=np.int32), n_groups)
        return Graph(costs, sizes, self.borders(groups, n_groups), *edges), lower_rows(costs)

    def borders(self, groups: Array, n_groups: int) -> Array:
        """Return `Graph.on_border` for groups of pixels. Group -1 is ignored."""
        on_border = np.zeros(n_groups + 1, np.uint8)
        on_border[groups[self.rim]] = AT_RIM
        return on_border[:-1]

    def outlines(self, groups: Array, start: int, stop: int) -> Edges:
        """List the edges between groups that start in some rows."""
        width = self.lattice.strides[0]
        return _outlines(self.pixel_edges, groups, start * width, stop * width)

    @property
    def pixel_edges(self) -> "PixelEdges":
        """What kernels need to know of the edges."""
        links, n_axes = self.lattice.links, len(self.lattice.shape)
        return PixelEdges(links, n_axes, self.strides, self.contrast, self.objects, self.origin)


class PixelEdges(NamedTuple):
    """The edges of a `Grid`, which `has_edge` and `sides_of` read."""

    links: Array
    n_axes: int
    strides: Array
    contrast: Array
    objects: Array
    origin: int


def read_only(array: Array) -> Array:
    """Return a read-only view, so that kernels compile once for writable and other input."""
    view = array.view()
    view.flags.writeable = False
    return view


@kernel(forceinline=True, _nrt=False)
def has_edge(edges: PixelEdges, k: int, p: int) -> bool:
    """Tell whether pixel `p` has an edge in direction `k`. The other end must lie in the grid."""
    if k < edges.n_axes:
        return bool(edges.links[np.uint64(p)] >> k & 1)
    return bool(edges.contrast[k, np.uint64(edges.origin + p)] > 0)


@kernel(forceinline=True, _nrt=False)
def sides_of(edges: PixelEdges, k: int, p: int) -> int:
    """Return the sides of the edge from pixel `p` in direction `k`."""
    if k < edges.n_axes:
        return int(1 << k | CROSSES_OBJECTS * (edges.links[np.uint64(p)] >> (BETWEEN + k) & 1))
    ids, at = edges.objects, edges.origin + p
    return CROSSES_OBJECTS if len(ids) and ids[at] != ids[at + edges.strides[k]] else 0


@kernel()
def _outlines(edges: PixelEdges, groups: Array, first: int, last: int) -> Edges:
    n_directions, count = len(edges.strides), 0
    pixels = np.empty((last - first) * n_directions + 1, np.uint32)
    ends = np.empty(n_directions + 1, np.uint32)
    ends[0] = 0
    for k in range(n_directions):
        following = groups[edges.strides[k] :]
        for p in range(first, min(last, len(following))):
            pixels[np.uint64(count)] = p
            count += has_edge(edges, k, p) & (groups[np.uint64(p)] != following[np.uint64(p)])
        ends[k + 1] = count
    u, v = np.empty(count, np.uint32), np.empty(count, np.uint32)
    weights, sides = np.zeros(count), np.zeros(count, np.uint8)
    for k in range(n_directions):
        following = groups[edges.strides[k] :]
        for e in range(ends[k], ends[k + 1]):
            p = pixels[e]
            u[e], v[e], sides[e] = groups[p], following[p], sides_of(edges, k, p)
            weights[e] = edges.contrast[k, np.uint64(edges.origin + p)]
    return u, v, weights, sides
