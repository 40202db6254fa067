"""A fitted segmenter without its grammar: from an image to class costs and contrast."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sklearn_sspn._layout import Layout
from sklearn_sspn._typing import Array
from sklearn_sspn.features._extractor import Extractor
from sklearn_sspn.learning._costs import ClassModel


@dataclass(frozen=True)
class Perception:
    """Everything that `fit` learns about images.

    Attributes
    ----------
    boundary_scale : ndarray or None
        Divides the boundary features, if their units differ too much to be compared.
    """

    layout: Layout
    features: Extractor
    boundary_features: Extractor
    boundary_scale: Array | None
    class_model: ClassModel
    spacing: Sequence[float]

    def probabilities(self, image: Array) -> Array:
        """Return the class probabilities of a checked image."""
        return self.class_model.probabilities(self.features.maps(image))

    def edges(self, image: Array) -> Array:
        """Return the channels on which the contrast of a checked image is measured."""
        channels = self.boundary_features.stack(image)
        if self.boundary_scale is None:
            return channels
        scaled: Array = np.divide(channels, self.boundary_scale, dtype=np.float32)
        return scaled
