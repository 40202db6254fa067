"""Fit the pixel classifiers: one on everything, and one per fold for honest class costs."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from .._parallel import Workers
from .._typing import Array
from ._context import n_nearby
from ._costs import ClassModel, Stage
from ._data import TrainingSet
from ._network import Network
from ._pieces import N_FOLDS, by_image
from ._sampling import Pixels, Sampler

_ALL = -1
# Position and context are judged by quick models that see at most this many pixels.
_TRIAL_PIXELS = 24_000
# A trial tells nothing from fewer images.
_TRIAL_IMAGES = 5


def fit_class_models(
    data: TrainingSet, sampler: Sampler, classifier: Any, odds: Array, reach: Array, folds: bool
) -> tuple[ClassModel, list[ClassModel]]:
    """Return the model, and if `folds` is true, one for each fold that has not seen it.

    The default classifier is given position and context where held-out images show that they help.
    """
    trainer = _Trainer(classifier, odds / sampler.rates, sampler.seed, data.workers)
    pixels = sampler.draw(data, "Sampling pixels")
    n_features = pixels.rows.shape[1] - 2
    if classifier is not None or len(by_image(data.pieces)) < _TRIAL_IMAGES:
        final, *others = (ClassModel(s, reach) for s in trainer.fit(pixels, n_features, folds))
        return final, others

    width = trainer.best_width(pixels, [n_features, n_features + 2])
    firsts = trainer.fit(pixels, width, folds=True)
    models = [ClassModel(stage, reach, stage, width > n_features, whole=True) for stage in firsts]
    del pixels
    pixels = sampler.draw(data, "Sampling context", models[1:])
    nearby, whole = width + n_nearby(len(odds)), pixels.rows.shape[1]
    chosen = trainer.best_width(pixels, [width, nearby, whole])
    if chosen == width:
        models = [replace(model, first=None) for model in models]
    else:
        lasts = zip(models, trainer.fit(pixels, chosen, folds), strict=False)
        models = [replace(model, last=last, whole=chosen == whole) for model, last in lasts]
    return models[0], models[1:]


@dataclass(frozen=True)
class _Trainer:
    classifier: Any
    odds: Array
    seed: int
    workers: Workers

    def fit(self, pixels: Pixels, width: int, folds: bool) -> list[Stage]:
        """Fit on the first `width` features: to all pixels, and then without each fold."""
        jobs = [(width, fold) for fold in range(_ALL, N_FOLDS if folds else 0)]
        return self._run(pixels, jobs, "Fitting classifiers")

    def best_width(self, pixels: Pixels, widths: list[int]) -> int:
        """Return the fewest leading features that no more features clearly beat."""
        chosen = np.random.default_rng(self.seed).permutation(len(pixels.rows))[:_TRIAL_PIXELS]
        trial = Pixels(*(array[chosen] for array in vars(pixels).values()))
        jobs = [(width, fold) for width in widths for fold in range(N_FOLDS)]
        hits = {width: np.zeros(pixels.units.max() + 1) for width in widths}
        for (width, fold), stage in zip(
            jobs, self._run(trial, jobs, "Trying context"), strict=True
        ):
            held = (pixels.folds == fold).nonzero()[0]
            right = stage(pixels.rows[held, :width]).argmax(axis=1) == pixels.targets[held]
            worth = right * self.odds[pixels.targets[held]]
            hits[width] += np.bincount(pixels.units[held], worth, len(hits[width]))
        best = widths[0]
        for width in widths[1:]:
            gains = hits[width] - hits[best]
            if gains.sum() > gains.std() * np.sqrt(len(gains)):
                best = width
        if DEBUG:
            print(
                {w: round(h.sum() / self.odds[pixels.targets].sum(), 4) for w, h in hits.items()},
                best,
            )
        return best

    def _run(self, pixels: Pixels, jobs: list[tuple[int, int]], title: str) -> list[Stage]:
        stages = []
        shared = (self, pixels)
        for stage, caught in self.workers.map(_fit, shared, jobs, total=len(jobs), title=title):
            stages.append(stage)
            for warning in caught:
                warnings.warn(warning, stacklevel=2)
        return stages


import os

DEBUG = os.environ.get("DEBUG")


def _fit(shared: tuple[_Trainer, Pixels], width: int, fold: int) -> tuple[Stage, list[Any]]:
    """Fit without one fold. Also return the warnings, which a worker process would swallow."""
    trainer, pixels = shared
    keep = pixels.folds != fold
    if not keep.any():
        keep = ~keep
    rows, targets = pixels.rows[keep, :width], pixels.targets[keep].astype(np.intp)
    mean = rows.mean(axis=0, dtype=float).astype(np.float32)
    rows -= mean
    scale = np.sqrt(np.einsum("ij,ij->j", rows, rows, dtype=float) / len(rows)).astype(np.float32)
    # What varies by rounding error alone is constant.
    scale[scale <= 1e-6 * np.abs(mean)] = np.inf
    rows /= scale
    seen = np.bincount(targets, minlength=len(trainer.odds)) > 0
    odds = np.where(seen, trainer.odds, 0.0)
    odds = odds / odds.max() if odds.any() else seen.astype(float)
    if seen.sum() == 1:
        return Stage(None, mean, scale, odds), []
    if trainer.classifier is None:
        return Stage(Network.train(rows, targets, trainer.seed), mean, scale, odds), []
    classifier = clone(trainer.classifier)
    parameters = classifier.get_params().items()
    unseeded = [k for k, v in parameters if k.split("__")[-1] == "random_state" and v is None]
    classifier.set_params(**dict.fromkeys(unseeded, trainer.seed))
    with warnings.catch_warnings(record=True) as caught:
        classifier.fit(rows, targets)
    return Stage(classifier, mean, scale, odds), [w.message for w in caught if fold == _ALL]
