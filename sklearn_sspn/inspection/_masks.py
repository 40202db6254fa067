"""Find the training masks that are likely to be wrong."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_sspn._data import (
    IGNORED,
    ImageSpec,
    Labels,
    as_collection,
    gather,
    load_labels,
)
from sklearn_sspn._estimator import check_groups
from sklearn_sspn._pixel_model import (
    ClassifierTask,
    Example,
    HeldOut,
    Perceptron,
    TrainingSet,
    fit_probes,
    make_pieces,
)
from sklearn_sspn._utils import Array
from sklearn_sspn.inspection._reweighting import SHARPNESS, Rows, Student, learn_weights
from sklearn_sspn.inspection._subject import Subject, hidden_units, seed_of

FEWEST_MASKS = 3
# The last layer is fitted to about this many pixels, but to some of each image.
_N_PIXELS, _FEWEST_PIXELS = 28_000, 100
# It has an input per class, within these limits. With more, it would fit each mask's own errors.
_N_COMPONENTS = (8, 32)
# An outline that is this many pixels off is no fault of a mask.
_SLIP = 3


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
    subject, seed, y = Subject.of(estimator), seed_of(random_state), as_collection(y, "y")
    data, classes = _training_set(subject, subject.inputs(X), y, groups, seed)
    held_out = _fit_networks(subject, data, seed)
    samples, losses = _sample(data, held_out, subject.axis_scales, seed)
    folds = {piece.image: piece.fold for piece in data.pieces}
    students, bases = {}, {}
    for fold in set(folds.values()):
        is_out = np.array([folds.get(i) == fold for i in range(len(y))])[samples[fold].images]
        students[fold], bases[fold] = _student(samples[fold], is_out, len(classes))
    weights = learn_weights(list(students.values()), len(y))

    models = list(held_out.models)
    for fold, student in students.items():
        last = (SHARPNESS * bases[fold] @ student.theta).astype(np.float32)
        network = replace(_network(held_out, fold), output_weights=last[:-1], output_bias=last[-1])
        models[fold] = replace(models[fold], classifier=network)
    found = data.map(_compare, (replace(held_out, models=models), classes), "Comparing masks")
    maps = dict(zip(data.labelled, found, strict=True))
    for i in set(range(len(y))) - set(maps):
        mask = load_labels(y, i)
        maps[i] = np.zeros(mask.shape, np.float32), np.array(mask)
    disagreement, predictions = (gather((maps[i][k] for i in range(len(y))), y) for k in (0, 1))
    return MaskReview(weights, losses, disagreement, predictions, classes)


def _training_set(
    subject: Subject, X: Any, y: Any, groups: ArrayLike | None, seed: int
) -> tuple[TrainingSet, Array]:
    """Check the images and the masks, and deal them into folds. Also return the classes."""
    spec, groups = subject.model.spec, check_groups(groups, len(y))
    given = ImageSpec.survey(X, y, spec.channel_axis, spec.nodata)
    y = replace(spec, has_gaps=given.has_gaps).void_without_data(X, y)
    labels, weights = Labels(y, subject.segmenter.ignore_label), np.ones(len(y))
    counts, known = labels.counts(labels.found, weights), labels.found.tolist()
    if (n_labelled := int(counts.any(axis=1).sum())) < FEWEST_MASKS:
        raise ValueError(
            f"Masks are judged by one another, which takes at least {FEWEST_MASKS} with labels; "
            f"got {n_labelled}. Label more images."
        )
    pieces = make_pieces(y, known, counts, groups, np.random.default_rng(seed))
    workers = subject.segmenter._workers()
    return TrainingSet(X, y, spec, known, counts, weights, pieces, workers), labels.found


def _fit_networks(subject: Subject, data: TrainingSet, seed: int) -> HeldOut:
    """Train a network without each fold, on what the estimator found it best to learn from."""
    model, segmenter = subject.model, subject.segmenter
    task = ClassifierTask(
        None,
        model.features,
        augment=bool(segmenter.augment),
        normalize=segmenter.normalize_,
        class_weights=np.ones(len(data.classes)),
        axis_scales=subject.axis_scales,
        max_pixels=segmenter.max_pixels,
        seed=seed,
        memory=None,
        needs_folds=True,
    )
    return fit_probes(task, data, is_upright=model.classifier.position is not None)


def _network(held_out: HeldOut, fold: int) -> Perceptron:
    network = held_out.models[fold].classifier
    assert isinstance(network, Perceptron)
    return network


def _sample(
    data: TrainingSet, held_out: HeldOut, scales: Array, seed: int
) -> tuple[list[Rows], Array]:
    """Return the same pixels as each fold's hidden layer sees them, and the images' losses."""
    rarity = 1 / np.sqrt(data.counts.sum(axis=0))
    n_pixels = max(_N_PIXELS // len(data.labelled), _FEWEST_PIXELS)
    reach = np.rint(_SLIP * scales).astype(int)
    found = list(data.map(_draw, (held_out, rarity, reach, n_pixels, seed), "Held-out costs"))
    hidden, *columns, own_losses = zip(*found, strict=True)
    losses = np.full(len(data.counts), np.nan)
    losses[data.labelled] = own_losses
    shared = [np.concatenate(column) for column in columns]
    return [Rows(np.concatenate(own), *shared) for own in zip(*hidden, strict=True)], losses


def _draw(
    shared: tuple[HeldOut, Array, Array, int, int], example: Example
) -> tuple[list[Array], Array, Array, Array, float]:
    """Sample each pair of a true and a predicted class, so that no small quarrel is missed."""
    held_out, rarity, reach, n_pixels, seed = shared
    number, model = example.pieces[0].image, held_out.models[example.pieces[0].fold]
    maps, _ = held_out.source.maps(*held_out.source.exposed(example), example.kept.get(0))
    truth = example.truth()
    places = np.flatnonzero(truth != IGNORED)
    targets = truth.ravel()[places].astype(np.intp)
    costs = model.costs(maps, len(rarity))
    guess, shares = costs.argmin(axis=-1), rarity[targets]
    loss = float(np.average(costs.reshape(truth.size, -1)[places, targets], weights=shares))

    pairs = targets * len(rarity) + guess.ravel()[places]
    chances = np.sqrt(shares / np.bincount(pairs)[pairs])
    chances = np.minimum(chances * n_pixels / chances.sum(), 1)
    # Even steps through the cumulated chances give every pair its due.
    order, start = np.argsort(pairs, kind="stable"), np.random.default_rng([seed, number]).random()
    chosen = order[np.diff(np.floor(np.cumsum(chances[order]) + start), prepend=0) > 0]
    is_slip = _slips(truth, guess, np.unravel_index(places[chosen], truth.shape), reach)
    chosen = chosen if is_slip.all() else chosen[~is_slip]
    rows = model.inputs(maps).points(np.unravel_index(places[chosen], truth.shape))
    hidden = [hidden_units(_network(held_out, f), rows) for f in range(len(held_out.models))]
    return hidden, targets[chosen], np.full(len(chosen), number), 1 / chances[chosen], loss


def _slips(truth: Array, guess: Array, points: tuple[Array, ...], reach: Array) -> Array:
    """Mark the points where two maps differ, and each has the other's class within `reach`."""
    offsets = np.indices(2 * reach + 1).reshape(len(reach), 1, -1) - reach[:, None, None]
    moved = zip(points, offsets, truth.shape, strict=True)
    near = tuple((along[:, None] + steps).clip(0, length - 1) for along, steps, length in moved)
    true, guessed = truth[points][:, None], guess[points][:, None]
    found: Array = ((truth[near] == guessed) & (true != guessed)).any(axis=1)
    found &= (guess[near] == true).any(axis=1)
    return found


