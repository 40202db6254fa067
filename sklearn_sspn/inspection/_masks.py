"""Find the training masks that are likely to be wrong, by learning one weight per image.

This is Algorithm 2 of Raghu et al., *Teaching with Commentaries* (ICLR 2021), which differentiates
a held-out loss implicitly. The student is a network's last layer. Each class has a logistic output,
so the Hessian has one small block per class, and is solved exactly where the paper uses a series.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax

from sklearn_sspn._data import IGNORED, ImageSpec, Labels, as_collection, gather, load_labels
from sklearn_sspn._estimator import check_groups
from sklearn_sspn._pixel_model import (
    ClassifierTask,
    Example,
    Probes,
    TrainingSet,
    fit_probes,
    make_pieces,
)
from sklearn_sspn._utils import Array
from sklearn_sspn.inspection._model import InspectedModel, seed_of

FEWEST_MASKS = 3
# The last layer is fitted to about this many pixels, but to some of each image.
_N_PIXELS, _FEWEST_PIXELS = 28_000, 100
# That layer has an input per class, within these limits. More would fit the masks' errors.
_N_COMPONENTS = (8, 32)
# An outline that is this many pixels off is no fault of a mask.
_SLIP = 3
# Two classes that compete get opposite outputs, whose difference is twice their log odds.
_SHARPNESS = 0.5
_PENALTY = 1e-3
_MOST_NEWTON_STEPS = 50
# The penalty on a squared log weight, against the log of the loss times the number of images.
# With fewer images than the second number the loss is noisier, so the penalty rises.
_PRIOR, _MANY_IMAGES = 0.05, 24
_LEAST_LOG_WEIGHT = -8.0
# Where the loss is as low as this, its relative changes say little about the masks.
_SMALL_LOSS = 0.05


@dataclass(frozen=True, repr=False)
class MaskReview:
    """What :func:`review_masks` found. Each array but `classes` has one entry per image.

    Attributes
    ----------
    weights : ndarray of shape (n_images,)
        From 0 to 1. A low weight says that the other images are predicted better without this
        mask. They can be passed to ``fit`` as `sample_weight`.
    losses : ndarray of shape (n_images,)
        The cross-entropy of each mask under networks that did not see it, with rare classes
        favoured. It is high for hard images as well as for wrong masks, and NaN for an empty mask.
    disagreement : ndarray
        One float32 map per image, collected as by ``predict``: by how much the held-out probability
        of the likeliest class exceeds that of the mask's. It is 0 where they agree, and where
        there is no label.
    predictions : ndarray
        The held-out labels, collected likewise. For an empty mask they are its own.
    classes : ndarray of shape (n_classes,)
        The labels in the masks.
    """

    weights: Array
    losses: Array
    disagreement: Array
    predictions: Array
    classes: Array

    @property
    def order(self) -> Array:
        """The numbers of the images, from the most suspect to the least."""
        return np.lexsort([-np.nan_to_num(self.losses), self.weights])

    def __repr__(self) -> str:
        worst = ", ".join(f"{i} ({self.weights[i]:.2f})" for i in self.order[:3])
        return f"<MaskReview of {len(self.weights)} masks; lowest weights: {worst}>"


def review_masks(
    estimator: Any, X: Any, y: Any, *, groups: ArrayLike | None = None, random_state: Any = 0
) -> MaskReview:
    """Learn a weight for each mask, and map where held-out predictions contradict it.

    Small networks are trained on the estimator's features, each without a third of the images.
    The weights are those under which their last layers predict the left-out images best [1]_.
    Read more in the :ref:`guide <review_masks>`.

    Parameters
    ----------
    estimator : SSPNSegmenter, Pipeline or search
        Fitted, to these masks or to others. It supplies the features, and is not changed.
    X, y : collections of images and masks
        At least three, as for ``fit``.
    groups : array-like of shape (n_images,), optional
        Images of one group are left out together.
    random_state : int, RandomState or None, default=0
        Seeds the folds, the sampling and the networks.

    Returns
    -------
    MaskReview
        The weights and the maps.

    Notes
    -----
    ``weights`` has a number from 0 to 1 for each image. A low one says that the *other* images are
    predicted better without this mask. ``losses`` has each mask's own held-out loss, which is high
    for hard images as well as for wrong masks.

    It works best with about twenty masks or more. Swapped classes and another image's mask stand
    out. A single object that was left out often does not move its image's weight, and a class that
    only one mask has always shows as disagreement. The weights follow the gradient of the held-out
    IoU, by implicit differentiation.

    References
    ----------
    .. [1] A. Raghu et al., "Teaching with Commentaries", ICLR 2021, Algorithm 2.

    Examples
    --------
    >>> from sklearn_sspn import SSPNSegmenter
    >>> from sklearn_sspn.datasets import make_scenes
    >>> from sklearn_sspn.inspection import review_masks
    >>> X, y = make_scenes(9, grammar="Scene -> sky grass cow", shape=(24, 32), random_state=0)
    >>> y[4] = y[4, ::-1]  # upside down
    >>> segmenter = SSPNSegmenter("flat", features="raw", random_state=0).fit(X, y)
    >>> int(review_masks(segmenter, X, y).weights.argmin())
    4
    """
    model, seed, y = InspectedModel(estimator), seed_of(random_state), as_collection(y, "y")
    data, classes = _training_set(model, model.inputs(X), y, groups, seed)
    held_out = _fit_networks(model, data, seed)
    samples, losses = _sample(data, held_out, model.axis_scales, seed)
    folds = {piece.image: piece.fold for piece in data.pieces}
    students, bases = {}, {}
    for fold in set(folds.values()):
        is_out = np.array([folds.get(i) == fold for i in range(len(y))])[samples[fold].images]
        students[fold], bases[fold] = _student(samples[fold], is_out, len(classes))
    weights = _learn_weights(list(students.values()), len(y))

    for fold, student in students.items():
        last = (_SHARPNESS * bases[fold] @ student.theta).astype(np.float32)
        held_out = held_out.with_last_layer(fold, last[:-1], last[-1])
    compared = data.map(_compare, (held_out, classes), "Comparing masks")
    maps = dict(zip(data.labelled, compared, strict=True))
    for i in set(range(len(y))) - set(maps):
        mask = load_labels(y, i)
        maps[i] = np.zeros(mask.shape, np.float32), np.array(mask)
    disagreement, predictions = (gather((maps[i][k] for i in range(len(y))), y) for k in (0, 1))
    return MaskReview(weights, losses, disagreement, predictions, classes)


@dataclass(frozen=True)
class PixelSample:
    """Sampled pixels: their inputs, classes and images, and for how many pixels each stands."""

    inputs: Array
    targets: Array
    images: Array
    counts: Array


class Student:
    """A last layer that is fitted to the `training` rows and judged on the `held_out` ones.

    Attributes
    ----------
    theta : ndarray of shape (n_inputs, n_classes)
        The layer's weights, as `fit` left them.
    """

    def __init__(self, training: PixelSample, held_out: PixelSample, n_classes: int) -> None:
        self.training, self.held_out = training, held_out
        self.theta = np.zeros((training.inputs.shape[1], n_classes))
        # Rare classes are favoured, as in the classifier's own training.
        sizes = np.bincount(training.targets, training.counts)
        self._shares = training.counts / np.sqrt(sizes[training.targets])
        self._signs = np.where(training.targets[:, None] == np.arange(n_classes), 1.0, -1.0)

    def fit(self, weights: Array, tolerance: float) -> Array:
        """Minimise the weighted training loss by Newton's method. Return the Hessian's blocks."""
        x, mass = self.training.inputs, self._mass(weights)

        def losses(theta: Array) -> Array:
            fit: Array = -mass @ log_expit(self._signs * (x @ theta))
            fit += _PENALTY / 2 * (theta * theta).sum(axis=0)
            return fit

        for _ in range(_MOST_NEWTON_STEPS):
            errors = self._errors()
            slope = x.T @ (mass[:, None] * errors) + _PENALTY * self.theta
            roots = np.sqrt(mass[:, None] * np.abs(errors) * (1 - np.abs(errors)))
            scaled = (x * root[:, None] for root in roots.T)
            hessian: Array = np.array([block.T @ block for block in scaled])
            hessian += _PENALTY * np.eye(x.shape[1])
            step = _solve(hessian, slope)
            promised = (step * slope).sum(axis=0)
            if promised.max() > 1e-3:
                before = losses(self.theta)
                while (is_worse := losses(self.theta - step) > before + 1e-12).any():
                    step[:, is_worse] /= 2
            self.theta = self.theta - step
            if promised.max() < tolerance:
                break
        return hessian

    def held_out_loss(self) -> tuple[float, Array]:
        """Return 1 - IoU, summed over the held-out classes, and its gradient for `theta`.

        The probabilities count as parts of pixels. Unlike cross-entropy this loss is bounded, so
        spoilt masks among the held-out ones hardly pull at it.
        """
        rows = self.held_out
        probabilities = softmax(_SHARPNESS * rows.inputs @ self.theta, axis=1)
        truth = rows.targets[:, None] == np.arange(probabilities.shape[1])
        common = rows.counts @ (probabilities * truth)
        union = rows.counts @ np.where(truth, 1, probabilities) + 1e-9
        slopes = rows.counts[:, None] * np.where(truth, -1 / union, common / union**2)
        slopes = probabilities * (slopes - (slopes * probabilities).sum(axis=1, keepdims=True))
        loss = truth.any(axis=0).sum() - (common / union).sum()
        return float(loss), _SHARPNESS * rows.inputs.T @ slopes

    def hypergradient(self, weights: Array, tolerance: float) -> tuple[float, Array]:
        """Fit, and return the held-out loss and its gradient for the images' weights."""
        hessian = self.fit(weights, tolerance)
        loss, slope = self.held_out_loss()
        # Equations 3 and 4: the slope, the inverse Hessian, and the mixed derivatives.
        training = self.training
        effects = -((training.inputs @ _solve(hessian, slope)) * self._errors()).sum(axis=1)
        effects -= self._mass(weights) @ effects  # since the masses always sum to 1
        gradient = np.bincount(training.images, self._shares * effects, len(weights))
        return loss, gradient / (self._shares @ weights[training.images])

    def _mass(self, weights: Array) -> Array:
        mass: Array = self._shares * weights[self.training.images]
        mass /= mass.sum()
        return mass

    def _errors(self) -> Array:
        """Return the derivative of each row's loss with respect to each output."""
        errors: Array = -self._signs * expit(-self._signs * (self.training.inputs @ self.theta))
        return errors


