"""Fit the pixel classifier, and one per fold, deciding on the folds what it is to learn from."""

import math
from dataclasses import dataclass, replace

import numpy as np

from sklearn_sspn._data import load_labels
from sklearn_sspn._pixel_model._blend import Blend, Networks
from sklearn_sspn._pixel_model._context import Context, Position
from sklearn_sspn._pixel_model._data import N_FOLDS, ClassifierTask, TrainingSet, by_image
from sklearn_sspn._pixel_model._exposure import Exposure
from sklearn_sspn._pixel_model._model import ClassModel, Passthrough
from sklearn_sspn._pixel_model._protocol import HeldOut, PixelLearner, PixelModel
from sklearn_sspn._pixel_model._sampling import WHOLE_COPY_PIXELS, Sampler
from sklearn_sspn._pixel_model._trials import Recipe, Trainer, Trial
from sklearn_sspn._pixel_model._user import fit_user_classifier
from sklearn_sspn._pixel_model._variation import Variation
from sklearn_sspn._utils import Array
from sklearn_sspn.features._internal import Extractor

_LOOKS = ("narrow", "near", "far", "given", "deep")
_ANY_WAY_UP = Recipe("any way up", _LOOKS, turned=True)
_UPRIGHT = Recipe("upright", (*_LOOKS, "position"), turned=False)
_LOCAL = Recipe("local", ("narrow",), turned=True)
_DEEP = Recipe("deep", _LOOKS, turned=True)
_CONTEXT = Recipe("context", (*_LOOKS, "position", "context"), turned=True, penalty=1.4e-3)

# Of all images together, about this many copies and pixels are filtered, and copies embedded.
_COPIES, _COPIED_PIXELS, _DEEP_COPIES = 96, 1e7, 32
_MOST_VIEWS = 12
# A copy of a thumbnail costs nearly as much as a larger one, and shows little that is new.
_PIXELS_PER_VIEW = 600
# Context has 24 features per class.
_CONTEXT_CLASSES = 24
# It doubles the time of classifying, so it must lower the loss by this share. That is for up to
# eight images; more of them can show a smaller gain for certain.
_CONTEXT_WORTH = 0.03
# It is not tried if classes that only one fold has make up this share of the sampled pixels.
_UNSEEN_SHARE = 0.02
# The default network learns from so many pixels at most, and so many per piece. Other classifiers
# and other features take more time and memory for each.
_PIXELS, _FEWER_PIXELS = (400_000, 10_000), (150_000, 4000)
# An image whose sides differ from all in fit by more than this ratio is framed in another way.
_OTHER_FRAMING = 2.0


