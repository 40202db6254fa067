"""The filters that `FilterFeatures` computes.

`FilterBank` measures colours, edges and ridges at full resolution, and averages them over blocks.
`Surroundings` blurs those averages, to describe what lies near each block and far from it.
"""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array, Shape, Window, kernel, padded, threaded, tiles
from sklearn_sspn.features._maps import Coarse, FilterKind, cell_counts, cells_of, shifted
from sklearn_sspn.features._smoothing import blur, blur_radius, pool, pool_strides


@dataclass(frozen=True)
class FilterSettings:
    """The filter bank. Sides and sigmas are in the finest pixels, before ``scale``.

    These numbers give a classifier's weights their meaning. A fitted transformer keeps them, and
    a saved model stores them, so that the defaults may change.

    Attributes
    ----------
    sigmas, minor_sigmas
        The narrow filters of the strongest colour, the finest first, and those of the others.
    n_textured
        How many colours get edges and ridges.
    truncate
        Blurs reach this many sigmas.
    near_side, near_sigmas
        The blocks over which colours and textures are averaged, and the blurs of those.
    far_side, far_sigmas
        The same for the wider surroundings.
    variation_sigmas, n_varying
        Over what widths variation is measured, and of how many colours and textures.
    texton_sigma, n_textons
        Over what width the typical textures are counted, and how many there are at most.
    gap_reach
        How far the image is mirrored into its pixels without data.
    colour_limit
        Decorrelated colours are clipped to this magnitude.
    texture_floor, variance_floor, share_floor
        Added before the logarithm of a texture, and the roots of a variance and a texton's share.
    """

    sigmas: tuple[float, ...]
    minor_sigmas: tuple[float, ...]
    n_textured: int
    truncate: float
    near_side: int
    near_sigmas: tuple[float, ...]
    far_side: int
    far_sigmas: tuple[float, ...]
    variation_sigmas: tuple[float, ...]
    n_varying: int
    texton_sigma: float
    n_textons: int
    gap_reach: float
    colour_limit: float
    texture_floor: float
    variance_floor: float
    share_floor: float


# What a new fit uses.
FILTERS = FilterSettings(
    sigmas=(0.7, 1.6, 3.2),
    minor_sigmas=(1.6,),
    n_textured=4,
    truncate=3.0,
    near_side=4,
    near_sigmas=(0, 4, 12),
    far_side=8,
    far_sigmas=(32, 64),
    variation_sigmas=(8, 24),
    n_varying=6,
    texton_sigma=24,
    n_textons=24,
    gap_reach=16,
    colour_limit=1e6,
    texture_floor=0.01,
    variance_floor=1e-3,
    share_floor=1e-4,
)


# The responses of one colour at one sigma. The derivatives follow: a slope per axis, a bend per
# axis, and a twist per pair of axes. Each group needs only those before it.
_COLOUR, _SMOOTH = 0, 1
_EDGE, _DETAIL, _ROOT_EDGE, _ROOT_RIDGE = 2, 3, 4, 5
_ROOT_SKEW, _ROOT_DETAIL, _SLOPES = 6, 7, 8
_N_RESPONSES = _SLOPES + 9


@dataclass(frozen=True)
class _Step:
    """One blur of one colour. `kept` and `pooled` pair responses with the features they become."""

    rank: int
    sigma: float
    kept: Array
    pooled: Array


