"""How likely each pixel of a parse is to be wrong."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit

from sklearn_sspn._data import (
    Resampling,
    as_collection,
    axis_scales,
    check_count,
    class_numbers,
    gather,
)
from sklearn_sspn._formats import masked
from sklearn_sspn._objects import N_ZONES
from sklearn_sspn._prediction import ObjectPredictor, Predictor, PreparedImage, ZoneMaps
from sklearn_sspn._utils import Array, require_memory
from sklearn_sspn.features._internal import blur
from sklearn_sspn.inference import Parse
from sklearn_sspn.inference._internal import PerturbedParser, Problem
from sklearn_sspn.inspection._model import InspectedModel, seed_of

_N_PARSES = 6
# The classifier's errors come in patches of all sizes, so the noise is a sum of waves. These are
# their wavelengths over 2 pi, in pixels. The sum has a standard deviation of one nat.
_LENGTHS = np.repeat([12.0, 48.0, 192.0], 6)
# A pixel is doubtful if its class has less than this probability.
_DOUBTFUL = 0.8
# A class that no parse chose still has this share of the votes, and votes reach this many pixels.
_LEAST_VOTE, _BLUR = 0.1, 1.5
# The classifier also sees the image at this scale, and those probabilities get this weight.
_ZOOM, _ZOOMED_WEIGHT = 0.78, 0.7


def uncertainty(
    estimator: Any, X: Any, *, n_parses: int = _N_PARSES, random_state: Any = 0
) -> Array:
    """Map how doubtful each pixel's class in the parse is.

    The image is parsed again several times, on cells and with smooth noise in its costs. Each
    class's probability is weighted by how often those parses choose it, and the map is the share
    that does not go to the predicted class. So it is low where the grammar settles the
    classifier's doubt, and high where another parse is nearly as good. For an instance segmenter,
    an object that was nearly split or merged is doubtful as a whole. Read more in the
    :ref:`guide <uncertainty>`.

    Parameters
    ----------
    estimator : SSPNSegmenter, SSPNInstanceSegmenter, Pipeline or search
        Fitted. Its `n_jobs`, `method` and `boundary_factor` apply.
    X : collection of images
        As for ``predict``.
    n_parses : int, default=6
        The number of further parses. More give a steadier map.
    random_state : int, RandomState or None, default=0
        Seeds the noise.

    Returns
    -------
    ndarray
        One float32 map from 0 to 1 per image, collected as by ``predict``. It ranks pixels, and is
        not a calibrated probability. Pixels without data are masked, and hold NaN.

    Notes
    -----
    With the built-in features, the probabilities also take in those of a slightly smaller copy of
    the image. Each image is held whole, so give parts of a very large one.

    Examples
    --------
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> from sklearn_sspn.inspection import uncertainty
    >>> X, y = make_scenes(4, shape=(24, 32), random_state=0)
    >>> segmenter = SSPNSegmenter("flat", features="raw", fit_weights=False).fit(X[:3], y[:3])
    >>> uncertainty(segmenter, X[3:]).shape
    (1, 24, 32)
    """
    model = InspectedModel(estimator, resamples=True, takes_objects=True)
    check_count(n_parses, "n_parses")
    inputs = model.inputs(X)
    measure = uncertainty_function(model.predictor, n_parses, random_state)
    maps = model.map(measure, inputs, title="Predicting")
    return gather(maps, as_collection(X, "X"))


def uncertainty_function(
    predictor: Predictor, n_parses: int = _N_PARSES, random_state: Any = 0
) -> Callable[[PreparedImage], Array]:
    """Return a function that maps one image's uncertainty, for ``Predictor.map`` or ``apply``."""
    return partial(_on_users_grid, predictor, seed_of(random_state), n_parses)


def _on_users_grid(predictor: Predictor, seed: int, n_parses: int, image: PreparedImage) -> Array:
    doubt = measure_uncertainty(predictor, seed, image, n_parses)
    return image.restore(np.ma.filled(doubt, 0))


