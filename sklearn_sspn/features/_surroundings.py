"""Wide filters: what surrounds each block, from the blocks' mean colours and textures."""

import math
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._utils import Array, Shape, Window, threaded, tiles
from sklearn_sspn.features._coarse import Coarse
from sklearn_sspn.features._maps import cell_counts, cells_of
from sklearn_sspn.features._settings import FilterSettings
from sklearn_sspn.features._smoothing import blur, pool, pool_strides

# Cells per tile, by the number of axes.
_TILE = {2: 2**14, 3: 2**17}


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

    def near(self, pooled: Array, strides: Shape) -> Coarse:
        """Blur the means over blocks of `strides`."""
        settings, cells = self.settings, pooled.shape[:-1]
        values = np.empty((*cells, len(settings.near_sigmas), pooled.shape[-1]), np.float32)
        unit = self.axis_scales / strides

        def fill(tile: Window) -> None:
            for i, sigma in enumerate(settings.near_sigmas):
                part = (
                    blur(pooled, sigma * unit, settings.truncate, tile) if sigma else pooled[tile]
                )
                values[tile][..., i, :] = logged(part, self.n_colours, settings.texture_floor)

        threaded(fill, tiles(cells, _TILE[len(cells)]))
        return Coarse(values.reshape(*cells, -1), strides, "near")

    def far(self, pooled: Array, near_strides: Shape) -> Coarse:
        """Summarise the wider surroundings, on a coarser grid."""
        settings = self.settings
        steps = self.far_steps(near_strides)
        strides = np.multiply(near_strides, steps)
        unit = self.axis_scales / strides
        means, moments, shares = self._summarise(pooled, steps)
        cells, n_varying = means.shape[:-1], moments.shape[-1] // 2
        width = len(settings.far_sigmas) * means.shape[-1] + shares.shape[-1]
        values = np.empty((*cells, width + len(settings.variation_sigmas) * n_varying), np.float32)

        def fill(tile: Window) -> None:
            def around(source: Array, sigma: float) -> Array:
                return blur(source, sigma * unit, settings.truncate, tile)

            parts = [around(means, sigma) for sigma in settings.far_sigmas]
            for sigma in settings.variation_sigmas:
                local = around(moments, sigma)
                variance = local[..., n_varying:] - local[..., :n_varying] ** 2
                parts.append(np.sqrt(np.maximum(variance, 0) + settings.variance_floor))
            parts.append(np.sqrt(around(shares, settings.texton_sigma) + settings.share_floor))
            np.concatenate(parts, axis=-1, out=values[tile])

        threaded(fill, tiles(cells, _TILE[len(cells)]))
        return Coarse(values, strides.tolist(), "far")

    def far_steps(self, near_strides: Shape) -> Shape:
        """Return how many near blocks make a far one, along each axis."""
        return pool_strides(self.axis_scales / near_strides, self.settings.far_side)

    def _summarise(self, pooled: Array, steps: Shape) -> tuple[Array, Array, Array]:
        """Return per far block the means, the first of them with their squares, and the textons."""
        cells, width = cell_counts(pooled.shape[:-1], steps), pooled.shape[-1]
        n_varying = min(self.settings.n_varying, width)
        means, moments, shares = (
            np.empty((*cells, n), np.float32) for n in (width, 2 * n_varying, len(self.textons))
        )

        def fill(tile: Window) -> None:
            blocks = logged(pooled[tile], self.n_colours, self.settings.texture_floor)
            blocks -= self.texture_mean
            blocks /= self.texture_scale
            own = cells_of(tile, steps)
            means[own] = pool(blocks, steps)
            moments[own][..., :n_varying] = means[own][..., :n_varying]
            moments[own][..., n_varying:] = pool(blocks * blocks, steps)[..., :n_varying]
            shares[own] = pool(self._texton_shares(blocks), steps)

        threaded(fill, tiles(pooled.shape[:-1], _TILE[2], steps))
        return means, moments, shares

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
