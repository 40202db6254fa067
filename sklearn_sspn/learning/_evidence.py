"""Compare grammars on held-out samples, for an objective."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_sspn._data import confusion_scores
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.inference._internal import Rules, rules_for
from sklearn_sspn.learning._samples import Outcome, Sample, parse_samples

OBJECTIVES = {"accuracy": confusion_scores.accuracy, "mean_iou": confusion_scores.mean_iou}
_N_RESAMPLES = 200
# The loss, in nats per wrong pixel, by which costs are moved to see how parses respond.
_NUDGE = 0.3
# Fewer samples than this cannot be halved, and so support one shared boundary only.
_MIN_SAMPLES = 8


@dataclass(frozen=True)
class Evidence:
    """Samples, and the objective by which parses of them are judged."""

    samples: list[Sample]
    classes: list[Any]
    class_names: Mapping[Any, str] | None
    objective: str
    class_weights: Array

    @cached_property
    def unsmoothed(self) -> Array:
        """Each sample's confusion matrix for the classifier alone."""
        return np.array([s.confusion(s.graph.costs.argmin(axis=1)) for s in self.samples])

    @property
    def is_scribbled(self) -> bool:
        """Whether most pixels are unlabelled, so that the labels say little about outlines."""
        summaries = [sample.summary for sample in self.samples]
        return bool(sum(s.areas.sum() for s in summaries) < 0.5 * sum(s.size for s in summaries))

    @property
    def is_ample(self) -> bool:
        """Whether the samples can support more than one shared boundary."""
        return len(self.samples) >= _MIN_SAMPLES and not self.is_scribbled

    def subset(self, chosen: Array) -> "Evidence":
        """Return the evidence of the samples where `chosen` is true."""
        return replace(self, samples=[self.samples[i] for i in chosen.nonzero()[0]])

    def confusions(self, grammar: Grammar) -> Array:
        """Return each sample's confusion matrix under `grammar`."""
        return parse_samples(self.samples, self._rules(grammar)).confusions

    def nudged(self, grammar: Grammar, confusions: Array) -> tuple[Outcome, Outcome]:
        """Parse with the costs moved towards the truth, and away from it.

        What the second parses use more of than the first is the gradient of the objective near
        `confusions`, as in direct loss minimisation (McAllester, Hazan and Keshet, NIPS 2010).
        """
        rules, loss = self._rules(grammar), _NUDGE * self._loss(confusions)
        return parse_samples(self.samples, rules, loss), parse_samples(self.samples, rules, -loss)

    def gain(self, new: Array, old: Array, objective: str | None = None) -> tuple[float, float]:
        """Return the gain between per-sample confusions, and its paired bootstrap error."""
        objective, n = objective or self.objective, len(new)
        resamples = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), _N_RESAMPLES)
        draws = np.vstack([np.ones(n), resamples])
        weights = self.class_weights[:, None] if objective == self.objective else 1.0
        after, before = (
            OBJECTIVES[objective](np.tensordot(draws, confusions, 1) * weights)
            for confusions in (new, old)
        )
        gains = after - before
        return float(gains[0]), float(gains[1:].std())

    def improves(self, new: Array, old: Array, errors: float) -> bool:
        """Tell whether the objective gains by `errors` standard errors, and mean IoU holds."""
        gain, error = self.gain(new, old)
        # The bootstrap understates the error of a few samples.
        error *= 1 + 4 / len(new)
        return gain > errors * error + 1e-9 and self.gain(new, old, "mean_iou")[0] > -1e-3

    def matches(self, new: Array, old: Array, leeway: tuple[float, float]) -> bool:
        """Tell whether accuracy and mean IoU each fall by no more than noise and its `leeway`."""
        results = [self.gain(new, old, objective) for objective in OBJECTIVES]
        return all(g >= -min(2 * e, most) for (g, e), most in zip(results, leeway, strict=True))

    def _rules(self, grammar: Grammar) -> Rules:
        return rules_for(grammar, self.classes, self.class_names)

    def _loss(self, confusions: Array) -> Array:
        """Return the objective's loss per pixel by true and predicted class, near `confusions`."""
        confusion = confusions.sum(axis=0) * self.class_weights[:, None]
        wrong = 1 - np.eye(len(confusion))
        if self.objective == "mean_iou":
            union = np.maximum(confusion_scores.unions(confusion), 1e-100)
            present = confusion.sum(axis=1) > 0
            # A miss takes a pixel from one class's intersection, and adds one to another's union.
            miss, extra = present / union, present * np.diag(confusion) / union / union
            wrong *= miss[:, None] + extra
        wrong *= self.class_weights[:, None]
        typical = (confusion * wrong).sum() / max((confusion * (wrong > 0)).sum(), 1e-100)
        loss: Array = wrong / (typical or wrong.max() or 1.0)
        return loss


def check_objective(objective: str) -> None:
    """Refuse an unknown objective."""
    if not isinstance(objective, str) or objective not in OBJECTIVES:
        raise ValueError(f"objective={objective!r} is unknown. Use one of {tuple(OBJECTIVES)}.")


def agreement(votes: Array) -> Array:
    """Return, from -1 to 1, how consistently the samples along the first axis vote one way."""
    z = votes.sum(axis=0) / np.maximum(np.sqrt((votes**2).sum(axis=0)), 1e-6)
    # One standard error is what chance gives.
    scores: Array = np.tanh((z - z.clip(-1, 1)) / 1.5)
    return scores
