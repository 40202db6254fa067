"""Features that describe a pixel's surroundings, rather than its looks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._utils import Array, Shape
from sklearn_sspn.features._internal import Coarse, Maps, blur, pool_strides

_SIGMAS = (0.0, 1.5, 4.0, 10.0)
# Context is computed on blocks of about this side.
_BLOCK = 6
# Height must tell this much about a pixel's class to be used.
_NATS = 0.1


def position_grid() -> Array:
    """Return the height in the image and the distance from its middle column, from 0 to 1."""
    planes = np.meshgrid(np.linspace(0, 1, 15), np.abs(np.linspace(-1, 1, 15)), indexing="ij")
    return np.stack(planes, axis=-1, dtype=np.float32)


def position_layer(grid: Array, shape: Shape) -> Coarse:
    """Stretch a grid of features over the last two axes of an image."""
    values = grid.reshape((1,) * (len(shape) - 2) + grid.shape)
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


@dataclass(frozen=True)
class Context:
    """A first classifier, whose probabilities are summarised around each block of `strides`.

    Attributes
    ----------
    sigmas : ndarray of shape (n_blurs, n_axes)
        The widths of the nearby summaries, in blocks.
    whole : bool
        Whether the means over the image, the row, and what lies above and below follow.
    """

    classifier: Any
    strides: Shape
    sigmas: Array
    whole: bool

    @classmethod
    def around(cls, classifier: Any, axis_scales: Array, whole: bool) -> "Context":
        """Choose summaries that are round in physical space."""
        strides = pool_strides(axis_scales, _BLOCK)
        return cls(classifier, strides, np.outer(_SIGMAS, axis_scales * _BLOCK / strides), whole)

    def layer(self, maps: Maps) -> Coarse:
        """Return the summaries for an image."""
        probabilities = np.exp(-np.minimum(self.classifier.costs(maps, None, self.strides), 50))
        parts = [blur(probabilities, sigmas) for sigmas in self.sigmas]
        if self.whole:
            rows = probabilities.mean(axis=-2, keepdims=True)
            counts = np.arange(1, rows.shape[-3] + 1, dtype=np.float32)[:, None, None]
            above = np.cumsum(rows, axis=-3) / counts
            below = np.flip(np.cumsum(np.flip(rows, -3), axis=-3) / counts, -3)
            image = rows.mean(axis=-3, keepdims=True)
            parts += [np.broadcast_to(p, parts[0].shape) for p in (image, rows, above, below)]
        values = np.concatenate(parts, axis=-1)
        # Roots spread out the small probabilities of rare classes.
        return Coarse(np.sqrt(np.maximum(values, 0, out=values), out=values), self.strides)
