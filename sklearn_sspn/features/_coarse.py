"""Features that are kept on a coarse grid, and interpolated where they are asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array, Window, kernel


@dataclass(frozen=True)
class Coarse:
    """Features on a grid whose cells span `strides` pixels, interpolated between the centres.

    The grid starts `origin` pixels before the image does, as that of the whole does for a part.
    `values` is an array, or anything with `shape` and `nbytes` that gives one when it is sliced.
    """

    values: Any
    strides: Sequence[float]
    kind: str = "context"
    origin: Sequence[float] = (0, 0, 0)

    @property
    def nbytes(self) -> int:
        """The memory that is held."""
        return int(self.values.nbytes)

    @property
    def n_features(self) -> int:
        """The number of features."""
        return int(self.values.shape[-1])

    def window(self, window: Window) -> Array:
        """Return the features in a window."""
        grid = np.mgrid[window]
        return self.points(tuple(grid.reshape(len(window), -1))).reshape(*grid.shape[1:], -1)

    def points(self, points: tuple[Array, ...]) -> Array:
        """Return the features at pixels."""
        rows = np.zeros((len(points[0]), self.n_features), np.float32)
        if len(rows):
            cells, lows, shares = self.around(points)
            steps = np.array([math.prod(cells.shape[i + 1 :]) for i in range(len(points))], np.intp)
            values = np.require(cells, np.float32, ["C", "W"]).ravel()
            _interpolate(values, steps, np.array(lows), np.array(shares), rows)
        return rows

    def around(self, pixels: Sequence[Array]) -> tuple[Array, list[Array], list[Array]]:
        """Return the box of cells on which pixels depend, given their positions along each axis.

        Also return, per axis, the cell in that box before each pixel, and the next cell's share.
        """
        box, lows, shares = [], [], []
        axes = zip(pixels, self.origin, self.strides, self.values.shape, strict=False)
        for along, origin, stride, length in axes:
            position = np.minimum(np.maximum((along + origin + 0.5) / stride - 0.5, 0), length - 1)
            low = position.astype(np.intp)
            box.append(slice(int(low.min()), math.ceil(position.max()) + 1))
            lows.append(low - box[-1].start)
            shares.append((position - low).astype(np.float32))
        return self.values[tuple(box)], lows, shares


@kernel(fastmath={"contract"})
def _interpolate(values: Array, steps: Array, lows: Array, shares: Array, rows: Array) -> None:
    """Add to each row the corners of its cell, in flat `values`, weighted by their nearness."""
    for i in range(len(rows)):
        for corner in range(1 << len(steps)):
            start, weight = 0, np.float32(1)
            for axis in range(len(steps)):
                is_next = (corner >> axis) & 1
                start += (lows[axis, i] + is_next) * steps[axis]
                weight *= shares[axis, i] if is_next else np.float32(1) - shares[axis, i]
            # A corner beyond the grid has no weight.
            if weight > 0:
                for j in range(rows.shape[1]):
                    rows[i, j] += weight * values[np.uintp(start + j)]
