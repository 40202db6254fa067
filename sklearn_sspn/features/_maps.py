"""Features that are computed when and where they are asked for.

A full-resolution stack of features is a hundred times larger than its image. So wide filters are
kept on a coarse grid and interpolated, and narrow ones are computed tile by tile.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Protocol, TypeAlias

import numpy as np

from sklearn_sspn._utils import Array, Shape, Window, padded, tiles
from sklearn_sspn.features._coarse import Coarse

# Pixels per tile of narrow filters, and per call of a classifier.
_TILE, _PIECE = 2**18, 4096
# Interpolation takes time in the square of a piece's side, so that is limited in thin images.
_MAX_SIDE = 128

# Maps the number of a layer's first feature, and rows of its features, to their part of a sum.
Projection: TypeAlias = Callable[[int, Array], Array]


class Layer(Protocol):
    """Some features of an image."""

    def window(self, window: Window) -> Array:
        """Return the features in a window, whose slices may have steps: (*spatial, n)."""

    def points(self, points: tuple[Array, ...]) -> Array:
        """Return the features at pixels, given as one index array per axis: (n_points, n)."""


@dataclass(frozen=True)
class Dense:
    """Features that are already there for every pixel."""

    values: Array

    def window(self, window: Window) -> Array:
        """Return the features in a window."""
        return self.values[window]

    def points(self, points: tuple[Array, ...]) -> Array:
        """Return the features at pixels."""
        return self.values[points]


class Tiled:
    """Features that `compute` finds in any part of an image, looking up to `margin` pixels away."""

    def __init__(self, image: Array, compute: Callable[[Array], Array], margin: Shape) -> None:
        self._image, self._compute, self._margin = image, compute, margin
        self._held: tuple[Window, Array] | None = None

    def hold(self, window: Window, values: Array) -> None:
        """Keep the features of one window, to answer later requests inside it."""
        self._held = window, values

    def window(self, window: Window) -> Array:
        """Return the features in a window."""
        if self._held is None or not all(
            held.start <= span.start and span.stop <= held.stop
            for span, held in zip(window, self._held[0], strict=True)
        ):
            outer, inner = padded(window, self._margin, self._image.shape[:-1])
            self._held = window, self._compute(self._image[outer])[inner]
        held, values = self._held
        return values[
            tuple(
                slice(span.start - origin.start, span.stop - origin.start, span.step)
                for span, origin in zip(window, held, strict=True)
            )
        ]

    def points(self, points: tuple[Array, ...]) -> Array:
        """Return the features at pixels."""
        found, order = [], []
        for tile in large_tiles(self._image.shape[:-1]):
            spans = list(zip(points, tile, strict=True))
            inside = np.all([(p >= s.start) & (p < s.stop) for p, s in spans], axis=0)
            if inside.any():
                found.append(self.window(tile)[tuple(p[inside] - s.start for p, s in spans)])
                order.append(inside.nonzero()[0])
        return np.concatenate(found)[np.argsort(np.concatenate(order))]


@dataclass(frozen=True)
class Maps:
    """All the features of an image of the spatial `shape`."""

    shape: Shape
    layers: tuple[Layer, ...]

    def joined(self, *layers: Layer) -> "Maps":
        """Return these features followed by more."""
        return Maps(self.shape, self.layers + layers)

    def points(self, points: tuple[Array, ...]) -> Array:
        """Return the features at pixels: (n_points, n_features)."""
        parts = [layer.points(points) for layer in self.layers]
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def apply(
        self,
        function: Callable[[Array], Array],
        window: Window | None = None,
        strides: Shape | None = None,
        project: Projection | None = None,
    ) -> Array:
        """Map rows of features to rows of results, a few thousand pixels at a time.

        The result covers `window`. With `strides`, it has only the centre of each block. With
        `project`, `function` gets the sum of its results for the layers, in place of the features.
        """
        window = window or tuple(slice(0, length) for length in self.shape)
        strides = strides or (1,) * len(window)
        lengths = tuple(span.stop - span.start for span in window)
        # A short last block must be hit too, so the offset never exceeds its length.
        offsets = [
            min(n // 2, (length - 1) % n) for length, n in zip(lengths, strides, strict=True)
        ]
        result = None
        for tile in large_tiles(lengths, strides):
            large = _within(tile, window)
            for layer in self.layers:
                if isinstance(layer, Tiled):
                    layer.window(large)
            sides = tuple(span.stop - span.start for span in tile)
            most = math.prod(min(s, _MAX_SIDE * n) for s, n in zip(sides, strides, strict=True))
            for piece in tiles(sides, min(_PIECE * math.prod(strides), most), strides):
                centres = tuple(map(_centres, _within(piece, large), offsets, strides))
                block = self._stacked(centres) if project is None else self._sum(centres, project)
                rows = function(block.reshape(-1, block.shape[-1]))
                if result is None:
                    result = np.empty((*cell_counts(lengths, strides), rows.shape[1]), np.float32)
                corner = [s.start // n for s, n in zip(_within(piece, tile), strides, strict=True)]
                cells = tuple(slice(c, c + n) for c, n in zip(corner, block.shape, strict=False))
                result[cells] = rows.reshape(*block.shape[:-1], -1)
        assert result is not None
        return result

    def _stacked(self, window: Window) -> Array:
        parts = [layer.window(window) for layer in self.layers]
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def _sum(self, window: Window, project: Projection) -> Array:
        """Add up the layers' projections.

        A coarse layer is projected before it is interpolated, while it has few rows, and one
        matrix product both finishes the interpolations and adds them.
        """
        terms, factors, first = [], [], 0
        for layer in self.layers:
            if isinstance(layer, Coarse):
                factors.append(layer.factors(window, partial(project, first)))
                first += layer.values.shape[-1]
            else:
                values = layer.window(window).astype(np.float32, copy=False)
                rows = project(first, values.reshape(-1, values.shape[-1]))
                terms.append(rows.reshape(*values.shape[:-1], -1))
                first += values.shape[-1]
        if factors:
            mixes, parts = zip(*factors, strict=True)
            terms.append(np.tensordot(np.hstack(mixes), np.concatenate(parts), 1))
        return reduce(operator.iadd, terms)


def large_tiles(shape: Shape, multiple: int | Shape = 1) -> list[Window]:
    """Return the tiles in which narrow filters are computed."""
    return list(tiles(shape, _TILE, multiple))


def cell_counts(shape: Shape, strides: Shape) -> Shape:
    """Return the shape of the grid of blocks that covers `shape`."""
    return tuple(math.ceil(length / n) for length, n in zip(shape, strides, strict=True))


def _within(inner: Window, outer: Window) -> Window:
    pairs = zip(inner, outer, strict=True)
    return tuple(slice(o.start + i.start, o.start + i.stop) for i, o in pairs)


def _centres(span: slice, offset: int, stride: int) -> slice:
    return slice(span.start + offset, span.stop, stride)
