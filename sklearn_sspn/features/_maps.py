"""The features of one image, which are computed when and where they are asked for.

A full-resolution stack of features is a hundred times larger than its image. So wide filters are
kept on a coarse grid and interpolated, and narrow ones are computed tile by tile. A `Frame` says
where a part of an image lies, so that its features can equal those of the whole.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from sklearn_sspn._utils import Array, Shape, Window, kernel, threaded, tiles

# Pixels per tile, by the number of axes. A volume's tiles are larger, or would be mostly margin.
_TILE = {2: 80_000, 3: 2**18}
# Pixels per call of a classifier.
_PIECE = 4096

# Some pixels of one tile, whose slices have steps, and where their results belong.
TilePart: TypeAlias = tuple[Window, Window]
FilterKind: TypeAlias = Literal["narrow", "near", "far"]


@dataclass(frozen=True)
class Frame:
    """The part of an image of the spatial shape `whole` that is read, with its margin.

    Attributes
    ----------
    outer : tuple of slice
        The pixels to read, in the whole image.
    inner : tuple of slice
        Those among them whose features are wanted, counted from the start of `outer`.
    summary : sequence of array-like, or None
        The grids that `Extractor.summarise` gave for the whole image. Only slices are read.
    coarse : tuple or None
        Likewise the grid that a pixel model's coarse pass gave, and its totals.
    """

    whole: Shape
    outer: Window
    inner: Window
    summary: Any = None
    coarse: tuple[Any, Array | None] | None = None

    @classmethod
    def around(
        cls, window: Window, whole: Shape, margin: Shape, multiple: Shape, summary: Any = None
    ) -> "Frame":
        """Add at least `margin` to `window`, so that it starts at a `multiple` along each axis."""
        outer = tuple(
            slice(max(span.start - m, 0) // n * n, min(span.stop + m, length))
            for span, length, m, n in zip(window, whole, margin, multiple, strict=True)
        )
        return cls(whole, outer, shifted(window, [-span.start for span in outer]), summary)

    @classmethod
    def of_all(cls, shape: Shape) -> "Frame":
        """Return the frame of an image that is read whole."""
        window = tuple(slice(0, length) for length in shape)
        return cls(shape, window, window)

    @property
    def origin(self) -> Shape:
        """The first pixel that is read."""
        return tuple(span.start for span in self.outer)


def shifted(window: Window, offsets: Any) -> Window:
    """Return a window that is moved along each axis."""
    return tuple(slice(s.start + n, s.stop + n) for s, n in zip(window, offsets, strict=True))


class Layer(Protocol):
    """Some features of an image."""

    @property
    def kind(self) -> str:
        """What they describe; see `Maps.kinds`."""

    @property
    def nbytes(self) -> int:
        """The memory that is held."""

    @property
    def n_features(self) -> int:
        """The number of features."""

    def window(self, window: Window) -> Array:
        """Return the features in a window, whose slices may have steps: (*spatial, n)."""

    def points(self, points: tuple[Array, ...]) -> Array:
        """Return the features at pixels, given as one index array per axis: (n_points, n)."""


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


@dataclass(frozen=True)
class Dense:
    """Features that are already there for every pixel."""

    values: Array
    kind: str = "given"

    @property
    def nbytes(self) -> int:
        """The memory that is held."""
        return self.values.nbytes

    @property
    def n_features(self) -> int:
        """The number of features."""
        return int(self.values.shape[-1])

    def window(self, window: Window) -> Array:
        """Return the features in a window."""
        return self.values[window]

    def points(self, points: tuple[Array, ...]) -> Array:
        """Return the features at pixels."""
        return self.values[points]


@dataclass(frozen=True)
class Tiled:
    """Features that ``compute(image, window)`` finds, as planes along a first axis.

    `held` has the planes of all the `tiles`, or is empty if they would take too much memory.
    """

    compute: Callable[[Array, Window], Array]
    image: Array
    n_features: int
    tiles: Sequence[Window]
    held: Sequence[Array] = ()
    kind: str = "narrow"

    @property
    def nbytes(self) -> int:
        """The memory that is held."""
        return self.image.nbytes + sum(planes.nbytes for planes in self.held)

    def window(self, window: Window) -> Array:
        """Return the features in a window."""
        for held_tile, planes in zip(self.tiles, self.held, strict=False):
            pairs = list(zip(window, held_tile, strict=True))
            if all(tile.start <= span.start and span.stop <= tile.stop for span, tile in pairs):
                inner = (slice(s.start - t.start, s.stop - t.start, s.step) for s, t in pairs)
                return np.moveaxis(planes, 0, -1)[tuple(inner)]
        return np.moveaxis(self.compute(self.image, window), 0, -1)

    def points(self, points: tuple[Array, ...]) -> Array:
        """Return the features at pixels."""
        rows = np.empty((len(points[0]), self.n_features), np.float32)
        starts = [
            np.unique([span.start for span in axis]) for axis in zip(*self.tiles, strict=True)
        ]
        places = [np.searchsorted(s, p, "right") - 1 for s, p in zip(starts, points, strict=True)]
        numbers = np.ravel_multi_index(places, [len(s) for s in starts])
        order = np.argsort(numbers, kind="stable")

        def fill(chosen: Array) -> None:
            positions = [along[chosen] for along in points]
            box = tuple(slice(int(along.min()), int(along.max()) + 1) for along in positions)
            inner = tuple(along - span.start for along, span in zip(positions, box, strict=True))
            rows[chosen] = self.window(box)[inner]

        if len(rows):
            threaded(fill, np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1))
        return rows


@dataclass(frozen=True)
class Maps:
    """All the features of an image of the spatial `shape`. Threads may share them.

    Attributes
    ----------
    valid : ndarray of bool, or None
        Which pixels have data, unless all do. The others' features are finite, and mean nothing.
    frame : Frame or None
        Where the image lies, if it is part of a larger one.
    image : ndarray or None
        The pixels that the features describe, for a model that reads those itself.
    """

    shape: Shape
    layers: tuple[Layer, ...]
    valid: Array | None = None
    frame: Frame | None = None
    image: Array | None = None

    @property
    def n_features(self) -> int:
        """The number of features."""
        return sum(layer.n_features for layer in self.layers)

    @property
    def nbytes(self) -> int:
        """The memory that is held."""
        return sum(part.nbytes for part in (*self.layers, self.valid) if part is not None)

    @property
    def kinds(self) -> Array:
        """The kind of each feature.

        The filters' are "narrow" (a few pixels wide), "near" (tens) and "far" (a hundred or more).
        A backbone's are "deep", and channels and users' features are "given". The classifier adds
        "position" and "context".
        """
        return np.repeat([x.kind for x in self.layers], [x.n_features for x in self.layers])

    def without(self, *kinds: str) -> "Maps":
        """Return the features of all other kinds."""
        return replace(self, layers=tuple(x for x in self.layers if x.kind not in kinds))

    def joined(self, *layers: Layer) -> "Maps":
        """Return these features followed by more."""
        return replace(self, layers=self.layers + layers)

    def points(self, points: tuple[Array, ...]) -> Array:
        """Return the features at pixels: (n_points, n_features)."""
        parts = [layer.points(points) for layer in self.layers]
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def apply(
        self,
        function: Callable[[Array], Array],
        window: Window | None = None,
        strides: Shape | None = None,
    ) -> Array:
        """Map rows of features to rows of results, a few thousand pixels at a time.

        The result covers `window`. With `strides`, it has only the centre of each block.
        """
        shape, parts = self.parts(window, strides)
        # The first pixel shows how many results there are.
        first = self.points(tuple(np.array([span.start]) for span in parts[0][0]))
        result = np.empty((*shape, function(first).shape[1]), np.float32)

        def fill(part: TilePart) -> None:
            pixels, out = part[0], result[part[1]]
            fine = [None if isinstance(x, Coarse) else x.window(pixels) for x in self.layers]
            for piece in tiles(out.shape[:-1], _PIECE):
                inner = tuple(map(_subrange, pixels, piece))
                pairs = zip(self.layers, fine, strict=True)
                blocks = [x.window(inner) if held is None else held[piece] for x, held in pairs]
                block = np.empty((*blocks[0].shape[:-1], self.n_features), np.float32)
                np.concatenate(blocks, axis=-1, out=block)
                rows = function(block.reshape(-1, self.n_features))
                out[piece] = rows.reshape(*block.shape[:-1], -1)

        threaded(fill, parts)
        return result

    def parts(self, window: Window | None, strides: Shape | None) -> tuple[Shape, list[TilePart]]:
        """Return the shape of the grid of blocks in `window`, and their centres tile by tile."""
        window = window or tuple(slice(0, length) for length in self.shape)
        strides = strides or (1,) * len(window)
        centres = []
        for span, n in zip(window, strides, strict=True):
            # A short last block must be hit too, so the offset never exceeds its length.
            offset = min(n // 2, (span.stop - span.start - 1) % n)
            centres.append(range(span.start + offset, span.stop, n))
        tilings = (layer.tiles for layer in self.layers if isinstance(layer, Tiled))
        parts = []
        for tile in next(tilings, None) or large_tiles(self.shape):
            cells = tuple(map(_among, tile, centres))
            if all(span.start < span.stop for span in cells):
                parts.append((tuple(map(_subrange, centres, cells)), cells))
        return tuple(map(len, centres)), parts


def large_tiles(shape: Shape, multiple: int | Shape = 1) -> list[Window]:
    """Return the tiles in which narrow filters are computed."""
    return list(tiles(shape, _TILE[len(shape)], multiple))


def cell_counts(shape: Shape, strides: Shape) -> Shape:
    """Return the shape of the grid of blocks that covers `shape`."""
    return tuple(math.ceil(length / n) for length, n in zip(shape, strides, strict=True))


def cells_of(window: Window, strides: Shape) -> Window:
    """Return the blocks that cover a window."""
    pairs = zip(window, strides, strict=True)
    return tuple(slice(span.start // n, math.ceil(span.stop / n)) for span, n in pairs)


def _among(span: slice, centres: range) -> slice:
    """Return the numbers of the `centres` that lie in `span`."""
    ends = (min(end, centres.stop) for end in (span.start, span.stop))
    return slice(*(len(range(centres.start, end, centres.step)) for end in ends))


def _subrange(pixels: range | slice, chosen: slice) -> slice:
    first, last = (pixels.start + i * pixels.step for i in (chosen.start, chosen.stop - 1))
    return slice(first, last + 1, pixels.step)
