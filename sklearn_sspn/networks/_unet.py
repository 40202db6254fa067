"""The learner that users pass as ``classifier=``, and the order of its training."""

import math
import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from sklearn_sspn._data import IGNORED, Derived, ImageSpec, load_labels
from sklearn_sspn._formats import masked
from sklearn_sspn._pixel_model import (
    N_FOLDS,
    ClassifierTask,
    Example,
    HeldOut,
    PixelModel,
    TrainingSet,
    fit_classifier,
)
from sklearn_sspn._utils import Array
from sklearn_sspn.features import DeepFeatures
from sklearn_sspn.features._internal import spread_over
from sklearn_sspn.networks._crops import Cropper, hold_patches, plan_input
from sklearn_sspn.networks._layers import Weights, initial_weights, load_encoder
from sklearn_sspn.networks._model import Mixture, Network, device_error, mixed_costs
from sklearn_sspn.networks._training import UNetTrainer

# The steps of training for some amounts of labelled pixels. A small encoder takes more of them in
# the same time.
_AMOUNTS, _STEPS, _MORE_STEPS = (1e4, 2e5, 1.5e6, 3e7), (200, 800, 800, 3000), 2
# The share of the steps that is taken without the images that are held out.
_FIRST_SHARE = 0.5
# A class's weight in the loss is its size to this power.
_SIZE_POWER = -0.25
# The network's shares that are tried, on at most this many images, and pixels of each.
_SHARES, _N_IMAGES, _N_PIXELS = np.linspace(0, 1, 21), 32, 2**15
# The share that is usually best on new images, beside filters and beside deep features, and the
# rise in error that speaks against it.
_USUAL_SHARES, _CLEAR_LOSS = (0.7, 0.4), 0.2


