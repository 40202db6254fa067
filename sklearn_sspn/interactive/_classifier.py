"""A classifier that learns from strokes in milliseconds: kernel logistic regression.

Its kernel is a sum. A linear term on the narrow filters places outlines to the pixel. Two Gaussian
terms are evaluated once per block: one compares appearance across all images, and one compares
appearance and position, which lets a stroke correct its own region without spoiling others.

The fit is convex and always starts from zero, so the same strokes always give the same result.
"""

from functools import reduce

import numpy as np
from scipy import linalg

from sklearn_sspn._utils import Array, Window, padded
from sklearn_sspn.features._internal import Coarse, cells_of, shifted
from sklearn_sspn.interactive._images import Features, Images, shape_of
from sklearn_sspn.interactive._layout import Tile
from sklearn_sspn.interactive._strokes import Samples

# The inverse of the penalty on the weights, for the mean loss.
_C = 60.0
# The weights of the Gaussian terms, against the linear one's.
_APPEARANCE, _POSITION = 4.0, 1.0
# The width of the term with position, in pixels.
_REACH = 40.0
_N_STEPS = 30
GREATEST_COST = 20.0


class StrokeClassifier:
    """The classifier for some samples. Its costs are in the order of `classes`."""

    def __init__(self, samples: Samples, images: Images) -> None:
        self.classes, targets = np.unique(samples.labels, return_inverse=True)
        n_fine = images.n_fine
        self._images, self._n_fine = images, n_fine
        mean, deviation = samples.moments[0], np.sqrt(samples.moments[1]) + 1e-3
        counts = np.repeat([n_fine, len(mean) - n_fine], [n_fine, len(mean) - n_fine])
        self._mean = mean.astype(np.float32)
        self._scale = (1 / deviation / np.sqrt(counts)).astype(np.float32)
        rows = (samples.rows - self._mean) * self._scale
        self._coarse = rows[:, n_fine:]
        # Frames are numbered, so that positions in different ones are never compared.
        self._frames: dict[tuple[int, ...], int] = {}
        frames, depths, steps = map(np.array, zip(*map(self._locate, samples.tiles), strict=True))
        tiles = samples.places[:, 0]
        self._frame = frames[tiles]
        self._positions = np.column_stack([depths[tiles], samples.places[:, 1:] * steps[tiles]])

        similar = _gaussian_kernel(self._coarse)
        near = _gaussian_kernel(self._positions) * (self._frame[:, None] == self._frame)
        kernel = 1 + rows @ rows.T + similar * (_APPEARANCE + _POSITION * near)
        self._dual = _solve(kernel.astype(np.float32), targets, _C / len(targets))
        self._linear = rows.T @ self._dual

    def costs(self, tile: Tile, features: Features, window: Window) -> Array:
        """Return the costs in a window of a tile, of which each pixel's least is 0."""
        n, grid = self._n_fine, features.coarse
        # The blocks on which the window depends, and where it lies among them.
        pixels = shifted(window, grid.origin)
        cells = padded(cells_of(pixels, features.strides), 1, grid.values.shape[:-1])[0]
        origin = [
            p.start - c.start * k for p, c, k in zip(pixels, cells, grid.strides, strict=True)
        ]
        blocks = ((grid.values[cells] - self._mean[n:]) * self._scale[n:]).reshape(
            -1, grid.n_features
        )

        frame, depth, steps = self._locate(tile)
        profiles = []
        for axis, span in enumerate(cells):
            centres = (np.arange(span.start, span.stop) + 0.5) * grid.strides[axis] - 0.5
            along = (tile.corner[axis] - grid.origin[axis] + centres) * steps[axis]
            profiles.append(_gaussian_of(along[:, None] - self._positions[:, 1 + axis]))
        down, across = profiles
        down *= _POSITION * (self._frame == frame) * _gaussian_of(depth - self._positions[:, 0])
        weights = self._linear[:n] * self._scale[:n, None]
        coarse = blocks @ self._linear[n:] + (self._dual.sum(axis=0) - self._mean[:n] @ weights)
        coarse = coarse.reshape(len(down), len(across), -1)
        # One row of blocks at a time stays in the processor's cache.
        left, right = _factors(blocks, self._coarse)
        for out, row, profile in zip(coarse, np.split(left, len(down)), down, strict=True):
            out += (_exp(row @ right) * (profile * across + np.float32(_APPEARANCE))) @ self._dual

        shape = shape_of(window)
        scores = Coarse(coarse, grid.strides, origin=origin).window(
            tuple(slice(0, k) for k in shape)
        )
        scores += (features.fine[(slice(None), *window)].reshape(n, -1).T @ weights).reshape(
            scores.shape
        )
        # NumPy is slow to reduce a short last axis.
        best = reduce(np.maximum, np.moveaxis(scores, -1, 0))
        np.subtract(best[..., None], scores, out=scores)
        return np.minimum(scores, GREATEST_COST, out=scores)

    def _locate(self, tile: Tile) -> tuple[int, float, Array]:
        """Return a tile's frame, its depth, and the sides of its pixels, in units of the reach."""
        layout = self._images.layout(tile.image)
        steps = np.divide(layout.spacing, min(layout.spacing) * _REACH)
        frame = (tile.image, *tile.plane[: layout.n_frame_axes])
        depth = tile.plane[-1] * steps[0] if len(steps) == 3 else 0.0
        return self._frames.setdefault(frame, len(self._frames)), depth, steps[-2:]


def _gaussian_of(distances: Array) -> Array:
    """Return the Gaussian of width 1 at some distances."""
    # Smaller values would become subnormal numbers, which are slow.
    heights: Array = np.exp(-np.minimum(distances**2 / 2, 20), dtype=np.float32)
    return heights


def _gaussian_kernel(rows: Array) -> Array:
    """Return the Gaussian kernel of width 1 between all pairs of rows."""
    return _exp(np.matmul(*_factors(rows, rows)))


def _factors(first: Array, second: Array) -> tuple[Array, Array]:
    """Return two matrices whose product is minus half the squared distances between rows."""
    halves = [np.einsum("ij,ij->i", rows, rows) / -2 for rows in (first, second)]
    left = np.column_stack([first, halves[0], np.ones_like(halves[0])])
    return left, np.vstack([second.T, np.ones_like(halves[1]), halves[1]])


def _exp(exponents: Array) -> Array:
    return np.exp(np.clip(exponents, -30, 0, out=exponents), out=exponents)


def _solve(kernel: Array, targets: Array, weight: float) -> Array:
    """Return the dual coefficients of a multinomial logistic regression.

    Newton's steps take Böhning's fixed bound for the Hessian (doi:10.1007/BF00048682), so that one
    factorisation serves them all, and Nesterov's momentum.
    """
    wanted = np.eye(targets.max() + 1, dtype=np.float32)[targets]
    factors = linalg.lu_factor(kernel * (weight / 2) + np.eye(len(kernel), dtype=np.float32))
    dual = previous = np.zeros_like(wanted)
    for step in range(_N_STEPS):
        ahead = dual + step / (step + 3) * (dual - previous)
        scores = kernel @ ahead
        odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
        slopes = weight * (wanted - odds / odds.sum(axis=1, keepdims=True)) - ahead
        previous, dual = dual, ahead + linalg.lu_solve(factors, slopes, check_finite=False)
    return dual
