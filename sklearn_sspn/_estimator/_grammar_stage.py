"""The last stage of a fit: the grammar and the contrast, from held-out class costs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_sspn._classify import Example, HeldOut, TrainingSet, affordable
from sklearn_sspn._data import naming
from sklearn_sspn._estimator._contrast import ContrastModel
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.inference._internal import make_grid
from sklearn_sspn.learning._internal import Evidence, Sample, fit_unwritten, learn_structure


@dataclass(frozen=True)
class GrammarTask:
    """What is to be fitted: the unwritten weights of `grammar`, or with None a whole grammar."""

    grammar: Grammar | None
    classes: list[Any]
    class_names: Mapping[Any, str] | None
    objective: str
    class_weights: Array
    seed: int


def fit_grammar(
    task: GrammarTask, data: TrainingSet, held_out: HeldOut, contrast: ContrastModel
) -> tuple[Grammar, ContrastModel]:
    """Return the grammar with every weight written, and the contrast that goes with it."""
    chosen = sorted({p.image for p in affordable(data.pieces, np.random.default_rng(task.seed))})
    found = data.map(_samples, (held_out, contrast, task.objective), "Held-out costs", chosen)
    samples = [sample for own in found for sample in own]
    evidence = Evidence(samples, task.classes, task.class_names, task.objective, task.class_weights)
    if task.grammar is not None:
        return fit_unwritten(task.grammar, evidence, data.workers), contrast
    return learn_structure(evidence, data.workers), contrast


def _samples(shared: tuple[HeldOut, ContrastModel, str], example: Example) -> list[Sample]:
    held_out, contrast, objective = shared
    truth = example.truth()
    with naming(f"Image {example.pieces[0].image}"):
        costs = held_out.costs(example)
    grid = make_grid(costs, contrast.channels(example.image()), contrast.spacing)
    windows = (piece.window for piece in example.pieces)
    return [
        Sample.of(replace(grid.window(w)), truth[w], example.weight, objective) for w in windows
    ]
