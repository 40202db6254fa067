"""Train the default pixel classifier: a network with one hidden layer."""

import numpy as np

from sklearn_sspn._utils import Array

_HIDDEN = 128
_BATCH = 512
_DECAY = 1.4e-3


def train_network(rows: Array, targets: Array, n_classes: int, seed: int) -> list[Array]:
    """Return the hidden weights and bias, and the output weights and bias, by Adam."""
    rng = np.random.default_rng(seed)
    shapes = [(rows.shape[1], _HIDDEN), (_HIDDEN,), (_HIDDEN, n_classes), (n_classes,)]
    layers = [(rng.normal(size=s) * (len(s) > 1) / s[0] ** 0.5).astype(np.float32) for s in shapes]
    first, second = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    n_steps = max(4 * len(rows) // _BATCH, 200)
    for step in range(n_steps):
        batch = rng.integers(len(rows), size=_BATCH)
        x = rows[batch]
        hidden = np.maximum(x @ layers[0] + layers[1], 0)
        scores = hidden @ layers[2] + layers[3]
        error = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(_BATCH), targets[batch]] -= 1
        error /= _BATCH
        back = (error @ layers[2].T) * (hidden > 0)
        slopes = [x.T @ back, back.sum(axis=0), hidden.T @ error, error.sum(axis=0)]
        rate = 6e-3 * min((step + 1) / 20, 1 - step / n_steps)
        for layer, slope, mean, square in zip(layers, slopes, first, second, strict=True):
            slope += _DECAY * layer * (layer.ndim > 1)
            mean += 0.1 * (slope - mean)
            square += max(0.01, 1 / (step + 1)) * (slope * slope + 1e-20 - square)
            layer -= rate * mean / (np.sqrt(square) + 1e-8)
    return [np.where(np.abs(layer) < 1e-12, np.float32(0), layer) for layer in layers]
