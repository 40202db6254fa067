"""Choose a grammar's structure: the best proposal that held-out samples support, or else flat."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn_sspn._utils import Array, Workers
from sklearn_sspn.grammar import Grammar, Repeated
from sklearn_sspn.grammar._internal import flat_grammar
from sklearn_sspn.learning._evidence import Evidence, agreement
from sklearn_sspn.learning._proposals import (
    Tree,
    propose_exclusions,
    propose_hierarchy,
    propose_instances,
    write_grammar,
)
from sklearn_sspn.learning._weights import FreeWeights, fit_each, fit_shared

# The most that a structure may lose to the flat grammar within noise, in accuracy and mean IoU.
_LEEWAY = (0.002, 0.002)
# An exclusion moves whole images between classes, so its score is noisy; but one that holds in
# this many masks is a fact about the data.
_PROVEN_SAMPLES, _PROVEN_LEEWAY = 100, (0.005, 0.025)


def learn_structure(evidence: Evidence, workers: Workers) -> Grammar:
    """Return a grammar with fitted weights."""
    names = evidence.classes, evidence.class_names
    space = FreeWeights(flat_grammar(*names))
    plain = fit_shared(space, evidence)
    best = fit_each(space, plain, evidence, workers)
    grammar = flat = space.grammar(best.weights)
    if not evidence.is_ample:
        return flat

    for tree, holds_up in _from_masks(evidence):
        space = FreeWeights(write_grammar(tree, *names))
        start = fit_shared(space, evidence, boundary=plain.weights[0, 0])
        if holds_up(start.confusions, plain.confusions):
            fitted = fit_each(space, start, evidence, workers)
            if holds_up(fitted.confusions, best.confusions):
                best, grammar = fitted, space.grammar(fitted.weights)

    # A hierarchy is read off the errors on these same samples, so it must win clearly.
    if grammar is flat:
        better, worse = evidence.nudged(flat, best.confusions)
        groups = propose_hierarchy(agreement(worse.outlines - better.outlines))
        if groups is not None:
            space = FreeWeights(write_grammar(groups, *names))
            fitted = fit_each(space, plain, evidence, workers)
            if evidence.improves(fitted.confusions, best.confusions, errors=2):
                grammar = space.grammar(fitted.weights)
    return flat if grammar is flat else _without_idle_wrappers(grammar)


def _from_masks(evidence: Evidence) -> Iterator[tuple[Tree, Callable[[Array, Array], bool]]]:
    """Yield proposals, each with the test that it must pass against the best grammar so far.

    What the masks show beyond doubt need only parse as well. Anything else must parse better.
    """
    summaries = [sample.summary for sample in evidence.samples]
    if (tree := propose_exclusions(summaries)) is not None:
        leeway = _PROVEN_LEEWAY if len(summaries) >= _PROVEN_SAMPLES else _LEEWAY
        yield tree, partial(evidence.matches, leeway=leeway)
    if (tree := propose_instances(summaries, separate=True)) is not None:
        yield tree, partial(evidence.matches, leeway=_LEEWAY)
    elif (tree := propose_instances(summaries, separate=False)) is not None:
        yield tree, partial(evidence.improves, errors=2)


def _without_idle_wrappers(grammar: Grammar) -> Grammar:
    """Write a class in place of its wrapper where that has no cost."""
    idle: dict[Any, Any] = {
        p.head: p.body[0]
        for p in grammar.productions
        if p.body[0] in grammar.terminals and not p.cost
    }

    def direct(item: Any) -> Any:
        return Repeated(direct(item.symbol)) if isinstance(item, Repeated) else idle.get(item, item)

    kept = [p for p in grammar.productions if p.head not in idle]
    return Grammar([replace(p, body=tuple(map(direct, p.body))) for p in kept])
