"""The training set, its division into folds, and the task that a pixel model is fitted to.

Labelled images are divided into pieces, which are the units of validation. Each lies in one fold.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from sklearn_sspn._data import IGNORED, ImageSpec, class_numbers, load_labels
from sklearn_sspn._pixel_model._exposure import Exposure, measure_levels
from sklearn_sspn._utils import Array, Window, Workers, code_version, tiles
from sklearn_sspn.features._internal import Extractor, Layer, Maps

Result = TypeVar("Result")
# The slow features of one image, by the number of its copy.
Kept = dict[int, tuple[Layer, ...]]

# Slow features are kept for later stages up to this size.
_KEPT_BYTES = 2**30
N_FOLDS = 3
# With fewer images than this, each is cut up, so that there are enough pieces to compare on.
_ENOUGH_IMAGES = 5
_WANTED_PIECES = 16
_PIECE_PIXELS = (256, 2**19)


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
    places, present = [], []
    for image in images:
        mask = load_labels(masks, image)
        windows = list(tiles(mask.shape, int(np.clip(mask.size / n_parts, *_PIECE_PIXELS))))
        for window in windows:
            has = counts[image] > 0
            if len(windows) > 1:
                truth = class_numbers(mask[window], classes)
                has = np.bincount(truth[truth != IGNORED], minlength=len(classes)) > 0
            if has.any():
                places.append((image, window))
                present.append(has)
    names, numbers = np.unique(images if groups is None else groups[images], return_inverse=True)
    if len(images) >= N_FOLDS or (groups is not None and len(names) > 1):
        numbers = numbers if len(names) > 1 else np.arange(len(images))
        totals = np.zeros((numbers.max() + 1, len(classes)))
        np.add.at(totals, numbers, counts[images])
        fold_of = dict(zip(images, np.take(_deal(totals > 0, rng), numbers).tolist(), strict=True))
        return [Piece(image, window, fold_of[image]) for image, window in places]
    folds = _deal(np.array(present), rng)
    return [Piece(*place, fold) for place, fold in zip(places, folds, strict=True)]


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


@dataclass(frozen=True)
class Example:
    """One image with its mask and pieces. Files are read only by the worker that gets it."""

    images: Any
    masks: Any
    spec: ImageSpec
    classes: list[Any]
    weight: float
    pieces: list[Piece]
    kept: Kept = field(default_factory=dict)
    levels: Array | None = None
    spurious: Any = None

    @property
    def number(self) -> int:
        """The place of the image in the training set."""
        return self.pieces[0].image

    def read(self) -> tuple[Array, Array | None]:
        """Return the image, with its channels last, and where it has data if not everywhere."""
        return self.spec.read_valid(self.images, 0)

    def measure(self, image: Array, valid: Array | None) -> Array | None:
        """Return the levels of what `read` gave, or for a crop those of the image it is from."""
        return measure_levels(image, valid) if self.levels is None else self.levels

    def truth(self) -> Array:
        """Return each pixel's class number, or IGNORED."""
        return class_numbers(load_labels(self.masks, 0), self.classes)


@dataclass(frozen=True)
class TrainingSet:
    """Checked images and masks.

    Attributes
    ----------
    counts : ndarray of shape (n_images, n_classes)
        The labelled pixels of each class; none in an image of weight 0.
    weights : ndarray of shape (n_images,)
        The weight of each image.
    crops : dict
        For each image that is a crop of a huge one, the levels of that.
    kept : dict
        By image, the slow features that an earlier stage has computed.
    spurious : collection of boolean masks, or None
        The marks that a `PixelLearner` must not rely on.
    """

    images: Any
    masks: Any
    spec: ImageSpec
    classes: list[Any]
    counts: Array
    weights: Array
    pieces: list[Piece]
    workers: Workers
    crops: dict[int, Array | None] = field(default_factory=dict)
    kept: dict[int, Kept] = field(default_factory=dict)
    spurious: Any = None

    @property
    def labelled(self) -> list[int]:
        """The numbers of the images that have labels and weight."""
        return list(by_image(self.pieces))

    @property
    def has_unseen_images(self) -> bool:
        """Whether there are several folds, and no image lies in more than one."""
        places = {(piece.image, piece.fold) for piece in self.pieces}
        return len(places) == len(self.labelled) and len({fold for _, fold in places}) > 1

    def map(
        self,
        function: Callable[[Any, Example], Result],
        shared: Any,
        title: str | None,
        images: Iterable[int] | None = None,
    ) -> Iterator[Result]:
        """Yield ``function(shared, example)`` for `images`, or else for all labelled ones."""
        groups = by_image(self.pieces)
        groups = groups if images is None else {i: groups[i] for i in images}
        jobs = ((self._example(i, pieces),) for i, pieces in groups.items())
        return self.workers.map(function, shared, jobs, total=len(groups), title=title)

    def keep(self, image: int, features: Kept) -> None:
        """Hold slow features for the later stages, as far as there is room."""
        held = [features, *self.kept.values()]
        layers = (layer for kept in held for view in kept.values() for layer in view)
        if sum(layer.nbytes for layer in layers) <= _KEPT_BYTES:
            self.kept[image] = {**self.kept.get(image, {}), **features}

    def example(self, i: int) -> Example:
        """Return one labelled image."""
        return self._example(i, [piece for piece in self.pieces if piece.image == i])

    def _example(self, i: int, pieces: list[Piece]) -> Example:
        inputs = (self.images[i : i + 1], self.masks[i : i + 1], self.spec, self.classes)
        spurious = None if self.spurious is None else self.spurious[i : i + 1]
        more = self.kept.get(i, {}), self.crops.get(i), spurious
        return Example(*inputs, float(self.weights[i]), pieces, *more)


@dataclass(frozen=True)
class ClassifierTask:
    """What is to be fitted, and on which features.

    Attributes
    ----------
    classifier : classifier, "passthrough" or None
        None is the default network.
    needs_folds : bool
        Whether held-out costs are wanted. If not, a user's classifier is fitted only once.
    exposure : Exposure or None
        How images are exposed, once that is settled. It then takes the place of `normalize`.
    memory : joblib.Memory or None
        The cache that outlives the fit.
    """

    classifier: Any
    features: Extractor
    augment: bool
    normalize: str | None
    class_weights: Array
    axis_scales: Array
    max_pixels: int | None
    seed: int
    memory: Any
    needs_folds: bool
    exposure: Exposure | None = None

    def exposed(self, example: Example) -> tuple[Array, Array | None]:
        """Return an image as the features are to see it, and where it has data."""
        image, valid = example.read()
        if self.exposure is None:
            return image, valid
        return self.exposure.apply(image, example.measure(image, valid)), valid

    def maps(
        self, image: Array, valid: Array | None, kept: tuple[Layer, ...] | None
    ) -> tuple[Maps, tuple[Layer, ...]]:
        """Return the features of an exposed image, and those among them that are worth keeping."""
        if not self.features.is_slow:
            return self.features.maps(image, valid), ()
        if kept is None:
            compute = _slow_layers if self.memory is None else self.memory.cache(_slow_layers)
            kept = compute(self.features, image, valid, code_version())
        filters = self.features.filters
        layers = () if filters is None else filters.maps(image, valid).layers
        return Maps(image.shape[:-1], layers + kept, valid, image=image), kept


def _slow_layers(
    extractor: Extractor, image: Array, valid: Array | None, version: str
) -> tuple[Layer, ...]:
    """Compute slow features. `version` only makes the cache notice an upgrade."""
    return extractor.slow_layers(image, valid)
