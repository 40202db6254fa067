"""The steps from masks and held-out costs to a fitted grammar."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from sklearn_sspn._utils import Array, image_threads
from sklearn_sspn.grammar import Grammar, Repeated
from sklearn_sspn.grammar._internal import flat_grammar
from sklearn_sspn.learning._cases import Case, Plan
from sklearn_sspn.learning._contrast import CONTRASTS, Contrast
from sklearn_sspn.learning._masks import Masks
from sklearn_sspn.learning._search import Search, Trial
from sklearn_sspn.learning._trees import without_idle_wrappers
from sklearn_sspn.learning._validation import Task, Validation
from sklearn_sspn.learning._weights import EACH


@dataclass(frozen=True)
class Learned:
    """A fitted grammar and its contrast. `confusions` are those of `Validation.report`."""

    grammar: Grammar
    contrast: Contrast
    confusions: dict[int, tuple[Any, Any]]


@dataclass(frozen=True)
class Sampling:
    """How an image becomes cases. It is small, so that it can be sent to workers."""

    plan: Plan
    contrasts: tuple[Contrast, ...]
    spacing: Any

    @classmethod
    def of(
        cls, task: Task, masks: Masks, seed: int, contrasts: tuple[Contrast, ...] = CONTRASTS
    ) -> "Sampling":
        """Choose the images. Scribbles cannot tell contrasts apart, so they get the first."""
        contrasts = contrasts[:1] if masks.are_scribbles else contrasts
        return cls(Plan.of(masks, seed), contrasts, task.spacing)

    def cases(
        self,
        image: int,
        costs: Array,
        channels: Array,
        truth: Array,
        weight: float,
        valid: Array | None = None,
    ) -> list[Case]:
        """Return the cases of one of the plan's images. They keep nothing outside their windows."""
        cases, blurs = [], {contrast.blur: contrast for contrast in self.contrasts}
        for w in self.plan.windows(truth):
            has_data = None if valid is None else valid[w].copy()
            edges = {b: own.edges(channels[w], self.spacing, has_data) for b, own in blurs.items()}
            own_costs = np.array(costs[w], np.float32, order="C")
            cases.append(Case(image, own_costs, edges, truth[w].astype(np.int16), weight, has_data))
        return cases


def learn(
    task: Task,
    grammar: Grammar | None,
    masks: Masks,
    sampling: Sampling,
    cases: list[Case],
    n_jobs: int | None,
) -> Learned:
    """Fit the unwritten weights of `grammar`, or with None a whole grammar."""
    flat = flat_grammar(task.classes, task.class_names) if grammar is None else grammar
    # Every trial parses the same arrays, which threads share and processes would have to copy.
    with image_threads(1 if n_jobs is None else effective_n_jobs(n_jobs)):
        validation = Validation(task, cases, masks)
        search = Search(validation, masks, sampling.contrasts)
        best = search.run(flat, learn=grammar is None, is_whole=sampling.plan.is_whole)
        confusions = validation.report(best.grammar, best.setting.contrast)
    fitted = _with_least_sizes(best, validation)
    if best.space.grammar is not flat:
        fitted = without_idle_wrappers(fitted)
    return Learned(fitted, best.setting.contrast, confusions)


def _with_least_sizes(trial: Trial, validation: Validation) -> Grammar:
    """Say in a comment what each fitted ``each`` erases."""
    if not (trial.setting.each and trial.space.free[EACH].any()):
        return trial.grammar
    productions = list(trial.grammar.productions)
    for number in trial.space.free[EACH].nonzero()[0]:
        p = productions[number]
        classes = trial.space.classes_of(item for item in p.body if isinstance(item, Repeated))
        size = (p.each or 0) / validation.margin(classes)
        remark = f"each erases objects of under about {max(float(f'{size:.2g}'), 2):,.0f} pixels."
        productions[number] = replace(p, comment=f"{p.comment or ''} This {remark}")
    return Grammar(productions)
