"""Find the regions whose costs speak strongly against a parse.

Evidence has two dimensions, size and sureness. A `Price` draws a line between them: the pixels of a
region must gain more than a margin each, and what they gain beyond it must add up to a total.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array, kernel, threaded
from sklearn_sspn.inference._graph import (
    HAS_DATA,
    Lattice,
    connected_components,
    read_only,
    slabs_of,
)


class Price(NamedTuple):
    """What a region has to gain, in nats: `once`, and a `margin` for each of its pixels."""

    once: float
    margin: float

    def of(self, sizes: Array) -> Array:
        """Return the price of regions with these numbers of pixels."""
        return self.once + self.margin * sizes


class Overruled(NamedTuple):
    """The sure regions that a parse has overruled, and the facts about the surest.

    Attributes
    ----------
    pixels : ndarray
        The flat indices of the pixels of all `n_regions`.
    place : tuple
        One of the `size` pixels of the surest.
    column : int
        The class that its costs prefer.
    reason : str or None
        The rule that overruled it, or None if the smoothing did.
    """

    pixels: Array
    n_regions: int
    size: int
    place: tuple[int, ...]
    column: int
    reason: str | None


class SureRegions(NamedTuple):
    """Some pixels' flat indices, each one's region, and what each region gains beyond a margin."""

    pixels: Array
    regions: Array
    evidence: Array

    def above(self, least: float) -> Iterator[Array]:
        """Yield the pixels of each region that has more evidence than `least`, the surest first."""
        if len(chosen := np.flatnonzero(self.evidence > least)):
            order = np.argsort(self.regions, kind="stable")
            starts = np.append(0, np.bincount(self.regions).cumsum())
            for region in chosen[np.argsort(-self.evidence[chosen], kind="stable")]:
                yield self.pixels[order[starts[region] : starts[region + 1]]]


def sure_regions(
    lattice: Lattice,
    costs: Array,
    leaf: Array,
    columns: Array,
    paid: Array,
    offered: Array,
    margin: float,
) -> SureRegions:
    """Find the connected sets of pixels that would each gain more than `margin` in another class.

    Beside its costs, a pixel pays what `paid` has for its `leaf`, whose class is in `columns`. It
    would pay what `offered` has for the other class.
    """
    tables = columns.astype(np.uint32), paid - margin, offered.astype(costs.dtype)

    def scan(rows: tuple[int, int]) -> tuple[Array, Array]:
        span = slice(rows[0] * lattice.strides[0], rows[1] * lattice.strides[0])
        arrays = read_only(costs[span]), leaf[span].astype(np.uint32), lattice.links[span]
        pixels, gains = _gains(*arrays, *tables)
        return pixels + span.start, gains

    pixels, gains = map(np.concatenate, zip(*threaded(scan, slabs_of(lattice.shape)), strict=True))
    edges = _neighbours(pixels, lattice.links, lattice.strides)
    regions, n_regions = connected_components(*edges, len(pixels))
    return SureRegions(pixels, regions, np.bincount(regions, gains, n_regions))


@kernel()
def _gains(
    costs: Array, leaf: Array, links: Array, columns: Array, paid: Array, offered: Array
) -> tuple[Array, Array]:
    pixels, gains, count = np.empty(len(costs), np.int64), np.empty(len(costs)), 0
    for p in range(len(costs)):
        least = costs[p, 0] + offered[0]
        for k in range(1, costs.shape[1]):
            cost = costs[p, k] + offered[k]
            least = cost if cost < least else least
        gain = costs[p, columns[leaf[p]]] + paid[leaf[p]] - least
        if gain > 0 and links[p] >= HAS_DATA:
            pixels[count], gains[count] = p, gain
            count += 1
    return pixels[:count].copy(), gains[:count].copy()


@kernel()
def _neighbours(pixels: Array, links: Array, strides: tuple[int, ...]) -> tuple[Array, Array]:
    """List the edges between some sorted pixels, by their places in that list."""
    size, count = len(strides) * len(pixels), 0
    u, v = np.empty(size, np.uint32), np.empty(size, np.uint32)
    for axis in range(len(strides)):
        j = 0
        for i in range(len(pixels)):
            following = pixels[i] + strides[axis]
            while j < len(pixels) - 1 and pixels[j] < following:
                j += 1
            if pixels[j] == following and links[pixels[i]] >> axis & 1:
                u[count], v[count] = i, j
                count += 1
    return u[:count], v[:count]
