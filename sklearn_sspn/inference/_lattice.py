"""Which pixels are neighbours, as one byte per pixel, so that no kernel needs coordinates."""

import math
from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array, Shape, kernel, neighbours, threaded
from sklearn_sspn.inference._graph import link

# Bit ``axis`` of a pixel's links says that it has an edge to the next pixel along that axis, and
# bit ``BETWEEN + axis`` that this edge lies between two objects.
BETWEEN = 3
HAS_DATA = 128
# Work on pixels goes slab by slab, so that its temporaries stay small and threads can share it.
_SLAB = 2**17
# A slab has a multiple of this many rows, and in a picture at least the second number.
SLAB_UNIT, _LEAST_ROWS = 16, 48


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
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def slabs(self) -> list[tuple[int, int]]:
        """Cover the first axis with spans of rows."""
        n_slabs = math.ceil(len(self.links) / _SLAB)
        rows = SLAB_UNIT * math.ceil(self.shape[0] / n_slabs / SLAB_UNIT)
        rows = max(rows, _LEAST_ROWS if len(self.shape) == 2 else 0)
        return [(i, min(i + rows, self.shape[0])) for i in range(0, self.shape[0], rows)]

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
        found: Array = table[numbers]
        return found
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
    groups, n_groups = link(u, v, n_runs)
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
