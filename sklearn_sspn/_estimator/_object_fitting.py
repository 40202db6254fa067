"""The stages of ``SSPNInstanceSegmenter.fit``, around those of ``SSPNSegmenter.fit``."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._data import (
    IGNORED,
    ImageSpec,
    Labels,
    check_pairs,
    check_spacing,
    class_numbers,
    describe,
    load_labels,
)
from sklearn_sspn._estimator._fitting import (
    Fitted,
    Inputs,
    Settings,
    classifier_task,
    fit_segmenter,
    train_classifier,
)
from sklearn_sspn._estimator._grammar_stage import GrammarTask, fit_grammar
from sklearn_sspn._estimator._parting_stage import PartingSearch, Sources, held_out_cases
from sklearn_sspn._objects import N_ZONES, Anatomy, Derived, ObjectMasks, object_symbols, zones
from sklearn_sspn._pixel_model import Example, HeldOut, TrainingSet, make_pieces
from sklearn_sspn._prediction import ImageModel, InstanceSplitter, Predictor, costs_of, pool_zones
from sklearn_sspn._utils import Array, Workers
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import check_producible, clear_weights

_DEFAULT_NAMES = {0: "background", 1: "object"}


class FittedObjects(NamedTuple):
    """What a fit learns."""

    classes: Array
    class_names: Any
    image_model: ImageModel
    grammar: Grammar
    parting: InstanceSplitter


class _Classifiers(NamedTuple):
    """The segmenter, and for the classes and for the zones, what gives held-out costs."""

    fitted: Fitted
    classes: TrainingSet
    held_out_classes: HeldOut | None
    zones: TrainingSet
    held_out_zones: HeldOut
    zone_model: Any


def fit_objects(
    settings: Settings, inputs: Inputs, seed: int, workers: Workers, memory: Any, labels: Any = None
) -> FittedObjects:
    """Run the stages in turn."""
    # 1. Survey the masks, and derive from them the zones and the classes.
    X, ignored = inputs.X, settings.ignore_label
    spec = ImageSpec.survey(X, inputs.y, settings.channel_axis, settings.nodata)
    ids = ObjectMasks.survey(spec.void_without_data(X, inputs.y), ignored)
    if not any(ids[i].max() > 0 for i in np.flatnonzero(inputs.weights)):
        raise ValueError(
            "The masks hold no object. Give each object a positive id, and the background 0."
        )
    given = spec.spacing if settings.spacing is None else settings.spacing
    spacing = check_spacing(given, spec.n_spatial)
    zoned = Derived(partial(zones, spacing=spacing), ids).held()
    masks = Derived(_is_object, ids).held() if labels is None else labels
    if labels is None:
        names = _DEFAULT_NAMES | dict(settings.class_names or {})
        settings = replace(settings, class_names=names, ignore_label=IGNORED)

    # 2. Settle the grammar's structure.
    free = _object_grammar(settings, inputs, ids, masks)
    settings = replace(settings, grammar=free)

    # 3. Fit the classifiers, and the grammar's weights as for any segmenter.
    is_plain = settings.classes is None and settings.class_weight is None
    is_shared = labels is None and is_plain and not settings.is_passthrough
    fit = _fit_one_classifier if is_shared else _fit_two_classifiers
    found = fit(settings, inputs._replace(y=masks), zoned, seed, workers, memory)
    classes, model, grammar = found.fitted[:3]

    # 4. Fit the parting, and the weights that keep or erase objects, to held-out objects.
    predictor = Predictor(model, grammar, classes, settings.class_names, "multiscale", None)
    sources = Sources(predictor, found.held_out_zones, found.held_out_classes)
    cases = held_out_cases(sources, ids, found.zones, found.classes, seed)
    search = PartingSearch(cases, spacing, workers.n_jobs)
    grammar, parting = search.run(grammar, free if settings.fit_weights else None)
    parting = replace(parting, zones=found.zone_model)
    return FittedObjects(classes, settings.class_names, model, grammar, parting)


def _is_object(ids: Array) -> Array:
    return np.sign(ids).astype(np.int8)


def _object_grammar(settings: Settings, inputs: Inputs, ids: ObjectMasks, masks: Any) -> Grammar:
    """Check the class masks, and return the grammar with the weights to be fitted unwritten."""
    check_pairs(ids, masks, ("y", "labels"))
    classes, anatomies = Labels(masks, settings.ignore_label).found.tolist(), []
    for i in np.flatnonzero(inputs.weights).tolist():
        own, mask = ids[i], load_labels(masks, i)
        if mask.shape != own.shape:
            raise ValueError(
                f"{describe(masks, i, 'Class mask')} has shape {mask.shape}, but the objects have "
                f"shape {own.shape}. Give labels for the same images as y."
            )
        anatomies.append(Anatomy.of(own, class_numbers(mask, classes), len(classes)))
    grammar = settings.grammar
    if not isinstance(grammar, Grammar):
        anatomy = sum(anatomies[1:], anatomies[0])
        return anatomy.grammar(classes, settings.class_names, grammar == "flat")
    if not object_symbols(grammar):
        raise ValueError(
            "The grammar has no objects. Mark them with a plus, as in 'Scene -> background Cell+'."
        )
    return grammar if settings.fit_weights in ("auto", False) else clear_weights(grammar)


@dataclass(frozen=True)
class _PooledZones(HeldOut):
    """Gives the costs of background and object, from classifiers of the zones."""

    def costs(self, example: Example) -> Array:
        zoned = replace(example, classes=list(range(N_ZONES)))
        return costs_of(pool_zones(np.exp(-super().costs(zoned))))


def _fit_one_classifier(
    settings: Settings, inputs: Inputs, zoned: Any, seed: int, workers: Workers, memory: Any
) -> _Classifiers:
    """Learn the zones alone, since they tell objects from background as well."""
    grammar, names = settings.grammar, settings.class_names
    assert isinstance(grammar, Grammar)
    counts = Labels(inputs.y, IGNORED).counts(np.arange(2), inputs.weights)
    check_producible(grammar, np.flatnonzero(counts.any(axis=0)).tolist(), names)
    plain = replace(
        settings, grammar="flat", fit_weights=False, classes=range(N_ZONES), class_names=None
    )
    fitted, zone_data, held_out = fit_segmenter(
        plain, inputs._replace(y=zoned), seed, workers, memory, needs_folds=True
    )
    data = replace(zone_data, masks=inputs.y, classes=[0, 1], counts=counts)
    model = fitted.image_model
    if settings.fit_weights:
        goal = GrammarTask(grammar, [0, 1], names, settings.objective, np.ones(2), seed)
        pooled = _PooledZones(held_out.source, held_out.models)
        grammar, contrast, *_ = fit_grammar(goal, data, pooled, model.contrast)
        model = replace(model, contrast=contrast)
    fitted = fitted._replace(
        classes=np.arange(2, dtype=np.int8), image_model=model, grammar=grammar
    )
    return _Classifiers(fitted, data, None, zone_data, held_out, None)


def _fit_two_classifiers(
    settings: Settings, inputs: Inputs, zoned: Any, seed: int, workers: Workers, memory: Any
) -> _Classifiers:
    """Fit a segmenter to the classes, and a second classifier of its features to the zones."""
    fitted, data, held_out = fit_segmenter(
        settings, inputs, seed, workers, memory, needs_folds=True
    )
    model, labels, classes = fitted.image_model, Labels(zoned, IGNORED), np.arange(N_ZONES)
    counts, known = labels.counts(classes, inputs.weights), labels.among(classes)
    pieces = make_pieces(zoned, known, counts, inputs.groups, np.random.default_rng(seed))
    # The copies of an image depend on its pieces, so those of others cannot be kept.
    kept = data.kept if [p.window for p in pieces] == [p.window for p in data.pieces] else {}
    zone_data = replace(data, masks=zoned, classes=known, counts=counts, pieces=pieces, kept=kept)
    task = replace(
        classifier_task(
            settings, model.features, model.contrast.spacing, np.ones(N_ZONES), seed, memory
        ),
        classifier=None if settings.is_passthrough else settings.classifier,
        exposure=model.exposure,
    )
    zone_model, held_out_zones = train_classifier(task, zone_data, inputs._replace(y=zoned))
    return _Classifiers(fitted, data, held_out, zone_data, held_out_zones, zone_model)
