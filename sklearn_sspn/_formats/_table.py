"""The table of file formats. Every question about suffixes and formats is answered from it.

To add a format, write its adapter in a module of this folder, and add a row to `FORMATS`. An
adapter imports its library inside its functions, so that the table is cheap to import.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._formats._arrays import (
    is_zarr,
    open_hdf5,
    open_matrix,
    open_npy,
    open_zarr,
    write_matrix,
    write_npy,
)
from sklearn_sspn._formats._dicom import DICOM_SUFFIXES, is_dicom, open_dicom
from sklearn_sspn._formats._drawing import Drawing, LabelCanvas
from sklearn_sspn._formats._exports import draw_cvat, draw_yolo
from sklearn_sspn._formats._header import Raster, Stored
from sklearn_sspn._formats._imagej_roi import draw_rois
from sklearn_sspn._formats._labelme import draw_labelme
from sklearn_sspn._formats._medical import open_nifti, open_nrrd, write_nifti, write_nrrd
from sklearn_sspn._formats._microscopes import open_czi, open_lif, open_nd2
from sklearn_sspn._formats._nnunet import open_probabilities
from sklearn_sspn._formats._pictures import open_picture, write_picture
from sklearn_sspn._formats._tiff import open_tiff, write_plain_tiff
from sklearn_sspn._formats._vectors import draw_geojson, draw_layers
from sklearn_sspn._utils import StrPath


@dataclass(frozen=True)
class Format:
    """One row of the table.

    Attributes
    ----------
    name : str
        What messages call the format.
    suffixes : tuple of str
        In lower case. They may be double, as ".nii.gz" is.
    open : callable or None
        ``open(path, as_mask, series)`` is a context manager that gives a `Stored`. With `as_mask`
        it gives the stored numbers, whatever the display settings. `series` is a position in
        `Header.series`, or None for the first.
    write : callable or None
        ``write(path, raster)`` writes a `Raster`, atomically.
    dtypes, holds : tuple of str
        The types that `write` stores, and which of "volumes", "palette", "rgb", "rgba" and
        "metadata" it stores too.
    draw : callable or None
        For drawn labels, in place of `open`: ``draw(path, canvas)`` gives a `Drawing`.
    magic : tuple of bytes
        How such files start. A format that has this is recognised by it, and not by its suffix.
    is_folder : callable or None
        For a format whose images are folders, it tells whether a path is one.
    is_image : bool
        False if such files only ever hold labels.
    extra : str
        The extra of this package that installs the adapter's library.
    has_series : bool
        Whether a file may hold several images.
    """

    name: str
    suffixes: tuple[str, ...]
    open: Callable[[StrPath, bool, int | None], AbstractContextManager[Stored]] | None = None
    write: Callable[[Path, Raster], None] | None = None
    dtypes: tuple[str, ...] = ()
    holds: tuple[str, ...] = ()
    draw: Callable[[Path, LabelCanvas], Drawing] | None = None
    magic: tuple[bytes, ...] = ()
    is_folder: Callable[[StrPath], bool] | None = None
    is_image: bool = True
    extra: str = ""
    has_series: bool = False


# The libraries of each extra, which can be installed without a clone of this package.
EXTRAS = {
    "medical": "nibabel pynrrd pydicom",
    "microscopy": 'nd2 "czifile<2020" liffile h5py roifile rasterio',
    "geo": "rasterio pyogrio shapely pyyaml",
}
# What stands between a file's path and the name of one of its images, as in plate.nd2::A1.
WITHIN = "::"


def _picture(name: str, dtypes: tuple[str, ...], *holds: str) -> Format:
    write = partial(write_picture, name)
    return Format(name, (f".{name.lower()}",), open_picture, write, dtypes, ("palette", *holds))


def _matrix(suffix: str, separator: str) -> Format:
    write = partial(write_matrix, separator)
    return Format("text", (suffix,), open_matrix, write, ("int64",), is_image=False)


def _medical(name: str, suffix: str, read: Any, write: Any) -> Format:
    dtypes = tuple(dtype for dtype in _NUMBERS if dtype != "float16")
    return Format(name, (suffix,), read, write, dtypes, ("volumes", "metadata"), extra="medical")


def _microscope(name: str, read: Any, *suffixes: str) -> Format:
    return Format(name, suffixes, read, extra="microscopy", has_series=True)


def _drawn(name: str, draw: Any, extra: str, *suffixes: str) -> Format:
    return Format(name, suffixes, draw=draw, is_image=False, extra=extra)


_NUMBERS = tuple(np.dtype(code).name for code in "bBhHiIqQefd")
PNG = _picture("PNG", ("uint8", "uint16"), "rgb", "rgba")
TIFF = Format(
    "TIFF",
    (".tif", ".tiff"),
    open_tiff,
    write_plain_tiff,
    _NUMBERS,
    ("volumes", "palette", "rgb", "rgba", "metadata"),
    magic=(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    has_series=True,
)
NPY = Format(
    ".npy", (".npy",), open_npy, write_npy, ("bool", *_NUMBERS), ("volumes",), magic=(b"\x93NUM",)
)
LABELME = _drawn("LabelMe", draw_labelme, "", ".json")
GEOJSON = _drawn("GeoJSON", draw_geojson, "geo", ".geojson")
# Its files end in .txt, as matrices do, so they are recognised only when a whole set is paired.
YOLO = _drawn("YOLO", draw_yolo, "geo")
PROBABILITIES = Format(".npz", (".npz",), open_probabilities)
HDF5 = _microscope("HDF5", open_hdf5, ".h5", ".hdf5", ".hdf")
DICOM = Format("DICOM", DICOM_SUFFIXES, open_dicom, extra="medical", has_series=True)
# What instruments and networks write. These are never the masks of a file of the same name.
RAW = [
    _microscope("ND2", open_nd2, ".nd2"),
    _microscope("CZI", open_czi, ".czi"),
    _microscope("LIF", open_lif, ".lif"),
    Format("TIFF", (".lsm", ".qptiff", ".ndpi"), open_tiff, magic=TIFF.magic, has_series=True),
    DICOM,
    PROBABILITIES,
]

# Of two files in one folder that differ only in their suffix, the one further down is the mask.
FORMATS = [
    *RAW,
    Format("JPEG", (".jpg", ".jpeg", ".jpe", ".jfif"), open_picture),
    Format("WebP", (".webp",), open_picture),
    _picture("BMP", ("uint8",), "rgb"),
    Format("PNM", (".ppm", ".pnm"), open_picture),
    TIFF,
    Format("TIFF", (".btf", ".svs"), open_tiff, magic=TIFF.magic, has_series=True),
    Format("zarr", (".zarr",), open_zarr, is_folder=is_zarr, has_series=True),
    Format("PNM", (".pgm",), open_picture),
    Format("PNM", (".pbm",), open_picture),
    PNG,
    _picture("GIF", ("uint8",)),
    HDF5,
    _medical("NIfTI", ".nii", open_nifti, write_nifti),
    _medical("NIfTI", ".nii.gz", open_nifti, write_nifti),
    Format("NRRD", (".nhdr",), open_nrrd, extra="medical"),
    _medical("NRRD", ".nrrd", open_nrrd, write_nrrd),
    NPY,
    LABELME,
    GEOJSON,
    _drawn("GeoPackage", draw_layers, "geo", ".gpkg"),
    _drawn("shapefile", draw_layers, "geo", ".shp"),
    _drawn("ImageJ ROI", draw_rois, "microscopy", ".roi", ".zip"),
    _drawn("CVAT", draw_cvat, "geo", ".xml"),
    _matrix(".txt", " "),
    _matrix(".csv", ","),
    _matrix(".tsv", "\t"),
]


def split_series(path: StrPath) -> tuple[Path, str]:
    """Return the file or folder that holds an image, and the image's name there if it has one."""
    path = Path(path)
    name, _, series = path.name.rpartition(WITHIN)
    return (path.with_name(name), series) if name and not path.exists() else (path, "")


