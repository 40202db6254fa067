"""Fit a grammar's unwritten weights for an objective.

First one boundary for all productions, and one charge for all instances, are found by a line
search. Then every weight follows the direct-loss gradient, on each half of the samples in turn.
That result is kept only if it gains on the halves that it did not see.
"""

from dataclasses import dataclass

import numpy as np

from sklearn_sspn._utils import Array, Workers
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import (
    boundary_ranges,
    fill_weights,
    order_boundaries,
    with_weights,
)
from sklearn_sspn.learning._evidence import Evidence, agreement

_BOUNDARY, _COST, _EACH = range(3)
_BOUNDARIES = np.array([0.1, 0.4, 1, 2, 4, 8, 16, 32, 64])
# Charges per instance, in nats per pixel of a typical region. The search starts from 1,
# as the objective hardly notices the specks and splinters that a low charge counts as objects.
_EACHES = np.array([0.001, 0.01, 0.03, 0.1, 0.3, 1, 2.5])
# Scribbles lie away from outlines, so they reward any amount of smoothing. They get a mild one.
_SCRIBBLE_BOUNDARIES = np.array([0.4, 1, 2])
# With this many samples, the strongest boundary is taken among those that tie within noise.
_MANY_SAMPLES, _TIE = 100, 1e-3
_N_STEPS = 5
# The size of the first step in log boundary, in cost and in log each.
_STEP = np.array([[0.5], [0.3], [0.5]])


@dataclass(frozen=True)
class Fitted:
    """Rows of boundaries, costs and eaches, and held-out confusion matrices, one per sample."""

    weights: Array
    confusions: Array


