"""Pixel models that classify each pixel by its row of features."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sklearn_sspn._pixel_model._context import Context, Position
from sklearn_sspn._pixel_model._protocol import CoarsePass, PixelModel
from sklearn_sspn._utils import Array, Shape, Window
from sklearn_sspn.features._internal import Maps


class Classifier(Protocol):
    """Maps features to class costs: our network, a user's classifier, or none at all."""

    @property
    def estimator(self) -> Any:
        """What users see as ``classifier_``."""

    def embed(self, rows: Array) -> Array:
        """Return rows of features in a form in which distances between them mean something."""

    def costs(
        self, maps: Maps, window: Window | None = None, strides: Shape | None = None
    ) -> Array:
        """Return the costs in `window`, at the centres of blocks of `strides` pixels."""


@dataclass(frozen=True)
class UserClassifier:
    """A scikit-learn classifier over standardised features. It is None if it saw one class only.

    `odds` multiplies each class's probability, to undo the sampling and apply class weights.
    """

    estimator: Any
    mean: Array
    scale: Array
    odds: Array

    def costs(
        self, maps: Maps, window: Window | None = None, strides: Shape | None = None
    ) -> Array:
        """Return the cost of every class, also of those that the estimator never saw."""
        return maps.apply(self._row_costs, window, strides)

    def embed(self, rows: Array) -> Array:
        """Return the standardised features."""
        standardised: Array = (rows - self.mean) / self.scale
        return standardised

    def _row_costs(self, rows: Array) -> Array:
        probabilities = np.full((len(rows), len(self.odds)), self.estimator is None, np.float32)
        if self.estimator is not None:
            predicted = self.estimator.predict_proba(self.embed(rows))
            if not np.isfinite(predicted).all():
                raise ValueError("The classifier gave NaN as a probability. Use another one.")
            probabilities[:, self.estimator.classes_] = predicted
        return _weighted_costs(probabilities, self.odds)


@dataclass(frozen=True)
class Passthrough:
    """Takes the features as the probabilities, after checking that they are."""

    odds: Array
    estimator = "passthrough"

    def embed(self, rows: Array) -> Array:
        """Return the probabilities as they are."""
        return rows

    def costs(
        self, maps: Maps, window: Window | None = None, strides: Shape | None = None
    ) -> Array:
        """Return the costs of the features, weighted by class."""
        return maps.apply(self._row_costs, window, strides)

    def _row_costs(self, rows: Array) -> Array:
        sums = rows.sum(axis=1)
        if rows.min() < -1e-6 or np.abs(sums - 1).max() > 0.02:
            raise ValueError(
                "classifier='passthrough' needs probabilities, but the features run from "
                f"{rows.min():.4g} to {rows.max():.4g} and sum to between {sums.min():.4g} and "
                f"{sums.max():.4g} per pixel. Apply a softmax to logits, and select only the "
                "probabilities' channels with features=slice(0, n_classes)."
            )
        return _weighted_costs(rows.clip(0), self.odds)


@dataclass(frozen=True)
class ClassModel(PixelModel):
    """A classifier, and what it sees beside the features.

    Attributes
    ----------
    position : Position or None
        Where each pixel lies in its image.
    context : Context or None
        What a first classifier makes of each pixel's surroundings.
    sides, otherwise : ndarray of shape (2, 2) and ClassModel, or None
        The least and the greatest height and width for which position can mean what it did in
        fit, and the model without position that other images get.
    """

    classifier: Classifier
    position: Position | None = None
    context: Context | None = None
    sides: Array | None = None
    otherwise: "ClassModel | None" = None

    def for_shape(self, shape: Shape) -> "ClassModel":
        """Return the model for images of a spatial shape."""
        if self.sides is None or self.otherwise is None:
            return self
        fits = (self.sides[0] <= shape[-2:]) & (shape[-2:] <= self.sides[1])
        return self if fits.all() else self.otherwise

    def exact_costs(self, maps: Maps, window: Window | None) -> Array:
        """Return the costs of the pixels in `window`."""
        return self.classifier.costs(self.inputs(maps, window), window)

    def embed(self, maps: Maps, points: tuple[Array, ...]) -> Array:
        """Describe pixels. One model does so for images of all shapes, so that they compare."""
        return self.classifier.embed(self.inputs(maps).points(points))

    def inputs(self, maps: Maps, window: Window | None = None) -> Maps:
        """Return all that the classifier sees of the pixels in `window`."""
        maps = self._with_position(maps)
        return maps if self.context is None else maps.joined(self.context.layer(maps, window))

    @property
    def coarse_pass(self) -> CoarsePass | None:
        """The first stage of the context, if there is one."""
        if (context := self.context) is None:
            return None

        def compute(maps: Maps) -> Array:
            window = None if maps.frame is None else maps.frame.inner
            return context.first_stage(self._with_position(maps), window)

        return CoarsePass(context.strides, context.reach, compute, context.bands)

    @property
    def estimator(self) -> Any:
        """The network, the user's fitted classifier, or "passthrough"."""
        return self.classifier.estimator

    @property
    def is_passthrough(self) -> bool:
        """Whether the features are the probabilities."""
        return isinstance(self.classifier, Passthrough)

    @property
    def uses_position(self) -> bool:
        """Whether the classifier sees where each pixel lies."""
        return self.position is not None

    def _with_position(self, maps: Maps) -> Maps:
        return maps if self.position is None else maps.joined(self.position.layer(maps))


def _weighted_costs(probabilities: Array, odds: Array) -> Array:
    """Multiply each class's probability by its odds, normalise again, and take logarithms."""
    weighted = (probabilities * odds).astype(np.float32)
    ones = np.ones(len(odds), np.float32)
    # A class of weight 0 may have had all the probability.
    weighted[weighted @ ones == 0] = odds
    weighted /= (weighted @ ones)[:, None]
    with np.errstate(divide="ignore"):
        costs: Array = -np.log(weighted)
    return costs