def fit_classifier(task: ClassifierTask, data: TrainingSet) -> tuple[PixelModel, HeldOut]:
    """Fit whichever kind of model ``task.classifier`` asks for, as a `PixelLearner` does."""
    if isinstance(task.classifier, PixelLearner):
        return task.classifier.fit_pixel_model(task, data)
    variation = Variation.survey(data)
    choices = [task.normalize == "image"]
    if task.normalize == "auto" and task.features.quick is not None and data.has_unseen_images:
        choices.append(True)
    exposures = [Exposure(variation.levels, choice) for choice in choices]
    exposures = exposures if task.exposure is None else [task.exposure]
    if isinstance(task.classifier, str):
        model = ClassModel(Passthrough(task.class_weights))
        held_out = HeldOut(replace(task, exposure=exposures[0]), [model] * N_FOLDS)
        # This fails at once if the features are not probabilities.
        next(data.map(HeldOut.costs, held_out, None, data.labelled[:1]))
        return model, held_out

    samplers = [_sampler(task, data, variation, exposure) for exposure in exposures]
    if task.classifier is not None and len(samplers) == samplers[0].n_views == 1:
        return fit_user_classifier(
            task.classifier,
            task.class_weights,
            data,
            _full(task, data, samplers[0]),
            task.needs_folds,
        )
    trainer = Trainer.plan(data, task.seed)
    sampler, first = _choose_exposure(data, trainer, samplers)
    others = [_UPRIGHT] * (sampler.n_views > 1 or sampler.position is not None)
    others += [_LOCAL] * (task.classifier is None and "narrow" in first.pixels.kinds)
    trials = [first, *trainer.attempt(data, first.pixels, others)]
    blend = Blend.fit(trials)
    # What follows learns from all the features, and in the way that has proved better.
    may_turn = blend.share(_UPRIGHT) <= blend.share(_ANY_WAY_UP)
    sampler = replace(_full(task, data, sampler), may_turn=may_turn)
    if task.classifier is not None:
        return fit_user_classifier(
            task.classifier, task.class_weights, data, sampler, task.needs_folds
        )
    if task.features.is_slow and task.features.quick is not None:
        trials += trainer.attempt(data, sampler.draw(data, "Sampling deep features"), [_DEEP])
        blend = Blend.fit(trials)
    kinds = trials[-1].pixels.kinds
    if not blend.share(_UPRIGHT):
        sampler, kinds = replace(sampler, position=None), kinds[kinds != "position"]
    # A crop shows neither where a pixel lies in its image, nor what lies above and below it.
    is_upright = not (sampler.may_turn or data.crops)
    design = _Design(blend, kinds, sampler.position, task.axis_scales, is_upright)
    if _may_learn_context(data, trainer):
        design = _try_context(data, trainer, sampler, design)
    model, *fold_models = _finish(task, data, trainer, design, trials)
    return model, HeldOut(sampler.source, fold_models)


def _sampler(
    task: ClassifierTask, data: TrainingSet, variation: Variation, exposure: Exposure
) -> Sampler:
    """Plan the first draw, which is from the filters alone if there are slower features too."""
    features = task.features.quick or task.features
    n_views, position = _count_views(task, data, features), None
    if task.classifier is None and data.has_unseen_images and not data.crops:
        position = Position.plain()
    most, per_piece = _PIXELS if task.classifier is None and features.quick else _FEWER_PIXELS
    n_pixels = min(task.max_pixels or most, per_piece * len(data.pieces))
    return Sampler(
        replace(task, features=features, exposure=exposure),
        variation.jitter(exposure),
        n_pixels / n_views,
        task.seed,
        n_views=n_views,
        may_turn=True,
        is_square=math.isclose(*task.axis_scales[-2:], rel_tol=0.1),
        position=position,
    )


def _full(task: ClassifierTask, data: TrainingSet, sampler: Sampler) -> Sampler:
    """Plan the later draws, which are from all the features."""
    source = replace(sampler.source, features=task.features)
    return replace(sampler, source=source, n_views=_count_views(task, data, task.features))


def _count_views(task: ClassifierTask, data: TrainingSet, features: Extractor) -> int:
    """Return how many copies of each image there is time for, itself included.

    Channels and users' features may have a meaning that copies would not keep.
    """
    if not (task.augment and features.is_built_in):
        return 1
    sizes = [sum(piece.size for piece in own) for own in by_image(data.pieces).values()]
    affordable = _COPIED_PIXELS / np.minimum(sizes, WHOLE_COPY_PIXELS).sum()
    n_views = min(_COPIES / len(sizes), affordable, _MOST_VIEWS, np.mean(sizes) / _PIXELS_PER_VIEW)
    if features.is_slow:
        return max(1, round(float(n_views) * _DEEP_COPIES / _COPIES))
    return max(3, round(float(n_views)))


