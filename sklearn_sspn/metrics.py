"""Segmentation metrics that leave out ignored labels, and scorers for model selection.

Most scores of pixels come from one confusion matrix, pooled over the images. Dice and the surface
distance are taken image by image. Scores of objects come from the overlaps between their ids.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from sklearn.utils.metadata_routing import MetadataRequest

from sklearn_sspn._data import (
    IGNORED,
    as_collection,
    check_pairs,
    check_sample_weight,
    check_spacing,
    class_numbers,
    confusion_scores,
    count_labels,
    count_regions,
    load_labels,
    pixel_size,
)
from sklearn_sspn._objects import ObjectMasks, ObjectScores
from sklearn_sspn._utils import Array, unwrap

__all__ = [
    "dice_score",
    "dice_score_scorer",
    "mean_class_accuracy",
    "mean_class_accuracy_scorer",
    "mean_iou",
    "mean_iou_scorer",
    "object_count_error",
    "object_count_error_scorer",
    "object_f1",
    "object_f1_scorer",
    "panoptic_quality",
    "panoptic_quality_scorer",
    "pixel_accuracy",
    "pixel_accuracy_scorer",
    "pixel_confusion_matrix",
    "region_count_error",
    "region_count_error_scorer",
    "surface_distance",
    "surface_distance_scorer",
]


def pixel_confusion_matrix(
    y_true: Any, y_pred: Any, *, ignore_label: Any = -1, sample_weight: Any = None
) -> tuple[Array, list[Any]]:
    """Count pixels by true and predicted label.

    Parameters
    ----------
    y_true, y_pred : collections of masks
        The true and the predicted labels, one array per image.
    ignore_label : label or list of labels, default=-1
        Pixels with such a true label are not counted.
    sample_weight : array-like of shape (n_images,), optional
        The weight of each image's pixels.

    Returns
    -------
    matrix : ndarray of shape (n_labels, n_labels)
        Rows are true labels and columns predicted ones.
    labels : list
        The sorted labels of the rows and columns.

    Examples
    --------
    >>> pixel_confusion_matrix([[[3, 3, 7, -1]]], [[[3, 7, 7, 7]]])
    (array([[1., 1.],
           [0., 1.]]), [3, 7])
    """
    y_true, y_pred = as_collection(y_true, "y_true"), as_collection(y_pred, "y_pred")
    check_pairs(y_true, y_pred, ("y_true", "y_pred"))
    predictions = (load_labels(y_pred, i) for i in range(len(y_pred)))
    return confusion_scores.pooled_confusion(y_true, predictions, ignore_label, sample_weight)


def pixel_accuracy(
    y_true: Any, y_pred: Any, *, ignore_label: Any = -1, sample_weight: Any = None
) -> float:
    """Compute the share of labelled pixels that are predicted correctly.

    Parameters
    ----------
    y_true, y_pred, ignore_label, sample_weight
        As for :func:`pixel_confusion_matrix`.

    Returns
    -------
    float
        From 0 to 1.
    """
    return _score(confusion_scores.accuracy, y_true, y_pred, ignore_label, sample_weight)


def mean_class_accuracy(
    y_true: Any, y_pred: Any, *, ignore_label: Any = -1, sample_weight: Any = None
) -> float:
    """Compute each class's recall, and average over the classes in the true masks.

    Parameters
    ----------
    y_true, y_pred, ignore_label, sample_weight
        As for :func:`pixel_confusion_matrix`.

    Returns
    -------
    float
        From 0 to 1.
    """
    return _score(confusion_scores.mean_recall, y_true, y_pred, ignore_label, sample_weight)


def mean_iou(
    y_true: Any, y_pred: Any, *, ignore_label: Any = -1, sample_weight: Any = None
) -> float:
    """Compute intersection over union, and average over the classes in the true masks.

    Parameters
    ----------
    y_true, y_pred, ignore_label, sample_weight
        As for :func:`pixel_confusion_matrix`.

    Returns
    -------
    float
        From 0 to 1.
    """
    return _score(confusion_scores.mean_iou, y_true, y_pred, ignore_label, sample_weight)


def dice_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    average: str | None = "macro",
    ignore_label: Any = -1,
    sample_weight: Any = None,
) -> Any:
    """Compute the Dice coefficient of each class in each image, and average.

    Parameters
    ----------
    y_true, y_pred, ignore_label
        As for :func:`pixel_confusion_matrix`.
    labels : label or list of labels, optional
        The classes to score. By default, all in the true masks but 0 and "background", sorted.
    average : {"macro", None}, default="macro"
        "macro" averages over the images, and then over the classes. None gives every score.
    sample_weight : array-like of shape (n_images,), optional
        The weight of each image.

    Returns
    -------
    float, or ndarray of shape (n_images, n_labels)
        From 0 to 1. A class that neither of an image's masks has is NaN there, and is left out of
        the average.

    Examples
    --------
    >>> dice_score([[[0, 1, 1, 1, 2]]], [[[0, 0, 0, 1, 2]]], average=None)
    array([[0.5, 1. ]])
    """
    options = labels, average, ignore_label, sample_weight
    return _score_cases(lambda i, *masks: _dice(*masks), y_true, y_pred, *options)


def surface_distance(
    y_true: Any,
    y_pred: Any,
    *,
    percentile: float = 95,
    spacing: Any = None,
    labels: Any = None,
    average: str | None = "macro",
    ignore_label: Any = -1,
    sample_weight: Any = None,
) -> Any:
    """Compute how far the predicted surface of each class lies from the true one, and average.

    A surface is a class's outermost pixels. Each has a distance to the nearest pixel of the other
    surface. The `percentile` of those is taken in both directions, and the larger counts.

    Parameters
    ----------
    y_true, y_pred, ignore_label
        As for :func:`pixel_confusion_matrix`.
    percentile : float, default=95
        100 gives the Hausdorff distance, and the default is known as HD95.
    spacing : array-like of shape (n_axes,) or (n_images, n_axes), optional
        The size of a pixel along each axis. By default it is that of the masks' files, or else 1.
    labels, average, sample_weight
        As for :func:`dice_score`.

    Returns
    -------
    float, or ndarray of shape (n_images, n_labels)
        In the unit of `spacing`. Lower is better. A class that only one of an image's masks has
        gets the length of the image's diagonal, and one that neither has gets NaN.

    Examples
    --------
    >>> surface_distance([[[1, 0, 0, 0]]], [[[0, 0, 0, 1]]], spacing=(2, 0.5))
    1.5
    """
    if not 0 <= percentile <= 100:
        raise ValueError(f"percentile must be from 0 to 100; got {percentile!r}.")
    y_true, y_pred = as_collection(y_true, "y_true"), as_collection(y_pred, "y_pred")
    check_pairs(y_true, y_pred, ("y_true", "y_pred"))
    if spacing is None:
        spacing = _stated_spacing(y_true, y_true, y_pred)
    if is_listed := np.iterable(spacing) and any(map(np.iterable, spacing)):
        check_pairs(y_true, spacing, ("y_true", "spacing"))

    def score(i: int, true: Array, predicted: Array) -> float:
        sides = check_spacing(spacing[i] if is_listed else spacing, true.ndim)
        return _surface_distance(true, predicted, sides, percentile)

    return _score_cases(score, y_true, y_pred, labels, average, ignore_label, sample_weight)


def _dice(true: Array, predicted: Array) -> float:
    """Return the Dice coefficient of two regions, or NaN if both are empty."""
    total = np.count_nonzero(true) + np.count_nonzero(predicted)
    return float(2 * np.count_nonzero(true & predicted) / total) if total else math.nan


def _surface_distance(
    true: Array, predicted: Array, spacing: Sequence[float], percentile: float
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


def _stated_spacing(masks: Any, *collections: Any) -> list[tuple[float, ...]] | None:
    """Return each mask's pixel size, from the first of some collections whose file gives it."""
    sizes = []
    for i in range(len(masks)):
        n_axes = load_labels(masks, i).ndim
        sizes.append(next(filter(None, (pixel_size(c, i, n_axes) for c in collections)), None))
    if len(units := {size.unit if size else "pixels" for size in sizes}) > 1:
        raise ValueError(
            f"The files are measured in different units ({', '.join(sorted(units))}), so their "
            "distances do not compare. Give spacing."
        )
    return [size.spacing for size in sizes if size] or None


