"""Wide filters: what surrounds each block, from the blocks' mean colours and textures."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array, Shape, Window, padded, threaded, tiles
from sklearn_sspn.features._coarse import Coarse
from sklearn_sspn.features._frame import shifted
from sklearn_sspn.features._maps import cell_counts, cells_of
from sklearn_sspn.features._settings import FilterSettings
from sklearn_sspn.features._smoothing import blur, blur_radius, pool, pool_strides

# Cells per tile, by the number of axes.
_TILE = {2: 2**14, 3: 2**17}
# The near features are held up to this size. Larger ones are computed when they are needed.
_HELD_BYTES = 2**26


def logged(pooled: Array, n_colours: int, floor: float) -> Array:
    """Put the textures' strengths, which follow the colours, on a logarithmic scale."""
    # Whole contiguous arrays are several times faster than their last columns.
    values: Array = np.abs(pooled)
    values += np.float32(floor)
    np.log(values, out=values)
    for colour in range(n_colours):
        values[..., colour] = pooled[..., colour]
    return values


@dataclass(frozen=True)
class Surroundings:
    """The wide filters of a fitted `FilterFeatures`, whose attributes these are."""

    settings: FilterSettings
    axis_scales: Array
    n_colours: int
    texture_mean: Array
    texture_scale: Array
    textons: Array
    texton_width: float

    @property
    def near_strides(self) -> Shape:
        """The pixels of a near block, along each axis."""
        return pool_strides(self.axis_scales, self.settings.near_side)

    @property
    def far_strides(self) -> Shape:
        """The pixels of a far block, which is made of whole near ones."""
        steps = pool_strides(self.axis_scales / self.near_strides, self.settings.far_side)
        return tuple(np.multiply(self.near_strides, steps).tolist())

    def near(self, pooled: Array, weights: Array | None) -> Coarse:
        """Blur the means over the near blocks, which count by their `weights`."""
        cells = _NearCells(self, pooled, weights)
        is_held = 4 * math.prod(cells.shape) <= _HELD_BYTES
        whole = tuple(slice(0, n) for n in pooled.shape[:-1])
        return Coarse(cells[whole] if is_held else cells, self.near_strides, "near")

    def summarise(self, pooled: Array, weights: Array | None) -> Array:
        """Return what the far filters need to know of each far block.

        That is its means, the squares of the first of them, its textons' shares, and its weight.
        """
        steps = tuple(np.floor_divide(self.far_strides, self.near_strides).tolist())
        means, squares, shares = self._columns
        summary = np.ones((*cell_counts(pooled.shape[:-1], steps), shares.stop + 1), np.float32)

        def fill(tile: Window) -> None:
            blocks = logged(pooled[tile], self.n_colours, self.settings.texture_floor)
            blocks -= self.texture_mean
            blocks /= self.texture_scale
            out, own = summary[cells_of(tile, steps)], None if weights is None else weights[tile]
            out[..., means] = pool(blocks, steps, own)
            out[..., squares] = pool(blocks * blocks, steps, own)[..., : self._n_varying]
            out[..., shares] = pool(self._texton_shares(blocks), steps, own)
            if own is not None:
                out[..., -1] = pool(own, steps)

        threaded(fill, tiles(pooled.shape[:-1], _TILE[2], steps))
        return summary

    def far(self, summary: Any, cells: Window) -> Coarse:
        """Describe the wider surroundings of some `cells` of a summary."""
        settings, n = self.settings, self._n_varying
        means, squares, shares = self._columns
        unit = self.axis_scales / self.far_strides
        shape = tuple(span.stop - span.start for span in cells)
        width = len(settings.far_sigmas) * means.stop + len(self.textons)
        values = np.empty((*shape, width + len(settings.variation_sigmas) * n), np.float32)
        radii = self._radii(self._widest, self.far_strides)

        def fill(tile: Window) -> None:
            own = shifted(tile, [span.start for span in cells])
            outer, inner = padded(own, radii, summary.shape[:-1])
            blocks = np.asarray(summary[outer])
            weights = blocks[..., -1] if blocks[..., -1].min() < 1 else None

            def around(source: Array, sigma: float) -> Array:
                return blur(source, sigma * unit, settings.truncate, inner, weights)

            parts = [around(blocks[..., means], sigma) for sigma in settings.far_sigmas]
            moments = np.concatenate([blocks[..., :n], blocks[..., squares]], axis=-1)
            for sigma in settings.variation_sigmas:
                local = around(moments, sigma)
                variance = local[..., n:] - local[..., :n] ** 2
                parts.append(np.sqrt(np.maximum(variance, 0) + settings.variance_floor))
            textons = around(blocks[..., shares], settings.texton_sigma)
            parts.append(np.sqrt(textons + settings.share_floor))
            np.concatenate(parts, axis=-1, out=values[tile])

        threaded(fill, tiles(shape, _TILE[len(shape)]))
        return Coarse(values, self.far_strides, "far")

    def margin(self, far: bool) -> Array:
        """Return how many pixels away the blocks lie on which a pixel's features depend."""
        # A pixel is interpolated between cells that end a cell and a half away at most.
        radii = self._radii(max(self.settings.near_sigmas), self.near_strides)
        margin: Array = np.multiply(np.add(radii, 1.5), self.near_strides)
        radii = self._radii(self._widest if far else 0, self.far_strides)
        margin = np.maximum(margin, np.multiply(np.add(radii, 1.5), self.far_strides))
        return np.ceil(margin).astype(int)

    def _radii(self, sigma: float, strides: Shape) -> Shape:
        sigmas = sigma * (self.axis_scales / strides)
        return tuple(blur_radius(own, self.settings.truncate) for own in sigmas)

    @property
    def _widest(self) -> float:
        settings = self.settings
        return max(*settings.far_sigmas, *settings.variation_sigmas, settings.texton_sigma)

    @property
    def _n_varying(self) -> int:
        return min(self.settings.n_varying, len(self.texture_mean))

    @property
    def _columns(self) -> list[slice]:
        ends = accumulate([0, len(self.texture_mean), self._n_varying, len(self.textons)])
        return [slice(*pair) for pair in pairwise(ends)]

    def _texton_shares(self, blocks: Array) -> Array:
        """Divide each block softly among the nearest textons."""
        # With textons along the first axis, reductions over them run on long rows.
        rows = blocks.reshape(math.prod(blocks.shape[:-1]), -1)
        nearness = (2 / self.texton_width * self.textons) @ rows.T
        nearness -= (self.textons**2).sum(axis=1, keepdims=True) / self.texton_width
        nearness -= nearness.max(axis=0)
        # Smaller shares would be subnormal numbers, which are slow.
        shares: Array = np.exp(np.maximum(nearness, -30, out=nearness), out=nearness)
        shares *= 1 / shares.sum(axis=0)
        return shares.T.reshape(*blocks.shape[:-1], -1)


@dataclass(frozen=True)
class _NearCells:
    """Stands for the array of near features, and computes each window that is taken of it."""

    filters: Surroundings
    pooled: Array
    weights: Array | None

    @property
    def shape(self) -> Shape:
        *cells, width = self.pooled.shape
        return (*cells, width * len(self.filters.settings.near_sigmas))

    @property
    def nbytes(self) -> int:
        return self.pooled.nbytes + (0 if self.weights is None else self.weights.nbytes)

    def __getitem__(self, window: Window) -> Array:
        filters, settings = self.filters, self.filters.settings
        cells = self.pooled[window].shape[:-1]
        values = np.empty((*cells, len(settings.near_sigmas), self.pooled.shape[-1]), np.float32)
        unit = filters.axis_scales / filters.near_strides

        def fill(tile: Window) -> None:
            own = shifted(tile, [span.start for span in window])
            for i, sigma in enumerate(settings.near_sigmas):
                part = self.pooled[own]
                if sigma:
                    part = blur(self.pooled, sigma * unit, settings.truncate, own, self.weights)
                values[tile][..., i, :] = logged(part, filters.n_colours, settings.texture_floor)

        threaded(fill, tiles(cells, _TILE[len(cells)]))
        return values.reshape(*cells, -1)