def _student(rows: Rows, is_out: Array, n_classes: int) -> tuple[Student, Array]:
    """Set up a last layer on the principal components of the hidden units.

    Also return the matrix that takes those units, followed by a 1, to the layer's inputs.
    """
    taught, targets, counts = rows.inputs[~is_out], rows.targets[~is_out], rows.counts[~is_out]
    shares, n = (
        counts / np.sqrt(np.bincount(targets, counts)[targets]),
        np.clip(n_classes, *_N_COMPONENTS),
    )
    mean = np.average(taught, axis=0, weights=shares)
    variances, axes = np.linalg.eigh(np.cov(taught.T, aweights=shares, bias=True))
    axes = axes[:, -n:] / np.sqrt(max(variances[-n:].mean(), 1e-12))
    basis = np.block([[axes, np.zeros((len(axes), 1))], [-mean @ axes, 1]])
    columns = (rows.inputs @ basis[:-1] + basis[-1], rows.targets, rows.images, rows.counts)
    parts = (Rows(*(column[part] for column in columns)) for part in (~is_out, is_out))
    return Student(next(parts), next(parts), n_classes), basis


def _compare(shared: tuple[HeldOut, Array], example: Example) -> tuple[Array, Array]:
    held_out, classes = shared
    costs, truth = held_out.costs(example), example.truth()
    best = costs.argmin(axis=-1)
    top, own = (np.take_along_axis(costs, k[..., None], -1)[..., 0] for k in (best, truth))
    return np.where(truth == IGNORED, 0, np.exp(-top) - np.exp(-own)), classes[best]
