"""Blurs and block averages that are round in physical space."""

import numpy as np
from scipy import ndimage

from sklearn_sspn._utils import Array, Shape

# Blurs reach this many standard deviations.
TRUNCATE = 3.0


def pool_strides(reach: Array, side: float) -> Shape:
    """Return the shape of a block whose physical sides are about `side` of the finest pixels."""
    return tuple(max(1, round(side * float(ratio))) for ratio in reach)


def blur(values: Array, sigmas: Array) -> Array:
    """Smooth the leading axes, one per sigma."""
    widths = [*sigmas, *[0] * (values.ndim - len(sigmas))]
    smooth: Array = ndimage.gaussian_filter(values, widths, truncate=TRUNCATE)
    return smooth


def pool(plane: Array, strides: Shape) -> Array:
    """Average the leading axes over blocks, repeating the last pixels to fill the last blocks."""
    missing = [-length % n for length, n in zip(plane.shape, strides, strict=False)]
    if any(missing):
        missing += [0] * (plane.ndim - len(strides))
        plane = np.pad(plane, [(0, n) for n in missing], mode="edge")
    for axis, stride in enumerate(strides):
        phases = [plane[(slice(None),) * axis + (slice(i, None, stride),)] for i in range(stride)]
        plane = sum(phases[1:], phases[0]) / stride
    return plane
