"""Opening a TIFF: which of its pages are the image, and what their axes and numbers mean."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from sklearn_sspn._data._metadata import UNKNOWN, Header
from sklearn_sspn._data._stored import Slices, Stored, without_channels
from sklearn_sspn._data._tiff_colors import is_lossy, rgb_converter
from sklearn_sspn._data._tiff_tags import read_metadata
from sklearn_sspn._data._tiff_windows import is_windowed, read_window
from sklearn_sspn._utils import Array, StrPath

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_DOUBT = (
    "it is marked as colour, but was saved from {n} planes without naming their axis. If they are "
    "slices, save it again with tifffile.imwrite(..., photometric='minisblack')"
)


@contextmanager
def open_tiff(path: StrPath, as_mask: bool) -> Iterator[Stored]:
    """Open a TIFF. A mask gives its stored numbers, whatever the display settings are."""
    with ExitStack() as stack:
        tiff = stack.enter_context(tifffile.TiffFile(path))
        if description := _companion(tiff):
            tiff = stack.enter_context(tifffile.TiffFile(path, omexml=description))
        yield _describe(tiff, as_mask)


def _describe(tiff: Any, as_mask: bool) -> Stored:
    files = _ome_files(tiff)
    images, masks = _find_series(tiff)
    page, shape = images[0].keyframe, images[0].shape
    axes = "".join(axis if axis in "TZYXCS" else UNKNOWN for axis in images[0].axes)
    if len(images) > 1:
        axes, shape = UNKNOWN + axes, (len(images), *shape)
    shape, letters = without_channels(shape, axes)
    metadata = read_metadata(tiff, page, letters)
    # A GIS does not turn an image, and its coordinates are those of the stored pixels.
    turn = 1 if metadata.geotags else int(page.tags.valueof("Orientation", 1))
    is_rgb = page.photometric not in _GREY and "C" not in axes and letters != axes
    is_white = page.photometric == PHOTOMETRIC.MINISWHITE
    has_palette = page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None
    # To ImageJ and OME these two are only ways to show the measured numbers.
    is_shown = not metadata.dialect
    is_planes = is_rgb and page.planarconfig == 2 and tiff.is_shaped
    is_doubtful = is_planes and "axes" not in tiff.shaped_metadata[0]
    header = Header(
        shape,
        metadata,
        has_channels=letters != axes,
        is_rgb=is_rgb,
        orientation=turn,
        doubt=_DOUBT.format(n=page.samplesperpixel) if is_doubtful else "",
        hides_display=not is_shown and (is_white or has_palette),
        files=files,
    )
    palette = None
    if has_palette and is_shown:
        colors = page.colormap.T
        palette = (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)
    # NumPy's True is 1, and tifffile marks it as black: its own files keep their meaning.
    inverts = is_white and is_shown and not as_mask and not (page.dtype == bool and tiff.is_shaped)
    return Stored(
        header,
        axes,
        partial(_read, images),
        partial(_read, masks) if [s.shape for s in masks] == [shape] else None,
        rgb_converter(page) if is_rgb else _grey_converter(page, inverts, palette is not None),
        palette,
        has_alpha="S" in axes and "C" not in axes and page.extrasamples[-1:] in zip(_ALPHA),
        lossy=is_lossy(page),
        is_windowed=all(map(is_windowed, images + masks)),
    )


def _find_series(tiff: Any) -> tuple[list[Any], list[Any]]:
    """Return the series that make up the image, and those that say where it has data."""
    # tifffile only logs a broken chain of pages, and would return part of a volume.
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if link != bytes(tiff.tiff.offsetsize) or not tiff.series:
        raise ValueError("it is truncated: some of its pages are missing")
    full = [s for s in tiff.series if not s.keyframe.is_reduced] or tiff.series[:1]
    masks = [s for s in full[1:] if s.keyframe.is_mask]
    images = [s for s in full if s not in masks]
    if len({(s.shape, s.dtype) for s in images}) > 1:
        # A slide comes with pictures of its label and of the whole glass.
        is_main = images[0].is_pyramidal and all(16 * s.size < images[0].size for s in images[1:])
        if not (is_main or tiff.is_svs or tiff.is_ndpi):
            shapes = ", ".join(f"{s.shape} {s.dtype}" for s in images[:4])
            raise ValueError(f"it holds unlike images ({shapes}); save each in a file of its own")
        images = images[:1]
    if len(images[0].shape) < 2 or 0 in images[0].shape:
        raise ValueError(f"its shape, {images[0].shape}, is not that of an image")
    if images[0].kind == "ome" and any(page is None for page in images[0]):
        raise ValueError("it lacks some of the planes that its OME description lists")
    return images, masks


def _read(series: list[Any], window: Slices) -> Array:
    if len(series) == 1:
        return read_window(series[0], window)
    return np.stack([read_window(one, window[1:]) for one in series[window[0]]])


def _grey_converter(page: Any, inverts: bool, is_index: bool) -> Callable[[Array], Array] | None:
    if page.dtype == bool:
        return lambda bits: (bits ^ inverts) * np.uint8(1 if is_index else 255)
    if inverts and page.dtype.kind == "u":
        return lambda numbers: 2**page.bitspersample - 1 - numbers
    return None


def _companion(tiff: Any) -> str | None:
    """Return the OME description that a file leaves to another."""
    if not tiff.is_ome:
        return None
    link = ElementTree.fromstring(tiff.ome_metadata).find("{*}BinaryOnly")
    if link is None:
        return None
    path = Path(_beside(tiff, link.attrib["MetadataFile"]))
    if path.suffix.lower() in (".ome", ".xml"):
        return path.read_text(encoding="utf-8-sig")
    with tifffile.TiffFile(path) as main:
        return str(main.ome_metadata)


def _ome_files(tiff: Any) -> tuple[str, ...]:
    """Return the files of an OME-TIFF in several. tifffile would read a missing one as zeros."""
    if not tiff.ome_metadata:
        return ()
    root = ElementTree.fromstring(tiff.ome_metadata)
    links = {link.text: link.get("FileName") for link in root.iterfind(".//{*}TiffData/{*}UUID")}
    if len(links) < 2:  # one file, which may have been renamed
        return ()
    own = (
        {root.get("UUID"): tiff.filename}
        if tiff.ome_metadata == tiff.pages.first.description
        else {}
    )
    names = (own.get(key, name) for key, name in links.items())
    return tuple(_beside(tiff, name) for name in names if name)


def _beside(tiff: Any, name: str) -> str:
    path = os.path.join(tiff.filehandle.dirname, name)
    if not os.path.isfile(path):
        raise ValueError(f"it is part of an OME-TIFF in several files, and {name} is missing")
    return path
