"""The forms of contrast that a fit chooses between."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sklearn_sspn._data import axis_scales
from sklearn_sspn._utils import Array
from sklearn_sspn.inference._internal import measure_contrast


class Contrast(NamedTuple):
    """A form of contrast. With both fields 0 it is that of :func:`~sklearn_sspn.infer_sspn`.

    Attributes
    ----------
    blur : float
        The width in pixels of a Gaussian that the image is smoothed with, so that noise is no edge.
    floor : float
        The share of its price that an outline keeps on the sharpest edge. At 0, a speck with a
        sharp rim is free; at 1, the image does not matter.
    """

    blur: float
    floor: float

    def measure(self, channels: Array, spacing: Sequence[float] | None) -> Array:
        """Return the contrast between each pixel and the next, along each axis."""
        return self.floored(self.edges(channels, spacing), spacing)

    def edges(self, channels: Array, spacing: Sequence[float] | None) -> Array:
        """Return the contrast without its floor."""
        shape = channels.shape[:-1]
        if self.blur:
            widths = (*(self.blur * axis_scales(spacing, len(shape))), 0)
            exact = np.result_type(channels.dtype, np.float32)
            source = channels.astype(exact) if channels.dtype.char in "e?" else channels
            channels = ndimage.gaussian_filter(source, widths, output=exact, truncate=2)
        return measure_contrast(channels, shape, spacing)

    def floored(self, edges: Array, spacing: Sequence[float] | None) -> Array:
        """Raise the result of `edges` to the floor."""
        if not self.floor:
            return edges
        contrast = edges * np.float32(1 - self.floor)
        for axis, scale in enumerate(axis_scales(spacing, len(edges))):
            # The last pixel along an axis has no next one.
            np.moveaxis(contrast[axis], axis, 0)[:-1] += np.float32(self.floor * scale)
        return contrast

    @property
    def strength(self) -> float:
        """About how much a unit of boundary smooths, so that forms can be compared fairly."""
        return float((max(self.floor, 0.02) / 0.2) ** 0.7)


PLAIN, UNIFORM = Contrast(0.0, 0.0), Contrast(0.0, 1.0)
#: The search starts with the first.
CONTRASTS = (Contrast(1.0, 0.2), Contrast(0.0, 0.2), Contrast(1.0, 0.05), UNIFORM, PLAIN)
