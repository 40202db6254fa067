"""The pixel size and the coordinates in ImageJ, OME and GeoTIFF files."""

import math
from typing import Any

import tifffile

from sklearn_sspn._data._metadata import Metadata, calibration

NODATA_TAG = 42113
# The pixel scale, tie points, transformation, keys, their numbers and text, and a camera model.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_GEO_UNITS = {9001: "m", 9002: "ft", 9003: "ft"}
_GEOGRAPHIC = 2
_IMAGEJ_EXTRAS = (
    "unit",
    "yunit",
    "zunit",
    "spacing",
    "finterval",
    "tunit",
    "xorigin",
    "yorigin",
    "zorigin",
)
_OME_EXTRAS = ("PhysicalSize", "TimeIncrement")
_OME_PLANE = ("PositionX", "PositionXUnit", "PositionY", "PositionYUnit")


def read_metadata(tiff: Any, page: Any, axes: str) -> Metadata:
    """Read what a file says about an image with these `axes`."""
    fields = _ome(tiff) if tiff.ome_metadata else _imagej(tiff, page) if tiff.is_imagej else {}
    across, down = (page.tags.valueof(f"{letter}Resolution", (0, 0)) for letter in "XY")
    if all(isinstance(fraction, tuple) and all(fraction) for fraction in (across, down)):
        fields["resolution"] = (across[:2], down[:2], int(page.resolutionunit))
    tags = [page.tags[code] for code in _GEO_TAGS if code in page.tags]
    if tags:
        fields |= _geo_calibration(page)
        fields["geotags"] = tuple((t.code, int(t.dtype), t.count, _value(t), True) for t in tags)
    if mark := str(page.tags.valueof(NODATA_TAG, "")).strip():
        fields["nodata"] = float(mark.replace(",", "."))
    return Metadata(axes, **fields)


def _value(tag: Any) -> Any:
    # Keys point into the text by position, so it must stay as it is stored.
    return tag.astuple()[3] if tag.dtype == tifffile.DATATYPE.ASCII else tag.value


def _imagej(tiff: Any, page: Any) -> dict[str, Any]:
    told = tiff.imagej_metadata or {}
    unit = told.get("unit")
    lengths = {"Z": (told.get("spacing", 1), told.get("zunit", unit))}  # ImageJ leaves out a 1
    for letter, own in ("X", unit), ("Y", told.get("yunit", unit)):
        pixels, length = page.tags.valueof(f"{letter}Resolution", (1, 1))
        lengths[letter] = (length / pixels if pixels else None, own)
    extras = {key: told[key] for key in _IMAGEJ_EXTRAS if key in told}
    return {"dialect": "imagej", "extras": extras, **calibration(lengths)}


def _ome(tiff: Any) -> dict[str, Any]:
    image = _first(tifffile.xml2dict(tiff.ome_metadata).get("OME", {}).get("Image", {}))
    told = image.get("Pixels", {})
    lengths = {
        letter: (told.get(f"PhysicalSize{letter}"), told.get(f"PhysicalSize{letter}Unit", "µm"))
        for letter in "XYZ"
    }
    extras = {key: value for key, value in told.items() if key.startswith(_OME_EXTRAS)}
    plane = _first(told.get("Plane") or {})
    if position := {key: plane[key] for key in _OME_PLANE if key in plane}:
        extras["Plane"] = position
    return {"dialect": "ome", "extras": extras, **calibration(lengths)}


def _first(elements: Any) -> Any:
    return elements[0] if isinstance(elements, list) else elements


def _geo_calibration(page: Any) -> dict[str, Any]:
    keys = page.geotiff_tags or {}
    if matrix := page.tags.valueof(34264):
        width, height = math.hypot(matrix[0], matrix[4]), math.hypot(matrix[1], matrix[5])
    else:
        width, height = map(abs, page.tags.valueof(33550, (0, 0))[:2])
    if keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC:
        unit = "degree"
    else:
        is_utm = 32601 <= int(keys.get("ProjectedCSTypeGeoKey", 0)) <= 32760
        unit = _GEO_UNITS.get(keys.get("ProjLinearUnitsGeoKey", 0), "m" if is_utm else "map unit")
    return calibration({"X": (width, unit), "Y": (height, unit)})
