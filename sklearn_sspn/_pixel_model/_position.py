"""Where a pixel lies in its image, as features."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_sspn._pixel_model._views import View
from sklearn_sspn._utils import Array, Shape
from sklearn_sspn.features._internal import Coarse, Maps

_CELLS = 15


@dataclass(frozen=True)
class Position:
    """A small grid of features that is stretched over the last two axes of each image."""

    grid: Array

    @classmethod
    def plain(cls) -> "Position":
        """Give the height, the distance from the middle column, and the column, from 0 to 1."""
        y, x = np.meshgrid(*[np.linspace(0, 1, _CELLS)] * 2, indexing="ij")
        return cls(np.stack([y, np.abs(2 * x - 1), x], axis=-1, dtype=np.float32))

    def of_view(self, view: View, shape: Shape) -> "Position":
        """Return the grid for a copy of an image of `shape`: its pixels keep their positions."""
        cells = zip(view.shape[-2:], self.grid.shape, strict=False)
        centres = [((np.arange(n) + 0.5) * length / n).astype(np.intp) for length, n in cells]
        points = [p.ravel() for p in np.meshgrid(*centres, indexing="ij")]
        origins = view.origins((*[np.zeros_like(points[0])] * (len(shape) - 2), *points))
        return Position(self.layer(Maps(shape, ())).points(origins).reshape(self.grid.shape))

    def layer(self, maps: Maps) -> Coarse:
        """Return the features for the image that `maps` describe."""
        return replace(maps.stretched(self.grid), kind="position")
