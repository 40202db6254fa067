"""The contrast between neighbours: ``exp(-d / beta)``, of the squared distance between colours."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from sklearn_sspn._data import check_spacing
from sklearn_sspn._utils import Array, Shape, kernel, threaded
from sklearn_sspn.inference._input import check_image, check_valid, peak_of, read_only
from sklearn_sspn.inference._lattice import Lattice

# Lower exponents give subnormal numbers, which are slow and as good as zero.
_LEAST_EXPONENT = -80.0


def measure_contrast(
    image: Array | None,
    shape: Shape,
    spacing: Sequence[float] | None,
    *,
    valid: Array | None = None,
    beta: Sequence[float] | float | None = None,
    dtype: DTypeLike = np.float32,
) -> Array:
    """Return the contrast to the next pixel along each axis: (n_axes, *shape).

    It is 0 where there is no next pixel, or either has no data. `beta` is one number or one per
    axis; by default it is the image's own, as `measure_beta` gives it.
    """
    sizes = check_spacing(spacing, len(shape))
    lattice = Lattice.of(shape, valid := check_valid(valid, shape))
    contrast = np.zeros((len(shape), len(lattice.links)), dtype)
    betas, unit = _squares(image, lattice, valid, sizes, contrast)
    if beta is not None:
        betas = np.broadcast_to(np.asarray(beta, float), len(shape)) * unit * unit
        if not (betas >= 0).all():
            raise ValueError(f"beta must be 0 or more; got {beta!r}.")
    rates = [min(1 / b, 1e300) if b > 0 else 0.0 for b in betas.tolist()]
    width = lattice.strides[0]

    def finish(rows: tuple[int, int]) -> None:
        span = slice(rows[0] * width, rows[1] * width)
        for axis, weights in enumerate(contrast[:, span]):
            _exponents(weights, lattice.links[span], axis, rates[axis])
            np.exp(weights, out=weights)
            if sizes[axis] > min(sizes):
                weights *= min(sizes) / sizes[axis]

    threaded(finish, lattice.slabs())
    return contrast.reshape(-1, *shape)


def measure_beta(
    image: Array, shape: Shape, spacing: Sequence[float] | None, *, valid: Array | None = None
) -> tuple[float, ...]:
    """Return half the mean squared distance between neighbours' colours, for each axis.

    With equal spacing, the axes are pooled. A beta of 0 stands for a contrast of 1 everywhere.
    """
    lattice = Lattice.of(shape, valid := check_valid(valid, shape))
    squares = np.zeros((len(shape), len(lattice.links)), np.float32)
    betas, unit = _squares(image, lattice, valid, check_spacing(spacing, len(shape)), squares)
    return tuple((betas / unit / unit).tolist())


def _squares(
    image: Array | None, lattice: Lattice, valid: Array | None, sizes: Sequence[float], out: Array
) -> tuple[Array, float]:
    """Write the squared distances of the image times a unit. Return their betas, and the unit."""
    if image is None:
        return np.zeros(len(out)), 1.0
    image = check_image(image, lattice.shape, valid)
    # Contrast does not depend on the image's scale, but squares can overflow or vanish.
    exponent = math.frexp(peak_of(image, valid))[1]
    unit = 1.0 if abs(exponent) <= 32 else math.ldexp(1, min(-exponent, 1000))
    dtype, width = np.result_type(image.dtype, out.dtype), lattice.strides[0]
    few = (0,) * image.shape[-1] if image.shape[-1] <= 4 else ()

    def measure(rows: tuple[int, int]) -> Array:
        start, stop = rows
        slab = image[start : stop + 1]
        if valid is not None:
            slab = np.where(valid[start : stop + 1, ..., None], slab, 0)
        slab = slab.astype(dtype, order="C", copy=False).reshape(-1, image.shape[-1])
        slab = read_only(slab if unit == 1 else slab * dtype.type(unit))
        links, totals = lattice.links[start * width : stop * width], np.zeros((2, len(out)))
        for axis, stride in enumerate(lattice.strides):
            squares = out[axis, start * width : stop * width]
            totals[:, axis] = _square_steps(slab, slab[stride:], few, links, axis, squares)
        return totals

    sums, counts = np.sum(threaded(measure, lattice.slabs()), axis=0)
    if min(sizes) == max(sizes):
        sums[:], counts[:] = sums.sum(), counts.sum()
    return sums / np.maximum(counts, 1) / 2, unit


@kernel()
def _exponents(squares: Array, links: Array, axis: int, rate: float) -> None:
    for p in range(len(squares)):
        exponent = max(-rate * squares[p], _LEAST_EXPONENT)
        squares[p] = exponent if links[p] >> axis & 1 else -np.inf


@kernel(fastmath={"reassoc"})
def _square_steps(
    pixels: Array, following: Array, few: tuple[int, ...], links: Array, axis: int, out: Array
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
        has_edge = links[p] >> axis & 1
        out[p] = square if has_edge else np.float32(0)
        total, count = total + out[p], count + has_edge
    return total, count
