"""Spread each stroke through the even region around it, by geodesic distance.

The classifier alone may leave parts of that region out, if they look like what is painted
elsewhere. See Criminisi et al., doi:10.1007/978-3-540-88682-2_9.
"""

from collections.abc import Sequence

import numpy as np

from sklearn_sspn._utils import Array, kernel

# What other classes pay more, beside a stroke. That falls to 0 at the end of its reach.
_STRENGTH = 8.0
# The reach in a flat region, in the finest pixels. A step with a contrast of 1/e takes all of it.
_REACH = 60.0


def spread(costs: Array, known: Array, edges: Array, spacing: Sequence[float]) -> None:
    """Lower, in place, each pixel's cost for the class of the nearest `known` pixel in reach."""
    steps = -np.log(edges.clip(1e-6), dtype=np.float32)
    for along, length in zip(steps, spacing, strict=True):
        # The contrast along a coarser axis is scaled down, which is no edge.
        ratio = length / min(spacing)
        along += np.float32(ratio / _REACH - np.log(ratio))
    nearest, distance = known.flatten(), (known < 0).astype(np.float32).ravel()
    strides = np.array(known.strides) // known.itemsize
    _sweep(distance, nearest, steps.reshape(len(steps), -1), strides)
    reached = np.flatnonzero(nearest >= 0)
    costs.reshape(len(nearest), -1)[reached, nearest[reached]] -= _STRENGTH * (
        1 - distance[reached]
    )


@kernel()
def _sweep(distance: Array, nearest: Array, steps: Array, strides: Array) -> None:
    """Scan forwards and backwards, twice. A step off the image's edge is too long to be taken."""
    n = len(distance)
    for turn in range(4):
        for k in range(n):
            p = n - 1 - k if turn % 2 else k
            for axis in range(len(strides)):
                q = p + strides[axis] if turn % 2 else p - strides[axis]
                if 0 <= q < n and nearest[q] >= 0:
                    through = distance[q] + steps[axis, min(p, q)]
                    if through < distance[p]:
                        distance[p], nearest[p] = through, nearest[q]
