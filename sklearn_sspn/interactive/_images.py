"""The images that are painted on, which are read and filtered one tile at a time.

A tile is part of one plane, also in a volume, so that a slice can be shown without reading its
neighbours. The tiles are fixed, so a pixel's features do not depend on the view.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from sklearn_sspn._data import (
    ImageSpec,
    Loaded,
    describe,
    header_of,
    load_masked,
    locate,
    naming,
    path_of,
)
from sklearn_sspn._formats import LazyImage
from sklearn_sspn._tiling import SlicedImage
from sklearn_sspn._utils import Array, Shape, Window, available_memory
from sklearn_sspn.features._internal import Coarse, Extractor, Frame, cells_of, pool, spread_over
from sklearn_sspn.interactive._layout import Axes, Layout, Tile, stored_shape

Item = TypeVar("Item")

_CACHE_BYTES = 2**29
# The filters' scale is taken from this many tiles.
_N_SAMPLED = 6


def shape_of(box: Window) -> Shape:
    """Return the lengths of a box."""
    return tuple(span.stop - span.start for span in box)


def overlap(first: Window, second: Window) -> tuple[Window, Window]:
    """Return where two boxes overlap, counted from the start of each."""
    pairs = zip(first, second, strict=True)
    ends = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs]
    one, other = (
        tuple(slice(lo - s.start, hi - s.start) for (lo, hi), s in zip(ends, box, strict=True))
        for box in (first, second)
    )
    return one, other


@dataclass(frozen=True)
class Features:
    """A tile's pixels and their features.

    Attributes
    ----------
    fine : ndarray of shape (n_features, height, width)
        The narrow filters.
    coarse : Coarse
        For each block, the means of those, and then the wider filters.
    moments : ndarray of shape (2, n_fine + n_coarse)
        The mean and the variance of each feature.
    """

    pixels: Array
    valid: Array | None
    fine: Array
    coarse: Coarse
    moments: Array

    @property
    def nbytes(self) -> int:
        """The memory that is held."""
        return self.pixels.nbytes + self.fine.nbytes + self.coarse.nbytes

    @property
    def strides(self) -> Shape:
        """The sides of a block."""
        return tuple(map(int, self.coarse.strides))

    def rows(self, points: tuple[Array, ...]) -> Array:
        """Return the fine features of some pixels, and the coarse ones of their blocks."""
        grid = self.coarse
        cells = tuple(
            ((along + origin) // stride).astype(int)
            for along, origin, stride in zip(points, grid.origin, grid.strides, strict=True)
        )
        return np.hstack([self.fine[:, points[0], points[1]].T, grid.values[cells]])


class Images:
    """A collection, the filters that are fitted to it, and a cache of the latest tiles."""

    def __init__(
        self, items: Any, channels: Any, channel_axis: int | None, spacing: Any, nodata: Any
    ) -> None:
        self.items = items
        self._channels, self._nodata = channels, nodata
        self._axes = Axes(channel_axis, spacing)
        self.n_fine = 0
        self._layouts: dict[int, Layout] = {}
        self._fitted: tuple[ImageSpec, Extractor] | None = None
        self._cache: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
        self._room = min(_CACHE_BYTES, available_memory() // 4)

    def layout(self, i: int, painted: Shape | None = None) -> Layout:
        """Find an image's axes. The shape of its strokes may settle whether it has channels."""
        if i in self._layouts and painted in (None, self._layouts[i].shape):
            return self._layouts[i]
        header, (source, place) = header_of(self.items, i), locate(self.items, i)
        if isinstance(source, str) and header is not None:
            stored = stored_shape(header)[len(place) :]
        else:
            stored = tuple(self._source(i)[0].shape[len(place) :])
        layout = self._axes.layout(stored, header, painted, describe(self.items, i))
        if any(known != layout for key, known in self._layouts.items() if key == i):
            self._layouts.clear()
        self._layouts[i] = layout
        return layout

    def fit(self, painted: Sequence[Tile]) -> None:
        """Fit the filters to the image of some painted tiles, and forget all features."""
        i, layout = painted[0].image, self.layout(painted[0].image)
        every = list(layout.tiles(i, layout.whole))
        spread = [every[k] for k in spread_over(len(every), _N_SAMPLED)]
        for tiles in (spread, painted):
            parts = Loaded((self._read(t, layout.box(t)[-2:]) for t in tiles), layout.header)
            with naming(describe(self.items, i)):
                spec = ImageSpec.survey(parts, None, -1, self._nodata, self._channels)
                masks = (spec.read_valid(parts, k)[1] for k in range(len(parts)))
                if any(valid is None or valid.any() for valid in masks):
                    break
        features = Extractor.fit("filters", "features", parts, None, spec, layout.spacing[-2:])
        self._fitted = spec, features
        for key in [key for key in self._cache if isinstance(key, Tile)]:
            self._room += self._cache.pop(key)[1]

    def features(self, tile: Tile) -> Features:
        """Return a tile's features, which are computed unless they are in the cache."""
        return self._cached(tile, lambda: self._filter(tile))

    def _filter(self, tile: Tile) -> tuple[Features, int]:
        assert self._fitted is not None
        (spec, extractor), layout = self._fitted, self.layout(tile.image)
        margin = extractor.margin(2, widest="near", gaps=False)
        frame = Frame.around(
            layout.box(tile)[-2:], layout.shape[-2:], margin, extractor.multiple(2)
        )
        part = Loaded([self._read(tile, frame.outer)], layout.header)
        pixels, valid = spec.read_valid(part, 0, describe(self.items, tile.image))
        narrow, near = extractor.maps(pixels, valid).layers[:2]
        assert isinstance(near, Coarse)
        # A rim of one block lets the interpolation run on into the next tile.
        strides = tuple(map(int, near.strides))
        rim = Frame.around(frame.inner, pixels.shape[:-1], strides, strides)
        fine = np.moveaxis(narrow.window(rim.outer), -1, 0)
        means = np.stack([pool(plane, strides) for plane in fine], axis=-1)
        blocks = np.concatenate([means, near.values[cells_of(rim.outer, strides)]], axis=-1)
        coarse = Coarse(blocks, strides, origin=[span.start for span in rim.inner])
        valid = None if valid is None else valid[frame.inner].copy()
        fine = np.ascontiguousarray(fine[(slice(None), *rim.inner)])
        features = Features(pixels[frame.inner].copy(), valid, fine, coarse, np.empty(0))
        places = np.flatnonzero(np.ones(fine.shape[1:], bool) if valid is None else valid)
        places = np.random.default_rng(0).choice(places if len(places) else [0], 2000)
        rows = features.rows(np.unravel_index(places, fine.shape[1:]))
        moments = np.array([rows.mean(axis=0, dtype=float), rows.var(axis=0, dtype=float)])
        self.n_fine = len(fine)
        return replace(features, moments=moments), features.nbytes

    def _read(self, tile: Tile, window: Window) -> Array:
        """Return a window of a tile's plane as it is stored, but with a last axis of channels."""
        layout, (array, place) = self.layout(tile.image), self._source(tile.image)
        image = SlicedImage.of(array, len(layout.shape), layout.channel_axis, place=place)
        pixels = image.part((*layout.box(tile)[:-2], *window)).load()
        if image.channel_axis is not None:
            pixels = np.moveaxis(pixels, image.channel_axis, -1)
        return pixels.reshape(*shape_of(window), -1)

    def _source(self, i: int) -> tuple[Any, tuple[int, ...]]:
        """Return something that can be sliced, and the image's place in it."""
        source, place = locate(self.items, i)
        if source is not None and not isinstance(source, str):
            return source, place

        def load() -> tuple[Any, int]:
            if source is not None and (lazy := LazyImage(source)).is_windowed:
                return lazy, 0
            array = load_masked(self.items, i) if source is None else lazy[...]
            # An image that must be decoded whole counts for less, or it would empty the cache.
            return array, min(array.nbytes, _CACHE_BYTES // 4)

        return self._cached(source or i, load), place

    def _cached(self, key: Any, compute: Callable[[], tuple[Item, int]]) -> Item:
        if key not in self._cache:
            self._cache[key] = compute()
            self._room -= self._cache[key][1]
        self._cache.move_to_end(key)
        while self._room < 0 and len(self._cache) > 2:
            self._room += self._cache.popitem(last=False)[1][1]
        item: Item = self._cache[key][0]
        return item


@dataclass(frozen=True)
class Selection:
    """Some frames of a collection, by image and place, as a collection that reads on demand."""

    items: Any
    frames: list[tuple[int, tuple[int, ...]]]

    @property
    def paths(self) -> list[Any]:
        """Each frame's file, if it has one."""
        return [path_of(self.items, i) for i, _ in self.frames]

    def locate(self, k: int) -> tuple[Any, tuple[int, ...]]:
        """Return what holds a frame, and its place there."""
        i, place = self.frames[k]
        source, outer = locate(self.items, i)
        return source, outer + place

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return replace(self, frames=self.frames[key])
        (i, place), (source, whole_place) = self.frames[key], self.locate(key)
        if not place:
            return self.items[i]
        if source is None:
            return load_masked(self.items, i)[place]
        return (LazyImage(source) if isinstance(source, str) else source)[whole_place]


def size_of(box: Window) -> int:
    """Return the number of pixels in a box."""
    return math.prod(shape_of(box))
