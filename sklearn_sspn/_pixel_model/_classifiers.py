"""Fit the pixel model that ``classifier=`` asks for, and one without each fold.

The folds decide what it learns from: normalised images or not, turned copies or upright ones with
their position, deep features, and context.
"""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from sklearn_sspn._data import load_labels
from sklearn_sspn._pixel_model._data import N_FOLDS, ClassifierTask, TrainingSet
from sklearn_sspn._pixel_model._model import (
    ClassModel,
    Context,
    Passthrough,
    Position,
    UserClassifier,
)
from sklearn_sspn._pixel_model._perceptron import Perceptron
from sklearn_sspn._pixel_model._protocol import HeldOut, PixelLearner, PixelModel
from sklearn_sspn._pixel_model._sampling import SampledPixels, Sampler, Variation
from sklearn_sspn._pixel_model._template import Objects, Template
from sklearn_sspn._pixel_model._training import (
    NO_FOLD,
    Blend,
    Candidate,
    Recipe,
    Trainer,
    training_rows,
)
from sklearn_sspn._utils import Array
from sklearn_sspn.features._internal import Maps

# The kinds of features. The filters' are "narrow" (a few pixels wide), "near" (tens) and "far" (a
# hundred or more). Raw channels and users' features are "given", and a backbone's are "deep".
_APPEARANCE = ("narrow", "near", "far", "given", "deep")
_ANY_WAY_UP = Recipe("any way up", _APPEARANCE, turned=True)
_UPRIGHT = Recipe("upright", (*_APPEARANCE, "position"), turned=False)
# A template turns with its object, so turned copies teach this one too.
_PLACED = replace(_UPRIGHT, name="placed", turned=True)
_LOCAL = Recipe("local", ("narrow",), turned=True)
_DEEP = Recipe("deep", _APPEARANCE, turned=True)
_CONTEXT = Recipe("context", (*_APPEARANCE, "position", "context"), turned=True, penalty=1.4e-3)

# Context has 24 features per class.
_CONTEXT_CLASSES = 24
# Context doubles the time of classifying, so it must lower the loss by this share. That is for
# up to eight images. With more of them, a smaller gain is certain enough.
_CONTEXT_GAIN = 0.03
# Context is not tried if classes that only one fold has make up this share of the sample.
_UNSEEN_SHARE = 0.02
# An image whose sides differ from all in fit by more than this ratio is framed in another way.
_OTHER_FRAMING = 2.0


def fit_classifier(task: ClassifierTask, data: TrainingSet) -> tuple[PixelModel, HeldOut]:
    """Fit whichever kind of model ``task.classifier`` asks for, as a `PixelLearner` does."""
    if isinstance(task.classifier, PixelLearner):
        return task.classifier.fit_pixel_model(task, data)
    if isinstance(task.classifier, str):
        return _fit_passthrough(task, data)
    return _fit_network(task, data) if task.classifier is None else _fit_user_classifier(task, data)


def _fit_passthrough(task: ClassifierTask, data: TrainingSet) -> tuple[PixelModel, HeldOut]:
    """Take the features as the probabilities."""
    exposure = task.exposure or Variation.survey(data).exposure(task.normalize == "image")
    model = ClassModel(Passthrough(task.class_weights))
    held_out = HeldOut(replace(task, exposure=exposure), [model] * N_FOLDS)
    # This fails at once if the features are not probabilities.
    next(data.map(HeldOut.costs, held_out, None, data.labelled[:1]))
    return model, held_out


