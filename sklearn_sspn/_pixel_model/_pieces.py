"""Divide the labelled images into pieces, the units of validation, and the pieces into folds."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._data import IGNORED, class_numbers, load_labels
from sklearn_sspn._utils import Array, Window, tiles

N_FOLDS = 3
# With fewer images than this, each is cut up, so that there are enough pieces to compare on.
_ENOUGH_IMAGES = 5
_WANTED_PIECES = 16
_PIECE_PIXELS = (256, 2**19)
# Weights are fitted on at most this many pieces and pixels.
_BUDGET = (300, 1.8e7)


@dataclass(frozen=True)
class Piece:
    """A window of one image. Class costs for it come from models that never saw its `fold`."""

    image: int
    window: Window
    fold: int

    @property
    def size(self) -> int:
        """The number of pixels."""
        return math.prod(span.stop - span.start for span in self.window)


def make_pieces(
    masks: Any, classes: list[Any], counts: Array, groups: Array | None, rng: np.random.Generator
) -> list[Piece]:
    """Cut up the images whose row of `counts` (pixels per class) is not zero.

    Images of one group share a fold. With too few images or groups, pieces are dealt instead.
    """
    images = np.flatnonzero(counts.any(axis=1)).tolist()
    n_parts = 1 if len(images) >= _ENOUGH_IMAGES else _WANTED_PIECES / len(images)
    found, present = [], []
    for image in images:
        mask = load_labels(masks, image)
        windows = list(tiles(mask.shape, int(np.clip(mask.size / n_parts, *_PIECE_PIXELS))))
        for window in windows:
            has = counts[image] > 0
            if len(windows) > 1:
                truth = class_numbers(mask[window], classes)
                has = np.bincount(truth[truth != IGNORED], minlength=len(classes)) > 0
            if has.any():
                found.append((image, window))
                present.append(has)
    names, numbers = np.unique(images if groups is None else groups[images], return_inverse=True)
    if len(images) >= N_FOLDS or (groups is not None and len(names) > 1):
        numbers = numbers if len(names) > 1 else np.arange(len(images))
        totals = np.zeros((numbers.max() + 1, len(classes)))
        np.add.at(totals, numbers, counts[images])
        fold_of = dict(zip(images, np.take(_deal(totals > 0, rng), numbers).tolist(), strict=True))
        return [Piece(image, window, fold_of[image]) for image, window in found]
    folds = _deal(np.array(present), rng)
    return [Piece(*place, fold) for place, fold in zip(found, folds, strict=True)]


def _deal(present: Array, rng: np.random.Generator) -> list[int]:
    """Deal groups into folds in order of their rarest class, so that each fold gets some of it."""
    rarity = np.argsort(np.argsort(present.sum(axis=0), kind="stable"))
    rarest = np.where(present, rarity, len(rarity)).min(axis=1)
    order = np.lexsort([rng.random(len(present)), rarest])
    folds: list[int] = (np.argsort(order) % N_FOLDS).tolist()
    return folds


def by_image(pieces: list[Piece]) -> dict[int, list[Piece]]:
    """Group pieces by their image."""
    groups: dict[int, list[Piece]] = {}
    for piece in pieces:
        groups.setdefault(piece.image, []).append(piece)
    return groups


def affordable(pieces: list[Piece], rng: np.random.Generator) -> list[Piece]:
    """Draw as many pieces as weight fitting has time and memory for."""
    order = rng.permutation(len(pieces))[: _BUDGET[0]]
    fits = np.cumsum([pieces[i].size for i in order]) <= _BUDGET[1]
    return [pieces[i] for i in np.sort(order[fits])]
