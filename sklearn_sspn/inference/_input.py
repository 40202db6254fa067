"""Prepare what inference is given: check the arrays, measure the contrast, and find superpixels.

The contrast between neighbours is ``exp(-d / beta)``, where ``d`` is the squared distance between
their colours.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sklearn_sspn._data import check_spacing
from sklearn_sspn._utils import Array, Shape, kernel, require_memory, threaded
from sklearn_sspn.inference._graph import FORBIDDEN, directions, read_only, slabs_of, strides_of

_MAX_PIXELS = 2**31 - 1


def as_costs(costs: ArrayLike) -> Array:
    """Return the costs of one image as C-ordered float32 or float64."""
    array = np.asarray(costs)
    if array.dtype.kind not in "fiub" or array.ndim not in (3, 4) or array.size == 0:
        raise ValueError(
            "costs must be numbers of shape (height, width, n_classes) or (depth, height, width, "
            f"n_classes) for one image; got {array.dtype} of shape {array.shape}."
        )
    dtype = np.dtype(np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else float)
    n_pixels = math.prod(array.shape[:-1])
    copied = array.dtype != dtype or not array.flags.c_contiguous
    task = f"Parsing {n_pixels:,} pixels with {array.shape[-1]:,} classes"
    remedy = "Use a smaller image, or split it."
    if n_pixels > _MAX_PIXELS:
        raise MemoryError(f"{task} is past the limit of {_MAX_PIXELS:,} pixels. {remedy}")
    per_pixel = dtype.itemsize * (array.shape[-1] * copied + array.ndim) + 20
    require_memory(n_pixels * per_pixel, task, remedy)
    return np.ascontiguousarray(array, dtype)


def check_costs(costs: ArrayLike, valid: Array | None = None) -> Array:
    """Return the costs as `as_costs` does, and check their values where there are data."""
    array = as_costs(costs)
    if not (array.min() > -FORBIDDEN and array.max() < FORBIDDEN):
        _check_extremes(array, valid)
    return array


def _check_extremes(costs: Array, valid: Array | None) -> None:
    """Refuse NaN, minus infinity, and pixels that can have no class."""
    least = costs.min(axis=-1)
    if valid is not None:
        least[~valid] = 0
    if not least.min() > -FORBIDDEN:
        pixel = tuple(np.argwhere(~(least > -FORBIDDEN))[0].tolist())
        where = [*pixel, int(costs[pixel].argmin())]
        raise ValueError(
            f"costs hold {least[pixel]} at index {where}. Use finite numbers, or +inf to forbid a "
            "class."
        )
    if least.max() >= FORBIDDEN:
        raise ValueError(
            f"No finite parse exists: every class is forbidden at pixel "
            f"{np.argwhere(least >= FORBIDDEN)[0].tolist()}. Give each pixel a finite cost for "
            "some class."
        )


def warn_of_probabilities(costs: Array, valid: Array | None) -> None:
    """Warn if the costs of a sample of pixels are not negative, and sum to 1."""
    every = 1 + costs[..., 0].size // 500
    rows = costs.reshape(-1, costs.shape[-1])[::every]
    rows = rows if valid is None else rows[valid.ravel()[::every]]
    if rows.size > len(rows) and rows.min() >= 0 and np.abs(rows.sum(axis=1) - 1).max() < 0.01:
        warnings.warn(
            "The costs look like probabilities, since each pixel's sum to 1. The parse would take "
            "the least likely classes. Pass -np.log(probabilities).",
            stacklevel=3,
        )


def check_image(image: ArrayLike, shape: Shape, valid: Array | None = None) -> Array:
    """Return an image of the spatial `shape`, with a last axis of channels."""
    array = np.asarray(image)
    if array.shape == shape:
        array = array[..., None]
    if array.shape[:-1] != shape or array.size == 0 or array.dtype.kind not in "fiub":
        raise ValueError(
            f"The image is {array.dtype} of shape {np.shape(image)}, but the costs cover {shape} "
            "pixels. Give numbers of that shape, with any channels on a last axis."
        )
    if not math.isfinite(peak_of(array, valid)):
        raise ValueError(
            "The image holds NaN or infinity. Mask those pixels, as np.ma.masked_invalid does."
        )
    return array


def peak_of(image: Array, valid: Array | None) -> float:
    """Return the largest magnitude in an image of floats, and 1 for other images."""
    if image.dtype.kind != "f":
        return 1.0
    where = True if valid is None else valid[..., None]
    return float(np.maximum(-image.min(initial=0, where=where), image.max(initial=0, where=where)))


def check_valid(valid: ArrayLike | None, shape: Shape, *maskable: object) -> Array | None:
    """Return where there are data, also by the masks of any masked arrays. None is everywhere."""
    has_data = None if valid is None else np.ascontiguousarray(valid)
    if has_data is not None and (has_data.shape != shape or has_data.dtype != bool):
        raise ValueError(
            f"valid is {has_data.dtype} of shape {has_data.shape}, but must be booleans of shape "
            f"{shape}: True where a pixel has data."
        )
    for array in maskable:
        if isinstance(array, np.ma.MaskedArray) and array.shape[: len(shape)] == shape:
            unmasked = np.logical_not(np.ma.getmaskarray(array).reshape(*shape, -1).any(axis=-1))
            has_data = unmasked if has_data is None else has_data & unmasked
    return None if has_data is None or has_data.all() else has_data


def check_objects(objects: ArrayLike, shape: Shape) -> Array:
    """Return a map of object ids, in which 0 is unknown."""
    array = np.ma.filled(objects, 0) if np.ma.isMaskedArray(objects) else np.asarray(objects)
    if array.shape != shape or array.dtype.kind not in "iu":
        raise ValueError(
            f"objects is {array.dtype} of shape {array.shape}, but must be integers of shape "
            f"{shape}: one id per object, as scipy.ndimage.label gives."
        )
    if array.min() < 0:
        raise ValueError(f"objects holds the id {array.min()}. Use 0 where the object is unknown.")
    return array


def check_classes(classes: ArrayLike | None, n_classes: int) -> Array:
    """Return one distinct label per column of the costs."""
    labels = np.arange(n_classes) if classes is None else np.array(classes)
    if labels.shape != (n_classes,) or len(set(labels.tolist())) != n_classes:
        raise ValueError(
            f"classes must be {n_classes} different labels, one per entry of the costs' last "
            f"axis; got {labels.tolist()!r}."
        )
    return labels


# Lower exponents give subnormal numbers, which are slow and as good as zero.
_LEAST_EXPONENT = -60.0


def check_connectivity(connectivity: object) -> int:
    """Return 1 or 2."""
    if not isinstance(connectivity, int | np.integer) or connectivity not in (1, 2):
        raise ValueError(
            "connectivity must be 1, for neighbours that share a side, or 2, for diagonal ones as "
            f"well; got {connectivity!r}."
        )
    return int(connectivity)


@lru_cache(maxsize=16)
def direction_weights(spacing: tuple[float, ...], connectivity: int) -> tuple[float, ...]:
    """Return the contrast in each direction where the image is flat.

    With diagonals, these follow from the Cauchy-Crofton formula (Boykov and Kolmogorov, ICCV 2003).
    Either way, the outline along the longest side of a pixel has a weight of about 1.
    """
    steps = directions(len(spacing), connectivity) * np.divide(spacing, min(spacing))
    lengths = np.linalg.norm(steps, axis=1)
    if connectivity == 1:
        return tuple((1 / lengths).tolist())
    # Each direction stands for all those that are nearer to it than to another.
    if len(spacing) == 2:
        slope = math.atan2(spacing[1], spacing[0])
        angles = np.array([slope, math.pi / 2 - slope, math.pi / 4, math.pi / 4])
        return tuple((angles / lengths / 2).tolist())
    from scipy.spatial import SphericalVoronoi

    units = np.concatenate([steps, -steps]) / np.tile(lengths, 2)[:, None]
    angles = SphericalVoronoi(units, threshold=1e-12).calculate_areas()[: len(steps)]
    return tuple((angles / lengths / math.pi).tolist())


def measure_contrast(
    image: Array | None,
    shape: Shape,
    spacing: Sequence[float] | None,
    *,
    connectivity: int = 1,
    valid: Array | None = None,
    beta: Sequence[float] | float | None = None,
    dtype: DTypeLike = np.float32,
) -> Array:
    """Return the contrast to the next pixel in each direction: (n_directions, *shape).

    It is 0 where there is no next pixel, or either has no data, and positive elsewhere. `beta` is
    one number or one per axis; by default it is the image's own, as `measure_beta` gives it.
    """
    sizes, offsets = check_spacing(spacing, len(shape)), directions(len(shape), connectivity)
    pairs = _Pairs.of(shape, offsets, check_valid(valid, shape))
    contrast = np.zeros((len(offsets), len(pairs.links)), dtype)
    betas, unit = _squares(image, pairs, sizes, contrast)
    if beta is not None:
        betas = np.broadcast_to(np.asarray(beta, float), len(shape)) * unit * unit
        if not (betas >= 0).all():
            raise ValueError(f"beta must be 0 or more; got {beta!r}.")
    # A diagonal has the mean of the betas of its two axes.
    by_direction = (betas[offset != 0].mean() for offset in offsets)
    rates = [min(1 / float(b), 1e300) if b > 0 else 0.0 for b in by_direction]
    factors, width = direction_weights(tuple(sizes), connectivity), math.prod(shape[1:])

    def finish(rows: tuple[int, int]) -> None:
        span = slice(rows[0] * width, rows[1] * width)
        for k, weights in enumerate(contrast[:, span]):
            _exponents(weights, pairs.links[span], k, rates[k])
            np.exp(weights, out=weights)
            if factors[k] != 1:
                weights *= factors[k]

    threaded(finish, slabs_of(shape))
    return contrast.reshape(-1, *shape)


def measure_beta(
    image: Array, shape: Shape, spacing: Sequence[float] | None, *, valid: Array | None = None
) -> tuple[float, ...]:
    """Return half the mean squared distance between neighbours' colours, for each axis.

    With equal spacing, the axes are pooled. A beta of 0 stands for a contrast of 1 everywhere.
    """
    pairs = _Pairs.of(shape, directions(len(shape), 1), check_valid(valid, shape))
    squares = np.zeros((len(shape), len(pairs.links)), np.float32)
    betas, unit = _squares(image, pairs, check_spacing(spacing, len(shape)), squares)
    return tuple((betas / unit / unit).tolist())


class _Pairs(NamedTuple):
    """The pairs of neighbours with data. Bit k of a pixel's links is for the kth of `offsets`."""

    shape: Shape
    offsets: Array
    valid: Array | None
    links: Array

    @classmethod
    def of(cls, shape: Shape, offsets: Array, valid: Array | None) -> "_Pairs":
        links = np.zeros(shape, np.uint16)
        spans = {1: slice(None, -1), 0: slice(None), -1: slice(1, None)}
        for k, offset in enumerate(offsets.tolist()):
            here, there = (tuple(spans[sign * step] for step in offset) for sign in (1, -1))
            bit = np.uint16(1 << k)
            links[here] |= bit if valid is None else (valid[here] & valid[there]) * bit
        return cls(shape, offsets, valid, links.ravel())


