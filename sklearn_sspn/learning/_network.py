"""The default pixel classifier: a small neural network."""

import math
import os
from dataclasses import dataclass

import numpy as np
from sklearn.neural_network import MLPClassifier

from .._typing import Array

V = eval(os.environ.get("V", "{}"))
_HIDDEN = V.get("h", (128, 64))
_BATCH = V.get("batch", 256)
_EPOCHS = V.get("ep", 8)
_MIN_STEPS = V.get("steps", 400)
_NOISE = V.get("noise", 0.3)


@dataclass(frozen=True)
class Network:
    """A trained network as plain arrays, which do not depend on scikit-learn's version."""

    classes_: Array
    weights: list[Array]
    biases: list[Array]

    @classmethod
    def train(cls, rows: Array, targets: Array, seed: int) -> "Network":
        """Train on standardised features, with at least two classes among `targets`."""
        rng = np.random.default_rng(seed)
        classes = np.unique(targets)
        per_epoch = max(len(rows), math.ceil(_MIN_STEPS / _EPOCHS) * _BATCH)
        mlp = MLPClassifier(
            _HIDDEN,
            alpha=V.get("alpha", 0.01),
            batch_size=_BATCH,
            learning_rate_init=V.get("lr", 3e-3),
            shuffle=False,
            random_state=seed,
        )
        snapshots = []
        noise = rng.standard_normal((4099, rows.shape[1]), np.float32) * _NOISE
        for epoch in range(_EPOCHS):
            order = rng.permutation(per_epoch) % len(rows)
            for chunk in np.array_split(order, max(2, per_epoch // (50 * _BATCH))):
                # Pixels of one image are alike. Noise stops the network from recognising images.
                noisy = rows[chunk] + noise[rng.integers(len(noise), size=len(chunk))]
                mlp.partial_fit(noisy, targets[chunk], classes=classes)
                if epoch >= _EPOCHS // 2:
                    snapshots.append([array.copy() for array in mlp.coefs_ + mlp.intercepts_])
        # The mean of late weights generalises better than the last ones.
        means = [np.mean(arrays, axis=0) for arrays in zip(*snapshots, strict=True)]
        for array in means:
            # Weights that decayed to almost nothing give subnormal numbers, which are slow.
            array[np.abs(array) < 1e-12] = 0
        return cls(classes, means[: len(mlp.coefs_)], means[len(mlp.coefs_) :])

    def predict_proba(self, rows: Array) -> Array:
        """Return each row's probability of each of `classes_`."""
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            rows = rows @ weights
            rows += biases
            np.maximum(rows, 0, out=rows)
        # With classes along the first axis, reductions over them run on long rows.
        scores = self.weights[-1].T @ rows.T + self.biases[-1][:, None]
        if len(scores) == 1:
            scores = np.concatenate([np.zeros_like(scores), scores])
        odds = np.exp(np.maximum(scores - scores.max(axis=0), -50))
        probabilities: Array = (odds / odds.sum(axis=0)).T
        return probabilities
