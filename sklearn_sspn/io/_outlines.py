"""Writing the outlines of classes or objects, as GeoJSON or as ImageJ's selections.

Outlines run along the pixels' edges, so burning them in gives back the same pixels.
"""

import json
import math
import os
import re
import warnings
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sklearn_sspn._data import IGNORED, check_class_names, count_labels
from sklearn_sspn._formats import (
    BACKGROUND,
    OBJECT,
    OBJECT_ID,
    Header,
    Metadata,
    MissingExtraError,
    masked,
    read_header,
    read_raster,
    split_series,
    to_stored,
)
from sklearn_sspn._objects import ObjectMasks
from sklearn_sspn._utils import Array, StrPath, atomic_write, scratch_folder, tiles

_PIXELS_PER_READ = 2**22
_GDAL_CACHE_BYTES = 2**26
# ImageJ stores a polygon's corners in 16 bits, and its group in 8.
_MOST_POLYGON_COORDINATE, _MOST_GROUPS = 2**15 - 1, 255
_MOVE, _LINE, _CLOSE = 0, 1, 4  # the steps of a Java path

_Polygon = list[Array]  # its outer ring and then its holes, each with a row of x and y per corner


def write_geojson(
    path: StrPath,
    *,
    labels: Any = None,
    objects: Any = None,
    image: StrPath | None = None,
    class_names: Mapping[Any, str] | None = None,
    background: Any = None,
) -> None:
    """Write the outlines of one image's classes or objects as GeoJSON, for QuPath or a GIS.

    Parameters
    ----------
    path : str or path-like
        The file, which is replaced if it exists.
    labels : array-like or path, optional
        A map of classes, with -1 where there is none. Each connected region gets an outline, unless
        there are `objects`. A stack is outlined slice by slice, and an array on disk, such as
        ``predict_into`` fills, is read window by window.
    objects : array-like or path, optional
        A map with one positive id per object, or a boolean one of which each connected region is
        an object. Each gets an outline, with the class that most of its `labels` have.
    image : str or path-like, optional
        The image's file. It tells time from depth, and gives a map's coordinates. By default it is
        the file of `objects` or of `labels`.
    class_names : dict, optional
        Maps labels to names.
    background : label, name or list of those, optional
        The classes that get no outlines. By default, that is only one named "background".

    Notes
    -----
    This needs rasterio, which the extras ``geo`` and ``microscopy`` install.
    """
    _make_outliner(labels, objects, image, class_names, background).write_geojson(Path(path))


def write_imagej_rois(
    path: StrPath,
    *,
    labels: Any = None,
    objects: Any = None,
    image: StrPath | None = None,
    class_names: Mapping[Any, str] | None = None,
    background: Any = None,
) -> None:
    """Write the outlines of one image's classes or objects as a ``.zip`` for Fiji's ROI Manager.

    Parameters
    ----------
    path, labels, objects, image, class_names, background
        As for :func:`write_geojson`. Coordinates are always in pixels.

    Notes
    -----
    This needs the extra ``microscopy``.
    """
    _make_outliner(labels, objects, image, class_names, background).write_rois(Path(path))


def require_libraries(*kinds: str) -> None:
    """Refuse to start on outlines of the `kinds` "geojson" or "imagej" that cannot be written."""
    needed = ["rasterio"] + ["roifile"] * ("imagej" in kinds)
    if missing := [name for name in needed if find_spec(name) is None]:
        raise MissingExtraError(f"Outlines need more libraries: pip install {' '.join(missing)}")


class _Region(NamedTuple):
    """What is outlined on one plane. Its `id` is None unless it is an object."""

    name: str
    id: int | None
    polygons: list[_Polygon]
    plane: dict[str, int]


