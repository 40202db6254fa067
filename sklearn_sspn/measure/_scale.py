"""How large an image's pixels are, and where they lie. On a map, sizes are those on the ground."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.interpolate import RectBivariateSpline

from sklearn_sspn._data import check_spacing, header_of, path_of
from sklearn_sspn._formats import Header, split_series
from sklearn_sspn._utils import Array, StrPath, Window

# The WGS 84 ellipsoid: its radius in metres, and the square of its eccentricity.
_RADIUS, _ECCENTRICITY = 6378137.0, 6.69437999014e-3
_FOOT = 0.3048
_KEY_DIRECTORY, _GEOGRAPHIC_KEY, _PROJECTED_KEY, _USER_DEFINED = 34735, 2048, 3072, 32767
_WEB_MERCATOR, _UTM = 3857, range(32601, 32761)
# The ground is measured at this many points along each side, and interpolated between them.
_N_NODES = 33
# A map that is this true to scale, as UTM is within a zone, keeps the pixel size that it states.
_TRUE_TO_SCALE = 0.0025


@dataclass(frozen=True)
class Scale:
    """The size and the place of an image's pixels.

    Attributes
    ----------
    spacing : tuple of float
        A pixel's sides, in `unit`. On a map, they are those at its middle.
    affine : ndarray or None
        Takes (column, row, slice, 1) to the file's own coordinates, with a row for each.
    ground : tuple of splines
        Where a map distorts: by row and column, the length of a step down, and the components of a
        step to the right, along the first step and across it.
    """

    spacing: tuple[float, ...]
    unit: str = "pixel"
    affine: Array | None = None
    ground: tuple[Any, ...] = ()

    @classmethod
    def of(cls, spacing: Sequence[float] | None, n_axes: int, *sources: Any) -> "Scale":
        """Take the `spacing`, or else that of the first of the `sources` whose file gives one."""
        for i in range(len(sources)):
            header = header_of(sources, i)
            if header is not None and header.metadata.axes == "TYX" and n_axes == 3:
                warnings.warn(
                    f"{path_of(sources, i)} is a time series, but is measured as one volume. To "
                    "measure each moment, give its frames one by one.",
                    stacklevel=3,
                )
            if header is not None and header.metadata.pixel_size(n_axes):
                return cls.of_file(path_of(sources, i), header, n_axes, spacing)
        return cls(check_spacing(spacing, n_axes))

    @classmethod
    def of_file(
        cls, path: StrPath, header: Header, n_axes: int, spacing: Sequence[float] | None = None
    ) -> "Scale":
        """Read a file's scale. A given `spacing` takes the place of its pixel size."""
        metadata, size = header.metadata, header.metadata.pixel_size(n_axes)
        affine = None
        if metadata.affine is not None:
            affine = np.array(metadata.affine)[: 2 if metadata.geotags else 3]
        if spacing is not None or size is None:
            unit = "pixel" if spacing is None else "given"
            return cls(check_spacing(spacing, n_axes), unit, affine)
        scale = cls(size.spacing, size.unit, affine)
        is_map = metadata.geotags and affine is not None and n_axes == 2
        return _on_the_ground(scale, path, header) if is_map else scale

    def at_slice(self, number: int) -> "Scale":
        """Return the scale of one slice of a volume."""
        if self.affine is None:
            return self
        affine = self.affine.copy()
        affine[:, 3] += number * affine[:, 2]
        return replace(self, affine=affine)

    def steps(self, points: Array) -> Array:
        """Return for each point a matrix whose columns are the steps to the next pixels."""
        steps = np.tile(np.diag(self.spacing), (len(points), 1, 1))
        if self.ground:
            steps[:, 0, 0], steps[:, 0, 1], steps[:, 1, 1] = (f.ev(*points.T) for f in self.ground)
        return steps

    def pixel_areas(self, window: Window) -> Array | None:
        """Return the area of each pixel in a window, or None if all have the same."""
        if not self.ground:
            return None
        rows, columns = (np.arange(span.start, span.stop) for span in window)
        areas: Array = self.ground[0](rows, columns) * self.ground[2](rows, columns)
        return areas

    def coordinates(self, points: Array) -> dict[str, Array]:
        """Return the file's own x, y and perhaps z of some points, if it has such coordinates."""
        if self.affine is None:
            return {}
        placed = points[:, ::-1] @ self.affine[:, : points.shape[1]].T + self.affine[:, 3]
        return dict(zip("xyz", placed.T, strict=False))


