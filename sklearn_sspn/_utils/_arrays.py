"""Type aliases, and windows of arrays, which keep the temporaries of large ones small."""

import itertools
import math
import os
from collections.abc import Iterator
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
StrPath: TypeAlias = str | os.PathLike[str]


Window: TypeAlias = tuple[slice, ...]


def tiles(shape: Shape, n_pixels: int, multiple: int | Shape = 1) -> Iterator[Window]:
    """Cover `shape`, in C order, with near-cubic tiles of about `n_pixels` at most.

    Along each axis, tiles start at multiples of `multiple`.
    """
    multiples = (multiple,) * len(shape) if isinstance(multiple, int) else multiple
    counts = [1] * len(shape)
    while math.prod(sides := [n / c for n, c in zip(shape, counts, strict=True)]) > n_pixels:
        counts[sides.index(max(sides))] += 1
    spans = []
    for length, count, unit in zip(shape, counts, multiples, strict=True):
        side = unit * math.ceil(length / count / unit)
        spans.append([slice(i, min(i + side, length)) for i in range(0, length, side)])
    return itertools.product(*spans)


def padded(window: Window, margin: int | Shape, shape: Shape) -> tuple[Window, Window]:
    """Return `window` with a margin, within `shape`, and where `window` lies in the result."""
    margins = (margin,) * len(shape) if isinstance(margin, int) else margin
    outer = tuple(
        slice(max(span.start - m, 0), min(span.stop + m, length))
        for span, m, length in zip(window, margins, shape, strict=True)
    )
    inner = tuple(
        slice(span.start - wide.start, span.stop - wide.start)
        for span, wide in zip(window, outer, strict=True)
    )
    return outer, inner


def neighbours(axis: int) -> tuple[Window, Window]:
    """Index the first and the second pixel of every pair of neighbours along `axis`."""
    before = (slice(None),) * axis
    return (*before, slice(None, -1)), (*before, slice(1, None))
