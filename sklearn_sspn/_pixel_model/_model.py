"""Fitted models that give each pixel a cost, minus the log of its probability, for each class."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sklearn_sspn._pixel_model._context import Context
from sklearn_sspn._pixel_model._position import Position
from sklearn_sspn._utils import Array, Shape, Window, require_memory
from sklearn_sspn.features._internal import Maps

# No class is ruled out altogether, so that every grammar has a finite parse.
GREATEST_COST = -math.log(1e-6)


class Classifier(Protocol):
    """Maps features to class costs."""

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
        return maps.apply(self.row_costs, window, strides)

    def row_costs(self, rows: Array) -> Array:
        """Return the costs for rows of features."""
        probabilities = np.full((len(rows), len(self.odds)), self.estimator is None, np.float32)
        if self.estimator is not None:
            found = self.estimator.predict_proba((rows - self.mean) / self.scale)
            if not np.isfinite(found).all():
                raise ValueError("The classifier gave NaN as a probability. Use another one.")
            probabilities[:, self.estimator.classes_] = found
        return _weighted_costs(probabilities, self.odds)


@dataclass(frozen=True)
class Passthrough:
    """Takes the features as the probabilities, after checking that they are."""

    odds: Array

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
class ClassModel:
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

    def inputs(self, maps: Maps) -> Maps:
        """Return what the classifier sees."""
        if self.position is not None:
            maps = maps.joined(self.position.layer(maps))
        return maps if self.context is None else maps.joined(self.context.layer(maps))

    def costs(self, maps: Maps, n_classes: int, window: Window | None = None) -> Array:
        """Return the finite costs of the pixels in `window`: (*spatial, n_classes)."""
        costs = self._unbounded(maps, n_classes, window)
        return np.minimum(costs, GREATEST_COST, out=costs)

    def probabilities(self, maps: Maps, n_classes: int) -> Array:
        """Return the probabilities of every pixel: (*spatial, n_classes)."""
        costs = self._unbounded(maps, n_classes, None)
        return np.exp(np.negative(costs, out=costs), out=costs)

    def _unbounded(self, maps: Maps, n_classes: int, window: Window | None) -> Array:
        n_pixels = math.prod(maps.shape if window is None else (s.stop - s.start for s in window))
        require_memory(
            n_pixels * n_classes * 7,
            f"Classifying {n_pixels:,} pixels into {n_classes} classes",
            "Use a smaller image, or split it.",
        )
        model = self.for_shape(maps.shape if maps.frame is None else maps.frame.whole)
        return model.classifier.costs(model.inputs(maps), window)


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
