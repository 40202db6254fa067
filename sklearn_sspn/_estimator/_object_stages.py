"""The fit of ``SSPNInstanceSegmenter``: the shared stages, and then the splitting of objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._data import (
    IGNORED,
    Labels,
    check_pairs,
    class_numbers,
    describe,
    load_labels,
    naming,
)
from sklearn_sspn._estimator import _stages as stages
from sklearn_sspn._estimator._scores import validate_objects
from sklearn_sspn._estimator._stages import Fit, Fitted
from sklearn_sspn._objects import (
    N_ZONES,
    Comparison,
    Merger,
    ObjectMasks,
    ObjectScores,
    TrainingGraph,
    distance_transform,
    map_masks,
    object_symbols,
    zones,
)
from sklearn_sspn._pixel_model import Example, HeldOut, TrainingSet
from sklearn_sspn._prediction import (
    ImageModel,
    InstanceSplitter,
    Oversegmentation,
    Parser,
    ZoneMaps,
    pooled_costs,
)
from sklearn_sspn._utils import Array, Window, report_progress
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.grammar._internal import with_weights
from sklearn_sspn.learning._internal import (
    Contrast,
    Evaluator,
    ObjectComposition,
    Scored,
    fit_warning,
    line_search,
    search_grammar,
    with_price,
)

_DEFAULT_NAMES = {0: "background", 1: "object"}
# The blur of the depth, as a share of a typical object's depth, and its limits in pixels.
_BLUR, _BLUR_LIMITS = 0.15, (0.7, 4.0)
# The nats that a pixel of a clear object gains, and the shares of a typical object that `each`
# may erase. The search starts from the second.
_MARGIN, _ERASED = 4.0, (0.01, 0.02, 0.05, 0.1, 0.2)
# The merge weights are shrunk towards the prior, which carries over better to other images, and
# keep this share. With about this many objects or fewer, they have stayed near the prior anyway.
_KEPT_SHARE, _FEW_OBJECTS = 1 / 3, 30
# A change must gain this much, and as much as one object does. The weights that are not shrunk
# must gain the second amount as well, since they are scored on the images that they learned from.
_TOLERANCE, _OPTIMISM = 0.003, 0.01


def fit_objects(fit: Fit) -> Fitted:
    """Run the stages of ``SSPNInstanceSegmenter.fit``. The result can be cached."""
    X, settings = fit.inputs.X, fit.settings
    is_written = isinstance(settings.grammar, Grammar)
    ids = ObjectMasks.survey(fit.spec.void_without_data(X, fit.inputs.y), settings.ignore_label)
    if not any(ids[i].max() > 0 for i in np.flatnonzero(fit.inputs.weights)):
        raise ValueError(
            "The masks hold no object. Give each object a positive id, and the background 0."
        )
    Labels(ids.masks, settings.ignore_label, are_ids=True).warn_of_object_doubts()
    zone_masks = map_masks(partial(zones, spacing=fit.spacing), ids)
    # The zones tell objects from background as well, so one classifier may serve for both.
    is_plain = settings.classes is None and settings.class_weight is None
    shares_model = is_plain and fit.inputs.labels is None and not settings.is_passthrough
    if (masks := fit.inputs.labels) is None:
        masks = map_masks(_foreground, ids)
        names = _DEFAULT_NAMES | dict(settings.class_names or {})
        listed = [0, 1] if shares_model else settings.classes
        settings = replace(settings, classes=listed, class_names=names, ignore_label=IGNORED)
    settings = replace(
        settings, grammar=_object_grammar(replace(fit, settings=settings), ids, masks)
    )
    fit = replace(fit, settings=settings)
    if fit.inputs.labels is not None:
        masks = fit.spec.void_without_data(X, masks)

    labels = stages.read_labels(fit, masks)
    features, contrast = stages.fit_features(fit, zone_masks if shares_model else masks)
    classes = stages.choose_classes(fit, labels, features)
    grammar = unfitted = stages.check_grammar(settings, labels, classes)
    assert grammar is not None
    data = stages.make_folds(fit, masks, labels, classes)
    weights = stages.weigh_classes(settings.class_weight, classes, data)
    zone_data = stages.make_folds(fit, zone_masks, Labels(zone_masks, IGNORED), np.arange(N_ZONES))

    if shares_model:
        model, zone_folds = stages.fit_pixel_model(fit, zone_data, features, np.ones(N_ZONES))
        held_out: HeldOut = _PooledZones(**vars(zone_folds))
        data, zone_model = replace(data, pieces=zone_data.pieces, kept=zone_data.kept), None
    else:
        model, held_out = stages.fit_pixel_model(fit, data, features, weights)
        # The copies of an image depend on its pieces, so their features suit only the same pieces.
        if [p.window for p in zone_data.pieces] == [p.window for p in data.pieces]:
            zone_data = replace(zone_data, kept=data.kept)
        # Given probabilities have no zones, so the default network learns those from them.
        classifier = None if settings.is_passthrough else settings.classifier
        zone_fit = replace(fit, settings=replace(settings, classifier=classifier))
        zone_model, zone_folds = stages.fit_pixel_model(
            zone_fit, zone_data, features, np.ones(N_ZONES), exposure=held_out.exposure
        )

    searches = bool(settings.fit_weights)
    evaluator = stages.hold_out(
        fit, data, held_out, contrast, classes, weights, tries_contrasts=searches, has_objects=True
    )
    if searches:
        grammar, form = search_grammar(evaluator, grammar, held_out.shrinkage)
        contrast = replace(contrast, form=form)
    objects = _held_out_objects(evaluator, ids, zone_data, zone_folds)
    best = _SplitterSearch(evaluator, contrast.form, objects).run(
        grammar, unfitted if searches else None, zone_folds.shrinkage
    )
    grammar = with_price(evaluator, best.grammar, contrast.form, unfitted if is_written else None)
    limit = fit_warning(evaluator, grammar, contrast.form)
    image_model = ImageModel(fit.spec, features, model, contrast, held_out.exposure, limit)
    splitter = replace(best.splitter, zones=zone_model)
    numbers = [evaluator.images[i].number for i in objects]
    validation = validate_objects(fit, zone_data, best.scores, numbers)
    return Fitted(classes, settings.class_names, image_model, grammar, validation, splitter)


def _foreground(ids: Array) -> Array:
    return np.sign(ids).astype(np.int8)


def _object_grammar(fit: Fit, ids: ObjectMasks, masks: Any) -> Grammar:
    """Check the class masks. Return the given grammar, or else one that is read from the masks."""
    settings = fit.settings
    check_pairs(ids, masks, ("y", "labels"))
    classes, compositions = Labels(masks, settings.ignore_label).found.tolist(), []
    for i in np.flatnonzero(fit.inputs.weights).tolist():
        objects, mask = ids[i], load_labels(masks, i)
        if mask.shape != objects.shape:
            raise ValueError(
                f"{describe(masks, i, 'Class mask')} has shape {mask.shape}, but the objects have "
                f"shape {objects.shape}. Give labels for the same images as y."
            )
        compositions.append(
            ObjectComposition.of(objects, class_numbers(mask, classes), len(classes))
        )
    grammar = settings.grammar
    if not isinstance(grammar, Grammar):
        composition = sum(compositions[1:], compositions[0])
        return composition.grammar(classes, settings.class_names, grammar == "flat")
    if not object_symbols(grammar):
        raise ValueError(
            "The grammar has no objects. Mark them with a plus, as in 'Scene -> background Cell+'."
        )
    return grammar


@dataclass(frozen=True)
class _PooledZones(HeldOut):
    """Gives the costs of background and object, from classifiers of the zones."""

    def costs(self, example: Example) -> Array:
        zoned = replace(example, classes=list(range(N_ZONES)))
        return pooled_costs(np.exp(-super().costs(zoned)))


class _HeldOutObjects(NamedTuple):
    """The predicted zones and the true objects of one of an evaluator's images."""

    zones: ZoneMaps
    ids: Array


