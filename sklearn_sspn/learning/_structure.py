"""Choose a grammar's structure: the best proposal that held-out samples support, or else flat."""

from dataclasses import replace

import numpy as np

from ..grammar import Grammar, Repeated
from ..grammar._build import flat_grammar
from ._evidence import DEBUG, Evidence
from ._proposals import propose_exclusions, propose_hierarchy, propose_instances, write_grammar
from ._weights import Fitted, WeightFitter, agreement, is_scribbled

_MIN_SAMPLES = 8


def learn_structure(evidence: Evidence) -> Grammar:
    """Return a grammar with fitted weights."""
    classes, class_names = evidence.classes, evidence.class_names
    fitter = WeightFitter(flat_grammar(classes, class_names), evidence)
    plain = fitter.shared()
    best = flat = fitter.refined(plain)
    if len(evidence.samples) < _MIN_SAMPLES or is_scribbled(evidence):
        return flat.grammar

    boundary = plain.grammar.productions[0].boundary
    summaries = [sample.summary for sample in evidence.samples]
    # What the masks themselves show needs less proof than what was read off the errors.
    for tree in (propose_exclusions(summaries), propose_instances(summaries)):
        if DEBUG:
            print(tree)
        if tree is None:
            continue
        fitter = WeightFitter(write_grammar(tree, classes, class_names), evidence)
        start = fitter.shared(boundary)
        if evidence.improves(start.confusions, plain.confusions, errors=0):
            fitted = fitter.refined(start)
            if evidence.improves(fitted.confusions, best.confusions, errors=0.5):
                best = fitted
    if best is flat and (tree := propose_hierarchy(_dearer(flat, evidence))) is not None:
        if DEBUG:
            print(tree)
        fitter = WeightFitter(write_grammar(tree, classes, class_names), evidence)
        weights = np.zeros(fitter.written.shape)
        weights[0] = boundary
        fitted = fitter.refined(Fitted(plain.grammar, weights, plain.confusions))
        if evidence.improves(fitted.confusions, flat.confusions, errors=2):
            best = fitted
    return flat.grammar if best is flat else _without_idle_wrappers(best.grammar)


def _dearer(flat: Fitted, evidence: Evidence) -> np.ndarray:
    """Find how clearly the outline between each two classes should cost more than it does."""
    loss = 0.3 * evidence.loss(flat.confusions)
    better, worse = (evidence.parse(flat.grammar, loss=sign * loss) for sign in (1, -1))
    return agreement(worse.outlines - better.outlines)


def _without_idle_wrappers(grammar: Grammar) -> Grammar:
    """Write a class in place of its wrapper where that has no cost."""
    idle = {
        p.head: p.body[0]
        for p in grammar.productions[1:]
        if p.body[0] in grammar.terminals and len(p.body) == 1 and not p.cost
    }

    def direct(item: object) -> object:
        if isinstance(item, Repeated):
            return Repeated(idle.get(item.symbol, item.symbol))
        return idle.get(item, item)

    kept = [p for p in grammar.productions if p.head not in idle]
    return Grammar([replace(p, body=tuple(map(direct, p.body))) for p in kept])
