"""The parse of a large image, on disk, and the maps that are made from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._data import NpyFile
from sklearn_sspn._tiling._linking import Linker, Objects
from sklearn_sspn._utils import Array, Shape, Window, padded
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
    parted: Objects | None = None

    def labels(self, values: Array, void: Any, dtype: Any) -> LookedUp:
        """Return the map that has one of `values` for each class, and `void` for no data."""
        return LookedUp(self.leaves, np.array([*values.tolist(), void], dtype)[self.codes.columns])

    def instances(self, folder: Path) -> Objects:
        """Return the outermost instances."""
        if self.parted is not None:
            return self.parted
        linker, table = Linker(folder, self.leaves.shape), self.codes.kinds
        for window in self.windows:
            outer = padded(window, 1, self.leaves.shape)[0]
            kinds = table[self.leaves[outer]]
            linker.add(window, outer, (connected_regions(kinds)[0] + 1) * (kinds > 0))
        return linker.objects()
