"""The zones that the classifier of objects learns: background, gaps, and levels of depth.

A pixel's depth is its distance from its object's outline, as a share of the greatest in that
object. A gap is where two objects touch, or nearly so.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from sklearn_sspn._data import IGNORED
from sklearn_sspn._utils import Array, kernel

# The zones from RIM on are equal steps of depth.
OUTSIDE, GAP, RIM, N_ZONES = 0, 1, 2, 6
#: The typical depth in each zone.
ZONE_DEPTHS = np.array([0, 0, 1, 3, 5, 7], np.float32) / 8
# A gap reaches this many of the finest pixels into an object, or this share of its depth.
_GAP_PIXELS, _GAP_SHARE = 2, 0.1


def distance_transform(ids: Array, spacing: Sequence[float]) -> Array:
    """Return each object pixel's distance to the nearest pixel of another id, in finest pixels.

    This is a Euclidean distance transform of every object at once. The image's edge and pixels
    of a negative id are no outline, since an object may continue there.
    """
    ids = np.ascontiguousarray(ids, np.int32)
    steps = np.divide(spacing, min(spacing))
    # An object that has no outline at all gets a finite depth.
    squares = (ids > 0) * np.float32(np.sum((steps * ids.shape) ** 2))
    for axis, step in enumerate(steps):
        lines = (math.prod(ids.shape[:axis]), ids.shape[axis], -1)
        _lower_along(squares.reshape(lines), ids.reshape(lines), step * step)
    return np.sqrt(squares, out=squares)


@kernel()
def _lower_along(squares: Array, ids: Array, weight: float) -> None:
    """Take the lower envelope of parabolas along the middle axis, in each run of one object.

    That is the method of Felzenszwalb and Huttenlocher, doi:10.4086/toc.2012.v008a019.
    """
    length = ids.shape[1]
    centres, heights, starts = np.empty(length + 2), np.empty(length + 2), np.empty(length + 2)
    for i in range(ids.shape[0]):
        for k in range(ids.shape[2]):
            stop = 0
            while stop < length:
                start, label = stop, ids[i, stop, k]
                while stop < length and ids[i, stop, k] == label:
                    stop += 1
                if label <= 0:
                    continue
                n = 0
                for j in range(max(start - 1, 0), min(stop + 1, length)):
                    if ids[i, j, k] < 0:
                        continue
                    height = squares[i, j, k] / weight if start <= j < stop else 0.0
                    crossing = -np.inf
                    while n:
                        c = centres[n - 1]
                        crossing = ((height - heights[n - 1]) / (j - c) + j + c) / 2
                        if crossing > starts[n - 1]:
                            break
                        n -= 1
                    centres[n], heights[n], starts[n] = j, height, crossing
                    n += 1
                for j in range(stop - 1, start - 1, -1):
                    while starts[n - 1] > j:
                        n -= 1
                    squares[i, j, k] = weight * (heights[n - 1] + (j - centres[n - 1]) ** 2)


def _is_painted_alone(ids: Array) -> Array:
    """Tell for each id, from 0 on, whether most of its object's outline is with unlabelled pixels.

    Such an object was painted by itself, and ends there. Others were cut by a labelled area's end.
    """
    balance = np.zeros(max(ids.max(), 0) + 1)
    for axis in range(ids.ndim):
        along = np.moveaxis(ids, axis, 0)
        differ = along[1:] != along[:-1]
        pair = along[1:][differ], along[:-1][differ]
        for one, other in (pair, pair[::-1]):
            balance += np.bincount(one.clip(0), np.where(other < 0, 1, -1), len(balance))
    is_alone: Array = balance > 0
    is_alone[0] = False
    return is_alone


def zones(ids: Array, spacing: Sequence[float]) -> Array:
    """Return the zone of each pixel of checked ids, and IGNORED where they are unlabelled."""
    inside, depth = ids > 0, distance_transform(ids, spacing)
    result = np.where(ids < 0, IGNORED, OUTSIDE).astype(np.int8)
    if not inside.any():
        return result
    if ids.min() < 0:
        is_alone = _is_painted_alone(ids)[ids.clip(0)]
        depth = np.where(is_alone, distance_transform(ids.clip(0), spacing), depth)
    labels, depth = ids[inside], depth[inside]
    deepest = np.zeros(labels.max() + 1, np.float32)
    np.maximum.at(deepest, labels, depth)
    result[inside] = RIM + ((depth - 0.5) / deepest[labels] * (N_ZONES - RIM)).astype(np.int8)
    reach = max(_GAP_PIXELS, _GAP_SHARE * np.median(deepest[deepest > 0]))
    sides = [2 * max(1, round(reach * min(spacing) / length)) + 1 for length in spacing]
    highest = ndimage.maximum_filter(ids, sides)
    lowest = ndimage.minimum_filter(np.where(inside, ids, len(deepest)), sides)
    result[inside & (highest != lowest)] = GAP
    return result
