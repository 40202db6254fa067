"""A coordinate search for a grammar's weights, its contrast and its structure.

It starts from mild smoothing, and from the class biases that would suit calibrated costs. It then
adjusts one coordinate at a time with `line_search`, and keeps what `improves` the held-out score.
The weights that all productions share come first. Then come the structures that the masks suggest,
and the boundaries of single productions, which must gain more than the noise between images.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from sklearn_sspn._utils import Array, report_progress
from sklearn_sspn.grammar import Grammar, Repeated
from sklearn_sspn.grammar._internal import (
    Symbol,
    boundary_ranges,
    fill_weights,
    flat_grammar,
    order_boundaries,
    resolve_terminals,
    symbol_of,
    with_weights,
)
from sklearn_sspn.learning._contrast import Contrast
from sklearn_sspn.learning._held_out import Agreement, Evaluator, GrammarTask, work
from sklearn_sspn.learning._structure import (
    PROPOSERS,
    Branch,
    Proposal,
    Tree,
    without_zero_cost_wrappers,
    write_grammar,
)

# Smaller differences in the score are ties. Chasing them would fit the held-out images too closely.
_TOLERANCE = 1e-3
# A rule that the masks prove may lose this much, if that is within noise.
_LEEWAY = 0.01
_FIRST_SMOOTHING, _LEAST_SMOOTHING = 2.0, 0.05
# Strong smoothing erases what the classifier is less sure of. A few images do not show how unsure
# it can be on new ones, so the limit grows with the masks. Scribbled masks count less.
_MOST_SMOOTHING, _SMOOTHING_PER_MASK, _SMOOTHING_PER_SCRIBBLE = (5.0, 50.0), 1.6, 0.2
_MOST_BIAS = 2.6
# Charges per instance, in nats per pixel of a typical region.
_EACHES = (0.004, 0.016, 0.06, 0.25, 1.0)
# The search stops after this much work, but gets a number of trials within these bounds.
_WORK, _TRIALS = 2.4e7, (24, 80)
# Only hundreds of classes reach this.
_MOST_WORK = 2e8


@dataclass(frozen=True)
class Scored:
    """A score on held-out images. Its `jackknife`, if known, leaves out each part in turn."""

    score: float
    jackknife: Array = field(default_factory=lambda: np.zeros(1), kw_only=True)


Point = TypeVar("Point", bound=Scored)


def improves(new: Scored, old: Scored, n_errors: float = 0, tolerance: float = _TOLERANCE) -> bool:
    """Tell whether the score gains more than `tolerance` plus so many standard errors.

    With a negative `n_errors`, tell whether it loses no more than that, nor more than _LEEWAY.
    """
    differences = new.jackknife - old.jackknife
    noise = n_errors * float(differences.std() * np.sqrt(len(differences) - 1))
    least_gain = tolerance + noise if n_errors >= 0 else -tolerance - min(-noise, _LEEWAY)
    return new.score > old.score + least_gain


def line_search(
    start: Point,
    directions: Iterable[Iterable[Point]],
    n_errors: float = 0,
    tolerance: float = _TOLERANCE,
    patience: int = 2,
) -> Point:
    """Return the best point that `improves` on `start`, from the first direction that has one.

    A direction yields ever more distant points, and should score them lazily. It is left when the
    score falls, or after `patience` ties.
    """
    best = start
    for direction in directions:
        highest, n_ties = start.score, 0
        for point in direction:
            if improves(point, best, 0, tolerance) and improves(point, start, n_errors, tolerance):
                best = point
            n_ties = n_ties + 1 if point.score < highest + tolerance else 0
            if point.score < highest - tolerance or n_ties >= patience:
                break
            highest = max(highest, point.score)
        if best is not start:
            break
    return best


BOUNDARY, COST, EACH = range(3)


@dataclass(frozen=True)
class Coordinates:
    """A point of the search.

    Attributes
    ----------
    smoothing : float
        The boundary that all productions share, for a contrast of unit strength.
    bias : float
        Multiplies the class biases.
    each : float
        The charge that all instances share.
    factors : dict
        What multiplies a production's boundary, by the production's number.
    """

    contrast: Contrast
    smoothing: float
    bias: float
    each: float = 0.0
    factors: dict[int, float] = field(default_factory=dict)


class FreeWeights:
    """A grammar with unwritten weights, which a `Coordinates` fills in.

    Attributes
    ----------
    free : ndarray of shape (3, n_productions)
        Which boundaries, costs and eaches apply and are unwritten.
    """

    def __init__(self, grammar: Grammar, task: GrammarTask, biases: Array) -> None:
        self.grammar, self._written = grammar, _table(grammar)
        self._least, self._greatest = np.array(boundary_ranges(grammar)).T
        self.free = np.isnan(self._written) & ~np.isnan(_table(fill_weights(grammar)))
        self._columns = resolve_terminals(grammar, task.classes, task.class_names)
        self._below: dict[Symbol, set[int]] = {t: {k} for t, k in self._columns.items()}
        for head in reversed(grammar.nonterminals):
            items = (item for p in grammar.productions_of(head) for item in p.body)
            self._below[head] = set(self.classes_of(items))
        self._costs, self._biases = self._spread(biases)

    def classes_of(self, items: Iterable[Symbol | Repeated]) -> list[int]:
        """List the class numbers that some constituents can produce."""
        return sorted({k for item in items for k in self._below[symbol_of(item)]})

    def fill(self, point: Coordinates, most_smoothing: float) -> Grammar:
        """Write the weights to two digits, and so that they obey the ordering rule."""
        shared = point.smoothing / point.contrast.strength
        weights = np.array([[shared], [0.0], [point.each]]).repeat(self.free.shape[1], axis=1)
        weights[BOUNDARY, list(point.factors)] *= list(point.factors.values())
        weights[BOUNDARY] = weights[BOUNDARY].clip(0, most_smoothing / point.contrast.strength)
        weights[COST] = point.bias * self._costs
        weights = _two_digits(weights)
        weights[BOUNDARY] = weights[BOUNDARY].clip(self._least, self._greatest)
        weights = np.where(self.free, weights, np.nan_to_num(self._written))
        weights[BOUNDARY] = order_boundaries(self.grammar, weights[BOUNDARY].tolist())
        biases = [p.bias for p in self.grammar.productions]
        for number, shares in self._biases.items():
            values = _two_digits(point.bias * shares)
            biases[number] = tuple(values.tolist()) if values.any() else None
        boundaries, costs, eaches = weights.tolist()
        return with_weights(self.grammar, boundaries, costs, eaches, biases)

    def separated_classes(self) -> dict[int, tuple[int, ...]]:
        """Map each production with a free boundary to the classes that it separates."""
        numbers = np.flatnonzero(self.free[BOUNDARY]).tolist()
        return {n: tuple(self.classes_of(self.grammar.productions[n].body)) for n in numbers}

    def _spread(self, biases: Array) -> tuple[Array, dict[int, Array]]:
        """Give each class its bias, as its production's ``cost``, or ``bias`` if it has company."""
        by_constituent: dict[int, Array] = {}
        productions, costs = self.grammar.productions, np.zeros(self.free.shape[1])
        rank = {head: i for i, head in enumerate(self.grammar.nonterminals)}
        paid: dict[Symbol, float] = {}
        for number in sorted(range(len(costs)), key=lambda n: rank[productions[n].head]):
            head, body = productions[number].head, list(map(symbol_of, productions[number].body))
            classes = {self._columns[symbol] for symbol in body if symbol in self._columns}
            above = paid.get(head, 0.0)
            is_free = self.free[COST, number] and productions[number].bias is None
            if is_free and len(classes) == 1:
                costs[number] = biases[classes.pop()] - above
            elif is_free and classes:
                by_constituent[number] = np.array(
                    [biases[self._columns[s]] - above if s in self._columns else 0 for s in body]
                )
            for symbol in body:
                paid.setdefault(symbol, above + costs[number])
        if len(self.grammar.productions_of(self.grammar.start)) == 1:
            costs[0] = 0  # every pixel would pay it
        return costs, by_constituent


