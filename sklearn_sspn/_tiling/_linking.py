"""Give each object one id, however many windows it lies in."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sklearn_sspn._data import NpyFile
from sklearn_sspn._tiling._plan import within
from sklearn_sspn._utils import Array, Shape, Window

# On disk, 0 is a pixel that no window has reached. The pieces of objects follow the background.
_BACKGROUND = 1


class Objects(NamedTuple):
    """An image's objects, numbered from 1 without gaps.

    Attributes
    ----------
    pieces, ids
        Each pixel's piece, and each piece's object.
    starts, stops : ndarray of shape (n_objects, n_axes)
        The box around each.
    """

    pieces: NpyFile
    ids: Array
    starts: Array
    stops: Array

    def read(self, window: Window) -> Array:
        """Return the ids in a window."""
        found: Array = self.ids[self.pieces[window]]
        return found


class Linker:
    """Joins the objects that a window sees in its margin to those of earlier windows there.

    If two windows may disagree, `sliver` is the size of an overlap that may be chance.
    """

    def __init__(self, folder: Path, shape: Shape, sliver: float | None = None) -> None:
        self._pieces = NpyFile.create(folder / "pieces.npy", shape, np.uint32)
        self._sliver, self._count = sliver, _BACKGROUND + 1
        self._links = [np.array([[0], [_BACKGROUND]])]
        self._boxes = [np.zeros((self._count, 2, len(shape)), np.int64)]

    def add(self, window: Window, outer: Window, ids: Array) -> None:
        """Take in the objects of a window and its margin, numbered from 1."""
        own, corner = ids[within(window, outer)], [span.start for span in window]
        boxes = {i: box for i, box in enumerate(ndimage.find_objects(own), 1) if box}
        numbers = np.full(int(ids.max()) + 1, _BACKGROUND, np.uint32)
        numbers[list(boxes)] = self._count + np.arange(len(boxes))
        self._count += len(boxes)
        ends = np.array([[(s.start, s.stop) for s in box] for box in boxes.values()], np.int64)
        self._boxes.append(ends.reshape(-1, ids.ndim, 2).swapaxes(1, 2) + corner)
        theirs = self._pieces[outer]
        is_done = theirs > 0
        self._links.append(self._same(theirs[is_done], numbers[ids[is_done]]))
        self._pieces[window] = numbers[own]

    def _same(self, theirs: Array, own: Array) -> Array:
        """Return the pairs of pieces that are one object, given two views of the same pixels."""
        keys, shared = np.unique(theirs.astype(np.uint64) << 32 | own, return_counts=True)
        pairs = np.array(divmod(keys, 2**32), np.int64)
        is_link = (pairs > _BACKGROUND).all(axis=0)
        if self._sliver is not None:
            places = (np.unique(side, return_inverse=True)[1] for side in pairs)
            a, b = (2 * shared > np.bincount(place, shared)[place] for place in places)
            is_link &= np.where(shared > self._sliver, a | b, a & b)
        return pairs[:, is_link]

    def objects(self) -> Objects:
        """Return the objects, in the order of their first pieces."""
        links, boxes = np.concatenate(self._links, axis=1), np.concatenate(self._boxes)
        graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (self._count,) * 2)
        count, ids = connected_components(graph, directed=False)
        starts = np.tile(self._pieces.shape, (count, 1))
        stops = np.zeros_like(starts)
        np.minimum.at(starts, ids, boxes[:, 0])
        np.maximum.at(stops, ids, boxes[:, 1])
        return Objects(self._pieces, ids.astype(np.uint32), starts[1:], stops[1:])
