"""Fit a grammar's unwritten weights for an objective.

First one boundary for all productions, and one charge for all instances, are found by a line
search. Then every weight follows the direct-loss gradient, on each half of the samples in turn.
That result is kept only if it gains on the halves that it did not see.
"""

from dataclasses import dataclass

import numpy as np

from .._typing import Array
from ..grammar import Grammar
from ..grammar._weights import boundary_ranges, fill_weights, order_boundaries, with_weights
from ._evidence import DEBUG, Evidence

_BOUNDARY, _COST, _EACH = range(3)
_BOUNDARIES = (0.1, 0.4, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0)
_EACHES = (0.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0, 10000.0)
# Scribbles lie away from outlines, so they reward any amount of smoothing. They get no more.
_SCRIBBLE_BOUNDARY = 2.0
_MIN_SAMPLES = 8
_N_STEPS = 6
# The size of the first step in log boundary, in cost and in log each.
_STEP = np.array([[0.5], [0.3], [0.5]])
# The loss, in nats per wrong pixel, by which costs are moved to see how parses respond.
_NUDGE = 0.3


@dataclass(frozen=True)
class Fitted:
    """A grammar with all weights written, and held-out confusion matrices, one per sample."""

    grammar: Grammar
    weights: Array
    confusions: Array


class WeightFitter:
    """Fits the weights that `grammar` leaves unwritten."""

    def __init__(self, grammar: Grammar, evidence: Evidence) -> None:
        self.grammar, self.evidence = grammar, evidence
        self.written = _table(grammar)
        self.free = np.isnan(self.written) & ~np.isnan(_table(fill_weights(grammar)))
        self.least, self.greatest = np.array(boundary_ranges(grammar)).T

    def fit(self) -> Fitted:
        """Run both stages."""
        return self.refined(self.shared())

    def shared(self, boundary: float | None = None) -> Fitted:
        """Search for one boundary and one charge per instance, starting from `boundary`."""
        fitted = self._trial(np.array([[boundary or 1.0], [0.0], [0.0]]))
        if self.free[_EACH].any():
            fitted = self._searched(fitted, _EACH, _EACHES)
        if self.free[_BOUNDARY].any():
            limit = _SCRIBBLE_BOUNDARY if is_scribbled(self.evidence) else np.inf
            fitted = self._searched(fitted, _BOUNDARY, tuple(b for b in _BOUNDARIES if b <= limit))
        return fitted

    def refined(self, start: Fitted) -> Fitted:
        """Give every weight its own value, if held-out samples support that."""
        evidence, n_samples = self.evidence, len(self.evidence.samples)
        if n_samples < _MIN_SAMPLES or is_scribbled(evidence) or not self.free.any():
            return start
        # Neighbouring samples may come from one image, so the halves are not interleaved finely.
        half = np.arange(n_samples) * 4 // n_samples % 2
        confusions, results = np.empty_like(start.confusions), []
        for side in (0, 1):
            seen, unseen = (half == side).nonzero()[0], (half != side).nonzero()[0]
            results.append(self._descended(start.weights, seen, start.confusions[seen]))
            confusions[unseen] = evidence.parse(self._grammar(results[-1]), unseen).confusions
        if not evidence.improves(confusions, start.confusions, errors=1.5):
            return start
        weights = np.mean(results, axis=0)
        return Fitted(self._grammar(weights), weights, confusions)

    def _searched(self, start: Fitted, kind: int, values: tuple[float, ...]) -> Fitted:
        """Move all free weights of one kind along `values`, while the evidence is for it."""
        evidence = self.evidence
        origin = float(start.weights[kind].mean())
        best, best_merit = start, self._merit(start, start)
        for way in ([v for v in values if v > origin], [v for v in values if v < origin][::-1]):
            for value in way:
                weights = start.weights.copy()
                weights[kind] = value
                trial = self._trial(weights)
                merit = self._merit(trial, start)
                if DEBUG:
                    print(
                        "  ",
                        kind,
                        value,
                        np.round(
                            100
                            * np.array(
                                [
                                    merit,
                                    *evidence.gain(trial.confusions, evidence.unsmoothed),
                                    evidence.gain(
                                        trial.confusions, evidence.unsmoothed, "mean_iou"
                                    )[0],
                                ]
                            ),
                            2,
                        ),
                    )
                if merit > best_merit + 1e-9:
                    best, best_merit = trial, merit
                elif evidence.gain(trial.confusions, best.confusions)[0] < -1e-3 or (
                    best is not start
                ):
                    break
            if best is not start:
                break
        return best

    def _merit(self, trial: Fitted, start: Fitted) -> float:
        """Return a cautious gain over `start`, less any harm that smoothing does to mean IoU."""
        evidence = self.evidence
        gain, error = evidence.gain(trial.confusions, start.confusions)
        harm = -evidence.gain(trial.confusions, evidence.unsmoothed, "mean_iou")[0]
        return gain - 0.5 * error - 3 * max(harm, 0.0)

    def _descended(self, weights: Array, which: Array, confusions: Array) -> Array:
        """Follow the direct-loss gradient on the samples `which`."""
        for step in range(_N_STEPS):
            grammar, loss = self._grammar(weights), _NUDGE * self.evidence.loss(confusions)
            better = self.evidence.parse(grammar, which, loss)
            worse = self.evidence.parse(grammar, which, -loss)
            confusions = (better.confusions + worse.confusions) / 2
            # What worse parses use more of should cost more.
            move = _STEP * (1 - step / (_N_STEPS + 1)) * agreement(worse.usage - better.usage)
            move *= self.free
            scaled = weights * np.exp(move)
            scaled[_COST] = weights[_COST] + move[_COST]
            weights = self._allowed(scaled)
        return weights

    def _trial(self, weights: Array) -> Fitted:
        weights = np.broadcast_to(weights, self.written.shape).copy()
        grammar = self._grammar(weights)
        return Fitted(grammar, weights, self.evidence.parse(grammar).confusions)

    def _allowed(self, weights: Array) -> Array:
        """Put back the written weights, and make the others obey the ordering rule."""
        weights = weights.copy()
        weights[_BOUNDARY] = weights[_BOUNDARY].clip(self.least, self.greatest)
        weights = np.where(self.free, weights, np.nan_to_num(self.written))
        weights[_BOUNDARY] = order_boundaries(self.grammar, weights[_BOUNDARY].tolist())
        return weights

    def _grammar(self, weights: Array) -> Grammar:
        # Few digits keep the text readable, and more would be noise.
        rounded = np.vectorize(lambda weight: round(float(f"{weight:.3g}"), 2) + 0.0)(weights)
        return with_weights(self.grammar, *self._allowed(rounded).tolist())


def _table(grammar: Grammar) -> Array:
    """Return the boundaries, costs and eaches as rows, with NaN where there is none."""
    return np.array([[p.boundary, p.cost, p.each] for p in grammar.productions], float).T


def has_unwritten_weights(grammar: Grammar) -> bool:
    """Tell whether there is anything to fit."""
    return fill_weights(grammar) != grammar


def agreement(votes: Array) -> Array:
    """Return, from -1 to 1, how consistently the samples along the first axis vote one way."""
    spread = np.sqrt((votes**2).sum(axis=0))
    z = votes.sum(axis=0) / np.maximum(spread, 1e-6)
    # One standard error is what chance gives.
    scores: Array = np.tanh((z - z.clip(-1, 1)) / 1.5)
    return scores


def is_scribbled(evidence: Evidence) -> bool:
    """Tell whether most pixels are unlabelled, so that the labels say little about outlines."""
    summaries = [sample.summary for sample in evidence.samples]
    return bool(sum(s.areas.sum() for s in summaries) < 0.5 * sum(s.size for s in summaries))
