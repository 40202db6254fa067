"""Held-out class costs and true labels on coarse graphs, on which grammars are tried."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from .. import _confusion
from .._masks import IGNORED
from .._parallel import Workers
from .._typing import Array
from ..grammar import Grammar
from ..grammar._classes import resolve_terminals
from ..inference._coarsen import merge_cells, pixel_cells
from ..inference._graph import Graph, sum_rows
from ..inference._grid import Grid
from ..inference._labelling import Labelling
from ..inference._rules import Rules
from ..inference._search import Search
from ._shapes import MaskSummary

OBJECTIVES = {"accuracy": _confusion.accuracy, "mean_iou": _confusion.mean_iou}

_PIXELS_PER_CELL = 150
_MIN_CELLS = 400
# Cells are merged as if boundaries were this weak, so that every thin structure keeps its own.
_WEAK_BOUNDARY = 0.5
_N_RESAMPLES = 200


@dataclass(frozen=True)
class Sample:
    """A piece of an image as a graph, with the labelled pixels of each class in each node."""

    graph: Graph
    truth: Array
    weight: float
    summary: MaskSummary

    @classmethod
    def of(cls, grid: Grid, truth: Array, weight: float) -> "Sample":
        """Coarsen one piece, whose `truth` holds class numbers."""
        cells, n_cells = pixel_cells(grid, _WEAK_BOUNDARY)
        graph, n_classes = grid.contract(cells, n_cells), grid.costs.shape[-1]
        labelled = truth != IGNORED
        pairs = cells[labelled].astype(np.intp) * n_classes + truth[labelled]
        counts = np.bincount(pairs, minlength=n_cells * n_classes).reshape(n_cells, n_classes)
        while len(graph) > max(_MIN_CELLS, truth.size / _PIXELS_PER_CELL):
            groups, n_groups = merge_cells(graph, _WEAK_BOUNDARY)
            if n_groups > 0.9 * len(graph):
                break
            graph, counts = graph.contract(groups, n_groups), sum_rows(counts, groups, n_groups)
        return cls(graph, counts.astype(float), weight, MaskSummary.of(truth, n_classes))

    def confusion(self, predicted: Array) -> Array:
        """Return the weighted confusion matrix of one class per node."""
        return self.weight * sum_rows(self.truth, predicted, self.truth.shape[1]).T


@dataclass(frozen=True)
class Outcome:
    """How parses of the samples turned out. Every array has one row per sample.

    Attributes
    ----------
    confusions : ndarray of shape (n_samples, n_classes, n_classes)
    usage : ndarray of shape (n_samples, 3, n_productions)
        What each production's boundary, cost and each were multiplied by in the energy.
    outlines : ndarray of shape (n_samples, n_classes, n_classes)
        The contrast along the outlines between each two classes.
    """

    confusions: Array
    usage: Array
    outlines: Array


class Evidence:
    """Samples, and the objective by which parses of them are compared."""

    def __init__(
        self,
        samples: list[Sample],
        classes: list[Any],
        class_names: Any,
        objective: str,
        class_weights: Array,
        workers: Workers,
    ) -> None:
        self.samples, self.classes, self.class_names = samples, classes, class_names
        self.objective, self.class_weights, self.workers = objective, class_weights, workers
        self.unsmoothed = np.array([s.confusion(s.graph.costs.argmin(axis=1)) for s in samples])
        # The same resamples serve every comparison, which makes the bootstrap a paired one.
        n = len(samples)
        self._resamples = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), _N_RESAMPLES)

    def parse(
        self, grammar: Grammar, which: Array | None = None, loss: Array | None = None
    ) -> Outcome:
        """Parse the samples numbered `which`, adding ``loss[true, predicted]`` for each pixel."""
        rules = Rules(grammar, resolve_terminals(grammar, self.classes, self.class_names))
        numbers = np.arange(len(self.samples)) if which is None else which
        n_batches = min(len(numbers), 2 * effective_n_jobs(self.workers.n_jobs))
        jobs = (([self.samples[i] for i in part],) for part in np.array_split(numbers, n_batches))
        batches = self.workers.map(_parse_batch, (rules, loss), jobs, total=n_batches)
        rows = [row for batch in batches for row in batch]
        return Outcome(*(np.array(column) for column in zip(*rows, strict=True)))

    def gain(self, new: Array, old: Array, objective: str | None = None) -> tuple[float, float]:
        """Return the gain in the objective between per-sample confusions, and its standard error."""
        objective = objective or self.objective
        draws = np.vstack([np.ones(len(new)), self._resamples])
        weights = self.class_weights[:, None] if objective == self.objective else 1.0
        after, before = (
            OBJECTIVES[objective](np.tensordot(draws, confusions, 1) * weights)
            for confusions in (new, old)
        )
        gains = after - before
        return float(gains[0]), float(gains[1:].std())

    def improves(self, new: Array, old: Array, errors: float) -> bool:
        """Tell whether the objective gains by `errors` standard errors, and spares thin classes."""
        gain, error = self.gain(new, old)
        if DEBUG:
            print(
                "   improves",
                np.round(100 * np.array([gain, error, *self.gain(new, old, "mean_iou")]), 2),
                errors,
            )
        return gain > errors * error + 1e-9 and self.gain(new, old, "mean_iou")[0] > -1e-3

    def loss(self, confusions: Array) -> Array:
        """Return the objective's loss per pixel by true and predicted class, near `confusions`."""
        confusion = confusions.sum(axis=0) * self.class_weights[:, None]
        wrong = 1 - np.eye(len(confusion))
        if self.objective == "mean_iou":
            union = np.maximum(_confusion.unions(confusion), 1e-300)
            present = confusion.sum(axis=1) > 0
            # A miss takes a pixel from one class's intersection, and adds one to another's union.
            miss, extra = present / union, present * np.diag(confusion) / union / union
            wrong *= miss[:, None] + extra
        wrong *= self.class_weights[:, None]
        typical = (confusion * wrong).sum() / max((confusion * (wrong > 0)).sum(), 1e-300)
        loss: Array = wrong / (typical or wrong.max() or 1.0)
        return loss


