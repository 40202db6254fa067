"""Augmentation: copies of a training image that are mirrored, turned, zoomed and exposed anew."""

import math
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._pixel_model._context import Position
from sklearn_sspn._pixel_model._exposure import rescale
from sklearn_sspn._utils import Array, Shape, Window
from sklearn_sspn.features._internal import Maps

# The greatest logarithms of the zoom, and of a further stretch of each axis.
_ZOOM, _STRETCH = 0.3, 0.1
# The bend of the response curve, and each channel's own offset, as shares of the jitter.
_BEND, _TINT = 0.5, 0.15


@dataclass(frozen=True)
class Jitter:
    """Per channel: the mean and spread of the values, and how much of that exposure varies."""

    mean: Array
    spread: Array
    amount: Array

    def apply(self, image: Array, rng: np.random.Generator) -> Array:
        """Return the image with a random gain, offset and response curve."""
        if not self.amount.any():
            return image
        gain, offset, bend = rng.normal(size=3)
        offset += _TINT * rng.normal(size=len(self.mean))
        spread = np.where(self.spread > 0, self.spread, 1.0)
        values = rescale(image, 1 / spread, -self.mean / spread)
        bent = rescale(np.sqrt(values * values + 1), _BEND * bend * self.amount, 0 * spread)
        values += bent
        return rescale(
            values, spread * np.exp(gain * self.amount), self.mean + spread * offset * self.amount
        )


@dataclass(frozen=True)
class View:
    """A copy of part of an image. Every pixel is one of the image's, so labels stay exact.

    Attributes
    ----------
    sources : tuple of ndarray
        For each axis of the image, the positions that the copy shows, in its order.
    is_swapped : bool
        Whether the last two axes then change places.
    is_turned : bool
        Whether up is no longer up.
    """

    sources: tuple[Array, ...]
    is_swapped: bool = False
    is_turned: bool = False

    @classmethod
    def whole(cls, shape: Shape) -> "View":
        """Return the image as it is."""
        return cls(tuple(np.arange(length) for length in shape))

    @classmethod
    def draw(
        cls, window: Window, may_turn: bool, is_square: bool, rng: np.random.Generator
    ) -> "View":
        """Draw a copy of `window`. Only pixels that are square may have their axes swapped."""
        zoom, sources = rng.uniform(-_ZOOM, _ZOOM), []
        flips = rng.random(len(window)) < 0.5
        flips[:-1] &= may_turn
        is_swapped = bool(rng.random() < 0.6) and may_turn and is_square
        for axis, span in enumerate(window, -len(window)):
            length = span.stop - span.start
            # Slices are often thick, and repeating or skipping them would look like nothing real.
            factor = math.exp(zoom + rng.uniform(-_STRETCH, _STRETCH)) if axis >= -2 else 1.0
            n = max(1, round(length * factor))
            along = span.start + ((np.arange(n) + 0.5) * length / n).astype(np.intp)
            sources.append(along[::-1] if flips[axis] else along)
        is_turned = is_swapped or bool(flips[:-1].any())
        return cls(tuple(sources), is_swapped, is_turned)

    @property
    def shape(self) -> Shape:
        """The spatial shape of the copy."""
        *others, rows, columns = map(len, self.sources)
        return (*others, columns, rows) if self.is_swapped else (*others, rows, columns)

    def of(self, array: Array) -> Array:
        """Return the copy of an array that starts with the image's spatial axes."""
        for axis, along in enumerate(self.sources):
            if not np.array_equal(along, np.arange(array.shape[axis])):
                array = array.take(along, axis)
        last = len(self.sources) - 1
        return np.ascontiguousarray(array.swapaxes(last - 1, last) if self.is_swapped else array)

    def origins(self, points: tuple[Array, ...]) -> tuple[Array, ...]:
        """Return where pixels of the copy are in the image."""
        points = (*points[:-2], points[-1], points[-2]) if self.is_swapped else points
        return tuple(along[p] for along, p in zip(self.sources, points, strict=True))

    def position(self, position: Position, shape: Shape) -> Position:
        """Return the grid with which the copy's pixels keep their places in an image of `shape`."""
        cells = zip(self.shape[-2:], position.grid.shape, strict=False)
        centres = [((np.arange(n) + 0.5) * length / n).astype(np.intp) for length, n in cells]
        points = [p.ravel() for p in np.meshgrid(*centres, indexing="ij")]
        origins = self.origins((*[np.zeros_like(points[0])] * (len(shape) - 2), *points))
        values = position.layer(Maps(shape, ())).points(origins)
        return Position(values.reshape(position.grid.shape))
