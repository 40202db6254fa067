"""Masks with one id per object: checking and numbering them, and scoring one against another.

In a checked mask, the objects are numbered from 1, the background is 0, and unlabelled pixels are
-1. Every score comes from the sparse table of the overlaps between true and predicted objects.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from skimage import measure

from sklearn_sspn._data import (
    IGNORED,
    Derived,
    check_sample_weight,
    count_labels,
    describe,
    load_labels,
    without_channel,
)
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar, Repeated
from sklearn_sspn.grammar._internal import Symbol, symbol_of

_MOST_BYTES_IN_MEMORY = 2**28


@dataclass(frozen=True)
class ObjectMasks:
    """A collection of masks that are checked and numbered from 1 as they are read.

    If it `is_binary`, the objects are the connected regions, with diagonal neighbours joined.
    """

    masks: Any
    ignore_label: Any
    is_binary: bool

    @classmethod
    def survey(cls, masks: Any, ignore_label: Any) -> "ObjectMasks":
        """Take masks as binary if all their objects have one value between them."""
        values: set[Any] = set()
        for i in range(len(masks)):
            name = describe(masks, i, "Mask")
            values |= count_labels(load_labels(masks, i), ignore_label, name).keys() - {0}
            if len(values) > 1:
                break
        return cls(masks, ignore_label, len(values) <= 1)

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return replace(self, masks=self.masks[key])
        mask, name = load_labels(self.masks, key), describe(self.masks, key, "Mask")
        return number_objects(mask, self.ignore_label, self.is_binary, name)[0]


def map_masks(function: Callable[[Array], Array], masks: Any) -> Any:
    """Apply a function to each mask: now, or as each is read if that would take much memory."""
    derived = Derived(partial(_apply, function), masks)
    items, room = [], _MOST_BYTES_IN_MEMORY
    for i in range(len(masks)):
        items.append(derived[i])
        if (room := room - items[-1].nbytes) < 0:
            return derived
    return items


def _apply(function: Callable[[Array], Array], masks: Any, i: int) -> Array:
    return function(load_labels(masks, i))


def number_objects(
    mask: Array, ignore_label: Any, is_binary: bool, name: str
) -> tuple[Array, Array]:
    """Return a mask's objects numbered from 1, and the id that each had."""
    if mask.dtype.kind not in "fiub":
        raise ValueError(f"{name} is {mask.dtype}. Give 0 for background and a number per object.")
    known = np.array(list(count_labels(mask, ignore_label, name)), mask.dtype)
    if len(known) and known[0] < 0:
        raise ValueError(
            f"{name} holds {known[0]}, but objects have positive ids and the background is 0. If "
            "that marks unlabelled pixels, pass it as ignore_label."
        )
    ids, values = known[known != 0], np.asarray(mask)
    is_labelled = np.isin(values, known) & ~np.ma.getmaskarray(mask)
    inside = is_labelled & (values != 0)
    numbers = np.where(is_labelled, np.int32(0), np.int32(IGNORED))
    if is_binary or mask.dtype.kind == "b":
        regions, count = measure.label(inside, return_num=True)
        numbers[inside] = regions[inside]
        ids = ids if count == 1 else np.arange(1, count + 1)
    else:
        numbers[inside] = 1 + np.searchsorted(ids, values[inside])
    return numbers, ids


def object_symbols(grammar: Grammar) -> set[Symbol]:
    """Return the symbols that are repeated, and all that can lie within those."""
    inner: set[Symbol] = set()
    # Heads come before their constituents.
    for head in grammar.nonterminals:
        items = (item for p in grammar.productions_of(head) for item in p.body)
        inner |= {symbol_of(item) for item in items if head in inner or isinstance(item, Repeated)}
    return inner


def overlaps(first: Array, second: Array, sizes: Array | None = None) -> coo_array:
    """Sum the pixels, or their `sizes`, by their numbers in two maps, unless both are 0."""
    some = (first > 0) | (second > 0)
    pairs = first[some], second[some]
    amounts = np.ones(len(pairs[0])) if sizes is None else sizes[some]
    shape = (int(first.max(initial=0)) + 1, int(second.max(initial=0)) + 1)
    return coo_array((amounts, pairs), shape).tocsr().tocoo()


class ObjectErrors(NamedTuple):
    """The numbers of the objects that are wrong in one image.

    Attributes
    ----------
    missed, false : ndarray of int
        The true and the predicted objects that have no match, and no part in a merge or a split.
    merged : ndarray of int
        The predicted objects that hold most of each of several true ones.
    split : ndarray of int
        The true objects that hold most of each of several predicted ones.
    """

    missed: Array
    false: Array
    merged: Array
    split: Array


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
    shared : ndarray of shape (n_pairs,)
        The pixels that the two objects have in common.
    true_sizes, predicted_sizes : ndarray
        The labelled pixels of each object, by number.
    """

    true: Array
    predicted: Array
    iou: Array
    n_true: int
    is_scored: Array
    shared: Array
    true_sizes: Array
    predicted_sizes: Array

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
        is_scored = (whole > 0) & (2 * columns >= whole)
        return cls(true, predicted, iou, n_true, is_scored, shared, rows, columns)

    def errors(self) -> ObjectErrors:
        """Sort out what went wrong. Objects match at an IoU of 0.5."""
        true, predicted = self.true, self.predicted
        in_merge = 2 * self.shared > self.true_sizes[true]
        in_merge &= np.bincount(predicted, in_merge)[predicted] > 1
        in_split = (2 * self.shared > self.predicted_sizes[predicted]) & self.is_scored[predicted]
        in_split &= np.bincount(true, in_split)[true] > 1
        is_explained = (self.iou >= 0.5) | in_merge | in_split
        return ObjectErrors(
            np.setdiff1d(1 + np.flatnonzero(self.true_sizes[1:]), true[is_explained]),
            np.setdiff1d(np.flatnonzero(self.is_scored), predicted[is_explained]),
            np.unique(predicted[in_merge]),
            np.unique(true[in_split]),
        )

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
        return self._share([image.counts(least_iou) for image in self.comparisons])

    def panoptic_quality(self) -> float:
        """Return that share, with each match counting as much as its IoU."""
        return self._share([image.quality() for image in self.comparisons])

    def numbers(self) -> Array:
        """Return how many objects each image has, and how many were predicted: (2, n_images)."""
        return np.array([(image.n_true, image.is_scored.sum()) for image in self.comparisons]).T

    def count_error(self) -> float:
        """Return the mean error in an image's count, as a share of the true one or of 1."""
        true, predicted = self.numbers()
        return float(np.average(abs(predicted - true) / np.maximum(true, 1), weights=self.weights))

    def _share(self, rows: Any) -> float:
        matches, total = self.weights @ np.array(rows, float)
        return float(2 * matches / total) if total else 1.0
