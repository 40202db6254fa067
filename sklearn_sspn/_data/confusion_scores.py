"""Scores from confusion matrices, whose last two axes are the true and the predicted class."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sklearn_sspn._data._collections import check_sample_weight, describe, without_channel
from sklearn_sspn._data._masks import (
    IGNORED,
    check_label_count,
    class_numbers,
    count_labels,
    load_labels,
)
from sklearn_sspn._utils import Array


def accuracy(confusion: Array) -> Any:
    """Return the share of pixels that are right."""
    return _hits(confusion).sum(axis=-1) / np.maximum(confusion.sum(axis=(-2, -1)), 1e-300)


def mean_recall(confusion: Array) -> Any:
    """Return the share of each true class's pixels that are right, averaged over those classes."""
    return _class_mean(confusion, confusion.sum(axis=-1))


def mean_iou(confusion: Array) -> Any:
    """Return intersection over union, averaged over the classes in the true masks."""
    return _class_mean(confusion, unions(confusion))


def unions(confusion: Array) -> Array:
    """Return the pixels that each class has in the truth or in the prediction."""
    union: Array = confusion.sum(axis=-1) + confusion.sum(axis=-2) - _hits(confusion)
    return union


def _hits(confusion: Array) -> Array:
    return np.diagonal(confusion, axis1=-2, axis2=-1)


def _class_mean(confusion: Array, totals: Array) -> Any:
    n_present = np.maximum((confusion.sum(axis=-1) > 0).sum(axis=-1), 1)
    return (_hits(confusion) / np.maximum(totals, 1e-300)).sum(axis=-1) / n_present


def pooled_confusion(
    masks: Any, predictions: Iterable[Array], ignore_label: Any, sample_weight: Any
) -> tuple[Array, list[Any]]:
    """Count pixels by true and predicted label, one image at a time. Also return the labels."""
    weights = check_sample_weight(sample_weight, len(masks))
    labels: list[Any] = []
    confusion = np.zeros((0, 0))
    for i, prediction in enumerate(predictions):
        mask, name = load_labels(masks, i), describe(masks, i, "Mask")
        prediction = without_channel(prediction)
        if mask.shape != prediction.shape:
            raise ValueError(
                f"{name} has shape {mask.shape}, but its prediction has shape {prediction.shape}. "
                "Transpose or resize the mask to match."
            )
        if (mask.dtype.kind == "U") != (prediction.dtype.kind == "U"):
            raise ValueError(
                f"{name} is {mask.dtype}, but its prediction is {prediction.dtype}. Use one kind "
                "of label."
            )
        if labels and isinstance(labels[0], str) != (mask.dtype.kind == "U"):
            raise ValueError(f"{name} is {mask.dtype}, unlike earlier ones. Use one kind of label.")
        true_labels = list(count_labels(mask, ignore_label, name))
        check_label_count(len(true_labels))
        truth = class_numbers(mask, true_labels)
        truth[np.ma.getmaskarray(prediction)] = IGNORED
        guess = np.asarray(prediction)[truth != IGNORED]
        guessed = list(count_labels(guess, None, f"Prediction {i}"))
        labels = list(dict.fromkeys(labels + true_labels + guessed))
        check_label_count(len(labels))
        rows = np.array([labels.index(label) for label in true_labels], np.intp)
        pairs = rows[truth[truth != IGNORED]] * len(labels) + class_numbers(guess, labels)
        counts = np.bincount(pairs, minlength=len(labels) ** 2).reshape(len(labels), len(labels))
        confusion = np.pad(confusion, (0, len(labels) - len(confusion))) + weights[i] * counts
    if not confusion.any():
        raise ValueError(
            f"There is nothing to score: the masks hold only ignore_label={ignore_label!r}."
        )
    order = sorted(range(len(labels)), key=labels.__getitem__)
    return confusion[np.ix_(order, order)], sorted(labels)
