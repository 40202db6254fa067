"""Features that describe a pixel's surroundings, rather than its looks."""

import numpy as np

from .._typing import Array, Shape
from ..features._filters import blur
from ..features._maps import Coarse

_SIGMAS = (0.0, 1.5, 4.0, 10.0)
# Context is computed on blocks of about this side.
BLOCK = 6


def position_layer(shape: Shape) -> Coarse:
    """Return the height in the image and the distance from its middle column, from 0 to 1."""
    height, side = np.meshgrid(np.linspace(0, 1, 15), np.abs(np.linspace(-1, 1, 15)), indexing="ij")
    values = np.stack([height, side], axis=-1, dtype=np.float32)
    values = values.reshape((1,) * (len(shape) - 2) + values.shape)
    return Coarse(values, (np.array(shape) / values.shape[:-1]).tolist())


def context_layer(probabilities: Array, strides: Shape, reach: Array, whole: bool) -> Coarse:
    """Summarise a first classifier's coarse `probabilities` around each block.

    The nearby summaries come first. With `whole`, the means over the image, the row, and what
    lies above and below follow.
    """
    parts = [blur(probabilities, sigma * reach * BLOCK / strides) for sigma in _SIGMAS]
    if whole:
        rows = probabilities.mean(axis=-2, keepdims=True)
        counts = np.arange(1, rows.shape[-3] + 1, dtype=np.float32)[:, None, None]
        above = np.cumsum(rows, axis=-3) / counts
        below = np.flip(np.cumsum(np.flip(rows, -3), axis=-3) / counts, -3)
        image = rows.mean(axis=-3, keepdims=True)
        parts += [np.broadcast_to(part, parts[0].shape) for part in (image, rows, above, below)]
    values = np.concatenate(parts, axis=-1)
    # Roots spread out the small probabilities of rare classes.
    return Coarse(np.sqrt(np.maximum(values, 0, out=values), out=values), strides)


def n_nearby(n_classes: int) -> int:
    """Return how many of a context layer's features describe only the near surroundings."""
    return len(_SIGMAS) * n_classes
