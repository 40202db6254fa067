"""Paint labels over an image, without a figure: scale it to RGB and colour each class."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import ImageColor

from sklearn_sspn._data import class_numbers
from sklearn_sspn._utils import Array
from sklearn_sspn.plot._input import as_classes, as_image, as_labels, row_blocks

_SAMPLE_SIDE = 512
_PERCENTILES = (0.5, 99.5)


def overlay(
    image: Any,
    labels: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    colors: Mapping[Any, Any] | None = None,
    alpha: float = 0.5,
) -> Array:
    """Blend each class's colour into a 2-D image.

    Parameters
    ----------
    image : array-like of shape (height, width) or (height, width, n_channels), or path
        Of any type and range. Three or four channels are shown as RGB, and any other number as
        grey. See :ref:`pictures` for how values are scaled.
    labels : array-like of shape (height, width)
        The label of each pixel.
    classes : array-like, optional
        The labels to paint; others are left as they are. A class's colour follows from its place
        here, so pass the same list for every picture. By default, the labels found except -1.
    colors : dict, optional
        Maps labels to matplotlib colours, or to red, green and blue from 0 to 255.
    alpha : float, default=0.5
        From 0, the image alone, to 1, the colours alone.

    Returns
    -------
    ndarray of shape (height, width, 3) and type uint8
        The picture.

    Notes
    -----
    A class's colour follows from its position in ``classes``, so the same ``classes`` give the
    same colours in every picture. The first 256 differ. A display's ``from_estimator`` uses
    ``classes_``, and the masks' own colours if the estimator was loaded with a mask format.

    ``colors`` overrides any of them: ``{0: "skyblue", 3: (200, 30, 30)}``. Numbers run from 0 to
    255 if one of them exceeds 1, and otherwise from 0 to 1. ``"none"`` leaves a class unpainted.

    Names are drawn as they are, never as mathematics. Those of more than 28 characters lose their
    middle.

    An image of one channel is grey, and the first three of three or four are red, green and blue.
    Any other number is shown in grey, as the mean of the channels, each stretched. With 1, 3 or 4
    channels, ``uint8`` values are shown as they are, and so are values from 0 to 1 that reach
    0.25. Any other range is stretched, so that the darkest and the brightest 0.5% saturate. NaN is
    black.

    Examples
    --------
    >>> from sklearn_sspn.plot import overlay
    >>> overlay([[0.0, 1.0]], [[7, -1]], colors={7: (200, 0, 100)}).tolist()
    [[[100, 0, 50], [255, 255, 255]]]
    """
    if not (isinstance(alpha, Real) and 0 <= alpha <= 1):
        raise ValueError(f"alpha must be a number from 0 to 1; got {alpha!r}.")
    labels = as_labels(labels)
    if labels.ndim != 2:
        raise ValueError(f"labels has shape {labels.shape}, but must be 2-D. Give one slice.")
    known = as_classes(classes, labels)
    # The extra row is transparent. Unknown labels are encoded as -1, and so index it.
    table = np.vstack([class_colors(known, colors), np.zeros(4)]).astype(np.float32)
    opacity = table[:, 3:] * np.float32(alpha)
    kept, added = 1 - opacity, 255 * opacity * table[:, :3]
    picture = to_rgb(as_image(image, labels.shape))
    for rows in row_blocks(labels.shape):
        codes = class_numbers(labels[rows], known)
        picture[rows] = np.rint(picture[rows] * kept.take(codes, 0) + added.take(codes, 0))
    return picture


def to_rgb(image: Array, sample: Array | None = None) -> Array:
    """Return a new 8-bit RGB picture of a 2-D image with channels last.

    The range that is shown is that of the `sample` of pixels, by default the image's own.
    """
    if sample is None:
        steps = [1 + side // _SAMPLE_SIDE for side in image.shape[:2]]
        sample = image[:: steps[0], :: steps[1]]
    picture = np.empty((*image.shape[:2], 3), np.uint8)
    if image.shape[2] not in (1, 3, 4):
        picture[:] = to_grey(image, sample)[..., None]
    elif image.dtype == np.uint8:
        picture[:] = image[..., :3]
    else:
        _stretch([(image[..., :3], *_range(sample[..., :3], True))], picture)
    return picture


def to_grey(image: Array, sample: Array) -> Array:
    """Return the 8-bit mean of an image's channels, each stretched to its range in `sample`."""
    grey, channels = np.empty(image.shape[:2], np.uint8), range(image.shape[2])
    _stretch([(image[..., k], *_range(sample[..., k], False)) for k in channels], grey)
    return grey


