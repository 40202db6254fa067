"""The stages from which both estimators compose their ``fit``, in the order in which they run.

Each stage is a function of the `Fit` and of earlier results, and changes neither. A caller that
keeps those results can therefore repeat only the later stages.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._data import (
    IGNORED,
    ImageSpec,
    Labels,
    axis_scales,
    check_spacing,
    file_stamps,
    naming,
)
from sklearn_sspn._pixel_model import (
    N_FOLDS,
    ClassifierTask,
    Example,
    Exposure,
    HeldOut,
    PixelModel,
    TrainingSet,
    fit_classifier,
    make_pieces,
)
from sklearn_sspn._prediction import ContrastModel, ImageModel, InstanceSplitter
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
from sklearn_sspn.learning._internal import (
    CONTRASTS,
    PLAIN,
    Evaluator,
    GrammarTask,
    HeldOutImage,
    HeldOutSample,
    MaskStatistics,
    MaskSummary,
)


@dataclass(frozen=True)
class Settings:
    """The checked parameters that affect fitting."""

    grammar: Grammar | str
    features: Any
    boundary_features: Any
    classifier: Any
    connectivity: int | str
    fit_weights: bool | str
    objective: str
    ignore_label: Any
    classes: Any
    class_names: Mapping[Any, str] | None
    channel_axis: int | None
    channels: Any
    spacing: Sequence[float] | None
    resample: bool | str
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
    """The checked arguments of ``fit``. Only an instance segmenter has `labels`, and ids in `y`."""

    X: Any
    y: Any
    weights: Array
    groups: Array | None
    labels: Any = None
    has_ids: bool = False
    spurious: Any = None

    def stamps(self) -> list[Any]:
        """Return what makes a cache notice that this package or the files have changed."""
        return [code_version(), *map(file_stamps, (self.X, self.y, self.labels))]


@dataclass(frozen=True)
class Fit:
    """What every stage of one fit needs. If there are `crops`, the `inputs` hold those."""

    settings: Settings
    inputs: Inputs
    seed: int
    workers: Workers
    memory: Any
    crops: Crops | None
    spec: ImageSpec
    spacing: Sequence[float]

    @property
    def origins(self) -> Array:
        """For each image or crop, the number of the user's image that it comes from."""
        return np.arange(len(self.inputs.X)) if self.crops is None else self.crops.origins


@dataclass(frozen=True)
class Fitted:
    """What a fit learns. Only an instance segmenter has a `splitter`.

    The `validation` is a `Validation`, or for objects an `ObjectValidation`, or None.
    """

    classes: Array
    class_names: Mapping[Any, str] | None
    image_model: ImageModel
    grammar: Grammar
    validation: Any
    splitter: InstanceSplitter | None = None


def survey(settings: Settings, inputs: Inputs, seed: int, workers: Workers, memory: Any) -> Fit:
    """Replace each huge image by crops around its labels, and check the images and masks."""
    axis, void = settings.channel_axis, settings.ignore_label
    crops = None
    # Spurious masks are not cropped.
    if inputs.spurious is None:
        crops = Crops.cut(inputs.X, inputs.y, axis, void, inputs.labels, inputs.has_ids)
    if crops is not None:
        # The crops of an image are held out together.
        groups = crops.origins if inputs.groups is None else inputs.groups[crops.origins]
        weights = inputs.weights[crops.origins]
        inputs = Inputs(crops.images, crops.masks, weights, groups, crops.labels, inputs.has_ids)
        # Normalising needs the whole image's levels, so it is not tried unasked.
        settings = replace(settings, normalize="image" if settings.normalize == "image" else None)
    spec = ImageSpec.survey(
        inputs.X, inputs.y, settings.channel_axis, settings.nodata, settings.channels
    )
    names = [name for name in ("y", "labels", "spurious") if getattr(inputs, name) is not None]
    masks = [getattr(inputs, name) for name in names]
    resampled = spec.at_one_size(inputs.X, masks, bool(settings.resample))
    inputs = inputs._replace(**dict(zip(["X", *names], resampled, strict=True)))
    given = spec.spacing if settings.spacing is None else settings.spacing
    spacing = check_spacing(given, spec.n_spatial)
    return Fit(settings, inputs, seed, workers, memory, crops, spec, spacing)


def read_labels(fit: Fit, masks: Any) -> Labels:
    """Count the labels in the masks, and warn of any that look like a mistake."""
    labels = Labels(masks, fit.settings.ignore_label)
    if fit.settings.classes is None:
        labels.warn_of_doubts(lambda i: fit.spec.read(fit.inputs.X, i))
    return labels


def fit_features(fit: Fit, masks: Any) -> tuple[Extractor, ContrastModel]:
    """Fit the classifier's features, and those that contrast is measured on."""
    settings, X, spec, spacing = fit.settings, fit.inputs.X, fit.spec, fit.spacing
    source = settings.features
    if settings.is_passthrough and isinstance(source, str) and source == "filters":
        source = "raw"
    features = Extractor.fit(source, "features", X, masks, spec, spacing)
    edges = Extractor.fit(settings.boundary_features, "boundary_features", X, masks, spec, spacing)
    # A voxel has three times as many diagonal neighbours as a pixel, which slows a parse too much.
    usual = 2 if spec.n_spatial == 2 else 1
    connectivity = usual if settings.connectivity == "auto" else int(settings.connectivity)
    contrast = ContrastModel.fit(edges, X, spec, spacing)
    return features, replace(contrast, form=PLAIN._replace(connectivity=connectivity))