def _fit_network(task: ClassifierTask, data: TrainingSet) -> tuple[PixelModel, HeldOut]:
    """Compare recipes on the folds, and train the best blend of them on everything."""
    trainer = Trainer.plan(data, task.seed)
    sampler, candidates, base_blend = _compare_recipes(task, data, trainer, _samplers(task, data))
    if task.features.is_slow and task.features.filters is not None:
        pixels = sampler.draw(data, "Sampling deep features")
        candidates += trainer.cross_validate(data, pixels, [_DEEP])
        base_blend = Blend.fit(candidates)
    kinds = candidates[-1].pixels.kinds
    if not base_blend.share(_UPRIGHT, _PLACED):
        sampler, kinds = replace(sampler, positions=None), kinds[kinds != "position"]
    positions: Sequence[Position | Template | None] = sampler.positions or [None] * (N_FOLDS + 1)
    # A crop does not show what lies above and below a pixel.
    is_upright = not (sampler.may_turn or data.crops)

    def context(networks: Mapping[Recipe, Perceptron]) -> Context:
        return Context.around(
            base_blend.network(networks, kinds, 0.0), task.axis_scales, is_upright
        )

    context_blend, bias = None, _class_bias(task, data, trainer)
    if _may_learn_context(data, trainer):
        contexts = [context(_without_fold(candidates, fold)) for fold in range(N_FOLDS)]
        context_blend = _try_context(data, trainer, replace(sampler, contexts=contexts), base_blend)

    # Images that are framed in another way, and objects that a template misses, need a model
    # without position. Strokes overstate how common objects are, so one that learned from strokes
    # is sure of too many to correct a template.
    positionless_blend = None
    if positions[NO_FOLD] is not None and not (sampler.has_template and _are_strokes(data)):
        positionless_blend = Blend.fit([c for c in candidates if "position" not in c.recipe.kinds])

    def assemble(networks: Mapping[Recipe, Perceptron], fold: int) -> ClassModel:
        model = ClassModel(base_blend.network(networks, kinds, bias), positions[fold])
        if positionless_blend is not None:
            network = positionless_blend.network(networks, kinds[kinds != "position"], bias)
            model = replace(model, otherwise=ClassModel(network))
        if context_blend is None:
            return model
        read = context_blend.candidates[-1].pixels.kinds
        network = context_blend.network(
            networks, np.concatenate([kinds, read[read == "context"]]), bias
        )
        return replace(model, classifier=network, context=context(networks))

    used = {
        c.recipe: c
        for blend in (base_blend, context_blend, positionless_blend)
        if blend
        for c in blend.candidates
    }
    networks = trainer.refit(data, list(used.values()))
    model = assemble(networks, NO_FOLD)
    if isinstance(model.position, Position):
        sides = np.array([load_labels(data.masks, i).shape[-2:] for i in data.labelled])
        limits = np.array([sides.min(axis=0) / _OTHER_FRAMING, sides.max(axis=0) * _OTHER_FRAMING])
        model = replace(model, sides=limits)
    fold_models = [assemble(_without_fold(used.values(), fold), fold) for fold in range(N_FOLDS)]
    return model, HeldOut(sampler.task, fold_models, is_upright=not sampler.may_turn)


def _are_strokes(data: TrainingSet) -> bool:
    """Tell whether most pixels of the labelled images have no label."""
    n_pixels = sum(load_labels(data.masks, i).size for i in data.labelled)
    return bool(2 * data.counts.sum() < n_pixels)


def _without_fold(candidates: Iterable[Candidate], fold: int) -> dict[Recipe, Perceptron]:
    return {candidate.recipe: candidate.networks[fold] for candidate in candidates}


def _samplers(task: ClassifierTask, data: TrainingSet) -> list[Sampler]:
    """Plan a draw for each way of exposing the images that is to be tried."""
    variation, choices = Variation.survey(data), [task.normalize == "image"]
    if task.normalize == "auto" and task.features.filters is not None and data.has_unseen_images:
        choices.append(True)
    exposures = [variation.exposure(choice) for choice in choices]
    exposures = exposures if task.exposure is None else [task.exposure]
    samplers = [Sampler.plan(task, data, variation, exposure) for exposure in exposures]
    if samplers[0].positions and task.features.filters and (objects := Objects.find(data)):
        return [replace(s, positions=objects.templates(s.task, data)) for s in samplers]
    return samplers


def _compare_recipes(
    task: ClassifierTask, data: TrainingSet, trainer: Trainer, samplers: list[Sampler]
) -> tuple[Sampler, list[Candidate], Blend]:
    """Choose the exposure, and whether to turn copies, by networks that read the filters.

    Returns a sampler of all the features that does so, the candidates, and their blend.
    """
    draws = (sampler.draw(data, "Sampling pixels") for sampler in samplers)
    by_exposure = [trainer.cross_validate(data, pixels, [_ANY_WAY_UP])[0] for pixels in draws]
    blends = [Blend.fit([candidate]) for candidate in by_exposure]
    best = int(np.argmin([blend.loss for blend in blends]))
    # Normalising several channels discards an image's overall colour, which may be all that tells
    # a rare class. So it must win on every fold.
    if len(samplers[0].jitter.amount) > 1 and (blends[best].by_fold > blends[0].by_fold).any():
        best = 0
    sampler, pixels = samplers[best], by_exposure[best].pixels
    others = [_UPRIGHT] * (sampler.n_views > 1 or sampler.positions is not None)
    others = [_PLACED] if sampler.has_template else others
    others += [_LOCAL] * (task.classifier is None and "narrow" in pixels.kinds)
    candidates = [by_exposure[best], *trainer.cross_validate(data, pixels, others)]
    blend = Blend.fit(candidates)
    sampler = replace(sampler, may_turn=blend.share(_UPRIGHT) <= blend.share(_ANY_WAY_UP))
    return sampler.with_features(task.features, data), candidates, blend


