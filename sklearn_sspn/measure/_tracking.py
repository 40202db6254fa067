"""Link objects from frame to frame by their overlap."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from sklearn_sspn._data import IGNORED, as_collection, load_labels, load_mask
from sklearn_sspn._objects import ObjectMasks, overlaps
from sklearn_sspn._utils import Array, Shape, tiles

_PIXELS_PER_READ = 2**22
# Objects whose intersection over union is less than this are not linked.
_MIN_IOU = 0.1


def track_objects(frames: Any) -> Array:
    """Renumber the objects of a time series, so that each keeps its id from frame to frame.

    An object takes the id of the one in the frame before that it overlaps best, if their
    intersection over union is at least 0.1. Each id is passed on once. Divisions are not followed:
    one daughter keeps the id, and the other gets a new one. So does an object that comes back after
    it was missed.

    Parameters
    ----------
    frames : collection of masks, or path
        A 2-D or 3-D map of ids for each time, as ``SSPNInstanceSegmenter.predict`` gives them, or
        one file of those. If they hold only one id in all, the objects are the connected regions.

    Returns
    -------
    ndarray of shape (n_frames, ...)
        The same objects, numbered from 1 in the order in which they appear. All else is 0.

    Examples
    --------
    >>> from sklearn_sspn.measure import track_objects
    >>> track_objects([[[0, 0, 1, 1, 0]], [[1, 0, 0, 2, 2]]]).tolist()
    [[[0, 0, 1, 1, 0]], [[2, 0, 0, 1, 1]]]
    """
    if isinstance(frames, str | os.PathLike):
        frames = load_mask([frames], 0)
    frames = as_collection(frames, "frames")
    masks, shape = ObjectMasks.survey(frames, IGNORED), load_labels(frames, 0).shape
    stack = np.empty((len(frames), *shape), np.int32)
    for i in range(len(frames)):
        if (numbers := masks[i]).shape != shape:
            raise ValueError(
                f"Frame {i} has shape {numbers.shape}, but the first has shape {shape}. Give the "
                "frames of one time series."
            )
        stack[i] = numbers.clip(0)
    for place, ids in link_frames(stack, (len(stack),), 0).items():
        stack[place] = ids[stack[place]]
    return stack


def link_frames(stack: Any, frames: Shape, axis: int) -> dict[tuple[int, ...], Array]:
    """Return the lasting ids of each frame's objects, indexed by their numbers in that frame.

    The `frames` lie along the first axes of the `stack`, of which `axis` is time. Each frame's
    objects are numbered from 1 without gaps. Only windows of the stack are read.
    """
    windows = list(tiles(stack.shape[len(frames) :], _PIXELS_PER_READ))
    lasting: dict[tuple[int, ...], Array] = {}
    n_ids = 0
    for place in np.ndindex(frames):
        before = (*place[:axis], max(place[axis] - 1, 0), *place[axis + 1 :])
        table = _add(overlaps(stack[(*before, *w)], stack[(*place, *w)]) for w in windows)
        ids = np.zeros(table.shape[1], np.int64)
        for old, new in _best_pairs(table) if place[axis] else []:
            ids[new] = lasting[before][old]
        fresh = np.flatnonzero(ids == 0)[1:]
        ids[fresh] = n_ids + 1 + np.arange(len(fresh))
        lasting[place], n_ids = ids, n_ids + len(fresh)
    return lasting


def _add(tables: Iterable[coo_array]) -> coo_array:
    """Add up tables of different shapes."""
    parts = list(tables)
    rows, columns, data = map(
        np.concatenate, zip(*((t.row, t.col, t.data) for t in parts), strict=True)
    )
    shape = tuple(np.max([part.shape for part in parts], axis=0))
    return coo_array((data, (rows, columns)), shape).tocsr().tocoo()


def _best_pairs(table: coo_array) -> list[tuple[int, int]]:
    """Pair the objects of two frames one to one, starting with the greatest overlap."""
    iou = table.data / (table.sum(axis=1)[table.row] + table.sum(axis=0)[table.col] - table.data)
    good = np.flatnonzero((table.row > 0) & (table.col > 0) & (iou >= _MIN_IOU))
    order = good[np.argsort(-iou[good], kind="stable")]
    pairs, taken = dict[int, int](), set()
    for old, new in zip(table.row[order].tolist(), table.col[order].tolist(), strict=True):
        if old not in pairs and new not in taken:
            pairs[old] = new
            taken.add(new)
    return list(pairs.items())
