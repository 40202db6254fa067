"""A fitted segmenter without its grammar: from an image to class costs and contrast."""

from dataclasses import dataclass

from sklearn_sspn._data import ImageSpec
from sklearn_sspn._pixel_model import Exposure, PixelModel
from sklearn_sspn._prediction._contrast import ContrastModel
from sklearn_sspn._utils import Array
from sklearn_sspn.features._internal import Extractor


@dataclass(frozen=True)
class ImageModel:
    """Everything that `fit` learns about images. Models of the first release have no `exposure`."""

    spec: ImageSpec
    features: Extractor
    classifier: PixelModel
    contrast: ContrastModel
    exposure: Exposure | None = None

    def levels(self, image: Array, valid: Array | None) -> Array | None:
        """Measure the exposure of a checked image, if the model has a use for it."""
        if self.exposure is None or self._is_given:
            return None
        return self.exposure.measure(image, valid)

    def exposed(self, image: Array, levels: Array | None) -> Array:
        """Return an image, or a part of one that has these levels, as the features see it."""
        return image if self.exposure is None else self.exposure.apply(image, levels)

    def warning(self, values: Array, levels: Array | None, name: str) -> str | None:
        """Describe an image that is unlike those of fit. Of its `values`, the extremes will do."""
        if self._is_given or (self.exposure is not None and self.exposure.normalize):
            return None
        warning = self.spec.range_warning(values, name)
        return warning if warning or self.exposure is None else self.exposure.warning(levels, name)

    @property
    def _is_given(self) -> bool:
        # Probabilities are checked themselves, and contrast does not depend on the scale.
        return self.classifier.is_passthrough and self.features.is_raw
