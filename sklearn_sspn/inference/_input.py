"""Checks on the arrays that inference is given."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._data import check_spacing
from sklearn_sspn._utils import Array, Shape, require_memory
from sklearn_sspn.inference._graph import FORBIDDEN
from sklearn_sspn.inference._grid import Grid


def make_grid(costs: ArrayLike, image: ArrayLike | None, spacing: Sequence[float] | None) -> Grid:
    """Check the costs, the image and the spacing, and measure the contrast."""
    array = check_costs(costs)
    shape = array.shape[:-1]
    channels = None if image is None else check_image(image, shape)
    return Grid.measure(array, channels, check_spacing(spacing, len(shape)))


def measure_contrast(image: Array | None, shape: Shape, spacing: Sequence[float] | None) -> Array:
    """Return the float32 contrast to the next pixel along each axis: (n_axes, *shape)."""
    return make_grid(np.zeros((*shape, 1), np.float32), image, spacing).contrast


def check_costs(costs: ArrayLike) -> Array:
    array = np.asarray(costs)
    if array.dtype.kind not in "fiub" or array.ndim not in (3, 4) or array.size == 0:
        raise ValueError(
            "costs must be numbers of shape (height, width, n_classes) or (depth, height, width, "
            f"n_classes) for one image; got {array.dtype} of shape {array.shape}."
        )
    dtype = np.dtype(np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else float)
    n_pixels = math.prod(array.shape[:-1])
    copied = array.dtype != dtype or not array.flags.c_contiguous
    require_memory(
        dtype.itemsize * (array.size * copied + n_pixels * (array.ndim + 8)),
        f"Parsing {n_pixels:,} pixels with {array.shape[-1]:,} classes",
        "Use a smaller image, or split it.",
    )
    array = np.ascontiguousarray(array, dtype)
    if not (least := array.min()) > -FORBIDDEN:
        where = np.argwhere(~(array > -FORBIDDEN))[0].tolist()
        raise ValueError(
            f"costs hold {least} at index {where}. Use finite numbers, or +inf to forbid a class."
        )
    if array.max() >= FORBIDDEN:
        array = np.minimum(array, FORBIDDEN)
        if (stuck := array.min(axis=-1) >= FORBIDDEN).any():
            raise ValueError(
                f"No finite parse exists: every class is forbidden at pixel "
                f"{np.argwhere(stuck)[0].tolist()}. Give each pixel a finite cost for some class."
            )
    return array


def check_image(image: ArrayLike, shape: Shape) -> Array:
    """Return a finite image of the spatial `shape`, with a last axis of channels."""
    array = np.asarray(image)
    if array.shape == shape:
        array = array[..., None]
    if array.shape[:-1] != shape or array.size == 0 or array.dtype.kind not in "fiub":
        raise ValueError(
            f"The image is {array.dtype} of shape {np.shape(image)}, but the costs cover {shape} "
            "pixels. Give numbers of that shape, with any channels on a last axis."
        )
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        raise ValueError("The image holds NaN or infinity. Replace them, as np.nan_to_num does.")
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