def _score_cases(
    score: Callable[[int, Array, Array], float],
    y_true: Any,
    y_pred: Any,
    labels: Any,
    average: str | None,
    ignore_label: Any,
    sample_weight: Any,
) -> Any:
    """Call `score` with each image's number, and where it has a class in truth and predicted."""
    if average not in ("macro", None):
        raise ValueError(f"average must be 'macro' or None; got {average!r}.")
    y_true, y_pred = as_collection(y_true, "y_true"), as_collection(y_pred, "y_pred")
    matrix, found = pixel_confusion_matrix(y_true, y_pred, ignore_label=ignore_label)
    if labels is None:
        present = (label for label, row in zip(found, matrix, strict=True) if row.any())
        labels = [label for label in present if label not in (0, "background")]
    labels = np.array(labels, object).ravel().tolist()
    scores = np.empty((len(y_true), len(labels)))
    for i in range(len(y_true)):
        true, predicted = _scored_classes(y_true, y_pred, i, labels, ignore_label)
        scores[i] = [score(i, true == k, predicted == k) for k in range(len(labels))]
    if average is None:
        return scores
    weights = check_sample_weight(sample_weight, len(scores))
    with np.errstate(invalid="ignore"):  # a class is averaged over the images that have it
        means = weights @ np.nan_to_num(scores) / (weights @ ~np.isnan(scores))
    if np.isnan(means).all():
        raise ValueError(
            "There is nothing to score: the masks hold only background, or none of the classes in "
            "labels. Name the classes to score with labels."
        )
    return float(np.nanmean(means))


