"""Context: what a first classifier makes of a pixel's surroundings, as features for a second."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array, Shape, Window, kernel
from sklearn_sspn.features._internal import (
    Coarse,
    Maps,
    block_weights,
    blur,
    blur_radius,
    pool_strides,
)

# The side of a block, in the finest pixels. The lengths that follow are in blocks.
_BLOCK = 4
_SIGMAS = (0.0, 1.0, 3.0, 10.0)
_TRUNCATE = 3.0
# How far away the probabilities are also read, and after which of the blurs.
_RINGS = ((2, 1), (5, 2))


@dataclass(frozen=True)
class Context:
    """A first classifier, whose probabilities are summarised around each block of `strides`.

    Attributes
    ----------
    sigmas : ndarray of shape (n_blurs, n_axes)
        The widths of the nearby summaries, in blocks.
    whole : bool
        Whether the means over the image, the row, and what lies above and below follow.
    offsets : ndarray of shape (n_offsets, 1 + n_axes), or None
        Last come nearby summaries again, by their number, read so many blocks away.
    """

    classifier: Any
    strides: Shape
    sigmas: Array
    whole: bool
    offsets: Array | None = None

    @classmethod
    def around(cls, classifier: Any, axis_scales: Array, whole: bool) -> "Context":
        """Choose summaries that are round in physical space."""
        strides = pool_strides(axis_scales, _BLOCK)
        unit = axis_scales * _BLOCK / strides
        steps = np.array(list(itertools.product((-1, 0, 1), repeat=len(unit))))
        # In a plane, all eight directions. In a volume, the six along the axes.
        steps = steps[np.isin(np.abs(steps).sum(axis=1), (1, 2) if len(unit) == 2 else 1)]
        directions = steps / np.linalg.norm(steps, axis=1, keepdims=True)
        offsets = [
            [number, *np.rint(distance * unit * direction)]
            for distance, number in _RINGS
            for direction in directions
        ]
        return cls(classifier, strides, np.outer(_SIGMAS, unit), whole, np.array(offsets, np.intp))

    @property
    def reach(self) -> Shape:
        """How many blocks away a summary looks, before it is read at an offset."""
        return tuple(blur_radius(sigma, _TRUNCATE) for sigma in self.sigmas.max(axis=0))

    def layer(self, maps: Maps) -> Coarse:
        """Return the summaries for an image."""
        probabilities, weights = self.probabilities(maps), block_weights(maps.valid, self.strides)
        bands = self.bands(self.row_sums(probabilities, weights)) if self.whole else None
        return self.summaries(probabilities, weights, bands)

    def probabilities(self, maps: Maps, window: Window | None = None) -> Array:
        """Return what the first classifier makes of each block."""
        costs = self.classifier.costs(maps, window, self.strides)
        probabilities: Array = np.exp(-np.minimum(costs, 50))
        return probabilities

    @staticmethod
    def row_sums(probabilities: Array, weights: Array | None) -> Array:
        """Sum each row of blocks, by their weights. The weights' sum follows the classes'."""
        if weights is None:
            weights = np.ones(probabilities.shape[:-1], np.float32)
        sums = weights[..., None, :] @ probabilities
        return np.concatenate([sums, weights.sum(axis=-1)[..., None, None]], axis=-1, dtype=float)

    @staticmethod
    def bands(rows: Array) -> Array:
        """Return the means over the image, the row, and what lies above and below, for each row."""
        above = np.cumsum(rows, axis=-3)
        below = np.flip(np.cumsum(np.flip(rows, -3), axis=-3), -3)
        sums = np.stack([np.broadcast_to(above[..., -1:, :, :], rows.shape), rows, above, below])
        means: Array = np.divide(sums[..., :-1], sums[..., -1:], dtype=np.float32)
        return means

    def summaries(
        self,
        probabilities: Array,
        weights: Array | None,
        bands: Array | None,
        window: Window | None = None,
    ) -> Coarse:
        """Return the summaries of the blocks in `window`, given the `bands` of their rows."""
        parts = [blur(probabilities, sigmas, _TRUNCATE, window, weights) for sigmas in self.sigmas]
        if bands is not None:
            parts += [np.broadcast_to(band, parts[0].shape) for band in bands]
        # Roots spread out the small probabilities of rare classes.
        roots = np.stack(parts, dtype=np.float32)
        np.sqrt(np.maximum(roots, 0, out=roots), out=roots)
        cells, offsets = roots.shape[1:-1], [] if self.offsets is None else self.offsets.tolist()
        readings = [[number, 0, 0, 0] for number in range(len(parts))]
        readings += [[number, *[0] * (3 - len(cells)), *offset] for number, *offset in offsets]
        roots = roots.reshape(len(parts), -1, *roots.shape[-3:])
        values = _read_around(roots, np.array(readings, np.intp))
        return Coarse(values.reshape(*cells, -1), self.strides)


@kernel()
def _read_around(parts: Array, readings: Array) -> Array:
    """Give each cell the values of some parts at some offsets, which stop at the edges."""
    _, depth, height, width, n_classes = parts.shape
    values = np.empty((depth, height, width, len(readings), n_classes), np.float32)
    for z in range(depth):
        for y in range(height):
            for i in range(len(readings)):
                plane = parts[readings[i, 0], min(max(z + readings[i, 1], 0), depth - 1)]
                row = plane[min(max(y + readings[i, 2], 0), height - 1)]
                for x in range(width):
                    source = min(max(x + readings[i, 3], 0), width - 1)
                    for k in range(n_classes):
                        values[z, y, x, i, k] = row[source, k]
    return values
