"""The steps of ``SSPNSegmenter.fit``, as one function of its inputs that can be cached."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_sspn._collections import naming
from sklearn_sspn._layout import Layout
from sklearn_sspn._masks import Labels
from sklearn_sspn._parallel import Workers
from sklearn_sspn._perception import Perception
from sklearn_sspn._typing import Array
from sklearn_sspn.features._base import spread_over
from sklearn_sspn.features._extractor import Extractor
from sklearn_sspn.features._smoothing import reach
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._build import flat_grammar
from sklearn_sspn.grammar._classes import check_producible, resolve_terminals, terminal_labels
from sklearn_sspn.grammar._weights import clear_weights, fill_weights
from sklearn_sspn.inference._input import check_spacing, make_grid
from sklearn_sspn.learning._classifiers import fit_class_models
from sklearn_sspn.learning._costs import ClassModel, Passthrough, to_costs
from sklearn_sspn.learning._data import Example, TrainingSet
from sklearn_sspn.learning._evidence import Evidence
from sklearn_sspn.learning._pieces import N_FOLDS, affordable, make_pieces
from sklearn_sspn.learning._samples import Sample
from sklearn_sspn.learning._sampling import Sampler
from sklearn_sspn.learning._structure import learn_structure
from sklearn_sspn.learning._weights import fit_unwritten

# Boundary features are scaled only if one channel varies this many times more than another.
_UNLIKE_UNITS = 10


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
    max_pixels: int

    @property
    def is_passthrough(self) -> bool:
        """Whether the features are the probabilities."""
        return isinstance(self.classifier, str)


def fit_segmenter(
    settings: Settings, X: Any, y: Any, weights: Array, seed: int, workers: Workers
) -> tuple[Array, Perception, Grammar]:
    """Return the classes, the model of the images, and the grammar."""
    rng = np.random.default_rng(seed)
    layout = Layout.survey(X, y, settings.channel_axis)
    spacing = check_spacing(settings.spacing, layout.n_spatial)
    labels = Labels(y, settings.ignore_label)
    form = settings.features
    if settings.is_passthrough and isinstance(form, str) and form == "filters":
        form = "raw"
    features = Extractor.fit(form, "features", X, y, layout, spacing)
    edges = Extractor.fit(settings.boundary_features, "boundary_features", X, y, layout, spacing)
    n_columns = features.stack(layout.read(X, 0)).shape[-1] if settings.is_passthrough else None
    classes = _choose_classes(settings, labels, n_columns)
    counts, known = labels.counts(classes, weights), labels.among(classes)
    grammar = _check_grammar(settings, labels, classes)
    pieces = make_pieces(y, known, counts, rng)
    data = TrainingSet(X, y, layout, known, counts, weights, pieces, workers)

    class_weights = _class_weights(settings.class_weight, classes, weights @ counts)
    is_open = grammar is None or (bool(settings.fit_weights) and fill_weights(grammar) != grammar)
    ratios = reach(spacing, layout.n_spatial)
    if settings.is_passthrough:
        model = ClassModel(Passthrough(class_weights), ratios)
        model.probabilities(features.maps(layout.read(X, 0)))  # fails early on other values
        fold_models = [model] * N_FOLDS
    else:
        sampler = Sampler.plan(data, features, settings.max_pixels, seed)
        model, fold_models = fit_class_models(
            data, sampler, settings.classifier, class_weights, ratios, folds=is_open
        )
    perception = Perception(layout, features, edges, _scale(edges, X, layout), model, spacing)
    if grammar is not None and not is_open:
        return classes, perception, grammar

    shared, chosen = (perception, fold_models, settings.objective), affordable(pieces, rng)
    samples = [s for own in data.map(_samples, shared, "Held-out costs", chosen) for s in own]
    evidence = Evidence(
        samples, classes.tolist(), settings.class_names, settings.objective, class_weights
    )
    if grammar is not None:
        return classes, perception, fit_unwritten(grammar, evidence, workers)
    grammar = learn_structure(evidence, workers)
    return classes, perception, grammar if settings.fit_weights else clear_weights(grammar)


def _samples(shared: tuple[Perception, list[ClassModel], str], example: Example) -> list[Sample]:
    perception, fold_models, objective = shared
    image, truth = example.image(), example.truth()
    maps = perception.features.maps(image)
    no_costs = np.zeros((*truth.shape, 1), np.float32)
    contrast = make_grid(no_costs, perception.edges(image), perception.spacing)
    inputs = {fold: fold_models[fold].inputs(maps) for fold in {p.fold for p in example.pieces}}
    samples = []
    for piece in example.pieces:
        with naming(f"Image {piece.image}"):
            costs = to_costs(
                fold_models[piece.fold].last.classify(inputs[piece.fold], piece.window)
            )
        grid = replace(contrast.window(piece.window), costs=costs)
        samples.append(Sample.of(grid, truth[piece.window], example.weight, objective))
    return samples


def _choose_classes(settings: Settings, labels: Labels, n_columns: int | None) -> Array:
    """Return the labels of the probabilities' columns."""
    found = labels.found
    if settings.classes is not None:
        classes = np.array(settings.classes)
        if classes.ndim != 1 or len(set(classes.tolist())) != len(classes):
            raise ValueError(f"classes must list each label once; got {settings.classes!r}.")
    else:
        labels.warn_of_void()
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


def _scale(edges: Extractor, X: Any, layout: Layout) -> Array | None:
    """Return each boundary feature's spread, if they are too unlike to be compared as they are."""
    stacks = (edges.stack(layout.read(X, i)) for i in spread_over(len(X), 8))
    rows = [s.reshape(-1, s.shape[-1])[:: 1 + s[..., 0].size // 5000].astype(float) for s in stacks]
    pixels = np.concatenate(rows)
    varies = np.ptp(pixels, axis=0) > 0
    spreads = pixels.std(axis=0)
    if not varies.any() or spreads.max() <= _UNLIKE_UNITS * spreads[varies].min():
        return None
    scale: Array = np.where(varies, spreads, spreads.max())
    return scale