def _scored_classes(
    y_true: Any, y_pred: Any, i: int, labels: Sequence[Any], ignore_label: Any
) -> list[Array]:
    """Return one image's true and predicted positions in `labels`.

    Both are IGNORED where the mask is unlabelled, or where the prediction has no data.
    """
    mask, prediction = load_labels(y_true, i), load_labels(y_pred, i)
    is_scored = class_numbers(mask, list(count_labels(mask, ignore_label, "y_true"))) != IGNORED
    is_scored &= ~np.ma.getmaskarray(prediction)
    return [np.where(is_scored, class_numbers(one, labels), IGNORED) for one in (mask, prediction)]


def region_count_error(
    y_true: Any, y_pred: Any, *, ignore_label: Any = -1, sample_weight: Any = None
) -> float:
    """Count the connected regions that a prediction has too many or too few, per image.

    The differences are taken for each class, summed, and averaged over the images. Diagonal
    neighbours are connected. Ignored pixels belong to no region, in either mask.

    Parameters
    ----------
    y_true, y_pred, ignore_label
        As for :func:`pixel_confusion_matrix`.
    sample_weight : array-like of shape (n_images,), optional
        The weight of each image.

    Returns
    -------
    float
        At least 0. Lower is better.

    Examples
    --------
    A speck adds a region of its own class, and cuts the other in two.

    >>> region_count_error([[[0, 0, 0, 1]]], [[[0, 1, 0, 1]]])
    2.0
    """
    y_true, y_pred = as_collection(y_true, "y_true"), as_collection(y_pred, "y_pred")
    options = {"ignore_label": ignore_label, "sample_weight": sample_weight}
    labels = pixel_confusion_matrix(y_true, y_pred, **options)[1]
    errors = []
    for i in range(len(y_true)):
        pair = _scored_classes(y_true, y_pred, i, labels, ignore_label)
        true, predicted = (count_regions(numbers, len(labels)) for numbers in pair)
        errors.append(np.abs(predicted - true).sum())
    return float(np.average(errors, weights=check_sample_weight(sample_weight, len(errors))))


def object_f1(
    y_true: Any,
    y_pred: Any,
    *,
    iou_threshold: float = 0.5,
    ignore_label: Any = -1,
    sample_weight: Any = None,
) -> float:
    """Match predicted objects to true ones, one to one, and compute F1 over all the images.

    Parameters
    ----------
    y_true, y_pred : collections of masks
        One positive id per object, and 0 for the background. The objects of boolean masks are
        their connected regions. So are those of `y_true` if it holds only one id in all, and
        then likewise those of `y_pred`.
    iou_threshold : float, default=0.5
        The least intersection over union of a match.
    ignore_label : label or list of labels, default=-1
        Pixels with such a true label are in no object. A predicted object that lies mostly on
        them is not an error.
    sample_weight : array-like of shape (n_images,), optional
        The weight of each image's objects.

    Returns
    -------
    float
        From 0 to 1. It is 1 if there are no objects, true or predicted.

    Examples
    --------
    One of two objects is found, and nothing else.

    >>> round(object_f1([[[1, 1, 2, 2]]], [[[5, 5, 5, 0]]]), 3)
    0.667
    """
    if not 0 < iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be above 0 and at most 1; got {iou_threshold!r}.")
    return _compare_objects(y_true, y_pred, ignore_label, sample_weight).f1(iou_threshold)


