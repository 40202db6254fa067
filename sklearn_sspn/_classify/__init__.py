"""Pixel classifiers: sampling, folds, training, and class costs."""

from sklearn_sspn._classify._classifiers import check_classifier, fit_class_models
from sklearn_sspn._classify._context import Context
from sklearn_sspn._classify._data import Example, TrainingSet
from sklearn_sspn._classify._held_out import HeldOut
from sklearn_sspn._classify._model import ClassModel, Passthrough, UserClassifier
from sklearn_sspn._classify._pieces import N_FOLDS, affordable, by_image, make_pieces
from sklearn_sspn._classify._sampling import Sampler

__all__ = [
    "N_FOLDS",
    "ClassModel",
    "Context",
    "Example",
    "HeldOut",
    "Passthrough",
    "Sampler",
    "TrainingSet",
    "UserClassifier",
    "affordable",
    "by_image",
    "check_classifier",
    "fit_class_models",
    "make_pieces",
]