def _stretch(ranges: list[tuple[Array, float, float]], out: Array) -> None:
    """Write the mean of some planes, each of which comes with its black and its white."""
    # A constant channel, such as an opaque alpha, would only wash the others out.
    ranges = [(plane, low, high) for plane, low, high in ranges if low < high]
    for rows in row_blocks(out.shape[:2]):
        total = sum(_scaled(plane[rows], low, high) for plane, low, high in ranges)
        out[rows] = np.rint(total * (255 / len(ranges))) if ranges else 128


def _range(sample: Array, is_alone: bool) -> tuple[float, float]:
    """Return the values to show as black and as white."""
    sample = sample.astype(float)
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return 0, 0
    least, greatest = sample.min(), sample.max()
    if is_alone and least >= 0 and (0.25 <= greatest <= 1 or greatest == 0):
        return 0, 1
    low, high = np.percentile(sample, _PERCENTILES, method="nearest")
    return (low, high) if low < high else (least, greatest)


def _scaled(values: Array, low: float, high: float) -> Array:
    # The values are halved, because the difference of two finite floats can overflow.
    clipped = np.fmin(np.fmax(values, low, dtype=float), high)
    scaled: Array = (clipped / 2 - low / 2) / (high / 2 - low / 2)
    return scaled


_N_COLORS = 256
# matplotlib's "tab10", which is slow to import, without the grey that a grey image would hide.
_USUAL = "#1f77b4 #ff7f0e #2ca02c #d62728 #9467bd #8c564b #e377c2 #bcbd22 #17becf"
_ALIKE = 24  # colours that differ by less in every channel are hard to tell apart


def class_colors(classes: Sequence[Any], colors: Mapping[Any, Any] | None) -> Array:
    """Return RGBA in 0..1 for each class: the given colour, or that of its position."""
    if colors is not None and not isinstance(colors, Mapping):
        raise TypeError(
            "colors must be a dict from label to colour, such as {0: 'skyblue'}; got "
            f"{type(colors).__name__}."
        )
    colors, palette = colors or {}, _palette()
    given = {i: _rgba(label, colors[label]) for i, label in enumerate(classes) if label in colors}
    taken = np.reshape([rgba[:3] for rgba in given.values() if rgba[3]], (-1, 1, 3)) * 255
    is_free = (np.abs(taken - palette).max(axis=-1) >= _ALIKE).all(axis=0)
    # A class whose usual colour resembles a given one takes a colour that no class uses.
    spare = (i for i in range(len(classes), _N_COLORS) if is_free[i])
    table = np.ones((len(classes), 4))
    for i in range(len(classes)):
        if i in given:
            table[i] = given[i]
        else:
            usual = i % _N_COLORS
            table[i, :3] = palette[usual if is_free[usual] else next(spare, usual)] / 255
    return table


def _rgba(label: Any, color: Any) -> tuple[float, ...]:
    # The colours of masks and of `class_colors` do not need matplotlib, which is slow to import.
    if isinstance(color, str) and re.fullmatch("#[0-9a-f]{6}", color):
        return tuple(value / 255 for value in (*ImageColor.getrgb(color), 255))
    is_row = isinstance(color, np.ndarray) and (color.shape, color.dtype) == ((4,), float)
    if is_row and 0 <= color.min() <= color.max() <= 1:
        return tuple(color)
    from matplotlib.colors import to_rgba

    try:
        values = np.asarray(color)
        is_8_bit = values.dtype == np.uint8 or (values.dtype.kind in "iuf" and values.max() > 1)
        return to_rgba(tuple(values / 255) if is_8_bit else color)
    except (TypeError, ValueError):
        raise ValueError(
            f"colors[{label!r}] is {color!r}, which is not a colour. Give a matplotlib colour, "
            "such as 'skyblue' or '#87ceeb', or three numbers from 0 to 255."
        ) from None


@cache
def _palette() -> Array:
    """Return matplotlib's usual colours, extended by farthest-point sampling in CIELAB."""
    from skimage.color import rgb2lab

    usual = np.array([ImageColor.getrgb(color) for color in _USUAL.split()], float)
    grid = np.indices((16, 16, 16)).reshape(3, -1).T * 17
    lightness, a, b = rgb2lab(grid / 255).T
    candidates = np.vstack([usual, grid[(lightness > 25) & (np.hypot(a, b) > 20)]])
    lab = rgb2lab(candidates / 255).T.copy()
    chosen, nearest = [], np.full(len(candidates), np.inf)
    for i in range(_N_COLORS):
        chosen.append(i if i < len(usual) else int(nearest.argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(lab - lab[:, chosen[-1:]], axis=0))
    palette: Array = candidates[chosen]
    return palette
