"""What the rest of the package may ask of a model of pixels, whatever its kind.

A `PixelLearner` is trained on a `TrainingSet`. It returns a `PixelModel`, which gives each pixel a
cost for each class, and a `HeldOut`, which gives such costs for training pixels that were not seen.
To be saved, a model needs a component in ``_persist``.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from sklearn_sspn._pixel_model._data import ClassifierTask, Example, TrainingSet
from sklearn_sspn._pixel_model._exposure import Exposure
from sklearn_sspn._utils import Array, Shape, Window, require_memory
from sklearn_sspn.features._internal import Maps

# No class is ruled out altogether, so that every grammar has a finite parse.
GREATEST_COST = -math.log(1e-6)


class CoarsePass(NamedTuple):
    """A pass over a whole image that must be finished before any window can be classified.

    It fills a grid with one cell for each block of pixels. Tiling runs it, and hands the grid and
    its totals back to the model in ``maps.frame.coarse``.

    Attributes
    ----------
    strides, reach : tuple of int
        The shape of a block, and how many cells beyond its own a window reads.
    compute : callable
        Takes maps, and returns the cells that cover the inner pixels of their frame.
    totals : callable
        Takes the full grid and windows that cover it, and returns what depends on all of it.
    """

    strides: Shape
    reach: Shape
    compute: Callable[[Maps], Array]
    totals: Callable[[Any, Sequence[Window]], Array | None]


class PixelModel(Protocol):
    """A fitted model whose cost for a class is minus the logarithm of its probability.

    A subclass needs only `exact_costs`. The other members have defaults that suit a model which
    looks at the features of one pixel at a time.
    """

    @abstractmethod
    def exact_costs(self, maps: Maps, window: Window | None) -> Array:
        """Return new float32 costs, which may be infinite, of shape (*spatial, n_classes)."""

    def costs(self, maps: Maps, n_classes: int, window: Window | None = None) -> Array:
        """Return the costs of the pixels in `window`, up to GREATEST_COST."""
        costs = self._checked_costs(maps, n_classes, window)
        return np.minimum(costs, GREATEST_COST, out=costs)

    def probabilities(self, maps: Maps, n_classes: int, window: Window | None = None) -> Array:
        """Return the probabilities of the pixels in `window`."""
        costs = self._checked_costs(maps, n_classes, window)
        return np.exp(np.negative(costs, out=costs), out=costs)

    def embed(self, maps: Maps, points: tuple[Array, ...]) -> Array:
        """Describe pixels by rows that lie close together if the model takes them for alike."""
        return maps.points(points)

    def for_shape(self, shape: Shape) -> "PixelModel":
        """Return the model that classifies whole images of a spatial shape."""
        return self

    def margin(self, n_axes: int) -> Shape:
        """Return how many pixels away the model looks, in addition to its features."""
        return (0,) * n_axes

    def alignment(self, n_axes: int) -> Shape:
        """Return the multiples at which a window must start to get the whole image's costs."""
        return (1,) * n_axes if self.coarse_pass is None else self.coarse_pass.strides

    @property
    def coarse_pass(self) -> CoarsePass | None:
        """The pass that a model needs if it looks further than any margin could."""
        return None

    @property
    def estimator(self) -> Any:
        """What users see as ``classifier_``."""
        return self

    @property
    def is_passthrough(self) -> bool:
        """Whether the features are the probabilities, so that nothing was trained."""
        return False

    @property
    def uses_position(self) -> bool:
        """Whether the model relies on all images being upright and framed alike."""
        return False

    def _checked_costs(self, maps: Maps, n_classes: int, window: Window | None) -> Array:
        n_pixels = math.prod(maps.shape if window is None else (s.stop - s.start for s in window))
        require_memory(
            n_pixels * n_classes * 7,
            f"Classifying {n_pixels:,} pixels into {n_classes} classes",
            "Use a smaller image, or split it.",
        )
        model = self.for_shape(maps.shape if maps.frame is None else maps.frame.whole)
        return model.exact_costs(maps, window)


@dataclass(frozen=True)
class HeldOut:
    """Models that give costs for training pixels which they did not see.

    Attributes
    ----------
    task : ClassifierTask
        What was fitted, with the exposure that was chosen.
    models : sequence of PixelModel
        Model k did not see fold k. A cheap learner gives one for every fold. A costly one may give
        only the first, which makes a single validation split.
    is_upright : bool
        Whether the folds showed that images should not be turned.
    shrinkage : float
        Multiplies the smoothing, the biases and the changes to the splitting of objects that suit
        these models. It is below 1 if they are much weaker than the one that will predict.
    """

    task: ClassifierTask
    models: Sequence[PixelModel]
    is_upright: bool = field(default=False, kw_only=True)
    shrinkage: float = field(default=1.0, kw_only=True)

    @property
    def exposure(self) -> Exposure | None:
        """How images are to be exposed before their features are computed."""
        return self.task.exposure

    def subset(self, data: TrainingSet) -> TrainingSet:
        """Return the training set with only those pieces that some model did not see."""
        return replace(data, pieces=[p for p in data.pieces if p.fold < len(self.models)])

    def maps(self, example: Example) -> Maps:
        """Return the features of a training image."""
        return self.task.maps(*self.task.exposed(example), example.kept.get(0))[0]

    def costs(self, example: Example) -> Array:
        """Return the costs of a whole image of `subset`. They are held out within its pieces."""
        maps, n_classes, first = self.maps(example), len(example.classes), example.pieces[0].fold
        costs = self.models[first].costs(maps, n_classes)
        for piece in example.pieces:
            if piece.fold != first:
                costs[piece.window] = self.models[piece.fold].costs(maps, n_classes, piece.window)
        return np.ascontiguousarray(costs)


@runtime_checkable
class PixelLearner(Protocol):
    """A value of ``classifier=`` that trains itself on whole images."""

    def fit_pixel_model(
        self, task: ClassifierTask, data: TrainingSet
    ) -> tuple[PixelModel, HeldOut]:
        """Return the model to predict with, and those that give held-out costs."""
