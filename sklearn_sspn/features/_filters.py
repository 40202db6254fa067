"""Colour, edge, ridge and texture features at several scales."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from sklearn_sspn._data import ImageSpec, axis_scales
from sklearn_sspn._utils import Array, Shape, padded, require_memory
from sklearn_sspn.features._base import MapsTransformer, sample_pixels, spread_over
from sklearn_sspn.features._coarse import Coarse
from sklearn_sspn.features._maps import Maps, Tiled, cell_counts, large_tiles
from sklearn_sspn.features._responses import SIGMAS, respond
from sklearn_sspn.features._smoothing import TRUNCATE, blur, pool, pool_strides

# Saved models hold weights for exactly these features, so a change needs a new format version.
# Sides and sigmas are in pixels.
_NEAR_SIDE, _NEAR_SIGMAS = 4, (0, 4, 12)
_FAR_SIDE, _FAR_SIGMAS = 8, (32, 64)
_VARIATION_SIGMAS, _N_VARYING = (8, 24), 6
_TEXTON_SIGMA, _N_TEXTONS = 24, 24


class FilterFeatures(MapsTransformer):
    """Describe each pixel by filter responses, for any number of channels, in 2-D or 3-D.

    The channels are first decorrelated and scaled with statistics from ``fit``, so their units
    do not matter. Colour, edges and ridges are measured at full resolution at three scales, which
    keeps thin structures. Colour and texture are also averaged over widths from 4 to about
    150 pixels, with their variation and the mix of typical textures that is found nearby.

    Parameters
    ----------
    scale : float, default=1.0
        Multiplies the size of every filter. Raise it for images whose textures are much coarser
        than a few pixels.
    channel_axis : int or None, default=-1
        The axis of the input's channels, if it has one. The output's are always last.
    spacing : sequence of float, optional
        The size of a pixel along each spatial axis. Filters are round in physical space.

    Attributes
    ----------
    mean_ : ndarray of shape (n_channels,)
        The mean of each channel.
    components_ : ndarray of shape (n_channels, n_channels)
        Maps centred channels to decorrelated ones, the strongest first.

    Examples
    --------
    >>> from sklearn_sspn.datasets import make_scenes
    >>> X, y = make_scenes(2, shape=(30, 40), random_state=0)
    >>> FilterFeatures().fit_transform(X).shape[:3]
    (2, 30, 40)
    """

    def __init__(
        self,
        *,
        scale: float = 1.0,
        channel_axis: int | None = -1,
        spacing: Sequence[float] | None = None,
    ) -> None:
        self.scale = scale
        self.channel_axis = channel_axis
        self.spacing = spacing

    def _learn(self, X: Any, spec: ImageSpec) -> None:
        if not (isinstance(self.scale, int | float | np.number) and 0.1 <= self.scale <= 100):
            raise ValueError(f"scale must be a number from 0.1 to 100; got {self.scale!r}.")
        self.reach_ = float(self.scale) * axis_scales(self.spacing, spec.n_spatial)
        pixels = sample_pixels(X, spec)
        self.mean_ = pixels.mean(axis=0)
        spread = np.ptp(pixels, axis=0)
        # A channel that looked constant may still hold rare bright pixels.
        spread[spread == 0] = spec.peaks[1] or 1.0
        scaled = (pixels - self.mean_) / spread
        deviation = np.where(scaled.any(axis=0), scaled.std(axis=0), 1.0)
        deviation[deviation < 1e-6] = 1.0
        scaled /= deviation
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        axes *= np.where(axes.sum(axis=0) < 0, -1, 1)
        # The floor keeps noise in a nearly redundant channel from being magnified.
        floor = 3.0 if spec.is_multiband else 0.02
        whitening = axes / np.sqrt(np.abs(variances) + floor)
        self.components_ = (whitening / (spread * deviation)[:, None]).T[::-1].copy()
        self._learn_textons(X, spec)

    def _learn_textons(self, X: Any, spec: ImageSpec) -> None:
        """Cluster the pooled responses of some tiles into typical textures."""
        from sklearn.cluster import KMeans  # slow to import, and prediction does not need it

        rng, rows = np.random.default_rng(0), []
        for i in spread_over(len(X), 24):
            image = spec.read(X, i)
            tile = rng.choice(np.array(large_tiles(image.shape[:-1]), object))
            pooled = self._logged(self._pooled(image[tuple(tile)])[1])
            rows.append(rng.permutation(pooled.reshape(-1, pooled.shape[-1]))[:400])
        blocks = np.concatenate(rows)
        self.texture_mean_ = blocks.mean(axis=0)
        self.texture_scale_ = np.maximum(blocks.std(axis=0), 0.05)
        # Textures outnumber colours, so each counts for less.
        self.texture_scale_[len(self.mean_) :] *= 2
        blocks = np.unique(((blocks - self.texture_mean_) / self.texture_scale_).round(2), axis=0)
        with threadpool_limits(1):  # threads would sum in varying order
            clusters = KMeans(min(_N_TEXTONS, len(blocks)), n_init=1, random_state=0).fit(blocks)
        self.textons_ = clusters.cluster_centers_.astype(np.float32)
        self.texton_width_ = max(float(clusters.inertia_) / len(blocks) / 2, 0.1)

    def _maps(self, image: Array) -> Maps:
        fine, pooled = self._pooled(image)
        strides = pool_strides(self.reach_, _NEAR_SIDE)
        near = np.concatenate(
            [self._logged(blur(pooled, s * self.reach_ / strides)) for s in _NEAR_SIGMAS], axis=-1
        )
        return Maps(image.shape[:-1], (fine, Coarse(near, strides), self._far(pooled, strides)))

    def _far(self, pooled: Array, near_strides: Shape) -> Coarse:
        """Summarise the wider surroundings, on a coarser grid."""
        steps = pool_strides(self.reach_ / near_strides, _FAR_SIDE)
        strides = np.multiply(near_strides, steps)
        unit = self.reach_ / strides
        blocks = (self._logged(pooled) - self.texture_mean_) / self.texture_scale_
        means, textons = pool(blocks, steps), pool(self._texton_shares(blocks), steps)
        squares = pool(blocks[..., :_N_VARYING] ** 2, steps)
        parts = [blur(means, sigma * unit) for sigma in _FAR_SIGMAS]
        for sigma in _VARIATION_SIGMAS:
            variance = (
                blur(squares, sigma * unit) - blur(means[..., :_N_VARYING], sigma * unit) ** 2
            )
            parts.append(np.sqrt(np.maximum(variance, 0) + 1e-3))
        parts.append(np.sqrt(blur(textons, _TEXTON_SIGMA * unit) + 1e-4))
        return Coarse(np.concatenate(parts, axis=-1), strides.tolist())

    def _texton_shares(self, blocks: Array) -> Array:
        """Divide each block softly among the nearest textons."""
        nearness = blocks @ (2 * self.textons_.T) - (self.textons_**2).sum(axis=1)
        nearness -= nearness.max(axis=-1, keepdims=True)
        shares: Array = np.exp(np.maximum(nearness / self.texton_width_, -30, out=nearness))
        shares /= shares.sum(axis=-1, keepdims=True)
        return shares

    def _pooled(self, image: Array) -> tuple[Tiled, Array]:
        """Return the full-resolution features, and colours and textures averaged over blocks."""
        shape, strides = image.shape[:-1], pool_strides(self.reach_, _NEAR_SIDE)
        cells = cell_counts(shape, strides)
        require_memory(
            math.prod(cells) * (600 + 100 * image.shape[-1]),
            f"Filtering an image of shape {image.shape}",
            "Use a smaller image, or split it.",
        )
        margin = tuple(math.ceil(TRUNCATE * SIGMAS[-1] * ratio) + 2 for ratio in self.reach_)
        fine = Tiled(image, lambda part: _last(self._respond(part)[0]), margin)
        pooled = np.empty(0)
        for tile in large_tiles(shape, strides):
            outer, inner = padded(tile, margin, shape)
            sharp, energies = self._respond(image[outer])
            part = _last([pool(plane[inner], strides) for plane in energies])
            if pooled.size == 0:
                pooled = np.empty((*cells, len(energies)), np.float32)
            corner = [span.start // stride for span, stride in zip(tile, strides, strict=True)]
            pooled[tuple(slice(c, c + n) for c, n in zip(corner, part.shape, strict=False))] = part
        fine.hold(tile, _last(sharp)[inner])
        return fine, pooled

    def _respond(self, image: Array) -> tuple[list[Array], list[Array]]:
        centred = (image - self.mean_).reshape(-1, image.shape[-1])
        colours = (self.components_ @ centred.T).clip(-1e6, 1e6).astype(np.float32)
        return respond(colours.reshape(-1, *image.shape[:-1]), self.reach_)

    def _logged(self, pooled: Array) -> Array:
        """Put the textures' strengths, which follow the colours, on a logarithmic scale."""
        colours, textures = np.split(pooled, [len(self.mean_)], axis=-1)
        return np.concatenate([colours, np.log(textures + 0.01)], axis=-1)


def _last(planes: list[Array]) -> Array:
    return np.moveaxis(np.array(planes), 0, -1)