def _learn_weights(students: list[Student], n_images: int) -> Array:
    """Return weights of at most 1 that lower the held-out loss. The students are left fitted."""
    floor = _SMALL_LOSS * len(students)
    prior = _PRIOR * max(1, _MANY_IMAGES / n_images)

    def objective(logs: Array) -> tuple[float, Array]:
        weights = np.exp(logs)
        losses, gradients = zip(*(s.hypergradient(weights, 1e-5) for s in students), strict=True)
        loss = sum(losses) + floor
        slopes = n_images * weights * sum(gradients) / loss
        return n_images * np.log(loss) + prior * logs @ logs, slopes + 2 * prior * logs

    bounds, options = [(_LEAST_LOG_WEIGHT, 0)] * n_images, {"maxfun": 15, "gtol": 5e-3}
    logs = minimize(objective, np.zeros(n_images), jac=True, bounds=bounds, options=options).x
    weights: Array = np.exp(logs - logs.max())
    for student in students:
        student.fit(weights, 1e-5)
    return weights


def _solve(blocks: Array, columns: Array) -> Array:
    return np.linalg.solve(blocks, columns.T[..., None])[..., 0].T


def _training_set(
    model: InspectedModel, X: Any, y: Any, groups: ArrayLike | None, seed: int
) -> tuple[TrainingSet, Array]:
    """Check the images and the masks, and deal them into folds. Also return the classes."""
    spec, groups = model.spec, check_groups(groups, len(y))
    given = ImageSpec.survey(X, y, spec.channel_axis, spec.nodata, spec.channels)
    y = replace(spec, has_gaps=given.has_gaps).void_without_data(X, y)
    labels, weights = Labels(y, model.segmenter.ignore_label), np.ones(len(y))
    counts, known = labels.counts(labels.found, weights), labels.found.tolist()
    if (n_labelled := int(counts.any(axis=1).sum())) < FEWEST_MASKS:
        raise ValueError(
            f"Masks are judged by one another, which takes at least {FEWEST_MASKS} with labels; "
            f"got {n_labelled}. Label more images."
        )
    pieces = make_pieces(y, known, counts, groups, np.random.default_rng(seed))
    workers = model.segmenter._workers()
    return TrainingSet(X, y, spec, known, counts, weights, pieces, workers), labels.found


