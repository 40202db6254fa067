"""How likely each pixel of a parse is to be wrong."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._data import axis_scales, class_numbers, gather, masked, naming
from sklearn_sspn._prediction import ImageModel, Output, Predictor
from sklearn_sspn._utils import Array, require_memory
from sklearn_sspn.features._internal import blur
from sklearn_sspn.inference._internal import Problem, Rivals
from sklearn_sspn.inspection._subject import Sight, Subject, check_count, look, seed_of

N_PARSES = 6
# The classifier's errors come in patches of all sizes, so the noise is made of waves. These are
# its spread in nats, and the waves' lengths over 2 pi, in pixels.
_NOISE, _LENGTHS = 1.0, np.repeat([12.0, 48.0, 192.0], 6)
# A pixel is doubtful if its class has less than this probability.
_DOUBTFUL = 0.8
# A class that no parse chose still has this share of the votes, and votes reach this many pixels.
_LEAST_VOTE, _BLUR = 0.1, 1.5
# The classifier also sees the image at this size, and that opinion counts for this much.
_ZOOM, _ZOOMED_WEIGHT = 0.78, 0.7


def uncertainty(
    estimator: Any, X: Any, *, n_parses: int = N_PARSES, random_state: Any = 0
) -> Array:
    """Map how doubtful each pixel's class in the parse is.

    The image is parsed again several times, on cells and with smooth noise in its costs. Each
    class's probability is weighted by how often those parses choose it, and the map is the share
    that does not go to the predicted class. So it is low where the grammar settles the
    classifier's doubt, and high where another parse is nearly as good. Read more in the
    :ref:`guide <uncertainty>`.

    Parameters
    ----------
    estimator : SSPNSegmenter, Pipeline or search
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
    subject = Subject.of(estimator)
    check_count(n_parses, "n_parses")
    inputs, doubter = (
        subject.inputs(X),
        UncertaintyPredictor.of(subject.predictor, n_parses, random_state),
    )
    found = doubter.map(doubter.measure, inputs, subject.segmenter._workers())
    return gather(found, inputs.images if subject.steps else inputs)


@dataclass(frozen=True)
class UncertaintyPredictor(Predictor):
    """A predictor whose every output is the map of uncertainty, so that it takes stacks too."""

    n_parses: int
    seed: int

    @classmethod
    def of(
        cls, predictor: Predictor, n_parses: int = N_PARSES, random_state: Any = 0
    ) -> "UncertaintyPredictor":
        """Doubt a predictor's parses."""
        return cls(**vars(predictor), n_parses=n_parses, seed=seed_of(random_state))

    def measure(self, image: Any) -> Array:
        """Map one prepared image."""
        sight = Sight(image.pixels, image.valid, image.maps)
        return measure_uncertainty(sight, self, self.n_parses, self.seed)

    def run(self, images: Any, name: str, output: Output) -> tuple[Array, str | None]:
        """Map the only image of a collection. Also return any warning about it."""
        sight, warning = look(self.image_model, images, name)
        with naming(name):
            return measure_uncertainty(sight, self, self.n_parses, self.seed), warning


def measure_uncertainty(sight: Sight, predictor: Predictor, n_parses: int, seed: int) -> Array:
    """Return the map of one image."""
    (image, valid, maps), model = sight, predictor.image_model
    n_pixels, n_classes = math.prod(maps.shape), len(predictor.classes)
    if valid is not None and not valid.any():
        return masked(np.full(maps.shape, np.nan, np.float32), valid)
    require_memory(
        n_pixels * (20 * n_classes + 60),
        f"The uncertainty of {n_pixels:,} pixels and {n_classes} classes",
        "Use a smaller image, or split it.",
    )
    costs, channels = model.classifier.costs(maps, n_classes), model.contrast.channels(image, valid)
    parse = predictor.parse_costs(costs, channels, valid)
    probabilities = np.exp(-costs)
    chosen = class_numbers(parse.labels, predictor.classes.tolist())[..., None]
    # In one cell with sure pixels, doubtful ones could never change their class.
    is_doubtful = np.take_along_axis(probabilities, chosen, -1) < _DOUBTFUL
    problem = Problem(costs, model.contrast.measure(channels, valid), valid)
    rivals = Rivals(problem, parse, is_doubtful)
    scales = axis_scales(model.contrast.spacing, len(maps.shape))
    votes = _votes(rivals, n_classes, n_parses, scales, np.random.default_rng(seed))
    weights = None if valid is None else valid.astype(np.float32)
    support = blur(votes.take(rivals.cells, axis=0), _BLUR * scales, weights=weights)

    if model.features.is_built_in:
        probabilities += _ZOOMED_WEIGHT * _zoomed_out(model, sight, n_classes)
    support *= probabilities
    own = np.take_along_axis(support, chosen, -1)[..., 0]
    # Summing the others keeps the order among very sure pixels, which 1 - x would round away.
    np.put_along_axis(support, chosen, 0, -1)
    others = support @ np.ones(n_classes, np.float32)
    found: Array = others / np.maximum(own + others, 1e-30)
    if valid is not None:
        found[~valid] = np.nan
    return masked(found, valid)


def _votes(
    rivals: Rivals, n_classes: int, n_parses: int, scales: Array, rng: np.random.Generator
) -> Array:
    """Return the share of the perturbed parses that give each cell each class, plus a floor."""
    votes = np.zeros((len(rivals.places), n_classes), np.float32)
    votes[:, rivals.columns] = _LEAST_VOTE
    for i in range(n_parses):
        # Each noise is also used negated, so that a close rival wins in one of the two.
        if i % 2 == 0:
            waves = rng.normal(size=(len(scales), len(_LENGTHS))) / _LENGTHS
            angles = (rivals.places / scales) @ waves + rng.uniform(0, 2 * np.pi, len(_LENGTHS))
            heights = rng.normal(0, _NOISE * np.sqrt(2 / len(_LENGTHS)), (len(_LENGTHS), n_classes))
            noise = np.cos(angles) @ heights
        votes[np.arange(len(votes)), rivals.under(-noise if i % 2 else noise)] += 1 / n_parses
    return votes


def _zoomed_out(model: ImageModel, sight: Sight, n_classes: int) -> Array:
    """Return the probabilities from a smaller copy. Those that rest on one scale alone change."""
    image, valid, maps = sight
    image = model.exposed(image, model.exposure.measure(image, valid) if model.exposure else None)
    axes = range(len(maps.shape))[-2:]
    for axis in axes:
        chosen = _nearest(maps.shape[axis], math.ceil(_ZOOM * maps.shape[axis]))
        image, valid = image.take(chosen, axis), None if valid is None else valid.take(chosen, axis)
    classifier = model.classifier.for_shape(maps.shape)
    found = classifier.probabilities(model.features.maps(image, valid), n_classes)
    if valid is not None:
        found[~valid] = 0
    for axis in axes:
        found = found.take(_nearest(found.shape[axis], maps.shape[axis]), axis)
    return found


def _nearest(length: int, n: int) -> Array:
    """Return the `n` positions that resample an axis."""
    return ((np.arange(n) + 0.5) * length / n).astype(np.intp)
