"""Draw a bounded sample of labelled pixels from the training images and their copies."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_sspn._data import IGNORED
from sklearn_sspn._pixel_model._context import Context, Position
from sklearn_sspn._pixel_model._data import ClassifierTask, Example, Kept, TrainingSet
from sklearn_sspn._pixel_model._views import Jitter, View
from sklearn_sspn._utils import Array, padded

# Classifiers are compared on about this many pixels at most, and on this many of their costs.
_N_CHECKS, _N_CHECK_COSTS = 30_000, 10**6
# Of an image with more pixels, a copy shows one piece with a margin.
WHOLE_COPY_PIXELS, _MARGIN = 2**19, 64
# Built-in features are of order 1. A wide one hardly varies within a few images, and scaling it
# up would make any new image look extreme.
_LEAST_SCALE = 0.15


@dataclass(frozen=True)
class Pixels:
    """Sampled pixels.

    Attributes
    ----------
    rows : ndarray of shape (n_pixels, n_features)
        The features, less `mean` and divided by `scale`. They then lie from `low` to `high`.
        Each is of one of the `kinds`.
    targets, folds : ndarray of shape (n_pixels,)
        Each pixel's class and fold.
    is_turned, is_check : ndarray of shape (n_pixels,)
        Whether it comes from a turned copy, and whether it is one of the pixels of the images
        themselves on which classifiers are compared. Those are the same in every draw of a fit.
    """

    rows: Array
    mean: Array
    scale: Array
    low: Array
    high: Array
    kinds: Array
    targets: Array
    folds: Array
    is_turned: Array
    is_check: Array


class _Part(NamedTuple):
    kinds: Array
    rows: Array
    targets: Array
    folds: Array
    is_turned: Array
    is_check: Array


def sampled_shares(data: TrainingSet) -> Array:
    """Return each class's share of a sample. Rare classes get more than their natural share."""
    roots = np.sqrt(data.weights @ data.counts)
    shares: Array = roots / roots.sum()
    return shares


@dataclass(frozen=True)
class Sampler:
    """Picks the same pixels every time.

    Attributes
    ----------
    per_view : float
        About how many pixels are drawn, at most, from one copy of each image.
    n_views : int
        How many copies each image has, itself included.
    may_turn, is_square : bool
        Whether copies may be turned, and whether the last two axes have one spacing.
    position, contexts
        What follows the features, if anything. There is one context per fold.
    """

    source: ClassifierTask
    jitter: Jitter
    per_view: float
    seed: int
    n_views: int
    may_turn: bool
    is_square: bool
    position: Position | None
    contexts: list[Context] | None = None

    def draw(self, data: TrainingSet, title: str) -> Pixels:
        """Sample the pixels, and standardise their features."""
        totals = np.maximum(data.weights @ data.counts, 1e-300)
        per_pixel = sampled_shares(data) / totals
        n_checks = min(self.per_view, _N_CHECKS, _N_CHECK_COSTS / len(totals))
        rates, check_rates = (
            np.minimum(n * per_pixel, 1 / data.weights.max()) for n in (self.per_view, n_checks)
        )
        parts: list[_Part] = []
        drawn = data.map(_draw, (self, rates, check_rates), title)
        for image, (own, kept) in zip(data.labelled, drawn, strict=True):
            parts += own
            data.keep(image, kept)
        kinds = parts[0].kinds
        rows, *columns = map(np.concatenate, zip(*(part[1:] for part in parts), strict=True))
        del parts
        floor = 1.0 if data.spec.is_multiband else _LEAST_SCALE
        floors = np.select(
            [kinds == "given", np.isin(kinds, ("position", "context"))], [0, 0.15], floor
        )
        return Pixels(rows, *_standardise(rows, floors), kinds, *columns)

    def view(
        self, example: Example, number: int, shape: tuple[int, ...]
    ) -> tuple[View, np.random.Generator]:
        """Return a copy of an image, and the generator of its exposure.

        These do not depend on the seed, so that a refit finds their features in the cache.
        """
        rng = np.random.default_rng([example.pieces[0].image, number])
        if number == 0:
            return View.whole(shape), rng
        window = tuple(slice(0, length) for length in shape)
        if math.prod(shape) > WHOLE_COPY_PIXELS:
            piece = example.pieces[rng.integers(len(example.pieces))]
            window = padded(piece.window, _MARGIN, shape)[0]
        may_turn = self.may_turn and (number + example.pieces[0].image) % 2 == 0
        return View.draw(window, may_turn, self.is_square, rng), rng


def _draw(shared: tuple[Sampler, Array, Array], example: Example) -> tuple[list[_Part], Kept]:
    sampler, rates, check_rates = shared
    (image, valid), truth = sampler.source.exposed(example), example.truth()
    folds = np.zeros(truth.shape, np.int8)
    for piece in example.pieces:
        folds[piece.window] = piece.fold
    n_labelled = np.count_nonzero(truth != IGNORED)
    parts, kept = [], {}
    for number in range(sampler.n_views):
        view, rng = sampler.view(example, number, truth.shape)
        labels = view.of(truth)
        places = np.flatnonzero(labels != IGNORED)
        if len(places) == 0:
            continue
        copy = sampler.jitter.apply(view.of(image), rng) if number else image
        own_valid = None if valid is None else view.of(valid)
        maps, kept[number] = sampler.source.maps(copy, own_valid, example.kept.get(number))
        if sampler.position is not None:
            maps = maps.joined(view.position(sampler.position, truth.shape).layer(maps))
        if sampler.contexts is not None:
            # With the far features, it would remember the images rather than read the context.
            maps = maps.joined(sampler.contexts[example.pieces[0].fold].layer(maps)).without("far")

        rng = np.random.default_rng([sampler.seed, example.pieces[0].image, number])
        targets = labels.ravel()[places]
        # Each copy gives as many pixels as the image, whatever its size.
        luck = rng.random(len(places), np.float32) * (len(places) / n_labelled / example.weight)
        luck[luck.argmin()] = -1
        chosen = np.flatnonzero(luck < rates[targets])
        points, targets = np.unravel_index(places[chosen], labels.shape), targets[chosen]
        is_check = (luck[chosen] < check_rates[targets]) & (number == 0)
        is_turned = np.full(len(chosen), view.is_turned)
        rows, own_folds = maps.points(points), folds[view.origins(points)]
        parts.append(_Part(maps.kinds, rows, targets, own_folds, is_turned, is_check))
    return parts, {n: own for n, own in kept.items() if own and n not in example.kept}


def _standardise(rows: Array, floors: Array) -> tuple[Array, Array, Array, Array]:
    """Centre and scale the columns in place. Return their means, scales and new extremes."""
    mean = rows.mean(axis=0, dtype=float).astype(np.float32)
    rows -= mean
    spread = np.sqrt(np.einsum("ij,ij->j", rows, rows, dtype=float) / len(rows))
    scale = np.maximum(spread, floors).astype(np.float32)
    # What varies by rounding error alone is constant.
    scale[scale <= 1e-6 * np.abs(mean)] = np.inf
    rows /= scale
    return mean, scale, rows.min(axis=0), rows.max(axis=0)
