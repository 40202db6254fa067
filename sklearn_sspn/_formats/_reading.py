"""Reading and writing one file of any format in the table: whole, or by windows."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_sspn._formats._axes import in_order, with_channels
from sklearn_sspn._formats._dicom import dicom_series
from sklearn_sspn._formats._drawing import Drawing, LabelCanvas
from sklearn_sspn._formats._header import (
    Header,
    Metadata,
    Raster,
    Slices,
    Stored,
    holds,
    is_transparency,
    naming_errors,
)
from sklearn_sspn._formats._medical import nrrd_files
from sklearn_sspn._formats._nnunet import nnunet_channels, segmentation_beside
from sklearn_sspn._formats._table import (
    DICOM,
    EXTRAS,
    GEOJSON,
    LABELME,
    PROBABILITIES,
    TIFF,
    WITHIN,
    Format,
    detect_format,
    folder_format,
    format_named,
    split_series,
    writable_suffixes,
)
from sklearn_sspn._formats._tiff import write_tiff
from sklearn_sspn._formats._vectors import is_geojson
from sklearn_sspn._utils import Array, StrPath, listing


class MissingExtraError(ImportError):
    """The library for one format is not installed. Files of other formats can still be read."""


def read_image(path: StrPath) -> Array:
    """Read an image file into an array.

    Photographs come out as a viewer shows them: turned as their EXIF tag says, with CMYK and
    palettes converted to RGB. ImageJ and OME files give their stored numbers, whatever their
    display settings. Bit depth is never reduced.

    Parameters
    ----------
    path : str or path-like
        A file in any format of :doc:`/files`, a zarr folder, or the folder of a DICOM series. If
        it holds several images, add ``::`` and the name of one, as in ``"plate.nd2::A1"``.

    Returns
    -------
    image : ndarray
        Of shape (height, width) or (height, width, n_channels). Time and depth come first,
        in that order, and declared channels last. A ``.npy`` array is as saved.
        If the file marks some pixels as no data, by a tag, a mask or transparency, this is a
        masked array that hides them.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    ValueError
        If the file is truncated, unreadable or not an image. The message names it.

    Notes
    -----
    - Declared axes are read in the order time, depth, rows, columns, channels, however the file
      stores them. Of a pyramid, the finest level is read. An OME-TIFF in several files is one
      image, and so is a CZI mosaic.
    - Declared slices make a volume. Each moment of a declared time series is an image of its own,
      and is never taken for a slice. Given such a file, a model of fewer axes predicts each frame
      by itself, and returns them stacked.
    - tifffile saves three or four slices as colour unless it is given
      ``photometric="minisblack"``. Such a file is read as colour, with a warning.

    The channels of a LIF file are named for their dyes, or else for their display colours.

    A medical volume has its slices from foot to head, its rows from front to back, and its columns
    from the patient's right to left. So a model for flat images sees axial slices, however they
    were acquired.

    A fourth channel that is not mostly opaque is a measurement, and not transparency.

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
    path: StrPath,
    *,
    as_mask: bool = False,
    window: Slices = (),
    frame: int | None = None,
) -> Raster:
    """Read a file, a `window` of its first axes, or one `frame` of the first.

    A mask gives its stored numbers.
    """
    window = window if frame is None else (slice(frame, frame + 1),)
    with open_stored(path, as_mask) as stored:
        header = stored.header
        if header.series:
            raise ValueError(
                f"it holds {len(header.series)} positions or series ({listing(header.series)}); "
                f"list them with load_images, or give one, as {path}{WITHIN}{header.series[0]}"
            )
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
    """Read an image's header. For a file of several images it is the first's, and names all."""
    with open_stored(path, False) as stored:
        return _upright(stored.header)


def image_files(path: StrPath) -> list[Path]:
    """List all the files that an image is stored in."""
    file, series = split_series(path)
    if folder_format(file):
        return sorted(part for part in file.rglob("*") if part.is_file())
    # What goes wrong is reported when the image is read.
    with suppress(ValueError, ImportError), naming_errors(path):
        if file.is_dir():
            found = dicom_series(file)
            return found.get(series) or [part for parts in found.values() for part in parts]
        if file.suffix.lower() == ".nhdr":
            return nrrd_files(file)
        if format_named(file) is PROBABILITIES:
            return [file, *filter(None, [segmentation_beside(file)])]
        if channels := nnunet_channels(file)[0]:
            return list(channels)
        if ".ome." in file.name.lower():
            return [Path(part) for part in read_header(path).files] or [file]
    return [file]


def read_drawing(path: Path, row: Format, canvas: LabelCanvas) -> Drawing:
    """Draw a file of shapes, whose format is `row`, on the grid of its image."""
    with naming_errors(path):
        if row is LABELME and is_geojson(path):  # which is often named .json too
            row = GEOJSON
        assert row.draw is not None
        with _naming_extra(path, row):
            return row.draw(path, canvas)


def write_raster(path: Path, raster: Raster) -> None:
    """Write a file, atomically, in the format that its suffix stands for."""
    row, shape = format_named(path), raster.header.shape
    if row is None or row.write is None:
        raise ValueError(f"Cannot write {path}: end its name in {', '.join(writable_suffixes())}.")
    if len(shape) != 2 and "volumes" not in row.holds:
        suffixes = ", ".join(writable_suffixes("volumes"))
        raise ValueError(f"Cannot write {path}: a volume of shape {shape} needs one of {suffixes}.")
    with _naming_extra(path, row):
        row.write(path, raster)