import os

DEBUG = os.environ.get("DEBUG")


def check_objective(objective: str) -> None:
    """Refuse an unknown objective."""
    if not isinstance(objective, str) or objective not in OBJECTIVES:
        raise ValueError(f"objective={objective!r} is unknown. Use one of {tuple(OBJECTIVES)}.")


def _parse_batch(
    shared: tuple[Rules, Array | None], samples: list[Sample]
) -> list[tuple[Array, Array, Array]]:
    rules, loss = shared
    rows = []
    for sample in samples:
        graph = sample.graph
        if loss is not None:
            graph = replace(graph, costs=graph.costs + sample.truth @ loss)
        labelling = Search(graph, rules, pruned=True).run()
        predicted = labelling.leaves.column[labelling.index]
        n_classes = graph.costs.shape[1]
        pairs = predicted[graph.u] * n_classes + predicted[graph.v]
        outlines = np.bincount(pairs, graph.contrast, n_classes**2).reshape(n_classes, n_classes)
        usage = sample.weight * _usage(graph, labelling)
        rows.append((sample.confusion(predicted), usage, sample.weight * (outlines + outlines.T)))
    return rows


def _usage(graph: Graph, labelling: Labelling) -> Array:
    """Return the derivative of a parse's energy by each production's boundary, cost and each."""
    leaves, index = labelling.leaves, labelling.index
    # Productions are shifted by one, so that -1, for none, falls in a bin that is dropped.
    n_bins = len(leaves.rules.cost) + 1
    usage = np.zeros((3, n_bins))
    usage[0] = np.bincount(
        leaves.separator[index[graph.u], index[graph.v]] + 1, graph.contrast, n_bins
    )
    sizes = np.bincount(index, graph.sizes, len(leaves)).repeat(leaves.productions.shape[1])
    usage[1] = np.bincount(leaves.productions.ravel() + 1, sizes, n_bins)
    for depth in leaves.instance_depths():
        usage[2] += np.bincount(labelling.instances(graph, depth)[1] + 1, minlength=n_bins)
    return usage[:, 1:]