def choose_classes(fit: Fit, labels: Labels, features: Extractor) -> Array:
    """Return the labels of the probabilities' columns."""
    settings, found, n_columns = fit.settings, labels.found, None
    if settings.is_passthrough:
        n_columns = features.stack(fit.spec.read(fit.inputs.X, 0)).shape[-1]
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


def check_grammar(settings: Settings, labels: Labels, classes: Array) -> Grammar | None:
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


def make_folds(fit: Fit, masks: Any, labels: Labels, classes: Array) -> TrainingSet:
    """Deal the images, or windows of them if they are few, into folds."""
    X, weights, groups = fit.inputs.X, fit.inputs.weights, fit.inputs.groups
    counts, known = labels.counts(classes, weights), labels.among(classes)
    pieces = make_pieces(masks, known, counts, groups, np.random.default_rng(fit.seed))
    levels = fit.crops.levels(fit.spec, fit.settings.normalize == "image") if fit.crops else {}
    data = TrainingSet(X, masks, fit.spec, known, counts, weights, pieces, fit.workers, levels)
    return replace(data, spurious=fit.inputs.spurious)


def weigh_classes(class_weight: Any, classes: Array, data: TrainingSet) -> Array:
    """Return the weight of each class."""
    totals = data.weights @ data.counts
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


def fit_pixel_model(
    fit: Fit,
    data: TrainingSet,
    features: Extractor,
    class_weights: Array,
    needs_folds: bool = True,
    exposure: Exposure | None = None,
) -> tuple[PixelModel, HeldOut]:
    """Fit the classifier, and one without each fold, unless they are in the cache."""
    task = ClassifierTask(
        fit.settings.classifier,
        features,
        augment=bool(fit.settings.augment),
        normalize=fit.settings.normalize,
        class_weights=class_weights,
        axis_scales=axis_scales(fit.spacing, len(fit.spacing)),
        max_pixels=fit.settings.max_pixels,
        seed=fit.seed,
        memory=fit.memory,
        needs_folds=needs_folds,
        exposure=exposure,
    )
    if fit.memory is None:
        return fit_classifier(task, data)
    key = replace(task, memory=None), vars(data) | {"workers": None, "kept": None}
    cached = fit.memory.cache(_fit_classifier, ignore=["task", "data"])
    models: tuple[PixelModel, HeldOut] = cached(task, data, key, fit.inputs.stamps())
    return models


def _fit_classifier(
    task: ClassifierTask, data: TrainingSet, key: Any, stamps: Any
) -> tuple[PixelModel, HeldOut]:
    """Fit the classifier. The cache looks at the last two arguments, and not at the workers."""
    return fit_classifier(task, data)


def hold_out(
    fit: Fit,
    data: TrainingSet,
    held_out: HeldOut,
    contrast: ContrastModel,
    classes: Array,
    class_weights: Array,
    *,
    tries_contrasts: bool,
    has_objects: bool = False,
) -> Evaluator:
    """Read all the masks, and compute held-out costs for as many images as a search can afford."""
    summaries = dict(data.map(_summarise_mask, len(classes), "Reading masks"))
    masks = MaskStatistics(summaries, are_crops=fit.crops is not None)
    names, objective = fit.settings.class_names, fit.settings.objective
    task = GrammarTask(classes.tolist(), names, class_weights, objective, masks)

    unseen = held_out.subset(data)
    candidates = MaskStatistics({i: summaries[i] for i in unseen.labelled})
    tried = CONTRASTS if tries_contrasts else (PLAIN,)
    forms = tuple(form._replace(connectivity=contrast.form.connectivity) for form in tried)
    sample = HeldOutSample.choose(candidates, forms, fit.spacing, fit.seed, has_objects)
    crops = unseen.map(_crop_costs, (held_out, contrast, sample), "Held-out costs", sample.images)
    return Evaluator(task, sample, [x for windows in crops for x in windows], fit.workers.n_jobs)


def _summarise_mask(n_classes: int, example: Example) -> tuple[int, MaskSummary]:
    return example.number, MaskSummary.of(example.truth(), n_classes)


def unseen_part(truth: Array, example: Example, held_out: HeldOut) -> Array:
    """Leave out the labels outside an image's pieces, if a single split's model has seen those."""
    if len(held_out.models) >= N_FOLDS:
        return truth
    unseen = np.full_like(truth, IGNORED)
    for piece in example.pieces:
        unseen[piece.window] = truth[piece.window]
    return unseen


def _crop_costs(
    shared: tuple[HeldOut, ContrastModel, HeldOutSample], example: Example
) -> list[HeldOutImage]:
    held_out, contrast, sample = shared
    with naming(f"Image {example.number}"):
        costs = held_out.costs(example)
    (image, valid), truth = example.read(), unseen_part(example.truth(), example, held_out)
    if held_out.exposure is not None and not held_out.models[0].is_passthrough:
        image = held_out.exposure.clipped(image, example.measure(image, valid))
    channels = contrast.channels(image, valid)
    return sample.crop(example.number, costs, channels, truth, example.weight, valid)
