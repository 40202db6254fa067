"""Parse held-out cases under a grammar, and tell whether it does better than another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from sklearn_sspn._data import IGNORED, count_regions
from sklearn_sspn._utils import Array, threaded
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.inference._internal import Problem
from sklearn_sspn.learning._cases import Case, parts_of, work
from sklearn_sspn.learning._contrast import Contrast
from sklearn_sspn.learning._masks import Masks
from sklearn_sspn.learning._objectives import OBJECTIVES, class_iou, count, mean_iou

# Mean IoU below the classifier's is lost this many times over.
_HARM = 3.0
# The price of erasing, from every image, a class that the classifier finds there, slips apart.
_ERASURE, _SLIPS = 0.4, 0.03
# How sure, in nats, the final classifier is taken to be of a class that folds cannot learn.
_ASSUMED_MARGIN = 3.0


@dataclass(frozen=True)
class Task:
    """The classes, and what a grammar for them is fitted for."""

    classes: list[Any]
    class_names: Mapping[Any, str] | None
    objective: str
    class_weights: Array
    spacing: Sequence[float] | None


@dataclass(frozen=True)
class Outcome:
    """How some labels of the cases turned out.

    Attributes
    ----------
    counts : ndarray of shape (n_parts, 5, n_classes)
        The weighted counts that objectives score, for each part of each case.
    iou : ndarray of shape (n_cases, n_classes)
    confusions : list of sparse arrays
        The unweighted confusion matrix of each case.
    """

    counts: Array
    iou: Array
    confusions: list[csr_array]

    @property
    def is_flawless(self) -> bool:
        """Whether every labelled pixel is right."""
        return bool(np.allclose(self.counts[:, 0], self.counts[:, 1], rtol=1e-9))


class Validation:
    """Held-out cases, with the `classifier`'s own outcome on them. `n_trials` counts the parses."""

    def __init__(self, task: Task, cases: list[Case], masks: Masks) -> None:
        self.task, self.objective = task, OBJECTIVES[task.objective]
        self.n_trials = 0.0
        self.work = sum(work(case.truth.size, len(task.classes)) for case in cases)
        self._outcomes: dict[tuple[Grammar, Contrast], Outcome] = {}
        # A problem keeps its cells between parses, for as long as the contrast stays.
        self._prepared: tuple[list[Case] | None, Contrast | None, dict[int, Problem]]
        self._prepared = None, None, {}
        self._true_regions = [count_regions(case.truth, len(task.classes)) for case in cases]
        self._weights = task.class_weights * (_unseen_areas(cases) if masks.are_scribbles else 1)
        self._given = self.cases = cases
        self.classifier = self._as_given = self._unparsed()

        # A class of one or two masks may be new to the folds' models, but not to the final one.
        hits, true = self.classifier.counts[:, :2].sum(axis=0)
        unlearned = (hits < 0.05 * true) & ((masks.areas > 0).sum(axis=0) <= 2)
        if unlearned.any():
            self.cases = [_as_if_learned(case, unlearned) for case in cases]
            self.classifier = self._unparsed()

    def outcome(self, grammar: Grammar, contrast: Contrast) -> Outcome:
        """Parse the cases, unless that has been done."""
        if (grammar, contrast) not in self._outcomes:
            self.n_trials += 2 if any(p.layout or p.most for p in grammar.productions) else 1
            self._outcomes[grammar, contrast] = self._parsed(self.cases, grammar, contrast)
        return self._outcomes[grammar, contrast]

    def merit(self, outcome: Outcome) -> float:
        """Return the objective, less penalties for doing worse than the classifier alone."""
        total = outcome.counts.sum(axis=0)
        harm = float(mean_iou(self.classifier.counts.sum(axis=0)) - mean_iou(total))
        erased = (self.classifier.iou > 0.5) & (outcome.iou < 0.1)
        excess = (int(erased.any(axis=1).sum()) - int(_SLIPS * len(erased))) / len(erased)
        return float(self.objective(total) - _HARM * max(harm, 0) - _ERASURE * max(excess, 0))

    def noise(self, new: Outcome, old: Outcome) -> float:
        """Return the standard error of a difference in the objective, by the jackknife."""
        after, before = (self.objective(o.counts.sum(axis=0) - o.counts) for o in (new, old))
        return float((after - before).std() * np.sqrt(len(after) - 1))

    def biases(self) -> Array:
        """Return the class biases that the classifier's confusions call for."""
        pairs = zip(self.cases, self.classifier.confusions, strict=True)
        pooled: Any = sum(case.weight * confusion for case, confusion in pairs)
        return self.objective.biases(pooled.toarray() * self._weights[:, None])

    def margin(self, classes: list[int]) -> float:
        """Return by how many nats a pixel of these classes typically prefers them to the rest."""
        inside = np.isin(np.arange(len(self.task.classes)), classes)
        rows = [case.costs[np.isin(case.truth, classes)] for case in self.cases]
        costs = np.concatenate([own[:: 1 + len(own) // 1000] for own in rows])
        margins = costs[:, ~inside].min(axis=1, initial=np.inf) - costs[:, inside].min(axis=1)
        margins = margins[np.isfinite(margins) & (margins > 0)]
        return float(np.median(margins)) if len(margins) else 1.0

    def report(self, grammar: Grammar, contrast: Contrast) -> dict[int, tuple[Any, Any]]:
        """Return each image's confusion matrices, for the classifier alone and for a grammar."""
        parsed = self.outcome(grammar, contrast)
        if self.cases is not self._given:
            parsed = self._parsed(self._given, grammar, contrast)
        found: dict[int, tuple[Any, Any]] = {}
        rows = zip(self.cases, self._as_given.confusions, parsed.confusions, strict=True)
        for case, alone, ruled in rows:
            earlier = found.get(case.image, (0, 0))
            found[case.image] = alone + earlier[0], ruled + earlier[1]
        return found

    def _unparsed(self) -> Outcome:
        return _joined([self._score(i, c.costs.argmin(axis=-1)) for i, c in enumerate(self.cases)])

    def _parsed(self, cases: list[Case], grammar: Grammar, contrast: Contrast) -> Outcome:
        labels = np.array(self.task.classes)
        order = np.argsort(labels)
        are_numbers = labels.dtype.kind == "i" and np.array_equal(labels, np.arange(len(labels)))

        if self._prepared[0] is not cases or self._prepared[1] != contrast:
            self._prepared = cases, contrast, {}
        problems = self._prepared[2]

        def parse(i: int) -> Outcome:
            case = cases[i]
            if i not in problems:
                edges = contrast.floored(case.edges[contrast.blur], self.task.spacing, case.valid)
                problems[i] = Problem(case.costs, edges, case.valid)
            found = np.ma.getdata(problems[i].parse(grammar, labels, self.task.class_names).labels)
            if not are_numbers:
                found = order[np.searchsorted(labels, found, sorter=order)]
            return self._score(i, found)

        return _joined(threaded(parse, range(len(cases))))

    def _score(self, i: int, predicted: Array) -> Outcome:
        case, n = self.cases[i], len(self.task.classes)
        true_regions, errors = self._true_regions[i], np.zeros(n)
        if self.objective.regions:
            labelled = np.where(case.truth == IGNORED, IGNORED, predicted)
            errors = np.abs(count_regions(labelled, n) - true_regions)
        pairs = (case.truth.astype(np.intp) - IGNORED) * n + predicted
        parts, total, counts = parts_of(case, len(self.cases)), np.zeros((n, n), np.int64), []
        for part in parts:
            confusion = np.bincount(pairs[part].ravel(), None, n * n + n)[n:].reshape(n, n)
            total += confusion
            if confusion.any():
                counts.append(count(confusion * self._weights[:, None], true_regions, errors))
        weighted = case.weight * np.array(counts)
        weighted[:, 3:] /= len(counts)
        return Outcome(weighted, class_iou(weighted.sum(axis=0))[None], [csr_array(total)])


def _joined(outcomes: list[Outcome]) -> Outcome:
    return Outcome(
        np.concatenate([outcome.counts for outcome in outcomes]),
        np.concatenate([outcome.iou for outcome in outcomes]),
        [confusion for outcome in outcomes for confusion in outcome.confusions],
    )


def _unseen_areas(cases: list[Case]) -> Array:
    """Estimate how many pixels of each class a scribbled pixel of it stands for."""
    n = cases[0].costs.shape[-1]
    labelled = sum(np.bincount(c.truth[c.truth != IGNORED], None, n) for c in cases)
    guesses = (c.costs.argmin(axis=-1)[... if c.valid is None else c.valid] for c in cases)
    predicted = sum(np.bincount(own.ravel(), None, n) for own in guesses)
    ratios: Array = np.maximum(predicted / np.maximum(labelled, 1), 1)
    return ratios


def _as_if_learned(case: Case, classes: Array) -> Case:
    """Make each pixel of the chosen classes prefer its own."""
    where = np.nonzero(classes[case.truth] & (case.truth != IGNORED))
    if not len(where[0]):
        return case
    costs = case.costs.copy()
    costs[where] += _ASSUMED_MARGIN
    costs[(*where, case.truth[where])] = case.costs[where].min(axis=-1)
    return replace(case, costs=costs)
