"""The last stage of a fit: the grammar and the contrast, from held-out class costs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sklearn_sspn._data import naming
from sklearn_sspn._pixel_model import Example, HeldOut, TrainingSet
from sklearn_sspn._prediction import ContrastModel
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.learning._internal import Case, Masks, MaskSummary, Sampling, Task, learn


@dataclass(frozen=True)
class GrammarTask:
    """What is to be fitted: the unwritten weights of `grammar`, or with None a whole grammar.

    If the images `are_crops` of larger ones, no rule about whole images is learned.
    """

    grammar: Grammar | None
    classes: list[Any]
    class_names: Mapping[Any, str] | None
    objective: str
    class_weights: Array
    seed: int
    are_crops: bool = False


class FittedGrammar(NamedTuple):
    """A grammar with every weight written, and the contrast that goes with it.

    Attributes
    ----------
    confusions : dict
        For the number of each image that was used, two sparse, unweighted matrices of true by
        predicted class on held-out costs: for the classifier alone, and for the grammar. Of a very
        large image they cover some windows.
    """

    grammar: Grammar
    contrast: ContrastModel
    confusions: dict[int, tuple[Any, Any]]


def fit_grammar(
    task: GrammarTask, data: TrainingSet, held_out: HeldOut, contrast: ContrastModel
) -> FittedGrammar:
    """Read all masks whole, and search on the held-out costs of as many images as is affordable."""
    masks = Masks(dict(data.map(_summary, len(task.classes), "Reading masks")), task.are_crops)
    goal = Task(
        task.classes, task.class_names, task.objective, task.class_weights, contrast.spacing
    )
    sampling = Sampling.of(goal, masks, task.seed)
    shared = held_out, contrast, sampling
    found = data.map(_cases, shared, "Held-out costs", sampling.plan.images)
    cases = [case for own in found for case in own]
    learned = learn(goal, task.grammar, masks, sampling, cases, data.workers.n_jobs)
    return FittedGrammar(
        learned.grammar, replace(contrast, form=learned.contrast), learned.confusions
    )


def _number(example: Example) -> int:
    return example.pieces[0].image


def _summary(n_classes: int, example: Example) -> tuple[int, MaskSummary]:
    return _number(example), MaskSummary.of(example.truth(), n_classes)


def _cases(shared: tuple[HeldOut, ContrastModel, Sampling], example: Example) -> list[Case]:
    held_out, contrast, sampling = shared
    with naming(f"Image {_number(example)}"):
        costs = held_out.costs(example)
    image, valid = example.read()
    channels, truth = contrast.channels(image, valid), example.truth()
    return sampling.cases(_number(example), costs, channels, truth, example.weight, valid)
