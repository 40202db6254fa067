"""Networks of a single kind, one without each fold: a quick way to held-out predictions."""

from dataclasses import replace

from sklearn_sspn._pixel_model._classifiers import (
    _ANY_WAY_UP,
    _UPRIGHT,
    ClassifierTask,
    _full,
    _sampler,
)
from sklearn_sspn._pixel_model._data import TrainingSet
from sklearn_sspn._pixel_model._exposure import Exposure
from sklearn_sspn._pixel_model._held_out import HeldOut
from sklearn_sspn._pixel_model._model import ClassModel
from sklearn_sspn._pixel_model._trials import Trainer
from sklearn_sspn._pixel_model._variation import Variation


def fit_probes(task: ClassifierTask, data: TrainingSet, is_upright: bool) -> HeldOut:
    """Train without choosing anything on the folds. The networks assume the sampled shares."""
    variation = Variation.survey(data)
    exposure = Exposure(variation.levels, task.normalize == "image")
    sampler = _full(task, data, _sampler(task, data, variation, exposure))
    position = sampler.position if is_upright else None
    sampler = replace(sampler, may_turn=not is_upright, position=position)
    pixels, recipe = sampler.draw(data, "Sampling pixels"), _UPRIGHT if is_upright else _ANY_WAY_UP
    (trial,) = Trainer.plan(data, task.seed).attempt(data, pixels, [recipe])
    return HeldOut(sampler.source, [ClassModel(network, position) for network in trial.networks])