def split_suffix(path: StrPath) -> tuple[str, str]:
    """Return an image's name without its suffix, and that suffix in lower case.

    >>> split_suffix("scans/Day.1.TIF")
    ('Day.1', '.tif')
    >>> split_suffix("plate.nd2::A1")
    ('plate_A1', '.nd2')
    """
    path, series = split_series(path)
    known = {suffix for row in FORMATS for suffix in row.suffixes}
    double = "".join(path.suffixes[-2:])
    suffix = double if double.lower() in known else path.suffix
    # DICOM files and folders are often named by numbers with dots between them.
    if suffix.lower() not in known and (suffix[1:].isdecimal() or path.is_dir()):
        suffix = ""
    stem = path.name.removesuffix(suffix)
    return f"{stem.removesuffix('.ome')}_{series}" if series else stem, suffix.lower()


def format_named(path: StrPath) -> Format | None:
    """Return the format that a path's suffix stands for. DICOM files need none."""
    suffix = split_suffix(path)[1]
    row = next((row for row in FORMATS if suffix in row.suffixes), None)
    return row or (DICOM if is_dicom(split_series(path)[0]) else None)


def folder_format(path: StrPath) -> Format | None:
    """Return the format of a folder that is one image, and None for any other path."""
    path = split_series(path)[0]
    rows = FORMATS if os.path.isdir(path) else []
    return next((row for row in rows if row.is_folder and row.is_folder(path)), None)


def detect_format(path: StrPath, as_mask: bool) -> Format:
    """Return the format to open a path in. Its contents count for more than its name."""
    if row := folder_format(path):
        return row
    # A DICOM file may start as a TIFF does.
    if format_named(path) is DICOM or (is_dicom(path) and format_named(path) is not TIFF):
        return DICOM
    if Path(path).exists() and not Path(path).is_file():
        raise ValueError("it is not a file")  # opening a pipe would wait for ever
    with open(path, "rb") as file:
        start = file.read(16)
    if row := next((row for row in FORMATS if start.startswith(row.magic)), None):
        return row
    row = format_named(path)
    if row and row.open and not (row.magic or row.is_folder) and (as_mask or row.is_image):
        return row
    return PNG  # its adapter opens any picture, and refuses the rest


def image_suffixes() -> list[str]:
    """List the suffixes of all the formats that hold images."""
    return [suffix for row in FORMATS if row.is_image for suffix in row.suffixes]


def writable_suffixes(feature: str = "") -> list[str]:
    """List the suffixes that can be written, or only those that store some dtype or feature."""
    rows = (row for row in FORMATS if row.write and feature in ("", *row.dtypes, *row.holds))
    return [suffix for row in rows for suffix in row.suffixes]
