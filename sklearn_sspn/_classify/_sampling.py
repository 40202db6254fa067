"""Draw a bounded sample of labelled pixels, so that memory does not grow with the data set."""

from dataclasses import dataclass

import numpy as np

from sklearn_sspn._classify._context import position_grid, position_layer
from sklearn_sspn._classify._data import Example, TrainingSet
from sklearn_sspn._classify._model import ClassModel
from sklearn_sspn._utils import Array
from sklearn_sspn.features._internal import Extractor

# Neighbouring pixels are so alike that more than this many per piece add little.
_PER_PIECE = 4000
# A rare class is sampled more densely, up to this share of an even split.
_RARE_SHARE = 0.25


@dataclass(frozen=True)
class Pixels:
    """Sampled pixels: their features, classes, folds and images."""

    rows: Array
    targets: Array
    folds: Array
    images: Array


@dataclass(frozen=True)
class Sampler:
    """Picks the same pixels every time, at a rate per class."""

    extractor: Extractor
    rates: Array
    seed: int

    @classmethod
    def plan(cls, data: TrainingSet, extractor: Extractor, max_pixels: int, seed: int) -> "Sampler":
        """Choose the rates, so that about `max_pixels` are drawn at most."""
        totals = np.maximum(data.weights @ data.counts, 1e-300)
        budget = min(max_pixels, _PER_PIECE * len(data.pieces))
        shares = np.maximum(totals / totals.sum(), _RARE_SHARE / len(totals))
        rates = np.minimum(budget * shares / shares.sum() / totals, 1 / data.weights.max())
        return cls(extractor, rates, seed)

    def draw(self, data: TrainingSet, title: str, models: list[ClassModel] | None = None) -> Pixels:
        """Return what each fold's model shows its last classifier, or features and position."""
        drawn = [part for parts in data.map(_draw, (self, models), title) for part in parts]
        rows, targets = (np.concatenate(column) for column in zip(*drawn, strict=True))
        sizes = [len(part[1]) for part in drawn]
        folds = np.repeat([piece.fold for piece in data.pieces], sizes)
        images = np.repeat([piece.image for piece in data.pieces], sizes)
        return Pixels(rows, targets, folds, images)


def _draw(
    shared: tuple[Sampler, list[ClassModel] | None], example: Example
) -> list[tuple[Array, Array]]:
    sampler, models = shared
    rng = np.random.default_rng([sampler.seed, example.pieces[0].image])
    truth, maps = example.truth(), sampler.extractor.maps(example.image())
    if models is None:
        maps = maps.joined(position_layer(position_grid(), maps.shape))
    else:
        maps = models[example.pieces[0].fold].inputs(maps)
    # Ignored pixels are -1, and so take the last rate.
    rates = np.append(sampler.rates * example.weight, 0.0)
    found = []
    for piece in example.pieces:
        part = truth[piece.window]
        luck = rng.random(part.shape) / np.maximum(rates[part], 1e-300)
        chosen = (luck < 1).nonzero()
        if len(chosen[0]) == 0:
            chosen = np.unravel_index([luck.argmin()], part.shape)
        points = tuple(p + span.start for p, span in zip(chosen, piece.window, strict=True))
        found.append((maps.points(points), part[chosen]))
    return found