class UNet(BaseEstimator):
    """A convolutional network that learns shapes, as the ``classifier`` of either segmenter.

    Its probabilities are averaged with those of the default classifier, which reads the segmenter's
    ``features``. It needs the ``deep`` extra, and a few minutes to fit. Read more in the
    :doc:`guide </networks>`.

    Parameters
    ----------
    encoder : str, path or None, default="timm/resnet18.a1_in1k"
        The pretrained ResNet-18 or ResNet-34 that training starts from: its name on the Hugging
        Face hub, its ``model.safetensors``, or a folder with that file. None downloads nothing, and
        trains a smaller encoder from scratch. A saved model needs none of them.
    n_steps : "auto" or int, default="auto"
        How many batches of crops it learns from. ``"auto"`` is 800 for a few ordinary images, from
        200 to 3,000 for less or more, and twice as many without an encoder.
    device : str, default="cpu"
        Where torch runs the network, such as ``"cuda"`` or ``"mps"``.

    Attributes
    ----------
    n_steps_ : int
        The steps that were taken. The segmenter's ``classifier_`` has these attributes.
    share_ : float
        The network's weight in the average, from 0 to 1.

    Notes
    -----
    A volume is read slice by slice along its coarsest axis, each with the slice before and after
    it, and is then parsed in 3-D. Objects that have classes as well take two networks, and twice
    the time.

    The default classifier is trained as well, and the two sets of probabilities are averaged,
    geometrically. ``model.classifier_.share_`` is the network's weight in that average. It is 0.7,
    unless held-out images call for more, or clearly for less. With ``features=DeepFeatures()``, the
    default classifier also reads :doc:`deep features </features>`, and the usual weight is 0.4. The
    network itself always reads the image.

    The network takes over two of the default classifier's findings: whether to normalise each
    image, and whether images have a right way up. If they have none, half of its crops are turned.
    Crops are also mirrored, zoomed, deformed, blurred and exposed anew, unless the segmenter has
    ``augment=False``. It enlarges very small images, and shrinks large ones if even their thinnest
    class is thick.

    Training a network for each of three folds would take too long. So the network spends the first
    half of its steps without a third of the images. The average, the grammar and ``validation_``
    are fitted and scored on those, and the network then goes on to learn from all the images.
    It then needs less correction, so if it has half the weight or more, the segmenter halves the
    smoothing, the biases and the changes to the splitting of objects that it has fitted.

    If that third lacks a class, further thirds are held out in turn, and each makes the fit half
    as long again. With one or two images, windows of them are held out.

    In training, ``spurious`` marks are filled in from the pixels around them. Half of the crops get
    them back in a random place, where the penalty applies. The default classifier gets the marks as
    pixels without data.

    Training uses as many cores as torch does, whatever ``n_jobs`` is. ``torch.set_num_threads``
    limits them. A fit with a ``random_state`` repeats exactly on one computer with one number of
    threads. On another, rounding differs, and so does the network. Processors that have
    instructions for the bfloat16 format train with it, which is faster. Prediction always uses 32
    bits.

    Examples
    --------
    >>> from sklearn_sspn import SSPNSegmenter
    >>> SSPNSegmenter(classifier=UNet(encoder=None))
    SSPNSegmenter(classifier=UNet(encoder=None))
    """

    n_steps_: int
    share_: float

    def __init__(
        self,
        encoder: str | os.PathLike[str] | None = "timm/resnet18.a1_in1k",
        *,
        n_steps: int | str = "auto",
        device: str = "cpu",
    ) -> None:
        self.encoder = encoder
        self.n_steps = n_steps
        self.device = device

    def fit_pixel_model(
        self, task: ClassifierTask, data: TrainingSet
    ) -> tuple[PixelModel, HeldOut]:
        """Train the network. The segmenter's ``fit`` calls this, and users need not.

        Parameters
        ----------
        task, data
            What is to be fitted, and to which images.

        Returns
        -------
        tuple
            The model to predict with, and those that give costs for held-out images.
        """
        n_steps, encoder = self._count_steps(data), self._load_encoder()
        classifier, folds = fit_classifier(replace(task, classifier=None), _without_marks(data))
        task = folds.task
        seen, side = plan_input(task, data)
        # Up and down mean something only in the plane of the last two axes.
        is_upright = folds.is_upright and seen.axis in (None, 0)
        # The classifier has another model for an odd shape if it relies on the images' framing.
        is_framed = is_upright and classifier.for_shape((0, 0)) is not classifier
        aspect = np.array(seen.ordered(task.axis_scales, 1)[1:])
        patches = hold_patches(task, data, seen)
        cropper = Cropper(patches, side, seen.enlarge, aspect, task.augment, is_upright, is_framed)
        totals = data.weights @ data.counts
        loss_weights = np.where(totals > 0, totals / totals.max(), np.inf) ** _SIZE_POWER
        device, odds = str(self.device), task.class_weights * (totals > 0)
        trainer = UNetTrainer(loss_weights, bool(encoder), device, task.seed, data.workers.verbose)

        def network(weights: Weights) -> Network:
            return Network(seen, weights, odds, is_framed, device)

        # The network that has not seen the first fold goes on to learn from all, so that its steps
        # are not lost.
        sizes, n_first = totals * loss_weights, int(_FIRST_SHARE * n_steps)
        start = initial_weights(encoder, 2 * seen.reach + 1, len(seen.channels), sizes, task.seed)
        first = [
            trainer.train(start, cropper.without(fold), n_first, "Training the U-Net on a part")
            for fold in range(_count_folds(cropper))
        ]
        last = trainer.train(first[0], cropper, n_steps - n_first, "Training the U-Net")
        networks = HeldOut(task, [network(weights) for weights in first])
        classifiers = HeldOut(task, folds.models[: len(first)])
        fitted = clone(self)
        fitted.n_steps_ = n_steps
        fitted.share_ = share = _fit_share(data, networks, classifiers, loss_weights)
        mixtures = [
            Mixture(network(w), c, share) for w, c in zip(first, folds.models, strict=False)
        ]
        # A network that has learned twice as long needs about half the correction.
        held_out = HeldOut(task, mixtures, shrinkage=_FIRST_SHARE if share >= 0.5 else 1.0)
        return Mixture(network(last), classifier, share, fitted), held_out

    def _count_steps(self, data: TrainingSet) -> int:
        if isinstance(self.n_steps, int | np.integer) and self.n_steps >= 4:
            return int(self.n_steps)
        if not (isinstance(self.n_steps, str) and self.n_steps == "auto"):
            raise ValueError(
                f"n_steps must be 'auto' or a whole number from 4; got {self.n_steps!r}."
            )
        # Strokes count for more than their pixels, and for less than their images.
        amount = math.sqrt(float(data.counts.sum()) * sum(piece.size for piece in data.pieces))
        n_steps = round(np.interp(math.log(amount), np.log(_AMOUNTS), _STEPS))
        return int(n_steps * (_MORE_STEPS if self.encoder is None else 1))

    def _load_encoder(self) -> Weights | None:
        if error := device_error(self.device):
            raise ValueError(
                f"device={self.device!r} cannot be used ({error}). Try 'cpu'."
            ) from error
        if not isinstance(self.encoder, str | os.PathLike | None):
            raise ValueError(f"encoder must be a name, a path or None; got {self.encoder!r}.")
        return None if self.encoder is None else load_encoder(os.fspath(self.encoder))


