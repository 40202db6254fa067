"""A fitted segmenter without its grammar: from an image to class costs and contrast."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_sspn._data import ImageSpec
from sklearn_sspn._pixel_model import Exposure, PixelModel
from sklearn_sspn._utils import Array, Window
from sklearn_sspn.features._internal import Extractor, spread_over
from sklearn_sspn.inference._internal import Price, measure_beta
from sklearn_sspn.learning._internal import PLAIN, Contrast

# Boundary features are scaled only if one channel varies this many times more than another.
_UNLIKE_UNITS = 10
# Without validation, a warning takes about 300 pixels that are 99% sure.
_UNCALIBRATED = Price(once=500.0, margin=3.0)


@dataclass(frozen=True)
class ContrastModel:
    """The boundary features, and how contrast is measured on them.

    Attributes
    ----------
    scale : ndarray or None
        Divides the boundary features, if their units differ too much to be compared.
    form : Contrast
        The blur and the floor, which are fitted with the grammar, and the connectivity.
    """

    features: Extractor
    scale: Array | None
    spacing: Sequence[float]
    form: Contrast = PLAIN

    @classmethod
    def fit(
        cls, features: Extractor, X: Any, spec: ImageSpec, spacing: Sequence[float]
    ) -> "ContrastModel":
        """Find the scale of the boundary features."""
        stacks = (features.stack(spec.read(X, i)) for i in spread_over(len(X), 8))
        rows = [s.reshape(-1, s.shape[-1])[:: 1 + s[..., 0].size // 5000] for s in stacks]
        pixels = np.concatenate(rows, dtype=float)
        varies = np.ptp(pixels, axis=0) > 0
        spreads = pixels.std(axis=0)
        if not varies.any() or spreads.max() <= _UNLIKE_UNITS * spreads[varies].min():
            return cls(features, None, spacing)
        return cls(features, np.where(varies, spreads, spreads.max()), spacing)

    def channels(self, image: Array, valid: Array | None = None) -> Array:
        """Return the channels on which the contrast of a checked image is measured."""
        channels = self.features.stack(image, valid)
        if self.scale is None:
            return channels
        scaled: Array = np.divide(channels, self.scale, dtype=np.float32)
        return scaled

    def beta(
        self, channels: Array, valid: Array | None = None, window: Window | None = None
    ) -> Sequence[float]:
        """Return the scale of the differences within `window`. `measure` uses the whole's."""
        where = ... if window is None else window
        blurred = self.form.blurred(channels, self.spacing, valid)[where]
        has_data = None if valid is None else valid[where]
        return list(measure_beta(blurred, blurred.shape[:-1], self.spacing, valid=has_data))

    def measure(
        self, channels: Array, valid: Array | None = None, beta: Sequence[float] | None = None
    ) -> Array:
        """Return the contrast between each pixel and the next, in each direction."""
        edges = self.form.edges(channels, self.spacing, valid, beta)
        return self.form.floored(edges, self.spacing)


@dataclass(frozen=True)
class ImageModel:
    """Everything that `fit` learns about images. Models of the first release have no `exposure`.

    An overruled region brings a warning if its evidence is above `warns_above`.
    """

    spec: ImageSpec
    features: Extractor
    classifier: PixelModel
    contrast: ContrastModel
    exposure: Exposure | None = None
    warns_above: Price = _UNCALIBRATED

    def levels(self, image: Array, valid: Array | None) -> Array | None:
        """Measure the exposure of a checked image, if the model has a use for it."""
        if self.exposure is None or self._is_given:
            return None
        return self.exposure.measure(image, valid)

    def exposed(self, image: Array, levels: Array | None) -> Array:
        """Return an image, or a part of one that has these levels, as the features see it."""
        if self.exposure is None or self._is_given:
            return image
        return self.exposure.apply(image, levels)

    def clips(self, levels: Array | None) -> bool:
        """Tell whether an image with these levels has outliers that are to be clipped."""
        return self.exposure is not None and not self._is_given and self.exposure.clips(levels)

    def channels(self, image: Array, valid: Array | None, levels: Array | None) -> Array:
        """Return the boundary features of an image, or of a part of one that has these levels."""
        if self.exposure is not None and self.clips(levels):
            image = self.exposure.clipped(image, levels)
        return self.contrast.channels(image, valid)

    def warning(self, values: Array, levels: Array | None, name: str) -> str | None:
        """Describe an image that is unlike those of fit. Of its `values`, the extremes will do."""
        if self._is_given:
            return None
        # Scaling is no remedy for outliers, and a normalised image needs none.
        is_scaled = self.exposure is not None and (self.exposure.normalize or self.clips(levels))
        warning = None if is_scaled else self.spec.range_warning(values, name)
        return warning if warning or self.exposure is None else self.exposure.warning(levels, name)

    @property
    def _is_given(self) -> bool:
        # Probabilities are checked themselves, and contrast does not depend on the scale.
        return self.classifier.is_passthrough and self.features.is_raw
