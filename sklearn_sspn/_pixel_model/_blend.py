"""Weigh networks by how well their weighted scores predict held-out pixels.

The weights need not sum to 1, so that they also calibrate the probabilities.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from sklearn_sspn._pixel_model._data import N_FOLDS
from sklearn_sspn._pixel_model._network import join_networks
from sklearn_sspn._pixel_model._perceptron import Perceptron
from sklearn_sspn._pixel_model._trials import Recipe, Trial, training_rows
from sklearn_sspn._utils import Array

# The number of a fold, for the trials' own networks, or else other networks by their recipes.
Networks = int | Mapping[Recipe, Perceptron]

# Each network slows prediction, so it must lower the loss by this share to stay.
_WORTH = 0.02
_MOST_WEIGHT = 2.0
# A loss that is as good as none.
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Blend:
    """Trials with their weights, and the Brier score that they reach together.

    `by_fold` has the squared errors that make up that score, summed over each fold.
    """

    trials: list[Trial]
    weights: Array
    loss: float
    by_fold: Array

    @classmethod
    def fit(cls, trials: list[Trial], worth: float = _WORTH) -> "Blend":
        """Fit the weights, and leave out the trials that are not worth their time."""
        best = cls._weigh(trials)
        while len(best.trials) > 1:
            others = ([t for t in best.trials if t is not out] for out in best.trials[::-1])
            fewer = min(map(cls._weigh, others), key=lambda blend: blend.loss)
            if fewer.loss > (1 + worth) * best.loss:
                break
            best = fewer
        return best

    def share(self, *recipes: Recipe) -> float:
        """Return the share of the weight that some recipes have."""
        is_among = [trial.recipe in recipes for trial in self.trials]
        return float(self.weights @ is_among / self.weights.sum())

    def network(self, networks: Networks, kinds: Array, bias: Array | float) -> Perceptron:
        """Join the weighted `networks` into one over features of `kinds`."""
        own = [
            trial.networks[networks] if isinstance(networks, int) else networks[trial.recipe]
            for trial in self.trials
        ]
        read = (t.pixels.kinds[: len(net.mean)] for t, net in zip(self.trials, own, strict=True))
        columns = [np.flatnonzero(np.isin(kinds, some)) for some in read]
        return join_networks(own, columns, self.weights, bias, len(kinds))

    @classmethod
    def _weigh(cls, trials: list[Trial]) -> "Blend":
        pixels, n_classes = trials[0].pixels, trials[0].scores.shape[1]
        targets, folds = pixels.targets[pixels.is_check], pixels.folds[pixels.is_check]
        # A class that only one fold has says nothing about the networks.
        taught = [pixels.targets[training_rows(pixels, fold, True)] for fold in range(N_FOLDS)]
        is_fair = np.array([np.bincount(t, minlength=n_classes) > 0 for t in taught])[
            folds, targets
        ]
        even = np.full(len(trials), 1 / len(trials))
        if not is_fair.any():
            return cls(trials, even, _NEGLIGIBLE, np.zeros(N_FOLDS))
        scores = np.array([trial.scores[is_fair].T for trial in trials], float)
        truth = (targets[is_fair], np.arange(is_fair.sum()))

        def errors(weights: Array) -> tuple[Array, Array]:
            probabilities = softmax(np.tensordot(weights, scores, 1), axis=0)
            error = probabilities.copy()
            error[truth] -= 1
            return probabilities, error

        def brier(weights: Array) -> tuple[float, Array]:
            probabilities, error = errors(weights)
            slopes = probabilities * (error - (error * probabilities).sum(axis=0))
            # On a logarithmic scale, the optimiser's tolerance is a relative one.
            total = np.vdot(error, error) + _NEGLIGIBLE * error.shape[1]
            return np.log(total / error.shape[1]), 2 * np.tensordot(scores, slopes, 2) / total

        bounds = [(0.1 / len(trials), _MOST_WEIGHT)] * len(trials)
        found = minimize(brier, even, jac=True, bounds=bounds, options={"ftol": 1e-4})
        by_fold = np.bincount(folds[is_fair], (errors(found.x)[1] ** 2).sum(axis=0), N_FOLDS)
        return cls(trials, found.x, float(np.exp(found.fun)), by_fold)
