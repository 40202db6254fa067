"""The stage that scores a fit on the folds that it has made anyway."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from sklearn_sspn._data import IGNORED, class_numbers, naming
from sklearn_sspn._estimator._scores import Validation, pooled_scores
from sklearn_sspn._pixel_model import (
    N_FOLDS,
    Example,
    HeldOut,
    Passthrough,
    TrainingSet,
    by_image,
)
from sklearn_sspn._prediction import ContrastModel
from sklearn_sspn._utils import Array
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.inference._internal import parse_image

# For each image, sparse confusion matrices of the classifier alone and of the grammar.
Confusions = dict[int, tuple[Any, Any]]
# A fit that does not parse anyway parses this many pixels at most for its scores.
_MOST_PIXELS = 2e6


def validate(
    confusions: Confusions,
    data: TrainingSet,
    held_out: HeldOut,
    classes: Array,
    class_names: Mapping[Any, str] | None,
    groups: Array | None,
    origins: Array,
) -> Validation | None:
    """Sum up the confusions, unless they would be those of pixels that the classifier saw.

    `origins` has the number of the user's image for each of `data`, which may be crops.
    """
    if not confusions:
        return None
    unseen = []
    if isinstance(held_out.models[0].classifier, Passthrough):
        how = "given"
    elif len({piece.fold for piece in data.pieces}) == 1:
        return None
    else:
        n_images = len(set(origins[data.labelled]))
        how = "images"
        if len({(origins[piece.image], piece.fold) for piece in data.pieces}) > n_images:
            how = "windows"
        elif groups is not None and 1 < len(set(groups[data.labelled])) < n_images:
            how = "groups"
        unseen = classes[_folds_by_class(data).sum(axis=0) == 1].tolist()
    pooled: Confusions = {}
    for i, (alone, parsed) in confusions.items():
        earlier = pooled.get(int(origins[i]), (0, 0))
        pooled[int(origins[i])] = alone + earlier[0], parsed + earlier[1]
    images = sorted(pooled)
    scores = [pooled_scores(pooled[i][k].toarray() for i in images) for k in (0, 1)]
    names = None if class_names is None else dict(class_names)
    return Validation(scores[0], scores[1], classes, names, np.array(images), how, unseen)


def _folds_by_class(data: TrainingSet) -> Array:
    """Mark the classes that each fold has."""
    if not data.has_unseen_images:
        found: Array = np.any(list(data.map(_classes_of_pieces, None, None)), axis=0)
        return found
    found = np.zeros((N_FOLDS, len(data.classes)), bool)
    for piece in data.pieces:
        found[piece.fold] |= data.counts[piece.image] > 0
    return found


def _classes_of_pieces(_: None, example: Example) -> Array:
    truth, found = example.truth(), np.zeros((N_FOLDS, len(example.classes)), bool)
    for piece in example.pieces:
        own = truth[piece.window]
        found[piece.fold, own[own != IGNORED]] = True
    return found


def parse_held_out(
    data: TrainingSet,
    held_out: HeldOut,
    contrast: ContrastModel,
    grammar: Grammar,
    classes: Array,
    class_names: Mapping[Any, str] | None,
    seed: int,
) -> Confusions:
    """Try a grammar whose weights were not fitted, if there are folds and that is quick."""
    if not held_out.models:
        return {}
    images = np.random.default_rng(seed).permutation(data.labelled)
    pieces = by_image(data.pieces)
    ends = (np.max([[span.stop for span in p.window] for p in pieces[i]], axis=0) for i in images)
    chosen = sorted(images[np.cumsum([end.prod() for end in ends]) <= _MOST_PIXELS].tolist())
    shared = held_out, contrast, grammar, classes, class_names
    return dict(zip(chosen, data.map(_confusions, shared, "Validating", chosen), strict=True))


def _confusions(shared: tuple[Any, ...], example: Example) -> tuple[Any, Any]:
    held_out, contrast, grammar, classes, class_names = shared
    (image, valid), truth = example.read(), example.truth()
    with naming(f"Image {example.pieces[0].image}"):
        costs = held_out.costs(example)
        edges = contrast.measure(contrast.channels(image, valid), valid)
        parse = parse_image(costs, edges, grammar, classes, class_names, valid=valid)
    known = truth != IGNORED
    ones, shape = np.ones(known.sum(), np.int64), (len(classes),) * 2
    alone, parsed = (
        coo_array((ones, (truth[known], guess[known])), shape).tocsr()
        for guess in (costs.argmin(axis=-1), class_numbers(parse.labels, classes.tolist()))
    )
    return alone, parsed
