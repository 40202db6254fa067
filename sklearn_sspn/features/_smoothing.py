"""Blurs and block averages that are round in physical space, and that skip gaps in the data."""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from sklearn_sspn._utils import Array, Shape, Window, kernel, padded, threaded, tiles

# Taps that one pass over a line adds up, and the length of line that stays in the nearest cache.
_GROUP, _RUN = 6, 2048
# Shorter runs of memory than this are not worth a vectorised loop of their own.
_SHORT = 128
# Pixels per tile in which gaps are filled, by the number of axes.
_GAP_TILE = {2: 2**18, 3: 2**21}
# The weight of a block without data, so that a mean is defined where there are no others.
_TRACE = 1e-9


def pool_strides(axis_scales: Array, side: float) -> Shape:
    """Return the shape of a block whose physical sides are about `side` of the finest pixels."""
    return tuple(max(1, round(side * float(ratio))) for ratio in axis_scales)


def blur_radius(sigma: float, truncate: float) -> int:
    """Return how many pixels away a blur looks."""
    return int(truncate * sigma + 0.5)


def blur(
    values: Array,
    sigmas: Iterable[float],
    truncate: float = 3.0,
    window: Window | None = None,
    weights: Array | None = None,
    dtype: DTypeLike = np.float32,
) -> Array:
    """Smooth the leading axes, one per sigma, with Gaussians cut off at `truncate` sigmas.

    Values are mirrored at the edges. The result is a new array of `dtype` that covers `window`,
    which may reach beyond them. With positive `weights`, each position counts by its weight.
    """
    filters = [_gaussian(float(sigma), truncate) for sigma in sigmas]
    window = window or tuple(slice(0, n) for n in values.shape[: len(filters)])
    plans = [
        _mirrored(span.start - len(taps) // 2, span.stop + len(taps) // 2, length)
        for span, taps, length in zip(window, filters, values.shape, strict=False)
    ]
    needed = tuple(part for part, _ in plans)
    passes = [(sources, taps, 1) for (_, sources), taps in zip(plans, filters, strict=True)]
    return _average(values[needed], None if weights is None else weights[needed], passes, dtype)


def pool(values: Array, strides: Shape, weights: Array | None = None) -> Array:
    """Average the leading axes over blocks, repeating the last pixels to fill the last blocks."""
    passes = []
    for length, stride in zip(values.shape, strides, strict=False):
        sources = np.minimum(np.arange(length + -length % stride), length - 1)
        passes.append((sources, np.full(stride, 1 / stride, np.float32), stride))
    return _average(values, weights, passes, np.float32)


def _average(
    values: Array, weights: Array | None, passes: list[tuple[Array, Array, int]], dtype: DTypeLike
) -> Array:
    if weights is not None:
        weights = weights.reshape(weights.shape + (1,) * (values.ndim - weights.ndim))
        sums, totals = (_average(x, None, passes, dtype) for x in (values * weights, weights))
        mean: Array = sums / totals
        return mean
    values = np.require(values, dtype, ["C", "W"])
    for axis, (sources, taps, step) in enumerate(passes):
        values = _filter_axis(values, axis, sources, taps, step)
    return values


@lru_cache(maxsize=256)
def _gaussian(sigma: float, truncate: float) -> Array:
    radius = blur_radius(sigma, truncate)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (sigma or 1.0)) ** 2)
    normalised: Array = (weights / weights.sum()).astype(np.float32)
    return normalised


@lru_cache(maxsize=256)
def _mirrored(start: int, stop: int, length: int) -> tuple[slice, Array]:
    """Return the part of an axis that a range of positions is mirrored to, and where in it."""
    phases = np.arange(start, stop) % (2 * length)
    sources = np.minimum(phases, 2 * length - 1 - phases)
    first = int(sources.min())
    return slice(first, int(sources.max()) + 1), sources - first


