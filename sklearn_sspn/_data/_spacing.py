"""The size of a pixel along each axis."""

from collections.abc import Sequence

import numpy as np

from sklearn_sspn._utils import Array


def check_spacing(spacing: Sequence[float] | None, n_axes: int) -> tuple[float, ...]:
    """Return one positive pixel size per spatial axis."""
    if spacing is None:
        return (1.0,) * n_axes
    sizes = np.asarray(spacing)
    if (
        sizes.shape != (n_axes,)
        or sizes.dtype.kind not in "fiu"
        or not np.all(np.isfinite(sizes) & (sizes > 0))
    ):
        raise ValueError(
            f"spacing must be {n_axes} positive numbers, one per spatial axis; got {spacing!r}."
        )
    return tuple(sizes.astype(float).tolist())


def axis_scales(spacing: Sequence[float] | None, n_axes: int) -> Array:
    """Return how many pixels along each axis are as long as one pixel along the finest."""
    sizes = np.array(check_spacing(spacing, n_axes))
    ratios: Array = sizes.min() / sizes
    return ratios
