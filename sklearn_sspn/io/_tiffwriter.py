"""Writing a TIFF tile by tile, with the pixel size and the coordinates of its image."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tifffile

from sklearn_sspn._data import NODATA_TAG, UNKNOWN, Metadata
from sklearn_sspn._utils import Array, StrPath, atomic_write

_TILE = 256
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")


def write_tiff(
    path: StrPath,
    array: Any,
    metadata: Metadata | None = None,
    *,
    channels: str = "",
    palette: Array | None = None,
    nodata: float | None = None,
    tiled: bool = True,
) -> None:
    """Write a compressed TIFF, atomically, in the dialect of the image that it describes.

    Parameters
    ----------
    array : anything with a shape and a dtype that can be sliced
        It has the image's axes. If `tiled`, only one row of tiles is read at a time.
    channels : {"", "rgb", "bands"}
        What a further, last axis holds.
    palette : array of shape (256, 3), optional
        The colours of an 8-bit array.
    """
    metadata, dtype = metadata or Metadata(""), np.dtype(array.dtype)
    shape = tuple(array.shape[:-1] if channels else array.shape)
    is_big = math.prod(array.shape) * dtype.itemsize > 2**32 - 2**27
    dialect = metadata.dialect
    if dialect == "imagej" and (is_big or dtype.name not in _IMAGEJ_TYPES):
        dialect = "ome"
    # Microscopy keeps channels in pages, and a GIS in each pixel's samples.
    is_paged = channels == "bands" and bool(dialect)
    outer = _outer_axes(metadata.axes, len(shape) - 2, bool(dialect))
    axes = outer + ("CYX" if is_paged else "YXS" if channels else "YX")
    stored = (*shape[:-2], array.shape[-1], *shape[-2:]) if is_paged else tuple(array.shape)
    tags = list(metadata.geotags)
    if nodata is not None:
        tags.append((NODATA_TAG, "s", 0, f"{nodata:.17g}", True))
    options: dict[str, Any] = {"photometric": "rgb" if channels == "rgb" else "minisblack"}
    if palette is not None:
        options = {"photometric": "palette", "colormap": palette.T.astype(np.uint16) * 257}
    if "S" in axes and stored[-1] > 1:
        options["planarconfig"] = "contig"
    if metadata.resolution:
        options |= {"resolution": metadata.resolution[:2], "resolutionunit": metadata.resolution[2]}
    if tiled:
        data: Any = _tiles(array, len(outer), is_paged)
    else:  # plain ImageJ opens no tiles
        data = np.moveaxis(array[...], -1, -3) if is_paged else array[...]
    kind = {"bigtiff": is_big, "imagej": dialect == "imagej", "ome": dialect == "ome"}
    with atomic_write(path) as temporary, tifffile.TiffWriter(temporary, **kind) as tiff:
        tiff.write(
            data,
            shape=stored,
            dtype=dtype,
            tile=(_TILE, _TILE) if tiled else None,
            compression="zlib",
            maxworkers=1,
            metadata={
                "axes": axes,
                **_calibration(metadata, dialect, math.prod(stored[: axes.index("Y")])),
            },
            extratags=tags,
            **options,
        )


def _outer_axes(axes: str, n: int, must_name: bool) -> str:
    """Name the axes before the rows. ImageJ and OME have only time and depth."""
    outer = axes[:-2].rjust(n, UNKNOWN)[-n:] if n else ""
    if must_name and UNKNOWN in outer:
        return "TZ"[-n:]
    return outer.replace(UNKNOWN, "Q")


def _calibration(metadata: Metadata, dialect: str, n_planes: int) -> dict[str, Any]:
    told = dict(metadata.extras) if dialect == metadata.dialect else {}
    if dialect != "ome":
        return told
    if "PhysicalSizeX" not in told:
        for letter, size in metadata.sizes.items():
            told |= {f"PhysicalSize{letter}": size, f"PhysicalSize{letter}Unit": metadata.unit}
    if "Plane" in told:
        told["Plane"] = {key: [value] * n_planes for key, value in told["Plane"].items()}
    # The same result must be the same file, and tifffile would draw this at random.
    return told | {"UUID": "00000000-0000-0000-0000-000000000000"}


def _tiles(array: Any, n_outer: int, is_paged: bool) -> Iterator[Array]:
    height, width = array.shape[n_outer : n_outer + 2]
    for place in np.ndindex(*array.shape[:n_outer]):
        for channel in range(array.shape[-1]) if is_paged else [Ellipsis]:
            for top in range(0, height, _TILE):
                rows = np.asarray(array[(*place, slice(top, top + _TILE), slice(None), channel)])
                yield from (rows[:, left : left + _TILE] for left in range(0, width, _TILE))
