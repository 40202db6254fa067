"""GeoJSON, GeoPackage and shapefiles: shapes with attributes, in pixels or on a map."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._formats._drawing import (
    BACKGROUND,
    OBJECT,
    OBJECT_ID,
    Drawing,
    LabelCanvas,
    cached_by_file,
    read_json,
    read_text,
)
from sklearn_sspn._formats._outlines import ATTRIBUTE_OPTION, Outline, burn, geometry_parts
from sklearn_sspn._utils import Message, listing

_CLASS_KEYS = ("classification", "class", "class_name", "classname", "label", "category")
_QUPATH_KINDS = ("objectType", "object_type")
_OTHER_KEYS = {"id", "fid", "islocked", "measurements", "objecttype", "object_type"}
_GEOJSON = re.compile(r'"type"\s*:\s*"(?:Feature|FeatureCollection|Polygon|MultiPolygon)"')
_DEGREES = "EPSG:4326"
_ONE_CLASS = Message(
    f"file(s) of shapes are read as the one class {OBJECT!r}. If an attribute holds the class, "
    "name it with ",
    ATTRIBUTE_OPTION,
    ".",
)

_Feature = tuple[Outline, Mapping[str, Any]]


def is_geojson(path: Path) -> bool:
    """Tell whether a file means to be GeoJSON, even if it is damaged."""
    text = read_text(path)
    return '"shapes"' not in text and _GEOJSON.search(text) is not None


def draw_geojson(path: Path, canvas: LabelCanvas) -> Drawing:
    """Draw on the map if the image lies on one, unless the file is QuPath's, which has pixels."""
    features, keys, crs = _load_geojson(path)
    is_qupath = any(key in keys for key in (*_QUPATH_KINDS, "isLocked"))
    grid = None if is_qupath and not crs else _map_grid(canvas, required=bool(crs))
    if grid is not None:
        # The standard prescribes degrees, but many programs write the image's own coordinates.
        if not crs and all((abs(o.bounds) <= (360, 90, 360, 90)).all() for o, _ in features):
            crs = _DEGREES
        west, south, east, north = _window(grid, crs)
        near = [
            (o, values)
            for o, values in features
            if (o.bounds[:2] <= (east, north)).all() and (o.bounds[2:] >= (west, south)).all()
        ]
        features = _reprojected(near, crs, grid)
    return _draw(features, keys, canvas, grid, is_qupath)


@cached_by_file
def _load_geojson(path: Path) -> tuple[list[_Feature], list[str], str | None]:
    """Return the features, the names of their attributes, and any coordinate system."""
    document, crs = read_json(path), None
    if isinstance(document, dict):
        if stated := document.get("crs"):
            name = str(stated["properties"]["name"])
            code = re.search(r"(EPSG|ESRI)\W+(?:[\d.]+\W+)?(\d+)$", name, re.IGNORECASE)
            if code is None and not name.endswith("CRS84"):
                raise ValueError(f"its coordinate system {name!r} is unknown; save a GeoPackage")
            crs = f"{code[1].upper()}:{code[2]}" if code else _DEGREES
        document = document["features"] if document["type"] == "FeatureCollection" else [document]
    features: list[_Feature] = []
    for number, feature in enumerate(document, 1):
        try:
            geometry = feature["geometry"] if feature["type"] == "Feature" else feature
            if parts := geometry_parts(geometry):
                values = dict(feature.get("properties") or {})
                # QuPath leaves out the plane if it is the first.
                first = {"z": 0, "t": 0} if any(k in values for k in _QUPATH_KINDS) else {}
                plane = first | (geometry.get("plane") or {})
                place = {axis.upper(): int(plane[axis]) for axis in "zt" if axis in plane}
                features.append((Outline(parts, plane=place), values))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"feature {number} is malformed ({reason})") from error
    return features, list(dict.fromkeys(key for _, values in features for key in values)), crs


def draw_layers(path: Path, canvas: LabelCanvas) -> Drawing:
    """Draw a GeoPackage or a shapefile, of which only the part around the image is read."""
    import pyogrio
    import shapely

    layers = [pyogrio.read_info(path, name) for name, kind in pyogrio.list_layers(path) if kind]
    names = [layer["layer_name"] for layer in layers]
    layers = [layer for layer in layers if canvas.attribute in list(layer["fields"])] or layers
    if not layers or (len(layers) > 1 and canvas.attribute is None):
        raise ValueError(
            Message(
                f"it has {len(layers)} layers of shapes ({listing(names)}); export one, or name "
                "the attribute that holds the class with ",
                ATTRIBUTE_OPTION,
            )
        )
    if path.suffix.lower() == ".shp" and not len(layers[0]["fields"]):
        raise ValueError("its attributes are missing; put its .dbf file beside it")
    systems = [_stated(layer["crs"]) for layer in layers]
    grid = _map_grid(canvas, required=any(systems))
    features: list[_Feature] = []
    for layer, crs in zip(layers, systems, strict=True):
        window = None if grid is None else _window(grid, crs)
        meta, _, shapes, columns = pyogrio.raw.read(
            path, layer=layer["layer_name"], bbox=window, force_2d=True, datetime_as_string=True
        )
        if path.suffix.lower() == ".shp":
            _require_whole(path)
        rows = zip(shapely.from_wkb(shapes), *(column.tolist() for column in columns), strict=True)
        found: list[_Feature] = [
            (Outline(parts), dict(zip(meta["fields"], values, strict=True)))
            for shape, *values in rows
            if shape is not None and (parts := geometry_parts(shape.__geo_interface__))
        ]
        features += found if grid is None else _reprojected(found, crs, grid)
    keys = list(dict.fromkeys(key for layer in layers for key in layer["fields"]))
    return _draw(features, keys, canvas, grid, False)


