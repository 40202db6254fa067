"""The default pixel classifier: a small neural network."""

from dataclasses import dataclass

import numpy as np

from sklearn_sspn._utils import Array

_HIDDEN = 128
_BATCH = 512
_EPOCHS = 4
_MIN_STEPS = 200
# Pixels of one image are alike, so there is far less data than there are rows.
_PENALTY = 0.7


@dataclass(frozen=True)
class Network:
    """A network with one hidden layer, as arrays that do not depend on scikit-learn's version."""

    classes_: Array
    weights: list[Array]
    biases: list[Array]
    limits: Array

    @classmethod
    def train(cls, rows: Array, targets: Array, seed: int) -> "Network":
        """Train on standardised features, with at least two classes among `targets`."""
        # Imported here, since workers that only predict start sooner without it.
        from sklearn.neural_network import MLPClassifier

        rng = np.random.default_rng(seed)
        classes = np.unique(targets)
        batch = int(np.clip(len(rows), 32, _BATCH))
        n_batches = max(_EPOCHS * len(rows) // batch, _MIN_STEPS)
        mlp = MLPClassifier(
            (_HIDDEN,),
            alpha=_PENALTY * batch / _BATCH,
            batch_size=batch,
            learning_rate_init=4e-3,
            shuffle=False,
            random_state=seed,
        )
        order = rng.permutation(n_batches * batch).reshape(n_batches, batch) % len(rows)
        snapshots = []
        for chunk in np.array_split(order, max(10, n_batches // 40)):
            mlp.partial_fit(rows[chunk.ravel()], targets[chunk.ravel()], classes=classes)
            snapshots.append([array.copy() for array in mlp.coefs_ + mlp.intercepts_])
        # The mean of late weights generalises better than the last ones.
        late = snapshots[len(snapshots) // 2 :]
        means = [np.mean(arrays, axis=0) for arrays in zip(*late, strict=True)]
        for array in means:
            # Weights that decayed to almost nothing give subnormal numbers, which are slow.
            array[np.abs(array) < 1e-12] = 0
        limits = np.array([rows.min(axis=0), rows.max(axis=0)])
        return cls(classes, means[: len(mlp.coefs_)], means[len(mlp.coefs_) :], limits)

    def project(self, rows: Array, columns: slice) -> Array:
        """Return what the features in `columns` add to the inputs of the hidden units."""
        # The network extrapolates wildly beyond the values that it was trained on.
        rows = np.minimum(rows, self.limits[1, columns])
        np.maximum(rows, self.limits[0, columns], out=rows)
        inputs: Array = rows @ self.weights[0][columns]
        return inputs

    def finish(self, inputs: Array) -> Array:
        """Return the probabilities of `classes_` from summed projections, which are overwritten."""
        # max(x + b, 0) is max(x, -b) + b, and adding b after the next layer saves a pass.
        hidden = np.maximum(inputs, -self.biases[0], out=inputs)
        offsets = self.biases[0] @ self.weights[1] + self.biases[1]
        # With classes along the first axis, reductions over them run on long rows.
        scores = self.weights[1].T @ hidden.T + offsets[:, None]
        if len(scores) == 1:
            scores = np.concatenate([np.zeros_like(scores), scores])
        odds = np.exp(np.maximum(scores - scores.max(axis=0), -50))
        probabilities: Array = (odds / odds.sum(axis=0)).T
        return probabilities
