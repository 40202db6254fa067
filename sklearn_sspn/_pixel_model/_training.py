"""Train the default classifier's networks, which have one hidden layer, and blend them.

A `Trainer` trains a `Recipe` once without each fold, which gives a `Candidate`. A `Blend` weighs
candidates by how well the sum of their scores predicts held-out pixels. Its weights need not sum
to 1, so that they also calibrate the probabilities.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from sklearn_sspn._pixel_model._data import N_FOLDS, TrainingSet
from sklearn_sspn._pixel_model._perceptron import Perceptron
from sklearn_sspn._pixel_model._sampling import SampledPixels, sampled_shares
from sklearn_sspn._utils import Array, report_progress

# The peak learning rate, which is lowered for training longer than so many steps, and the share of
# the steps that it takes to reach it.
_RATE, _RATE_STEPS, _WARM_UP = 2e-2, 1000, 0.15
# How fast the weights decay, apart from their penalty in the loss.
_DECAY = 0.05
# Noise is drawn once for this many rows, and reused.
_NOISE_ROWS = 2048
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
# The score of a class that no mask has.
_ABSENT = np.float32(-100)
# Each network slows prediction, so it must lower the loss by this share to stay.
_LEAST_GAIN = 0.02
_MOST_WEIGHT = 2.0
# A loss that is as good as none.
_NEGLIGIBLE = 1e-4


def train_network(
    rows: Array,
    targets: Array,
    chosen: Array,
    *,
    n_classes: int,
    n_hidden: int,
    n_steps: int,
    batch_size: int,
    noise: Array,
    penalty: float,
    seed: int,
) -> list[Array]:
    """Return the hidden weights and bias, and the output weights and bias.

    They are trained on the `chosen` rows by Adam, at a rate that rises and then falls to zero. The
    network reads one feature for each entry of `noise`, which is the spread of the noise added to
    it. `penalty` is the weight of the squared weights in the loss.
    """
    rng, width = np.random.default_rng(seed), len(noise)
    shapes = [(width, n_hidden), (n_hidden,), (n_classes, n_hidden), (n_classes, 1)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    # All parameters lie in one array, so that a step is a few calls.
    values, gradients, mean, square, is_weight = np.zeros((5, ends[-1]), np.float32)

    def layers(flat: Array) -> list[Array]:
        return [
            a.reshape(shape) for a, shape in zip(np.split(flat, ends[:-1]), shapes, strict=True)
        ]

    parameters, parameter_gradients = layers(values), layers(gradients)
    inner, inner_bias, outer, outer_bias = parameters
    inner[:] = rng.normal(size=inner.shape) / math.sqrt(width)
    outer[:] = 0.3 * rng.normal(size=outer.shape) / math.sqrt(n_hidden)
    is_weight[values != 0] = 1
    noise = rng.standard_normal((_NOISE_ROWS, width), np.float32) * noise.astype(np.float32)
    peak = _RATE * min(1, _RATE_STEPS / n_steps) ** 0.7
    for step in range(n_steps):
        if step % 100 == 0:
            report_progress("Training a network", step, n_steps)
        batch = chosen[rng.integers(len(chosen), size=batch_size)]
        start = rng.integers(_NOISE_ROWS - batch_size)
        x = rows[batch, :width]
        x += noise[start : start + batch_size]
        _backprop(x, targets[batch], parameters, parameter_gradients)
        weights = is_weight * values
        gradients += penalty * weights
        # The tiny terms keep numbers from becoming subnormal, which is slow.
        mean += 0.1 * (gradients - mean) + 1e-20
        square += max(0.01, 1 / (step + 1)) * (gradients * gradients + 1e-20 - square)
        done = step / n_steps
        rate = peak * min((done + 1 / n_steps) / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        values -= rate * (mean / (np.sqrt(square) + 1e-8) + _DECAY * weights)
    report_progress("Training a network", n_steps, n_steps)
    values[np.abs(values) < 1e-12] = 0
    return [inner.copy(), inner_bias.copy(), outer.T.copy(), outer_bias[:, 0].copy()]


def _backprop(x: Array, targets: Array, layers: list[Array], gradients: list[Array]) -> None:
    """Write the gradients of the mean cross-entropy of a batch, for each of the layers."""
    inner, inner_bias, outer, outer_bias = layers
    hidden = x @ inner
    hidden += inner_bias
    np.maximum(hidden, 0, out=hidden)
    scores = outer @ hidden.T + outer_bias
    error = np.exp(np.maximum(scores - scores.max(axis=0), -30))
    error /= error.sum(axis=0)
    error[targets, np.arange(len(x))] -= 1
    error /= len(x)
    back = error.T @ outer
    back *= hidden > 0
    ones = np.ones(len(x), np.float32)
    np.matmul(x.T, back, out=gradients[0])
    np.matmul(error, hidden, out=gradients[2])
    gradients[1][:], gradients[3][:, 0] = ones @ back, error @ ones


def join_networks(
    networks: Sequence[Perceptron],
    columns: Sequence[Array],
    weights: Array,
    bias: Array | float,
    width: int,
) -> Perceptron:
    """Return one network whose scores are the weighted sum of the networks', plus `bias`.

    Each network reads its `columns` among `width` features.
    """
    mean, scale = np.zeros(width), np.full(width, np.inf)
    for network, read in zip(networks, columns, strict=True):
        varies = np.isfinite(network.scale)
        mean[read[varies]], scale[read[varies]] = network.mean[varies], network.scale[varies]
    low, high = np.zeros((2, width))
    hidden_weights, hidden_bias = [], []
    for network, read in zip(networks, columns, strict=True):
        # This network's inputs are shift + ratio * those of the joined one.
        varies = np.isfinite(network.scale)
        ratio = np.divide(scale[read], network.scale, out=np.zeros(len(read)), where=varies)
        shift = (mean[read] - network.mean) / network.scale
        ends = (np.array([network.low, network.high]) - shift) / np.where(varies, ratio, np.inf)
        low[read], high[read] = np.minimum(low[read], ends[0]), np.maximum(high[read], ends[1])
        hidden_weights.append(np.zeros((width, len(network.hidden_bias))))
        hidden_weights[-1][read] = ratio[:, None] * network.hidden_weights
        hidden_bias.append(network.hidden_bias + shift @ network.hidden_weights)
    pairs = list(zip(weights, networks, strict=True))
    output_weights = np.vstack([weight * network.output_weights for weight, network in pairs])
    output_bias = bias + sum(weight * network.output_bias for weight, network in pairs)
    layers = (np.hstack(hidden_weights), np.hstack(hidden_bias), output_weights, output_bias)
    return Perceptron(
        *(np.asarray(array, np.float32) for array in (mean, scale, low, high, *layers))
    )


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
class Candidate:
    """One network per fold, and their `scores` for its pixels of `SampledPixels.is_check`."""

    recipe: Recipe
    pixels: SampledPixels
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

    def cross_validate(
        self, data: TrainingSet, pixels: SampledPixels, recipes: list[Recipe]
    ) -> list[Candidate]:
        """Train each recipe without each fold."""
        jobs = [(recipe, fold) for recipe in recipes for fold in range(N_FOLDS)]
        title = "Comparing classifiers"
        networks = list(
            data.workers.map(_train, (self, pixels), jobs, total=len(jobs), title=title)
        )
        rows, folds = pixels.rows[pixels.is_check], pixels.folds[pixels.is_check]
        candidates = []
        for i, recipe in enumerate(recipes):
            by_fold = networks[i * N_FOLDS : (i + 1) * N_FOLDS]
            scores = np.empty((len(rows), len(self.shares)), np.float32)
            for fold, net in enumerate(by_fold):
                hidden = net.hidden_units(rows[folds == fold, : len(net.mean)], True)
                scores[folds == fold] = hidden @ net.output_weights + net.output_bias
            candidates.append(Candidate(recipe, pixels, by_fold, scores))
        return candidates

    def refit(self, data: TrainingSet, candidates: list[Candidate]) -> dict[Recipe, Perceptron]:
        """Train the candidates' recipes on all folds."""
        jobs = [(self, candidate.pixels, candidate.recipe) for candidate in candidates]
        networks = data.workers.map(
            _refit, None, jobs, total=len(jobs), title="Fitting classifiers"
        )
        return dict(zip((candidate.recipe for candidate in candidates), networks, strict=True))


