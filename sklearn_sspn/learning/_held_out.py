"""Parse held-out images under a grammar, and score the result by an `Objective`.

`HeldOutSample` chooses the images, or windows of them, that a fit can afford to parse many times.
`Evaluator` parses those. It serves the search for a grammar, the search for a way to split
objects, and the scores in ``validation_``.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from joblib import effective_n_jobs
from scipy.sparse import csr_array

from sklearn_sspn._data import IGNORED, count_regions
from sklearn_sspn._utils import Array, Window, image_threads, threaded, tiles
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.inference import Parse
from sklearn_sspn.inference._internal import Problem
from sklearn_sspn.learning._contrast import Contrast
from sklearn_sspn.learning._masks import LARGEST_WHOLE, MaskStatistics

_TINY = 1e-300
# Errors in the number of regions matter less and less below this share of the true number.
_SMALL_ERROR = 0.25
# In nats. Costs are seldom calibrated further out than this.
_GREATEST_BIAS = 2.5
# A class that held-out models miss is found better by the final one, so it gets no extreme bias.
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


Result = TypeVar("Result")
# For each image, sparse confusion matrices of the classifier alone and of a grammar.
Confusions = dict[int, tuple[Any, Any]]

# Whole images are used if this many of them, or all, fit in this much `work`.
_FEWEST_WHOLE, _WHOLE_WORK = 4, 4.5e6
# Otherwise, the pixels of a window and the work for all. Larger windows cut fewer objects.
_WINDOWS, _OBJECT_WINDOWS = (2**17, 2e6), (2**19, 3e6)
_MOST_WINDOWED_IMAGES = 8
# The jackknife leaves out one image at a time, or one tile if there are fewer images than this.
_FEWEST_PARTS = 8
# A loss of mean IoU against the classifier alone is subtracted this many more times.
_HARM = 3.0
# The penalty for erasing from every image a class that the classifier finds there, and the share
# of the images in which that is forgiven.
_ERASURE, _FORGIVEN = 0.4, 0.03
# A class is found from this IoU on, and erased if under this share of that is left. The first is
# low because a faint structure is erased first, and new images hold fainter ones.
_FOUND, _LEFT = 0.1, 0.2
# How sure, in nats, the final classifier is taken to be of a class that the folds cannot learn.
_ASSUMED_MARGIN = 3.0


@dataclass(frozen=True)
class GrammarTask:
    """The classes and masks that a grammar is fitted to, and the objective of the fit."""

    classes: list[Any]
    class_names: Mapping[Any, str] | None
    class_weights: Array
    objective: str
    masks: MaskStatistics


@dataclass(frozen=True)
class HeldOutImage:
    """A training image, or a window of one, with costs from a classifier that did not see it.

    Attributes
    ----------
    number : int
        The image's place in the training set.
    edges : dict
        For each blur, the contrast without a floor.
    truth : ndarray
        Class numbers, or IGNORED.
    valid : ndarray or None
        Where the image has data, if not everywhere.
    """

    number: int
    window: Window
    costs: Array
    edges: dict[float, Array]
    truth: Array
    weight: float
    valid: Array | None


@dataclass(frozen=True)
class HeldOutSample:
    """Which `images` are parsed, whole or in `n_windows` windows each, and under which contrasts.

    It is small, so that it can be sent to the workers that compute the costs.
    """

    images: list[int]
    contrasts: tuple[Contrast, ...]
    spacing: Sequence[float]
    has_objects: bool
    n_windows: int = 0
    window_size: int = 0

    @classmethod
    def choose(
        cls,
        masks: MaskStatistics,
        contrasts: tuple[Contrast, ...],
        spacing: Sequence[float],
        seed: int,
        has_objects: bool = False,
    ) -> "HeldOutSample":
        """Choose images at random, but so that every class is shown."""
        # Scribbles show no outlines, so they cannot tell one contrast from another.
        options = contrasts[:1] if masks.are_scribbles else contrasts, spacing, has_objects
        n_classes, numbers = masks.areas.shape[1], np.array(list(masks.summaries))
        order = _covering_order(masks.areas, seed, has_objects)
        sizes = np.array([summary.size for summary in masks.summaries.values()])[order]
        n_whole = int((np.cumsum([work(n, n_classes) for n in sizes]) <= _WHOLE_WORK).sum())
        if sizes.max() <= LARGEST_WHOLE and n_whole >= min(len(masks), _FEWEST_WHOLE):
            return cls(sorted(numbers[order[:n_whole]].tolist()), *options)
        size, budget = _OBJECT_WINDOWS if has_objects else _WINDOWS
        size = int(size / max(1, n_classes / 8))
        n_windows = max(1, int(budget / work(size, n_classes)))
        images = sorted(numbers[order[: min(n_windows, _MOST_WINDOWED_IMAGES)]].tolist())
        return cls(images, *options, n_windows // len(images), size)

    def crop(
        self,
        number: int,
        costs: Array,
        channels: Array,
        truth: Array,
        weight: float,
        valid: Array | None = None,
    ) -> list[HeldOutImage]:
        """Copy the chosen windows out of one image, and measure their contrast."""
        crops, by_blur = [], {contrast.blur: contrast for contrast in self.contrasts}
        for w in self._windows(truth):
            has_data = None if valid is None else valid[w].copy()
            edges = {b: c.edges(channels[w], self.spacing, has_data) for b, c in by_blur.items()}
            arrays = np.array(costs[w], np.float32, order="C"), edges, truth[w].astype(np.int16)
            crops.append(HeldOutImage(number, w, *arrays, weight, has_data))
        return crops

    def _windows(self, truth: Array) -> list[Window]:
        if not self.n_windows:
            return [tuple(slice(0, length) for length in truth.shape)]
        windows, n_bins = list(tiles(truth.shape, self.window_size)), int(truth.max()) + 1 - IGNORED
        areas = np.array([np.bincount(truth[w].ravel() - IGNORED, None, n_bins) for w in windows])
        labelled = np.flatnonzero(areas[:, 1:].any(axis=1))
        order = labelled[_covering_order(areas[labelled, 1:], 0, self.has_objects)]
        return [windows[i] for i in sorted(order[: self.n_windows])]


def work(n_pixels: int, n_classes: int) -> float:
    """Estimate the time of a parse, in pixels of an image with up to 8 classes."""
    times = max(1, n_classes / 8)
    return (n_pixels + 5000 * times) * times


def _covering_order(areas: Array, seed: int, has_objects: bool) -> Array:
    """Shuffle the rows, and put first a few that show each class between them."""
    order = np.random.default_rng(seed).permutation(len(areas))
    if has_objects:
        # Background alone says nothing about how to split objects, so it comes last.
        order = order[np.argsort((areas[order] > 0).sum(axis=1) < 2, kind="stable")]
    present = areas[order] > 0
    first = np.zeros(len(order), bool)
    for k in np.argsort(present.sum(axis=0), kind="stable"):
        if not present[first, k].any():
            first[present[:, k].argmax()] |= present[:, k].any()
    return np.concatenate([order[first], order[~first]])


@dataclass(frozen=True)
class Agreement:
    """How some labels of the held-out images agree with their masks.

    Attributes
    ----------
    counts : ndarray of shape (n_parts, 5, n_classes)
        The weighted counts that objectives score, for each part that the jackknife leaves out.
    iou : ndarray of shape (n_images, n_classes)
    confusions : list of sparse arrays
        The unweighted confusion matrix of each image.
    """

    counts: Array
    iou: Array
    confusions: list[csr_array]

    @classmethod
    def join(cls, agreements: list["Agreement"]) -> "Agreement":
        """Put together the results of single images."""
        return cls(
            np.concatenate([one.counts for one in agreements]),
            np.concatenate([one.iou for one in agreements]),
            [confusion for one in agreements for confusion in one.confusions],
        )

    @property
    def is_perfect(self) -> bool:
        """Whether every labelled pixel is right."""
        return bool(np.allclose(self.counts[:, 0], self.counts[:, 1], rtol=1e-9))


class Evaluator:
    """Parses held-out images and scores the parses, on the threads of `n_jobs`.

    Attributes
    ----------
    baseline : Agreement
        The result of the classifier alone.
    n_trials : int
        How often the images have been parsed. A grammar with hard rules counts twice.
    """

    def __init__(
        self,
        task: GrammarTask,
        sample: HeldOutSample,
        images: list[HeldOutImage],
        n_jobs: int | None,
    ) -> None:
        self.task, self.sample, self.images, self.n_jobs = task, sample, images, n_jobs
        self.objective, self.n_trials = OBJECTIVES[task.objective], 0
        self._agreements: dict[tuple[Grammar, Contrast], Agreement] = {}
        self._problems: dict[int, tuple[Contrast, Problem]] = {}
        self._true_regions = [count_regions(image.truth, len(task.classes)) for image in images]
        self._weights = task.class_weights
        if task.masks.are_scribbles:
            self._weights = self._weights * _area_per_scribbled_pixel(images)
        best_classes = (image.costs.argmin(axis=-1) for image in images)
        self.baseline = Agreement.join([self._compare(*pair) for pair in enumerate(best_classes)])

    def with_rare_classes_learned(self) -> "Evaluator":
        """Correct the costs of a class that the folds miss because only one or two masks have it.

        The final classifier does learn such a class, and a grammar must not erase it.
        """
        hits, true = self.baseline.counts[:, :2].sum(axis=0)
        missed = (hits < 0.05 * true) & ((self.task.masks.areas > 0).sum(axis=0) <= 2)
        if not missed.any():
            return self
        images = [_as_if_learned(image, missed) for image in self.images]
        return Evaluator(self.task, self.sample, images, self.n_jobs)

    def map(self, function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """Call a function on each item, on several threads."""
        # Every trial reads the same arrays, which threads share and processes would have to copy.
        with image_threads(1 if self.n_jobs is None else effective_n_jobs(self.n_jobs)):
            return threaded(function, items)

    def problem(self, i: int, contrast: Contrast) -> Problem:
        """Return image `i` ready to be parsed. It keeps its cells until the contrast changes."""
        if i not in self._problems or self._problems[i][0] != contrast:
            image = self.images[i]
            edges = contrast.floored(image.edges[contrast.blur].copy(), self.sample.spacing)
            self._problems[i] = contrast, Problem(image.costs, edges, image.valid)
        return self._problems[i][1]

    def parse(self, i: int, grammar: Grammar, contrast: Contrast) -> Parse:
        """Parse image `i`."""
        labels = np.array(self.task.classes)
        return self.problem(i, contrast).parse(grammar, labels, self.task.class_names)

    def numbers(self, parse: Parse) -> Array:
        """Return the class number of each pixel of a parse."""
        labels, predicted = parse.classes, np.ma.getdata(parse.labels)
        if labels.dtype.kind == "i" and np.array_equal(labels, np.arange(len(labels))):
            return predicted
        order = np.argsort(labels)
        return order[np.searchsorted(labels, predicted, sorter=order)]

    def evaluate(self, grammar: Grammar, contrast: Contrast) -> Agreement:
        """Parse all the images, unless that has been done, and compare them with their masks."""

        def evaluate_image(i: int) -> Agreement:
            return self._compare(i, self.numbers(self.parse(i, grammar, contrast)))

        if (grammar, contrast) not in self._agreements:
            self.n_trials += 2 if any(p.layout or p.most for p in grammar.productions) else 1
            results = self.map(evaluate_image, range(len(self.images)))
            self._agreements[grammar, contrast] = Agreement.join(results)
        return self._agreements[grammar, contrast]

    def score(self, agreement: Agreement) -> float:
        """Return the objective, less penalties for doing worse than the classifier alone."""
        total = agreement.counts.sum(axis=0)
        harm = float(mean_iou(self.baseline.counts.sum(axis=0)) - mean_iou(total))
        erased = (self.baseline.iou > _FOUND) & (agreement.iou < _LEFT * self.baseline.iou)
        excess = (int(erased.any(axis=1).sum()) - int(_FORGIVEN * len(erased))) / len(erased)
        return float(self.objective(total) - _HARM * max(harm, 0) - _ERASURE * max(excess, 0))

    def jackknife(self, agreement: Agreement) -> Array:
        """Return the objective with each part of the images left out in turn."""
        return self.objective(agreement.counts.sum(axis=0) - agreement.counts)

    def biases(self) -> Array:
        """Return the class biases that the classifier's confusions call for."""
        pairs = zip(self.images, self.baseline.confusions, strict=True)
        pooled: Any = sum(image.weight * confusion for image, confusion in pairs)
        return self.objective.biases(pooled.toarray() * self._weights[:, None])

    def margin(self, classes: list[int]) -> float:
        """Return by how many nats a pixel of these classes typically prefers them to the rest."""
        inside = np.isin(np.arange(len(self.task.classes)), classes)
        by_image = [image.costs[np.isin(image.truth, classes)] for image in self.images]
        costs = np.concatenate([rows[:: 1 + len(rows) // 1000] for rows in by_image])
        others, these = (costs[:, part].min(axis=1, initial=np.inf) for part in (~inside, inside))
        margins = others - these
        margins = margins[np.isfinite(margins) & (margins > 0)]
        return float(np.median(margins)) if len(margins) else 1.0

    def confusions(self, grammar: Grammar, contrast: Contrast, origins: Array) -> Confusions:
        """Sum the confusion matrices of the windows that have the same entry in `origins`."""
        sums: Confusions = {}
        matrices = self.baseline.confusions, self.evaluate(grammar, contrast).confusions
        for image, alone, parsed in zip(self.images, *matrices, strict=True):
            origin = int(origins[image.number])
            earlier = sums.get(origin, (0, 0))
            sums[origin] = alone + earlier[0], parsed + earlier[1]
        return sums

    def _compare(self, i: int, predicted: Array) -> Agreement:
        image, n = self.images[i], len(self.task.classes)
        true_regions, errors = self._true_regions[i], np.zeros(n)
        if self.objective.regions:
            labelled = np.where(image.truth == IGNORED, IGNORED, predicted)
            errors = np.abs(count_regions(labelled, n) - true_regions)
        pairs = (image.truth.astype(np.intp) - IGNORED) * n + predicted
        n_parts = max(1, _FEWEST_PARTS // len(self.images))
        total, counts = np.zeros((n, n), np.int64), []
        for part in tiles(pairs.shape, math.ceil(pairs.size / n_parts)):
            confusion = np.bincount(pairs[part].ravel(), None, n * n + n)[n:].reshape(n, n)
            total += confusion
            if confusion.any():
                counts.append(
                    class_counts(confusion * self._weights[:, None], true_regions, errors)
                )
        weighted = image.weight * np.array(counts)
        # Regions are counted in the whole image, so its parts share them.
        weighted[:, 3:] /= len(counts)
        return Agreement(weighted, class_iou(weighted.sum(axis=0))[None], [csr_array(total)])


def _area_per_scribbled_pixel(images: list[HeldOutImage]) -> Array:
    """Estimate how many pixels of each class a scribbled pixel of it stands for."""
    n = images[0].costs.shape[-1]
    labelled = sum(np.bincount(x.truth[x.truth != IGNORED], None, n) for x in images)
    guesses = (x.costs.argmin(axis=-1)[... if x.valid is None else x.valid] for x in images)
    predicted = sum(np.bincount(guess.ravel(), None, n) for guess in guesses)
    ratios: Array = np.maximum(predicted / np.maximum(labelled, 1), 1)
    return ratios


def _as_if_learned(image: HeldOutImage, is_chosen: Array) -> HeldOutImage:
    """Make each pixel of the chosen classes prefer its true class."""
    where = np.nonzero(is_chosen[image.truth] & (image.truth != IGNORED))
    if not len(where[0]):
        return image
    costs = image.costs.copy()
    costs[where] += _ASSUMED_MARGIN
    costs[(*where, image.truth[where])] = image.costs[where].min(axis=-1)
    return replace(image, costs=costs)
