"""Evaluate a network with one hidden layer on an image's features.

Interpolation is linear, so coarse layers pass through the hidden weights while they still have few
cells. For a run of pixels in a row, the cells around it then act as further weights, whose inputs
are each pixel's shares of those cells.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from sklearn_sspn._utils import Array, Shape, Window, kernel, threaded
from sklearn_sspn.features._internal import Coarse, Maps, TilePart

_SERIES = np.array([(-1 / 16) ** n / math.factorial(n) for n in range(6, -1, -1)], np.float32)
# The rows and columns of a product that are summed together. They fill 8 registers, which keeps
# the multipliers busy, and AVX-512's registers are twice as wide as AVX2's.
_UNITS, _LANES = 8 if "+avx512f" in get_host_cpu_features() else 4, 16

_MATRIX = types.Array(types.float32, 2, "C")
_VECTOR = ir.VectorType(ir.FloatType(), _LANES)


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

    @property
    def estimator(self) -> "Perceptron":
        """The network itself, which is what users see as ``classifier_``."""
        return self

    def hidden_units(self, rows: Array, are_standardised: bool = False) -> Array:
        """Return the input of the last layer for rows of features, in plain NumPy."""
        inputs = rows if are_standardised else (rows - self.mean) / self.scale
        sums = inputs.clip(self.low, self.high) @ self.hidden_weights + self.hidden_bias
        hidden: Array = np.maximum(sums, 0)
        return hidden

    def embed(self, rows: Array) -> Array:
        """Return the hidden units, each scaled by how far it can move the classes apart."""
        scaled: Array = self.hidden_units(rows) * self.output_weights.std(axis=1)
        return scaled

    def costs(
        self, maps: Maps, window: Window | None = None, strides: Shape | None = None
    ) -> Array:
        """Return minus the log probabilities in `window`, at the centres of blocks of `strides`."""
        shape, parts = maps.parts(window, strides)
        result = np.empty((*shape, len(self.output_bias)), np.float32)
        widths = [layer.n_features for layer in maps.layers]
        if sum(widths) != len(self.mean):
            raise ValueError(f"The network takes {len(self.mean)} features, not {sum(widths)}.")
        limits = np.array([self.mean, 1 / self.scale, self.low, self.high], np.float32)
        # Each bias is a last row of weights, for an input of 1.
        first = _widened(np.vstack([self.hidden_weights, self.hidden_bias]))
        spare = np.zeros((first.shape[1] - len(self.hidden_bias), len(self.output_bias)))
        second = _widened(np.vstack([self.output_weights, spare, self.output_bias]))
        starts = np.cumsum([0, *widths])
        coarse = [
            (layer, limits[:, start:stop].copy(), first[start:stop])
            for layer, start, stop in zip(maps.layers, starts, starts[1:], strict=False)
            if isinstance(layer, Coarse)
        ]
        is_fine = np.repeat([not isinstance(layer, Coarse) for layer in maps.layers], widths)
        limits, first = limits[:, is_fine].copy(), first[np.append(is_fine, True)]
        flat = (1,) * (3 - len(shape))

        def fill(part: TilePart) -> None:
            pixels, blocks = part
            planes = _planes(maps, pixels)
            cells, steps, lows, shares, mixes = _project(coarse, pixels, first.shape[1])
            weights = _aligned((len(first) + len(mixes), first.shape[1]), 0)
            weights[: len(first)] = first
            inputs = _aligned((len(weights), mixes.shape[1]), 1)
            inputs[len(first) :] = mixes
            _forward(
                planes.reshape(len(planes), *flat, *planes.shape[1:]),
                limits,
                cells,
                steps,
                lows,
                shares,
                inputs,
                weights,
                weights.ravel(),
                _aligned((len(second), _LANES), 1),
                second,
                _aligned((second.shape[1] + 2, inputs.shape[1]), 0),
                (0,) * len(flat) + tuple(span.start for span in blocks),
                result.reshape(flat + result.shape),
            )

        threaded(fill, parts)
        return result


def _aligned(shape: Shape, value: float | None = None) -> Array:
    """Return a float32 array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    room = np.empty(size + 16, np.float32)
    array = room[-room.ctypes.data % 64 // 4 :][:size].reshape(shape)
    if value is not None:
        array[...] = value
    return array


def _widened(weights: Array) -> Array:
    """Add units of no weight, up to a multiple of _UNITS."""
    wide = _aligned((len(weights), _UNITS * math.ceil(weights.shape[1] / _UNITS)), 0)
    wide[:, : weights.shape[1]] = weights
    return wide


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

    Returns
    -------
    cells
        Those of all layers, one after another, and flat.
    steps
        By layer: how far apart its slices and its rows of cells are, and how much a run needs.
    lows, shares
        By layer, for each slice, row and run: where its first cell is, which is the sum over the
        three, and the share of the next slice or row.
    mixes
        The share of each column of pixels in each cell of its run.
    """
    positions = [np.arange(span.start, span.stop, span.step) for span in pixels]
    boxes = [layer.around(positions) for layer, _, _ in coarse]
    ends = np.cumsum([0, *(math.prod(box.shape[:-1]) for box, _, _ in boxes)])
    # The last run may read past its row, though it has no share in what it finds there.
    cells = _aligned((ends[-1] + max((box.shape[-2] for box, _, _ in boxes), default=0), n_hidden))
    cells[ends[-1] :] = 0
    steps = np.zeros((len(coarse), 3), np.intp)
    lows = np.zeros((len(coarse), 3, max(map(len, positions))), np.intp)
    shares = np.zeros(lows.shape, np.float32)
    columns = np.arange(len(positions[-1]))
    # With an odd number of cache lines to a row, the rows do not compete for the same ones.
    mixes = [np.zeros((0, _LANES * (math.ceil(len(columns) / _LANES) | 1)), np.float32)]
    for i, (box, box_lows, box_shares) in enumerate(boxes):
        _, limits, weights = coarse[i]
        rows = np.array(box, np.float32, order="C").reshape(-1, box.shape[-1])
        _standardise(rows, limits)
        np.matmul(rows, weights, out=cells[ends[i] : ends[i + 1]])
        for axis in range(-len(pixels), -1):
            steps[i, axis] = math.prod(box.shape[axis:-1])
            lows[i, axis, : len(positions[axis])] = box_lows[axis] * steps[i, axis]
            shares[i, axis, : len(positions[axis])] = box_shares[axis]
        firsts = box_lows[-1][::_LANES]
        lows[i, 2, : len(firsts)] = ends[i] + firsts
        before = box_lows[-1] - firsts[columns // _LANES]
        after = before + (box_shares[-1] > 0)
        steps[i, 2] = after.max() + 1
        mixes.append(np.zeros((steps[i, 2], mixes[0].shape[1]), np.float32))
        mixes[-1][after, columns] = box_shares[-1]
        mixes[-1][before, columns] = 1 - box_shares[-1]
    return cells.ravel(), steps * n_hidden, lows * n_hidden, shares, np.concatenate(mixes)


@kernel(_nrt=False)
def _standardise(rows: Array, limits: Array) -> None:
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            value = (rows[i, j] - limits[0, j]) * limits[1, j]
            rows[i, j] = min(max(value, limits[2, j]), limits[3, j])


@kernel(fastmath={"contract"}, _nrt=False)
def _forward(
    planes: Array,
    limits: Array,
    cells: Array,
    steps: Array,
    lows: Array,
    shares: Array,
    inputs: Array,
    weights: Array,
    line: Array,
    hidden: Array,
    output_weights: Array,
    scores: Array,
    corner: Shape,
    out: Array,
) -> None:
    """Write the costs of one tile into `out`, from `corner` on. `line` is flat `weights`."""
    n_planes, depth, height, width = planes.shape
    n_hidden = weights.shape[1]
    for z in range(depth):
        for y in range(height):
            for k in range(n_planes):
                mean, factor, low, high = limits[0, k], limits[1, k], limits[2, k], limits[3, k]
                for x in range(width):
                    inputs[k, x] = min(max((planes[k, z, y, x] - mean) * factor, low), high)
            for run in range((width + _LANES - 1) // _LANES):
                start = (n_planes + 1) * n_hidden
                for i in range(len(steps)):
                    first = lows[i, 0, z] + lows[i, 1, y] + lows[i, 2, run]
                    _interpolate_cells(
                        cells,
                        first,
                        steps[i, 0],
                        shares[i, 0, z],
                        steps[i, 1],
                        shares[i, 1, y],
                        line,
                        start,
                        steps[i, 2],
                    )
                    start += steps[i, 2]
                _multiply(weights, inputs, run * _LANES, np.float32(0), hidden, 0)
                _multiply(output_weights, hidden, 0, np.float32(-np.inf), scores, run * _LANES)
            _softmax(scores, width, out[corner[0] + z, corner[1] + y], corner[2])


@kernel(fastmath={"contract"}, forceinline=True, _nrt=False)
def _interpolate_cells(
    cells: Array,
    first: int,
    z_step: int,
    z_share: float,
    y_step: int,
    y_share: float,
    line: Array,
    start: int,
    count: int,
) -> None:
    """Interpolate `count` numbers between the rows of cells around a run, into `line[start:]`."""
    # A cell that has no share may lie beyond the grid.
    below = y_step if y_share > 0 else 0
    at = np.uintp(start)
    a, b = np.uintp(first), np.uintp(first + below)
    for j in range(np.uintp(count)):
        line[at + j] = cells[a + j] + y_share * (cells[b + j] - cells[a + j])
    if z_share > 0:
        a, b = np.uintp(first + z_step), np.uintp(first + z_step + below)
        for j in range(np.uintp(count)):
            behind = cells[a + j] + y_share * (cells[b + j] - cells[a + j])
            line[at + j] += z_share * (behind - line[at + j])


@kernel(fastmath={"contract", "nnan", "nsz"}, _nrt=False)
def _softmax(scores: Array, run: int, out: Array, start: int) -> None:
    """Write minus the log probabilities of `run` pixels to `out[start:]`.

    `scores` has a row for each class, and ends in two spare ones.
    """
    n_classes = out.shape[1]
    best, total, one = scores[-2], scores[-1], np.float32(1)
    for j in range(run):
        best[j], total[j] = -np.inf, 0
    for k in range(n_classes):
        for j in range(run):
            best[j] = max(best[j], scores[k, j])
    for k in range(n_classes):
        for j in range(run):
            scores[k, j] = gap = best[j] - scores[k, j]
            # The library's exp does not vectorise. This is a series for exp(-gap / 16), squared
            # four times, which is right to a millionth. A gap of 24 is as good as infinite.
            t, power = min(gap, np.float32(24)), _SERIES[0]
            for n in range(1, len(_SERIES)):
                power = power * t + _SERIES[n]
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
            out[np.uintp(start + j), k] = scores[k, j] + total[j]


@intrinsic  # type: ignore[untyped-decorator]
def _multiply(
    typing: Any, weights: Any, inputs: Any, x: Any, floor: Any, out: Any, out_x: Any
) -> Any:
    """Write ``maximum(weights.T @ inputs[:, x : x + _LANES], floor)`` to ``out[:, out_x:]``.

    It is written in LLVM's portable vectors, so that its sums stay in registers. The products are
    too short for BLAS, which would spend its time packing them, and Numba vectorises only
    innermost loops. The columns of `weights` are a multiple of _UNITS. Only kernels can call this.
    """
    arguments = _MATRIX, _MATRIX, types.intp, types.float32, _MATRIX, types.intp
    return types.void(*arguments), _generate


def _generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    weights, inputs, x, floor, out, out_x = arguments
    weights, inputs, out = (
        context.make_array(_MATRIX)(context, builder, matrix) for matrix in (weights, inputs, out)
    )

    def at(matrix: Any, row: Any, column: Any) -> Any:
        return cgutils.get_item_pointer(context, builder, _MATRIX, matrix, [row, column])

    def lanes_at(matrix: Any, row: Any, column: Any) -> Any:
        return builder.bitcast(at(matrix, row, column), _VECTOR.as_pointer())

    def spread(number: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _LANES)(None))

    n_inputs, n_units = cgutils.unpack_tuple(builder, weights.shape)
    sums = [cgutils.alloca_once(builder, _VECTOR) for _ in range(_UNITS)]
    with cgutils.for_range_slice(builder, x.type(0), n_units, x.type(_UNITS)) as (first, _):
        units = [builder.add(first, x.type(i)) for i in range(_UNITS)]
        for total in sums:
            builder.store(_VECTOR(None), total)
        with cgutils.for_range(builder, n_inputs) as loop:
            values = builder.load(lanes_at(inputs, loop.index, x), align=4)
            for unit, total in zip(units, sums, strict=True):
                weight = spread(builder.load(at(weights, loop.index, unit)))
                term = builder.fmul(weight, values, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for unit, total in zip(units, sums, strict=True):
            value, least = builder.load(total), spread(floor)
            value = builder.select(builder.fcmp_ordered(">", value, least), value, least)
            builder.store(value, lanes_at(out, unit, out_x), align=4)