def _may_learn_context(data: TrainingSet, trainer: Trainer) -> bool:
    """Tell whether the folds show what the first network will make of new images.

    A class that one fold alone has is never found there, so context would teach that it is absent.
    """
    folds = {piece.image: piece.fold for piece in data.pieces}
    has = np.zeros((N_FOLDS, len(data.classes)), bool)
    np.logical_or.at(has, list(folds.values()), data.counts[list(folds)] > 0)
    is_fair = trainer.shares[has.sum(axis=0) < 2].sum() < _UNSEEN_SHARE
    return bool(data.has_unseen_images and is_fair and 1 < len(data.classes) <= _CONTEXT_CLASSES)


def _try_context(
    data: TrainingSet, trainer: Trainer, sampler: Sampler, first: Blend
) -> Blend | None:
    """Return a second blend that also reads the context, if that is worth its time."""
    added = trainer.cross_validate(data, sampler.draw(data, "Sampling context"), [_CONTEXT])
    least_gain = _CONTEXT_GAIN * math.sqrt(trainer.scarcity)
    blend = Blend.fit(first.candidates + added, least_gain / 2)
    return blend if blend.share(_CONTEXT) and blend.loss < (1 - least_gain) * first.loss else None


def _class_bias(task: ClassifierTask, data: TrainingSet, trainer: Trainer) -> Array:
    """Return what is added to the scores to undo the sampling, and to apply the class weights."""
    totals = data.weights @ data.counts
    odds = task.class_weights * totals / np.where(totals > 0, trainer.shares, 1)
    # The floor is low enough for a probability of exactly 0.
    bias: Array = np.log(np.maximum(odds / odds.max(), 1e-200))
    return bias


def _fit_user_classifier(task: ClassifierTask, data: TrainingSet) -> tuple[PixelModel, HeldOut]:
    """Fit copies of a scikit-learn classifier: to all pixels, and if needed without each fold."""
    samplers = _samplers(task, data)
    if len(samplers) == samplers[0].n_views == 1:
        sampler = samplers[0].with_features(task.features, data)
    else:
        sampler = _compare_recipes(task, data, Trainer.plan(data, task.seed), samplers)[0]
    classifier = clone(task.classifier)
    parameters = classifier.get_params().items()
    unseeded = [k for k, v in parameters if k.split("__")[-1] == "random_state" and v is None]
    classifier.set_params(**dict.fromkeys(unseeded, task.seed))
    pixels = sampler.draw(data, "Sampling pixels")
    # Undoing the sampling gives each class its natural share.
    counts = np.bincount(pixels.targets, minlength=len(data.classes))
    odds = task.class_weights * (data.weights @ data.counts) / np.maximum(counts, 1)
    jobs = [(fold,) for fold in range(NO_FOLD, N_FOLDS if task.needs_folds else 0)]
    shared, models = (classifier, pixels, odds), []
    for model, caught in data.workers.map(
        _fit_copy, shared, jobs, total=len(jobs), title="Fitting classifiers"
    ):
        models.append(ClassModel(model))
        for warning in caught:
            warnings.warn(warning, stacklevel=2)
    return models[0], HeldOut(sampler.task, models[1:])


def _fit_copy(
    shared: tuple[Any, SampledPixels, Array], fold: int
) -> tuple[UserClassifier, list[Any]]:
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


@dataclass(frozen=True)
class Probes(HeldOut):
    """One plain network per fold, whose last layer can be trained again to review the masks."""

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


def fit_probes(task: ClassifierTask, data: TrainingSet, is_upright: bool) -> Probes:
    """Train without choosing anything on the folds. The networks assume the sampled shares."""
    variation = Variation.survey(data)
    exposure = variation.exposure(task.normalize == "image")
    sampler = Sampler.plan(task, data, variation, exposure).with_features(task.features, data)
    position = Position.plain() if is_upright and sampler.positions else None
    sampler = replace(
        sampler, may_turn=not is_upright, positions=sampler.positions if position else None
    )
    pixels, recipe = sampler.draw(data, "Sampling pixels"), _UPRIGHT if is_upright else _ANY_WAY_UP
    (candidate,) = Trainer.plan(data, task.seed).cross_validate(data, pixels, [recipe])
    return Probes.of(sampler.task, candidate.networks, position)
