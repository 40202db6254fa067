"""Give every pixel the id of an object, from ids on some. Instances never cross between two."""

import numpy as np

from sklearn_sspn._utils import Array, kernel
from sklearn_sspn.inference._grid import Grid

# An id takes this many times longer to cross a sharp edge than a flat area.
_SLOWEST = 8


def territories(grid: Grid, seeds: Array, instances: Array) -> Array:
    """Spread the positive ids of `seeds` over the image.

    They first fill the `instances` (of a parse that knew nothing of them) that hold them, so that
    an instance is divided only between its own seeds.
    """
    lattice = grid.lattice
    owner, marked = np.zeros(len(seeds), np.int64), seeds > 0
    owner[marked] = 1 + np.unique(seeds[marked], return_inverse=True)[1]
    _flood(owner, lattice.bonds(instances) * (instances > 0), grid.contrast, lattice.strides)
    unseeded = (owner == 0) & (instances > 0)
    owner[unseeded] = owner.max() + instances[unseeded]
    _flood(owner, lattice.links, grid.contrast, lattice.strides)
    return owner.astype(np.min_scalar_type(owner.max()))


@kernel()
def _flood(owner: Array, links: Array, contrast: Array, strides: tuple[int, ...]) -> None:
    """Give each pixel without an owner the one that reaches it first, along `links`."""
    age = np.zeros(len(owner), np.uint8)
    front, following = np.empty(len(owner), np.uint32), np.empty(len(owner), np.uint32)
    size = 0
    for i in range(len(owner)):
        front[size] = i
        size += owner[i] > 0
    while size:
        count = 0
        for i in range(size):
            p, waits = np.int64(front[i]), False
            for axis in range(len(strides)):
                for q in (p + strides[axis], p - strides[axis]):
                    edge = min(p, q)
                    if edge < 0 or not links[edge] >> axis & 1 or owner[q]:
                        continue
                    if age[p] + 1 > _SLOWEST * (1 - contrast[axis, edge]) or age[p] >= _SLOWEST:
                        owner[q], following[count] = owner[p], q
                        count += 1
                    else:
                        waits = True
            if waits:
                age[p] += 1
                following[count] = p
                count += 1
        front, following, size = following, front, count
