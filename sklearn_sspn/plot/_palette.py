"""The colour of each class."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array

_N_COLORS = 256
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
    spare = (i for i in range(len(classes), _N_COLORS) if is_free[i])
    table = np.ones((len(classes), 4))
    for i in range(len(classes)):
        if i in given:
            table[i] = given[i]
        else:
            own = i % _N_COLORS
            table[i, :3] = palette[own if is_free[own] else next(spare, own)] / 255
    return table


def _rgba(label: Any, color: Any) -> tuple[float, float, float, float]:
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
    """Return matplotlib's usual colours, then always the one farthest from those so far."""
    from matplotlib import color_sequences
    from matplotlib.colors import to_rgba_array
    from skimage.color import rgb2lab

    usual = np.rint(to_rgba_array(color_sequences["tab10"])[:, :3] * 255)
    usual = np.delete(usual, 7, axis=0)  # grey would not show on a grey image
    grid = np.indices((16, 16, 16)).reshape(3, -1).T * 17
    lightness, a, b = rgb2lab(grid / 255).T
    candidates = np.vstack([usual, grid[(lightness > 25) & (np.hypot(a, b) > 20)]])
    lab = rgb2lab(candidates / 255)
    chosen, nearest = [], np.full(len(lab), np.inf)
    for i in range(_N_COLORS):
        chosen.append(i if i < len(usual) else int(nearest.argmax()))
        nearest = np.minimum(nearest, np.linalg.norm(lab - lab[chosen[-1]], axis=1))
    palette: Array = candidates[chosen]
    return palette
