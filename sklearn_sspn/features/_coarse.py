"""Features that are kept on a coarse grid, and interpolated where they are asked for."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._utils import Array, Window


@dataclass(frozen=True)
class Coarse:
    """Features on a grid whose cells span `strides` pixels, interpolated between the centres."""

    values: Array
    strides: Sequence[float]

    def window(self, window: Window) -> Array:
        """Return the features in a window."""
        mix, rows = self.factors(window)
        return np.tensordot(mix, rows, 1)

    def factors(
        self, window: Window, change: Callable[[Array], Array] | None = None
    ) -> tuple[Array, Array]:
        """Interpolate along all axes but the first. Return that axis's matrix, and the result.

        `change` is first applied to the rows of features of the cells.
        """
        cells, mixes = zip(*(self._mix(*pair) for pair in enumerate(window)), strict=True)
        values = self.values[cells]
        if change is not None:
            values = change(values.reshape(-1, values.shape[-1])).reshape(*values.shape[:-1], -1)
        for axis in range(len(window) - 1, 0, -1):
            before, after = values.shape[:axis], values.shape[axis + 1 :]
            values = mixes[axis] @ values.reshape(*before, values.shape[axis], -1)
            values = values.reshape(*before, -1, *after)
        return mixes[0], values

    def _mix(self, axis: int, span: slice) -> tuple[slice, Array]:
        """Return the cells that some pixels depend on, and each pixel's share of each."""
        position = self._positions(axis, np.arange(span.start, span.stop, span.step))
        cells = slice(int(position[0]), math.ceil(position[-1]) + 1)
        distances = np.abs(position[:, None] - np.arange(cells.start, cells.stop))
        return cells, np.maximum(1 - distances, 0, dtype=np.float32)

    def points(self, points: tuple[Array, ...]) -> Array:
        """Return the features at pixels."""
        corners = [self._corners(axis, pixels) for axis, pixels in enumerate(points)]
        values = np.zeros((len(points[0]), self.values.shape[-1]), np.float32)
        for ends in itertools.product(*([(lo, 1 - s), (hi, s)] for lo, hi, s in corners)):
            cells, shares = zip(*ends, strict=True)
            values += self.values[cells] * np.prod(shares, axis=0)[:, None]
        return values

    def _corners(self, axis: int, pixels: Array) -> tuple[Array, Array, Array]:
        position = self._positions(axis, pixels)
        low = position.astype(np.intp)
        return low, np.ceil(position).astype(np.intp), (position - low).astype(np.float32)

    def _positions(self, axis: int, pixels: Array) -> Array:
        """Return where pixels lie on the grid, counted in cells."""
        position = (pixels + 0.5) / self.strides[axis] - 0.5
        inside: Array = np.minimum(np.maximum(position, 0), self.values.shape[axis] - 1)
        return inside