def _two_digits(weights: Array) -> Array:
    rounded: Array = np.vectorize(lambda weight: round(float(f"{weight:.2g}"), 2) + 0.0)(weights)
    return rounded


def _table(grammar: Grammar) -> Array:
    """Return the boundaries, costs and eaches as rows, with NaN where there is none."""
    return np.array([[p.boundary, p.cost, p.each] for p in grammar.productions], float).T


def search_grammar(
    evaluator: Evaluator, grammar: Grammar | None, shrinkage: float = 1.0
) -> tuple[Grammar, Contrast]:
    """Fit the unwritten weights of `grammar`, or with None a whole grammar, and a contrast.

    The smoothing and the biases that are found are multiplied by `shrinkage`.
    """
    evaluator = evaluator.with_rare_classes_learned()
    flat = grammar or flat_grammar(evaluator.task.classes, evaluator.task.class_names)
    best = _GrammarSearch(evaluator).run(flat, grammar is None, shrinkage)
    fitted = _with_least_sizes(best, evaluator)
    if best.weights.grammar is not flat:
        fitted = without_zero_cost_wrappers(fitted)
    return fitted, best.point.contrast


@dataclass(frozen=True)
class _Candidate(Scored):
    """The `grammar` that a `point` of the search makes of some free `weights`, and how it did."""

    weights: FreeWeights
    point: Coordinates
    grammar: Grammar
    agreement: Agreement