def _squares(
    image: Array | None, pairs: _Pairs, sizes: Sequence[float], out: Array
) -> tuple[Array, float]:
    """Write the squared distances of the image times a unit. Return the betas, and the unit."""
    shape, valid = pairs.shape, pairs.valid
    if image is None:
        return np.zeros(len(shape)), 1.0
    image = check_image(image, shape, valid)
    # Contrast does not depend on the image's scale, but squares can overflow or vanish.
    exponent = math.frexp(peak_of(image, valid))[1]
    unit = 1.0 if abs(exponent) <= 32 else math.ldexp(1, min(-exponent, 1000))
    dtype, strides = np.result_type(image.dtype, out.dtype), pairs.offsets @ strides_of(shape)
    few, width = (0,) * image.shape[-1] if image.shape[-1] <= 4 else (), int(strides[0])

    def measure(rows: tuple[int, int]) -> Array:
        start, stop = rows
        slab = image[start : stop + 1]
        if valid is not None:
            slab = np.where(valid[start : stop + 1, ..., None], slab, 0)
        slab = slab.astype(dtype, order="C", copy=False).reshape(-1, image.shape[-1])
        slab = read_only(slab if unit == 1 else slab * dtype.type(unit))
        links, totals = pairs.links[start * width : stop * width], np.zeros((2, len(out)))
        for k, stride in enumerate(strides):
            squares = out[k, start * width : stop * width]
            totals[:, k] = _square_steps(slab, slab[stride:], few, links, k, squares)
        return totals[:, : len(shape)]

    sums, counts = np.sum(threaded(measure, slabs_of(shape)), axis=0)
    if min(sizes) == max(sizes):
        sums[:], counts[:] = sums.sum(), counts.sum()
    return sums / np.maximum(counts, 1) / 2, unit


