"""Keep pixels without data from reaching the features of other pixels."""

import math

import numpy as np

from sklearn_sspn._utils import Array, Shape, Window, padded, threaded, tiles
from sklearn_sspn.features._smoothing import pool

# Pixels per tile, by the number of axes.
_TILE = {2: 2**18, 3: 2**21}
# The weight of a block without data, so that a mean is defined where there are no others.
_TRACE = 1e-9


def fill_gaps(image: Array, valid: Array, reach: Array, blank: Array) -> Array:
    """Return a copy in which the valid pixels are mirrored into the gaps, as at the image's edge.

    So a gap's outline is no edge. Beyond `reach` pixels along each axis, gaps hold `blank`.
    """
    from scipy import ndimage  # slow to import, and most images have no gaps

    if image.dtype.kind in "iu":
        blank = np.clip(np.round(blank), np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
    filled: Array = np.where(valid[..., None], image, blank.astype(image.dtype))
    if not reach.any():
        return filled

    def fill(tile: Window) -> None:
        outer, inner = padded(tile, gap_margin(reach), valid.shape)
        known = valid[outer]
        if valid[tile].all() or not known.any():
            return
        nearest = ndimage.distance_transform_edt(~known, reach.max() / reach, False, True)
        gaps = np.array(np.nonzero(~valid[tile])) + [[span.start] for span in inner]
        steps = nearest[:, *gaps] - gaps
        is_near = ((steps / reach[:, None]) ** 2).sum(axis=0) <= 1
        gaps, steps = gaps[:, is_near], steps[:, is_near]
        mirrored = np.clip(gaps + 2 * steps - np.sign(steps), 0, np.array(known.shape)[:, None] - 1)
        sources = np.where(known[*mirrored], mirrored, gaps + steps)
        filled[outer][*gaps] = image[outer][*sources]

    threaded(fill, tiles(valid.shape, _TILE[valid.ndim]))
    return filled


def gap_margin(reach: Array) -> Shape:
    """Return how far away `fill_gaps` looks."""
    return tuple(math.ceil(2 * n) for n in reach)


def block_weights(valid: Array | None, strides: Shape) -> Array | None:
    """Return the share of each block that has data, as weights for `blur` and `pool`."""
    return None if valid is None else np.maximum(pool(valid, strides), np.float32(_TRACE))
