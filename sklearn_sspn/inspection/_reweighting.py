"""Learn one weight per image from the gradient of a held-out loss, by implicit differentiation.

This is Algorithm 2 of Raghu et al., *Teaching with Commentaries* (ICLR 2021), with a network's last
layer as the student. Each class has its own logistic output, so the Hessian is one small block per
class, and is solved exactly where the paper truncates a series.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax

from sklearn_sspn._utils import Array

#: Two classes that compete get opposite outputs, whose difference is twice their log odds.
SHARPNESS = 0.5
_PENALTY = 1e-3
_MOST_NEWTON_STEPS, _MOST_HALVINGS = 50, 30
# What a squared log weight costs, against the relative change of the loss times the images.
# With fewer images than the second number the loss is noisier, and the price rises.
_PRIOR, _MANY_IMAGES = 0.05, 24
_LEAST_LOG_WEIGHT = -8.0
# Where the loss is as low as this, its relative changes say little about the masks.
_SMALL_LOSS = 0.05


@dataclass(frozen=True)
class Rows:
    """Sampled pixels: their inputs, classes and images, and for how many pixels each stands."""

    inputs: Array
    targets: Array
    images: Array
    counts: Array


class Student:
    """A last layer that is fitted to the `taught` rows and judged on the `held_out` ones.

    Attributes
    ----------
    theta : ndarray of shape (n_inputs, n_classes)
        The layer's weights, as `fit` left them.
    """

    def __init__(self, taught: Rows, held_out: Rows, n_classes: int) -> None:
        self.taught, self.held_out = taught, held_out
        self.theta = np.zeros((taught.inputs.shape[1], n_classes))
        # Rare classes are favoured, as in the classifier's own training.
        sizes = np.bincount(taught.targets, taught.counts)
        self._shares = taught.counts / np.sqrt(sizes[taught.targets])
        self._signs = np.where(taught.targets[:, None] == np.arange(n_classes), 1.0, -1.0)

    def fit(self, weights: Array, tolerance: float) -> Array:
        """Minimise the weighted training loss by Newton's method. Return the Hessian's blocks."""
        x, mass = self.taught.inputs, self._mass(weights)

        def losses(theta: Array) -> Array:
            fit: Array = -mass @ log_expit(self._signs * (x @ theta))
            fit += _PENALTY / 2 * (theta * theta).sum(axis=0)
            return fit

        for _ in range(_MOST_NEWTON_STEPS):
            errors = self._errors()
            slope = x.T @ (mass[:, None] * errors) + _PENALTY * self.theta
            roots = np.sqrt(mass[:, None] * np.abs(errors) * (1 - np.abs(errors)))
            scaled = (x * root[:, None] for root in roots.T)
            hessian: Array = np.array([own.T @ own for own in scaled])
            hessian += _PENALTY * np.eye(x.shape[1])
            step = _solve(hessian, slope)
            promised = (step * slope).sum(axis=0)
            if promised.max() > 1e-3:
                before = losses(self.theta)
                for _ in range(_MOST_HALVINGS):
                    if not (is_worse := losses(self.theta - step) > before + 1e-12).any():
                        break
                    step[:, is_worse] /= 2
            self.theta = self.theta - step
            if promised.max() < tolerance:
                break
        return hessian

    def held_out_loss(self) -> tuple[float, Array]:
        """Return 1 - IoU, summed over the held-out classes, and its gradient for `theta`.

        The probabilities count as parts of pixels. Unlike cross-entropy this loss is bounded, so
        spoilt masks among the held-out ones hardly pull at it.
        """
        rows = self.held_out
        found = softmax(SHARPNESS * rows.inputs @ self.theta, axis=1)
        truth = rows.targets[:, None] == np.arange(found.shape[1])
        common = rows.counts @ (found * truth)
        union = rows.counts @ np.where(truth, 1, found) + 1e-9
        slopes = rows.counts[:, None] * np.where(truth, -1 / union, common / union**2)
        slopes = found * (slopes - (slopes * found).sum(axis=1, keepdims=True))
        loss = truth.any(axis=0).sum() - (common / union).sum()
        return float(loss), SHARPNESS * rows.inputs.T @ slopes

    def hypergradient(self, weights: Array, tolerance: float) -> tuple[float, Array]:
        """Fit, and return the held-out loss and its gradient for the images' weights."""
        hessian = self.fit(weights, tolerance)
        loss, slope = self.held_out_loss()
        # Equations 3 and 4: the slope, the inverse Hessian, and the mixed derivatives.
        taught = self.taught
        effects = -((taught.inputs @ _solve(hessian, slope)) * self._errors()).sum(axis=1)
        effects -= self._mass(weights) @ effects  # since the masses always sum to 1
        gradient = np.bincount(taught.images, self._shares * effects, len(weights))
        return loss, gradient / (self._shares @ weights[taught.images])

    def _mass(self, weights: Array) -> Array:
        mass: Array = self._shares * weights[self.taught.images]
        mass /= mass.sum()
        return mass

    def _errors(self) -> Array:
        """Return the derivative of each row's loss with respect to each output."""
        errors: Array = -self._signs * expit(-self._signs * (self.taught.inputs @ self.theta))
        return errors


def learn_weights(students: list[Student], n_images: int) -> Array:
    """Return weights of at most 1 that lower the held-out loss. The students are left fitted."""
    floor = _SMALL_LOSS * len(students)
    prior = _PRIOR * max(1, _MANY_IMAGES / n_images)

    def objective(logs: Array) -> tuple[float, Array]:
        weights = np.exp(logs)
        losses, gradients = zip(*(s.hypergradient(weights, 1e-5) for s in students), strict=True)
        loss = sum(losses) + floor
        slopes = n_images * weights * sum(gradients) / loss
        return n_images * np.log(loss) + prior * logs @ logs, slopes + 2 * prior * logs

    bounds, options = [(_LEAST_LOG_WEIGHT, 0)] * n_images, {"maxfun": 15, "gtol": 5e-3}
    logs = minimize(objective, np.zeros(n_images), jac=True, bounds=bounds, options=options).x
    weights: Array = np.exp(logs - logs.max())
    for student in students:
        student.fit(weights, 1e-5)
    return weights


def _solve(blocks: Array, columns: Array) -> Array:
    return np.linalg.solve(blocks, columns.T[..., None])[..., 0].T
