"""What a grammar is fitted for, as a function of counts over parts of the held-out images."""

from typing import NamedTuple

import numpy as np

from sklearn_sspn._utils import Array

_TINY = 1e-300
# Errors in the number of regions matter less and less below this share of the true number.
_SMALL_ERROR = 0.25
# In nats. Costs are seldom calibrated further out than this.
_GREATEST_BIAS = 2.5
# A class that held-out models miss is solution better by the final one, so it gets no extreme bias.
_LEAST_IOU = 0.2


class Objective(NamedTuple):
    """The weights of mean IoU, of accuracy, and of each doubling of the region count error."""

    iou: float
    accuracy: float
    regions: float

    def __call__(self, counts: Array) -> Array:
        """Score `counts`, whose last two axes are as in `class_counts`."""
        hits, true, _, n_regions, n_wrong = np.moveaxis(counts.sum(axis=-1), -1, 0)
        doublings = np.log2(1 + n_wrong.clip(0) / np.maximum(_SMALL_ERROR * n_regions, _TINY))
        right = self.iou * mean_iou(counts) + self.accuracy * hits / np.maximum(true, _TINY)
        scores: Array = right - self.regions * doublings
        return scores

    def biases(self, confusion: Array) -> Array:
        """Return the cost per class that would be best if the probabilities were calibrated.

        Calling a pixel of class j class k takes it from j's intersection and adds it to k's union.
        The two losses of a pair of classes give the odds at which either is as good. The biases
        fit those odds by least squares, over the pairs that are confused.
        """
        true, hits = confusion.sum(axis=1), np.diag(confusion)
        seen = np.flatnonzero(true > 0)
        biases = np.zeros(len(confusion))
        if len(seen) < 2:
            return biases
        union = (true + confusion.sum(axis=0) - hits)[seen]
        iou = np.maximum(hits[seen] / union, _LEAST_IOU)
        loss = (1 / union[:, None] + iou / union) * self.iou / len(seen)
        loss = loss * true.sum() + self.accuracy
        confused = (confusion + confusion.T)[np.ix_(seen, seen)] / true.sum()
        weights = (confused + 1e-6 / len(seen)) * np.sqrt(loss * loss.T)
        # Adding a constant makes the Laplacian invertible, and only shifts the solution.
        laplacian = np.diag(weights.sum(axis=1)) - weights + weights.mean()
        solution = np.linalg.solve(laplacian, (weights * np.log(loss.T / loss)).sum(axis=1))
        biases[seen] = solution - solution[true[seen].argmax()]
        return biases.clip(-_GREATEST_BIAS, _GREATEST_BIAS)


OBJECTIVES = {
    "regions": Objective(iou=1, accuracy=0.5, regions=0.01),
    "accuracy": Objective(iou=0, accuracy=1, regions=0),
    "mean_iou": Objective(iou=1, accuracy=0, regions=0),
}
DEFAULT_OBJECTIVE = "regions"


def check_objective(objective: str) -> None:
    """Refuse an unknown objective."""
    if not isinstance(objective, str) or objective not in OBJECTIVES:
        raise ValueError(f"objective={objective!r} is unknown. Use one of {tuple(OBJECTIVES)}.")


def class_counts(confusion: Array, true_regions: Array, region_errors: Array) -> Array:
    """Return five rows per class: right, true and predicted pixels, regions, and their error."""
    pixels = np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0)
    return np.array([*pixels, true_regions, region_errors])


def class_iou(counts: Array) -> Array:
    """Return each class's intersection over union."""
    hits, true, predicted = (counts[..., row, :] for row in range(3))
    iou: Array = hits / np.maximum(true + predicted - hits, _TINY)
    return iou


def mean_iou(counts: Array) -> Array:
    """Return the mean IoU of the classes in the true masks."""
    mean: Array = class_iou(counts).sum(axis=-1) / (counts[..., 1, :] > 0).sum(axis=-1).clip(1)
    return mean