class FilterBank:
    """The narrow filters, on colours that `components` mixes from an image's centred channels."""

    def __init__(
        self, settings: FilterSettings, mean: Array, components: Array, axis_scales: Array
    ) -> None:
        self._settings, self._axis_scales = settings, axis_scales
        self._mean, self._components, n_colours = mean, components, len(mean)
        widest = max(settings.sigmas + settings.minor_sigmas)
        self.margin = tuple(blur_radius(widest * s, settings.truncate) + 1 for s in axis_scales)
        # Among the pooled features all colours come first, and then the textures.
        self.n_kept, self.n_pooled = 0, n_colours
        self._steps = []
        for rank in range(n_colours):
            for i, sigma in enumerate(settings.minor_sigmas if rank else settings.sigmas):
                kept, textures = _choose(settings, rank, i, len(axis_scales))
                pooled = [(_COLOUR, rank)] * (i == 0) + _numbered(textures, self.n_pooled)
                tables = (_numbered(kept, self.n_kept), pooled)
                self._steps.append(
                    _Step(rank, sigma, *(np.array(t, np.intp).reshape(-1, 2) for t in tables))
                )
                self.n_kept += len(kept)
                self.n_pooled += len(textures)

    @property
    def transposed(self) -> Array:
        """The pooled feature that takes the place of each if the last two axes are exchanged."""
        n = len(self._axis_scales)
        # The last two slopes, the last two bends, and in a volume the twists with the first axis.
        firsts = [_SLOPES + n - 2, _SLOPES + 2 * n - 2, *[_SLOPES + 2 * n] * (n == 3)]
        order = np.arange(self.n_pooled)
        for step in self._steps:
            for i in step.pooled[np.isin(step.pooled[:, 0], firsts), 1]:
                order[[i, i + 1]] = i + 1, i
        return order

    def planes(self, image: Array, window: Window) -> Array:
        """Return the features in a window, whose slices may have steps, along a first axis."""
        return self.respond(image, window, True, None)[0][..., :: window[-1].step]

    def respond(
        self, image: Array, window: Window, keep: bool, strides: Shape | None
    ) -> tuple[Array, Array]:
        """Filter a window of `image`.

        Returns the features at full resolution, as planes, and those that are averaged over
        blocks of `strides`, on a last axis. Without `keep` or `strides` there are none of a kind.
        Without `strides`, the window's steps may leave out slices and rows.
        """
        skips = (*(int(span.step or 1) for span in window[:-1]), 1)
        outer, window = padded(window, self.margin, image.shape[:-1])
        colours = self._colours(image[outer])
        shape = cell_counts(tuple(span.stop - span.start for span in window), skips)
        blocks = strides or shape
        cells = cell_counts(shape, blocks)
        planes = np.empty((self.n_kept if keep else 0, *shape), np.float32)
        means = np.zeros((*cells, self.n_pooled if strides else 0), np.float32)
        flat = (1,) * (3 - len(shape))
        rimmed = tuple(slice(span.start - 1, span.stop + 1) for span in window)
        rows = np.empty((_N_RESPONSES, shape[-1]), np.float32)
        sums = np.zeros((_N_RESPONSES, cells[-1] * blocks[-1]), np.float32)
        for step in self._steps:
            sigmas = step.sigma * self._axis_scales
            smooth = blur(colours[step.rank], sigmas, self._settings.truncate, rimmed)
            _respond(
                colours[step.rank].reshape(flat + colours.shape[1:]),
                (0,) * len(flat) + tuple(int(span.start) for span in window),
                flat + skips,
                smooth.ravel(),
                np.array(smooth.strides, np.intp) // smooth.itemsize,
                sigmas.astype(np.float32),
                step.kept if keep else step.kept[:0],
                planes.reshape(len(planes), *flat, *shape),
                step.pooled if strides else step.pooled[:0],
                means.reshape(flat + means.shape),
                flat + blocks,
                rows,
                sums,
            )
        return planes, means

    def _colours(self, image: Array) -> Array:
        """Return the decorrelated channels, as float32 planes along a first axis."""
        centred = np.moveaxis(image, -1, 0).astype(float, order="C").reshape(len(self._mean), -1)
        centred -= self._mean[:, None]
        # BLAS is slow for a single channel.
        mix = np.multiply if len(centred) == 1 else np.matmul
        colours = np.empty((len(centred), *image.shape[:-1]), np.float32)
        limit = self._settings.colour_limit
        np.clip(mix(self._components, centred), -limit, limit, out=colours.reshape(centred.shape))
        return colours


def _choose(
    settings: FilterSettings, rank: int, i: int, n_axes: int
) -> tuple[list[int], list[int]]:
    """Return the responses to keep, and the textures to pool, of a colour at its `i`th sigma."""
    kept = [_COLOUR, _SMOOTH] if i == 0 else [_SMOOTH]
    if rank >= settings.n_textured:
        return kept, []
    kept += [_ROOT_EDGE, _ROOT_RIDGE]
    if rank > 0:
        return kept, [_EDGE, _DETAIL]
    is_widest = i == len(settings.sigmas) - 1
    n_derivatives = n_axes if is_widest else 2 * n_axes + math.comb(n_axes, 2)
    textures = list(range(_SLOPES, _SLOPES + n_derivatives))
    # Roots count faint texture that strong edges would drown in the mean.
    return [*kept, _ROOT_SKEW], textures + [_ROOT_DETAIL, _ROOT_EDGE] * (i == 0)


def _numbered(responses: list[int], first: int) -> list[tuple[int, int]]:
    return [(response, first + i) for i, response in enumerate(responses)]


