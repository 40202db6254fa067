"""Fit the pixel classifiers: one on everything, and one per fold for honest class costs."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from sklearn_sspn._classify._context import Context, height_matters, position_grid
from sklearn_sspn._classify._data import TrainingSet
from sklearn_sspn._classify._model import Classifier, ClassModel, UserClassifier
from sklearn_sspn._classify._network import train_network
from sklearn_sspn._classify._pieces import N_FOLDS, by_image
from sklearn_sspn._classify._sampling import Pixels, Sampler
from sklearn_sspn._utils import Array, Workers
from sklearn_sspn.features._internal import MapsTransformer, Perceptron

_ALL = -1
# With fewer images, the first classifier's held-out predictions are too poor to learn from.
_CONTEXT_IMAGES = 40
# Built-in features are of order 1. A wide one hardly varies within a few images, and scaling it
# up would make any new image look extreme.
_LEAST_SCALE = 0.15


def fit_class_models(
    data: TrainingSet, sampler: Sampler, classifier: Any, odds: Array, reach: Array, folds: bool
) -> tuple[ClassModel, list[ClassModel]]:
    """Return the model, and if `folds` is true, one for each fold that has not seen it.

    The default classifier is given context, and position where held-out images show that it helps.
    """
    floor = 0.0
    if isinstance(sampler.extractor.source, MapsTransformer):
        floor = 1.0 if data.spec.is_multiband else _LEAST_SCALE
    trainer = _Trainer(classifier, odds / sampler.rates, floor, sampler.seed, data.workers)
    pixels = sampler.draw(data, "Sampling pixels")
    n_features = pixels.rows.shape[1] - 2
    n_images = len(by_image(data.pieces)) if classifier is None else 0
    # Undoing the sampling gives each class its natural share.
    shares = 1 / sampler.rates[pixels.targets]
    heights = pixels.rows[:, n_features]
    position = n_images >= N_FOLDS and height_matters(
        heights, pixels.targets, pixels.images, shares
    )
    has_context = n_images >= _CONTEXT_IMAGES
    stages = trainer.fit(pixels, n_features + 2 * position, folds or has_context)
    models = [ClassModel(stage, position_grid() if position else None) for stage in stages]
    if has_context:
        del pixels
        # The second classifier learns from what the first makes of images that it has not seen.
        models = [replace(m, context=Context.around(m.classifier, reach, position)) for m in models]
        pixels = sampler.draw(data, "Sampling context", models[1:])
        lasts = trainer.fit(pixels, pixels.rows.shape[1], folds)
        models = [
            replace(model, classifier=last) for model, last in zip(models, lasts, strict=False)
        ]
    return models[0], models[1:]


@dataclass(frozen=True)
class _Trainer:
    classifier: Any
    odds: Array
    least_scale: float
    seed: int
    workers: Workers

    def fit(self, pixels: Pixels, width: int, folds: bool) -> list[Classifier]:
        """Fit on the first `width` features: to all pixels, and then without each fold."""
        jobs = [(width, fold) for fold in range(_ALL, N_FOLDS if folds else 0)]
        title = "Fitting classifiers"
        stages = []
        shared = (self, pixels)
        for stage, caught in self.workers.map(_fit, shared, jobs, total=len(jobs), title=title):
            stages.append(stage)
            for warning in caught:
                warnings.warn(warning, stacklevel=2)
        return stages


def _fit(shared: tuple[_Trainer, Pixels], width: int, fold: int) -> tuple[Classifier, list[Any]]:
    """Fit without one fold. Also return the warnings, which a worker process would swallow."""
    trainer, pixels = shared
    keep = pixels.folds != fold
    if not keep.any():
        keep = ~keep
    rows, targets = pixels.rows[keep, :width], pixels.targets[keep].astype(np.intp)
    mean = rows.mean(axis=0, dtype=float).astype(np.float32)
    rows -= mean
    scale = np.sqrt(np.einsum("ij,ij->j", rows, rows, dtype=float) / len(rows)).astype(np.float32)
    np.maximum(scale, trainer.least_scale, out=scale)
    # What varies by rounding error alone is constant.
    scale[scale <= 1e-6 * np.abs(mean)] = np.inf
    rows /= scale
    seen = np.bincount(targets, minlength=len(trainer.odds)) > 0
    odds = np.where(seen, trainer.odds, 0.0)
    odds = odds / odds.max() if odds.any() else seen.astype(float)
    if seen.sum() == 1:
        return UserClassifier(None, mean, scale, odds), []
    if trainer.classifier is None:
        *layers, bias = train_network(rows, targets, len(odds), trainer.seed)
        bias += np.log(np.maximum(odds, 1e-30))
        low, high = rows.min(axis=0), rows.max(axis=0)
        return Perceptron(mean, scale, low, high, layers[0], layers[1], layers[2], bias), []
    classifier = clone(trainer.classifier)
    parameters = classifier.get_params().items()
    unseeded = [k for k, v in parameters if k.split("__")[-1] == "random_state" and v is None]
    classifier.set_params(**dict.fromkeys(unseeded, trainer.seed))
    with warnings.catch_warnings(record=True) as caught:
        classifier.fit(rows, targets)
    return UserClassifier(classifier, mean, scale, odds), [
        w.message for w in caught if fold == _ALL
    ]


def check_classifier(classifier: Any) -> None:
    """Refuse what gives no probabilities, before any slow work."""
    if classifier is None or (isinstance(classifier, str) and classifier == "passthrough"):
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
