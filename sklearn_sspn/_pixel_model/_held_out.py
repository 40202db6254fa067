"""Class costs for the training images, from classifiers that did not see the pixels."""

from dataclasses import dataclass

import numpy as np

from sklearn_sspn._pixel_model._data import Example
from sklearn_sspn._pixel_model._model import ClassModel
from sklearn_sspn._pixel_model._source import FeatureSource
from sklearn_sspn._utils import Array


@dataclass(frozen=True)
class HeldOut:
    """The features, and one class model per fold."""

    source: FeatureSource
    models: list[ClassModel]

    def costs(self, example: Example) -> Array:
        """Return the float32 costs of a whole training image: (*spatial, n_classes)."""
        maps, _ = self.source.maps(*self.source.exposed(example), example.kept.get(0))
        first = example.pieces[0].fold
        costs = self.models[first].costs(maps, len(example.classes))
        for piece in example.pieces:
            if piece.fold != first:
                model = self.models[piece.fold]
                costs[piece.window] = model.costs(maps, costs.shape[-1], piece.window)
        return np.ascontiguousarray(costs)