@dataclass(frozen=True)
class Outliner:
    """Outlines a map of classes or of objects, which needs only to allow slicing.

    Attributes
    ----------
    name_of : callable
        From a plane's place in the map, to the class's name for each value that is outlined there.
    classes : dict
        The 8-bit colour of each class, or None, in the order of ImageJ's groups.
    n_frame_axes : int
        How many of the first axes count frames, each of which numbers its objects anew.
    """

    values: Any
    are_objects: bool
    name_of: Callable[[tuple[int, ...]], Mapping[Any, str]]
    image: StrPath | None = None
    classes: Mapping[str, tuple[int, ...] | None] = field(default_factory=dict)
    n_frame_axes: int = 0

    def write_geojson(self, path: Path) -> None:
        """Write a feature for each region: as QuPath does, or on a map as a GIS does."""
        require_libraries("geojson")
        head, place = self._map_coordinates()
        with atomic_write(path) as temporary, temporary.open("w", encoding="ascii") as file:
            file.write(json.dumps({"type": "FeatureCollection", **head})[:-1] + ', "features": [')
            for i, region in enumerate(self._regions()):
                feature = self._feature(region, place)
                file.write(",\n"[i == 0 :] + json.dumps(feature, separators=(",", ":")))
            file.write("\n]}\n")

    def write_rois(self, path: Path) -> None:
        """Write a selection for each region, named by its class and its id or number."""
        require_libraries("imagej")
        groups = {name: k for k, name in enumerate(list(self.classes)[:_MOST_GROUPS], 1)}
        header = self._header()
        has_planes = header.has_channels and not header.is_rgb
        with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            taken = Counter[str]()
            for i, region in enumerate(self._regions(), 1):
                roi = _selection([ring for rings in region.polygons for ring in rings])
                # The name is a file's too, and ImageJ copies it into tables.
                title = re.sub(r"\W|[^\0-\uffff]", "_", region.name)[:50]
                name = f"{title}-{region.id or i}"
                taken[name] += 1
                roi.name = name if taken[name] == 1 else f"{name}-{taken[name]}"
                roi.props = f"class: {_java_text(region.name)}\n"
                roi.props += f"{OBJECT_ID}: {region.id}\n" if region.id else ""
                roi.group = groups.get(region.name, 0)
                if color := self.classes.get(region.name):
                    roi.stroke_color = bytes([255, *color])
                if len(region.plane) == 1 and not has_planes:
                    roi.position = max(region.plane.values()) + 1
                else:
                    roi.z_position, roi.t_position = (region.plane.get(a, -1) + 1 for a in "zt")
                # A plain entry has no date, so the same result is the same file.
                entry = zipfile.ZipInfo(f"{roi.name}.roi")
                archive.writestr(entry, roi.tobytes(), zipfile.ZIP_DEFLATED)

    def _header(self) -> Header:
        shape = tuple(self.values.shape)
        header = Header(shape, Metadata("")) if self.image is None else read_header(self.image)
        if shape not in (header.shape[-len(shape) :], header.shape[: len(shape)]):
            raise ValueError(
                f"{self.image} has shape {header.shape}, but what is to be outlined has shape "
                f"{shape}. Give the image that it was found in."
            )
        return header

    def _regions(self) -> Iterator[_Region]:
        metadata, outer = self._header().metadata, tuple(self.values.shape[:-2])
        axes = "t" if len(outer) == 1 and metadata.axes[:-2] == "T" else "tz"[2 - len(outer) :]
        values, shape = self.values, tuple(self.values.shape)
        places = list(np.ndindex(outer))
        names_at = lru_cache(1024 if metadata.grid else 1)(self.name_of)
        # `origins` tells which planes of the map each written plane draws from. That is just one,
        # unless a medical file stores its axes in another order.
        origins = np.arange(len(places)).reshape(*outer, 1, 1)
        # Such a plane can cut across frames, whose objects need different values to stay apart.
        offsets = np.zeros(outer, np.int64)
        if metadata.grid:  # a medical image's results lie as its file does
            if self.n_frame_axes:
                frames = origins.reshape(outer) // math.prod(outer[self.n_frame_axes :])
                offsets = frames * (int(values[...].max()) + 1)
                values = values[...] + offsets[..., None, None]
            values = to_stored(values[...], metadata, len(shape))
            origins = to_stored(origins, metadata, len(shape))
        origins = np.broadcast_to(origins, (*values.shape[:-2], *origins.shape[-2:]))
        for place in np.ndindex(values.shape[:-2]):
            plane, wanted = dict(zip(axes, place, strict=True)), dict[Any, tuple[Any, str]]()
            for origin in origins[place].flat:
                offset, named = int(offsets.flat[origin]), names_at(places[origin]).items()
                wanted |= {k + offset if offset else k: (k, name) for k, name in named}
            for value, polygons in _trace(values, place, wanted).items():
                number, name = wanted[value]
                if self.are_objects:
                    yield _Region(name, int(number), polygons, plane)
                else:
                    yield from (_Region(name, None, [one], plane) for one in polygons)

    def _feature(self, region: _Region, place: Callable[[Array], Any] | None) -> dict[str, Any]:
        polygons = [
            [place(ring) if place else ring.tolist() for ring in rings] for rings in region.polygons
        ]
        geometry: dict[str, Any] = {"type": "MultiPolygon", "coordinates": polygons}
        if len(polygons) == 1:
            geometry = {"type": "Polygon", "coordinates": polygons[0]}
        properties: dict[str, Any] = {"class": region.name}
        properties |= {OBJECT_ID: region.id} if region.id else {}
        if region.plane:
            geometry["plane"] = {"c": -1, "z": 0, "t": 0} | region.plane
            properties |= region.plane
        if place is None:
            color = self.classes.get(region.name)
            properties["classification"] = {"name": region.name} | (
                {"color": color} if color else {}
            )
            properties["objectType"] = "detection" if region.id else "annotation"
            properties |= {"name": str(region.id)} if region.id else {}
        return {"type": "Feature", "geometry": geometry, "properties": properties}

    def _map_coordinates(self) -> tuple[dict[str, Any], Callable[[Array], Any] | None]:
        """Return what names a map's coordinate system, and what takes a ring into that."""
        import rasterio
        from rasterio.warp import transform

        metadata = self._header().metadata
        if self.image is None or not metadata.geotags or metadata.affine is None:
            return {}, None
        affine = np.array(metadata.affine)[:2]
        with rasterio.open(split_series(self.image)[0]) as file:
            crs = file.crs
        code = crs.to_epsg(confidence_threshold=90) if crs else None
        # GeoJSON can name a system only by its code. Its own system is degrees.
        in_degrees = code is None and crs and (crs.is_projected or crs.is_geographic)
        name = "OGC:1.3:CRS84" if in_degrees or code == 4326 else f"EPSG::{code}"
        head = {"crs": {"type": "name", "properties": {"name": f"urn:ogc:def:crs:{name}"}}}

        def place(ring: Array) -> Any:
            points = (ring - 0.5) @ affine[:, :2].T + affine[:, 3]
            if in_degrees:  # where straight edges bend
                points = np.transpose(transform(crs, "EPSG:4326", *_every_corner(ring, points).T))
            return points.tolist()

        return head if code or in_degrees else {}, place


