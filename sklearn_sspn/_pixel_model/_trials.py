"""Train a network of some kind without each fold, and score the pixels that it did not see."""

import math
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._pixel_model._data import N_FOLDS, TrainingSet
from sklearn_sspn._pixel_model._network import Training, train_network
from sklearn_sspn._pixel_model._perceptron import Perceptron
from sklearn_sspn._pixel_model._sampling import Pixels, sampled_shares
from sklearn_sspn._utils import Array

# The fold that a network leaves out if it sees everything.
NO_FOLD = -1
# Wide features take few distinct values in a few images, so a network could tell the images by
# them. Noise of this spread hides that. It is for eight images, and shrinks with more.
_NOISE = {"far": 0.7, "deep": 0.7, "context": 0.3}
# Hidden units: more where training is long, and half as many for a few features and classes.
_MEDIUM, _LARGE, _LONG = 64, 96, 3000
# A network without a fold gets a third of the steps, within these bounds.
_MOST_STEPS, _FOLD_STEPS = 20_000, (150, 1666)
# The least and the greatest number of pixels in a step.
_BATCH = (96, 512)
_ABSENT = np.float32(-100)


@dataclass(frozen=True)
class Recipe:
    """A kind of network: which kinds of features it reads, and whether it sees turned copies.

    `penalty` is the weight of the squared weights in its loss.
    """

    name: str
    kinds: tuple[str, ...]
    turned: bool
    penalty: float = 4e-4


@dataclass(frozen=True)
class Trial:
    """One network per fold, and their `scores` for the check pixels of that fold."""

    recipe: Recipe
    pixels: Pixels
    networks: list[Perceptron]
    scores: Array


@dataclass(frozen=True)
class Trainer:
    """Trains networks for as long as the amount of data is worth.

    Attributes
    ----------
    shares : ndarray of shape (n_classes,)
        The classes' shares that the networks' probabilities assume.
    present : ndarray
        The classes that the masks have, in the order of their labels. Only these are trained, so
        that results do not depend on what other classes are listed, or in what order.
    """

    shares: Array
    present: Array
    n_steps: int
    batch: int
    n_images: int
    seed: int

    @classmethod
    def plan(cls, data: TrainingSet, seed: int) -> "Trainer":
        """Suit the training to the data."""
        shares = sampled_shares(data)
        # Scribbles count for more than their pixels, and for less than their images.
        amount = math.sqrt(float(data.counts.sum()) * sum(piece.size for piece in data.pieces))
        present = np.array(sorted(np.flatnonzero(shares), key=lambda k: data.classes[k]))
        n_steps = max(2.2 * math.sqrt(amount), min(200 + 30 * len(present), 1500))
        batch = round(np.clip(amount / 128, *_BATCH))
        n_images = len(data.labelled)
        return cls(shares, present, round(min(n_steps, _MOST_STEPS)), batch, n_images, seed)

    @property
    def scarcity(self) -> float:
        """1 for up to eight images, and less in proportion for more."""
        return min(1.0, 8 / self.n_images)

    def attempt(self, data: TrainingSet, pixels: Pixels, recipes: list[Recipe]) -> list[Trial]:
        """Train each recipe without each fold."""
        jobs = [(recipe, fold) for recipe in recipes for fold in range(N_FOLDS)]
        title = "Comparing classifiers"
        found = data.workers.map(_train, (self, pixels), jobs, total=len(jobs), title=title)
        networks = list(found)
        rows, folds = pixels.rows[pixels.is_check], pixels.folds[pixels.is_check]
        trials = []
        for i, recipe in enumerate(recipes):
            own = networks[i * N_FOLDS : (i + 1) * N_FOLDS]
            scores = np.empty((len(rows), len(self.shares)), np.float32)
            for fold, net in enumerate(own):
                hidden = net.hidden_units(rows[folds == fold, : len(net.mean)], True)
                scores[folds == fold] = hidden @ net.output_weights + net.output_bias
            trials.append(Trial(recipe, pixels, own, scores))
        return trials

    def finish(self, data: TrainingSet, trials: list[Trial]) -> dict[Recipe, Perceptron]:
        """Train the trials' recipes on all folds."""
        jobs = [(self, trial.pixels, trial.recipe) for trial in trials]
        found = data.workers.map(_finish, None, jobs, total=len(jobs), title="Fitting classifiers")
        return dict(zip((trial.recipe for trial in trials), found, strict=True))


def training_rows(pixels: Pixels, fold: int, turned: bool) -> Array:
    """Return the numbers of the pixels outside `fold`, or of all if there are no others."""
    allowed = np.ones(len(pixels.folds), bool) if turned else ~pixels.is_turned
    outside = allowed & (pixels.folds != fold)
    return np.flatnonzero(outside if outside.any() else allowed)


def _finish(_: None, trainer: Trainer, pixels: Pixels, recipe: Recipe) -> Perceptron:
    return _train((trainer, pixels), recipe, NO_FOLD)


def _train(shared: tuple[Trainer, Pixels], recipe: Recipe, fold: int) -> Perceptron:
    trainer, pixels = shared
    # The kinds come in such an order that each recipe reads the first so many.
    kinds = pixels.kinds[np.isin(pixels.kinds, recipe.kinds)]
    noise = np.array([_NOISE.get(kind, 0.0) for kind in kinds]) * trainer.scarcity**0.3
    n_steps = (
        trainer.n_steps if fold == NO_FOLD else int(np.clip(trainer.n_steps // 3, *_FOLD_STEPS))
    )
    present, width = trainer.present, len(kinds)
    n_hidden = _LARGE if trainer.n_steps > _LONG else _MEDIUM
    n_hidden //= 2 if width + 2 * len(present) < _MEDIUM else 1
    how = Training(
        len(present), n_hidden, n_steps, trainer.batch, noise, recipe.penalty, trainer.seed
    )
    chosen = training_rows(pixels, fold, recipe.turned)
    ranks = np.zeros(len(trainer.shares), np.intp)
    ranks[present] = np.arange(len(present))
    targets = ranks[pixels.targets]
    *hidden, own_weights, own_bias = train_network(pixels.rows, targets, chosen, how)
    counts = np.bincount(targets[chosen], minlength=len(present))
    # A class that it never saw keeps the low score that training gave it.
    seen = counts > 0
    own_bias[seen] += np.log(trainer.shares[present][seen] * counts.sum() / counts[seen])
    weights, bias = np.zeros((n_hidden, len(ranks)), np.float32), np.full(len(ranks), _ABSENT)
    weights[:, present], bias[present] = own_weights, own_bias
    limits = (pixels.mean, pixels.scale, pixels.low, pixels.high)
    return Perceptron(*(*(x[:width] for x in limits), *hidden, weights, bias))
