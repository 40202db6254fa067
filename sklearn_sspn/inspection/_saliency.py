"""Which pixels a decision rests on: hide random parts of the image, and watch the odds."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import expit

from sklearn_sspn._utils import Array, Shape

# The widths of the masks' blobs, as shares of the radius. The masks take turns.
_GRAINS = (1 / 14, 1 / 7)
# Masks are squashed this much, so that most pixels are either shown or hidden.
_STEEPNESS = 6.0
# A mask under which a third class wins still counts for this much.
_LEAST_WEIGHT = 0.01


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
    costs: Callable[[Array], Array],
    shape: Shape,
    radii: Array,
    n_masks: int,
    rng: np.random.Generator,
) -> Array:
    """Return by how much showing each pixel raises the log odds of one class against another.

    ``costs(mask)`` gives those of both. The map is the covariance of the masks with the log odds,
    which unlike a probability still move where the classifier is sure. Masks count by the joint
    probability of the two classes, since their odds say little where a third one wins.
    """
    shown, product = np.zeros(shape), np.zeros(shape)
    total = odds = variance = 0.0
    for i in range(math.ceil(n_masks / 2)):
        drawn = random_mask(shape, np.maximum(radii * _GRAINS[i % len(_GRAINS)], 1), rng)
        # With its opposite, a mask shows each pixel once.
        for mask in drawn, 1 - drawn:
            first, second = costs(mask)
            weight = math.exp(-first) + math.exp(-second) + _LEAST_WEIGHT
            shown += weight * mask
            product += weight * (second - first) * mask
            total, odds = total + weight, odds + weight * (second - first)
            variance += weight * float(np.mean((mask - 0.5) ** 2))
    found: Array = (product - odds / total * shown) / variance
    return found.astype(np.float32)