def _filter_axis(values: Array, axis: int, sources: Array, weights: Array, step: int) -> Array:
    """Return, at position i along `axis`, the weighted sum of the values at sources[i * step:]."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    lines = values.reshape(math.prod(before), -1)
    length = (len(sources) - len(weights)) // step + 1
    result = np.empty((*before, length, *after), values.dtype)
    inner = math.prod(after)
    starts = np.empty(len(weights), np.intp)
    line = np.empty(len(sources) * inner if inner < _SHORT and step == 1 else 0, values.dtype)
    _filter_lines(
        lines, inner, sources, weights, step, starts, line, result.reshape(len(lines), -1)
    )
    return result


@kernel(_nrt=False)
def _filter_lines(
    lines: Array,
    inner: int,
    sources: Array,
    weights: Array,
    step: int,
    starts: Array,
    padded: Array,
    out: Array,
) -> None:
    """Filter `lines`, in which a position holds `inner` numbers.

    Given room in `padded`, a line is first laid out with its mirrored ends, so that all its
    positions are filtered in one long loop.
    """
    for i in range(len(lines)):
        line, result = lines[i], out[i]
        if len(padded) == 0:
            for first in range(0, inner, _RUN):
                for position in range(len(result) // inner):
                    for tap in range(len(weights)):
                        starts[tap] = sources[position * step + tap] * inner + first
                    run = result[position * inner : (position + 1) * inner][first : first + _RUN]
                    _weighted_sum(line, starts, weights, run)
            continue
        if inner == 1:
            for position in range(len(sources)):
                padded[position] = line[np.uintp(sources[position])]
        else:
            for position in range(len(sources)):
                source, target = line[sources[position] * inner :], padded[position * inner :]
                for j in range(inner):
                    target[j] = source[j]
        for first in range(0, len(result), _RUN):
            for tap in range(len(weights)):
                starts[tap] = tap * inner + first
            _weighted_sum(padded, starts, weights, result[first : first + _RUN])


@kernel(fastmath={"contract"}, _nrt=False)
def _weighted_sum(values: Array, starts: Array, weights: Array, out: Array) -> None:
    """Set out[j] to the sum of weights[tap] * values[starts[tap] + j]."""
    last, zero = len(weights) - 1, np.float32(0)
    for j in range(len(out)):
        out[j] = zero
    # Several taps to a pass save loads and stores of `out`. Taps past the last weigh nothing.
    for tap in range(0, last + 1, _GROUP):
        a, u = np.uintp(starts[tap]), weights[tap]
        b, v = np.uintp(starts[min(tap + 1, last)]), weights[tap + 1] if tap + 1 <= last else zero
        c, w = np.uintp(starts[min(tap + 2, last)]), weights[tap + 2] if tap + 2 <= last else zero
        d, x = np.uintp(starts[min(tap + 3, last)]), weights[tap + 3] if tap + 3 <= last else zero
        e, y = np.uintp(starts[min(tap + 4, last)]), weights[tap + 4] if tap + 4 <= last else zero
        f, z = np.uintp(starts[min(tap + 5, last)]), weights[tap + 5] if tap + 5 <= last else zero
        for j in range(len(out)):
            k = np.uintp(j)  # unsigned indices need no check for wrapping, which stops vectorising
            some = u * values[a + k] + v * values[b + k] + w * values[c + k]
            out[j] += some + x * values[d + k] + y * values[e + k] + z * values[f + k]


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

    threaded(fill, tiles(valid.shape, _GAP_TILE[valid.ndim]))
    return filled


def gap_margin(reach: Array) -> Shape:
    """Return how far away `fill_gaps` looks."""
    return tuple(math.ceil(2 * n) for n in reach)


def block_weights(valid: Array | None, strides: Shape) -> Array | None:
    """Return the share of each block that has data, as weights for `blur` and `pool`."""
    return None if valid is None else np.maximum(pool(valid, strides), np.float32(_TRACE))
