"""Check and fit a user's scikit-learn classifier."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from sklearn_sspn._pixel_model._data import N_FOLDS, TrainingSet
from sklearn_sspn._pixel_model._model import ClassModel, UserClassifier
from sklearn_sspn._pixel_model._protocol import HeldOut, PixelLearner
from sklearn_sspn._pixel_model._sampling import Pixels, Sampler
from sklearn_sspn._pixel_model._trials import NO_FOLD, training_rows
from sklearn_sspn._utils import Array


def fit_user_classifier(
    classifier: Any, class_weights: Array, data: TrainingSet, sampler: Sampler, folds: bool
) -> tuple[ClassModel, HeldOut]:
    """Fit copies of `classifier`: to all pixels, and with `folds` also without each fold."""
    classifier = clone(classifier)
    parameters = classifier.get_params().items()
    unseeded = [k for k, v in parameters if k.split("__")[-1] == "random_state" and v is None]
    classifier.set_params(**dict.fromkeys(unseeded, sampler.seed))
    pixels = replace(sampler, position=None).draw(data, "Sampling pixels")
    # Undoing the sampling gives each class its natural share.
    counts = np.bincount(pixels.targets, minlength=len(class_weights))
    odds = class_weights * (data.weights @ data.counts) / np.maximum(counts, 1)
    jobs = [(fold,) for fold in range(NO_FOLD, N_FOLDS if folds else 0)]
    shared, models = (classifier, pixels, odds), []
    for model, caught in data.workers.map(
        _fit, shared, jobs, total=len(jobs), title="Fitting classifiers"
    ):
        models.append(ClassModel(model))
        for warning in caught:
            warnings.warn(warning, stacklevel=2)
    return models[0], HeldOut(sampler.source, models[1:])


def _fit(shared: tuple[Any, Pixels, Array], fold: int) -> tuple[UserClassifier, list[Any]]:
    """Fit without one fold. Also return the warnings, which a worker process would swallow."""
    classifier, pixels, odds = shared
    chosen = training_rows(pixels, fold, turned=True)
    targets = pixels.targets[chosen].astype(np.intp)
    seen = np.bincount(targets, minlength=len(odds)) > 0
    odds = np.where(seen, odds, 0.0)
    odds = odds / odds.max() if odds.any() else seen.astype(float)
    if seen.sum() == 1:
        return UserClassifier(None, pixels.mean, pixels.scale, odds), []
    with warnings.catch_warnings(record=True) as caught:
        fitted = clone(classifier).fit(pixels.rows[chosen], targets)
    messages = [warning.message for warning in caught if fold == NO_FOLD]
    return UserClassifier(fitted, pixels.mean, pixels.scale, odds), messages


def check_classifier(classifier: Any) -> None:
    """Refuse what gives no probabilities, before any slow work."""
    if classifier is None or (isinstance(classifier, str) and classifier == "passthrough"):
        return
    if isinstance(classifier, PixelLearner) and not isinstance(classifier, type):
        return
    fitted = classifier
    if hasattr(type(classifier), "predict_proba") and not hasattr(classifier, "predict_proba"):
        # Some, such as stacks, know only once they are fitted whether they have the method.
        rows = np.random.default_rng(0).random((60, 4))
        with warnings.catch_warnings(action="ignore"):
            try:
                fitted = clone(classifier).fit(rows, np.arange(len(rows)) % 2)
            except ValueError:  # it needs other data, so the real fit will tell
                return
    if isinstance(classifier, type) or not hasattr(fitted, "predict_proba"):
        raise ValueError(
            "classifier must be None, 'passthrough' or a classifier with predict_proba; got "
            f"{classifier!r}. CalibratedClassifierCV adds that method to any classifier."
        )
