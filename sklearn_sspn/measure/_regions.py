"""The shapes and intensities of all the objects in a map at once.

The definitions are scikit-image's, whose ``regionprops`` takes the objects one at a time and is
far slower for that.
"""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial import ConvexHull, SphericalVoronoi
from scipy.spatial.distance import pdist

from sklearn_sspn._utils import Array
from sklearn_sspn.measure._scale import Scale

# The length of outline at a border pixel, by how many of its side and corner neighbours are such.
_BORDER_LENGTHS = np.zeros((5, 5))
_BORDER_LENGTHS[2:4, :3] = 1
_BORDER_LENGTHS[[0, 1], [2, 3]] = math.sqrt(2)
_BORDER_LENGTHS[1, 1:3] = (1 + math.sqrt(2)) / 2
# Sides that differ by less are equal. Web Mercator's differ by up to 0.7% on the ground.
_SQUARE = 0.01
_LONGEST_STEP = 32


class Regions:
    """The pixels of the objects 1 to `count`. The map holds -1 where there are no data.

    It may be a window of the image that `scale` describes, and then starts at `corner`.
    """

    def __init__(self, numbers: Array, count: int, scale: Scale, corner: Sequence[int]) -> None:
        self.count, self.ndim, self.scale = count, numbers.ndim, scale
        self.inside = numbers > 0
        self.owners = numbers[self.inside].astype(np.intp) - 1
        self.n_pixels = np.bincount(self.owners, minlength=count)
        window = tuple(slice(i, i + n) for i, n in zip(corner, numbers.shape, strict=True))
        areas = scale.pixel_areas(window)
        self._areas = None if areas is None else areas[self.inside]
        # With a margin, each neighbour is at a fixed distance in the flattened map.
        ratios = max(scale.spacing) / np.array(scale.spacing)
        self._reach = np.minimum(ratios.round(), _LONGEST_STEP).astype(int)
        padded = np.pad(numbers, self._reach[:, None], constant_values=-1)
        self._shape, self._flat = padded.shape, padded.ravel()
        self._strides = np.array([math.prod(padded.shape[k + 1 :]) for k in range(self.ndim)])
        self._places = np.flatnonzero(self._flat > 0)
        self._corner = np.array(corner) - self._reach

    def sizes(self, chosen: Array | slice = slice(None)) -> Array:
        """Return each object's area or volume, or that of some of the objects' pixels."""
        if self._areas is not None:
            return np.bincount(self.owners[chosen], self._areas[chosen], self.count).astype(float)
        return np.bincount(self.owners[chosen], None, self.count) * math.prod(self.scale.spacing)

    def shapes(self) -> dict[str, Array]:
        """Return the columns of size, place and shape."""
        size, is_flat = self.sizes(), self.ndim == 2
        centres, covariance = self._moments
        table = {"area": size}
        table |= {f"centroid-{k}": centres[:, k] * s for k, s in enumerate(self.scale.spacing)}
        table["equivalent_diameter_area"] = (2 * self.ndim * size / np.pi) ** (1 / self.ndim)
        covariance = self._steps @ covariance @ self._steps.swapaxes(1, 2)
        variances = np.linalg.eigvalsh(covariance)
        most = variances[:, -1]
        least = np.where(variances[:, 0] > 1e-12 * most, variances[:, 0], 0)
        major, minor = np.sqrt((16 if is_flat else 20) * np.array([most, least]))
        table |= {"axis_major_length": major, "axis_minor_length": minor}
        if is_flat:
            table["eccentricity"] = np.sqrt(1 - _ratio(least, most, 1))
            lean, excess = covariance[:, 0, 1], covariance[:, 0, 0] - covariance[:, 1, 1]
            diagonal = np.where(lean > 0, np.pi / 4, -np.pi / 4)
            table["orientation"] = np.where(excess, np.arctan2(2 * lean, excess) / 2, diagonal)
            table["perimeter"] = self._perimeter()
            table["perimeter_crofton"] = outline = self._crofton()
            table["circularity"] = np.minimum(4 * np.pi * size / outline**2, 1)
        else:
            table |= {"volume": size.copy(), "surface_area": self._crofton()}
        table["aspect_ratio"] = _ratio(major, minor, np.nan)
        return table | {f"centroid_{k}": v for k, v in self.scale.coordinates(centres).items()}

    def touch_edge(self) -> Array:
        """Tell which objects may go on beyond the image, or where it has no data."""
        places, owners = self._border
        is_cut = np.any([self._flat[places + step] < 0 for step in self._sides], axis=0)
        return np.bincount(owners[is_cut], minlength=self.count) > 0

    def feret_diameters(self) -> Array:
        """Return the greatest distance between the middles of two of each object's outer faces."""
        places, owners = self._border
        points = np.transpose(np.unravel_index(places[np.argsort(owners)], self._shape))
        faces = np.vstack([np.eye(self.ndim), -np.eye(self.ndim)]) / 2
        groups = np.split(points, np.bincount(owners, minlength=self.count).cumsum())[:-1]
        diameters = np.empty(self.count)
        for k, (group, steps) in enumerate(zip(groups, self._steps, strict=True)):
            ends = (group[:, None] - group.min(axis=0) + faces).reshape(-1, self.ndim)
            diameters[k] = pdist(ends[ConvexHull(ends).vertices] @ steps.T).max()
        return diameters

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """Each object's centre and covariance, in pixels."""
        # Offsets from the object's first pixel are small whole numbers, so their sums are exact.
        first = np.full(self.count, len(self._flat))
        np.minimum.at(first, self.owners, self._places)
        origins, n = np.unravel_index(first, self._shape), self.n_pixels
        offsets = [
            (self._places // stride % length - origin[self.owners]).astype(float)
            for stride, length, origin in zip(self._strides, self._shape, origins, strict=True)
        ]
        sums = np.array([np.bincount(self.owners, offset, self.count) for offset in offsets])
        covariance = np.empty((self.count, self.ndim, self.ndim))
        for i, j in itertools.combinations_with_replacement(range(self.ndim), 2):
            products = np.bincount(self.owners, offsets[i] * offsets[j], self.count)
            covariance[:, i, j] = covariance[:, j, i] = (n * products - sums[i] * sums[j]) / n**2
        return np.transpose(origins) + self._corner + (sums / n).T, covariance

    @cached_property
    def _steps(self) -> Array:
        return self.scale.steps(self._moments[0])

    @property
    def _sides(self) -> list[int]:
        return [*self._strides, *-self._strides]

    def _leaves(self, step: int) -> Array:
        """Tell for each pixel whether a step from it leaves its object."""
        leaves: Array = self._flat[self._places + step] != self._flat[self._places]
        return leaves

    @cached_property
    def _border(self) -> tuple[Array, Array]:
        """The places and the owners of the pixels that have a side on their object's outline."""
        is_border = np.any([self._leaves(step) for step in self._sides], axis=0)
        return self._places[is_border], self.owners[is_border]

    def _perimeter(self) -> Array:
        """Return the length of the line through the border pixels, which must be square."""
        places, owners = self._border
        borders = np.full(len(self._flat), -1, np.int32)
        borders[places] = owners
        corners = [a * self._strides[0] + b for a in (1, -1) for b in (1, -1)]
        n_sides, n_corners = (
            np.sum([borders[places + step] == owners for step in steps], axis=0)
            for steps in (self._sides, corners)
        )
        lengths = np.bincount(owners, _BORDER_LENGTHS[n_sides, n_corners], self.count)
        side = self._steps[:, :1, :1]
        is_square = abs(self._steps / side - np.eye(2)).max(axis=(1, 2)) < _SQUARE
        return np.where(is_square, lengths * side[:, 0, 0], np.nan)

    def _crofton(self) -> Array:
        """Estimate perimeters or surface areas from how often lines of pixels leave each object.

        By Crofton's formula, these are multiples of an object's shadow, averaged over all
        directions. Each of 4 or 13 directions stands for those that are nearest to it.
        """
        neighbours = np.array(list(itertools.product((-1, 0, 1), repeat=self.ndim)))
        # Longer steps along the finer axes keep the directions evenly spread.
        directions = neighbours[: len(neighbours) // 2] * self._reach
        directions //= np.gcd.reduce(directions, axis=1)[:, None]
        if self.ndim == 2:
            directions[-1] *= -1  # now they follow each other round half a circle
            vectors = (self._steps @ directions.T).swapaxes(1, 2)
            lengths = np.linalg.norm(vectors, axis=2)
            units = vectors / lengths[..., None]
            following = np.concatenate([units[:, 1:], -units[:, :1]], axis=1)
            angles = np.arccos((units * following).sum(axis=2).clip(-1, 1))
            weights = (angles + np.roll(angles, 1, axis=1)) / 2
        else:
            vectors = directions * self.scale.spacing
            lengths = np.linalg.norm(vectors, axis=1)
            units = vectors / lengths[:, None]
            cells = SphericalVoronoi(np.vstack([units, -units]), threshold=1e-12).calculate_areas()
            weights = 2 * cells[: len(units)] / np.pi
        exits = [
            np.bincount(self.owners[self._leaves(step)], minlength=self.count)
            for step in directions @ self._strides
        ]
        shadows = np.transpose(exits) * np.linalg.det(self._steps)[:, None] / lengths
        estimate: Array = (weights * shadows).sum(axis=1)
        return estimate


def intensities(values: Array, owners: Array, count: int) -> dict[str, Array]:
    """Summarise the values of each object. Masked ones are left out, and no values give NaN."""
    if np.ma.is_masked(values):
        values, owners = np.ma.compressed(values), owners[~np.ma.getmaskarray(values)]
    values, n = np.asarray(values, float), np.bincount(owners, minlength=count)
    total, most = np.bincount(owners, values, count), np.full(count, -np.inf)
    with np.errstate(invalid="ignore"):
        np.maximum.at(most, owners, values)
        mean = total / n
        spread = np.sqrt(np.bincount(owners, (values - mean[owners]) ** 2, count) / n)
    total, most = np.where(n > 0, [total, most], np.nan)
    return {"mean": mean, "sum": total, "max": most, "std": spread}


def _ratio(above: Array, below: Array, otherwise: float) -> Array:
    ratio: Array = np.divide(
        above, below, out=np.full(len(above), float(otherwise)), where=below > 0
    )
    return ratio
