"""Pixel classifiers: exposure, augmentation, sampling, folds, training, and class costs."""

from sklearn_sspn._pixel_model._classifiers import ClassifierTask, fit_classifier
from sklearn_sspn._pixel_model._context import Context
from sklearn_sspn._pixel_model._data import Example, TrainingSet
from sklearn_sspn._pixel_model._exposure import Exposure, levels_of, sample_at, sample_places
from sklearn_sspn._pixel_model._held_out import HeldOut
from sklearn_sspn._pixel_model._model import GREATEST_COST, ClassModel, Passthrough, UserClassifier
from sklearn_sspn._pixel_model._pieces import N_FOLDS, affordable, by_image, make_pieces
from sklearn_sspn._pixel_model._position import Position
from sklearn_sspn._pixel_model._probes import fit_probes
from sklearn_sspn._pixel_model._user import check_classifier

__all__ = [
    "GREATEST_COST",
    "N_FOLDS",
    "ClassModel",
    "ClassifierTask",
    "Context",
    "Example",
    "Exposure",
    "HeldOut",
    "Passthrough",
    "Position",
    "TrainingSet",
    "UserClassifier",
    "affordable",
    "by_image",
    "check_classifier",
    "fit_classifier",
    "fit_probes",
    "levels_of",
    "make_pieces",
    "sample_at",
    "sample_places",
]
