"""A fitted segmenter without its grammar: from an image to class costs and contrast."""

from dataclasses import dataclass

from sklearn_sspn._classify import ClassModel, Exposure, Passthrough
from sklearn_sspn._data import ImageSpec
from sklearn_sspn._estimator._contrast import ContrastModel
from sklearn_sspn._utils import Array
from sklearn_sspn.features._internal import Extractor, Maps


@dataclass(frozen=True)
class ImageModel:
    """Everything that `fit` learns about images. Models of the first release have no `exposure`."""

    spec: ImageSpec
    features: Extractor
    classifier: ClassModel
    contrast: ContrastModel
    exposure: Exposure | None = None

    def describe(self, image: Array, valid: Array | None, name: str) -> tuple[Maps, str | None]:
        """Return the features of a checked image, and a warning if it is unlike those of fit."""
        exposure, warning = self.exposure, None
        # Probabilities are checked themselves, and contrast does not depend on the scale.
        is_given = isinstance(self.classifier.classifier, Passthrough)
        if is_given and isinstance(self.features.source, slice):
            return self.features.maps(image, valid), None
        if exposure is None or not exposure.normalize:
            warning = self.spec.range_warning(image, name)
        if exposure is not None:
            levels = exposure.measure(image, valid)
            warning = warning or exposure.warning(levels, name)
            image = exposure.apply(image, levels)
        return self.features.maps(image, valid), warning
