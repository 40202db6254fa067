"""Colour, edge, ridge and texture features at several scales."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from sklearn_sspn._data import ImageSpec, axis_scales
from sklearn_sspn._utils import (
    Array,
    Shape,
    Window,
    require_memory,
    threaded,
    tiles,
    warm_allocator,
)
from sklearn_sspn.features._base import MapsTransformer, sample_images, sample_pixels
from sklearn_sspn.features._filter_bank import FILTERS, FilterBank, Surroundings, logged
from sklearn_sspn.features._maps import (
    FilterKind,
    Frame,
    Maps,
    Tiled,
    cell_counts,
    cells_of,
    large_tiles,
    shifted,
)
from sklearn_sspn.features._smoothing import block_weights, fill_gaps, gap_margin, pool_strides

# Full-resolution features are held up to this size. Larger ones are computed again when needed.
_HELD_BYTES = 2**26
# Textons are learned from a part of each image with about this many pixels at most.
_TEXTON_PIXELS = 2**18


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

    Notes
    -----
    The built-in transformers are evaluated tile by tile, so they never hold a full stack of
    features. A segmenter holds the whole output of your own function or transformer, for one image
    at a time. If one channel of its ``boundary_features`` varies more than ten times as much as
    another, all are scaled to equal spread.

    Whatever a pixel without data holds, the features of the others are the same, and no statistic
    counts it. Narrow filters see the image mirrored into the gap, so that its outline is no edge.
    Wide filters average the pixels with data, and a backbone sees its own mean colour. Your own
    function or transformer sees the image mirrored for 16 pixels, and its mean beyond. As steps of
    a pipeline, the built-in transformers mask their output where their input is masked.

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
        self.settings_ = FILTERS
        self.axis_scales_ = float(self.scale) * axis_scales(self.spacing, spec.n_spatial)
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
        for image, valid in sample_images(X, spec, 24):
            parts = tiles(image.shape[:-1], _TEXTON_PIXELS)
            windows = [part for part in parts if valid is None or valid[part].any()]
            tile = windows[rng.choice(len(windows))]
            valid = None if valid is None else valid[tile]
            pooled, weights, _ = self._pool(self._narrow(image[tile], valid), valid)
            pooled = logged(pooled, len(self.mean_), self.settings_.texture_floor)
            pooled = pooled if weights is None else pooled[weights >= weights.max() / 2]
            rows.append(rng.permutation(pooled.reshape(-1, pooled.shape[-1]))[:400])
        blocks = np.concatenate(rows)
        self.texture_mean_ = blocks.mean(axis=0)
        self.texture_scale_ = np.maximum(blocks.std(axis=0), 0.05)
        # Textures outnumber colours, so each counts for less.
        self.texture_scale_[len(self.mean_) :] *= 2
        blocks = np.unique(((blocks - self.texture_mean_) / self.texture_scale_).round(2), axis=0)
        n_textons = min(self.settings_.n_textons, len(blocks))
        with threadpool_limits(1):  # threads would sum in varying order
            clusters = KMeans(n_textons, n_init=1, random_state=0).fit(blocks)
        self.textons_ = clusters.cluster_centers_.astype(np.float32)
        self.texton_width_ = max(float(clusters.inertia_) / len(blocks) / 2, 0.1)

    def _maps(self, image: Array, valid: Array | None = None, frame: Frame | None = None) -> Maps:
        shape, wide = image.shape[:-1], self._surroundings()
        if frame is not None and any(np.mod(frame.origin, wide.far_strides)):
            raise ValueError(f"{frame.origin} is not a multiple of {wide.far_strides}.")
        fine = self._narrow(image, valid)
        if frame is not None and frame.summary is not None:
            near = wide.near_in(frame.summary[0], cells_of(frame.outer, wide.near_strides))
            far = wide.far(frame.summary[1], cells_of(frame.outer, wide.far_strides))
            return Maps(shape, (fine, near, far), valid, frame)
        hold, whole = 4 * fine.n_features * math.prod(shape) <= _HELD_BYTES, Frame.of_all(shape)
        pooled, weights, held = self._pool(fine, valid, hold=hold)
        far = wide.far(wide.summarise(pooled, weights), cells_of(whole.outer, wide.far_strides))
        near = wide.near(pooled, weights, cells_of(whole.outer, wide.near_strides))
        return Maps(shape, (replace(fine, held=held), near, far), valid, frame)

    def _summarise(self, image: Array, valid: Array | None, frame: Frame) -> list[Array]:
        pooled, weights, _ = self._pool(self._narrow(image, valid), valid, frame.inner)
        shares = np.ones_like(pooled[..., 0]) if weights is None else weights
        blocks = np.concatenate([pooled, shares[..., None]], axis=-1)
        return [blocks, self._surroundings().summarise(pooled, weights)]

    def _margin(self, widest: FilterKind, gaps: bool) -> Shape:
        reach = gaps * self.settings_.gap_reach * self.axis_scales_
        narrow, wide = np.add(self._bank().margin, gap_margin(reach)), self._surroundings()
        if widest == "narrow":
            return tuple(np.maximum(narrow, wide.margin(widest)).tolist())
        return tuple((narrow + wide.margin(widest)).tolist())

    def _bank(self) -> FilterBank:
        return FilterBank(self.settings_, self.mean_, self.components_, self.axis_scales_)

    def _surroundings(self) -> Surroundings:
        return Surroundings(
            self.settings_,
            self.axis_scales_,
            len(self.mean_),
            self.texture_mean_,
            self.texture_scale_,
            self.textons_,
            self.texton_width_,
        )

    def _narrow(self, image: Array, valid: Array | None) -> Tiled:
        """Return the full-resolution features, of which none is computed yet."""
        warm_allocator()
        shape, bank = image.shape[:-1], self._bank()
        strides = pool_strides(self.axis_scales_, self.settings_.near_side)
        require_memory(
            math.prod(cell_counts(shape, strides)) * (250 + 20 * image.shape[-1]),
            f"Filtering an image of shape {image.shape}",
            "Use a smaller image, or split it.",
        )
        if valid is not None:
            image = fill_gaps(
                image, valid, self.settings_.gap_reach * self.axis_scales_, self.mean_
            )
        return Tiled(bank.planes, image, bank.n_kept, large_tiles(shape, strides))

    def _pool(
        self, fine: Tiled, valid: Array | None, window: Window | None = None, hold: bool = False
    ) -> tuple[Array, Array | None, list[Array]]:
        """Return the means and weights of a window's blocks, and if asked its tiles' planes."""
        window, bank = window or Frame.of_all(fine.image.shape[:-1]).outer, self._bank()
        shape, corner = tuple(s.stop - s.start for s in window), [s.start for s in window]
        strides = pool_strides(self.axis_scales_, self.settings_.near_side)
        pooled = np.empty((*cell_counts(shape, strides), bank.n_pooled), np.float32)

        def fill(tile: Window) -> Array:
            planes, means = bank.respond(fine.image, shifted(tile, corner), hold, strides)
            pooled[cells_of(tile, strides)] = means
            return planes

        held = threaded(fill, large_tiles(shape, strides))
        weights = block_weights(None if valid is None else valid[window], strides)
        return pooled, weights, held if hold else []
