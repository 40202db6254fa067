"""The forms of contrast that a fit chooses between."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sklearn_sspn._data import axis_scales, check_spacing
from sklearn_sspn._utils import Array, Window, kernel, threaded, tiles
from sklearn_sspn.features._internal import blur
from sklearn_sspn.inference._internal import direction_weights, measure_contrast

# The pixels that are blurred at once, so that the passes need no copies of a whole image.
_TILE = 2**17


class Contrast(NamedTuple):
    """A form of contrast. Without blur and floor, it is that of :func:`~sklearn_sspn.infer_sspn`.

    Attributes
    ----------
    blur : float
        The width in pixels of a Gaussian that the image is smoothed with, so that noise is no edge.
    floor : float
        The share of its price that an outline keeps on the sharpest edge. At 0, a speck with a
        sharp rim is free; at 1, the image does not matter.
    connectivity : int
        2 if diagonal neighbours have a contrast too, else 1.
    """

    blur: float
    floor: float
    connectivity: int = 1

    def blurred(
        self, channels: Array, spacing: Sequence[float] | None, valid: Array | None = None
    ) -> Array:
        """Return the channels whose differences are measured. A pixel affects those within 2."""
        if not self.blur:
            return channels
        if valid is not None:
            weights = valid[..., None].astype(np.float32)
            share = self.blurred(weights, spacing).clip(1e-6)
            filled: Array = self.blurred(channels * weights, spacing) / share
            return filled
        widths = self.blur * axis_scales(spacing, channels.ndim - 1)
        smooth = np.empty(channels.shape, np.result_type(channels.dtype, np.float32))

        def fill(tile: Window) -> None:
            smooth[tile] = blur(channels, widths, 2, tile, dtype=smooth.dtype)

        threaded(fill, tiles(channels.shape[:-1], _TILE))
        return smooth

    def edges(
        self,
        channels: Array,
        spacing: Sequence[float] | None,
        valid: Array | None = None,
        beta: Sequence[float] | None = None,
    ) -> Array:
        """Return the contrast to the next pixel in each direction, without a floor."""
        blurred = self.blurred(channels, spacing, valid)
        return measure_contrast(
            blurred,
            channels.shape[:-1],
            spacing,
            connectivity=self.connectivity,
            valid=valid,
            beta=beta,
        )

    def floored(self, edges: Array, spacing: Sequence[float] | None) -> Array:
        """Raise the result of `edges` to the floor, in place, and return it."""
        if self.floor:
            weights = direction_weights(check_spacing(spacing, edges.ndim - 1), self.connectivity)
            for plane, weight in zip(edges, weights, strict=True):
                _raise_to_floor(plane.reshape(-1), self.floor, weight)
        return edges

    @property
    def strength(self) -> float:
        """About how much a unit of boundary smooths, so that forms can be compared fairly."""
        return float((max(self.floor, 0.02) / 0.2) ** 0.7)


@kernel()
def _raise_to_floor(contrast: Array, floor: float, greatest: float) -> None:
    share, least = np.float32(1 - floor), np.float32(floor * greatest)
    for p in range(len(contrast)):
        # Where there is no edge, the contrast stays 0.
        contrast[p] = least + share * contrast[p] if contrast[p] > 0 else np.float32(0)


PLAIN, UNIFORM = Contrast(0.0, 0.0), Contrast(0.0, 1.0)
#: The search starts with the first.
CONTRASTS = (Contrast(1.0, 0.2), Contrast(0.0, 0.2), Contrast(1.0, 0.05), UNIFORM, PLAIN)
