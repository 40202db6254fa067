"""Cut an enlarged image into overlapping tiles of patches, the same way for any part of it."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from sklearn_sspn._utils import Array


class Span(NamedTuple):
    """One tile along one axis.

    Attributes
    ----------
    n_patches : int
        Its length.
    kept, target : slice
        Which of its patches are used, since the rim gives context only, and where they belong.
    pixels : slice
        What is read of the image's part.
    box : tuple of float
        Where the tile starts and stops within `pixels`.
    """

    n_patches: int
    kept: slice
    target: slice
    pixels: slice
    box: tuple[float, float]


def spans(
    length: int, n_patches: int, side: int, overlap: int, size: int, part: slice
) -> list[Span]:
    """Return the tiles of `side` patches of `size`, along an axis, that a `part` of it holds."""
    side = min(side, n_patches)
    overlap = min(overlap, (side - 1) // 2)
    starts = [*range(0, n_patches - side, side - 2 * overlap), n_patches - side]
    firsts = [0, *(start + overlap for start in starts[1:]), n_patches]
    rim, found = resampling_rim(length / n_patches, size), []
    for start, first, last in zip(starts, firsts, firsts[1:], strict=False):
        low, high = start * length / n_patches, (start + side) * length / n_patches
        begin, end = max(math.floor(low) - rim, 0), min(math.ceil(high) + rim, length)
        if part.start <= begin and end <= part.stop:
            kept, target = slice(first - start, last - start), slice(first, last)
            pixels = slice(begin - part.start, end - part.start)
            found.append(Span(side, kept, target, pixels, (low - begin, high - begin)))
    return found


def resampling_rim(stride: float, size: int) -> int:
    """Return how far outside a tile `resample` reads, if `stride` pixels become `size`."""
    return math.ceil(stride / size) + 1


def resample(rgb: Array, rows: Span, columns: Span, size: int) -> Array:
    """Return a tile as three planes, with `size` pixels to the side of a patch."""
    box = (columns.box[0], rows.box[0], columns.box[1], rows.box[1])
    shape = (columns.n_patches * size, rows.n_patches * size)
    planes = (Image.fromarray(rgb[..., i].astype(np.float32)) for i in range(3))
    return np.array([np.asarray(p.resize(shape, Image.Resampling.BILINEAR, box)) for p in planes])
