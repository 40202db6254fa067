"""Pixels that hold no data. They travel as the mask of a masked array."""

from typing import Any

import numpy as np

from sklearn_sspn._utils import Array, Message, Option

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


def holds(image: Array, nodata: tuple[float, ...]) -> Array:
    """Return where an image, channels last, holds the mark of no data.

    A mark that is also a brightness, such as 0, must be in all channels: pure red is not black.
    Any other, such as NaN or -9999, spoils a pixel even from one.
    """
    if len(nodata) not in (1, image.shape[-1]):
        raise ValueError(
            Message(
                Option("nodata", "--nodata"),
                f" has {len(nodata)} values, but the image has {image.shape[-1]} channel(s). Give "
                "one value, or one for each channel.",
            )
        )
    with np.errstate(over="ignore"):  # files give a float32's mark in a double's digits
        mark = np.array(nodata, image.dtype if image.dtype.kind == "f" else float)
    same = np.isnan(image) if np.isnan(mark).all() else image == mark
    is_brightness = len(nodata) > 1 or 0 <= nodata[0] <= _OPAQUE[-1]
    return np.asarray(same.all(axis=-1) if is_brightness else same.any(axis=-1))


def is_transparency(alpha: Array) -> bool:
    """Tell whether a channel that is declared as alpha is one: mostly opaque where it shows.

    Programs declare any fourth channel so, be it near infrared or a stain.
    """
    opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    return bool(2 * np.count_nonzero(alpha == opaque) > np.count_nonzero(alpha))


def opaque_alpha(image: Array, valid: Array | None) -> float | None:
    """Return the value of a last channel that is opaque, but for the rim of what has no data."""
    if image.shape[-1] == 1 or (valid is not None and not valid.any()):
        return None
    alpha = image[..., -1]
    value = float(alpha.min() if valid is None else np.median(alpha[valid]))
    return value if value in _OPAQUE and value >= image.max() else None


def masked(array: Array, valid: Array | None) -> Array:
    """Hide the pixels that are not `valid`, with their channels. If all are, return `array`."""
    if valid is None or valid.all():
        return array
    hidden = ~valid.reshape(valid.shape + (1,) * (array.ndim - valid.ndim))
    return np.ma.masked_array(array, np.broadcast_to(hidden, array.shape).copy())


def filled(image: Array, valid: Array) -> Array:
    """Return a copy in which the pixels that are not `valid` have the mean of the others."""
    image = image.copy()
    shown = image[valid]
    mean = shown.mean(axis=0, dtype=float) if len(shown) else 0
    image[~valid] = mean if image.dtype.kind == "f" else np.rint(mean)
    return image
