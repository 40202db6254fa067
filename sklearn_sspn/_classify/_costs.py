"""Fitted models that give each pixel a probability, and so a cost, for each class."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._classify._context import BLOCK, context_layer, position_layer
from sklearn_sspn._classify._network import Network
from sklearn_sspn._utils import Array, Shape, Window, require_memory
from sklearn_sspn.features._internal import Maps, pool_strides

# No class is ruled out altogether, so that every grammar has a finite parse.
_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Stage:
    """A classifier over standardised features. It is None if it saw one class only.

    `odds` multiplies each class's probability, to undo the sampling and apply class weights.
    """

    classifier: Any
    mean: Array
    scale: Array
    odds: Array

    def classify(
        self, maps: Maps, window: Window | None = None, strides: Shape | None = None
    ) -> Array:
        """Return the probabilities in `window`, at the centres of blocks of `strides` pixels."""
        project = self._project if isinstance(self.classifier, Network) else None
        return maps.apply(self._probabilities, window, strides, project)

    def _project(self, first: int, rows: Array) -> Array:
        columns = slice(first, first + rows.shape[1])
        standardised = (rows - self.mean[columns]) / self.scale[columns]
        inputs: Array = self.classifier.project(standardised, columns)
        return inputs

    def _probabilities(self, rows: Array) -> Array:
        """Return the probability of every class, also of those that the classifier never saw."""
        classifier = self.classifier
        probabilities = np.zeros((len(rows), len(self.odds)), np.float32)
        if classifier is None:
            probabilities[:] = 1
        elif isinstance(classifier, Network):
            probabilities[:, classifier.classes_] = classifier.finish(rows)
        else:
            standardised = (rows - self.mean) / self.scale
            probabilities[:, classifier.classes_] = classifier.predict_proba(standardised)
            if not np.isfinite(probabilities).all():
                raise ValueError("The classifier gave NaN as a probability. Use another one.")
        return reweighted(probabilities, self.odds)


@dataclass(frozen=True)
class Passthrough:
    """Takes the features as the probabilities, after checking that they are."""

    odds: Array

    def classify(self, maps: Maps, window: Window | None = None) -> Array:
        """Return the features in `window`, weighted by class."""
        return maps.apply(self._probabilities, window)

    def _probabilities(self, rows: Array) -> Array:
        sums = rows.sum(axis=1)
        if rows.min() < -1e-6 or np.abs(sums - 1).max() > 0.02:
            raise ValueError(
                "classifier='passthrough' needs probabilities, but the features run from "
                f"{rows.min():.4g} to {rows.max():.4g} and sum to between {sums.min():.4g} and "
                f"{sums.max():.4g} per pixel. Apply a softmax to logits, and select only the "
                "probabilities' channels with features=slice(0, n_classes)."
            )
        return rows.clip(0) if (self.odds == 1).all() else reweighted(rows.clip(0), self.odds)


@dataclass(frozen=True)
class ClassModel:
    """One classifier, or two of which the `last` also sees what the `first` made of the scene.

    Attributes
    ----------
    reach : ndarray
        Pixels along each axis per pixel along the finest.
    position : bool
        Whether the classifiers see each pixel's position, and summaries of the whole image.
    """

    last: Stage | Passthrough
    reach: Array
    first: Stage | None = None
    position: bool = False

    def inputs(self, maps: Maps) -> Maps:
        """Return what the last classifier sees."""
        if self.position:
            maps = maps.joined(position_layer(maps.shape))
        if self.first is None:
            return maps
        strides = pool_strides(self.reach, BLOCK)
        coarse = self.first.classify(maps, strides=strides)
        return maps.joined(context_layer(coarse, strides, self.reach, self.position))

    def probabilities(self, maps: Maps) -> Array:
        """Return the probabilities of every pixel: (*spatial, n_classes)."""
        n_pixels, n_classes = math.prod(maps.shape), len(self.last.odds)
        require_memory(
            n_pixels * n_classes * 7,
            f"Classifying {n_pixels:,} pixels into {n_classes} classes",
            "Use a smaller image, or split it.",
        )
        return self.last.classify(self.inputs(maps))


def reweighted(probabilities: Array, odds: Array) -> Array:
    """Multiply each class's probability by its odds, and normalise again."""
    # The trace keeps rows positive where a class of weight 0 had all the probability.
    weighted = (probabilities + np.float32(1e-20)) * odds.astype(np.float32)
    weighted /= weighted @ np.ones((len(odds), 1), np.float32)
    result: Array = weighted
    return result


def to_costs(probabilities: Array) -> Array:
    """Turn probabilities into minus their logarithms, in place."""
    np.log(np.maximum(probabilities, _LEAST_PROBABILITY, out=probabilities), out=probabilities)
    return np.negative(probabilities, out=probabilities)
