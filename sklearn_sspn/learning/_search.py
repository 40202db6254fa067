"""The search for a grammar's weights, its contrast and its structure.

It starts from mild smoothing and the class biases that theory gives. Then it turns one dial at a
time, either way, for as long as the held-out cases parse no worse, and keeps the best position.
Dials that all productions share come first, and any gain moves them. Then come the structures that
the masks suggest, each with its own boundaries, and last single costs. The weights of single
productions must gain more than noise. If the result is worse than no smoothing, that is returned.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from sklearn_sspn.grammar import Grammar
from sklearn_sspn.learning._contrast import PLAIN, Contrast
from sklearn_sspn.learning._masks import Masks
from sklearn_sspn.learning._proposals import PROPOSERS, Proposal
from sklearn_sspn.learning._trees import Part, Tree, write_grammar
from sklearn_sspn.learning._validation import Outcome, Validation
from sklearn_sspn.learning._weights import BOUNDARY, EACH, FreeWeights, Setting

_FIRST_SMOOTHING = 2.0
_LEAST_SMOOTHING = 0.05
# Strong smoothing erases what the classifier is less sure of. A few images do not show how unsure
# it can be on new ones, so the limit grows with the masks. Scribbled masks count less.
_MOST_SMOOTHING, _SMOOTHING_PER_MASK, _SMOOTHING_PER_SCRIBBLE = (5.0, 50.0), 1.6, 0.2
_MOST_BIAS = 2.6
# Charges per instance, in nats per pixel of a typical region.
_EACHES = (0.004, 0.016, 0.06, 0.25, 1.0)
# Smaller differences in the objective are ties. Chasing them would lead to the very edge of what
# the held-out cases bear, and past what new images do.
_TIE = 1e-3
# A rule that the masks prove may lose this much within noise; one that loses more is not tuned.
_LEEWAY, _HOPELESS = 0.005, 0.05
# The search stops after this much work, but gets a number of trials within these bounds.
_WORK, _TRIALS, _SCRIBBLE_TRIALS = 2.4e7, (24, 80), 10
# Only hundreds of classes reach this.
_MOST_WORK = 2e8

Way = Iterable[Setting]


@dataclass(frozen=True)
class Trial:
    """A grammar with some weights, and how it did."""

    space: FreeWeights
    setting: Setting
    grammar: Grammar
    outcome: Outcome
    merit: float


class Search:
    """One search, over the forms of contrast in `contrasts`, of which it starts with the first."""

    def __init__(self, validation: Validation, masks: Masks, contrasts: Sequence[Contrast]) -> None:
        self._validation, self._masks, self._contrasts = validation, masks, contrasts
        self._biases = validation.biases()
        per_mask = _SMOOTHING_PER_SCRIBBLE if masks.are_scribbles else _SMOOTHING_PER_MASK
        self._most = float(np.clip(per_mask * len(masks), *_MOST_SMOOTHING))
        self._budget = float(np.clip(_WORK / validation.work, *_TRIALS))
        if masks.are_scribbles:
            self._budget = _SCRIBBLE_TRIALS * min(len(validation.cases), 3)
        self._budget = min(self._budget, _MOST_WORK / validation.work)

    def run(self, grammar: Grammar, *, learn: bool, is_whole: bool) -> Trial:
        """Fit the weights of `grammar`. With `learn` it is flat, and other structures are tried."""
        space = self._space(grammar)
        best = self._try(space, Setting(self._contrasts[0], _FIRST_SMOOTHING, bias=1.0))
        best = self._turn_shared(best, 2.5, 0.5)
        if space.free[BOUNDARY].any():
            others = [c for c in self._contrasts[1:] if c != PLAIN]
            ways = ([replace(best.setting, contrast=other)] for other in others)
            best = self._turn_smoothing(self._turn(best, ways, every_way=True), 2.5)
        if learn and not self._masks.are_scribbles:
            is_whole &= not (self._masks.are_partial or self._masks.are_crops)
            best = self._restructure(best, is_whole)
        else:
            best = self._turn_boundaries(best)

        best = self._turn_shared(best, 1.5, 0.25)
        for number in [] if self._masks.are_scribbles else best.space.telling_costs():
            best = self._turn(best, [_cost_way(best, number)], errors=2)

        if best.merit < self._validation.merit(self._validation.classifier):
            plain = self._try(space, Setting(best.setting.contrast, smoothing=0.0, bias=0.0))
            best = plain if plain.merit > best.merit else best
        return self._with_best_contrast(best)

    def _with_best_contrast(self, best: Trial) -> Trial:
        """Choose the contrast for the final weights, as a fit to the printed grammar will."""
        weakest, *others = sorted(self._contrasts, key=lambda contrast: contrast.floor)
        boundary = max(p.boundary or 0.0 for p in best.grammar.productions)
        # Boundaries are rounded to two digits, and so may be a little over the limit.
        allowed = [c for c in others if boundary * c.strength <= 1.06 * self._most]
        trials = []
        for contrast in [weakest, *allowed]:
            outcome = self._validation.outcome(best.grammar, contrast)
            setting, merit = (
                replace(best.setting, contrast=contrast),
                self._validation.merit(outcome),
            )
            trials.append(replace(best, setting=setting, outcome=outcome, merit=merit))
        highest = max(trial.merit for trial in trials)
        return next(trial for trial in trials if trial.merit >= highest - _TIE)

    def _turn_shared(self, best: Trial, factor: float, step: float) -> Trial:
        best = self._turn_smoothing(best, factor)
        return self._turn_each(self._turn(best, _bias_ways(best.setting, step)))

    def _turn_smoothing(self, best: Trial, factor: float) -> Trial:
        ways = []
        for step in (1 / factor, factor):
            values = best.setting.smoothing * step ** np.arange(1, 7)
            allowed = values[(values >= _LEAST_SMOOTHING) & (values <= self._most)]
            ways.append([replace(best.setting, smoothing=float(value)) for value in allowed])
        return self._turn(best, ways)

    def _turn_boundaries(self, best: Trial) -> Trial:
        numbers = best.space.parted()
        for number in numbers if len(numbers) > 1 else []:
            best = self._turn(best, _factor_ways(best.setting, number), errors=1)
        return best

    def _turn_each(self, best: Trial) -> Trial:
        # Under a limit on their number, a least size would only endanger the true objects.
        numbers = np.flatnonzero(best.space.free[EACH])
        if all(best.grammar.productions[number].most for number in numbers):
            return best
        now, eaches = best.setting, np.array([0, *_EACHES]) * self._masks.typical_size()
        sides = eaches[eaches < now.each][::-1], eaches[eaches > now.each]
        ways = ([replace(now, each=float(each)) for each in side] for side in sides)
        # A charge changes nothing until it reaches the smallest false objects.
        return self._turn(best, ways, errors=0 if now.each else 1, most_ties=len(_EACHES))

    def _turn(
        self,
        start: Trial,
        ways: Iterable[Way],
        errors: float = 0,
        *,
        every_way: bool = False,
        most_ties: int = 2,
    ) -> Trial:
        """Go each way while nothing is lost. Keep the best that gains `errors` standard errors."""
        best = start
        for way in ways:
            highest, n_ties = start.merit, 0
            for setting in way:
                if self._validation.n_trials >= self._budget or best.outcome.is_flawless:
                    return best
                trial = self._try(start.space, setting)
                n_ties = n_ties + 1 if trial.merit < highest + _TIE else 0
                if trial.merit > best.merit + _TIE and self._gains(trial, start, errors):
                    best = trial
                # A grammar that smooths everything away lies on a plateau, which must be crossed.
                is_lost = trial.merit < self._validation.merit(self._validation.classifier)
                if trial.merit < highest - _TIE or (n_ties >= most_ties and not is_lost):
                    break
                highest = max(highest, trial.merit)
            if best is not start and not every_way:
                break
        return best

    def _restructure(self, best: Trial, is_whole: bool) -> Trial:
        """Let each proposer change the best tree so far, and keep the changes that hold up."""
        task = self._validation.task
        tree: Tree = Part("all", tuple(range(len(task.classes))))
        for propose in PROPOSERS:
            proposal = propose(tree, self._masks)
            if proposal is None or (proposal.needs_whole_images and not is_whole):
                continue
            space = self._space(write_grammar(proposal.tree, task.classes, task.class_names))
            # Where costs forbid classes, a rule may leave no finite parse.
            with suppress(ValueError):
                trial = self._introduce(proposal, space, best)
                if self._holds(proposal, best, trial):
                    best, tree = self._turn_boundaries(trial), proposal.tree
        return best

    def _introduce(self, proposal: Proposal, space: FreeWeights, old: Trial) -> Trial:
        """Try a structure with the weights of the last, and then with the one it changes most."""
        # A boundary keeps its factor as long as it parts the same classes.
        known = {own: old.setting.factors.get(n, 1.0) for n, own in old.space.parted().items()}
        factors = {n: known.get(own, 1.0) for n, own in space.parted().items()}
        if proposal.kind == "hierarchy":
            factors = dict.fromkeys(factors, 0.4) | {0: 2.0}
        setting = replace(old.setting, factors=factors)
        if proposal.kind == "objects":
            # The charge takes over part of the boundary's work.
            each = _EACHES[2] * self._masks.typical_size()
            setting = replace(setting, each=each, smoothing=setting.smoothing / 2.5)
        trial = self._try(space, setting)
        if proposal.kind == "objects":
            return self._turn_smoothing(self._turn_each(trial), 2.5)
        if self._holds(proposal, old, trial) or not _TIE < abs(old.merit - trial.merit) < _HOPELESS:
            return trial
        return self._turn_smoothing(trial, 2.5)

    def _holds(self, proposal: Proposal, old: Trial, new: Trial) -> bool:
        if proposal.errors >= 0:
            return self._gains(new, old, proposal.errors)
        noise = self._validation.noise(new.outcome, old.outcome)
        return new.merit >= old.merit - _TIE - min(-proposal.errors * noise, _LEEWAY)

    def _gains(self, new: Trial, old: Trial, errors: float) -> bool:
        noise = self._validation.noise(new.outcome, old.outcome) if errors else 0.0
        return new.merit > old.merit + _TIE + errors * noise

    def _space(self, grammar: Grammar) -> FreeWeights:
        task = self._validation.task
        return FreeWeights(grammar, task, self._biases, self._masks.areas.sum(axis=0))

    def _try(self, space: FreeWeights, setting: Setting) -> Trial:
        grammar = space.fill(setting, self._most)
        outcome = self._validation.outcome(grammar, setting.contrast)
        return Trial(space, setting, grammar, outcome, self._validation.merit(outcome))


def _bias_ways(now: Setting, step: float) -> Iterator[Way]:
    for values in np.arange(now.bias, -0.01, -step), np.arange(now.bias, _MOST_BIAS, step):
        yield [replace(now, bias=float(value)) for value in values[1:]]


def _factor_ways(now: Setting, number: int) -> Iterator[Way]:
    for step in (0.4, 2.5):
        values = now.factors.get(number, 1.0) * step ** np.arange(1, 4)
        yield [replace(now, factors=now.factors | {number: float(value)}) for value in values]


def _cost_way(trial: Trial, number: int) -> Way:
    """Make a production dearer if its classes are predicted too often, and else cheaper."""
    classes = trial.space.classes_of(trial.grammar.productions[number].body)
    true, predicted = trial.outcome.counts[:, 1:3, classes].sum(axis=(0, 2))
    now, step = trial.setting, 0.5 if predicted > true else -0.5
    return [replace(now, costs=now.costs | {number: step * n}) for n in range(1, 7)]
