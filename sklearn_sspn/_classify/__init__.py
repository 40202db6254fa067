"""Pixel classifiers: sampling, folds, training, and class costs."""

from sklearn_sspn._classify._classifiers import fit_class_models
from sklearn_sspn._classify._costs import ClassModel, Passthrough, Stage, to_costs
from sklearn_sspn._classify._data import Example, TrainingSet
from sklearn_sspn._classify._held_out import HeldOut
from sklearn_sspn._classify._network import Network
from sklearn_sspn._classify._pieces import N_FOLDS, affordable, by_image, make_pieces
from sklearn_sspn._classify._sampling import Sampler

__all__ = [
    "N_FOLDS",
    "ClassModel",
    "Example",
    "HeldOut",
    "Network",
    "Passthrough",
    "Sampler",
    "Stage",
    "TrainingSet",
    "affordable",
    "by_image",
    "fit_class_models",
    "make_pieces",
    "to_costs",
]
