"""Match predicted objects to true ones, from the sparse table of their overlaps."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from sklearn_sspn._data import check_sample_weight, describe, without_channel
from sklearn_sspn._objects._ids import ObjectMasks, number_objects
from sklearn_sspn._utils import Array


def overlaps(first: Array, second: Array, sizes: Array | None = None) -> coo_array:
    """Sum the pixels, or their `sizes`, by their numbers in two maps, unless both are 0."""
    some = (first > 0) | (second > 0)
    pairs = first[some], second[some]
    amounts = np.ones(len(pairs[0])) if sizes is None else sizes[some]
    shape = (int(first.max(initial=0)) + 1, int(second.max(initial=0)) + 1)
    return coo_array((amounts, pairs), shape).tocsr().tocoo()


@dataclass(frozen=True)
class Comparison:
    """One image's objects, true and predicted. Unlabelled pixels are in none.

    Attributes
    ----------
    true, predicted, iou : ndarray of shape (n_pairs,)
        The objects that overlap, and their intersection over union.
    is_scored : ndarray of bool
        By number, whether a predicted object lies at least half on labelled pixels. One that does
        not counts only if it is matched.
    """

    true: Array
    predicted: Array
    iou: Array
    n_true: int
    is_scored: Array

    @classmethod
    def of(cls, truth: Array, prediction: Array) -> "Comparison":
        """Compare checked ids. What either map leaves unlabelled is left out."""
        labelled = (truth >= 0) & (prediction >= 0)
        table = overlaps(truth[labelled], prediction[labelled])
        rows, columns = table.sum(axis=1), table.sum(axis=0)
        both = (table.row > 0) & (table.col > 0)
        true, predicted, shared = table.row[both], table.col[both], table.data[both]
        whole = np.bincount(prediction[prediction > 0], minlength=len(columns))[: len(columns)]
        iou = shared / (rows[true] + columns[predicted] - shared)
        n_true = int(np.count_nonzero(rows[1:]))
        return cls(true, predicted, iou, n_true, (whole > 0) & (2 * columns >= whole))

    def counts(self, least_iou: float) -> tuple[int, int]:
        """Return the most pairs of at least that IoU that can be made, and the objects in all."""
        good = self.iou >= least_iou
        pairs = self.true[good], self.predicted[good]
        shape = (self.true.max(initial=0) + 1, len(self.is_scored))
        graph = coo_array((np.ones(good.sum()), pairs), shape).tocsr()
        is_matched = maximum_bipartite_matching(graph) >= 0
        return int(is_matched.sum()), self.n_true + int((is_matched | self.is_scored).sum())

    def quality(self) -> tuple[float, int]:
        """Return the summed IoU of the pairs where it exceeds a half, and the objects in all."""
        return float(self.iou[self.iou > 0.5].sum()), self.counts(np.nextafter(0.5, 1))[1]


@dataclass(frozen=True)
class ObjectScores:
    """The comparisons of some images, and their weights."""

    comparisons: list[Comparison]
    weights: Array

    @classmethod
    def of(
        cls, truths: ObjectMasks, predictions: Iterable[Array], sample_weight: Any
    ) -> "ObjectScores":
        """Compare one image at a time."""
        weights, comparisons, n_labelled = check_sample_weight(sample_weight, len(truths)), [], 0
        for i, prediction in enumerate(map(without_channel, predictions)):
            truth = truths[i]
            if truth.shape != prediction.shape:
                raise ValueError(
                    f"{describe(truths.masks, i, 'Mask')} has shape {truth.shape}, but its "
                    f"prediction has shape {prediction.shape}. Transpose or resize the mask to "
                    "match."
                )
            numbers, _ = number_objects(prediction, -1, False, f"Prediction {i}")
            comparisons.append(Comparison.of(truth, numbers))
            n_labelled += np.count_nonzero(truth >= 0) * weights[i]
        if not n_labelled:
            raise ValueError(
                "There is nothing to score: the masks hold only "
                f"ignore_label={truths.ignore_label!r}."
            )
        return cls(comparisons, weights)

    def f1(self, least_iou: float = 0.5) -> float:
        """Return the share of all objects, true or predicted, that are matched."""
        return self._share([own.counts(least_iou) for own in self.comparisons])

    def panoptic_quality(self) -> float:
        """Return that share, with each match counting as much as its IoU."""
        return self._share([own.quality() for own in self.comparisons])

    def numbers(self) -> Array:
        """Return how many objects each image has, and how many were predicted: (2, n_images)."""
        return np.array([(own.n_true, own.is_scored.sum()) for own in self.comparisons]).T

    def count_error(self) -> float:
        """Return the mean error in an image's count, as a share of the true one or of 1."""
        true, predicted = self.numbers()
        return float(np.average(abs(predicted - true) / np.maximum(true, 1), weights=self.weights))

    def _share(self, rows: Any) -> float:
        matches, total = self.weights @ np.array(rows, float)
        return float(2 * matches / total) if total else 1.0
