"""The stages of ``SSPNSegmenter.fit``, as one function of its inputs that can be cached."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._data import ImageSpec, Labels, axis_scales, check_spacing, file_stamps
from sklearn_sspn._estimator._grammar_stage import GrammarTask, fit_grammar
from sklearn_sspn._estimator._scores import Validation
from sklearn_sspn._estimator._validation import parse_held_out, validate
from sklearn_sspn._pixel_model import (
    ClassifierTask,
    ClassModel,
    HeldOut,
    TrainingSet,
    fit_classifier,
    make_pieces,
)
from sklearn_sspn._prediction import ContrastModel, ImageModel
from sklearn_sspn._tiling import Crops
from sklearn_sspn._utils import Array, Workers, code_version
from sklearn_sspn.features._internal import Extractor
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import (
    check_producible,
    clear_weights,
    flat_grammar,
    resolve_terminals,
    terminal_labels,
)


@dataclass(frozen=True)
class Settings:
    """The checked parameters that affect fitting."""

    grammar: Grammar | str
    features: Any
    boundary_features: Any
    classifier: Any
    fit_weights: bool | str
    objective: str
    ignore_label: Any
    classes: Any
    class_names: Mapping[Any, str] | None
    channel_axis: int | None
    spacing: Sequence[float] | None
    class_weight: Any
    max_pixels: int | None
    augment: bool | str
    normalize: str | None
    nodata: Any

    @property
    def is_passthrough(self) -> bool:
        """Whether the features are the probabilities."""
        return isinstance(self.classifier, str)


class Inputs(NamedTuple):
    """The checked arguments of ``fit``: collections of images and masks, and a value per image."""

    X: Any
    y: Any
    weights: Array
    groups: Array | None
    crops: Crops | None = None


class Fitted(NamedTuple):
    """What a fit learns."""

    classes: Array
    image_model: ImageModel
    grammar: Grammar
    validation: Validation | None


def labelled_parts(settings: Settings, inputs: Inputs) -> tuple[Settings, Inputs]:
    """Replace each huge image by crops around its labels, which are held out together."""
    crops = Crops.cut(inputs.X, inputs.y, settings.channel_axis, settings.ignore_label)
    if crops is None:
        return settings, inputs
    groups = crops.origins if inputs.groups is None else inputs.groups[crops.origins]
    # Normalising needs the whole image's levels, so it is not tried unasked.
    settings = replace(settings, normalize="image" if settings.normalize == "image" else None)
    return settings, Inputs(crops.images, crops.masks, inputs.weights[crops.origins], groups, crops)


def fit_segmenter(
    settings: Settings,
    inputs: Inputs,
    seed: int,
    workers: Workers,
    memory: Any = None,
    needs_folds: bool = False,
) -> tuple[Fitted, TrainingSet, HeldOut]:
    """Run the stages in turn. Also return what gives held-out costs, for further stages."""
    # 1. Survey the images and the masks.
    X, weights = inputs.X, inputs.weights
    spec = ImageSpec.survey(X, inputs.y, settings.channel_axis, settings.nodata)
    y = spec.void_without_data(X, inputs.y)
    given = spec.spacing if settings.spacing is None else settings.spacing
    spacing = check_spacing(given, spec.n_spatial)
    labels = Labels(y, settings.ignore_label)
    if settings.classes is None:
        labels.warn_of_doubts(lambda i: spec.read(X, i))

    # 2. Fit the features, and those that contrast is measured on.
    features, n_columns = _fit_features(settings, X, y, spec, spacing)
    edges = Extractor.fit(settings.boundary_features, "boundary_features", X, y, spec, spacing)
    contrast = ContrastModel.fit(edges, X, spec, spacing)

    # 3. Settle the classes, and check the grammar against them.
    classes = _choose_classes(settings, labels, n_columns)
    counts, known = labels.counts(classes, weights), labels.among(classes)
    grammar = _check_grammar(settings, labels, classes)
    class_weights = _class_weights(settings.class_weight, classes, weights @ counts)

    # 4. Deal the images into folds.
    pieces = make_pieces(y, known, counts, inputs.groups, np.random.default_rng(seed))
    crops = inputs.crops.levels(spec, settings.normalize == "image") if inputs.crops else {}
    data = TrainingSet(X, y, spec, known, counts, weights, pieces, workers, crops)

    # 5. Fit the classifier, and one without each fold.
    # A grammar with every weight written still gets the contrast that suits it.
    is_open = grammar is None or bool(settings.fit_weights)
    task = classifier_task(settings, features, spacing, class_weights, seed, memory)
    model, held_out = train_classifier(
        replace(task, needs_folds=is_open or needs_folds), data, inputs
    )

    # 6. Fit the grammar and the contrast to the held-out costs.
    if grammar is None or is_open:
        names, objective = settings.class_names, settings.objective
        goal = GrammarTask(
            grammar, classes.tolist(), names, objective, class_weights, seed, bool(crops)
        )
        grammar, contrast, confusions = fit_grammar(goal, data, held_out, contrast)
        grammar = grammar if settings.fit_weights else clear_weights(grammar)

    # 7. Score the result on the folds.
    names = settings.class_names
    if not settings.fit_weights:
        confusions = parse_held_out(data, held_out, contrast, grammar, classes, names, seed)
    origins = inputs.crops.origins if inputs.crops else np.arange(len(X))
    validation = validate(confusions, data, held_out, classes, names, inputs.groups, origins)
    image_model = ImageModel(spec, features, model, contrast, held_out.source.exposure)
    return Fitted(classes, image_model, grammar, validation), data, held_out


def classifier_task(
    settings: Settings,
    features: Extractor,
    spacing: Sequence[float],
    class_weights: Array,
    seed: int,
    memory: Any,
) -> ClassifierTask:
    """Describe the classifier that the settings ask for, with one per fold."""
    return ClassifierTask(
        settings.classifier,
        features,
        augment=bool(settings.augment),
        normalize=settings.normalize,
        class_weights=class_weights,
        axis_scales=axis_scales(spacing, len(spacing)),
        max_pixels=settings.max_pixels,
        seed=seed,
        memory=memory,
        needs_folds=True,
    )


def train_classifier(
    task: ClassifierTask, data: TrainingSet, inputs: Inputs
) -> tuple[ClassModel, HeldOut]:
    """Fit a classifier to the data that were made from `inputs`, unless it is in the cache."""
    if task.memory is None:
        return fit_classifier(task, data)
    facts = (data.spec, data.classes, data.counts, data.weights, data.pieces, data.crops)
    key = (replace(task, memory=None), inputs.X, inputs.y, *facts)
    stage = task.memory.cache(_fit_classifier, ignore=["task", "data"])
    found: tuple[ClassModel, HeldOut] = stage(task, data, key, stamps(inputs))
    return found


def stamps(inputs: Inputs) -> list[Any]:
    """Return what makes a cache notice that this package or the files have changed."""
    return [code_version(), *file_stamps(inputs.X), *file_stamps(inputs.y)]


def _fit_classifier(
    task: ClassifierTask, data: TrainingSet, key: Any, stamps: Any
) -> tuple[ClassModel, HeldOut]:
    """Fit the classifier. The cache looks at the last two arguments, and not at the workers."""
    return fit_classifier(task, data)


def _fit_features(
    settings: Settings, X: Any, y: Any, spec: ImageSpec, spacing: Sequence[float]
) -> tuple[Extractor, int | None]:
    """Return the features, and how many there are if they are the probabilities."""
    form = settings.features
    if not settings.is_passthrough:
        return Extractor.fit(form, "features", X, y, spec, spacing), None
    form = "raw" if isinstance(form, str) and form == "filters" else form
    features = Extractor.fit(form, "features", X, y, spec, spacing)
    return features, features.stack(spec.read(X, 0)).shape[-1]


def _choose_classes(settings: Settings, labels: Labels, n_columns: int | None) -> Array:
    """Return the labels of the probabilities' columns."""
    found = labels.found
    if settings.classes is not None:
        classes = np.array(settings.classes)
        if classes.ndim != 1 or len(set(classes.tolist())) != len(classes):
            raise ValueError(f"classes must list each label once; got {settings.classes!r}.")
    else:
        classes = found
        if isinstance(settings.grammar, Grammar):
            check_producible(settings.grammar, found.tolist(), settings.class_names)
            named = terminal_labels(settings.grammar, found.tolist(), settings.class_names)
            classes = np.array(sorted({*found.tolist(), *named}))
        if n_columns not in (None, len(classes)) and set(found.tolist()) <= set(range(n_columns)):
            classes = np.arange(n_columns)
            if found[0] > 0:
                warnings.warn(
                    f"The masks hold the labels {found.tolist()}, and the {n_columns} channels of "
                    f"probabilities are taken as the labels {classes.tolist()}. Pass classes to "
                    "confirm that, or if your labels start at 1.",
                    stacklevel=2,
                )
    if n_columns not in (None, len(classes)):
        raise ValueError(
            f"classifier='passthrough' got {n_columns} channels of probabilities for the "
            f"{len(classes)} classes {classes.tolist()}. Select them with features=slice(0, "
            "n_classes), and list their labels in classes."
        )
    # Predictions get the masks' own type, where it can hold every class.
    if found.dtype.kind != "U" and classes.dtype.kind in "biuf":
        narrow = classes.astype(found.dtype)
        classes = narrow if narrow.tolist() == classes.tolist() else classes
    return classes


