"""Networks of a single kind, one without each fold: a quick way to held-out predictions."""

from dataclasses import dataclass, replace

from sklearn_sspn._pixel_model._classifiers import (
    _ANY_WAY_UP,
    _UPRIGHT,
    ClassifierTask,
    _full,
    _sampler,
)
from sklearn_sspn._pixel_model._context import Position
from sklearn_sspn._pixel_model._data import TrainingSet
from sklearn_sspn._pixel_model._exposure import Exposure
from sklearn_sspn._pixel_model._model import ClassModel
from sklearn_sspn._pixel_model._perceptron import Perceptron
from sklearn_sspn._pixel_model._protocol import HeldOut
from sklearn_sspn._pixel_model._trials import Trainer
from sklearn_sspn._pixel_model._variation import Variation
from sklearn_sspn._utils import Array
from sklearn_sspn.features._internal import Maps


@dataclass(frozen=True)
class Probes(HeldOut):
    """One plain network per fold, whose last layer can be trained again."""

    networks: list[Perceptron]
    position: Position | None

    @classmethod
    def of(
        cls, task: ClassifierTask, networks: list[Perceptron], position: Position | None
    ) -> "Probes":
        """Make a pixel model of each network."""
        return cls(task, [ClassModel(net, position) for net in networks], networks, position)

    def hidden_units(self, maps: Maps, points: tuple[Array, ...]) -> list[Array]:
        """Return what the last layer of each fold's network gets for some pixels."""
        rows = ClassModel(self.networks[0], self.position).inputs(maps).points(points)
        return [network.hidden_units(rows) for network in self.networks]

    def with_last_layer(self, fold: int, weights: Array, bias: Array) -> "Probes":
        """Return a copy in which one fold's network has another last layer."""
        networks = list(self.networks)
        networks[fold] = replace(networks[fold], output_weights=weights, output_bias=bias)
        return self.of(self.task, networks, self.position)


def fit_probes(task: ClassifierTask, data: TrainingSet, is_upright: bool) -> "Probes":
    """Train without choosing anything on the folds. The networks assume the sampled shares."""
    variation = Variation.survey(data)
    exposure = Exposure(variation.levels, task.normalize == "image")
    sampler = _full(task, data, _sampler(task, data, variation, exposure))
    position = sampler.position if is_upright else None
    sampler = replace(sampler, may_turn=not is_upright, position=position)
    pixels, recipe = sampler.draw(data, "Sampling pixels"), _UPRIGHT if is_upright else _ANY_WAY_UP
    (trial,) = Trainer.plan(data, task.seed).attempt(data, pixels, [recipe])
    return Probes.of(sampler.source, trial.networks, position)