def training_rows(pixels: SampledPixels, fold: int, turned: bool) -> Array:
    """Return the numbers of the pixels outside `fold`, or of all if there are no others."""
    allowed = np.ones(len(pixels.folds), bool) if turned else ~pixels.is_turned
    outside = allowed & (pixels.folds != fold)
    return np.flatnonzero(outside if outside.any() else allowed)


def _refit(_: None, trainer: Trainer, pixels: SampledPixels, recipe: Recipe) -> Perceptron:
    return _train((trainer, pixels), recipe, NO_FOLD)


def _train(shared: tuple[Trainer, SampledPixels], recipe: Recipe, fold: int) -> Perceptron:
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
    chosen = training_rows(pixels, fold, recipe.turned)
    ranks = np.zeros(len(trainer.shares), np.intp)
    ranks[present] = np.arange(len(present))
    targets = ranks[pixels.targets]
    *hidden, output_weights, output_bias = train_network(
        pixels.rows,
        targets,
        chosen,
        n_classes=len(present),
        n_hidden=n_hidden,
        n_steps=n_steps,
        batch_size=trainer.batch,
        noise=noise,
        penalty=recipe.penalty,
        seed=trainer.seed,
    )
    counts = np.bincount(targets[chosen], minlength=len(present))
    # A class that it never saw keeps the low score that training gave it.
    seen = counts > 0
    output_bias[seen] += np.log(trainer.shares[present][seen] * counts.sum() / counts[seen])
    weights, bias = np.zeros((n_hidden, len(ranks)), np.float32), np.full(len(ranks), _ABSENT)
    weights[:, present], bias[present] = output_weights, output_bias
    limits = (pixels.mean, pixels.scale, pixels.low, pixels.high)
    return Perceptron(*(*(x[:width] for x in limits), *hidden, weights, bias))


