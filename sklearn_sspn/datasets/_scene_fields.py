"""Smooth random fields, from which synthetic scenes get their shapes and their blotches."""

import numpy as np

from sklearn_sspn._utils import Array, Shape


def smooth_field(shape: Shape, scale: float, rng: np.random.Generator) -> Array:
    """Draw a standard normal field that varies over about ``scale`` pixels."""
    scale = max(scale, 1.0)
    field: Array = rng.standard_normal([int(n / scale) + 4 for n in shape], dtype=np.float32)
    # Each pixel blends its four nearest knots, so the cost does not depend on the scale.
    for axis, length in enumerate(shape):
        position = np.arange(length) / scale + rng.random()
        first = position.astype(np.intp)
        weights = np.exp(-((position - first + 1 - np.arange(4)[:, None]) ** 2) / 0.7)
        weights = (weights / np.linalg.norm(weights, axis=0)).astype(np.float32)
        weights = weights.reshape(4, length, *[1] * (len(shape) - axis - 1))
        field = np.add.reduce(
            [weights[k] * field.take(first + k, axis, mode="wrap") for k in range(4)]
        )
    return field