def _fit_networks(model: InspectedModel, data: TrainingSet, seed: int) -> Probes:
    """Train a network without each fold, with the estimator's features and exposure."""
    image_model, segmenter = model.image_model, model.segmenter
    task = ClassifierTask(
        None,
        image_model.features,
        augment=bool(segmenter.augment),
        normalize=segmenter.normalize_,
        class_weights=np.ones(len(data.classes)),
        axis_scales=model.axis_scales,
        max_pixels=segmenter.max_pixels,
        seed=seed,
        memory=None,
        needs_folds=True,
    )
    return fit_probes(task, data, image_model.classifier.uses_position)


def _sample(
    data: TrainingSet, held_out: Probes, scales: Array, seed: int
) -> tuple[list[PixelSample], Array]:
    """Return the same pixels as each fold's hidden layer sees them, and the images' losses."""
    rarity = 1 / np.sqrt(data.counts.sum(axis=0))
    n_pixels = max(_N_PIXELS // len(data.labelled), _FEWEST_PIXELS)
    reach = np.rint(_SLIP * scales).astype(int)
    drawn = list(data.map(_draw, (held_out, rarity, reach, n_pixels, seed), "Held-out costs"))
    hidden, *columns, labelled_losses = zip(*drawn, strict=True)
    losses = np.full(len(data.counts), np.nan)
    losses[data.labelled] = labelled_losses
    shared = [np.concatenate(column) for column in columns]
    return [
        PixelSample(np.concatenate(units), *shared) for units in zip(*hidden, strict=True)
    ], losses


def _draw(
    shared: tuple[Probes, Array, Array, int, int], example: Example
) -> tuple[list[Array], Array, Array, Array, float]:
    """Sample each pair of a true and a predicted class, so that no rare confusion is missed."""
    held_out, rarity, reach, n_pixels, seed = shared
    maps, truth = held_out.maps(example), example.truth()
    places = np.flatnonzero(truth != IGNORED)
    targets = truth.ravel()[places].astype(np.intp)
    costs = held_out.models[example.pieces[0].fold].costs(maps, len(rarity))
    guess, shares = costs.argmin(axis=-1), rarity[targets]
    loss = float(np.average(costs.reshape(truth.size, -1)[places, targets], weights=shares))

    pairs = targets * len(rarity) + guess.ravel()[places]
    chances = np.sqrt(shares / np.bincount(pairs)[pairs])
    chances = np.minimum(chances * n_pixels / chances.sum(), 1)
    # Systematic sampling gives every pair its share of the pixels.
    order = np.argsort(pairs, kind="stable")
    start = np.random.default_rng([seed, example.number]).random()
    chosen = order[np.diff(np.floor(np.cumsum(chances[order]) + start), prepend=0) > 0]
    is_slip = _slips(truth, guess, np.unravel_index(places[chosen], truth.shape), reach)
    chosen = chosen if is_slip.all() else chosen[~is_slip]
    hidden = held_out.hidden_units(maps, np.unravel_index(places[chosen], truth.shape))
    return hidden, targets[chosen], np.full(len(chosen), example.number), 1 / chances[chosen], loss


def _slips(truth: Array, guess: Array, points: tuple[Array, ...], reach: Array) -> Array:
    """Mark the points where two maps differ, and each has the other's class within `reach`."""
    offsets = np.indices(2 * reach + 1).reshape(len(reach), 1, -1) - reach[:, None, None]
    moved = zip(points, offsets, truth.shape, strict=True)
    near = tuple((along[:, None] + steps).clip(0, length - 1) for along, steps, length in moved)
    true, guessed = truth[points][:, None], guess[points][:, None]
    is_slip: Array = ((truth[near] == guessed) & (true != guessed)).any(axis=1)
    is_slip &= (guess[near] == true).any(axis=1)
    return is_slip


def _student(rows: PixelSample, is_out: Array, n_classes: int) -> tuple[Student, Array]:
    """Set up a last layer on the principal components of the hidden units.

    Also return the matrix that takes those units, followed by a 1, to the layer's inputs.
    """
    inputs, targets, counts = rows.inputs[~is_out], rows.targets[~is_out], rows.counts[~is_out]
    shares = counts / np.sqrt(np.bincount(targets, counts)[targets])
    n = np.clip(n_classes, *_N_COMPONENTS)
    mean = np.average(inputs, axis=0, weights=shares)
    variances, axes = np.linalg.eigh(np.cov(inputs.T, aweights=shares, bias=True))
    axes = axes[:, -n:] / np.sqrt(max(variances[-n:].mean(), 1e-12))
    basis = np.block([[axes, np.zeros((len(axes), 1))], [-mean @ axes, 1]])
    columns = (rows.inputs @ basis[:-1] + basis[-1], rows.targets, rows.images, rows.counts)
    parts = (PixelSample(*(column[part] for column in columns)) for part in (~is_out, is_out))
    return Student(next(parts), next(parts), n_classes), basis


def _compare(shared: tuple[Probes, Array], example: Example) -> tuple[Array, Array]:
    held_out, classes = shared
    costs, truth = held_out.costs(example), example.truth()
    best = costs.argmin(axis=-1)
    top, true = (np.take_along_axis(costs, k[..., None], -1)[..., 0] for k in (best, truth))
    return np.where(truth == IGNORED, 0, np.exp(-top) - np.exp(-true)), classes[best]