def _held_out_objects(
    evaluator: Evaluator, ids: ObjectMasks, data: TrainingSet, held_out: HeldOut
) -> dict[int, _HeldOutObjects]:
    """Predict the zones of the evaluator's images, by their index, if they have instance masks."""
    data, indices = held_out.subset(data), {}
    for number in sorted(set(evaluator.sample.images) & set(data.labelled)):
        indices[number] = [i for i, x in enumerate(evaluator.images) if x.number == number]
    if not indices:
        raise ValueError("No held-out image has both objects and labels. Label both in each image.")
    jobs = (
        (data.example(number), ids[number : number + 1], [evaluator.images[i].window for i in its])
        for number, its in indices.items()
    )
    crops = data.workers.map(
        _crop_zones, held_out, jobs, total=len(indices), title="Held-out objects"
    )
    return dict(zip(chain(*indices.values()), chain.from_iterable(crops), strict=True))


def _crop_zones(
    held_out: HeldOut, example: Example, ids: Any, windows: list[Window]
) -> list[_HeldOutObjects]:
    with naming(f"Image {example.number}"):
        probabilities, truth = np.exp(-held_out.costs(example)), ids[0]
    truth = stages.unseen_part(truth, example, held_out)
    return [_HeldOutObjects(ZoneMaps.of(probabilities[w]), truth[w].copy()) for w in windows]


