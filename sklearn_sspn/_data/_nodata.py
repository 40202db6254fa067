"""Pixels that hold no data. They travel as the mask of a masked array."""

from typing import Any

import numpy as np

from sklearn_sspn._utils import Array, Option

NODATA_OPTION = Option("nodata=np.nan", "--nodata nan")
_OPAQUE = (1, 255, 65535)


def check_nodata(nodata: Any) -> tuple[float, ...] | None:
    """Return the value that marks no data, or one for each channel."""
    if nodata is None:
        return None
    values = np.atleast_1d(nodata)
    if values.dtype.kind not in "fiu" or values.ndim != 1 or not values.size:
        raise ValueError(f"nodata must be a number, one for each channel, or None; got {nodata!r}.")
    return tuple(values.astype(float).tolist())


def opaque_alpha(image: Array, valid: Array | None) -> float | None:
    """Return the value of a last channel that is opaque, but for the rim of what has no data."""
    if image.shape[-1] == 1 or (valid is not None and not valid.any()):
        return None
    alpha = image[..., -1]
    value = float(alpha.min() if valid is None else np.median(alpha[valid]))
    return value if value in _OPAQUE and value >= image.max() else None


def filled(image: Array, valid: Array) -> Array:
    """Return a copy in which the pixels that are not `valid` have the mean of the others."""
    image = image.copy()
    shown = image[valid]
    mean = shown.mean(axis=0, dtype=float) if len(shown) else 0
    image[~valid] = mean if image.dtype.kind == "f" else np.rint(mean)
    return image