def _require_whole(shapefile: Path) -> None:
    """Refuse a file that is shorter than its header says, whose last shapes GDAL would skip."""
    with shapefile.open("rb") as file:
        if 2 * int.from_bytes(file.read(28)[24:], "big") > shapefile.stat().st_size:
            raise ValueError("it is cut short")


def _stated(crs: str | None) -> str | None:
    return None if not crs or "undefined" in crs[:40].lower() else crs


def _map_grid(canvas: LabelCanvas, required: bool) -> Any:
    """Return the image as rasterio describes it, or None if it lies on no map."""
    import rasterio

    image, header = canvas.known()
    if required or header.metadata.geotags:
        with warnings.catch_warnings(action="ignore"), rasterio.open(image) as file:
            if not file.transform.is_identity:
                return file.profile
    if required:
        raise ValueError(
            f"its shapes lie on a map, but {image.name} has no coordinates; give the image as a "
            "GeoTIFF, or shapes in pixels as GeoJSON without a coordinate system"
        )
    return None


def _window(grid: Any, crs: str | None) -> tuple[float, ...]:
    """Return a box around the image, with a margin, in the shapes' coordinates."""
    from rasterio.warp import transform_bounds

    shares = (-0.1, 1.1)
    corners = [(grid["width"] * a, grid["height"] * b, 1) for a in shares for b in shares]
    x, y, _ = np.reshape(grid["transform"], (3, 3)) @ np.transpose(corners)
    box = x.min(), y.min(), x.max(), y.max()
    if crs and grid["crs"]:
        box = transform_bounds(grid["crs"], crs, *box)
    return box if box[0] < box[2] else (-180, box[1], 180, box[3])  # across the date line


def _reprojected(features: list[_Feature], crs: str | None, grid: Any) -> list[_Feature]:
    from rasterio.warp import transform

    if not (features and crs and grid["crs"]) or grid["crs"] == crs:
        return features
    rings = [ring for outline, _ in features for _, rings in outline.parts for ring in rings]
    points = np.transpose(transform(crs, grid["crs"], *np.concatenate(rings).T))
    moved = iter(np.split(points, np.cumsum([len(ring) for ring in rings])))
    return [
        (replace(o, parts=[(kind, [next(moved) for _ in old]) for kind, old in o.parts]), values)
        for o, values in features
    ]


def _draw(
    features: list[_Feature], keys: Sequence[str], canvas: LabelCanvas, grid: Any, is_qupath: bool
) -> Drawing:
    by_lower = {key.lower(): key for key in keys}
    given = canvas.attribute
    wanted = _CLASS_KEYS if given is None else [given.lower()]
    key = given if given in keys else next((by_lower[k] for k in wanted if k in by_lower), None)
    is_numbered = key == "label" and all(isinstance(v.get(key), int) for _, v in features)
    if is_numbered and given is None and not canvas.needs_class:  # ids, as scikit-image calls them
        key = None
    others = [k for k in keys if k.lower() not in _OTHER_KEYS]
    is_doubtful = key is None and bool(others) and canvas.needs_class
    if (key is None and given and keys) or (is_doubtful and grid is not None):
        first = features[0][1] if features else {}
        shown = [f"{k} (such as {str(first[k])[:20]})" if k in first else k for k in keys]
        raise ValueError(
            Message(
                f"it has no attribute {given or 'class'!r}; name that of the classes with ",
                ATTRIBUTE_OPTION,
                f", among {listing(shown, limit=30)}",
            )
        )
    # In QuPath, a shape without a class is still an object.
    missing = OBJECT if key is None or (is_qupath and given is None) else None
    outlines = [
        replace(o, label=_label(values.get(key or ""), missing), group=_group(o, values))
        for o, values in features
    ]
    if is_qupath:
        outlines = _without_parents(outlines, [values for _, values in features])
    transform = None if grid is None else grid["transform"]
    return burn(outlines, canvas, transform=transform, notes={_ONE_CLASS: int(is_doubtful)})


def _group(outline: Outline, values: Mapping[str, Any]) -> str | None:
    return str(values[OBJECT_ID]) if outline.plane and values.get(OBJECT_ID) else None


def _label(value: Any, missing: str | None) -> Any:
    if isinstance(value, dict):  # QuPath's classification
        value = value.get("name") or ": ".join(value.get("names", ()))
    return missing if value is None or value != value or not str(value).strip() else value


def _without_parents(outlines: list[Outline], values: list[Mapping[str, Any]]) -> list[Outline]:
    """Take a QuPath annotation that holds detections for the region in which they were sought."""
    kinds = [next((v[key] for key in _QUPATH_KINDS if key in v), None) for v in values]
    cells = [o.bounds for o, k in zip(outlines, kinds, strict=True) if k in ("detection", "cell")]
    boxes, kept = np.reshape(cells, (-1, 4)), []
    for outline, kind in zip(outlines, kinds, strict=True):
        low, high = outline.bounds[:2], outline.bounds[2:]
        if kind == "annotation" and ((low <= boxes[:, :2]) & (boxes[:, 2:] <= high)).all(1).any():
            label = BACKGROUND if outline.label == OBJECT else outline.label
            kept.append(replace(outline, label=label, is_object=False))
        else:
            kept.append(outline)
    return kept