def _on_the_ground(scale: Scale, path: StrPath, header: Header) -> Scale:
    """Measure a map's pixels on the ellipsoid."""
    height, width = header.shape[-2:]
    nodes = [np.linspace(-0.25, n - 0.75, _N_NODES) for n in (height, width)]
    points = np.stack(np.meshgrid(*nodes, indexing="ij"), axis=-1).reshape(-1, 2)
    # A quarter of a pixel each way stays within the image, which may end at a pole.
    around = points + np.reshape([(1, 0), (-1, 0), (0, 1), (0, -1)], (4, 1, 2)) / 4
    degrees = _degrees(path, header, *scale.coordinates(around.reshape(-1, 2)).values())
    if degrees is None:
        return scale
    unit = "ft" if scale.unit == "ft" else "m"
    ends = _in_space(*np.radians(degrees)).reshape(4, -1, 3) / (_FOOT if unit == "ft" else 1)
    down, right = 2 * (ends[0] - ends[1]), 2 * (ends[2] - ends[3])
    length, area = np.linalg.norm(down, axis=1), np.linalg.norm(np.cross(down, right), axis=1)
    fields = np.stack([length, (down * right).sum(axis=1) / length, area / length])
    stated = np.array([scale.spacing[0], 0, scale.spacing[1]])[:, None]
    errors = abs(area / math.prod(scale.spacing) - 1), abs(fields - stated) / max(scale.spacing)
    if max(error.max() for error in errors) < _TRUE_TO_SCALE:
        return replace(scale, unit=unit)
    ground = tuple(RectBivariateSpline(*nodes, f.reshape(_N_NODES, _N_NODES)) for f in fields)
    middle = len(points) // 2
    spacing = float(length[middle]), float(np.linalg.norm(right[middle]))
    return Scale(spacing, unit, scale.affine, ground)


def _degrees(path: StrPath, header: Header, x: Array, y: Array) -> Array | None:
    """Return the longitudes and latitudes of points on a map, or warn that they are unknown."""
    directory = next((tag[3] for tag in header.metadata.geotags if tag[0] == _KEY_DIRECTORY), ())
    keys = dict(zip(directory[4::4], directory[7::4], strict=False))
    is_geographic = header.metadata.unit == "degree"
    code = keys.get(_GEOGRAPHIC_KEY if is_geographic else _PROJECTED_KEY)
    # The two common maps that distort much need no extra.
    if is_geographic and code not in (None, _USER_DEFINED):
        degrees = np.array([x, y])
    elif code == _WEB_MERCATOR:
        degrees = np.degrees([x / _RADIUS, np.arctan(np.sinh(y / _RADIUS))])
    elif not keys:
        return None
    else:
        try:
            import rasterio
            from rasterio.warp import transform

            with rasterio.open(split_series(path)[0]) as file:
                degrees = np.array(transform(file.crs, "EPSG:4326", x, y))
        except ImportError:
            if code not in _UTM:
                _warn_of_map_sizes("For sizes on the ground, pip install rasterio.")
            return None
        except Exception:  # GDAL's errors have no public class
            degrees = np.full((2, 1), np.nan)
    if np.isfinite(degrees).all() and abs(degrees[1]).max() <= 90:
        return degrees
    _warn_of_map_sizes("Some images could not be placed on the Earth. Check their projection.")
    return None


def _warn_of_map_sizes(advice: str) -> None:
    warnings.warn(f"Sizes are in the map's units, which may distort them. {advice}", stacklevel=2)


def _in_space(longitude: Array, latitude: Array) -> Array:
    """Return the Cartesian coordinates, in metres, of points on the ellipsoid."""
    normal = _RADIUS / np.sqrt(1 - _ECCENTRICITY * np.sin(latitude) ** 2)
    radius, height = normal * np.cos(latitude), normal * (1 - _ECCENTRICITY) * np.sin(latitude)
    return np.stack([radius * np.cos(longitude), radius * np.sin(longitude), height], axis=-1)
