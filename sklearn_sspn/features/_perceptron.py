"""Evaluate a network with one hidden layer on an image's features."""

import math
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._utils import Array, Shape, Window, kernel, threaded
from sklearn_sspn.features._coarse import Coarse
from sklearn_sspn.features._maps import Maps, Part

# Pixels of a row that go through the network together. Their hidden units stay in the cache.
_RUN = 64


@dataclass(frozen=True)
class Perceptron:
    """A network from features to class costs, as float32 arrays.

    Attributes
    ----------
    mean, scale, low, high : ndarray of shape (n_features,)
        A feature enters as ``clip((x - mean) / scale, low, high)``. One that is kept on a coarse
        grid is clipped there, before it is interpolated. An infinite scale switches it off.
    hidden_weights, hidden_bias : ndarray of shape (n_features, n_hidden) and (n_hidden,)
        The layer of rectified units.
    output_weights, output_bias : ndarray of shape (n_hidden, n_classes) and (n_classes,)
        The layer before the softmax.
    """

    mean: Array
    scale: Array
    low: Array
    high: Array
    hidden_weights: Array
    hidden_bias: Array
    output_weights: Array
    output_bias: Array

    def costs(
        self, maps: Maps, window: Window | None = None, strides: Shape | None = None
    ) -> Array:
        """Return minus the log probabilities in `window`, at the centres of blocks of `strides`."""
        shape, parts = maps.parts(window, strides)
        result = np.empty((*shape, len(self.output_bias)), np.float32)
        is_coarse = [isinstance(layer, Coarse) for layer in maps.layers]
        widths = [layer.n_features for layer in maps.layers]
        if sum(widths) != len(self.mean):
            raise ValueError(f"The network takes {len(self.mean)} features, not {sum(widths)}.")
        limits = np.array([self.mean, 1 / self.scale, self.low, self.high], np.float32)
        weights = np.require(self.hidden_weights, np.float32, ["C", "W"])
        fine = ~np.repeat(is_coarse, widths)
        arrays = (
            limits[:, fine],
            weights[fine],
            self.hidden_bias,
            self.output_weights.T,
            self.output_bias,
        )
        network = [_aligned(array.shape, array) for array in arrays]
        starts = np.cumsum([0, *widths])
        coarse = [
            (layer, limits[:, start:stop].copy(), weights[start:stop])
            for layer, start, stop in zip(maps.layers, starts, starts[1:], strict=False)
            if isinstance(layer, Coarse)
        ]
        flat = (1,) * (3 - len(shape))

        def fill(part: Part) -> None:
            pixels, cells = part
            planes = _planes(maps, pixels)
            # Runs are of one length, so the last may overlap the one before it.
            width = planes.shape[-1]
            run = math.ceil(width / math.ceil(width / _RUN))
            n_hidden = len(self.hidden_bias)
            shapes = (len(planes), run), (run, n_hidden), (result.shape[-1], run), (2, run)
            _forward(
                planes.reshape(len(planes), *flat, *planes.shape[1:]),
                *_project(coarse, pixels, n_hidden),
                *network,
                *map(_aligned, shapes),
                (0,) * len(flat) + tuple(span.start for span in cells),
                result.reshape(flat + result.shape),
            )

        threaded(fill, parts)
        return result