@dataclass(frozen=True)
class Blend:
    """Candidates with their weights, and the Brier score that they reach together.

    `by_fold` has the squared errors that make up that score, summed over each fold.
    """

    candidates: list[Candidate]
    weights: Array
    loss: float
    by_fold: Array

    @classmethod
    def fit(cls, candidates: list[Candidate], least_gain: float = _LEAST_GAIN) -> "Blend":
        """Fit the weights, and drop candidates that gain less than `least_gain`."""
        best = cls._weigh(candidates)
        while len(best.candidates) > 1:
            others = ([t for t in best.candidates if t is not out] for out in best.candidates[::-1])
            fewer = min(map(cls._weigh, others), key=lambda blend: blend.loss)
            if fewer.loss > (1 + least_gain) * best.loss:
                break
            best = fewer
        return best

    def share(self, *recipes: Recipe) -> float:
        """Return the share of the weight that some recipes have."""
        is_among = [candidate.recipe in recipes for candidate in self.candidates]
        return float(self.weights @ is_among / self.weights.sum())

    def network(
        self, networks: Mapping[Recipe, Perceptron], kinds: Array, bias: Array | float
    ) -> Perceptron:
        """Join the weighted `networks` of our recipes into one over features of `kinds`."""
        members, columns = [networks[candidate.recipe] for candidate in self.candidates], []
        for candidate, member in zip(self.candidates, members, strict=True):
            columns.append(
                np.flatnonzero(np.isin(kinds, candidate.pixels.kinds[: len(member.mean)]))
            )
        return join_networks(members, columns, self.weights, bias, len(kinds))

    @classmethod
    def _weigh(cls, candidates: list[Candidate]) -> "Blend":
        pixels, n_classes = candidates[0].pixels, candidates[0].scores.shape[1]
        targets, folds = pixels.targets[pixels.is_check], pixels.folds[pixels.is_check]
        # A class that only one fold has says nothing about the networks.
        trained = [pixels.targets[training_rows(pixels, fold, True)] for fold in range(N_FOLDS)]
        is_known = np.array([np.bincount(seen, minlength=n_classes) > 0 for seen in trained])
        is_fair = is_known[folds, targets]
        even = np.full(len(candidates), 1 / len(candidates))
        if not is_fair.any():
            return cls(candidates, even, _NEGLIGIBLE, np.zeros(N_FOLDS))
        scores = np.array([candidate.scores[is_fair].T for candidate in candidates], float)
        truth = (targets[is_fair], np.arange(is_fair.sum()))

        def errors(weights: Array) -> tuple[Array, Array]:
            probabilities = softmax(np.tensordot(weights, scores, 1), axis=0)
            error = probabilities.copy()
            error[truth] -= 1
            return probabilities, error

        def brier(weights: Array) -> tuple[float, Array]:
            probabilities, error = errors(weights)
            slopes = probabilities * (error - (error * probabilities).sum(axis=0))
            # On a logarithmic scale, the optimiser's tolerance is a relative one.
            total = np.vdot(error, error) + _NEGLIGIBLE * error.shape[1]
            return np.log(total / error.shape[1]), 2 * np.tensordot(scores, slopes, 2) / total

        bounds = [(0.1 / len(candidates), _MOST_WEIGHT)] * len(candidates)
        result = minimize(brier, even, jac=True, bounds=bounds, options={"ftol": 1e-4})
        by_fold = np.bincount(folds[is_fair], (errors(result.x)[1] ** 2).sum(axis=0), N_FOLDS)
        return cls(candidates, result.x, float(np.exp(result.fun)), by_fold)
