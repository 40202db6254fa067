"""Why a pixel got its class: training patches that teach the decision, and what it rests on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._data import (
    IGNORED,
    as_collection,
    check_pairs,
    class_numbers,
    load_labels,
    load_masked,
)
from sklearn_sspn._prediction import ImageModel
from sklearn_sspn._utils import Array, Shape, Window, listing, padded
from sklearn_sspn.features._internal import Frame, Maps
from sklearn_sspn.inspection._saliency import saliency
from sklearn_sspn.inspection._subject import Sight, Subject, check_count, embed, mask_for, seed_of
from sklearn_sspn.inspection._teaching import choose_examples

# Candidates of each class from all training images, and pixels of each from the image itself.
_N_CANDIDATES, _N_PROBES = 400, 50
_RADIUS = {2: 56, 3: 20}
_PATCH_RADIUS = 16
# A class that the classifier rules out has this cost.
_GREATEST_COST = 50


@dataclass(frozen=True, repr=False)
class Patch:
    """The surroundings of a pixel.

    Attributes
    ----------
    image : int or None
        The number of its image in `X`, or None for the image that is explained.
    point : tuple of int
        The pixel.
    label : label
        Its class.
    window : tuple of slice
        Where the patch lies in its image.
    pixels : ndarray
        The image there, with its channels last.
    """

    image: int | None
    point: tuple[int, ...]
    label: Any
    window: Window
    pixels: Array

    def __repr__(self) -> str:
        return f"<Patch of {self.label!r} at {self.point} in image {self.image}>"


@dataclass(frozen=True, repr=False)
class Explanation:
    """What :func:`explain` found.

    Attributes
    ----------
    label, runner_up : label
        The class that the parse gives the pixel, and the one that it is compared with.
    probabilities : tuple of float
        The classifier's for these two. If the second is higher, the grammar has overruled it.
    query : Patch
        The pixel's surroundings.
    examples, counterexamples : list of Patch
        Training pixels that the masks give to `label`, and to `runner_up`.
    agreement : float
        The probability of `label` at the pixel, for a learner who has seen only those. Below about
        0.8, the examples do not explain the decision well.
    saliency : ndarray of the image's spatial shape
        By how much showing a pixel and its neighbours, rather than hiding them, raises the
        classifier's log odds of `label` against `runner_up`. It is 0 outside `window`.
    window : tuple of slice
        The pixels that were tried.
    image : ndarray
        The whole image, with its channels last.
    """

    label: Any
    runner_up: Any
    probabilities: tuple[float, float]
    query: Patch
    examples: list[Patch]
    counterexamples: list[Patch]
    agreement: float
    saliency: Array
    window: Window
    image: Array

    def __repr__(self) -> str:
        return f"<Explanation of {self.label!r}, not {self.runner_up!r}, at {self.query.point}>"


def explain(
    estimator: Any,
    image: Any,
    point: tuple[int, ...],
    X: Any,
    y: Any,
    *,
    against: Any = None,
    n_examples: int = 2,
    n_masks: int = 400,
    radius: int | None = None,
    random_state: Any = 0,
) -> Explanation:
    """Show why a pixel got its class, by training patches and by a saliency map.

    The patches are those from which a Bayesian logistic learner would best learn to decide as the
    model does [1]_. The map is the mean of random smooth masks, weighted by the log odds of the
    class when only they are shown. Read more in the :ref:`guide <explain>`.

    Parameters
    ----------
    estimator : SSPNSegmenter, Pipeline or search
        Fitted. A pipeline's steps must keep the size of the images.
    image : array-like or path
        One image, not a collection.
    point : tuple of int
        The pixel, as an index: (row, column), or (slice, row, column).
    X, y : collections of images and masks
        Where the examples come from: usually the training set.
    against : label, optional
        The class to compare the pixel's with. By default, the classifier's likeliest other one.
    n_examples : int, default=2
        How many patches to choose for each of the two classes.
    n_masks : int, default=400
        How often to classify the pixel with parts of the image hidden. Four times as many halve the
        map's noise. With 0 the map is all zeros, which is quick.
    radius : int, optional
        How far from the point pixels are hidden: by default 56 in a flat image and 20 in a volume.
        A smaller one gives a finer map.
    random_state : int, RandomState or None, default=0
        Seeds the candidates and the masks.

    Returns
    -------
    Explanation
        The patches and the map.

    References
    ----------
    .. [1] T. Folke et al., "Explainable AI for Natural Adversarial Images", 2021.

    Examples
    --------
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> from sklearn_sspn.inspection import explain
    >>> X, y = make_scenes(4, grammar="Scene -> sky grass", shape=(24, 32), random_state=0)
    >>> segmenter = SSPNSegmenter("flat", features="raw", random_state=0).fit(X[:3], y[:3])
    >>> found = explain(segmenter, X[3], (1, 16), X[:3], y[:3], n_masks=20)
    >>> all(y[patch.image][patch.point] == found.label for patch in found.examples)
    True
    """
    subject, rng = Subject.of(estimator), np.random.default_rng(seed_of(random_state))
    model, classes = subject.model, subject.segmenter.classes_.tolist()
    radius = _RADIUS[model.spec.n_spatial] if radius is None else radius
    check_count(n_examples, "n_examples")
    check_count(n_masks, "n_masks", 0)
    check_count(radius, "radius")
    if len(classes) < 2:
        raise ValueError("The model knows one class only, so there is no decision to explain.")
    X, y = as_collection(X, "X"), as_collection(y, "y")
    check_pairs(X, y, ("X", "y"))

    sight = subject.look(image)
    shown = subject.original([image], 0, sight.maps.shape)
    point = _check_point(point, sight)
    costs = model.classifier.costs(sight.maps, len(classes))
    labels = subject.predictor.parse_costs(
        costs, model.contrast.channels(sight.image, sight.valid), sight.valid
    ).labels
    decided = class_numbers(labels, classes)
    first = int(decided[point])
    own_costs = _costs_at(model, sight.maps, point)
    pair = [first, _rival(own_costs, first, classes, against)]

    places, pools = _candidates(subject, X, y, [classes[k] for k in pair], rng)
    query = embed(model, sight.maps, tuple(np.array(point)[:, None]))
    others = [embed(model, sight.maps, _some(decided == k, _N_PROBES, rng)) for k in pair]
    chosen, agreement = choose_examples(pools, query, others, n_examples, rng)
    reach = _radii(subject, _PATCH_RADIUS)
    examples, counterexamples = (
        [
            _patch(subject.original(X, i, load_labels(y, i).shape), i, at, classes[k], reach)
            for i, *at in own[rows].tolist()
        ]
        for k, own, rows in zip(pair, places, chosen, strict=True)
    )

    radii = _radii(subject, radius)
    window, found = _around(point, radii, decided.shape), np.zeros(decided.shape, np.float32)
    if n_masks:
        masked_costs = _under_masks(subject, image, sight, point, window, pair)
        found[window] = saliency(masked_costs, found[window].shape, np.array(radii), n_masks, rng)
    if sight.valid is not None:
        found[~sight.valid] = 0
    own, other = np.exp(-own_costs[pair]).tolist()
    return Explanation(
        label=classes[first],
        runner_up=classes[pair[1]],
        probabilities=(own, other),
        query=_patch(shown, None, point, classes[first], reach),
        examples=examples,
        counterexamples=counterexamples,
        agreement=agreement,
        saliency=found,
        window=window,
        image=shown,
    )


def _check_point(point: Any, sight: Sight) -> tuple[int, ...]:
    given, shape = np.asarray(point), sight.maps.shape
    is_index = given.shape == (len(shape),) and given.dtype.kind in "iu"
    if not (is_index and ((given >= 0) & (given < shape)).all()):
        axes = ", ".join(("slice", "row", "column")[-len(shape) :])
        raise ValueError(
            f"point must be whole numbers ({axes}) within the image's shape {shape}; got {point!r}."
        )
    index = tuple(given.tolist())
    if sight.valid is not None and not sight.valid[index]:
        raise ValueError(f"The image has no data at {index}, so no class. Choose another point.")
    return index


def _costs_at(model: ImageModel, maps: Maps, point: Shape) -> Array:
    """Return a pixel's costs without the parser's ceiling, at which unlikely classes would tie."""
    own = model.classifier.for_shape(maps.shape if maps.frame is None else maps.frame.whole)
    costs = own.classifier.costs(own.inputs(maps), tuple(slice(i, i + 1) for i in point))
    finite: Array = np.minimum(costs.ravel(), _GREATEST_COST, dtype=float)
    return finite


def _rival(costs: Array, first: int, classes: list[Any], against: Any) -> int:
    others = [k for k in np.argsort(costs, kind="stable").tolist() if k != first]
    for k in others:
        if against is None or classes[k] == against:
            return int(k)
    raise ValueError(
        f"The pixel has the class {classes[first]!r}, so against must be one of "
        f"{listing(repr(classes[k]) for k in sorted(others))}; got {against!r}."
    )


def _radii(subject: Subject, radius: int) -> Shape:
    return tuple(np.ceil(radius * subject.axis_scales).astype(int).tolist())


def _around(point: Any, radii: Shape, shape: Shape) -> Window:
    return padded(tuple(slice(i, i + 1) for i in point), radii, shape)[0]


def _patch(image: Array, number: int | None, point: Any, label: Any, radii: Shape) -> Patch:
    window = _around(point, radii, image.shape[:-1])
    return Patch(number, tuple(point), label, window, image[window].copy())


def _some(where: Array, n: int, rng: np.random.Generator) -> tuple[Array, ...]:
    places = np.flatnonzero(where)
    return np.unravel_index(rng.choice(places, min(n, len(places)), replace=False), where.shape)


def _candidates(
    subject: Subject, X: Any, y: Any, pair: list[Any], rng: np.random.Generator
) -> tuple[list[Array], list[Array]]:
    """Return for each class some training pixels, as (image, *point), and their descriptions."""
    shared = subject.model, pair, -(-_N_CANDIDATES // len(y)), int(rng.integers(2**31))
    found = list(subject.map(_sample, shared, subject.inputs(X), "Finding examples", y))
    places, pools = [], []
    for label, own in zip(pair, zip(*found, strict=True), strict=True):
        numbered = [np.insert(points, 0, i, axis=1) for i, (points, _) in enumerate(own)]
        places.append(np.vstack(numbered))
        if not len(places[-1]):
            raise ValueError(
                f"The decision is between {pair[0]!r} and {pair[1]!r}, but no mask in y has "
                f"{label!r}. Give the images and masks that the model was fitted to."
            )
        pools.append(np.vstack([rows for points, rows in own if len(points)]))
    return places, pools


def _sample(
    shared: tuple[ImageModel, list[Any], int, int], sight: Sight, masks: Any
) -> list[tuple[Array, Array]]:
    model, pair, n, seed = shared
    mask, rng = mask_for(sight, masks), np.random.default_rng(seed)
    truth = class_numbers(mask, pair)
    if sight.valid is not None:
        truth[~sight.valid] = IGNORED
    found = (_some(truth == k, n, rng) for k in (0, 1))
    return [(np.transpose(points), embed(model, sight.maps, points)) for points in found]


def _under_masks(
    subject: Subject, given: Any, sight: Sight, point: Shape, window: Window, pair: list[int]
) -> Callable[[Array], Array]:
    """Return the costs of two classes at `point`, as a function of a mask over `window`.

    Hidden pixels get the image's mean. Features are computed only from the window and some margin.
    """
    model, shape = subject.model, sight.maps.shape
    margin = [(span.stop - span.start) // 2 for span in window]
    frame = Frame.around(window, shape, tuple(margin), model.features.multiple(len(shape)))
    valid = None if sight.valid is None else np.ascontiguousarray(sight.valid[frame.outer])
    pixel = tuple(i - o for i, o in zip(point, frame.origin, strict=True))
    # A pipeline's steps and normalising are part of the decision, so they see the masks too.
    source = subject.original([given], 0, shape) if subject.steps else sight.image
    exposure = model.exposure if model.exposure and model.exposure.normalize else None
    rows = source.reshape(-1, source.shape[-1]) if sight.valid is None else source[sight.valid]
    blank = rows.mean(axis=0, dtype=float)
    changed = source.astype(np.result_type(source.dtype, np.float32), order="C")
    raw = load_masked([given], 0) if subject.steps else source

    def costs(mask: Array) -> Array:
        changed[window] = blank + mask[..., None] * (source[window] - blank)
        image = subject.through_steps(changed, raw) if subject.steps else changed
        levels = exposure.measure(image, sight.valid) if exposure else None
        maps = model.features.maps(model.exposed(image[frame.outer].copy(), levels), valid, frame)
        return _costs_at(model, maps, pixel)[pair]

    return costs
