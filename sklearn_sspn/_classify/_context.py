"""Context: what a first classifier makes of a pixel's surroundings, as features for a second."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array, Shape, kernel
from sklearn_sspn.features._internal import Coarse, Maps, block_weights, blur, pool_strides

# The side of a block, in the finest pixels. The lengths that follow are in blocks.
_BLOCK = 4
_SIGMAS = (0.0, 1.0, 3.0, 10.0)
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

    def layer(self, maps: Maps) -> Coarse:
        """Return the summaries for an image."""
        probabilities = np.exp(-np.minimum(self.classifier.costs(maps, None, self.strides), 50))
        weights = block_weights(maps.valid, self.strides)
        parts = [blur(probabilities, sigmas, weights=weights) for sigmas in self.sigmas]
        if self.whole:
            rows = probabilities.mean(axis=-2, keepdims=True)
            counts = np.arange(1, rows.shape[-3] + 1, dtype=np.float32)[:, None, None]
            above = np.cumsum(rows, axis=-3) / counts
            below = np.flip(np.cumsum(np.flip(rows, -3), axis=-3) / counts, -3)
            image = rows.mean(axis=-3, keepdims=True)
            parts += [np.broadcast_to(p, parts[0].shape) for p in (image, rows, above, below)]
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