def _count_folds(cropper: Cropper) -> int:
    """Return how many folds must be held out to show every class.

    The grammar would learn to do without a class that no held-out image has.
    """
    classes, folds, _ = np.concatenate([patch.centre_labels for patch in cropper.patches]).T
    first = np.full(classes.max() + 1, N_FOLDS)
    np.minimum.at(first, classes, folds)
    return int(first[classes].max()) + 1


def _fit_share(data: TrainingSet, networks: HeldOut, others: HeldOut, weights: Array) -> float:
    """Return the network's share in the mixture, by the squared error on held-out pixels."""
    data = networks.subset(data)
    images = [data.labelled[i] for i in spread_over(len(data.labelled), _N_IMAGES)]
    errors = sum(data.map(_errors, (networks, others, weights), "Weighing the U-Net", images))
    # The network that was held out has learned half as long as the last, and from fewer images. So
    # it takes a clear loss to give the last one less than its usual share.
    usual = _USUAL_SHARES[isinstance(others.task.features.source, DeepFeatures)]
    bearable = _SHARES[errors <= (1 + _CLEAR_LOSS) * np.min(errors)].max()
    return round(float(max(_SHARES[np.argmin(errors)], min(bearable, usual))), 2)


def _errors(shared: tuple[HeldOut, HeldOut, Array], example: Example) -> Array:
    """Return for each share the squared error of an image's held-out pixels, weighted by class."""
    *parts, weights = shared
    truth = example.truth()
    is_held_out = np.zeros(truth.shape, bool)
    for piece in example.pieces:
        is_held_out[piece.window] = truth[piece.window] != IGNORED
    places = np.flatnonzero(is_held_out)
    chosen = np.random.default_rng(0).choice(places, min(len(places), _N_PIXELS), replace=False)
    classes = truth.ravel()[chosen]
    first, second = (part.costs(example).reshape(truth.size, -1)[chosen] for part in parts)
    errors = []
    for share in _SHARES.tolist():
        costs = mixed_costs(first.copy(), second.copy(), share=share, is_possible=weights > 0)
        differences = np.exp(-costs)
        differences[np.arange(len(classes)), classes] -= 1
        errors.append(np.square(differences).sum(axis=1) @ weights[classes])
    scaled: Array = np.array(errors) * example.weight * len(places) / len(chosen)
    return scaled


def _without_marks(data: TrainingSet) -> TrainingSet:
    """Hide spurious marks as no data, from a classifier whose features cannot be penalised."""
    if data.spurious is None:
        return data
    for i in data.labelled:
        if load_labels(data.spurious, i).all():
            raise ValueError(
                f"Spurious mask {i} covers all of its image. Give 0 where there is no mark."
            )
    spec = replace(data.spec, channel_axis=-1, channels=None, nodata=None)
    images = Derived(partial(_unmarked, data.spec), data.images, data.spurious)
    return replace(data, images=images, spec=spec)


def _unmarked(spec: ImageSpec, images: Any, spurious: Any, i: int) -> Any:
    """Return an image with its channels last, masked where it has spurious marks."""
    image, valid = spec.read_valid(images, i)
    is_clean = load_labels(spurious, i) == 0
    return masked(image, is_clean if valid is None else is_clean & valid)
