"""Reading one image file into an array."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from sklearn_sspn._data._metadata import UNKNOWN, Header, Metadata
from sklearn_sspn._data._nodata import holds, is_transparency, masked
from sklearn_sspn._data._pictures import open_picture
from sklearn_sspn._data._stored import NpyFile, Slices, Stored
from sklearn_sspn._data._tiff import open_tiff
from sklearn_sspn._data._zarr import is_zarr, open_zarr
from sklearn_sspn._utils import Array, StrPath

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NPY_MAGIC = b"\x93NUM"


@dataclass(frozen=True)
class Raster:
    """What a file stores, turned upright, before any palette or alpha is applied."""

    array: Array
    header: Header
    valid: Array | None = None  # where a tag or an internal mask leaves data
    palette: Array | None = None  # (n, 3) uint8, if the array holds indices
    has_alpha: bool = False
    lossy: bool = False

    def image(self, is_transparent: bool | None = None) -> Array:
        """Return the colours, masked where there are no data. Alpha is judged here unless told."""
        array, valid = self.array, self.valid
        if is_transparent is None:
            is_transparent = self.has_alpha and is_transparency(array[..., -1])
        if is_transparent:
            valid = array[..., -1] > 0 if valid is None else valid & (array[..., -1] > 0)
        return masked(array if self.palette is None else self.palette[array], valid)


def read_image(path: StrPath) -> Array:
    """Read an image file into an array.

    Photographs come out as a viewer shows them: turned as their EXIF tag says, with CMYK and
    palettes converted to RGB. ImageJ and OME files give their stored numbers, whatever their
    display settings. Bit depth is never reduced.

    Parameters
    ----------
    path : str or path-like
        A PNG, JPEG, BMP, GIF, WebP, PNM, TIFF or ``.npy`` file, or a zarr folder. The contents
        decide the format, not the name.

    Returns
    -------
    image : ndarray
        Of shape (height, width) or (height, width, n_channels). The pages of a TIFF come
        first, and the axis that it declares as channels last. A ``.npy`` array is as saved.
        If the file marks some pixels as no data, by a tag, a mask or transparency, this is a
        masked array that hides them.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    ValueError
        If the file is truncated, unreadable or not an image. The message names it.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from PIL import Image
    >>> from sklearn_sspn.io import read_image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "print.jpg")
    ...     Image.new("CMYK", (6, 4)).save(path)
    ...     read_image(path).shape
    (4, 6, 3)
    """
    raster = read_raster(path)
    if raster.header.doubt:
        warnings.warn(
            f"{os.fspath(path)} is read as channels: {raster.header.doubt}.", stacklevel=2
        )
    return raster.image()


def read_raster(
    path: StrPath, *, as_mask: bool = False, window: Slices = (), frame: int | None = None
) -> Raster:
    """Read a file, a `window` of its first axes, or one `frame` of the first.

    A mask gives its stored numbers.
    """
    window = window if frame is None else (slice(frame, frame + 1),)
    with open_stored(path, as_mask) as stored:
        header = stored.header
        window += (slice(None),) * (len(header.shape) - len(window))
        is_turned = header.orientation != 1
        array, valid = _read(stored, (slice(None),) * len(window) if is_turned else window)
        if is_turned:
            rows = len(window) - 2
            array = orient(array, header.orientation, rows)[window]
            valid = None if valid is None else orient(valid, header.orientation, rows)[window]
        if frame is not None:
            array, valid = array[0], None if valid is None else valid[0]
        return Raster(
            array, _upright(header), valid, stored.palette, stored.has_alpha, stored.lossy
        )


def read_header(path: StrPath) -> Header:
    """Read an image's size, axes and metadata."""
    with open_stored(path, as_mask=False) as stored:
        return _upright(stored.header)


def image_files(path: StrPath) -> list[Path]:
    """List all that an image is stored in: a file, the files of an OME-TIFF, or a zarr's."""
    if is_zarr(path):
        return sorted(file for file in Path(path).rglob("*") if file.is_file())
    if ".ome." in Path(path).name.lower():
        with suppress(ValueError):  # reported when the image is read
            return [Path(file) for file in read_header(path).files or [os.fspath(path)]]
    return [Path(path)]


