"""Which pixels a decision rests on: hide random parts of the image, and watch the probability."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import expit

from sklearn_sspn._utils import Array, Shape

# The widths of the masks' blobs, as shares of the radius. The masks take turns.
_GRAINS = (1 / 14, 1 / 7)
# Masks are squashed this much, so that most pixels are either shown or hidden.
_STEEPNESS = 6.0


def random_mask(shape: Shape, widths: Array, rng: np.random.Generator) -> Array:
    """Return a Gaussian process whose length scales are about `widths`, squashed into 0 to 1."""
    field = rng.standard_normal([math.ceil(n / w) + 2 for n, w in zip(shape, widths, strict=True)])
    for axis, (length, width) in enumerate(zip(shape, widths, strict=True)):
        knots = (np.arange(field.shape[axis]) - rng.random()) * width
        bumps = np.exp(-(((np.arange(length)[:, None] - knots) / width) ** 2))
        bumps /= np.linalg.norm(bumps, axis=1, keepdims=True)
        field = np.moveaxis(np.tensordot(bumps, field, (1, axis)), 0, axis)
    mask: Array = expit(_STEEPNESS * field).astype(np.float32)
    return mask


def saliency(
    probability: Callable[[Array], float],
    shape: Shape,
    radii: Array,
    n_masks: int,
    rng: np.random.Generator,
) -> Array:
    """Return by how much showing each pixel raises ``probability(mask)``, on average.

    That is the mean of the masks weighted by the probability, less their plain mean, and scaled.
    Each mask is paired with its opposite, so what does not depend on the masks cancels exactly.
    """
    total, spread = np.zeros(shape), 0.0
    for i in range(math.ceil(n_masks / 2)):
        mask = random_mask(shape, np.maximum(radii * _GRAINS[i % len(_GRAINS)], 1), rng)
        difference = 2 * mask - 1
        total += difference * (probability(mask) - probability(1 - mask))
        spread += float(np.mean(difference * difference))
    return (total / spread).astype(np.float32)