def _every_corner(ring: Array, points: Array) -> Array:
    """Return the `points` of a `ring` of pixels, with one more for each pixel along its edges."""
    along = np.r_[0, abs(np.diff(ring, axis=0)).sum(axis=1).cumsum()]
    return np.transpose([np.interp(np.arange(along[-1] + 1), along, axis) for axis in points.T])


def _trace(
    values: Any, place: tuple[int, ...], wanted: Collection[Any]
) -> dict[Any, list[_Polygon]]:
    """Return the polygons of the `wanted` values on one plane. Corners do not connect pixels."""
    import rasterio
    from rasterio import features
    from rasterio.windows import Window

    listed, shape = sorted(wanted), tuple(values.shape[-2:])
    if not listed:
        return {}
    keys, found = np.array(listed), defaultdict(list)
    # GDAL traces a file row by row, so the plane is never in memory.
    layout = {"height": shape[0], "width": shape[1], "count": 1, "tiled": True, "compress": "lzw"}
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
        scratch_folder() as folder,
        rasterio.open(folder / "a.tif", "w+", dtype="int32", bigtiff="yes", **layout) as codes,
        rasterio.open(folder / "b.tif", "w+", dtype="uint8", bigtiff="yes", **layout) as shown,
    ):
        for window in tiles(shape, _PIXELS_PER_READ, codes.block_shapes[0]):
            part, spans = values[(*place, *window)], Window.from_slices(*window)
            numbers = np.searchsorted(keys, np.asarray(part)).clip(max=len(keys) - 1)
            is_shown = (keys[numbers] == np.asarray(part)) & ~np.ma.getmaskarray(part)
            codes.write(numbers.astype(np.int32), 1, window=spans)
            shown.write(is_shown.view(np.uint8), 1, window=spans)
        for geometry, number in features.shapes(rasterio.band(codes, 1), rasterio.band(shown, 1)):
            found[int(number)].append([np.array(r, np.int32) for r in geometry["coordinates"]])
    return {listed[number]: found[number] for number in sorted(found)}