@kernel(_nrt=False)
def _respond(
    colour: Array,
    corner: Shape,
    skips: Shape,
    smooth: Array,
    steps: Array,
    sigmas: Array,
    kept: Array,
    planes: Array,
    pooled: Array,
    means: Array,
    block: Shape,
    rows: Array,
    sums: Array,
) -> None:
    """Fill `planes` and `means` row by row, so that the responses never leave the cache.

    `smooth` is flat, has a rim of one pixel, and has neighbours `steps` apart along each axis.
    """
    _, depth, height, width = planes.shape
    last = 0 * width  # a literal would have the next kernel compiled twice
    for k in range(len(kept)):
        last = max(last, kept[k, 0])
    for k in range(len(pooled)):
        last = max(last, pooled[k, 0])
    for z in range(depth):
        for y in range(height):
            plane, row = z * skips[0], y * skips[1]
            start = (row + 1) * steps[-2] + 1 + ((plane + 1) * steps[0] if len(steps) == 3 else 0)
            sharp = colour[corner[0] + plane, corner[1] + row][corner[2] :]
            _respond_in_row(sharp, smooth, start, steps, sigmas, last, rows)
            for k in range(len(kept)):
                source, target = rows[kept[k, 0]], planes[kept[k, 1], z, y]
                for x in range(width):
                    target[x] = source[x]
            # The last pixels count again for those that are missing from their block.
            repeats = 1 + (-depth % block[0] if z == depth - 1 else 0)
            repeats *= 1 + (-height % block[1] if y == height - 1 else 0)
            weight = np.float32(repeats / (block[0] * block[1] * block[2]))
            for k in range(len(pooled)):
                source, total, signed = rows[pooled[k, 0]], sums[k], pooled[k, 0] == _COLOUR
                for x in range(width):
                    total[x] += weight * (source[x] if signed else abs(source[x]))
                if (y + 1) % block[1] == 0 or y == height - 1:
                    cells = means[z // block[0], y // block[1]]
                    _close_blocks(total, width, block[2], cells, pooled[k, 1])


@kernel(_nrt=False)
def _close_blocks(total: Array, width: int, side: int, cells: Array, feature: int) -> None:
    """Add each `side` columns' totals to their cell, and clear them."""
    for x in range(width, len(total)):
        total[x] = total[width - 1]
    for offset in range(side):
        phase = total[offset:]
        for cell in range(len(cells)):
            cells[cell, np.uintp(feature)] += phase[np.uintp(cell * side)]
    for x in range(len(total)):
        total[x] = 0


@kernel(_nrt=False)
def _respond_in_row(
    colour: Array, smooth: Array, start: int, steps: Array, sigmas: Array, last: int, rows: Array
) -> None:
    """Compute the responses of one row, at least up to number `last`.

    Derivatives are per sigma. A loop with few arrays vectorises, so there are many short ones.
    """
    width, n_axes, here = rows.shape[1], len(steps), smooth[start:]
    for x in range(width):
        rows[_COLOUR, x], rows[_SMOOTH, x] = colour[x], here[x]
    if last <= _SMOOTH:
        return
    edge, ridge, skew = rows[_EDGE], rows[_ROOT_RIDGE], rows[_ROOT_SKEW]
    for x in range(width):
        edge[x] = ridge[x] = skew[x] = 0
    for axis in range(n_axes):
        ahead, behind = smooth[start + steps[axis] :], smooth[start - steps[axis] :]
        slope, bend = rows[_SLOPES + axis], rows[_SLOPES + n_axes + axis]
        half, square = sigmas[axis] * np.float32(0.5), sigmas[axis] * sigmas[axis]
        for x in range(width):
            slope[x] = value = (ahead[x] - behind[x]) * half
            edge[x] += value * value
        for x in range(width):
            bend[x] = value = (ahead[x] + behind[x] - (here[x] + here[x])) * square
            ridge[x] += value
    if last >= _ROOT_SKEW:
        pair, share = _SLOPES + 2 * n_axes, np.float32(1 / n_axes)
        for axis in range(n_axes):
            bend = rows[_SLOPES + n_axes + axis]
            for x in range(width):
                value = bend[x] - ridge[x] * share
                skew[x] += value * value
            for other in range(axis + 1, n_axes):
                along, across = steps[axis] + steps[other], steps[axis] - steps[other]
                a, b = smooth[start + along :], smooth[start - along :]
                c, d = smooth[start + across :], smooth[start - across :]
                twist, quarter = rows[pair], sigmas[axis] * sigmas[other] * np.float32(0.25)
                for x in range(width):
                    twist[x] = value = (a[x] + b[x] - c[x] - d[x]) * quarter
                    skew[x] += (value + value) * value
                pair += 1
        for x in range(width):
            skew[x] = math.sqrt(math.sqrt(skew[x]))
            rows[_ROOT_DETAIL, x] = math.sqrt(abs(colour[x] - here[x]))
    for x in range(width):
        edge[x] = value = math.sqrt(edge[x])
        rows[_ROOT_EDGE, x] = math.sqrt(value)
    for x in range(width):
        ridge[x] = math.copysign(math.sqrt(abs(ridge[x])), ridge[x])
        rows[_DETAIL, x] = colour[x] - here[x]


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

    def near(self, pooled: Array, weights: Array | None, cells: Window) -> Coarse:
        """Blur the means over the near blocks, which count by their `weights`, in some `cells`."""
        values = _NearCells(self, pooled, weights, cells)
        is_held = 4 * math.prod(values.shape) <= _HELD_BYTES
        whole = tuple(slice(0, n) for n in values.shape[:-1])
        return Coarse(values[whole] if is_held else values, self.near_strides, "near")

    def near_in(self, grid: Any, cells: Window) -> Coarse:
        """Do the same for a grid on disk, in which each block's means end in its weight."""
        radii = self._radii(max(self.settings.near_sigmas), self.near_strides)
        outer, inner = padded(cells, radii, grid.shape[:-1])
        blocks = np.asarray(grid[outer])
        weights = blocks[..., -1] if blocks[..., -1].min() < 1 else None
        return self.near(blocks[..., :-1], weights, inner)

    def summarise(self, pooled: Array, weights: Array | None) -> Array:
        """Return what the far filters need to know of each far block.

        That is its means, the squares of the first of them, its textons' shares, and its weight.
        """
        steps = tuple(np.floor_divide(self.far_strides, self.near_strides).tolist())
        means, squares, shares = self._columns
        summary = np.empty((*cell_counts(pooled.shape[:-1], steps), shares.stop + 1), np.float32)

        def fill(tile: Window) -> None:
            blocks = logged(pooled[tile], self.n_colours, self.settings.texture_floor)
            blocks -= self.texture_mean
            blocks /= self.texture_scale
            out = summary[cells_of(tile, steps)]
            counts = None if weights is None else weights[tile]
            out[..., means] = pool(blocks, steps, counts)
            out[..., squares] = pool(blocks * blocks, steps, counts)[..., : self._n_varying]
            out[..., shares] = pool(self._texton_shares(blocks), steps, counts)
            out[..., -1] = 1 if counts is None else pool(counts, steps)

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
            wanted = shifted(tile, [span.start for span in cells])
            outer, inner = padded(wanted, radii, summary.shape[:-1])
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

    def margin(self, widest: FilterKind) -> Array:
        """Return how many pixels away the blocks lie on which a pixel's features depend."""
        near = 0 if widest == "narrow" else max(self.settings.near_sigmas)
        far = self._widest if widest == "far" else 0
        # A pixel is interpolated between cells that end a cell and a half away at most.
        margins = [
            np.multiply(np.add(self._radii(sigma, strides), 1.5), strides)
            for sigma, strides in ((near, self.near_strides), (far, self.far_strides))
        ]
        margin: Array = np.ceil(np.max(margins, axis=0)).astype(int)
        return margin

    def _radii(self, sigma: float, strides: Shape) -> Shape:
        sigmas = sigma * (self.axis_scales / strides)
        return tuple(blur_radius(width, self.settings.truncate) for width in sigmas)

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
    cells: Window

    @property
    def shape(self) -> Shape:
        *cells, width = self.pooled[self.cells].shape
        return (*cells, width * len(self.filters.settings.near_sigmas))

    @property
    def nbytes(self) -> int:
        return self.pooled.nbytes + (0 if self.weights is None else self.weights.nbytes)

    def __getitem__(self, window: Window) -> Array:
        filters, settings = self.filters, self.filters.settings
        cells = self.pooled[self.cells][window].shape[:-1]
        window = shifted(window, [span.start for span in self.cells])
        values = np.empty((*cells, len(settings.near_sigmas), self.pooled.shape[-1]), np.float32)
        unit = filters.axis_scales / filters.near_strides

        def fill(tile: Window) -> None:
            wanted = shifted(tile, [span.start for span in window])
            for i, sigma in enumerate(settings.near_sigmas):
                part = self.pooled[wanted]
                if sigma:
                    part = blur(self.pooled, sigma * unit, settings.truncate, wanted, self.weights)
                values[tile][..., i, :] = logged(part, filters.n_colours, settings.texture_floor)

        threaded(fill, tiles(cells, _TILE[len(cells)]))
        return values.reshape(*cells, -1)