class _GrammarSearch:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, self._task = evaluator, evaluator.task
        self._masks, self._contrasts = evaluator.task.masks, evaluator.sample.contrasts
        self._biases = evaluator.biases()
        per_mask = _SMOOTHING_PER_SCRIBBLE if self._masks.are_scribbles else _SMOOTHING_PER_MASK
        self._most_smoothing = float(np.clip(per_mask * len(self._masks), *_MOST_SMOOTHING))
        per_trial = sum(work(x.truth.size, len(self._task.classes)) for x in evaluator.images)
        n_trials = float(np.clip(_WORK / per_trial, *_TRIALS))
        self._most_trials = min(n_trials, _MOST_WORK / per_trial)

    def run(self, grammar: Grammar, learns_structure: bool, shrinkage: float) -> _Candidate:
        """Fit the weights of `grammar`, which is flat if other structures are to be tried."""
        weights = FreeWeights(grammar, self._task, self._biases)
        best = self._try(weights, Coordinates(self._contrasts[0], _FIRST_SMOOTHING, bias=1.0))
        best = self._fit_shared(best, factor=2.5, step=0.5)
        if weights.free[BOUNDARY].any():
            for contrast in self._contrasts[1:]:
                if contrast.floor:
                    best = self._search(best, [[replace(best.point, contrast=contrast)]])
            best = self._fit_smoothing(best, 2.5)
        if learns_structure and not self._masks.are_scribbles:
            best = self._fit_structure(best)
        else:
            best = self._fit_boundaries(best)
        best = self._fit_shared(best, factor=1.5, step=0.25)
        if best.score < self._evaluator.score(self._evaluator.baseline):
            # Without smoothing or biases, a flat grammar gives the classifier's own labels.
            plain = self._try(weights, Coordinates(best.point.contrast, smoothing=0.0, bias=0.0))
            best = plain if plain.score > best.score else best
        strength, best = best.point.contrast.strength, self._choose_contrast(best)
        if shrinkage == 1:
            return best
        now = best.point
        # The contrast may have changed since the boundaries were set.
        smoothing = shrinkage * now.smoothing * now.contrast.strength / strength
        return self._try(best.weights, replace(now, smoothing=smoothing, bias=shrinkage * now.bias))

    def _fit_shared(self, best: _Candidate, factor: float, step: float) -> _Candidate:
        """Adjust the smoothing by factors, the strength of the biases by steps, and ``each``."""
        best = self._fit_smoothing(best, factor)
        now = best.point
        sides = np.arange(now.bias, -0.01, -step), np.arange(now.bias, _MOST_BIAS, step)
        directions = [[replace(now, bias=float(bias)) for bias in side[1:]] for side in sides]
        return self._fit_each(self._search(best, directions))

    def _fit_smoothing(self, best: _Candidate, factor: float) -> _Candidate:
        directions = []
        for step in (1 / factor, factor):
            values = best.point.smoothing * step ** np.arange(1, 7)
            allowed = values[(values >= _LEAST_SMOOTHING) & (values <= self._most_smoothing)]
            directions.append([replace(best.point, smoothing=float(value)) for value in allowed])
        return self._search(best, directions)

    def _fit_each(self, best: _Candidate) -> _Candidate:
        # Under a limit on their number, a least size would only endanger the true objects.
        numbers = np.flatnonzero(best.weights.free[EACH])
        if all(best.grammar.productions[number].most for number in numbers):
            return best
        now, eaches = best.point, np.array([0, *_EACHES]) * self._masks.typical_size()
        sides = eaches[eaches < now.each][::-1], eaches[eaches > now.each]
        directions = [[replace(now, each=float(each)) for each in side] for side in sides]
        # A charge changes nothing until it reaches the smallest false objects.
        return self._search(best, directions, 0 if now.each else 1, patience=len(_EACHES))

    def _fit_boundaries(self, best: _Candidate) -> _Candidate:
        """Adjust the boundary of each production in turn, if there are several."""
        numbers = best.weights.separated_classes()
        for n in numbers if len(numbers) > 1 else []:
            now, directions = best.point, []
            for step in (0.4, 2.5):
                values = (now.factors.get(n, 1.0) * step**power for power in (1, 2, 3))
                directions.append([replace(now, factors=now.factors | {n: v}) for v in values])
            best = self._search(best, directions, n_errors=1)
        return best

    def _fit_structure(self, best: _Candidate) -> _Candidate:
        """Let each proposer change the best tree so far, and keep the changes that parse well."""
        masks, task = self._masks, self._task
        are_whole = not (self._evaluator.sample.n_windows or masks.are_partial or masks.are_crops)
        tree: Tree = Branch("all", tuple(range(len(task.classes))))
        for propose in PROPOSERS:
            proposal = propose(tree, masks)
            if proposal is None or (proposal.needs_whole_images and not are_whole):
                continue
            grammar = write_grammar(proposal.tree, task.classes, task.class_names)
            weights = FreeWeights(grammar, task, self._biases)
            # Where costs forbid classes, a rule may leave no finite parse.
            with suppress(ValueError):
                for rival in self._rivals(best, proposal):
                    candidate = self._try_structure(proposal, weights, rival)
                    if improves(candidate, rival, proposal.n_errors):
                        best, tree = self._fit_boundaries(candidate), proposal.tree
                        break
        return best

    def _rivals(self, best: _Candidate, proposal: Proposal) -> Iterator[_Candidate]:
        """Yield what a structure is compared with, at equal weights. It must beat only one."""
        yield best
        if proposal.n_errors < 0:
            # The smoothing was chosen as the most that the old grammar bears. A rule that the
            # masks prove should not be lost because it bears a little less.
            yield self._try(best.weights, replace(best.point, smoothing=best.point.smoothing / 2.5))

    def _try_structure(
        self, proposal: Proposal, weights: FreeWeights, old: _Candidate
    ) -> _Candidate:
        """Try a structure with the weights of the last, except for those that it exists for."""
        # A boundary keeps its factor as long as it separates the same classes.
        before, after = old.weights.separated_classes(), weights.separated_classes()
        known = {classes: old.point.factors.get(n, 1.0) for n, classes in before.items()}
        factors = {n: known.get(classes, 1.0) for n, classes in after.items()}
        if proposal.kind == "hierarchy":
            factors = dict.fromkeys(factors, 0.4) | {0: 2.0}
        point = replace(old.point, factors=factors)
        if proposal.kind == "objects":
            # The charge takes over part of the boundary's work.
            each = _EACHES[2] * self._masks.typical_size()
            point = replace(point, each=each, smoothing=point.smoothing / 2.5)
            return self._fit_smoothing(self._fit_each(self._try(weights, point)), 2.5)
        return self._try(weights, point)

    def _choose_contrast(self, best: _Candidate) -> _Candidate:
        """Choose the contrast for the final weights, as a fit to the printed grammar will."""
        weakest, *others = sorted(self._contrasts, key=lambda contrast: contrast.floor)
        boundary = max(p.boundary or 0.0 for p in best.grammar.productions)
        # Boundaries are rounded to two digits, and so may be a little over the limit.
        allowed = [c for c in others if boundary * c.strength <= 1.06 * self._most_smoothing]
        points = (replace(best.point, contrast=contrast) for contrast in [weakest, *allowed])
        candidates = [self._try(best.weights, point, best.grammar) for point in points]
        highest = max(candidates, key=lambda candidate: candidate.score)
        return next(candidate for candidate in candidates if not improves(highest, candidate))

    def _search(
        self,
        start: _Candidate,
        directions: list[list[Coordinates]],
        n_errors: float = 0,
        patience: int = 2,
    ) -> _Candidate:
        """Run a line search, as far as the budget of trials allows."""

        def candidates(points: list[Coordinates]) -> Iterator[_Candidate]:
            for point in points:
                if self._evaluator.n_trials < self._most_trials and not start.agreement.is_perfect:
                    yield self._try(start.weights, point)

        return line_search(start, map(candidates, directions), n_errors, patience=patience)

    def _try(
        self, weights: FreeWeights, point: Coordinates, grammar: Grammar | None = None
    ) -> _Candidate:
        grammar = grammar or weights.fill(point, self._most_smoothing)
        agreement = self._evaluator.evaluate(grammar, point.contrast)
        report_progress("Fitting the grammar", self._evaluator.n_trials)
        score, jackknife = self._evaluator.score(agreement), self._evaluator.jackknife(agreement)
        return _Candidate(score, weights, point, grammar, agreement, jackknife=jackknife)


def _with_least_sizes(best: _Candidate, evaluator: Evaluator) -> Grammar:
    """Say in a comment what size of object each fitted ``each`` erases."""
    if not (best.point.each and best.weights.free[EACH].any()):
        return best.grammar
    productions = list(best.grammar.productions)
    for number in np.flatnonzero(best.weights.free[EACH]):
        p = productions[number]
        classes = best.weights.classes_of(item for item in p.body if isinstance(item, Repeated))
        size = (p.each or 0) / evaluator.margin(classes)
        remark = f"each erases objects of under about {max(float(f'{size:.2g}'), 2):,.0f} pixels."
        productions[number] = replace(p, comment=f"{p.comment or ''} This {remark}")
    return Grammar(productions)
