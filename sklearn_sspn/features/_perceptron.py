"""Evaluate a network with one hidden layer on an image's features."""

from dataclasses import dataclass

import numpy as np

from sklearn_sspn._utils import Array, Shape, Window
from sklearn_sspn.features._maps import Maps


@dataclass(frozen=True)
class Perceptron:
    """A network from features to class costs, as float32 arrays.

    Attributes
    ----------
    mean, scale, low, high : ndarray of shape (n_features,)
        A feature enters as ``clip((x - mean) / scale, low, high)``. One that is kept on a coarse
        grid is clipped there, before it is interpolated. An infinite scale switches it off.
    hidden_weights, hidden_bias : ndarray of shape (n_features, n_hidden) and (n_hidden,)
        The layer of rectified units.
    output_weights, output_bias : ndarray of shape (n_hidden, n_classes) and (n_classes,)
        The layer before the softmax.
    """

    mean: Array
    scale: Array
    low: Array
    high: Array
    hidden_weights: Array
    hidden_bias: Array
    output_weights: Array
    output_bias: Array

    def costs(
        self, maps: Maps, window: Window | None = None, strides: Shape | None = None
    ) -> Array:
        """Return minus the log probabilities in `window`, at the centres of blocks of `strides`."""
        return maps.apply(self._finish, window, strides, self._project)

    def _project(self, first: int, rows: Array) -> Array:
        own = slice(first, first + rows.shape[1])
        rows = np.clip((rows - self.mean[own]) / self.scale[own], self.low[own], self.high[own])
        inputs: Array = rows @ self.hidden_weights[own]
        return inputs

    def _finish(self, inputs: Array) -> Array:
        hidden = np.maximum(inputs + self.hidden_bias, 0)
        scores = self.output_weights.T @ hidden.T + self.output_bias[:, None]
        gaps = scores.max(axis=0) - scores
        costs: Array = (gaps + np.log(np.exp(-np.minimum(gaps, 50)).sum(axis=0))).T
        return costs
