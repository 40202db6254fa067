"""Axes by name: in any stored order, an image is read as time, depth, rows and columns.

Each axis of a medical volume is named for the patient's axis that lies nearest to it. So sorting
the axes also brings all volumes to one orientation. The helpers that adapters share come first.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sklearn_sspn._formats._header import (
    UNKNOWN,
    Header,
    Metadata,
    Slices,
    Stored,
    channel_names,
    without_channels,
)
from sklearn_sspn._utils import Array, Shape, require_memory

POSITION = "P"  # an axis along which a file holds separate images
Reader = Callable[[Slices], Array]


def select(axes: str, shape: Shape, read: Reader, position: int) -> tuple[str, Shape, Reader]:
    """Return the axes, the shape and the reader of one `position` in a stored array.

    The axes of positions are left out, and so are the named axes of length 1.
    """
    places = [i for i, axis in enumerate(axes) if axis == POSITION]
    fixed = {i: 0 for i, axis in enumerate(axes) if axis in "TZCS" and shape[i] == 1}
    at = np.unravel_index(position, [shape[i] for i in places]) if places else ()
    fixed |= dict(zip(places, map(int, at), strict=True))
    kept = [i for i in range(len(axes)) if i not in fixed]

    def read_kept(window: Slices) -> Array:
        parts = {i: slice(k, k + 1) for i, k in fixed.items()} | dict(
            zip(kept, window, strict=True)
        )
        return read(tuple(parts[i] for i in range(len(axes)))).squeeze(tuple(fixed))

    return "".join(axes[i] for i in kept), tuple(int(shape[i]) for i in kept), read_kept


def count_positions(axes: str, shape: Shape) -> int:
    """Count the separate images that a stored array holds."""
    return math.prod(n for axis, n in zip(axes, shape, strict=True) if axis == POSITION)


def named_axes(
    axes: str,
    shape: Shape,
    read: Reader,
    fields: dict[str, Any],
    channels: Sequence[Any] = (),
    series: Sequence[str] = (),
    position: int = 0,
    is_windowed: bool = True,
) -> Stored:
    """Return an open image, from an array's shape, its reader and a letter for each of its axes.

    `fields` are those of its `Metadata`. `channels` and `series` are the names of its channels and
    of the file's images, and `position` says which of those images to take from the array.
    """
    names = channel_names(channels, shape, axes)
    axes, shape, read = select(axes, shape, read, position)
    spatial, letters = without_channels(shape, axes)
    if len(spatial) < 2 or 0 in shape:
        raise ValueError(f"its shape, {shape}, is not that of an image")
    header = Header(
        spatial,
        Metadata(letters, **fields),
        has_channels=letters != axes,
        is_rgb="S" in axes and "C" not in axes,
        channel_names=names,
        series=tuple(series) if len(series) > 1 else (),
    )
    return Stored(header, axes, read, is_windowed=is_windowed)


def by_planes(shape: Shape, n_outer: int, plane: Callable[[tuple[int, ...]], Array]) -> Reader:
    """Read windows one `plane` at a time. Planes are numbered along the first `n_outer` axes."""

    def read(window: Slices) -> Array:
        spans = [range(n)[part] for n, part in zip(shape, window, strict=True)]
        sizes, array = tuple(map(len, spans)), None
        for place in np.ndindex(sizes[:n_outer]):
            values = plane(tuple(span[i] for span, i in zip(spans, place, strict=False)))
            if array is None:
                needed = math.prod(sizes) * values.itemsize
                require_memory(needed, f"An image of shape {sizes}", "Read part of it.")
                array = np.empty(sizes, values.dtype)
            array = array.astype(np.result_type(array, values), copy=False)
            array[place] = values.reshape(shape[n_outer:])[window[n_outer:]]
        return np.empty(sizes) if array is None else array

    return read


def in_order(stored: Stored) -> Stored:
    """Return an open image with its axes in the usual order and direction."""
    header, old = stored.header, stored.header.metadata
    is_named = UNKNOWN not in old.axes[-2:]
    axes = "".join(sorted(old.axes, key="TZYX".find)) if is_named else old.axes
    if axes == old.axes and not old.flipped:
        return stored
    order = sorted(range(len(axes)), key=lambda i: "TZYX".find(old.axes[i]))
    shape = tuple(header.shape[i] for i in order)
    spatial = [i for i, axis in enumerate(stored.axes) if axis not in "CS"]
    channels = [i for i, axis in enumerate(stored.axes) if axis in "CS"]

    def read(source: Reader, places: list[int], window: Slices) -> Array:
        parts, flips = dict(zip(places, window, strict=True)), []
        for i, (axis, n) in enumerate(zip(axes, shape, strict=True)):
            if axis in old.flipped and (span := range(n)[window[i]]):
                parts[places[i]] = slice(n - 1 - span[-1], n - span[0], span.step)
                flips.append(i)
        array = source(tuple(parts[i] for i in range(len(places))))
        return np.ascontiguousarray(np.flip(array.transpose(places), tuple(flips)))

    return replace(
        stored,
        header=replace(header, shape=shape, metadata=replace(old, axes=axes, stored_axes=old.axes)),
        axes=axes + "".join(stored.axes[i] for i in channels),
        read=partial(read, stored.read, [spatial[i] for i in order] + channels),
        read_valid=stored.read_valid and partial(read, stored.read_valid, order),
    )


def with_channels(parts: list[Stored], names: Sequence[str]) -> Stored:
    """Return an image with the channels that its data set lists: in one file, or in one each."""
    first, header, metadata = parts[0], parts[0].header, parts[0].header.metadata
    named = replace(header, has_channels=True, channel_names=tuple(names))
    if len(parts) == 1:
        if header.has_channels or (metadata.axes[0], header.shape[0]) != ("T", len(names)):
            return first
        # The Decathlon keeps its channels where NIfTI has time.
        stored_axes = metadata.stored_axes.replace("T", "")
        metadata = replace(metadata, axes=metadata.axes[1:], stored_axes=stored_axes, extras={})
        named = replace(named, shape=header.shape[1:], metadata=metadata)
        return replace(first, header=named, axes=first.axes.replace("T", "C"))
    for one, name in zip(parts, names, strict=True):
        place = one.header.metadata.affine
        is_moved = place and metadata.affine and not np.allclose(place, metadata.affine, atol=0.01)
        if one.header.shape != header.shape or one.header.has_channels or is_moved:
            raise ValueError(f"its channel {name} is not grey, or has another grid; export it anew")

    def read(window: Slices) -> Array:
        return np.stack([one.read(window[:-1]) for one in parts[window[-1]]], axis=-1)

    return replace(first, header=named, axes=first.axes + "C", read=read, palette=None)


def stored_order(metadata: Metadata, n_axes: int) -> tuple[tuple[int, ...], list[int]]:
    """Return which of an image's last axes its file has backwards, and its order of them."""
    axes = metadata.axes[-n_axes:]
    stored = metadata.stored_axes or metadata.axes
    flips = tuple(i for i, axis in enumerate(axes) if axis in metadata.flipped)
    return flips, sorted(range(n_axes), key=lambda i: stored.find(axes[i : i + 1]))


def to_stored(array: Array, metadata: Metadata, n_axes: int) -> Array:
    """Turn an array's first axes from the order in which an image is read into that of its file."""
    flips, order = stored_order(metadata, n_axes)
    return np.flip(array, flips).transpose(*order, *range(n_axes, array.ndim))


def from_stored(array: Array, metadata: Metadata) -> Array:
    """Turn a mask that lies as its image's file does into line with the image as it is read."""
    flips, order = stored_order(metadata, array.ndim)
    return np.flip(array.transpose(np.argsort(order)), flips)
