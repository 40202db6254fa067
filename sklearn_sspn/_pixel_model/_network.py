"""Train networks with one hidden layer, and join several into one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._pixel_model._perceptron import Perceptron
from sklearn_sspn._utils import Array

# The highest rate, for so many steps; longer training goes more gently. It is reached so far in.
_RATE, _RATE_STEPS, _WARM_UP = 2e-2, 1000, 0.15
# How fast the weights decay, apart from their penalty in the loss.
_DECAY = 0.05
# Noise is drawn once for this many rows, and reused.
_NOISE_ROWS = 2048


@dataclass(frozen=True)
class Training:
    """How to train a network.

    Attributes
    ----------
    noise : ndarray of shape (n_features,)
        The spread of the noise that is added to each feature. The network sees only this many.
    penalty : float
        The weight of the squared weights in the loss.
    """

    n_classes: int
    n_hidden: int
    n_steps: int
    batch: int
    noise: Array
    penalty: float
    seed: int


def train_network(rows: Array, targets: Array, chosen: Array, how: Training) -> list[Array]:
    """Return the hidden weights and bias, and the output weights and bias.

    They are trained on the `chosen` rows by Adam, at a rate that rises and then falls to zero.
    """
    rng, width = np.random.default_rng(how.seed), len(how.noise)
    shapes = [
        (width, how.n_hidden),
        (how.n_hidden,),
        (how.n_classes, how.n_hidden),
        (how.n_classes, 1),
    ]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    # All parameters lie in one array, so that a step is a few calls.
    values, slopes, mean, square, is_weight = np.zeros((5, ends[-1]), np.float32)

    def layers(flat: Array) -> list[Array]:
        return [
            a.reshape(shape) for a, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)
        ]

    own, own_slopes = layers(values), layers(slopes)
    inner, inner_bias, outer, outer_bias = own
    inner[:] = rng.normal(size=inner.shape) / math.sqrt(width)
    outer[:] = 0.3 * rng.normal(size=outer.shape) / math.sqrt(how.n_hidden)
    is_weight[values != 0] = 1
    noise = rng.standard_normal((_NOISE_ROWS, width), np.float32) * how.noise.astype(np.float32)
    peak = _RATE * min(1, _RATE_STEPS / how.n_steps) ** 0.7
    for step in range(how.n_steps):
        batch, start = (
            chosen[rng.integers(len(chosen), size=how.batch)],
            rng.integers(_NOISE_ROWS - how.batch),
        )
        x = rows[batch, :width]
        x += noise[start : start + how.batch]
        _backprop(x, targets[batch], own, own_slopes)
        weights = is_weight * values
        slopes += how.penalty * weights
        # The traces keep numbers from becoming subnormal, which is slow.
        mean += 0.1 * (slopes - mean) + 1e-20
        square += max(0.01, 1 / (step + 1)) * (slopes * slopes + 1e-20 - square)
        done = step / how.n_steps
        rate = peak * min((done + 1 / how.n_steps) / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        values -= rate * (mean / (np.sqrt(square) + 1e-8) + _DECAY * weights)
    values[np.abs(values) < 1e-12] = 0
    return [inner.copy(), inner_bias.copy(), outer.T.copy(), outer_bias[:, 0].copy()]


def _backprop(x: Array, targets: Array, layers: list[Array], slopes: list[Array]) -> None:
    """Write the slopes of the mean cross-entropy of a batch, for each of the layers."""
    inner, inner_bias, outer, outer_bias = layers
    hidden = x @ inner
    hidden += inner_bias
    np.maximum(hidden, 0, out=hidden)
    scores = outer @ hidden.T + outer_bias
    error = np.exp(np.maximum(scores - scores.max(axis=0), -30))
    error /= error.sum(axis=0)
    error[targets, np.arange(len(x))] -= 1
    error /= len(x)
    back = error.T @ outer
    back *= hidden > 0
    ones = np.ones(len(x), np.float32)
    np.matmul(x.T, back, out=slopes[0])
    np.matmul(error, hidden, out=slopes[2])
    slopes[1][:], slopes[3][:, 0] = ones @ back, error @ ones


def join_networks(
    networks: Sequence[Perceptron],
    columns: Sequence[Array],
    weights: Array,
    bias: Array | float,
    width: int,
) -> Perceptron:
    """Return one network whose scores are the weighted sum of the networks', plus `bias`.

    Each network reads its own `columns` among `width` features.
    """
    mean, scale = np.zeros(width), np.full(width, np.inf)
    for network, own in zip(networks, columns, strict=True):
        varies = np.isfinite(network.scale)
        mean[own[varies]], scale[own[varies]] = network.mean[varies], network.scale[varies]
    low, high = np.zeros((2, width))
    hidden_weights, hidden_bias = [], []
    for network, own in zip(networks, columns, strict=True):
        # Its own inputs are shift + ratio * the common ones.
        varies = np.isfinite(network.scale)
        ratio = np.divide(scale[own], network.scale, out=np.zeros(len(own)), where=varies)
        shift = (mean[own] - network.mean) / network.scale
        ends = (np.array([network.low, network.high]) - shift) / np.where(varies, ratio, np.inf)
        low[own], high[own] = np.minimum(low[own], ends[0]), np.maximum(high[own], ends[1])
        hidden_weights.append(np.zeros((width, len(network.hidden_bias))))
        hidden_weights[-1][own] = ratio[:, None] * network.hidden_weights
        hidden_bias.append(network.hidden_bias + shift @ network.hidden_weights)
    pairs = list(zip(weights, networks, strict=True))
    output_weights = np.vstack([weight * network.output_weights for weight, network in pairs])
    output_bias = bias + sum(weight * network.output_bias for weight, network in pairs)
    layers = (np.hstack(hidden_weights), np.hstack(hidden_bias), output_weights, output_bias)
    return Perceptron(
        *(np.asarray(array, np.float32) for array in (mean, scale, low, high, *layers))
    )