class FreeWeights:
    """The weights that a grammar leaves unwritten, and the values that they may take."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar, self._written = grammar, _table(grammar)
        self._least, self._greatest = np.array(boundary_ranges(grammar)).T
        self.free = np.isnan(self._written) & ~np.isnan(_table(fill_weights(grammar)))

    def allowed(self, weights: Array) -> Array:
        """Put back the written weights, and make the others obey the ordering rule."""
        weights = np.broadcast_to(weights, self.free.shape).copy()
        weights[_BOUNDARY] = weights[_BOUNDARY].clip(self._least, self._greatest)
        weights = np.where(self.free, weights, np.nan_to_num(self._written))
        weights[_BOUNDARY] = order_boundaries(self._grammar, weights[_BOUNDARY].tolist())
        return weights

    def grammar(self, weights: Array) -> Grammar:
        """Write the weights into the grammar. More than three digits would be noise."""
        rounded = np.vectorize(lambda weight: round(float(f"{weight:.3g}"), 2) + 0.0)(weights)
        return with_weights(self._grammar, *self.allowed(rounded).tolist())


def fit_unwritten(grammar: Grammar, evidence: Evidence, workers: Workers) -> Grammar:
    """Return the grammar with all weights written."""
    space = FreeWeights(grammar)
    return space.grammar(fit_each(space, fit_shared(space, evidence), evidence, workers).weights)


def fit_shared(space: FreeWeights, evidence: Evidence, boundary: float = 1.0) -> Fitted:
    """Search for one charge per instance and one boundary, starting from `boundary`."""
    region = _typical_region(evidence)
    weights = np.array([[boundary], [0.0], [region]])
    fitted = Fitted(weights, evidence.confusions(space.grammar(weights)))
    if space.free[_EACH].any():
        fitted = _line_search(space, fitted, evidence, _EACH, _EACHES * region)
    if space.free[_BOUNDARY].any():
        values = _SCRIBBLE_BOUNDARIES if evidence.is_scribbled else _BOUNDARIES
        fitted = _line_search(space, fitted, evidence, _BOUNDARY, values)
    return fitted


def fit_each(space: FreeWeights, start: Fitted, evidence: Evidence, workers: Workers) -> Fitted:
    """Give every weight its own value, if held-out samples support that, else return `start`."""
    if not (evidence.is_ample and space.free.any()):
        return start
    # Neighbouring samples may come from one image, so the halves are not interleaved finely.
    first = np.arange(len(evidence.samples)) * 4 // len(evidence.samples) % 2 == 0
    halves = (first, ~first)
    jobs = ((evidence.subset(h), start.confusions[h], evidence.subset(~h)) for h in halves)
    results = list(workers.map(_descend, (space, start.weights), jobs, total=2, title="Weights"))
    confusions = np.empty_like(start.confusions)
    for half, result in zip(halves, results, strict=True):
        confusions[~half] = result.confusions
    if not evidence.improves(confusions, start.confusions, errors=2):
        return start
    return Fitted(np.mean([result.weights for result in results], axis=0), confusions)


def _line_search(
    space: FreeWeights, start: Fitted, evidence: Evidence, kind: int, values: Array
) -> Fitted:
    """Try `values` for all free weights of one kind, outwards from the present one."""
    # With few samples, move only as far as the evidence is clear.
    caution = 1.0 if kind == _EACH else min(1.0, 10 / len(evidence.samples))

    def merit(trial: Fitted) -> float:
        gain, error = evidence.gain(trial.confusions, start.confusions)
        # Smoothing can raise accuracy by erasing thin classes, which mean IoU notices.
        harm = -evidence.gain(trial.confusions, evidence.unsmoothed, "mean_iou")[0]
        return gain - caution * error - max(harm, 0.0)

    origin = start.weights[kind, 0]
    best, best_merit = start, merit(start)
    trials: list[tuple[float, float, Fitted]] = []
    for way in (values[values > 1.01 * origin], values[values < origin / 1.01][::-1]):
        n_misses = 0
        for value in way:
            weights = start.weights.copy()
            weights[kind] = value
            trial = Fitted(weights, evidence.confusions(space.grammar(weights)))
            trials.append((value, found := merit(trial), trial))
            if found > best_merit + 1e-9:
                best, best_merit, n_misses = trial, found, 0
            elif (n_misses := n_misses + 1) >= 2 and found < best_merit - 1e-3:
                break
        if best is not start:
            break
    if kind == _BOUNDARY and len(evidence.samples) >= _MANY_SAMPLES and best.weights[kind] > origin:
        # Cells cannot follow every edge, so they understate what strong smoothing gains on pixels.
        for _, found, trial in sorted(trials, key=lambda entry: -entry[0]):
            error = evidence.gain(trial.confusions, best.confusions)[1]
            if found >= best_merit - min(error, _TIE) and found > merit(start):
                return trial
    return best


def _descend(
    shared: tuple[FreeWeights, Array], seen: Evidence, confusions: Array, unseen: Evidence
) -> Fitted:
    """Follow the direct-loss gradient on some samples, and judge the result on others."""
    space, weights = shared
    weights = space.allowed(weights)
    for step in range(_N_STEPS):
        better, worse = seen.nudged(space.grammar(weights), confusions)
        confusions = (better.confusions + worse.confusions) / 2
        # What the worse parses use more of should cost more.
        move = _STEP * (1 - step / (_N_STEPS + 1)) * agreement(worse.usage - better.usage)
        if not (move * space.free).any():
            break
        moved = weights * np.exp(move)
        moved[_COST] = weights[_COST] + move[_COST]
        weights = space.allowed(moved)
    return Fitted(weights, unseen.confusions(space.grammar(weights)))


def _typical_region(evidence: Evidence) -> float:
    """Return the mean size of a connected region, for the median class."""
    areas = np.sum([sample.summary.areas for sample in evidence.samples], axis=0)
    counts = np.sum([sample.summary.n_regions for sample in evidence.samples], axis=0)
    return float(np.quantile(areas[counts > 0] / counts[counts > 0], 0.5, method="lower"))


def _table(grammar: Grammar) -> Array:
    """Return the boundaries, costs and eaches as rows, with NaN where there is none."""
    return np.array([[p.boundary, p.cost, p.each] for p in grammar.productions], float).T
