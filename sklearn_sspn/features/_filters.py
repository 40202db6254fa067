"""Colour, edge, ridge and texture filters at several scales."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from .._layout import Layout
from .._memory import require_memory
from .._tiles import padded
from .._typing import Array, Shape
from ..inference._input import check_spacing
from ._base import MapsTransformer, sample_pixels
from ._maps import Coarse, Maps, Tiled, cell_counts, large_tiles

# Saved models hold weights for exactly these features: to change them, add a new version.
_SIGMAS = (0.7, 1.6, 3.2)
_POOL = 4
_POOLED_SIGMAS = (1.0, 3.0, 8.0)
_TRUNCATE = 3.0
_N_TEXTURED = 4


class FilterFeatures(MapsTransformer):
    """Describe each pixel by filter responses, for any number of channels, in 2-D or 3-D.

    The channels are first decorrelated and scaled with statistics from ``fit``, so their units
    do not matter. Colour, edges and ridges are measured at full resolution at three scales, which
    keeps thin structures. Colour and texture are also averaged over about 4, 10, 30 and 80 pixels.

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

    def _learn(self, X: Any, layout: Layout) -> None:
        if not (isinstance(self.scale, int | float | np.number) and 0.1 <= self.scale <= 100):
            raise ValueError(f"scale must be a number from 0.1 to 100; got {self.scale!r}.")
        self.reach_ = float(self.scale) * reach(self.spacing, layout.n_spatial)
        pixels = sample_pixels(X, layout)
        self.mean_ = pixels.mean(axis=0)
        spread = np.ptp(pixels, axis=0)
        # A channel that looked constant may still hold rare bright pixels.
        spread[spread == 0] = layout.peaks[1] or 1.0
        scaled = (pixels - self.mean_) / spread
        deviation = np.where(scaled.any(axis=0), scaled.std(axis=0), 1.0)
        deviation[deviation < 1e-6] = 1.0
        scaled /= deviation
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        axes *= np.where(axes.sum(axis=0) < 0, -1, 1)
        # The floor keeps noise in a nearly redundant channel from being magnified.
        whitening = axes / np.sqrt(np.abs(variances) + 0.02)
        self.components_ = (whitening / (spread * deviation)[:, None]).T[::-1].copy()

    def _maps(self, image: Array) -> Maps:
        shape = image.shape[:-1]
        strides = pool_strides(self.reach_)
        margin = tuple(math.ceil(_TRUNCATE * _SIGMAS[-1] * r) + 2 for r in self.reach_)
        fine = Tiled(image, lambda part: _last(self._respond(part)[0]), margin)
        coarse = None
        for tile in large_tiles(shape, strides):
            outer, inner = padded(tile, margin, shape)
            sharp, energies = self._respond(image[outer])
            pooled = _last([_pool(plane[inner], strides) for plane in energies])
            if coarse is None:
                coarse = _allocate(cell_counts(shape, strides), len(energies))
            corner = [span.start // stride for span, stride in zip(tile, strides, strict=True)]
            cells = tuple(slice(c, c + n) for c, n in zip(corner, pooled.shape, strict=False))
            coarse[(*cells, 0)] = pooled
        assert coarse is not None
        fine.hold(tile, _last(sharp)[inner])

        cell_reach = self.reach_ * _POOL / strides
        for level, sigma in enumerate(_POOLED_SIGMAS, 1):
            coarse[..., level, :] = blur(coarse[..., 0, :], sigma * cell_reach)
        textures = coarse[..., image.shape[-1] :]
        np.log(np.add(textures, 0.01, out=textures), out=textures)
        return Maps(shape, (fine, Coarse(coarse.reshape(*coarse.shape[:-2], -1), strides)))

    def _respond(self, image: Array) -> tuple[list[Array], list[Array]]:
        """Return planes to keep at full resolution, and planes to pool: colours, then textures."""
        centred = (image - self.mean_).reshape(-1, image.shape[-1])
        colours = (self.components_ @ centred.T).clip(-1e6, 1e6).astype(np.float32)
        sharp, energies = [], []
        for rank, colour in enumerate(colours.reshape(-1, *image.shape[:-1])):
            sharp.append(colour)
            energies.insert(rank, colour)
            for sigma in _SIGMAS if rank == 0 else _SIGMAS[1:2]:
                smooth = blur(colour, sigma * self.reach_)
                sharp.append(smooth)
                if rank >= _N_TEXTURED:
                    continue
                slopes, bends, twists = _derivatives(smooth, sigma * self.reach_)
                edge, ridge = _length(slopes), sum(bends[1:], bends[0])
                sharp += [np.sqrt(edge), np.copysign(np.sqrt(np.abs(ridge)), ridge)]
                if rank > 0:
                    energies += [edge, np.abs(colour - smooth)]
                    continue
                skew = [bend - ridge / len(bends) for bend in bends] + twists + twists
                sharp.append(np.sqrt(_length(skew)))
                energies += [np.abs(plane) for plane in slopes]
                if sigma != _SIGMAS[-1]:
                    energies += [np.abs(plane) for plane in bends + twists]
                if sigma == _SIGMAS[0]:
                    # Roots count faint texture that strong edges would drown in the mean.
                    energies += [np.sqrt(np.abs(colour - smooth)), np.sqrt(edge)]
        return sharp, energies


def reach(spacing: Sequence[float] | None, n_axes: int) -> Array:
    """Return how many pixels along each axis are as long as one pixel along the finest."""
    sizes = np.array(check_spacing(spacing, n_axes))
    ratios: Array = sizes.min() / sizes
    return ratios


def pool_strides(reach: Array, side: float = _POOL) -> Shape:
    """Return the shape of a block whose physical sides are about `side` of the finest pixels."""
    return tuple(max(1, round(side * float(ratio))) for ratio in reach)


def blur(values: Array, sigmas: Array) -> Array:
    """Smooth the leading axes, one per sigma."""
    widths = [*sigmas, *[0] * (values.ndim - len(sigmas))]
    smooth: Array = ndimage.gaussian_filter(values, widths, truncate=_TRUNCATE)
    return smooth


def _derivatives(plane: Array, sigmas: Array) -> tuple[list[Array], list[Array], list[Array]]:
    """Return first, second and mixed derivatives, per `sigmas` pixels along each axis."""
    wide = np.pad(plane, 1, mode="edge")
    unit = np.eye(plane.ndim, dtype=int)
    steps = sigmas.tolist()

    def at(offset: Array) -> Array:
        return wide[
            tuple(slice(1 + o, n + 1 + o) for o, n in zip(offset, plane.shape, strict=True))
        ]

    slopes = [(at(e) - at(-e)) * (s / 2) for e, s in zip(unit, steps, strict=True)]
    bends = [(at(e) + at(-e) - 2 * plane) * s**2 for e, s in zip(unit, steps, strict=True)]
    twists = [
        (at(e + f) + at(-e - f) - at(e - f) - at(f - e)) * (s * t / 4)
        for (e, s), (f, t) in itertools.combinations(zip(unit, steps, strict=True), 2)
    ]
    return slopes, bends, twists


def _length(planes: list[Array]) -> Array:
    length: Array = np.sqrt(sum(plane * plane for plane in planes))
    return length


def _last(planes: list[Array]) -> Array:
    return np.moveaxis(np.array(planes), 0, -1)


def _pool(plane: Array, strides: Shape) -> Array:
    """Average over blocks, repeating the last pixels to fill the last blocks."""
    if any(missing := [-length % n for length, n in zip(plane.shape, strides, strict=True)]):
        plane = np.pad(plane, [(0, n) for n in missing], mode="edge")
    for axis, stride in enumerate(strides):
        phases = [plane[(slice(None),) * axis + (slice(i, None, stride),)] for i in range(stride)]
        plane = sum(phases[1:], phases[0]) / stride
    return plane


def _allocate(cells: Shape, n_planes: int) -> Array:
    shape = (*cells, 1 + len(_POOLED_SIGMAS), n_planes)
    require_memory(
        6 * math.prod(shape), f"Filtering {cells} blocks", "Use a smaller image, or split it."
    )
    return np.empty(shape, np.float32)