def _choose_exposure(
    data: TrainingSet, trainer: Trainer, samplers: list[Sampler]
) -> tuple[Sampler, Trial]:
    """Return the sampler whose pixels teach the better network, and that trial."""
    trials = [
        trainer.attempt(data, s.draw(data, "Sampling pixels"), [_ANY_WAY_UP])[0] for s in samplers
    ]
    blends = [Blend.fit([trial]) for trial in trials]
    best = int(np.argmin([blend.loss for blend in blends]))
    # Normalising several channels discards an image's overall colour, which may be all that tells
    # a rare class. So it must win on every fold.
    if len(samplers[0].jitter.amount) > 1 and (blends[best].by_fold > blends[0].by_fold).any():
        best = 0
    return samplers[best], trials[best]


@dataclass(frozen=True)
class _Design:
    """A blend over features of some `kinds`, and maybe a `second` that reads its results too."""

    first: Blend
    kinds: Array
    position: Position | None
    axis_scales: Array
    is_upright: bool
    second: Blend | None = None

    def context(self, networks: Networks) -> Context:
        network = self.first.network(networks, self.kinds, 0.0)
        return Context.around(network, self.axis_scales, self.is_upright)

    def model(self, networks: Networks, bias: Array) -> ClassModel:
        if self.second is None:
            return ClassModel(self.first.network(networks, self.kinds, bias), self.position)
        read = self.second.trials[-1].pixels.kinds
        kinds = np.concatenate([self.kinds, read[read == "context"]])
        network = self.second.network(networks, kinds, bias)
        return ClassModel(network, self.position, self.context(networks))


def _may_learn_context(data: TrainingSet, trainer: Trainer) -> bool:
    """Tell whether the folds show what the first network will make of new images.

    A class that one fold alone has is never found there, so context would teach that it is absent.
    """
    folds = {piece.image: piece.fold for piece in data.pieces}
    has = np.zeros((N_FOLDS, len(data.classes)), bool)
    np.logical_or.at(has, list(folds.values()), data.counts[list(folds)] > 0)
    is_fair = trainer.shares[has.sum(axis=0) < 2].sum() < _UNSEEN_SHARE
    return bool(data.has_unseen_images and is_fair and 1 < len(data.classes) <= _CONTEXT_CLASSES)


def _try_context(data: TrainingSet, trainer: Trainer, sampler: Sampler, design: _Design) -> _Design:
    """Train a network on what the first blend makes of images that it has not seen."""
    contexts = [design.context(fold) for fold in range(N_FOLDS)]
    pixels = replace(sampler, contexts=contexts).draw(data, "Sampling context")
    worth = _CONTEXT_WORTH * math.sqrt(trainer.scarcity)
    trials = design.first.trials + trainer.attempt(data, pixels, [_CONTEXT])
    blend = Blend.fit(trials, worth / 2)
    helps = blend.share(_CONTEXT) and blend.loss < (1 - worth) * design.first.loss
    return replace(design, second=blend) if helps else design


def _finish(
    task: ClassifierTask, data: TrainingSet, trainer: Trainer, design: _Design, trials: list[Trial]
) -> list[ClassModel]:
    """Return the model that is trained on everything, and then those of the folds."""
    totals = data.weights @ data.counts
    odds = task.class_weights * totals / np.where(totals > 0, trainer.shares, 1)
    # The floor is low enough for a probability of exactly 0.
    bias = np.log(np.maximum(odds / odds.max(), 1e-200))
    plain = None
    if design.position is not None:
        plain = Blend.fit([trial for trial in trials if trial.recipe != _UPRIGHT])
    blends = [blend for blend in (design.first, design.second, plain) if blend is not None]
    networks = trainer.finish(data, list({t.recipe: t for b in blends for t in b.trials}.values()))
    model = design.model(networks, bias)
    if plain is not None:
        sides = np.array([load_labels(data.masks, i).shape[-2:] for i in data.labelled])
        limits = np.array([sides.min(axis=0) / _OTHER_FRAMING, sides.max(axis=0) * _OTHER_FRAMING])
        network = plain.network(networks, design.kinds[design.kinds != "position"], bias)
        model = replace(model, sides=limits, otherwise=ClassModel(network))
    return [model, *(design.model(fold, bias) for fold in range(N_FOLDS))]
