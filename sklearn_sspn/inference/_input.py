"""Checks on the arrays that inference is given."""

import math
import warnings

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._utils import Array, Shape, require_memory
from sklearn_sspn.inference._graph import FORBIDDEN

_MAX_PIXELS = 2**31 - 1


def read_only(array: Array) -> Array:
    """Return a read-only view, so that kernels compile once for writable and other input."""
    view = array.view()
    view.flags.writeable = False
    return view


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
    found = None if valid is None else np.ascontiguousarray(valid)
    if found is not None and (found.shape != shape or found.dtype != bool):
        raise ValueError(
            f"valid is {found.dtype} of shape {found.shape}, but must be booleans of shape "
            f"{shape}: True where a pixel has data."
        )
    for array in maskable:
        if isinstance(array, np.ma.MaskedArray) and array.shape[: len(shape)] == shape:
            unmasked = np.logical_not(np.ma.getmaskarray(array).reshape(*shape, -1).any(axis=-1))
            found = unmasked if found is None else found & unmasked
    return None if found is None or found.all() else found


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
