"""Plain arrays: zarr and OME-Zarr folders, ``.npy`` files, and matrices in text files."""

import csv
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._formats._drawing import read_text, whole_numbers
from sklearn_sspn._formats._header import (
    UNKNOWN,
    Header,
    Metadata,
    Raster,
    Slices,
    Stored,
    calibration,
    channel_names,
    without_channels,
)
from sklearn_sspn._utils import Array, Shape, StrPath, atomic_write

_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_LETTERS = {"t": "T", "time": "T", "z": "Z", "y": "Y", "x": "X"}
_LETTERS |= dict.fromkeys(("c", "channel", "band"), "C")


def is_zarr(path: StrPath) -> bool:
    """Tell whether a path is the folder of a zarr array or group."""
    return any(os.path.isfile(os.path.join(path, marker)) for marker in _MARKERS)


@contextmanager
def open_zarr(path: StrPath, as_mask: bool, series: int | None) -> Iterator[Stored]:
    """Open an image. Named axes of length 1, of which OME-Zarr often has three, are dropped."""
    import zarr

    array: Any = zarr.open(os.fspath(path), mode="r")
    fields: dict[str, Any] = {}
    if isinstance(array, zarr.Group):
        array, names, fields = _finest_level(array)
    else:
        attributes = getattr(getattr(array, "metadata", None), "dimension_names", None)
        names = attributes or array.attrs.get("_ARRAY_DIMENSIONS") or [""] * array.ndim
    _require_grid(array)
    letters = [_LETTERS.get(str(name).lower(), UNKNOWN) for name in names]
    kept = [i for i, letter in enumerate(letters) if array.shape[i] > 1 or letter not in "TZC"]
    axes = "".join(letters[i] for i in kept)
    shape, spatial = without_channels(tuple(array.shape[i] for i in kept), axes)

    def read(window: Slices) -> Array:
        parts = dict(zip(kept, window, strict=True))
        return np.asarray(array[tuple(parts.get(i, 0) for i in range(array.ndim))])

    channels = channel_names(fields.pop("channels", ()), array.shape, "".join(letters))
    header = Header(shape, Metadata(spatial, **fields), "C" in axes, channel_names=channels)
    yield Stored(header, axes, read, is_windowed=True)


def _finest_level(group: Any) -> tuple[Any, list[str], dict[str, Any]]:
    attributes = group.attrs.get("ome", group.attrs)
    if "bioformats2raw.layout" in attributes and "1" not in group:
        return _finest_level(group["0"])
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
    letters = [axis["name"].upper() for axis in axes]
    units = [axis.get("unit") for axis in axes]
    fields = calibration(dict(zip(letters, zip(scale, units, strict=True), strict=True)))
    if fields:
        affine = np.eye(4)
        for row, letter in enumerate("XYZ"):
            if size := fields["sizes"].get(letter):
                i = letters.index(letter)
                affine[row, row], affine[row, 3] = size, shift[i] / scale[i] * size
        fields["affine"] = tuple(map(tuple, affine.tolist()))
    position = {}
    for letter in "XY" if fields and shift.any() else "":
        position[f"Position{letter}"] = fields["affine"]["XY".index(letter)][3]
        position[f"Position{letter}Unit"] = fields["unit"]
    fields |= {"dialect": "ome", "extras": {"Plane": position} if position else {}}
    fields["channels"] = [
        c.get("label") for c in (attributes.get("omero") or {}).get("channels") or ()
    ]
    return group[level["path"]], [axis["name"] for axis in axes], fields


def _require_grid(array: Any) -> None:
    if array.dtype.kind not in "biuf" or array.ndim < 2 or 0 in array.shape:
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not a grid of numbers")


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
        """Make a file of zeros."""
        np.lib.format.open_memmap(os.fspath(path), "w+", dtype, shape)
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