def _aligned(shape: Shape, values: Array | float | None = None) -> Array:
    """Return a float32 array that starts on a cache line, which doubles the speed of its loops."""
    size = math.prod(shape)
    room = np.empty(size + 16, np.float32)
    array = room[-room.ctypes.data % 64 // 4 :][:size].reshape(shape)
    if values is not None:
        array[...] = values
    return array


def _planes(maps: Maps, pixels: Window) -> Array:
    """Return the features that are not on a coarse grid, along a first axis."""
    fine = (layer for layer in maps.layers if not isinstance(layer, Coarse))
    planes = [np.moveaxis(layer.window(pixels), -1, 0) for layer in fine]
    if not planes:
        return np.empty((0, *(len(range(s.start, s.stop, s.step)) for s in pixels)), np.float32)
    return np.require(
        planes[0] if len(planes) == 1 else np.concatenate(planes), np.float32, ["C", "W"]
    )


def _project(
    coarse: list[tuple[Coarse, Array, Array]], pixels: Window, n_hidden: int
) -> tuple[Array, Array, Array, Array, Array]:
    """Find what the coarse layers add to the hidden units, while they still have few rows.

    Returns the cells of all layers, one after another. Then, by layer and axis: how far apart
    neighbouring cells are; the cell before each pixel, which is the sum over the axes; and the
    next cell's share. Last comes room for each layer's cells along one run.
    """
    positions = [np.arange(span.start, span.stop, span.step) for span in pixels]
    boxes = [layer.around(positions) for layer, _, _ in coarse]
    counts = [math.prod(box.shape[:-1]) for box, _, _ in boxes]
    cells = _aligned((sum(counts), n_hidden))
    steps = np.zeros((len(coarse), 3), np.intp)
    lows = np.zeros((len(coarse), 3, max(map(len, positions))), np.intp)
    shares = np.zeros(lows.shape, np.float32)
    first, longest = 0, 0
    for i, (box, own_lows, own_shares) in enumerate(boxes):
        _, limits, weights = coarse[i]
        rows = np.array(box, np.float32, order="C").reshape(counts[i], -1)
        _standardise(rows, limits)
        np.matmul(rows, weights, out=cells[first : first + counts[i]])
        for axis in range(-len(pixels), 0):
            steps[i, axis] = math.prod(box.shape[axis:-1])
            lows[i, axis, : len(positions[axis])] = own_lows[axis] * steps[i, axis]
            shares[i, axis, : len(positions[axis])] = own_shares[axis]
        lows[i, 0] += first
        first, longest = first + counts[i], max(longest, box.shape[-2])
    # Layers are added two at a time, so an odd one gets a partner of zeros.
    lines = _aligned((len(coarse) + len(coarse) % 2, (longest + 1) * n_hidden), 0)
    return cells.ravel(), steps, lows, shares, lines


@kernel()
def _standardise(rows: Array, limits: Array) -> None:
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            value = (rows[i, j] - limits[0, j]) * limits[1, j]
            rows[i, j] = min(max(value, limits[2, j]), limits[3, j])


@kernel()
def _forward(
    planes: Array,
    cells: Array,
    steps: Array,
    lows: Array,
    shares: Array,
    lines: Array,
    limits: Array,
    hidden_weights: Array,
    hidden_bias: Array,
    output_weights: Array,
    output_bias: Array,
    inputs: Array,
    hidden: Array,
    scores: Array,
    sums: Array,
    corner: Shape,
    out: Array,
) -> None:
    """Write the costs of one tile into `out`, from `corner` on."""
    n_planes, depth, height, width = planes.shape
    run, n_hidden = hidden.shape
    for z in range(depth):
        for y in range(height):
            for start in range(0, width, run):
                x = min(start, width - run)
                for k in range(n_planes):
                    source = planes[k, z, y][x:]
                    mean, factor, low, high = limits[0, k], limits[1, k], limits[2, k], limits[3, k]
                    for j in range(run):
                        inputs[k, j] = min(max((source[j] - mean) * factor, low), high)
                np.dot(inputs.T, hidden_weights, hidden)
                for i in range(len(steps)):
                    first = lows[i, 0, z] + lows[i, 1, y] + lows[i, 2, x]
                    count = lows[i, 2, x + run - 1] - lows[i, 2, x] + 1
                    count += shares[i, 2, x + run - 1] > 0
                    _blend_lines(
                        cells[first * n_hidden :],
                        steps[i, 0] * n_hidden,
                        shares[i, 0, z],
                        steps[i, 1] * n_hidden,
                        shares[i, 1, y],
                        lines[i][: count * n_hidden],
                    )
                _activate(lines, lows, shares, x, hidden_bias, hidden)
                np.dot(output_weights, hidden.T, scores)
                _softmax(
                    scores, output_bias, sums, out[corner[0] + z, corner[1] + y][corner[2] + x :]
                )


@kernel(fastmath={"contract"})
def _blend_lines(
    cells: Array, z_step: int, z_share: float, y_step: int, y_share: float, line: Array
) -> None:
    """Interpolate between the lines of cells around a row of pixels."""
    # A cell that has no share may lie beyond the grid.
    below = y_step if y_share > 0 else 0
    a, b = cells, cells[below:]
    for j in range(len(line)):
        line[j] = a[j] + y_share * (b[j] - a[j])
    if z_share > 0:
        a, b = cells[z_step:], cells[z_step + below :]
        for j in range(len(line)):
            line[j] += z_share * (a[j] + y_share * (b[j] - a[j]) - line[j])


@kernel(fastmath={"contract", "nnan", "nsz"})
def _activate(lines: Array, lows: Array, shares: Array, x: int, bias: Array, hidden: Array) -> None:
    """Add the bias and the coarse layers, interpolated along their `lines`, and rectify."""
    run, n_hidden = hidden.shape
    n_layers, step = len(lows), np.uintp(n_hidden)
    for i in range(0, n_layers, 2):
        k = min(i + 1, n_layers - 1)
        one, other = lines[i], lines[i + 1]
        is_last = i + 2 >= n_layers
        floor, gain = np.float32(0 if is_last else -np.inf), np.float32(is_last)
        for j in range(run):
            a, s = np.uintp((lows[i, 2, x + j] - lows[i, 2, x]) * n_hidden), shares[i, 2, x + j]
            b, t = np.uintp((lows[k, 2, x + j] - lows[k, 2, x]) * n_hidden), shares[k, 2, x + j]
            u, v = np.float32(1) - s, np.float32(1) - t
            for h in range(step):
                value = hidden[j, h] + gain * bias[h] + u * one[a + h] + s * one[a + step + h]
                hidden[j, h] = max(value + v * other[b + h] + t * other[b + step + h], floor)
    if n_layers == 0:
        for j in range(run):
            for h in range(step):
                hidden[j, h] = max(hidden[j, h] + bias[h], np.float32(0))


@kernel(fastmath={"contract", "nnan", "nsz"})
def _softmax(scores: Array, bias: Array, sums: Array, out: Array) -> None:
    """Write minus the log probabilities, from `scores` that have the classes on the first axis."""
    n_classes, run = scores.shape
    best, total, one = sums[0], sums[1], np.float32(1)
    for j in range(run):
        best[j], total[j] = -np.inf, 0
    for k in range(n_classes):
        offset = bias[k]
        for j in range(run):
            scores[k, j] = score = scores[k, j] + offset
            best[j] = max(best[j], score)
    for k in range(n_classes):
        for j in range(run):
            scores[k, j] = gap = best[j] - scores[k, j]
            # The library's exp does not vectorise. This is a series for exp(-gap / 16), squared
            # four times, which is right to a millionth. A gap of 24 is as good as infinite.
            t, power = min(gap, np.float32(24)) * np.float32(-1 / 16), one
            for n in range(7, 0, -1):
                power = one + power * (t * np.float32(1 / n))
            for _ in range(4):
                power *= power
            total[j] += power
    for j in range(run):
        # Likewise the logarithm: 32 times the series for atanh, of a number below 0.25.
        root = math.sqrt(math.sqrt(math.sqrt(math.sqrt(total[j]))))
        t, series = (root - one) / (root + one), np.float32(0)
        for n in range(9, 0, -2):
            series = np.float32(32 / n) + series * (t * t)
        total[j] = series * t
    for k in range(n_classes):
        for j in range(run):
            out[j, k] = scores[k, j] + total[j]
