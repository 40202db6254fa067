"""Merge fragments into objects, by a rule that is learned from fragments whose objects are known.

The rule is a logistic regression on the cues of a seam. It is trained on the seams that come up as
merging goes on, as in Nunez-Iglesias et al., doi:10.1371/journal.pone.0071715.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from sklearn_sspn._objects._fragments import CUES, Fragments
from sklearn_sspn._objects._matching import overlaps
from sklearn_sspn._utils import Array, kernel

# The rule before any evidence, as log odds of two objects: a clear waist, dip or gap parts them.
_PRIOR = {"constant": -4.0, "waist": 1.5, "dip": 1.5, "gap": 1.0, "smaller": 1.0, "rounder": 1.0}
_PRIOR_WEIGHT = 3.0
# The surest merges come first, so that doubtful ones are judged between large fragments.
_STAGES = (-6.0, -4.0, -2.0, -1.0)
_MOST_ROUNDS = 200
_N_PASSES = 3
_UNKNOWN = -1


class TrainingGraph(NamedTuple):
    """An image's fragments, the true object of each, and the image's weight."""

    fragments: Fragments
    owners: Array
    weight: float

    @classmethod
    def of(
        cls, fragments: Fragments, basins: Array, truth: Array, weight: float
    ) -> "TrainingGraph":
        """Give each fragment the object that holds most of it, 0 for none, or _UNKNOWN."""
        inside = basins > 0
        table = overlaps(basins[inside], truth[inside] + 1)
        order = np.argsort(table.data, kind="stable")
        owners = np.full(len(fragments), _UNKNOWN)
        owners[table.row[order] - 1] = table.col[order] - 1
        return cls(fragments, owners, weight)


@dataclass(frozen=True)
class Merger:
    """A rule for which fragments are of one object.

    Attributes
    ----------
    weights : ndarray of shape (len(CUES),)
        They turn the cues of a seam into the log odds that it lies between two objects.
    typical_size : float
        The size that the cues compare with, in the finest pixels.
    """

    weights: Array
    typical_size: float

    @classmethod
    def untrained(cls, typical_size: float) -> "Merger":
        """Return the rule that holds until masks show otherwise."""
        return cls(np.array([_PRIOR.get(cue, 0.0) for cue in CUES]), typical_size)

    @classmethod
    def fit(cls, lessons: Sequence[TrainingGraph], typical_size: float) -> "Merger":
        """Learn from the seams that come up under the prior rule, and then under the learned."""
        merger, rows = cls.untrained(typical_size), []
        prior = merger.weights
        for _ in range(_N_PASSES):
            rows += [merger._seams(lesson) for lesson in lessons]
            cues, is_parted, weights = map(np.concatenate, zip(*rows, strict=True))
            weights *= len(lessons) / len(rows)
            merger = cls(_regress(cues, is_parted, weights, prior), typical_size)
        return merger

    def shrunk(self, share: float) -> "Merger":
        """Keep only a share of what was learned."""
        prior = self.untrained(self.typical_size).weights
        return replace(self, weights=prior + share * (self.weights - prior))

    def shifted(self, by: float) -> "Merger":
        """Add to the log odds of every seam."""
        return replace(self, weights=self.weights + by * (np.array(CUES) == "constant"))

    def groups(
        self, fragments: Fragments, watch: Callable[[Fragments, Array, Array], None] | None = None
    ) -> Array:
        """Return the object of each fragment, numbered from 0."""
        groups, stages = np.arange(len(fragments)), list(_STAGES)
        for _ in range(_MOST_ROUNDS):
            cues = fragments.cues(self.typical_size)
            odds = cues @ self.weights
            if watch is not None:
                watch(fragments, cues, groups)
            if not (odds < 0).any():
                break
            while stages and odds.min() >= stages[0]:
                del stages[0]
            merged = _pair_off(fragments, odds, stages[0] if stages else 0.0)
            groups, fragments = merged[groups], fragments.merged(merged)
        return groups

    def _seams(self, lesson: TrainingGraph) -> tuple[Array, Array, Array]:
        """Return the cues of the seams that come up, the right answers, and what they matter."""
        rows, sizes = [], lesson.fragments.sizes
        whole = np.bincount(lesson.owners + 1, sizes, 1)

        def watch(fragments: Fragments, cues: Array, groups: Array) -> None:
            table = overlaps(groups + 1, lesson.owners + 1, sizes)
            order = np.argsort(table.data, kind="stable")
            owners, shares = np.zeros(len(fragments), int), np.zeros(len(fragments))
            owners[table.row[order] - 1] = table.col[order] - 1
            shares[table.row[order] - 1] = (table.data / whole[table.col])[order]
            a, b = owners[fragments.ends.T]
            known = (a > 0) & (b > 0)
            matter = np.minimum(3 * shares[fragments.ends].min(axis=1), 1)
            rows.append((cues[known], (a != b)[known], matter[known]))

        self.groups(lesson.fragments, watch)
        cues, is_parted, matter = map(np.concatenate, zip(*rows, strict=True))
        # A seam that outlasts a round is still one example.
        _, first = np.unique(cues @ np.sqrt(np.arange(2.0, 2 + len(CUES))), return_index=True)
        return cues[first], is_parted[first], matter[first] * lesson.weight


def _pair_off(fragments: Fragments, odds: Array, limit: float) -> Array:
    """Let fragments join their likeliest neighbours, but in no chains. Return the new numbers."""
    order = np.flatnonzero(odds < limit)
    order = order[np.argsort(odds[order], kind="stable")]
    return _join(fragments.ends[order], np.ascontiguousarray(fragments.sizes))


@kernel()
def _join(ends: Array, sizes: Array) -> Array:
    """Go through the seams in order. The smaller end joins the larger, if neither has moved."""
    target = np.arange(len(sizes))
    is_busy, grown = np.zeros(len(sizes), np.bool_), np.zeros(len(sizes))
    for i in range(len(ends)):
        small, large = ends[i, 0], ends[i, 1]
        if sizes[small] > sizes[large]:
            small, large = large, small
        if not is_busy[small] and target[large] == large and grown[large] < sizes[large] / 2:
            target[small], is_busy[large] = large, True
            grown[large] += sizes[small]
        is_busy[small] = True
    numbers: Array = (np.cumsum(target == np.arange(len(sizes))) - 1)[target]
    return numbers


def _regress(cues: Array, is_parted: Array, weights: Array, prior: Array) -> Array:
    """Fit a logistic regression whose penalty draws it towards `prior`, and not towards 0."""

    def loss(values: Array) -> tuple[float, Array]:
        odds, change = cues @ values, values - prior
        total = weights @ (np.logaddexp(0, odds) - is_parted * odds)
        slopes = (weights * (expit(odds) - is_parted)) @ cues
        return total + _PRIOR_WEIGHT * change @ change / 2, slopes + _PRIOR_WEIGHT * change

    found: Array = minimize(loss, prior, jac=True, method="L-BFGS-B").x
    return found