@kernel()
def _exponents(squares: Array, links: Array, k: int, rate: float) -> None:
    for p in range(len(squares)):
        exponent = max(-rate * squares[p], _LEAST_EXPONENT)
        squares[p] = exponent if links[p] >> k & 1 else -np.inf


@kernel(fastmath={"reassoc"})
def _square_steps(
    pixels: Array, following: Array, few: tuple[int, ...], links: Array, k: int, out: Array
) -> tuple[float, int]:
    # A tuple's length is known to the compiler, which can then vectorise across pixels.
    n_channels = len(few) if len(few) else pixels.shape[1]
    here, there = pixels.ravel(), following.ravel()
    total, count = 0.0, 0
    for p in range(min(len(links), len(following))):
        square = np.float32(0)
        for channel in range(n_channels):
            step = (
                there[np.uint64(p * n_channels + channel)]
                - here[np.uint64(p * n_channels + channel)]
            )
            square += step * step
        has_edge = links[p] >> k & 1
        out[p] = square if has_edge else np.float32(0)
        total, count = total + out[p], count + has_edge
    return total, count


Superpixels: TypeAlias = str | ArrayLike | Callable[[Array], ArrayLike]

_PIXELS_PER_SUPERPIXEL = 64


def make_superpixels(
    superpixels: Superpixels, image: Array, spacing: tuple[float, ...], valid: Array | None = None
) -> Array:
    """Return a map of non-negative segment numbers for an image with its channels last."""
    shape = image.shape[:-1]
    if valid is not None:
        filler = image[valid].min(axis=0) if valid.any() else 0
        image = np.where(valid[..., None], image, filler)
    if not isinstance(superpixels, str):
        return _numbered(superpixels(image) if callable(superpixels) else superpixels, shape)
    if superpixels not in ("slic", "felzenszwalb"):
        raise ValueError(
            f"superpixels={superpixels!r} is unknown. Use 'slic', 'felzenszwalb', an integer "
            "array or a function of the image."
        )
    # Imported here, since workers start sooner without it.
    from skimage.segmentation import felzenszwalb, slic

    scaled = image.astype(float)
    scaled -= scaled.min()
    scaled /= scaled.max() or 1.0
    if superpixels == "slic":
        segments = slic(
            scaled,
            n_segments=max(1, scaled[..., 0].size // _PIXELS_PER_SUPERPIXEL),
            compactness=0.15,
            convert2lab=False,
            spacing=np.array(spacing) / min(spacing),
        )
        return _numbered(segments, shape)
    if len(shape) != 2:
        raise ValueError("Felzenszwalb's method handles 2-D images only. Use superpixels='slic'.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Got image with third dimension")
        return _numbered(felzenszwalb(scaled, scale=20, sigma=0.5, min_size=16), shape)


def _numbered(segments: ArrayLike, shape: Shape) -> Array:
    array = np.asarray(segments)
    if array.shape != shape or array.dtype.kind not in "iub":
        raise ValueError(
            f"The superpixels are {array.dtype} of shape {array.shape}, but the image needs "
            f"integers of shape {shape}. Give one segment number per pixel."
        )
    return np.unique(array, return_inverse=True)[1].reshape(shape)
