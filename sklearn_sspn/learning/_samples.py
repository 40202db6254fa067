"""Held-out class costs and true labels on coarse graphs, on which grammars are tried."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_sspn._data import IGNORED
from sklearn_sspn._utils import Array
from sklearn_sspn.inference._internal import (
    Graph,
    Grid,
    Labelling,
    Rules,
    merge_cells,
    parse_cells,
    pixel_cells,
    spread,
    sum_rows,
)
from sklearn_sspn.learning._shapes import MaskSummary

# Coarser cells cannot follow the image's edges, and so understate what smoothing gains.
_PIXELS_PER_CELL = 15
_MIN_CELLS = 500
# Cells are merged as if boundaries were this weak, so that thin structures keep their own.
_WEAK_BOUNDARY = 3.0


@dataclass(frozen=True)
class Sample:
    """A piece of an image as a graph, with the labelled pixels of each class in each node."""

    graph: Graph
    truth: Array
    weight: float
    summary: MaskSummary

    @classmethod
    def of(cls, grid: Grid, truth: Array, weight: float, objective: str) -> "Sample":
        """Coarsen one piece, whose `truth` holds class numbers."""
        # Mean IoU is won with class biases, which move only the pixels that are in doubt.
        doubt = _doubt(grid.costs) if objective == "mean_iou" else np.zeros(truth.shape, np.int8)
        cells, n_cells = pixel_cells(grid, _WEAK_BOUNDARY, doubt)
        graph, n_classes = grid.contract(cells, n_cells), grid.costs.shape[-1]
        labelled = truth != IGNORED
        pairs = cells[labelled].astype(np.intp) * n_classes + truth[labelled]
        counts = np.bincount(pairs, minlength=n_cells * n_classes).reshape(n_cells, n_classes)
        doubt, enough = (
            spread(doubt, cells, n_cells),
            max(_MIN_CELLS, truth.size / _PIXELS_PER_CELL),
        )
        while len(graph) > enough:
            groups, n_groups = merge_cells(graph, _WEAK_BOUNDARY, doubt)
            if n_groups > 0.9 * len(graph):
                if len(graph) < 3 * enough or not doubt.any():
                    break
                doubt = np.zeros_like(doubt)
            doubt = spread(doubt, groups, n_groups)
            graph, counts = graph.contract(groups, n_groups), sum_rows(counts, groups, n_groups)
        return cls(graph, counts.astype(np.float32), weight, MaskSummary.of(truth, n_classes))

    def confusion(self, predicted: Array) -> Array:
        """Return the weighted confusion matrix of one class per node."""
        return self.weight * sum_rows(self.truth, predicted, self.truth.shape[1]).T


@dataclass(frozen=True)
class Outcome:
    """How parses of samples turned out. Every array has one row per sample.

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


def parse_samples(samples: list[Sample], rules: Rules, loss: Array | None = None) -> Outcome:
    """Parse each sample, adding ``loss[true, predicted]`` to the cost of each labelled pixel."""
    rows = []
    for sample in samples:
        graph, n = sample.graph, sample.truth.shape[1]
        if loss is not None:
            graph = replace(graph, costs=graph.costs + sample.truth @ loss)
        labelling = parse_cells(graph, rules).labelling
        predicted = labelling.leaves.column[labelling.index]
        pairs = predicted[graph.u] * n + predicted[graph.v]
        outlines = sample.weight * np.bincount(pairs, graph.contrast, n * n).reshape(n, n)
        usage = sample.weight * _usage(graph, labelling)
        rows.append((sample.confusion(predicted), usage, outlines + outlines.T))
    return Outcome(*(np.array(column) for column in zip(*rows, strict=True)))


def _doubt(costs: Array) -> Array:
    """Grade each pixel by how close its second class comes to its first."""
    ranked = np.partition(costs, min(1, costs.shape[-1] - 1), axis=-1)[..., :2]
    grades: Array = np.digitize(np.ptp(ranked, axis=-1), [2.0, 1.2, 0.6])
    return grades.astype(np.int8)


def _usage(graph: Graph, labelling: Labelling) -> Array:
    """Return the derivative of a parse's energy by each production's boundary, cost and each."""
    leaves, index = labelling.leaves, labelling.index
    # Productions are shifted by one, so that -1, for none, falls in a bin that is dropped.
    n_bins = len(leaves.rules.cost) + 1
    usage = np.zeros((3, n_bins))
    separators = leaves.separator[index[graph.u], index[graph.v]]
    usage[0] = np.bincount(separators + 1, graph.contrast, n_bins)
    sizes = np.bincount(index, graph.sizes, len(leaves)).repeat(leaves.productions.shape[1])
    usage[1] = np.bincount(leaves.productions.ravel() + 1, sizes, n_bins)
    for depth in leaves.instance_depths():
        usage[2] += np.bincount(labelling.instances(graph, depth)[1] + 1, minlength=n_bins)
    return usage[:, 1:]
