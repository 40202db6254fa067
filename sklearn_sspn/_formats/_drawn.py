"""The formats of outlines, for the table: name, suffixes, adapter and extra."""

from collections.abc import Callable
from pathlib import Path

from sklearn_sspn._formats._cvat import draw_cvat
from sklearn_sspn._formats._drawing import Drawing, LabelCanvas
from sklearn_sspn._formats._imagej_roi import draw_rois
from sklearn_sspn._formats._vectors import draw_geojson, draw_layers

DRAWN: list[tuple[str, tuple[str, ...], Callable[[Path, LabelCanvas], Drawing], str]] = [
    ("GeoJSON", (".geojson",), draw_geojson, "geo"),
    ("GeoPackage", (".gpkg",), draw_layers, "geo"),
    ("shapefile", (".shp",), draw_layers, "geo"),
    ("ImageJ ROI", (".roi", ".zip"), draw_rois, "microscopy"),
    ("CVAT", (".xml",), draw_cvat, "geo"),
]
