"""Reading one image file into an array."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from sklearn_sspn._utils import Array, Shape, StrPath

# Pillow knows many more, some of which start other programs.
_PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM", "TIFF")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_NPY_MAGIC = b"\x93NUM"


@dataclass(frozen=True)
class Raster:
    """What a file stores, turned upright, before any palette is applied."""

    array: Array
    has_channels: bool = False  # the file says that the last axis holds channels
    palette: Array | None = None  # (n, 3) uint8, if the array holds indices
    lossy: bool = False


@dataclass(frozen=True)
class Header:
    """What is known of an image without decoding it."""

    shape: Shape  # upright, without the channels that the file declares
    may_hide_channels: bool = False
    orientation: int = 1


def read_image(path: StrPath) -> Array:
    """Read an image file into an array.

    Photographs come out as a viewer shows them: turned as their EXIF tag says, with CMYK and
    palettes converted to RGB. Bit depth is never reduced.

    Parameters
    ----------
    path : str or path-like
        A PNG, JPEG, BMP, GIF, WebP, PNM, TIFF or ``.npy`` file. The contents decide the
        format, not the name.

    Returns
    -------
    image : ndarray
        Of shape (height, width) or (height, width, n_channels). The pages of a TIFF come
        first, and the axis that it declares as channels last. A ``.npy`` array is as saved.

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
    pixels = read_raster(path)
    return pixels.array if pixels.palette is None else pixels.palette[pixels.array]


def read_raster(path: StrPath) -> Raster:
    """Read a file, keeping palette indices apart from their colours."""
    with naming_errors(path):
        magic = _magic(path)
        if magic == _NPY_MAGIC:
            return Raster(np.array(_map_npy(path)))
        if magic in _TIFF_MAGIC:
            return _read_tiff(path)
        with Image.open(path, formats=_PILLOW_FORMATS) as image:
            # The further frames of a camera's JPEG are previews and depth maps.
            if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
                raise ValueError("it is an animation; save a stack as a multi-page TIFF")
            return _read_frame(image, path)


def read_header(path: StrPath) -> Header:
    """Read an image's size and orientation."""
    with naming_errors(path):
        magic = _magic(path)
        if magic == _NPY_MAGIC:
            return Header(_map_npy(path).shape, may_hide_channels=True)
        if magic in _TIFF_MAGIC:
            with tifffile.TiffFile(path) as tiff:
                _, axes, stored = _tiff_layout(tiff)
                turn = int(tiff.pages.first.tags.valueof("Orientation", 1))
            shape = tuple(n for n, axis in zip(stored, axes, strict=True) if axis not in "CS")
            hidden = len(shape) == len(stored) > 2
        else:
            with Image.open(path, formats=_PILLOW_FORMATS) as image:
                shape, turn, hidden = image.size[::-1], _orientation(image), False
        if 5 <= turn <= 8:
            shape = (*shape[:-2], shape[-1], shape[-2])
        return Header(shape, hidden, turn)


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
    except FileNotFoundError:
        raise
    except UnidentifiedImageError as error:
        raise ValueError(
            f"Cannot read {name}: it is damaged, or not a PNG, JPEG, BMP, GIF, WebP, PNM, TIFF "
            "or .npy file. Replace or convert it."
        ) from error
    except (MemoryError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read {name}: it is too large. Cut it into tiles.") from error
    except Exception as error:  # on damaged files, decoders raise nearly every type there is
        reason = str(error).rstrip(".") or type(error).__name__
        raise ValueError(f"Cannot read {name}: {reason}. Replace or remove it.") from error


def _magic(path: StrPath) -> bytes:
    if Path(path).exists() and not Path(path).is_file():
        raise ValueError("it is not a file")  # opening a pipe would wait for ever
    with open(path, "rb") as file:
        return file.read(4)


def _map_npy(path: StrPath) -> Array:
    # Mapping refuses pickles, and checks the header against the file before allocating.
    array: Array = np.lib.format.open_memmap(os.fspath(path), mode="r")
    if array.dtype.kind not in "biuf" or array.ndim < 2 or not array.size:
        raise ValueError(f"it holds {array.dtype} of shape {array.shape}, not a grid of numbers")
    return array


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):  # viewers also show a picture whose EXIF is damaged
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _read_frame(image: Any, path: StrPath) -> Raster:
    lossy = image.format in ("JPEG", "MPO")
    stored = image.tile[0][3] if image.tile else None
    palette = None
    if image.format == "PNG" and stored in ("RGB;16B", "RGBA;16B", "LA;16B"):
        array = _read_deep_png(path, stored)
    elif image.format == "PPM" and image.mode == "RGB" and _ppm_is_deep(stored):
        raise ValueError("16-bit colour PNM is not supported; save it as PNG or TIFF")
    elif image.mode == "P":
        array = np.array(image)
        colors = np.array(image.getpalette("RGB"), np.uint8).reshape(-1, 3)
        palette = np.pad(colors, ((0, 256 - len(colors)), (0, 0)))
    elif image.mode == "1":
        array = np.array(image.convert("L"))
    elif image.mode in ("CMYK", "YCbCr", "PA"):
        array = np.array(image.convert("RGB"))
    elif image.mode == "I" and image.format != "TIFF":  # how Pillow may widen 16 bits
        array = np.array(image).astype(np.uint16)
    else:
        array = np.array(image)
    # Asked after decoding, because Pillow turns a TIFF itself and then drops the tag.
    return Raster(orient(array, _orientation(image)), array.ndim == 3, palette, lossy)


