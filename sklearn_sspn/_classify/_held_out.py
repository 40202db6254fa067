"""Class costs for the training images, from classifiers that did not see the pixels."""

from dataclasses import dataclass

import numpy as np

from sklearn_sspn._classify._costs import ClassModel, to_costs
from sklearn_sspn._classify._data import Example
from sklearn_sspn._utils import Array
from sklearn_sspn.features._internal import Extractor


@dataclass(frozen=True)
class HeldOut:
    """The features, and one class model per fold."""

    features: Extractor
    models: list[ClassModel]

    def costs(self, example: Example) -> Array:
        """Return the float32 costs of a whole training image: (*spatial, n_classes)."""
        maps = self.features.maps(example.image())
        first = example.pieces[0].fold
        costs = to_costs(self.models[first].probabilities(maps))
        for piece in example.pieces:
            if piece.fold != first:
                model = self.models[piece.fold]
                costs[piece.window] = to_costs(
                    model.last.classify(model.inputs(maps), piece.window)
                )
        return np.ascontiguousarray(costs)