@contextmanager
def open_stored(path: StrPath, as_mask: bool) -> Iterator[Stored]:
    """Open a file of any format. Whatever goes wrong in the block names the file."""
    with naming_errors(path):
        if is_zarr(path):
            yield open_zarr(path)
        elif (magic := _magic(path)) == _NPY_MAGIC:
            yield _open_npy(path)
        else:
            with (open_tiff if magic in _TIFF_MAGIC else open_picture)(path, as_mask) as stored:
                yield stored


def orient(array: Array, orientation: int, row_axis: int = 0) -> Array:
    """Turn stored pixels upright, as an EXIF orientation (1 to 8) prescribes."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(row_axis, row_axis + 1)
    if orientation in (3, 4, 7, 8):
        array = np.flip(array, row_axis)
    if orientation in (2, 3, 6, 7):
        array = np.flip(array, row_axis + 1)
    return np.ascontiguousarray(array)


@contextmanager
def naming_errors(path: StrPath) -> Iterator[None]:
    """Turn whatever a decoder raises into a ValueError that names the file."""
    name = os.fspath(path)
    try:
        yield
    except (FileNotFoundError, ImportError):
        raise
    except UnidentifiedImageError as error:
        raise ValueError(
            f"Cannot read {name}: it is damaged, or not a PNG, JPEG, BMP, GIF, WebP, PNM, TIFF "
            "or .npy file. Replace or convert it."
        ) from error
    except (MemoryError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read {name}: it is too large. Cut it into tiles.") from error
    except Exception as error:  # on damaged files, decoders raise nearly every type there is
        if isinstance(error, ValueError) and name in str(error):
            raise
        reason = (
            f"it lacks {error}"
            if isinstance(error, KeyError)
            else str(error).rstrip(".") or type(error).__name__
        )
        remedy = "" if "; " in reason else " Replace or remove it."
        raise ValueError(f"Cannot read {name}: {reason}.{remedy}") from error


def _magic(path: StrPath) -> bytes:
    if Path(path).exists() and not Path(path).is_file():
        raise ValueError("it is not a file")  # opening a pipe would wait for ever
    with open(path, "rb") as file:
        return file.read(4)


def _open_npy(path: StrPath) -> Stored:
    try:
        file = NpyFile(path)
    except ValueError as error:
        if "Python objects" not in str(error):
            raise
        raise ValueError(
            "it is a pickle, like Cellpose's _seg.npy, and loading it could run code; export the "
            "masks as PNG or TIFF (Cellpose: File > Save masks), and move this file away"
        ) from error
    if file.dtype.kind not in "biuf" or file.ndim < 2 or 0 in file.shape:
        raise ValueError(f"it holds {file.dtype} of shape {file.shape}, not a grid of numbers")
    axes = UNKNOWN * file.ndim
    return Stored(Header(file.shape, Metadata(axes)), axes, file.__getitem__, is_windowed=True)


def _read(stored: Stored, window: Slices) -> tuple[Array, Array | None]:
    """Return a window's pixels, channels last, and where they hold data."""
    parts = iter(window)
    array = stored.read(tuple(slice(None) if a in "CS" else next(parts) for a in stored.axes))
    if channels := [i for i, axis in enumerate(stored.axes) if axis in "CS"]:
        array = np.moveaxis(array, channels, range(-len(channels), 0))
        n_channels = np.prod(array.shape[len(window) :])
        array = np.ascontiguousarray(array.reshape(*array.shape[: len(window)], n_channels))
    valid = None if stored.read_valid is None else stored.read_valid(window) != 0
    if (nodata := stored.header.metadata.nodata) is not None:
        has_data = ~holds(array if channels else array[..., None], (nodata,))
        valid = has_data if valid is None else valid & has_data
    return array if stored.convert is None else stored.convert(array), valid


def _upright(header: Header) -> Header:
    if not 5 <= header.orientation <= 8:
        return header
    shape, stored, swap = header.shape, header.metadata, str.maketrans("XY", "YX")
    metadata = replace(
        stored,
        sizes={letter.translate(swap): size for letter, size in stored.sizes.items()},
        extras={key.translate(swap): value for key, value in stored.extras.items()},
        resolution=stored.resolution[1::-1] + stored.resolution[2:],
    )
    return replace(header, shape=(*shape[:-2], shape[-1], shape[-2]), metadata=metadata)
