"""How well one class of one image is predicted: its Dice coefficient, and its surface distance."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from sklearn_sspn._data import IGNORED, class_numbers, count_labels
from sklearn_sspn._utils import Array


def by_class(
    mask: Array, prediction: Array, labels: Sequence[Any], ignore_label: Any
) -> Iterator[tuple[Array, Array]]:
    """Yield where each label is true and where it is predicted, among the labelled pixels."""
    scored = class_numbers(mask, list(count_labels(mask, ignore_label, "y_true"))) != IGNORED
    true, predicted = (class_numbers(own, list(labels)) for own in (mask, prediction))
    for k in range(len(labels)):
        yield scored & (true == k), scored & (predicted == k)


def dice(true: Array, predicted: Array) -> float:
    """Return the Dice coefficient of two regions, or NaN if both are empty."""
    total = np.count_nonzero(true) + np.count_nonzero(predicted)
    return float(2 * np.count_nonzero(true & predicted) / total) if total else math.nan


def surface_distance(
    true: Array, predicted: Array, spacing: Sequence[float], percentile: float = 95
) -> float:
    """Return the larger of the two directed percentiles of the distances between two surfaces."""
    if not (true.any() and predicted.any()):
        # Infinity would swamp every average, and NaN would hide the miss.
        diagonal = float(np.linalg.norm(np.multiply(true.shape, spacing)))
        return diagonal if true.any() or predicted.any() else math.nan
    (box,) = ndimage.find_objects((true | predicted).view(np.uint8))
    first, second = (
        np.argwhere(region & ~ndimage.binary_erosion(region)) * spacing
        for region in (true[box], predicted[box])
    )
    distances = KDTree(first).query(second)[0], KDTree(second).query(first)[0]
    return float(max(np.percentile(one_way, percentile) for one_way in distances))


def class_means(scores: Array, weights: Array) -> Array:
    """Average each column of scores over the rows where it is not NaN."""
    with np.errstate(invalid="ignore"):
        means: Array = weights @ np.nan_to_num(scores) / (weights @ ~np.isnan(scores))
    return means
