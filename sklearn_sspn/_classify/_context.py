"""Features that describe a pixel's surroundings, rather than its looks."""

import numpy as np

from sklearn_sspn._utils import Array, Shape
from sklearn_sspn.features._internal import Coarse, blur

_SIGMAS = (0.0, 1.5, 4.0, 10.0)
# Context is computed on blocks of about this side.
BLOCK = 6
# Height must tell this much about a pixel's class to be used.
_NATS = 0.1


def position_layer(shape: Shape) -> Coarse:
    """Return the height in the image and the distance from its middle column, from 0 to 1."""
    height, side = np.meshgrid(np.linspace(0, 1, 15), np.abs(np.linspace(-1, 1, 15)), indexing="ij")
    values = np.stack([height, side], axis=-1, dtype=np.float32)
    values = values.reshape((1,) * (len(shape) - 2) + values.shape)
    return Coarse(values, (np.array(shape) / values.shape[:-1]).tolist())


def height_matters(heights: Array, targets: Array, images: Array, weights: Array) -> bool:
    """Tell whether a pixel's third of the image predicts its class, going by the other images.

    It does in street scenes, and not in micrographs or aerial views, where position would only
    help a classifier to memorise its training images.
    """
    _, images = np.unique(images, return_inverse=True)
    counts = np.zeros((images.max() + 1, 3, targets.max() + 1))
    np.add.at(counts, (images, np.minimum(3 * heights, 2).astype(int), targets), weights)
    others = counts.sum(axis=0) - counts + 1e-9 * counts.sum()
    overall = others.sum(axis=1, keepdims=True) / others.sum(axis=(1, 2), keepdims=True)
    by_third = others / others.sum(axis=2, keepdims=True)
    # Mixing bounds the loss where the other images mislead.
    gains = (counts * np.log(0.2 + 0.8 * by_third / overall)).sum(axis=(1, 2))
    return bool(gains.sum() > max(_NATS * counts.sum(), gains.std() * np.sqrt(len(gains))))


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