@dataclass(frozen=True)
class _SplitterCandidate(Scored):
    """A grammar and a splitter, with their watershed of each image and their objects' scores."""

    grammar: Grammar
    splitter: InstanceSplitter
    watersheds: list[Oversegmentation]
    scores: ObjectScores


class _SplitterSearch:
    """Fits ``each`` and the merging of basins, for the mean of F1 and panoptic quality."""

    def __init__(
        self, evaluator: Evaluator, contrast: Contrast, objects: dict[int, _HeldOutObjects]
    ) -> None:
        self._evaluator, self._contrast, self._objects = evaluator, contrast, objects
        self._spacing = spacing = evaluator.sample.spacing
        weights = np.array([evaluator.images[i].weight for i in objects])
        self._weights = weights / weights.mean()
        measures = [_sizes_and_depths(image.ids, spacing) for image in objects.values()]
        sizes, depths = map(np.concatenate, zip(*measures, strict=True))
        self._size, depth = (float(np.median(x)) if len(x) else 1.0 for x in (sizes, depths))
        merger = Merger.untrained(float(self._size * np.prod(np.divide(spacing, min(spacing)))))
        self._untrained = InstanceSplitter(
            None, merger, float(np.clip(_BLUR * depth, *_BLUR_LIMITS))
        )
        self._tolerance = max(_TOLERANCE, 1 / max(len(sizes), 1))
        self._kept_share = _KEPT_SHARE + (1 - _KEPT_SHARE) / (1 + len(sizes) / _FEW_OBJECTS)

    def run(
        self, grammar: Grammar, unfitted: Grammar | None, shrinkage: float
    ) -> _SplitterCandidate:
        """Fit the splitter, and the charges for objects that `unfitted` leaves unwritten.

        What the merging has learned beyond its prior is multiplied by `shrinkage`.
        """
        grammars = [grammar]
        if unfitted is not None:
            eaches = (float(f"{_MARGIN * share * self._size:.2g}") for share in _ERASED)
            grammars = list(dict.fromkeys(_with_each(grammar, unfitted, each) for each in eaches))
        first = grammars[:2][-1]
        start = self._train(first, self._watersheds(first))
        sides = grammars[:1] if len(grammars) > 1 else [], grammars[2:]
        charged = (
            (self._try(g, start.splitter, self._watersheds(g)) for g in side) for side in sides
        )
        # A charge changes nothing until it reaches the smallest false objects.
        best = line_search(start, charged, tolerance=self._tolerance, patience=len(_ERASED))
        if best is not start:
            best = self._train(best.grammar, best.watersheds)
        # Last, make splitting less or more likely, in log odds.
        mergers = (map(best.splitter.merger.shifted, side) for side in ((-1.0, -2.0), (1.0, 2.0)))
        shifted = (map(partial(self._try_merger, best), side) for side in mergers)
        best = line_search(best, shifted, tolerance=self._tolerance)
        if shrinkage == 1:
            return best
        return self._try_merger(best, best.splitter.merger.shrunk(shrinkage))

    def _train(self, grammar: Grammar, watersheds: list[Oversegmentation]) -> _SplitterCandidate:
        """Learn which basins to merge."""
        rows = zip(watersheds, self._objects.values(), self._weights, strict=True)
        graphs = [
            TrainingGraph.of(w.graph, w.basins, image.ids, weight) for w, image, weight in rows
        ]
        merger = Merger.fit(graphs, self._untrained.merger.typical_size)
        splitter = replace(self._untrained, merger=merger.shrunk(self._kept_share))
        shrunk = self._try(grammar, splitter, watersheds)
        whole = self._try_merger(shrunk, merger)
        return line_search(shrunk, [[whole]], tolerance=self._tolerance + _OPTIMISM)

    def _parser(self, i: int) -> Parser:
        task = self._evaluator.task
        options = {"labels": np.array(task.classes), "class_names": task.class_names}
        return Parser(self._evaluator.problem(i, self._contrast), options)

    def _watersheds(self, grammar: Grammar) -> list[Oversegmentation]:
        def watershed(i: int) -> Oversegmentation:
            parse = self._evaluator.parse(i, grammar, self._contrast)
            return self._untrained.watershed(parse, self._objects[i].zones, self._spacing)

        return self._evaluator.map(watershed, self._objects)

    def _try_merger(self, old: _SplitterCandidate, merger: Merger) -> _SplitterCandidate:
        return self._try(old.grammar, replace(old.splitter, merger=merger), old.watersheds)

    def _try(
        self, grammar: Grammar, splitter: InstanceSplitter, watersheds: list[Oversegmentation]
    ) -> _SplitterCandidate:
        def compare(pair: tuple[int, Oversegmentation]) -> Comparison:
            i, watershed = pair
            parse = splitter.split(watershed, self._parser(i))
            return Comparison.of(self._objects[i].ids, parse.instances)

        report_progress("Splitting objects", 0)
        comparisons = self._evaluator.map(compare, zip(self._objects, watersheds, strict=True))
        scores = ObjectScores(comparisons, self._weights)
        # Panoptic quality keeps the objects' sizes true, which F1 alone does not.
        score = (scores.f1() + scores.panoptic_quality()) / 2
        return _SplitterCandidate(score, grammar, splitter, watersheds, scores)


def _sizes_and_depths(ids: Array, spacing: Sequence[float]) -> tuple[Array, Array]:
    """Return each object's pixels, and its greatest distance from its outline."""
    inside = ids > 0
    sizes = np.bincount(ids[inside])
    depths = np.zeros(len(sizes), np.float32)
    np.maximum.at(depths, ids[inside], distance_transform(ids.clip(0), spacing)[inside])
    return sizes[sizes > 0], depths[sizes > 0]


def _with_each(grammar: Grammar, unfitted: Grammar, each: float) -> Grammar:
    """Set the charge for an object, where `unfitted` has none written."""
    written, rules = {(p.head, p.body): p.each for p in unfitted.productions}, grammar.productions
    eaches = [each if written[p.head, p.body] is None else p.each for p in rules]
    return with_weights(grammar, [p.boundary for p in rules], [p.cost for p in rules], eaches)
