"""Opening a zarr array, or the finest level of an OME-Zarr image."""

import os
from typing import Any

import numpy as np

from sklearn_sspn._data._metadata import UNKNOWN, Header, Metadata, calibration
from sklearn_sspn._data._stored import Slices, Stored, without_channels
from sklearn_sspn._utils import Array, StrPath

_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_LETTERS = {"t": "T", "time": "T", "z": "Z", "y": "Y", "x": "X"}
_LETTERS |= dict.fromkeys(("c", "channel", "band"), "C")


def is_zarr(path: StrPath) -> bool:
    """Tell whether a path is the folder of a zarr array or group."""
    return any(os.path.isfile(os.path.join(path, marker)) for marker in _MARKERS)


def open_zarr(path: StrPath) -> Stored:
    """Open an image. Named axes of length 1, of which OME-Zarr often has three, are dropped."""
    try:
        import zarr
    except ImportError as error:
        raise ImportError(f"{path} needs zarr: pip install 'sklearn-sspn[zarr]'.") from error
    array: Any = zarr.open(os.fspath(path), mode="r")
    fields: dict[str, Any] = {}
    if isinstance(array, zarr.Group):
        array, names, fields = _finest_level(array)
    else:
        told = getattr(getattr(array, "metadata", None), "dimension_names", None)
        names = told or array.attrs.get("_ARRAY_DIMENSIONS") or [""] * array.ndim
    if array.dtype.kind not in "biuf" or array.ndim < 2 or not array.size:
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not a grid of numbers")
    letters = [_LETTERS.get(str(name).lower(), UNKNOWN) for name in names]
    kept = [i for i, letter in enumerate(letters) if array.shape[i] > 1 or letter not in "TZC"]
    axes = "".join(letters[i] for i in kept)
    shape, spatial = without_channels(tuple(array.shape[i] for i in kept), axes)

    def read(window: Slices) -> Array:
        parts = dict(zip(kept, window, strict=True))
        return np.asarray(array[tuple(parts.get(i, 0) for i in range(array.ndim))])

    header = Header(shape, Metadata(spatial, **fields), has_channels="C" in axes)
    return Stored(header, axes, read, is_windowed=True)


def _finest_level(group: Any) -> tuple[Any, list[str], dict[str, Any]]:
    told = group.attrs.get("ome", group.attrs)
    if "bioformats2raw.layout" in told and "1" not in group:
        return _finest_level(group["0"])
    if not told.get("multiscales"):
        raise ValueError("it is a zarr group but not one OME-Zarr image; give an image within it")
    image = told["multiscales"][0]
    level = image["datasets"][0]
    axes = [a if isinstance(a, dict) else {"name": a} for a in image.get("axes", "tczyx")]
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for owner in level, image:
        for step in owner.get("coordinateTransformations") or ():
            factor = step.get("scale", 1)
            scale, shift = scale * factor, shift * factor + step.get("translation", 0)
    letters = [axis["name"].upper() for axis in axes]
    units = [axis.get("unit") for axis in axes]
    fields = calibration(dict(zip(letters, zip(scale, units, strict=True), strict=True)))
    position = {}
    for letter in "XY" if fields and shift.any() else "":
        i = letters.index(letter)
        position[f"Position{letter}"] = float(shift[i] / scale[i] * fields["sizes"][letter])
        position[f"Position{letter}Unit"] = fields["unit"]
    fields |= {"dialect": "ome", "extras": {"Plane": position} if position else {}}
    return group[level["path"]], [axis["name"] for axis in axes], fields
