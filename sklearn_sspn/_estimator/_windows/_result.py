"""The parse of a large image, on disk, and the maps that are made from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sklearn_sspn._data import NpyFile
from sklearn_sspn._utils import Array, Shape, Window
from sklearn_sspn.inference._internal import Codes, connected_regions


@dataclass(frozen=True)
class LookedUp:
    """``table[codes]``, as an array of which each slice is computed when it is asked for."""

    codes: NpyFile
    table: Array

    @property
    def shape(self) -> Shape:
        """The shape of the image."""
        return self.codes.shape

    @property
    def dtype(self) -> Any:
        """The type of the values."""
        return self.table.dtype

    def __getitem__(self, key: Any) -> Array:
        values: Array = self.table[self.codes[key]]
        return values


@dataclass(frozen=True)
class Stitched:
    """Each pixel's leaf as a code, what the codes mean, and windows in C order that cover them."""

    leaves: NpyFile
    codes: Codes
    windows: list[Window]
    has_gaps: bool

    def labels(self, values: Array, void: Any, dtype: Any) -> LookedUp:
        """Return the map that has one of `values` for each class, and `void` for no data."""
        return LookedUp(self.leaves, np.array([*values.tolist(), void], dtype)[self.codes.columns])

    def instances(self) -> tuple[int, Iterator[tuple[Window, Array]]]:
        """Count the outermost instances, and yield each window's map of them, numbered from 1."""
        # Only the pieces that seams join are held, so that memory does not grow with the objects.
        faces: dict[tuple[int, ...], tuple[Array, Array]] = {}
        links, n_pieces = [np.empty((2, 0), np.int64)], 0
        for window, kinds, pieces, n_pieces in self._pieces():  # noqa: B007
            for axis, span in enumerate(window):
                corner = [own.start for own in window]
                if span.start:
                    other, theirs = faces.pop((axis, *corner))
                    same = (other == kinds.take(0, axis)) & (other > 0)
                    links.append(np.unique([theirs[same], pieces.take(0, axis)[same]], axis=1))
                if span.stop < self.leaves.shape[axis]:
                    corner[axis] = span.stop
                    faces[axis, *corner] = kinds.take(-1, axis), pieces.take(-1, axis)
        joined, ends = np.unique(np.concatenate(links, axis=1), return_inverse=True)
        graph = coo_array(
            (np.ones(ends.size // 2, bool), tuple(ends.reshape(2, -1))), (len(joined),) * 2
        )
        groups = connected_components(graph, directed=False)[1]
        # An object is named after its first piece. The others leave no gaps in the numbers.
        first = joined[np.unique(groups, return_index=True)[1][groups]]
        later, first = joined[joined != first], first[joined != first]

        def numbered() -> Iterator[tuple[Window, Array]]:
            start = 0
            for window, _, pieces, stop in self._pieces():
                names = np.arange(start, stop + 1)
                own = slice(*np.searchsorted(later, [start, stop], "right"))
                names[later[own] - start], names[0] = first[own], 0
                yield window, (names - np.searchsorted(later, names))[np.maximum(pieces - start, 0)]
                start = stop

        return n_pieces - len(later), numbered()

    def _pieces(self) -> Iterator[tuple[Window, Array, Array, int]]:
        """Yield each window, its kinds, its pieces of instances from 1, and their count so far."""
        table, count = self.codes.kinds, 0
        for window in self.windows:
            kinds = table[self.leaves[window]]
            regions, n_regions = connected_regions(kinds)
            is_piece = np.zeros(n_regions, bool)
            is_piece[regions[kinds > 0]] = True
            numbers = (count + is_piece.cumsum()) * is_piece
            count += int(is_piece.sum())
            yield window, kinds, numbers[regions], count