def measure_uncertainty(
    predictor: Predictor, seed: int, image: PreparedImage, n_parses: int = _N_PARSES
) -> Array:
    """Return the map of one image."""
    valid, n_pixels, n_classes = image.valid, math.prod(image.shape), len(predictor.classes)
    if valid is not None and not valid.any():
        return masked(np.full(image.shape, np.nan, np.float32), valid)
    require_memory(
        n_pixels * (20 * n_classes + 60),
        f"The uncertainty of {n_pixels:,} pixels and {n_classes} classes",
        "Use a smaller image, or split it.",
    )
    costs, splitting = predictor.costs(image), None
    if isinstance(predictor, ObjectPredictor):
        parse = predictor.parser(costs, image.channels, valid).parse(predictor.grammar)
        splitting = _splitting_doubt(predictor, image, parse, n_parses)
        image.release_features()
    else:
        parse = predictor.search(image)
    probabilities = np.exp(-costs)
    chosen = class_numbers(parse.labels, predictor.classes.tolist())[..., None]
    # Doubtful pixels get cells of their own, or sure pixels would hold them in their class.
    is_doubtful = np.take_along_axis(probabilities, chosen, -1) < _DOUBTFUL
    parser = PerturbedParser(Problem(costs, image.contrast, valid), parse, is_doubtful)
    scales = axis_scales(image.model.contrast.spacing, len(image.shape))
    votes = _votes(parser, n_classes, n_parses, scales, np.random.default_rng(seed))
    weights = None if valid is None else np.where(valid, np.float32(1), np.float32(1e-6))
    support = blur(votes.take(parser.cells, axis=0), _BLUR * scales, weights=weights)

    if image.model.features.is_built_in:
        probabilities += _ZOOMED_WEIGHT * _zoomed_out(predictor, image)
    support *= probabilities
    for_chosen = np.take_along_axis(support, chosen, -1)[..., 0]
    # Summing the others keeps the order among very sure pixels, which 1 - x would round away.
    np.put_along_axis(support, chosen, 0, -1)
    others = support @ np.ones(n_classes, np.float32)
    doubt: Array = others / np.maximum(for_chosen + others, 1e-30)
    if splitting is not None:
        doubt += (1 - doubt) * splitting
    if valid is not None:
        doubt[~valid] = np.nan
    return masked(doubt, valid)


def _splitting_doubt(
    predictor: ObjectPredictor, image: PreparedImage, clumps: Parse, n_trials: int
) -> Array:
    """Return how often each pixel's object changes, if splitting is made more or less likely."""
    splitter, spacing = predictor.parting, image.model.contrast.spacing
    model = splitter.zones
    zones = np.exp(-image.costs) if model is None else model.probabilities(image.maps, N_ZONES)
    _, graph, basins = splitter.watershed(clumps, ZoneMaps.of(zones), spacing)

    def sizes_of(groups: Array) -> Array:
        return np.bincount(groups, graph.sizes)[groups]

    chosen, doubt = splitter.merger.groups(graph), np.zeros(1 + len(graph), np.float32)
    # Under shifts from a logistic distribution, a border is kept as often as its odds say.
    for shift in logit((np.arange(n_trials) + 0.5) / n_trials):
        other = splitter.merger.shifted(shift).groups(graph)
        shared = sizes_of(np.unique(chosen * len(graph) + other, return_inverse=True)[1])
        iou = shared / (sizes_of(chosen) + sizes_of(other) - shared)
        # At an IoU of a half, it no longer counts as the same object.
        doubt[1:] += np.minimum(2 * (1 - iou), 1) / n_trials
    return doubt.take(basins)


def _votes(
    parser: PerturbedParser, n_classes: int, n_parses: int, scales: Array, rng: np.random.Generator
) -> Array:
    """Return the share of the perturbed parses that give each cell each class, plus a floor."""
    votes = np.zeros((len(parser.places), n_classes), np.float32)
    votes[:, parser.columns] = _LEAST_VOTE
    for i in range(n_parses):
        # Each noise is also used negated, so that a close rival wins in one of the two.
        if i % 2 == 0:
            waves = rng.normal(size=(len(scales), len(_LENGTHS))) / _LENGTHS
            angles = (parser.places / scales) @ waves + rng.uniform(0, 2 * np.pi, len(_LENGTHS))
            heights = rng.normal(0, np.sqrt(2 / len(_LENGTHS)), (len(_LENGTHS), n_classes))
            noise = np.cos(angles) @ heights
        votes[np.arange(len(votes)), parser.under(-noise if i % 2 else noise)] += 1 / n_parses
    return votes


def _zoomed_out(predictor: Predictor, image: PreparedImage) -> Array:
    """Return the probabilities of a smaller copy, which differ where they rest on one scale."""
    shape = image.shape
    change = Resampling(shape, (*shape[:-2], *(math.ceil(_ZOOM * n) for n in shape[-2:])))
    valid = None if image.valid is None else change.nearest(image.valid)
    # The copy gets the classifier and the exposure of the whole image.
    model = replace(image.model, classifier=image.model.classifier.for_shape(shape))
    smaller = replace(image, model=model, pixels=change.nearest(image.pixels), valid=valid)
    smaller.levels = image.levels
    probabilities = replace(predictor, image_model=model).probabilities(smaller)
    return change.inverse.nearest(np.ma.filled(probabilities, 0))
