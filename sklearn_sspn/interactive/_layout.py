"""The axes and the tiles of an image that is painted on. Finding them imports nothing slow."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._data import MOST_BANDS, check_spacing
from sklearn_sspn._formats import UNKNOWN, Header, read_header
from sklearn_sspn._utils import Shape, StrPath, Window

# A plane of up to _LONGEST_SIDE pixels a side is one tile. Larger ones are cut into smaller tiles.
_LONGEST_SIDE, _TILE_SIDE = 512, 256


class Tile(NamedTuple):
    """An image's number, a plane's index along its first axes, and a corner in that plane."""

    image: int
    plane: tuple[int, ...]
    corner: tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """An image's axes: any frames, then two or three spatial ones, whose sizes are `spacing`."""

    shape: Shape
    channel_axis: int | None
    spacing: tuple[float, ...]
    header: Header | None

    @property
    def n_frame_axes(self) -> int:
        """How many of the first axes are not spatial."""
        return len(self.shape) - len(self.spacing)

    @property
    def side(self) -> int:
        """The side of a tile."""
        return _LONGEST_SIDE if max(self.shape[-2:]) <= _LONGEST_SIDE else _TILE_SIDE

    @property
    def whole(self) -> Window:
        """The window that holds everything."""
        return tuple(slice(0, length) for length in self.shape)

    def tiles(self, image: int, box: Window) -> Iterator[Tile]:
        """Yield the tiles that a box overlaps."""
        planes = product(*(range(span.start, span.stop) for span in box[:-2]))
        starts = [range(s.start - s.start % self.side, s.stop, self.side) for s in box[-2:]]
        return (Tile(image, *pair) for pair in product(planes, product(*starts)))

    def box(self, tile: Tile) -> Window:
        """Return a tile's pixels."""
        pairs = zip(tile.corner, self.shape[-2:], strict=True)
        spans = (slice(start, min(start + self.side, length)) for start, length in pairs)
        return (*(slice(index, index + 1) for index in tile.plane), *spans)

    def select(self, window: Any) -> tuple[Window, tuple[Any, ...]]:
        """Return the box around a user's window, and the index that takes the window from it."""
        keys = () if window is None else window if isinstance(window, tuple) else (window,)
        if len(keys) > len(self.shape):
            raise ValueError(f"window has {len(keys)} axes, but the image's shape is {self.shape}.")
        box: list[slice] = []
        index: list[Any] = []
        for axis, length in enumerate(self.shape):
            key = keys[axis] if axis < len(keys) else slice(None)
            try:
                span = range(length)[key if isinstance(key, slice) else operator.index(key)]
            except (TypeError, IndexError):
                span = range(0)
            if isinstance(span, int):
                box.append(slice(span, span + 1))
                index.append(0)
            elif span and span.step > 0:
                box.append(slice(span[0], span[-1] + 1))
                index.append(slice(None, None, span.step))
            else:
                raise ValueError(
                    f"window has {key!r} for an axis of length {length}. Give a tuple of integers "
                    "or rising slices that hold some pixels, as in np.s_[:100, 50:150]."
                )
        return tuple(box), tuple(index)


class Axes:
    """What the user has said about the axes of a collection, and what strokes have shown."""

    def __init__(self, channel_axis: int | None = -1, spacing: Any = None) -> None:
        self._channel_axis, self._spacing = channel_axis, spacing
        # Whether arrays with a number of axes have channels, where strokes have shown it.
        self._has_channels: dict[int, bool] = {}

    def layout(
        self, stored: Shape, header: Header | None, painted: Shape | None, name: str
    ) -> Layout:
        """Return the layout of an image of the shape `stored`, whose strokes may be `painted`."""
        n, axis = len(stored), self._channel_axis
        letters = header.metadata.axes if header else UNKNOWN
        if header and header.has_channels:
            axis = -1
        elif n < 3 or UNKNOWN not in letters or axis is None:
            axis = None
        elif axis not in range(-n, n):
            raise ValueError(f"{name} has shape {stored}, so channel_axis cannot be {axis}.")
        else:
            if painted in (stored, tuple(np.delete(stored, axis))):
                self._has_channels.setdefault(n, painted != stored)
            guess = axis != -1 or n > 3 or stored[-1] <= MOST_BANDS
            axis = axis if self._has_channels.get(n, guess) else None
        shape = stored if axis is None else tuple(np.delete(stored, axis).tolist())
        if len(shape) < 2 or 0 in shape:
            raise ValueError(
                f"{name} has shape {stored}, but needs two or three spatial axes. If you gave a "
                "single image, wrap it in a list: [image]."
            )
        n_spatial = 3 if len(shape) > 2 and letters[-3:][0] in ("Z", UNKNOWN) else 2
        size = header and header.metadata.pixel_size(n_spatial)
        spacing = size.spacing if size and self._spacing is None else self._spacing
        return Layout(shape, axis, check_spacing(spacing, n_spatial), header)


def stored_shape(header: Header) -> Shape:
    """Return a file's shape, with a last axis of 0 for any channels."""
    return *header.shape, *(0,) * header.has_channels


def strokes_shape(path: StrPath) -> Shape:
    """Return the shape that a `LiveSegmenter` with its defaults gives the strokes on a file."""
    header = read_header(path)
    return Axes().layout(stored_shape(header), header, None, str(path)).shape
