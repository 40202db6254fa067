"""Arrays: zarr and OME-Zarr folders, HDF5 and ``.npy`` files, and matrices in text files."""

import csv
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._formats._axes import named_axes
from sklearn_sspn._formats._drawing import read_text, whole_numbers
from sklearn_sspn._formats._header import (
    NO_UNIT,
    UNKNOWN,
    Header,
    Metadata,
    NoImageError,
    Raster,
    Stored,
    calibration,
    microscope_fields,
    time_step,
)
from sklearn_sspn._utils import Array, Shape, StrPath, atomic_write

_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_LETTERS = {"t": "T", "time": "T", "z": "Z", "y": "Y", "x": "X"}
_LETTERS |= dict.fromkeys(("c", "channel", "band"), "C")
_TYPES = {"time": "T", "channel": "C"}


def is_zarr(path: StrPath) -> bool:
    """Tell whether a path is the folder of a zarr array or group."""
    return any(os.path.isfile(os.path.join(path, marker)) for marker in _MARKERS)


def _letters(names: Iterable[Any]) -> str:
    return "".join(_LETTERS.get(str(name).lower(), UNKNOWN) for name in names)


@contextmanager
def open_zarr(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open an image, or one field of a plate. Named axes of length 1 are dropped."""
    import zarr

    array: Any = zarr.open(os.fspath(path), mode="r")
    fields: dict[str, Any] = {}
    names: list[str] = []
    if isinstance(array, zarr.Group):
        names = _images_within(array)
        array, axes, fields = _finest_level(array[names[series or 0]] if names else array)
    else:
        declared = getattr(array.metadata, "dimension_names", None)
        axes = _letters(declared or array.attrs.get("_ARRAY_DIMENSIONS") or [""] * array.ndim)
    _require_grid(array)
    channels = fields.pop("channels", ())
    yield named_axes(
        axes, array.shape, lambda part: np.asarray(array[part]), fields, channels, names
    )


def _images_within(group: Any) -> list[str]:
    """List the paths of the images of a plate, of a well, or of a converted file."""
    attributes = group.attrs.get("ome", group.attrs)
    if "plate" in attributes:
        wells = (well["path"] for well in attributes["plate"]["wells"])
        return [f"{well}/{name}" for well in wells for name in _images_within(group[well])]
    if "well" in attributes:
        return [image["path"] for image in attributes["well"]["images"]]
    if "bioformats2raw.layout" in attributes:
        return sorted(filter(str.isdecimal, group), key=int)
    return []


def _finest_level(group: Any) -> tuple[Any, str, dict[str, Any]]:
    attributes = group.attrs.get("ome", group.attrs)
    if not attributes.get("multiscales"):
        raise ValueError("it is a zarr group but not one OME-Zarr image; give an image within it")
    image = attributes["multiscales"][0]
    level = image["datasets"][0]
    axes = [a if isinstance(a, dict) else {"name": a} for a in image.get("axes", "tczyx")]
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for owner in level, image:
        for step in owner.get("coordinateTransformations") or ():
            factor = step.get("scale", 1)
            scale, shift = scale * factor, shift * factor + step.get("translation", 0)
    letters = [_TYPES.get(axis.get("type", "")) or _letters([axis["name"]]) for axis in axes]
    # Axes of space that have other names take the letters that are left, from the last.
    spare = [letter for letter in "ZYX" if letter not in letters]
    for i in reversed(range(len(axes))):
        if letters[i] == UNKNOWN and axes[i].get("type") == "space" and spare:
            letters[i] = spare.pop()
    is_scaled = any(size != 1 for size, a in zip(scale, letters, strict=True) if a in "ZYX")
    units = [axis.get("unit") or NO_UNIT * is_scaled for axis in axes]
    lengths = dict(zip(letters, zip(scale, units, strict=True), strict=True))
    fields = calibration(lengths)
    if fields:
        affine = np.eye(4)
        for row, letter in enumerate("XYZ"):
            if size := fields["sizes"].get(letter):
                i = letters.index(letter)
                affine[row, row], affine[row, 3] = size, shift[i] / scale[i] * size
        fields["affine"] = tuple(map(tuple, affine.tolist()))
    position = {}
    for letter in "XY" if fields and shift.any() and fields["unit"] != NO_UNIT else "":
        position[f"Position{letter}"] = fields["affine"]["XY".index(letter)][3]
        position[f"Position{letter}Unit"] = fields["unit"]
    extras = time_step(*lengths.get("T", (0, None)))
    fields |= {"dialect": "ome", "extras": extras | ({"Plane": position} if position else {})}
    fields["channels"] = [
        c.get("label") for c in (attributes.get("omero") or {}).get("channels") or ()
    ]
    return group[level["path"]], "".join(letters), fields


def _is_grid(array: Any) -> bool:
    return array.dtype.kind in "biuf" and array.ndim >= 2 and 0 not in array.shape


def _require_grid(array: Any) -> None:
    if not _is_grid(array):
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not a grid of numbers")


@contextmanager
def open_hdf5(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open one data set, with the axes that ilastik or HDF5's own labels give it."""
    import h5py

    with h5py.File(path, "r") as file:
        paths: list[str] = []
        file.visit(paths.append)
        names = [p for p in paths if isinstance(file[p], h5py.Dataset) and _is_grid(file[p])]
        if not names:
            raise NoImageError("it holds no grid of numbers; export the image as OME-TIFF")
        array = file[names[series or 0]]
        axes = _letters(dimension.label for dimension in array.dims)
        if "axistags" in array.attrs:
            axes = _letters(tag["key"] for tag in json.loads(array.attrs["axistags"])["axes"])
        # Fiji's plugin, PlantSeg and others give the voxel's size so.
        sizes = np.ravel(array.attrs.get("element_size_um", ())).tolist()
        if sizes and axes == UNKNOWN * array.ndim and array.ndim <= len(sizes) + 1:
            axes = "CZYX"[-array.ndim :] if len(sizes) == 3 else "CYX"[-array.ndim :]
        fields = microscope_fields(dict(zip("XYZ", sizes[::-1], strict=False))) if sizes else {}
        channels = np.ravel(array.attrs.get("channel_names", ())).astype(str).tolist()
        yield named_axes(axes, array.shape, array.__getitem__, fields, channels, names)


class NpyFile:
    """A ``.npy`` file that is read and written by slices, and can be sent to other processes.

    The pages of a memory map that stays open count as the process's memory, so each slice maps
    the file anew.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = os.path.abspath(path)
        # Mapping refuses pickles, and checks the header against the file before allocating.
        mapped = np.lib.format.open_memmap(self.path, mode="r")
        self.shape, self.dtype, self.ndim = mapped.shape, mapped.dtype, mapped.ndim

    @classmethod
    def create(cls, path: StrPath, shape: Shape, dtype: Any) -> "NpyFile":
        """Make a scratch file of zeros."""
        descr = np.lib.format.dtype_to_descr(np.dtype(dtype))
        header = {"descr": descr, "fortran_order": False, "shape": tuple(map(int, shape))}
        size, block = math.prod(map(int, shape)) * np.dtype(dtype).itemsize, 2**22
        # The zeros are really written, since a full disk under a memory map kills the process.
        try:
            with open(path, "wb") as file:
                np.lib.format.write_array_header_1_0(file, header)
                file.writelines(bytes(min(block, size - start)) for start in range(0, size, block))
        except OSError as error:
            raise OSError(
                error.errno,
                f"{error.strerror}, for a scratch file of {size / 1e6:,.0f} MB. Free some space, "
                "or set the environment variable TMPDIR to a folder on a larger disk",
                os.fspath(path),
            ) from error
        return cls(path)

    def __getitem__(self, key: Any) -> Array:
        return np.array(np.lib.format.open_memmap(self.path, mode="r")[key])

    def __setitem__(self, key: Any, values: Any) -> None:
        mapped = np.lib.format.open_memmap(self.path, mode="r+")
        mapped[key] = values
        mapped.flush()


@contextmanager
def open_npy(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open an array as it was saved. The file names no axes."""
    try:
        file = NpyFile(path)
    except ValueError as error:
        if "Python objects" not in str(error):
            raise
        raise ValueError(
            "it is a pickle, like Cellpose's _seg.npy, and loading it could run code; export the "
            "masks as PNG or TIFF (Cellpose: File > Save masks), and move this file away"
        ) from error
    _require_grid(file)
    axes = UNKNOWN * file.ndim
    yield Stored(Header(file.shape, Metadata(axes)), axes, file.__getitem__, is_windowed=True)


def write_npy(path: Path, raster: Raster) -> None:
    """Write the array alone."""
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.save(file, raster.array)


# Blank, Excel's hint, or a comment, which a spreadsheet's #N/A or #DIV/0! is not.
_NOT_A_ROW = re.compile(r'[\s,;|"]*|sep=.|\s*#(?![A-Z#]{1,5}[/!?#]).*')


def write_matrix(separator: str, path: Path, raster: Raster) -> None:
    """Write a row of whole numbers on each line."""
    with atomic_write(path) as temporary:
        np.savetxt(temporary, raster.array, fmt="%d", delimiter=separator)


@contextmanager
def open_matrix(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open a mask of numbers that are separated by semicolons, tabs, commas, bars or spaces."""
    lines = [
        (number, line.replace("\N{MINUS SIGN}", "-"))
        for number, line in enumerate(read_text(path).splitlines(), 1)
    ]
    lines = [(number, line) for number, line in lines if not _NOT_A_ROW.fullmatch(line)]
    if not lines:
        raise ValueError("it holds no numbers")
    separator = next((mark for mark in ";\t,|" if mark in lines[0][1].strip()), None)
    rows = [_read_row(number, line, separator) for number, line in lines]
    for (number, _), row in zip(lines, rows, strict=True):
        if len(row) != len(rows[0]):
            raise ValueError(
                f"line {number} has {len(row)} values but line {lines[0][0]} has {len(rows[0])}"
            )
    labels = whole_numbers(np.stack(rows))
    yield Stored(Header(labels.shape, Metadata()), "YX", labels.__getitem__)


def _read_row(number: int, line: str, separator: str | None) -> Array:
    line = line.rstrip().removesuffix(separator or "")
    # "1.000" is one to some and a thousand to others.
    if doubtful := re.search(r"(?<![\d.])[1-9]\d{0,2}\.\d{3}(?![\deE])", line):
        raise ValueError(f"{doubtful[0]!r} on line {number} is ambiguous; write plain integers")
    cells = line.split()
    if separator is not None:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    if "," in line and separator != ",":
        cells = [re.sub(r",(0{1,2}|0{4,})\s*$", "", cell) for cell in cells]  # a decimal comma
    try:
        return np.array(cells, dtype=float)
    except ValueError as error:
        raise ValueError(
            f"line {number} is not a row of numbers ({str(error)[:70]}); a text mask has no "
            "title, header or empty cell"
        ) from error