def _selection(rings: list[Array]) -> Any:
    """Return the selection that ImageJ's wand would make, or a composite one for several rings."""
    from roifile import ROI_TYPE, ImagejRoi

    corners = [ring[:-1] for ring in rings]
    points = np.concatenate(corners)
    (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    roi = ImagejRoi(version=228, left=left, top=top, right=right, bottom=bottom)
    if len(rings) == 1 and max(right, bottom, len(points)) <= _MOST_POLYGON_COORDINATE:
        roi.roitype, roi.n_coordinates = ROI_TYPE.TRACED, len(points)
        roi.integer_coordinates = (points - (left, top)).astype(np.int32)
        return roi
    steps = (np.insert(ring, 0, _LINE, axis=1).ravel()[1:] for ring in corners)
    path = np.concatenate([part for ring in steps for part in ([_MOVE], ring, [_CLOSE])])
    roi.roitype, roi.shape_roi_size = ROI_TYPE.RECT, len(path)
    roi.multi_coordinates = path.astype(np.float32)
    return roi


def _java_text(text: str) -> str:
    """Escape text for a list of Java's properties, as JSON does but for the quotes."""
    return json.dumps(" ".join(text.split()))[1:-1]


def _make_outliner(
    labels: Any,
    objects: Any,
    image: StrPath | None,
    class_names: Mapping[Any, str] | None,
    background: Any,
) -> Outliner:
    """Check the public functions' arguments, and name each object by most of its labels."""
    if labels is None and objects is None:
        raise ValueError("There is nothing to outline. Give labels, objects or both.")
    files = (one for one in (image, objects, labels) if isinstance(one, str | os.PathLike))
    image = next(files, None)
    labels, objects = (None if one is None else _sliceable(one) for one in (labels, objects))
    if objects is not None and objects.dtype == bool:
        objects = ObjectMasks([objects], IGNORED, is_binary=True)[0]
    if objects is not None and objects.dtype.kind == "U":
        raise ValueError("objects holds text. Give a positive id per object, or pass it as labels.")
    values = labels if objects is None else objects
    if labels is not None and labels.shape != values.shape:
        raise ValueError(
            f"labels has shape {labels.shape}, but the objects have shape {values.shape}. Give the "
            "classes of the same image."
        )
    classes: dict[Any, int] = {}
    for window in tiles(values.shape, _PIXELS_PER_READ) if labels is not None else ():
        classes |= count_labels(labels[window], IGNORED, "labels")
    class_names = check_class_names(class_names)
    names = {label: str(class_names.get(label, label)) for label in sorted(classes)}
    if background is None:
        background = [name for name in names.values() if name.lower() == BACKGROUND]
    left_out = set(np.array(background, object).ravel().tolist())
    names = {label: name for label, name in names.items() if left_out.isdisjoint((label, name))}

    def name_of(place: tuple[int, ...]) -> Mapping[Any, str]:
        if objects is None:
            return names
        votes = Counter[tuple[Any, str]]()
        for window in ((*place, *w) for w in tiles(values.shape[-2:], _PIXELS_PER_READ)):
            ids = objects[window]
            # An object none of whose pixels has a class keeps this one.
            votes.update({(k, OBJECT): 0 for k in count_labels(ids, IGNORED, "objects") if k > 0})
            for label, name in names.items():
                counts = count_labels(ids[np.asarray(labels[window] == label)], IGNORED, "objects")
                votes.update({(k, name): n for k, n in counts.items() if k > 0})
        return dict(pair for pair, _ in reversed(votes.most_common()))

    return Outliner(values, objects is not None, name_of, image, dict.fromkeys(names.values()))


def _sliceable(source: Any) -> Any:
    """Return a map as something with a shape that can be sliced, leaving one on disk there."""
    if isinstance(source, str | os.PathLike):
        raster = read_raster(source, as_mask=True)
        if raster.header.has_channels:
            raise ValueError(f"{source} holds colours, not labels. Read it with load_folder.")
        source = masked(raster.array, raster.valid)
    values = source if hasattr(source, "shape") else np.asarray(source)
    if not 2 <= len(values.shape) <= 4 or 0 in values.shape or values.dtype.kind not in "fiubU":
        raise ValueError(
            f"Cannot outline {values.dtype} of shape {values.shape}. Give one image's map with "
            "2 to 4 axes, such as parse.labels or parse.instances."
        )
    return values