def _check_grammar(settings: Settings, labels: Labels, classes: Array) -> Grammar | None:
    """Return the grammar whose weights are to be fitted, or None if it is to be learned."""
    flat = flat_grammar(classes.tolist(), settings.class_names)
    grammar = settings.grammar
    if not isinstance(grammar, Grammar):
        return None if grammar == "auto" and len(classes) > 1 else flat
    check_producible(grammar, labels.found.tolist(), settings.class_names)
    columns = resolve_terminals(grammar, classes.tolist(), settings.class_names)
    absent = sorted({classes.tolist()[k] for k in columns.values()} - set(labels.found.tolist()))
    if absent and not settings.is_passthrough:
        warnings.warn(
            f"The grammar has the classes {absent}, but no mask given to fit does, so they cannot "
            "be recognised. Add masks that show them, or check their spelling.",
            stacklevel=2,
        )
    return clear_weights(grammar) if settings.fit_weights not in ("auto", False) else grammar


def _class_weights(class_weight: Any, classes: Array, totals: Array) -> Array:
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        balanced: Array = totals.mean() / np.where(totals > 0, totals, totals.mean())
        return balanced
    known = classes.tolist()
    if isinstance(class_weight, Mapping):
        strays = [label for label in class_weight if label not in known]
        # As in scikit-learn, a key may belong to a class that this fold lacks.
        if not strays or all(label in class_weight for label in known):
            weights = np.array([class_weight.get(label, 1.0) for label in known], float)
            if np.isfinite(weights).all() and weights.min() >= 0 and weights @ totals > 0:
                return weights
    raise ValueError(
        f"class_weight must be None, 'balanced', or a dict from the labels {known} to weights of "
        f"at least 0; got {class_weight!r}."
    )
