"""The features of training images, of which the slow ones are computed only once."""

from dataclasses import dataclass
from typing import Any

from sklearn_sspn._pixel_model._data import Example
from sklearn_sspn._pixel_model._exposure import Exposure
from sklearn_sspn._utils import Array, code_version
from sklearn_sspn.features._internal import Extractor, Layer, Maps


@dataclass(frozen=True)
class FeatureSource:
    """Features of exposed images. `memory` is the joblib cache that outlives the fit, if any."""

    extractor: Extractor
    exposure: Exposure
    memory: Any = None

    def exposed(self, example: Example) -> tuple[Array, Array | None]:
        """Return an image as the features are to see it, and where it has data."""
        image, valid = example.read()
        return self.exposure.apply(image, example.measure(image, valid)), valid

    def maps(
        self, image: Array, valid: Array | None, kept: tuple[Layer, ...] | None
    ) -> tuple[Maps, tuple[Layer, ...]]:
        """Return the features of an exposed image, and those among them that are worth keeping."""
        if not self.extractor.is_slow:
            return self.extractor.maps(image, valid), ()
        if kept is None:
            compute = _slow_layers if self.memory is None else self.memory.cache(_slow_layers)
            kept = compute(self.extractor, image, valid, code_version())
        quick = self.extractor.quick
        maps = Maps(image.shape[:-1], (), valid) if quick is None else quick.maps(image, valid)
        return maps.joined(*kept), kept


def _slow_layers(
    extractor: Extractor, image: Array, valid: Array | None, version: str
) -> tuple[Layer, ...]:
    """Compute slow features. `version` only makes the cache notice an upgrade."""
    return extractor.slow_layers(image, valid)
