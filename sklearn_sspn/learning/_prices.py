"""Find how much evidence should defeat a learned rule, and how much should bring a warning.

Both are a `Price` that lies well above every region that held-out parses were right to overrule.
Many prices do, since one per pixel can stand in for one per region. The one is taken that lets the
smallest region through, among those of which the classifier is as sure as it usually is.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sklearn_sspn._data import IGNORED
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import rules_of
from sklearn_sspn.inference._internal import Price, Problem
from sklearn_sspn.learning._contrast import Contrast
from sklearn_sspn.learning._held_out import Evaluator

# In nats: what a pixel gains if the classifier is 99% sure of it, and the margins that are tried.
_SURE, _MARGINS = math.log(99), (0.5, 1.0, 1.5, 2.0)
# New images hold worse mistakes than a few held-out ones do, even if those hold none.
_SAFETY = 2.0
# The least evidence for a warning and for an exception: about 5 and 15 pixels at 99%.
_LEAST_WARNED, _LEAST_EXCEPTED = 20.0, 60.0
# No rule may cost a training image this share of a class, if the classifier is sure of it.
_MUCH_OF_A_CLASS = 0.25
_COMMENT = (
    "A region breaks the learned rules if the classifier prefers it by more than exception, plus "
    "margin for each pixel. Delete exception to make the rules absolute."
)


def with_price(
    evaluator: Evaluator, grammar: Grammar, contrast: Contrast, written: Grammar | None
) -> Grammar:
    """Let a fitted grammar's rules give way, unless the user has `written` any, or a price."""
    first, *others = grammar.productions
    if not rules_of(grammar) or first.exception is not None or (written and rules_of(written)):
        return grammar

    def measure(i: int) -> tuple[Array, Array]:
        return _wrong_patches(evaluator, i, grammar, contrast), _true_patches(evaluator, i, grammar)

    results = evaluator.map(measure, range(len(evaluator.images)))
    (sizes, gains), (true_sizes, true_gains) = map(np.hstack, zip(*results, strict=True))
    strongest = [(gains - margin * sizes).max(initial=0) for margin in _MARGINS]
    once, margin = _above(strongest, _LEAST_EXCEPTED, evaluator)
    spare = true_gains - margin * true_sizes
    once = min(once, _rounded(spare[spare > _SAFETY * _LEAST_WARNED].min(initial=np.inf) / _SAFETY))
    comment = f"{first.comment or ''} {_COMMENT}"
    return Grammar([replace(first, exception=once, margin=margin, comment=comment), *others])


def _wrong_patches(evaluator: Evaluator, i: int, grammar: Grammar, contrast: Contrast) -> Array:
    """Return the sizes and the gains of the regions that rules rightly overrule in an image."""
    parse, truth = evaluator.parse(i, grammar, contrast), evaluator.images[i].truth.ravel()
    patches = evaluator.problem(i, contrast).patches(parse)
    numbers, n_bins = patches.numbers() + 1, len(patches.sizes) + 1
    labelled, with_rules, without = (
        np.bincount(numbers[marked], minlength=n_bins)[1:]
        for marked in (
            truth != IGNORED,
            truth == evaluator.numbers(parse).ravel(),
            truth == patches.classes(),
        )
    )
    return np.array([patches.sizes, patches.gains])[:, (labelled > 0) & (with_rules >= without)]


def _true_patches(evaluator: Evaluator, i: int, grammar: Grammar) -> Array:
    """Do the same for the large true regions that rules would take from a perfect classifier."""
    truth, task = evaluator.images[i].truth, evaluator.task
    if task.masks.are_partial:
        return np.empty((2, 0))
    costs = np.float32(_SURE) * (truth[..., None] != np.arange(len(task.classes)))
    problem = Problem(costs, np.zeros((truth.ndim, *truth.shape), np.float32), truth != IGNORED)
    patches = problem.patches(problem.parse(grammar, np.array(task.classes), task.class_names))
    numbers, truth = patches.numbers(), truth.ravel()
    shares = 1 / np.bincount(truth - IGNORED)[truth[numbers >= 0] - IGNORED]
    is_large = np.bincount(numbers[numbers >= 0], shares, len(patches.sizes)) >= _MUCH_OF_A_CLASS
    return np.array([patches.sizes, patches.gains])[:, is_large]


def fit_warning(evaluator: Evaluator, grammar: Grammar, contrast: Contrast) -> Price:
    """Return the evidence past which a region that is overruled deserves a warning."""

    def measure(i: int) -> list[float]:
        image, parse = evaluator.images[i], evaluator.parse(i, grammar, contrast)
        truth, parsed = image.truth.ravel(), evaluator.numbers(parse).ravel()
        costs, strongest = image.costs.reshape(len(truth), -1), []
        for margin in _MARGINS:
            pixels, regions, evidence = evaluator.problem(i, contrast).sure_regions(parse, margin)
            votes = 1.0 * (truth[pixels] == parsed[pixels])
            votes -= truth[pixels] == costs[pixels].argmin(axis=1)
            strongest.append(evidence[np.bincount(regions, votes) >= 0].max(initial=0))
        return strongest

    strongest = np.max(evaluator.map(measure, range(len(evaluator.images))), axis=0)
    return _above(strongest, _LEAST_WARNED, evaluator)


def _above(evidence: Iterable[float], least: float, evaluator: Evaluator) -> Price:
    """Choose a price, from the most that a wrong region gains beyond each of the margins."""
    pairs = zip(evidence, _MARGINS, strict=True)
    prices = (Price(_rounded(max(_SAFETY * most, least)), margin) for most, margin in pairs)
    task = evaluator.task
    usual = evaluator.margin([k for k in range(len(task.classes)) if k != task.masks.outside])
    return max(prices, key=lambda price: (min(usual, _SURE) - price.margin) / price.once)


def _rounded(value: float) -> float:
    return float(f"{min(value, 1e12):.2g}")
