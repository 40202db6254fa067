"""Why a pixel got its class: training patches that teach the decision, and a saliency map.

The patches are chosen by Bayesian teaching, as in Folke et al., *Explainable AI for Natural
Adversarial Images* (2021). The learner is a Bayesian logistic regression with Laplace's
approximation. Its prior is centred on zero, so all that it knows comes from the examples.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from sklearn_sspn._data import (
    IGNORED,
    as_collection,
    check_count,
    check_pairs,
    class_numbers,
    load_labels,
    load_masked,
    naming,
)
from sklearn_sspn._prediction import ImageModel, PreparedImage
from sklearn_sspn._utils import Array, Shape, Window, listing, padded
from sklearn_sspn.features._internal import Frame, Maps
from sklearn_sspn.inspection._model import InspectedModel, mask_for, seed_of

# How many pixels of each class are drawn from all training images, and from the image itself.
_N_CANDIDATES, _N_PROBES = 400, 50
_RADIUS = {2: 56, 3: 20}
_PATCH_RADIUS = 16
# A class that the classifier rules out has this cost.
_GREATEST_COST = 50
# The prior variance of the log odds, for an embedding of length 1.
_VARIANCE = 16.0
_NEWTON_STEPS = 8
_N_SETS, _N_ROUNDS = 200, 2
# The widths of the masks' blobs, as shares of the radius. The masks take turns.
_GRAINS = (1 / 14, 1 / 7)
# Masks are squashed this much, so that most pixels are either shown or hidden.
_STEEPNESS = 6.0
# A mask under which a third class wins still counts for this much.
_LEAST_WEIGHT = 0.01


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

    Notes
    -----
    An ``agreement`` below about 0.8 means that the training set lacks the pixel's kind. A decision
    that rests on something's absence leaves a faint ``saliency``. Both the patches and the map
    explain the classifier. Where ``probabilities`` favours the runner-up, the grammar has
    overruled it.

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
    model, rng = InspectedModel(estimator), np.random.default_rng(seed_of(random_state))
    classes = model.predictor.classes.tolist()
    radius = _RADIUS[model.spec.n_spatial] if radius is None else radius
    check_count(n_examples, "n_examples")
    check_count(n_masks, "n_masks", 0)
    check_count(radius, "radius")
    if len(classes) < 2:
        raise ValueError("The model knows one class only, so there is no decision to explain.")
    X, y = as_collection(X, "X"), as_collection(y, "y")
    check_pairs(X, y, ("X", "y"))

    prepared = model.prepare(image)
    shown = model.original([image], 0, prepared.shape)
    point = _check_point(point, prepared)
    with naming("The image"):
        decided = class_numbers(model.predictor.parse(prepared).labels, classes)
    first = int(decided[point])
    costs = _costs_at(model.image_model, prepared.maps, point)
    pair = [first, _runner_up(costs, first, classes, against)]

    places, pools = _candidates(model, X, y, [classes[k] for k in pair], rng)
    embed = partial(model.image_model.classifier.embed, prepared.maps)
    query = embed(tuple(np.array(point)[:, None]))
    others = [embed(_random_points(decided == k, _N_PROBES, rng)) for k in pair]
    chosen, agreement = choose_examples(pools, query, others, n_examples, rng)
    reach = _radii(model, _PATCH_RADIUS)
    examples, counterexamples = (
        [
            _patch(model.original(X, i, load_labels(y, i).shape), i, at, classes[k], reach)
            for i, *at in points[rows].tolist()
        ]
        for k, points, rows in zip(pair, places, chosen, strict=True)
    )

    radii = _radii(model, radius)
    window, effects = _around(point, radii, decided.shape), np.zeros(decided.shape, np.float32)
    if n_masks:
        costs_of = _under_masks(model, image, prepared, point, window, pair)
        effects[window] = saliency(costs_of, effects[window].shape, np.array(radii), n_masks, rng)
    if prepared.valid is not None:
        effects[~prepared.valid] = 0
    return Explanation(
        label=classes[first],
        runner_up=classes[pair[1]],
        probabilities=tuple(np.exp(-costs[pair]).tolist()),
        query=_patch(shown, None, point, classes[first], reach),
        examples=examples,
        counterexamples=counterexamples,
        agreement=agreement,
        saliency=effects,
        window=window,
        image=shown,
    )


def _check_point(point: Any, image: PreparedImage) -> tuple[int, ...]:
    given, shape = np.asarray(point), image.shape
    is_index = given.shape == (len(shape),) and given.dtype.kind in "iu"
    if not (is_index and ((given >= 0) & (given < shape)).all()):
        axes = ", ".join(("slice", "row", "column")[-len(shape) :])
        raise ValueError(
            f"point must be whole numbers ({axes}) within the image's shape {shape}; got {point!r}."
        )
    index = tuple(given.tolist())
    if image.valid is not None and not image.valid[index]:
        raise ValueError(f"The image has no data at {index}, so no class. Choose another point.")
    return index


def _costs_at(model: ImageModel, maps: Maps, point: Shape) -> Array:
    """Return a pixel's costs without the parser's ceiling, at which unlikely classes would tie."""
    classifier = model.classifier.for_shape(maps.shape if maps.frame is None else maps.frame.whole)
    costs = classifier.exact_costs(maps, tuple(slice(i, i + 1) for i in point))
    finite: Array = np.minimum(costs.ravel(), _GREATEST_COST, dtype=float)
    return finite


def _runner_up(costs: Array, first: int, classes: list[Any], against: Any) -> int:
    others = [k for k in np.argsort(costs, kind="stable").tolist() if k != first]
    for k in others:
        if against is None or classes[k] == against:
            return int(k)
    raise ValueError(
        f"The pixel has the class {classes[first]!r}, so against must be one of "
        f"{listing(repr(classes[k]) for k in sorted(others))}; got {against!r}."
    )


def _radii(model: InspectedModel, radius: int) -> Shape:
    return tuple(np.ceil(radius * model.axis_scales).astype(int).tolist())


def _around(point: Any, radii: Shape, shape: Shape) -> Window:
    return padded(tuple(slice(i, i + 1) for i in point), radii, shape)[0]


def _patch(image: Array, number: int | None, point: Any, label: Any, radii: Shape) -> Patch:
    window = _around(point, radii, image.shape[:-1])
    return Patch(number, tuple(point), label, window, image[window].copy())


def _random_points(where: Array, n: int, rng: np.random.Generator) -> tuple[Array, ...]:
    places = np.flatnonzero(where)
    return np.unravel_index(rng.choice(places, min(n, len(places)), replace=False), where.shape)


def _candidates(
    model: InspectedModel, X: Any, y: Any, pair: list[Any], rng: np.random.Generator
) -> tuple[list[Array], list[Array]]:
    """Return for each class some training pixels, as (image, *point), and their embeddings."""
    sample = partial(_sample, pair, -(-_N_CANDIDATES // len(y)), int(rng.integers(2**31)))
    samples = model.map(sample, model.inputs(X), y, title="Finding examples")
    places, pools = [], []
    for label, by_image in zip(pair, zip(*samples, strict=True), strict=True):
        numbered = [np.insert(points, 0, i, axis=1) for i, (points, _) in enumerate(by_image)]
        places.append(np.vstack(numbered))
        if not len(places[-1]):
            raise ValueError(
                f"The decision is between {pair[0]!r} and {pair[1]!r}, but no mask in y has "
                f"{label!r}. Give the images and masks that the model was fitted to."
            )
        pools.append(np.vstack([rows for points, rows in by_image if len(points)]))
    return places, pools


def _sample(
    pair: list[Any], n: int, seed: int, image: PreparedImage, masks: Any
) -> list[tuple[Array, Array]]:
    truth, rng = class_numbers(mask_for(image, masks), pair), np.random.default_rng(seed)
    if image.valid is not None:
        truth[~image.valid] = IGNORED
    chosen = (_random_points(truth == k, n, rng) for k in (0, 1))
    return [(np.transpose(at), image.model.classifier.embed(image.maps, at)) for at in chosen]


def _under_masks(
    model: InspectedModel,
    given: Any,
    prepared: PreparedImage,
    point: Shape,
    window: Window,
    pair: list[int],
) -> Callable[[Array], Array]:
    """Return the costs of two classes at `point`, as a function of a mask over `window`.

    Hidden pixels get the image's mean. Features are computed only from the window and some margin.
    """
    image_model, shape, valid = prepared.model, prepared.shape, prepared.valid
    margin = [(span.stop - span.start) // 2 for span in window]
    frame = Frame.around(window, shape, tuple(margin), image_model.features.multiple(len(shape)))
    frame_valid = None if valid is None else np.ascontiguousarray(valid[frame.outer])
    pixel = tuple(i - o for i, o in zip(point, frame.origin, strict=True))
    # A pipeline's steps and normalising are part of the decision, so they see the masks too.
    source = model.original([given], 0, shape) if model.steps else prepared.pixels
    exposure = image_model.exposure
    rows = source.reshape(-1, source.shape[-1]) if valid is None else source[valid]
    blank = rows.mean(axis=0, dtype=float)
    changed = source.astype(np.result_type(source.dtype, np.float32), order="C")
    raw = load_masked([given], 0) if model.steps else source

    def costs(mask: Array) -> Array:
        changed[window] = blank + mask[..., None] * (source[window] - blank)
        image = model.transform(changed, raw) if model.steps else changed
        levels = exposure.measure(image, valid) if exposure and exposure.normalize else None
        exposed = image_model.exposed(image[frame.outer].copy(), levels)
        maps = image_model.features.maps(exposed, frame_valid, frame)
        return _costs_at(image_model, maps, pixel)[pair]

    return costs


def learner_odds(examples: Array, signs: Array, probes: Array) -> Array:
    """Return the log odds of the positive class that a learner would give, after each set.

    The shapes are (n_sets, n_examples, n), (n_examples,) and (n_probes, n), and the result has
    (n_sets, n_probes). There are fewer examples than dimensions, so this works on their products.
    """
    gram = _VARIANCE * examples @ examples.swapaxes(1, 2)
    odds = np.zeros(gram.shape[:2])
    for _ in range(_NEWTON_STEPS):
        slopes = signs * expit(-signs * odds)
        noise = 1 / (expit(odds) * expit(-odds))
        inverse = np.linalg.inv(gram + noise[..., None] * np.eye(len(signs)))
        duals = inverse @ (odds + noise * slopes)[..., None]
        odds = (gram @ duals)[..., 0]
    cross = _VARIANCE * (examples.reshape(-1, probes.shape[1]) @ probes.T)
    cross = cross.reshape(*odds.shape, -1)
    variance = _VARIANCE * (probes * probes).sum(axis=1) - (cross * (inverse @ cross)).sum(axis=1)
    # The mean of a logistic function under a normal distribution, by the probit approximation.
    mean_odds: Array = (duals * cross).sum(axis=1) / np.sqrt(1 + np.pi / 8 * variance)
    return mean_odds


def choose_examples(
    pools: list[Array],
    query: Array,
    others: list[Array],
    n_each: int,
    rng: np.random.Generator,
) -> tuple[list[Array], float]:
    """Return the rows to show from each pool, and the learner's probability at the query then.

    `pools` describe the candidates of the query's class and of the other. `others` are pixels that
    the model gives to either, which count as much together as the query. Without them, a set could
    teach the answer by a rule that the model does not follow.
    """
    centre = (pools[0].mean(axis=0) + pools[1].mean(axis=0)) / 2
    candidates, probes = (_unit(np.vstack(rows) - centre) for rows in (pools, (query, *others)))
    sizes = [len(rows) for rows in others]
    wanted = np.repeat([1, 1, -1], [1, *sizes])
    shares = np.repeat([1, *(0.5 / max(size, 1) for size in sizes)], [1, *sizes])
    members = np.split(np.arange(len(candidates)), [len(pools[0])])
    counts = [min(n_each, len(pool)) for pool in pools]
    signs = np.repeat([1, -1], counts)

    def best_of(sets: Array) -> Array:
        merits = log_expit(wanted * learner_odds(candidates[sets], signs, probes)) @ shares
        best: Array = sets[merits.argmax()]
        return best

    shuffled = (rng.permuted(np.tile(rows, (_N_SETS, 1)), axis=1) for rows in members)
    chosen = best_of(np.hstack([sets[:, :n] for sets, n in zip(shuffled, counts, strict=True)]))
    for place in list(range(len(signs))) * _N_ROUNDS:
        free = np.setdiff1d(members[int(signs[place] < 0)], np.delete(chosen, place))
        sets = np.tile(chosen, (len(free), 1))
        sets[:, place] = free
        chosen = best_of(sets)
    odds = learner_odds(candidates[chosen][None], signs, probes[:1]).item()
    return [chosen[signs > 0], chosen[signs < 0] - len(pools[0])], float(expit(odds))


def _unit(rows: Array) -> Array:
    unit: Array = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return unit


def _random_mask(shape: Shape, widths: Array, rng: np.random.Generator) -> Array:
    """Return a Gaussian process whose length scales are about `widths`, squashed into 0 to 1."""
    field = rng.standard_normal([math.ceil(n / w) + 2 for n, w in zip(shape, widths, strict=True)])
    for axis, (length, width) in enumerate(zip(shape, widths, strict=True)):
        knots = (np.arange(field.shape[axis]) - rng.random()) * width
        bumps = np.exp(-(((np.arange(length)[:, None] - knots) / width) ** 2))
        bumps /= np.linalg.norm(bumps, axis=1, keepdims=True)
        field = np.moveaxis(np.tensordot(bumps, field, (1, axis)), 0, axis)
    mask: Array = expit(_STEEPNESS * field).astype(np.float32)
    return mask


def saliency(
    costs: Callable[[Array], Array],
    shape: Shape,
    radii: Array,
    n_masks: int,
    rng: np.random.Generator,
) -> Array:
    """Return by how much showing each pixel raises the log odds of one class against another.

    ``costs(mask)`` gives those of both. The map is the covariance of the masks with the log odds,
    which unlike a probability still move where the classifier is sure. Masks count by the joint
    probability of the two classes, since their odds say little where a third one wins.
    """
    shown, product = np.zeros(shape), np.zeros(shape)
    total = odds = variance = 0.0
    for i in range(math.ceil(n_masks / 2)):
        drawn = _random_mask(shape, np.maximum(radii * _GRAINS[i % len(_GRAINS)], 1), rng)
        # Each mask is also used inverted, so that every pixel is shown equally often.
        for mask in drawn, 1 - drawn:
            first, second = costs(mask)
            weight = math.exp(-first) + math.exp(-second) + _LEAST_WEIGHT
            shown += weight * mask
            product += weight * (second - first) * mask
            total, odds = total + weight, odds + weight * (second - first)
            variance += weight * float(np.mean((mask - 0.5) ** 2))
    effects: Array = (product - odds / total * shown) / variance
    return effects.astype(np.float32)