def panoptic_quality(
    y_true: Any, y_pred: Any, *, ignore_label: Any = -1, sample_weight: Any = None
) -> float:
    """Multiply the F1 of matches whose IoU exceeds 0.5 by their mean IoU, whatever their class.

    Parameters
    ----------
    y_true, y_pred, ignore_label, sample_weight
        As for :func:`object_f1`.

    Returns
    -------
    float
        From 0 to 1.
    """
    return _compare_objects(y_true, y_pred, ignore_label, sample_weight).panoptic_quality()


def object_count_error(
    y_true: Any, y_pred: Any, *, ignore_label: Any = -1, sample_weight: Any = None
) -> float:
    """Compute how far each image's count of objects is off, as a share of the true count.

    Parameters
    ----------
    y_true, y_pred, ignore_label, sample_weight
        As for :func:`object_f1`.

    Returns
    -------
    float
        The mean over the images, where one without objects divides by 1. Lower is better.
    """
    return _compare_objects(y_true, y_pred, ignore_label, sample_weight).count_error()


def _compare_objects(y_true: Any, y_pred: Any, ignore_label: Any, weights: Any) -> ObjectScores:
    y_true, y_pred = as_collection(y_true, "y_true"), as_collection(y_pred, "y_pred")
    check_pairs(y_true, y_pred, ("y_true", "y_pred"))
    truths = ObjectMasks.survey(y_true, ignore_label)
    if truths.is_binary:
        y_pred = ObjectMasks.survey(y_pred, IGNORED)
    return ObjectScores.of(truths, (load_labels(y_pred, i) for i in range(len(y_pred))), weights)


def _score(
    summary: Callable[[Array], Any], y_true: Any, y_pred: Any, ignore_label: Any, weights: Any
) -> float:
    options = {"ignore_label": ignore_label, "sample_weight": weights}
    return float(summary(pixel_confusion_matrix(y_true, y_pred, **options)[0]))


@dataclass(frozen=True)
class _Scorer:
    """A value for ``scoring=`` that takes ``ignore_label`` from the segmenter."""

    metric: Callable[..., float]
    sign: int = 1

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self.sign * self.metric(
            y,
            estimator.predict(X),
            ignore_label=getattr(_segmenter(estimator), "ignore_label", -1),
            sample_weight=sample_weight,
            **self._options(estimator, X, y),
        )

    def _options(self, estimator: Any, X: Any, y: Any) -> dict[str, Any]:
        if self.metric is not surface_distance:
            return {}
        spacing, y = getattr(_segmenter(estimator), "spacing", None), as_collection(y, "y")
        if spacing is None:
            spacing = _stated_spacing(y, as_collection(X, "X"), y)
        return {"spacing": spacing}

    def __repr__(self) -> str:
        return f"{self.metric.__name__}_scorer"

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for ``sample_weight``, so that scores are weighted with routing as without it."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        # Searches that are given sample_weight ask this of every scorer that is not a function.
        return True


def _segmenter(estimator: Any) -> Any:
    """Find what has ``ignore_label`` at the end of pipelines and inside searches."""
    while not hasattr(estimator := unwrap(estimator)[1], "ignore_label"):
        if hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        elif hasattr(estimator, "estimator"):
            estimator = estimator.estimator
        else:
            return None
    return estimator


#: Scores :func:`pixel_accuracy`, with the segmenter's ``ignore_label``.
pixel_accuracy_scorer = _Scorer(pixel_accuracy)
#: Scores :func:`mean_class_accuracy`, with the segmenter's ``ignore_label``.
mean_class_accuracy_scorer = _Scorer(mean_class_accuracy)
#: Scores :func:`mean_iou`, with the segmenter's ``ignore_label``.
mean_iou_scorer = _Scorer(mean_iou)
#: Scores :func:`dice_score`, with the segmenter's ``ignore_label``.
dice_score_scorer = _Scorer(dice_score)
#: Scores minus :func:`surface_distance`, with the segmenter's ``spacing``, or else the files'.
surface_distance_scorer = _Scorer(surface_distance, sign=-1)
#: Scores minus :func:`region_count_error`, since searches take the greatest score.
region_count_error_scorer = _Scorer(region_count_error, sign=-1)
#: Scores :func:`object_f1` at an IoU of 0.5, with the segmenter's ``ignore_label``.
object_f1_scorer = _Scorer(object_f1)
#: Scores :func:`panoptic_quality`, with the segmenter's ``ignore_label``.
panoptic_quality_scorer = _Scorer(panoptic_quality)
#: Scores minus :func:`object_count_error`.
object_count_error_scorer = _Scorer(object_count_error, sign=-1)