def _ppm_is_deep(decoder_args: Any) -> bool:
    return isinstance(decoder_args, tuple) and decoder_args[-1] > 255


def _read_deep_png(path: StrPath, stored: str) -> Array:
    """Read 16-bit samples of several channels, of which Pillow keeps one byte at a time."""

    def decode(rawmode: str) -> Array:
        image: Any
        with Image.open(path, formats=["PNG"]) as image:
            tile = image.tile[0]
            fields = (*tile[:3], rawmode)
            image.tile = [fields if type(tile) is tuple else type(tile)(*fields)]
            return np.array(image)

    if stored == "LA;16B":
        return decode("RGBA").view(">u2").astype(np.uint16)
    # Declaring the samples little-endian makes Pillow keep their other byte.
    both: Array = decode(stored).astype(np.uint16) << 8 | decode(stored[:-1] + "L")
    return both


def _tiff_layout(tiff: Any) -> tuple[list[Any], str, Shape]:
    """Return the series that make up the image, and their joint axes and shape."""
    # tifffile only logs a broken chain of pages, and would return part of a volume.
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if link != bytes(tiff.tiff.offsetsize) or not tiff.series:
        raise ValueError("it is truncated: some of its pages are missing")
    series = [s for s in tiff.series if not s.keyframe.is_reduced] or tiff.series[:1]
    if len({(s.shape, s.dtype) for s in series}) > 1:
        shapes = ", ".join(f"{s.shape} {s.dtype}" for s in series[:4])
        raise ValueError(f"it holds unlike images ({shapes}); save each in a file of its own")
    axes, shape = series[0].axes, series[0].shape
    if len(shape) < 2 or 0 in shape:
        raise ValueError(f"its shape, {shape}, is not that of an image")
    return (
        (series, axes, shape) if len(series) == 1 else (series, "I" + axes, (len(series), *shape))
    )


def _read_tiff(path: StrPath) -> Raster:
    with tifffile.TiffFile(path) as tiff:
        series, axes, shape = _tiff_layout(tiff)
        page = series[0].keyframe
        if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            return _read_tiff_with_pillow(path, page, axes, shape)
        try:
            array = np.stack([s.asarray(maxworkers=1) for s in series]).reshape(shape)
        except (ValueError, ImportError, NotImplementedError) as error:
            if "imagecodecs" not in str(error) and not isinstance(error, ImportError):
                raise
            return _read_tiff_with_pillow(path, page, axes, shape)
        palette = None
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
            colors = page.colormap.T
            palette = (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)
            array = array.astype(np.uint8) if array.dtype == bool else array
        elif array.dtype == bool:
            # NumPy's True is 1, and tifffile marks it as black: its own files keep their meaning.
            if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and not tiff.is_shaped:
                array = ~array
            array = array * np.uint8(255)
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and array.dtype.kind == "u":
            array = 2**page.bitspersample - 1 - array
        orientation = int(page.tags.valueof("Orientation", 1))
        if orientation != 1:
            array = orient(array, orientation, axes.index("Y"))
        return Raster(*_channels_last(array, axes), palette, _tiff_is_lossy(page))


def _tiff_is_lossy(page: Any) -> bool:
    return page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)


def _read_tiff_with_pillow(path: StrPath, page: Any, axes: str, shape: Shape) -> Raster:
    """Decode the pages with Pillow, and refuse if it gives less than the file holds."""
    refusal = ValueError(
        f"its {getattr(page.compression, 'name', 'unknown')} pages of {page.dtype} "
        f"{page.shape} are damaged or need another decoder; run `pip install imagecodecs`, or "
        "save it as grey or RGB without compression"
    )
    outer = {i: axis for i, axis in enumerate(axes) if axis not in "YXS"}
    try:
        with Image.open(path, formats=["TIFF"]) as image:
            frames = [
                _read_frame(frame, path)
                for frame in ImageSequence.Iterator(image)
                if not frame.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1  # a thumbnail
            ]
        first = frames[0]
        array = np.stack([frame.array for frame in frames])
        array = array.reshape(*(shape[i] for i in outer), *first.array.shape)
    except (OSError, ValueError, IndexError) as error:
        raise refusal from error
    cmyk = page.photometric == tifffile.PHOTOMETRIC.SEPARATED
    if array.itemsize < page.dtype.itemsize or not (cmyk or array.size == np.prod(shape)):
        raise refusal
    if page.bitspersample >= 8:
        array = array.astype(page.dtype)
    axes = "".join(outer.values()) + ("YXS" if first.has_channels else "YX")
    return Raster(*_channels_last(array, axes), first.palette, _tiff_is_lossy(page))


def _channels_last(array: Array, axes: str) -> tuple[Array, bool]:
    channels = [i for i, axis in enumerate(axes) if axis in "CS"]
    if not channels:
        return array, False
    array = np.moveaxis(array, channels, range(-len(channels), 0))
    return np.ascontiguousarray(array.reshape(*array.shape[: -len(channels)], -1)), True