def write_map(path: StrPath, array: Any, metadata: Metadata, **options: Any) -> None:
    """Write a result on its image's grid: as NIfTI or NRRD, or else as `write_tiff` does."""
    if format_named(path) is TIFF:
        write_tiff(path, array, metadata, **options)
        return
    has_channels = bool(options.get("channels"))
    header = Header(array.shape[: len(array.shape) - has_channels], metadata, has_channels)
    write_raster(Path(path), Raster(array[...], header))


@contextmanager
def open_stored(path: StrPath, as_mask: bool) -> Iterator[Stored]:
    """Open an image of any format. Whatever goes wrong in the block names it."""
    file, name = split_series(path)
    with naming_errors(path), ExitStack() as stack:
        row = detect_format(file, as_mask)
        assert row.open is not None
        stack.enter_context(_naming_extra(path, row))
        first = _dicom_series_number(file, name) if row is DICOM else None
        stored = stack.enter_context(row.open(file, as_mask, first))
        names = _series_names(stored.header.series)
        if name and first is None:
            if name not in names:
                raise ValueError(f"it has no such image; it holds {listing(names) or 'only one'}")
            stored = stack.enter_context(row.open(file, as_mask, names.index(name)))
        header = replace(stored.header, series=() if name else names)
        stored = in_order(replace(stored, header=header))
        files, titles = ((), ()) if as_mask else nnunet_channels(file)
        if len(files) > 1:
            opened = [stack.enter_context(row.open(part, False, None)) for part in files]
            stored = with_channels([in_order(one) for one in opened], titles)
        elif files:
            stored = with_channels([stored], titles)
        yield stored


def _dicom_series_number(folder: Path, name: str) -> int | None:
    """Find a DICOM series by its name. Other series of the folder may be unusable."""
    names = list(dicom_series(folder)) if name and folder.is_dir() else []
    return names.index(name) if name in names else None


def _series_names(titles: tuple[str, ...]) -> tuple[str, ...]:
    """Return distinct names that can be part of a file's. Untitled images are numbered from 1."""
    names = [re.sub(r'[\x00-\x1f/\\:*?"<>|]+', "_", title).strip(" ._") for title in titles]
    counts = Counter(name.casefold() for name in names)
    if "" not in counts and len(counts) == len(names):
        return tuple(names)
    return tuple(f"{name}_{i}".lstrip("_") for i, name in enumerate(names, 1))


@contextmanager
def _naming_extra(path: StrPath, row: Format) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        if not row.extra:
            raise
        raise MissingExtraError(
            f"{os.fspath(path)} is a {row.name} file, which needs the extra {row.extra!r}: pip "
            f"install {EXTRAS[row.extra]}"
        ) from error


def orient(array: Array, orientation: int, row_axis: int = 0) -> Array:
    """Turn stored pixels upright, as an EXIF orientation (1 to 8) prescribes."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(row_axis, row_axis + 1)
    if orientation in (3, 4, 7, 8):
        array = np.flip(array, row_axis)
    if orientation in (2, 3, 6, 7):
        array = np.flip(array, row_axis + 1)
    return np.ascontiguousarray(array)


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


_ALPHA_SAMPLES = 16  # along each axis


class LazyImage:
    """A file as `read_image` would give it, of which ``image[key]`` reads only what it needs.

    A key holds integers, slices with positive steps and an ellipsis. A window that has pixels
    without data is a masked array. No file is kept open, so threads and workers can share one.

    Attributes
    ----------
    shape, dtype, ndim
        As for an array. Declared channels come last.
    header : Header
        The axes and the metadata.
    is_windowed : bool
        False if each read decodes the whole file, as for a PNG. Read such a file once instead.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = os.path.abspath(path)
        with open_stored(self.path, False) as stored:
            self.header = _upright(stored.header)
            self.is_windowed = stored.is_windowed and self.header.orientation == 1
            has_alpha = stored.has_alpha
        # Alpha is judged once, since a single window may show none that is opaque.
        sample = [slice(0, None, -(-n // _ALPHA_SAMPLES)) for n in self.header.shape]
        window = tuple(sample if has_alpha else [slice(1)] * len(sample))
        raster = read_raster(self.path, window=window)
        alpha = raster.array[..., -1]
        self._is_transparent = has_alpha and is_transparency(alpha)
        if has_alpha and not alpha.any():  # a sliver of data may lie between the samples
            self._is_transparent = bool(raster.array.min() == raster.array.max())
        probe = raster.image(False)
        self.shape = self.header.shape + probe.shape[len(sample) :]
        self.dtype, self.ndim = probe.dtype, probe.ndim

    def __getitem__(self, key: Any) -> Array:
        parts = list(key) if isinstance(key, tuple) else [key]
        gap = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
        rest = parts[gap + 1 :]
        parts = [*parts[:gap], *[slice(None)] * (self.ndim - gap - len(rest)), *rest]
        if len(parts) > self.ndim:
            raise IndexError(f"An image of shape {self.shape} cannot be indexed with {key}.")
        window, after = [], []
        for n, part in zip(self.header.shape, parts, strict=False):
            chosen = range(n)[part]
            numbers = chosen if isinstance(chosen, range) else range(chosen, chosen + 1)
            if numbers.step < 0:
                raise IndexError("An image in a file cannot be sliced backwards.")
            window.append(slice(numbers.start, numbers.stop, numbers.step))
            after.append(slice(None) if isinstance(chosen, range) else 0)
        raster = read_raster(self.path, window=tuple(window))
        result: Array = raster.image(self._is_transparent)[(*after, *parts[len(after) :])]
        return result

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self[...].astype(dtype or self.dtype, copy=False)
